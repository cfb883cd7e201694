"""What the leader writes into a run's folder."""

from pathlib import Path

from reinlm import atomic
from reinlm.config import as_toml
from reinlm.errors import UserError
from reinlm.settings import Settings
from reinlm.training.checkpoint import Checkpoint, write_checkpoint
from reinlm.training.logs import write_epoch_log, write_original_log
from reinlm.training.progress import Progress
from reinlm.training.run_folder import RunFolder, checkpoint_name


def record_settings(run: RunFolder, settings: Settings, progress: Progress) -> None:
    atomic.write_text(run.config, as_toml(settings))
    record_logs(run, settings, progress)


def record_checkpoint(run: RunFolder, checkpoint: Checkpoint) -> None:
    path = run.path / checkpoint_name(checkpoint.progress)
    try:
        # A partial save exists already if no step has been taken since resuming from it.
        if not (checkpoint.progress.open_epoch and path.exists()):
            write_checkpoint(path, checkpoint)
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror or error}. Earlier checkpoints are whole. "
            f"Make room, then run `{run.resume_command}`."
        ) from error
    record_logs(run, checkpoint.settings, checkpoint.progress)
    run.prune(checkpoint.settings.keep)


def record_logs(
    run: RunFolder, settings: Settings, progress: Progress, test_loss: float | None = None
) -> None:
    if settings.output:
        write_original_log(Path(settings.output), progress.history, settings.alpha, test_loss)
    write_epoch_log(run.log, progress.history)
