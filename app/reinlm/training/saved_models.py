"""What a MODEL argument names: a run, a checkpoint, or a file of the PyTorch example."""

from pathlib import Path

from reinlm.errors import UserError
from reinlm.model.files import INDEX, TOKENIZER, WEIGHTS
from reinlm.training.run_folder import RunFolder


def is_checkpoint(path: Path) -> bool:
    return any((path / name).exists() for name in (INDEX, WEIGHTS, TOKENIZER))


def find_model(path: Path) -> Path:
    """A checkpoint's folder, or a file."""
    if not path.exists():
        raise UserError(f"no model at {path}: name a run, a checkpoint or a .pt file.")
    if path.is_file():
        return path.parent if path.name in (INDEX, WEIGHTS, TOKENIZER) else path
    if is_checkpoint(path):
        return path
    run = RunFolder(path)
    if checkpoints := run.checkpoints():
        return run.best() or checkpoints[-1]
    if run.config.exists():
        raise UserError(f"{path} has no checkpoint yet. Train it by `{run.resume_command}`.")
    raise UserError(f"{path} is neither a run nor a checkpoint.")


def needs_data(path: Path) -> UserError:
    return UserError(
        f"{path} is not a run or a checkpoint. If it is a model of the PyTorch example, "
        "pass the corpus that it was trained on as --data."
    )
