"""A model's files in a checkpoint folder. docs/runs.md describes the format."""

import json
import math
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from reinlm.data.vocabulary import Vocabulary
from reinlm.errors import UserError
from reinlm.model.lstm import Architecture, LanguageModel

FORMAT_VERSION = 1
INDEX, WEIGHTS, TOKENIZER = "model.json", "model.safetensors", "tokenizer.json"


@dataclass(frozen=True)
class CorpusRecord:
    """Where the model's corpus was, and each split's fingerprint."""

    data: str
    encoding: str
    fingerprints: dict[str, str]


@dataclass(frozen=True)
class SavedModel:
    architecture: Architecture
    weights: dict[str, Tensor]
    vocabulary: Vocabulary
    corpus: CorpusRecord | None

    def build(self) -> LanguageModel:
        return LanguageModel.restored(self.architecture, self.weights)

    def take(self) -> LanguageModel:
        """Build the model and let go of these weights, so that training holds only one copy."""
        model = self.build()
        self.weights.clear()
        return model


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # cuDNN keeps an LSTM's weights in one buffer; moving to the CPU parts them.
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    try:
        save_file(on_cpu, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error


def write_model(folder: Path, saved: SavedModel, val_loss: float | None) -> None:
    """Write the model, and last an index with the checksum of every file in the folder."""
    write_tensors(folder / WEIGHTS, saved.weights)
    (folder / TOKENIZER).write_text(saved.vocabulary.to_json(), encoding="utf-8")
    index = {
        "format_version": FORMAT_VERSION,
        "architecture": asdict(saved.architecture),
        "corpus": saved.corpus and asdict(saved.corpus),
        "val_loss": val_loss if val_loss is not None and math.isfinite(val_loss) else None,
        "crc32": {file.name: _checksum(file) for file in sorted(folder.iterdir())},
    }
    (folder / INDEX).write_text(json.dumps(index, indent=2) + "\n", encoding="utf-8")
    # safetensors makes its files private to their owner, whatever the umask.
    for file in folder.glob("*.safetensors"):
        file.chmod((folder / INDEX).stat().st_mode)


def read_model(folder: Path) -> SavedModel:
    index = _read_index(folder)
    weights = load_file(verified(folder, WEIGHTS))
    vocabulary = Vocabulary.from_json(verified(folder, TOKENIZER).read_text(encoding="utf-8"))
    try:
        corpus = index["corpus"] and CorpusRecord(**index["corpus"])
        saved = SavedModel(Architecture(**index["architecture"]), weights, vocabulary, corpus)
        saved.build()
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{folder / INDEX} is damaged: it does not describe {WEIGHTS}.") from error
    return saved


def read_val_loss(folder: Path) -> float | None:
    """None if the model was saved in mid-epoch, or its loss was not finite."""
    return _read_index(folder)["val_loss"]


def verified(folder: Path, name: str) -> Path:
    """The path of one of a checkpoint's files, once it is known to be as it was written."""
    path = folder / name
    if not path.is_file():
        raise UserError(f"{path} is missing.")
    if _checksum(path) != _read_index(folder)["crc32"].get(name):
        raise UserError(f"{path} is truncated or damaged: its checksum is not that in {INDEX}.")
    return path


def _read_index(folder: Path) -> dict[str, Any]:
    path = folder / INDEX
    try:
        index = json.loads(path.read_text(encoding="utf-8"))
        if index["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{path} has format_version {index['format_version']}, and this reinlm reads up "
                f"to {FORMAT_VERSION}. Upgrade reinlm."
            )
        index["crc32"] = dict(index["crc32"])
        if index["val_loss"] is not None:
            index["val_loss"] = float(index["val_loss"])
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is truncated or damaged.") from error
    return index


def _checksum(path: Path) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
