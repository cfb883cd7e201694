"""Where a `train` command starts from: nothing, a model, or a checkpoint. Writes nothing."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from reinlm.config import layered, read_config
from reinlm.data.cache import Text
from reinlm.data.corpus import encode, vocabulary_of
from reinlm.data.sources import locate
from reinlm.data.windows import training_counts
from reinlm.errors import UserError
from reinlm.model.files import CorpusRecord, SavedModel, read_model
from reinlm.model.lstm import Architecture, LanguageModel
from reinlm.model.pytorch_example import read_example
from reinlm.settings import SETTINGS, Settings, flag
from reinlm.training.checkpoint import Checkpoint, read_checkpoint
from reinlm.training.run_folder import RunFolder
from reinlm.training.saved_models import find_model, is_checkpoint

log = logging.getLogger(__name__)

_SHAPE = ("layers", "hidden_size", "tied")
_INPUT_SCALE = 4.0
_USE_INIT = "To carry the weights into a new run, use --init"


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
    checkpoint_path: Path | None = None


def plan(request: Request, locks: ExitStack) -> Start:
    start = _resumed(request, request.resume, locks) if request.resume else _new(request)
    if start.run and not start.in_place:
        start.run.refuse_if_taken()
    settings = replace(start.settings, data=locate(start.settings.data))
    if settings.output:
        settings = replace(settings, output=str(Path(settings.output).expanduser().absolute()))
    return replace(start, settings=settings)


def starting_model(
    start: Start, chosen: Mapping[str, Any], texts: dict[str, Text]
) -> tuple[SavedModel, Settings]:
    """The first weights, and the settings with that model's shape."""
    settings = start.settings
    corpus = CorpusRecord(
        settings.data, settings.encoding, {s: t.fingerprint for s, t in texts.items()}
    )
    if start.checkpoint:
        saved = start.checkpoint.model
        _refuse_another_corpus(saved, corpus, start.checkpoint_path)
    elif settings.init:
        path = Path(settings.init)
        saved = read_example(path, texts.values()) if path.is_file() else read_model(path)
        _refuse_another_shape(saved.architecture, chosen, path, "Leave that setting out.")
    else:
        saved = _fresh_model(settings, texts["train"])
    shape = {name: getattr(saved.architecture, name) for name in _SHAPE}
    return replace(saved, corpus=corpus), replace(settings, **shape)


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
                raise UserError(
                    f"{path} holds no words. Pass the corpus that it was trained on as --data."
                )
            encoding = request.chosen.get("encoding", corpus.encoding)
            settings = replace(settings, data=corpus.data, encoding=encoding)
    return Start(settings, RunFolder(request.run) if request.run else None)


def _resumed(request: Request, path: Path, locks: ExitStack) -> Start:
    named_checkpoint = is_checkpoint(path)
    source = (
        RunFolder(path.resolve().parent if path.name in ("", "..") else path.parent)
        if named_checkpoint
        else RunFolder(path)
    )
    if not (named_checkpoint or source.config.is_file() or source.checkpoints()):
        raise UserError(
            f"{path} is neither a run nor a checkpoint. {_USE_INIT}."
            if path.exists()
            else f"no run at {path}."
        )
    in_place = request.run is None or request.run.resolve() == source.path.resolve()
    if (in_place and source.config.is_file()) or (in_place and not named_checkpoint):
        locks.enter_context(source.locked())
    newest = next(reversed(source.checkpoints()), None)
    is_newest = not named_checkpoint or (
        newest is not None and newest.samefile(path) and source.config.is_file()
    )
    if in_place and not is_newest:
        raise UserError(
            f"{path} is not the newest checkpoint of a run, and later ones are never overwritten. "
            "Add --run NEW_DIR to go on from it in a new folder."
        )
    checkpoint_path = path if named_checkpoint else newest
    checkpoint = _read(checkpoint_path, source) if checkpoint_path else None

    # config.toml is newer than the checkpoint if a resumed run was killed before its first save.
    if checkpoint and not (is_newest and source.config.is_file()):
        before = checkpoint.settings
    else:
        before = layered(Settings(), read_config(source.config))
    if not in_place:
        before = replace(before, output="")
    settings = layered(before, request.chosen)
    _check_changes(before, settings, checkpoint, path)
    run = source if in_place or request.run is None else RunFolder(request.run)
    return Start(settings, run, in_place, checkpoint, checkpoint_path)


def _read(path: Path, run: RunFolder) -> Checkpoint:
    try:
        return read_checkpoint(path)
    except UserError as error:
        *earlier, newest = run.checkpoints() or [path]
        if not earlier or newest != path:
            raise
        raise UserError(
            f"{error} To go on from the checkpoint before it, use --resume {earlier[-1]} --run NEW_DIR."
        ) from error


def _check_changes(
    before: Settings, after: Settings, checkpoint: Checkpoint | None, path: Path
) -> None:
    if after.init != before.init:
        raise UserError(
            "--init starts a new run and --resume goes on with an old one. Use one of them."
        )
    if checkpoint:
        _refuse_another_shape(
            checkpoint.model.architecture, vars(after), path, f"{_USE_INIT} {path}."
        )
        if checkpoint.progress.past_pretraining and after.pretrain_epochs != before.pretrain_epochs:
            raise UserError(
                f"{path} is past pretraining, so --pretrain-epochs cannot change. "
                "Resume from one of its pretrain checkpoints, with --run NEW_DIR."
            )
    for name in SETTINGS:
        if name != "data" and (old := getattr(before, name)) != (new := getattr(after, name)):
            log.info("%s changes from %r to %r", flag(name), old, new)


def _refuse_another_shape(
    architecture: Architecture, wanted: Mapping[str, Any], path: Path, advice: str
) -> None:
    for name in _SHAPE:
        if name in wanted and wanted[name] != (has := getattr(architecture, name)):
            raise UserError(
                f"the model in {path} has {flag(name)} {has}, not {wanted[name]}. {advice}"
            )


def _refuse_another_corpus(saved: SavedModel, corpus: CorpusRecord, path: Path | None) -> None:
    earlier = saved.corpus.fingerprints if saved.corpus else {}
    if changed := [s for s, mark in corpus.fingerprints.items() if earlier.get(s) != mark]:
        raise UserError(
            f"{corpus.data} is not the corpus that {path} was trained on: it differs in "
            f"{', '.join(changed)}. {_USE_INIT} {path}."
        )


def _fresh_model(settings: Settings, train: Text) -> SavedModel:
    vocabulary, size = vocabulary_of(train), settings.hidden_size
    architecture = Architecture(
        len(vocabulary), size, size, settings.layers, settings.tied, _INPUT_SCALE
    )
    counts = training_counts(encode(train, vocabulary), settings.rare_as_unknown)
    model = LanguageModel.fresh(architecture, torch.from_numpy(counts), settings.seed)
    return SavedModel(architecture, model.state_dict(), vocabulary, corpus=None)
