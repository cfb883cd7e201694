"""A run's first weights: fresh, from --init, or from the checkpoint that it resumes."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from reinlm.data.cache import Text
from reinlm.data.corpus import encode, vocabulary_of
from reinlm.data.windows import training_counts
from reinlm.errors import UserError
from reinlm.model.files import CorpusRecord, SavedModel, read_model
from reinlm.model.lstm import Architecture, LanguageModel
from reinlm.model.pytorch_example import read_example
from reinlm.model.word_vectors import word_vectors
from reinlm.settings import Settings, flag
from reinlm.training.checkpoint import Checkpoint

_SHAPE = ("layers", "hidden_size", "tied")


def starting_model(
    settings: Settings,
    chosen: Mapping[str, Any],
    checkpoint: Checkpoint | None,
    texts: dict[str, Text],
) -> tuple[SavedModel, Settings]:
    """The model, and the settings with that model's shape."""
    fingerprints = {split: text.fingerprint for split, text in texts.items()}
    corpus = CorpusRecord(settings.data, settings.encoding, fingerprints)
    if checkpoint:
        saved = checkpoint.model
        _refuse_another_corpus(checkpoint, corpus)
    elif settings.init:
        path = Path(settings.init)
        saved = read_example(path, texts.values()) if path.is_file() else read_model(path)
        refuse_another_shape(saved, chosen, path, "Leave that setting out.")
    else:
        saved = fresh_model(settings, texts["train"])
    shape = {name: getattr(saved.architecture, name) for name in _SHAPE}
    return replace(saved, corpus=corpus), replace(settings, **shape)


def fresh_model(settings: Settings, train: Text) -> SavedModel:
    vocabulary, size = vocabulary_of(train), settings.hidden_size
    # Rows start with the same length at any size; this gives their entries the same size too.
    input_scale = size**0.5 / 8
    shape = Architecture(len(vocabulary), size, size, settings.layers, settings.tied, input_scale)
    split = encode(train, vocabulary)
    counts = torch.from_numpy(training_counts(split, settings.rare_as_unknown))
    vectors = word_vectors(split, size, settings.seed)
    model = LanguageModel.fresh(shape, counts, vectors, settings.seed)
    return SavedModel(shape, model.state_dict(), vocabulary, corpus=None)


def use_init(path: Path | None) -> str:
    return f"To carry the weights into a new run, use --init {shlex.quote(str(path))}."


def refuse_another_shape(
    saved: SavedModel, wanted: Mapping[str, Any], path: Path, advice: str
) -> None:
    for name in _SHAPE:
        if name in wanted and wanted[name] != (has := getattr(saved.architecture, name)):
            raise UserError(
                f"the model in {path} has {flag(name)} {has}, not {wanted[name]}. {advice}"
            )


def _refuse_another_corpus(checkpoint: Checkpoint, corpus: CorpusRecord) -> None:
    earlier = checkpoint.model.corpus.fingerprints if checkpoint.model.corpus else {}
    if changed := [s for s, mark in corpus.fingerprints.items() if earlier.get(s) != mark]:
        raise UserError(
            f"{corpus.data} is not the corpus that {checkpoint.path} was trained on: it differs "
            f"in {', '.join(changed)}. {use_init(checkpoint.path)}"
        )
