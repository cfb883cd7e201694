"""Writes that appear whole or not at all, even if the process or the machine dies."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH_PREFIX = ".unfinished-"


def _scratch(path: Path) -> Path:
    return path.with_name(SCRATCH_PREFIX + path.name)


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    scratch = _scratch(path)
    try:
        scratch.write_text(text, encoding="utf-8", newline="")
        _sync(scratch)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder to fill, then rename it to `path`. The caller must hold a lock."""
    scratch = _scratch(path)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        yield scratch
        for written in [*scratch.iterdir(), scratch]:
            _sync(written)
        os.rename(scratch, path)
        _sync(path.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_folder(path: Path) -> None:
    """Rename first, so that a half-deleted folder is never taken for a whole one."""
    scratch = _scratch(path)
    shutil.rmtree(scratch, ignore_errors=True)
    os.rename(path, scratch)
    shutil.rmtree(scratch)
