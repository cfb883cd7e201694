"""The one reader: a file's bytes as blocks of text."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from reinlm.errors import UserError

_BLOCK_CHARACTERS = 1 << 20
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx"}


def read_blocks(path: Path, encoding: str) -> Iterator[str]:
    """Yield the text of a plain or gzipped file, with every line ending as a newline."""
    if Path(path.name.lower().removesuffix(".gz")).suffix in _TABLE_SUFFIXES:
        raise UserError(
            f"{path} is a table or a file of records, and only plain text is read. "
            "Save its text column as a .txt file, one document a line."
        )
    try:
        with _open(path) as raw:
            head = raw.read(64)
            if head.startswith(b"version https://git-lfs"):
                raise UserError(f"{path} is a Git LFS pointer, not the text. Run `git lfs pull`.")
            encoding = next((v for mark, v in _MARKS.items() if head.startswith(mark)), encoding)
            raw.seek(0)
            text = io.TextIOWrapper(raw, encoding)
            while block := text.read(_BLOCK_CHARACTERS):
                if "\0" in block:
                    raise UserError(
                        f"{path} holds NUL bytes, so it is not {encoding} text. "
                        "If it is UTF-16 without a byte-order mark, pass --encoding utf-16-le."
                    )
                yield block
    except LookupError as error:
        raise UserError(f"--encoding {encoding} is not a known text encoding.") from error
    except UnicodeDecodeError as error:
        line, byte = _first_bad_line(path, encoding), error.object[error.start]
        name = encoding.upper().removesuffix("-SIG")
        raise UserError(
            f"{path}, line {line}: byte {byte:#04x} is not {name}. "
            "Name the file's encoding: for Windows-1252, pass --encoding cp1252."
        ) from error
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UserError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from error


def _open(path: Path) -> BinaryIO:
    with open(path, "rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if gzipped else open(path, "rb")


# A lone surrogate, which no decoder yields for valid bytes.
_BAD_BYTE = "\udfff"
codecs.register_error("reinlm.mark", lambda error: (_BAD_BYTE, cast(UnicodeDecodeError, error).end))


def _first_bad_line(path: Path, encoding: str) -> int:
    with io.TextIOWrapper(_open(path), encoding, errors="reinlm.mark") as lines:
        return next((number for number, line in enumerate(lines, 1) if _BAD_BYTE in line), 1)
