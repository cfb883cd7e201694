"""Small corpora and models, and ways to run the command and read what it wrote."""

import csv
import json
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file

from reinlm.data.cache import load_text
from reinlm.data.corpus import encode, vocabulary_of
from reinlm.data.sources import Source
from reinlm.model.lstm import Architecture, LanguageModel

ROOT = Path(__file__).parent.parent
TINY = {
    "hidden-size": 16,
    "dropout": 0.1,
    "pretrain-epochs": 2,
    "pretrain-batch-size": 12,
    "pretrain-bptt": 20,
    "pretrain-sampled-words": 10,
    "epochs": 2,
    "batch-size": 12,
    "bptt": 20,
    "sampled-words": 10,
    "lr": 0.002,
    "report": 4,
    "threads": 1,
    "device": "cpu",
}
# With TINY and write_corpus: (2,400 - 1) // 12 tokens a stream, in windows of 20.
STEPS_AN_EPOCH = 10


@dataclass
class Result:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def tiny(corpus, run, **changes):
    """Arguments that train a tiny model in well under a second."""
    changes = {name.replace("_", "-"): value for name, value in changes.items()}
    pairs = {"data": corpus, "run-dir": run, **TINY, **changes}.items()
    return ["train", *(f"--{name}={value}" for name, value in pairs if value is not None)]


def write_corpus(folder, seed=0, words=200):
    """Lines of nine words, each of which mostly follows from the one before."""
    folder.mkdir(exist_ok=True)
    chance = random.Random(seed)
    for split, lines in {"train": 240, "valid": 40, "test": 40}.items():
        with open(folder / f"{split}.txt", "w") as file:
            for _ in range(lines):
                line = [chance.randrange(5)]
                while len(line) < 9:
                    step = 7 if chance.random() < 0.8 else chance.randrange(words)
                    line.append((line[-1] + step) % words)
                print(*(f"w{word}" for word in line), file=file)
    return folder


def text_of(string):
    return load_text(Source("text", lambda: iter([string])))


def split_of(string):
    text = text_of(string)
    return encode(text, vocabulary_of(text))


def small_model(words=11, size=5, layers=1, tied=True, dtype=torch.float64):
    """Its weights are large enough for the state to matter."""
    model = LanguageModel(Architecture(words, size, size, layers, tied, input_scale=2.0))
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data = torch.randn(weight.shape, generator=generator, dtype=dtype) * 0.5
    return model


def in_process_of_its_own(*arguments, fault="", workers=0, **options):
    """`fault` is described in faulty.py."""
    launcher = []
    if workers:
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={workers}"]
        launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    program = [ROOT / "tests" / "faulty.py"] if fault else ["-m", "reinlm"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "FAULT": fault, "GLOO_SOCKET_IFNAME": loopback}
    return subprocess.run(
        [sys.executable, *launcher, *map(str, [*program, *arguments])],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        timeout=240,
        **{"stderr": subprocess.PIPE, **options},
    )


def weights_in(checkpoint):
    return load_file(Path(checkpoint) / "model.safetensors")


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(weights_in(first), weights_in(second), rtol=0, atol=tolerance)


def log_of(run):
    """Without the one column that depends on the clock."""
    with open(Path(run) / "log.csv") as file:
        return [{k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)]


def checkpoints_in(run):
    return sorted(path.parent.name for path in Path(run).glob("[!.]*/model.json"))


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}
