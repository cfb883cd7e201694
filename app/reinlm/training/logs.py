"""log.csv and the original script's log. Both are rewritten from the history, so no row doubles."""

import csv
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

from reinlm import atomic
from reinlm.errors import UserError
from reinlm.inference.evaluate import perplexity
from reinlm.training.progress import FINETUNE, START, EpochRecord

COLUMNS = (
    *("stage", "epoch", "alpha", "lr", "val_loss", "val_perplexity"),
    *("lm_loss", "reinforce_loss", "grad_norm", "grad_ratio", "skipped", "steps", "seconds"),
)


def write_epoch_log(path: Path, history: list[EpochRecord]) -> None:
    rows = (
        {**vars(record), **record.figures, "val_perplexity": perplexity(record.val_loss)}
        for record in history
        if record.stage != START
    )
    _write(path, [COLUMNS, *([row.get(column, "") for column in COLUMNS] for row in rows)])


def write_original_log(
    path: Path, history: list[EpochRecord], alpha: float, test_loss: float | None = None
) -> None:
    epochs = [record for record in history if record.stage == FINETUNE]
    rows = [(record.figures["alpha"], record.epoch - 1, record.val_loss) for record in epochs]
    _write(path, rows if test_loss is None else [*rows, (alpha, "", test_loss)])


def check_original_log(path: Path) -> None:
    """--output replaces an earlier log of its kind, and no other file."""
    if path.exists() and not path.is_file():
        raise UserError(f"--output {path} is not a plain file. Name one.")
    if path.exists() and not _is_original_log(path):
        raise UserError(f"--output {path} exists and is not such a log. Name another file.")
    folder = next(parent for parent in path.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"--output {path} cannot be written: {folder} is not a writable folder.")


def _is_original_log(path: Path) -> bool:
    """Its epochs count up from 0, and only its last row may have none."""
    if path.stat().st_size > 1 << 20:
        return False
    lines = path.read_bytes().splitlines()
    rows = [re.fullmatch(rb"[\d.e-]+,(\d*),(?:[\d.e+-]+|nan|inf)", line) for line in lines]
    epochs, counting = [row and row[1] for row in rows], [b"%d" % n for n in range(len(rows))]
    return epochs in (counting, [*counting[:-1], b""])


def _write(path: Path, rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_text(path, text.getvalue())
