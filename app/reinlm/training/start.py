"""Where a `train` command starts from: nothing, a model, or a checkpoint. Changes no run."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reinlm.config import layered, read_config
from reinlm.data.sources import locate
from reinlm.errors import UserError
from reinlm.model.files import read_model
from reinlm.settings import SETTINGS, Settings, flag
from reinlm.training.checkpoint import Checkpoint, read_checkpoint
from reinlm.training.run_folder import RunFolder
from reinlm.training.saved_models import find_model, is_checkpoint, needs_data
from reinlm.training.starting_model import refuse_another_shape, use_init

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    chosen: dict[str, Any]  # The settings that the user gave, by file or flag.
    run: Path | None = None
    resume: Path | None = None


@dataclass(frozen=True)
class Start:
    settings: Settings
    run: RunFolder | None  # None asks for a fresh name.
    in_place: bool = False  # The run exists, and its lock is held.
    checkpoint: Checkpoint | None = None
    earlier_best: Path | None = None  # A better checkpoint before it, in the same run.


def plan(request: Request, locks: ExitStack) -> Start:
    start = _resumed(request, request.resume, locks) if request.resume else _new(request)
    if start.run and not start.in_place:
        start.run.refuse_if_taken()
    settings = replace(start.settings, data=locate(start.settings.data))
    if settings.output:
        settings = replace(settings, output=str(Path(settings.output).expanduser().absolute()))
    return replace(start, settings=settings)


def _new(request: Request) -> Start:
    settings = layered(Settings(), request.chosen)
    if settings.init:
        path = find_model(Path(settings.init).expanduser())
        if request.chosen.get("pretrain_epochs"):
            log.warning("--init skips pretraining, so --pretrain-epochs is taken as 0.")
        settings = replace(settings, init=str(path.absolute()), pretrain_epochs=0)
        if "data" not in request.chosen:
            corpus = None if path.is_file() else read_model(path).corpus
            if corpus is None:
                raise needs_data(path)
            encoding = request.chosen.get("encoding", corpus.encoding)
            settings = replace(settings, data=corpus.data, encoding=encoding)
    return Start(settings, RunFolder(request.run) if request.run else None)


def _resumed(request: Request, path: Path, locks: ExitStack) -> Start:
    source, named = _source_of(path)
    in_place = request.run is None or request.run.resolve() == source.path.resolve()
    # A checkpoint that was copied somewhere does not make that folder a run.
    is_run = named is None or source.config.is_file()
    if in_place and is_run:
        locks.enter_context(source.locked())
    checkpoints = source.checkpoints()
    newest = checkpoints[-1] if checkpoints else None
    is_newest = is_run and named in (None, newest)
    if in_place and not is_newest:
        raise UserError(
            f"{path} is not the newest checkpoint of a run, and later ones are never overwritten. "
            "Add --run NEW_DIR to go on from it in a new folder."
        )
    checkpoint = _read(found, source) if (found := named or newest) else None
    # The best one is tested at the end, so find out now whether it can be read.
    earlier_best = None
    if found in checkpoints and (best := source.best(found)) and best != found:
        read_model(best)
        earlier_best = best if source.config.is_file() else None

    # config.toml is ahead of the checkpoint if a resumed run was killed before its first save.
    if checkpoint and not (is_newest and source.config.is_file()):
        before = checkpoint.settings
    else:
        before = layered(Settings(), read_config(source.config))
    if not in_place:
        before = replace(before, output="")
    settings = layered(before, request.chosen)
    _check_changes(before, settings, checkpoint)
    run = RunFolder(request.run or source.path)
    return Start(settings, run, in_place, checkpoint, earlier_best)


def _source_of(path: Path) -> tuple[RunFolder, Path | None]:
    """The run that `path` is or is in, and the checkpoint if it names one."""
    if not path.exists():
        raise UserError(f"no run at {path}.")
    if is_checkpoint(path):
        path = path.resolve() if path.name in ("", "..") or path.is_symlink() else path
        return RunFolder(path.parent), path
    if not RunFolder(path).exists():
        raise UserError(f"{path} is neither a run nor a checkpoint. A .pt file goes to --init.")
    return RunFolder(path), None


def _read(path: Path, run: RunFolder) -> Checkpoint:
    try:
        return read_checkpoint(path)
    except UserError as error:
        *earlier, newest = run.checkpoints() or [path]
        if not earlier or newest != path:
            raise
        raise UserError(
            f"{error} To go on from the checkpoint before it, "
            f"use --resume {earlier[-1]} --run NEW_DIR."
        ) from error


def _check_changes(before: Settings, after: Settings, checkpoint: Checkpoint | None) -> None:
    if after.init != before.init:
        raise UserError("--init starts a new run and --resume goes on with an old one. Use one.")
    if checkpoint and checkpoint.path:
        path = checkpoint.path
        refuse_another_shape(checkpoint.model, vars(after), path, use_init(path))
        if checkpoint.progress.past_pretraining and after.pretrain_epochs != before.pretrain_epochs:
            raise UserError(
                f"{path} is past pretraining, so --pretrain-epochs cannot change. "
                "Resume from one of the run's pretrain checkpoints, with --run NEW_DIR."
            )
    for name in SETTINGS:
        if name != "data" and (old := getattr(before, name)) != (new := getattr(after, name)):
            log.info("%s changes from %r to %r", flag(name), old, new)
