"""Text tokenised as a stream into a memory-mapped file, cached by its content.

A text's words are numbered by first appearance, whatever model reads it, so one entry serves
every vocabulary.
"""

import hashlib
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from tqdm import tqdm

from reinlm import atomic
from reinlm.data.sources import Source
from reinlm.data.vocabulary import EOS, split_words
from reinlm.errors import UserError

# Part of every entry's name: change it when the same text would give other tokens.
_RULES = "words-1"
_COUNTING_CHUNK = 1 << 22


@dataclass(frozen=True)
class Text:
    name: str
    words: list[str]
    ids: NDArray[np.int32]  # Places in `words`.
    fingerprint: str

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        counts = np.zeros(len(self.words), dtype=np.int64)
        for start in range(0, len(self.ids), _COUNTING_CHUNK):
            counts += np.bincount(self.ids[start : start + _COUNTING_CHUNK], minlength=len(counts))
        return counts

    def part(self, name: str, start: int, stop: int) -> "Text":
        return Text(name, self.words, self.ids[start:stop], f"{self.fingerprint}:{start}:{stop}")


def load_text(source: Source) -> Text:
    digest, characters = hashlib.sha256(), 0
    blank = True
    for block in source.blocks():
        digest.update(block.encode())
        characters += len(block)
        blank = blank and block.isspace()
    if blank:
        raise UserError(f"{source.name} is empty: it holds no words.")
    fingerprint = digest.hexdigest()
    entry = _cache_folder() / f"{_RULES}-{fingerprint}"
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            try:
                return _read_entry(entry, source.name, fingerprint)
            except (OSError, ValueError, KeyError):
                if entry.exists():
                    atomic.remove_folder(entry)
            with atomic.new_folder(entry) as scratch:
                if _write_entry(scratch, source, characters) != fingerprint:
                    raise UserError(f"{source.name} changed while it was being read. Try again.")
            return _read_entry(entry, source.name, fingerprint)
    except OSError as error:
        raise UserError(
            f"cannot write the token cache in {entry.parent}: {error.strerror}. "
            "Set REINLM_CACHE to a folder with room."
        ) from error


def _cache_folder() -> Path:
    if chosen := os.environ.get("REINLM_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reinlm"


def _read_entry(entry: Path, name: str, fingerprint: str) -> Text:
    index = json.loads((entry / "words.json").read_text(encoding="utf-8"))
    if (entry / "ids.bin").stat().st_size != 4 * index["tokens"]:
        raise ValueError("truncated")
    # Copy-on-write, because torch wants arrays that it could write to.
    ids = np.memmap(entry / "ids.bin", dtype=np.int32, mode="c")
    return Text(name, index["words"], np.asarray(ids), fingerprint)


def _write_entry(folder: Path, source: Source, characters: int) -> str:
    numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    digest, tokens = hashlib.sha256(), 0
    label = f"tokenising {Path(source.name).name}"
    bar = tqdm(
        desc=label, total=characters, unit="char", unit_scale=True, leave=False, disable=None
    )

    def watched_blocks() -> Iterator[str]:
        for block in source.blocks():
            digest.update(block.encode())
            bar.update(len(block))
            yield block

    with bar, open(folder / "ids.bin", "wb") as file:
        for words in words_by_block(watched_blocks()):
            ids = np.fromiter(map(numbers.__getitem__, words), dtype=np.int32, count=len(words))
            file.write(ids.data)
            tokens += len(ids)
    index = {"tokens": tokens, "words": list(numbers)}
    (folder / "words.json").write_text(json.dumps(index), encoding="utf-8")
    return digest.hexdigest()


def words_by_block(blocks: Iterable[str]) -> Iterator[list[str]]:
    """Split blocks that may end in mid-word. The last line ends with <eos>, newline or not."""
    unfinished, line_open = "", False
    for block in filter(None, blocks):
        text = unfinished + block
        unfinished = "" if text[-1].isspace() else text.rsplit(maxsplit=1)[-1]
        line_open = text[-1] != "\n"
        yield split_words(text[: len(text) - len(unfinished)])
    if line_open:
        yield [*split_words(unfinished), EOS]
