"""Models saved by PyTorch's word language model example, read without running pickled code."""

import pickle
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from reinlm.data.cache import Text
from reinlm.data.vocabulary import Vocabulary
from reinlm.errors import UserError
from reinlm.model.files import SavedModel
from reinlm.model.lstm import Architecture, LanguageModel

_PICKLED_CLASSES = (
    "model.RNNModel",
    "__main__.RNNModel",
    "torch.nn.modules.dropout.Dropout",
    "torch.nn.modules.linear.Linear",
    "torch.nn.modules.sparse.Embedding",
    "torch.nn.modules.rnn.LSTM",
    "torch.nn.modules.rnn.GRU",
    "torch.nn.modules.rnn.RNN",
)


class _StandIn:
    """Receives a pickled module's attributes, and has no behaviour."""


def read_example(path: Path, texts: Iterable[Text]) -> SavedModel:
    """The file holds no words: the example numbers them by first appearance in `texts`."""
    architecture, weights = _converted(_read_tensors(path), path)
    vocabulary = Vocabulary(word for text in texts for word in text.words)
    if len(vocabulary) != architecture.vocab_size:
        raise UserError(
            f"{path} was trained on {architecture.vocab_size:,} distinct words, and this corpus "
            f"has {len(vocabulary):,}. Pass the corpus that it was trained on as --data."
        )
    return SavedModel(architecture, weights, vocabulary, corpus=None)


def _read_tensors(path: Path) -> dict[str, Tensor]:
    stand_ins: list[Any] = [(type("StandIn", (_StandIn,), {}), name) for name in _PICKLED_CLASSES]
    try:
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        named = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and named:
            raise UserError(
                f"{path} holds a pickled {named[1]}, and pickled code is never run. Only the "
                "PyTorch example's RNNModel is read, whole or as a state dict."
            ) from error
        raise UserError(
            f"{path} is truncated, damaged, or not a PyTorch file. If it is a whole model from "
            "before PyTorch 1.6, save its state_dict() and pass that."
        ) from error
    if isinstance(loaded, _StandIn):
        loaded = {
            f"{module_name}.{name}": value
            for module_name, module in vars(loaded).get("_modules", {}).items()
            for name, value in getattr(module, "_parameters", {}).items()
        }
    items = loaded.items() if isinstance(loaded, dict) else ()
    return {str(name): value.detach().float() for name, value in items if isinstance(value, Tensor)}


def _converted(tensors: dict[str, Tensor], path: Path) -> tuple[Architecture, dict[str, Tensor]]:
    layers = sum(name.startswith("rnn.weight_hh_l") for name in tensors)
    try:
        weights = {
            "embedding": tensors.pop("encoder.weight"),
            "output": tensors.pop("decoder.weight"),
            "bias": tensors.pop("decoder.bias"),
        }
        for layer in range(max(layers, 1)):
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                weights[f"layers.{layer}.{name}_l0"] = tensors.pop(f"rnn.{name}_l{layer}")
    except KeyError as error:
        raise UserError(
            f"{path} is not a model of the PyTorch word language model example: it has no {error}."
        ) from error
    if tensors:
        raise UserError(f"{path} has weights that the example's LSTM lacks: {', '.join(tensors)}.")
    try:
        (vocab_size, embedding_size), size = weights["embedding"].shape, weights["output"].shape[1]
        tied = torch.equal(weights["embedding"], weights["output"])
        if tied:
            del weights["output"]
        architecture = Architecture(vocab_size, embedding_size, size, layers, tied, input_scale=1.0)
        LanguageModel.restored(architecture, weights)
    except (RuntimeError, ValueError, IndexError) as error:
        raise UserError(
            f"{path} does not have an LSTM's shapes. GRU and plain RNN models are not read."
        ) from error
    return architecture, weights
