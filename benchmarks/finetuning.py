"""Stage two from one pretrained model: the defaults, alpha 0, and the full softmax."""

import csv
from pathlib import Path

from benchmarks.bench import Bench, Finished
from benchmarks.tables import table

_VARIANTS = ["--alpha 0", "--sampled-words 0"]


def measure(bench: Bench) -> str:
    rows = []
    for title, data in {"demo": "demo", "PTB": bench.corpora / "ptb"}.items():
        default = bench.train("--data", data)
        before = min(_epochs(default, "pretrain"), key=lambda row: float(row["val_loss"]))
        pretrained = Path(default.result["run"], f"pretrain-{int(before['epoch']):03}")
        runs = {"the defaults": default}
        runs |= {
            f"`{flags}`": bench.train("--init", pretrained, *flags.split()) for flags in _VARIANTS
        }
        for name, run in runs.items():
            after = _epochs(run, "finetune")[-1]
            perplexities = [f"{float(row['val_perplexity']):.2f}" for row in (before, after)]
            ratio = after["grad_ratio"] and f"{float(after['grad_ratio']):.3f}"
            rows.append([title, name, *perplexities, ratio])
    return table(["Corpus", "Stage two", "Valid before", "Valid after", "Gradient ratio"], rows)


def _epochs(run: Finished, stage: str) -> list[dict[str, str]]:
    with open(Path(run.result["run"], "log.csv")) as file:
        return [row for row in csv.DictReader(file) if row["stage"] == stage]
