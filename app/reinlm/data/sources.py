"""What a DATA argument names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from reinlm.data import hub
from reinlm.data.reader import read_blocks
from reinlm.errors import UserError

SPLITS = ("train", "valid", "test")
WHOLE = "all"
_CORPORA = Path("corpora")
_SPLIT_NAMES = {
    "train": {"train"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test"},
}
_TEXT_SUFFIXES = {"txt", "tokens", "raw", "text"}


@dataclass(frozen=True)
class Source:
    name: str
    blocks: Callable[[], Iterator[str]]


def locate(data: str) -> str:
    """A built-in name as it is, or an absolute path, so that a run finds it from any folder."""
    if data == "demo":
        return data
    for path in (Path(data).expanduser(), _CORPORA / data):
        if data and path.exists():
            return str(path.absolute())
    if data in hub.CONFIGS:
        return data
    raise UserError(
        f"no corpus {data!r}: it is not a file, a folder, a name under corpora/, "
        "or one of demo, wikitext-2 and wikitext-103. Name one with --data."
    )


def find_sources(data: str, encoding: str, splits: Sequence[str]) -> dict[str, Source]:
    """A source for each split, or the single key WHOLE for a text that is not yet split."""
    if data == "demo":
        return {WHOLE: Source(data, _demo_blocks)}
    if data in hub.CONFIGS:
        rows = hub.load_splits(data)
        return {s: Source(f"{data} ({s})", partial(hub.read_rows, rows[s])) for s in splits}
    path = Path(data)
    if not path.is_dir() and not path.is_file():
        raise UserError(f"{path} is a pipe or a device. Save its text to a file first.")
    files = {s: _split_file(path, s) for s in splits} if path.is_dir() else {WHOLE: path}
    return {s: Source(str(file), partial(read_blocks, file, encoding)) for s, file in files.items()}


def _split_file(folder: Path, split: str) -> Path:
    found = [f for f in sorted(folder.iterdir()) if f.is_file() and _holds_split(f.name, split)]
    if len(found) > 1:
        found = [file for file in found if file.name == f"{split}.txt"] or found
    if not found:
        raise UserError(
            f"{folder} has no {split} split: expected {split}.txt or wiki.{split}.tokens. "
            "To have one text split for you, pass that file as --data."
        )
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise UserError(f"{folder} has several {split} files: {names}. Keep one.")
    return found[0]


def _holds_split(file_name: str, split: str) -> bool:
    """True for train, train.txt, train.txt.gz, wiki.train.tokens, ptb.train.txt and the like."""
    parts = file_name.lower().removesuffix(".gz").split(".")
    if len(parts) > 1 and parts[-1] in _TEXT_SUFFIXES:
        parts.pop()
    return len(parts) <= 2 and parts[0] != "" and parts[-1] in _SPLIT_NAMES[split]


def _demo_blocks() -> Iterator[str]:
    from pydoc_data.topics import topics

    # Topics repeat each other's paragraphs, which would leak training text into the test split.
    paragraphs = (p for _, topic in sorted(topics.items()) for p in topic.split("\n\n"))
    for paragraph in dict.fromkeys(" ".join(p.split()) for p in paragraphs):
        yield paragraph + "\n"
