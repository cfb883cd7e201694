"""A checkpoint: a model's files, and beside them all that the next step depends on."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from reinlm import atomic
from reinlm.model.files import SavedModel, read_model, verified, write_model, write_tensors
from reinlm.settings import Settings
from reinlm.training.progress import Progress

_RECORD, _TENSORS = "trainer.json", "trainer.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    model: SavedModel
    settings: Settings
    progress: Progress
    tensors: dict[str, Tensor]
    path: Path | None = None  # Where it was read from.


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    progress = checkpoint.progress
    record = {"settings": asdict(checkpoint.settings), "progress": asdict(progress)}
    with atomic.new_folder(path) as folder:
        (folder / _RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        write_tensors(folder / _TENSORS, checkpoint.tensors)
        val_loss = None if progress.open_epoch else progress.history[-1].val_loss
        write_model(folder, checkpoint.model, val_loss)


def read_checkpoint(path: Path) -> Checkpoint:
    model = read_model(path)
    record = json.loads(verified(path, _RECORD).read_text(encoding="utf-8"))
    tensors = load_file(verified(path, _TENSORS))
    progress = Progress.from_dict(record["progress"])
    return Checkpoint(model, Settings(**record["settings"]), progress, tensors, path)
