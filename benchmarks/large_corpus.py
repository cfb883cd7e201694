"""Time and memory from a generated corpus of WikiText-103's size to the first training steps."""

import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, wait_for
from benchmarks.tables import gigabytes, table

_WORDS = 270_000
_SIZES = (10_000_000, 100_000_000)
_LINE, _BLOCK = 100, 1_000_000
_STEPS = 5


def measure(bench: Bench) -> str:
    rows = []
    for tokens in _SIZES:
        folder = bench.scratch / str(tokens)
        folder.mkdir()
        for split, size in {"train": tokens, "valid": 200_000, "test": 200_000}.items():
            _generate(folder / f"{split}.txt", size)
        seconds, peak_bytes = _until_training(bench, folder)
        size_on_disk = gigabytes((folder / "train.txt").stat().st_size)
        figures = [f"{seconds:.1f}", f"{seconds / tokens * 1e6:.2f}", gigabytes(peak_bytes)]
        rows.append([f"{tokens:,}", size_on_disk, *figures])
    return table(["Tokens", "Text", "Seconds", "Seconds a million tokens", "Peak memory"], rows)


def _generate(path: Path, tokens: int) -> None:
    """Words drawn by Zipf's law. A large text also holds each of them at least once."""
    generator = np.random.default_rng(tokens)
    words = np.array([f"w{rank:x}" for rank in range(_WORDS)], dtype=object)
    cumulative = np.cumsum(1 / np.arange(1, _WORDS + 1))
    with open(path, "w") as file:
        for start in range(0, tokens, _BLOCK):
            count = min(_BLOCK, tokens - start) // _LINE * (_LINE - 1)
            ranks = np.searchsorted(cumulative, generator.random(count) * cumulative[-1])
            if start == _BLOCK:
                ranks[:_WORDS] = np.arange(_WORDS)
            file.writelines(" ".join(line) + "\n" for line in words[ranks].reshape(-1, _LINE - 1))


def _until_training(bench: Bench, folder: Path) -> tuple[float, int]:
    began, seen = time.perf_counter(), ""
    arguments = ["train", "--data", folder, "--run", folder / "run", f"--report={_STEPS}"]
    process = bench.start("reinlm", *arguments, stderr=subprocess.PIPE)
    assert process.stderr
    with process.stderr:
        for line in process.stderr:
            seen += line
            if f" step {_STEPS}/" in line:
                seconds = time.perf_counter() - began
                process.kill()
                return seconds, wait_for(process)[1]
    raise SystemExit(f"training did not start:\n{seen}")
