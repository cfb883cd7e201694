"""`eval`: a saved model's perplexity on a split of its own corpus, or of another."""

import logging
from pathlib import Path
from typing import Any

from reinlm.data.cache import Text
from reinlm.data.corpus import cut_into_splits, encode, load_corpus, load_texts
from reinlm.data.sources import WHOLE, locate
from reinlm.devices import choose_device, describe, explaining_out_of_memory, tune_process
from reinlm.errors import UserError
from reinlm.inference.evaluate import Score, evaluate
from reinlm.model.files import SavedModel, read_model
from reinlm.model.pytorch_example import read_example
from reinlm.settings import Settings
from reinlm.training.saved_models import find_model, needs_data

log = logging.getLogger(__name__)


def evaluate_saved(model: Path, split: str | None, chosen: dict[str, Any]) -> Score:
    """`chosen` holds the settings that the user gave."""
    settings = Settings(**chosen)
    device = choose_device(settings.device)
    tune_process(settings.threads)
    path = find_model(model)
    saved = None if path.is_file() else read_model(path)
    own = saved.corpus if saved else None
    if "data" in chosen:
        data = locate(settings.data)
    elif own:
        data = locate(own.data)
    else:
        raise needs_data(path)
    is_own = own is not None and own.data == data
    encoding = own.encoding if own and is_own and "encoding" not in chosen else settings.encoding
    saved = saved or read_example(path, load_corpus(data, encoding).values())

    split, text = _chosen_text(saved, data, encoding, split, is_own)
    if own and is_own and own.fingerprints.get(split, text.fingerprint) != text.fingerprint:
        log.warning("%s has changed since the model was trained.", text.name)
    log.info("model: %s", path)
    log.info("text: %s", text.name + " (the whole file)" * (split == WHOLE))
    log.info("device: %s", describe(device))
    with explaining_out_of_memory("Lower --batch-size, or use --device cpu."):
        model_on_device = saved.build().to(device)
        return evaluate(model_on_device, encode(text, saved.vocabulary), settings.eval_batch_size)


def _chosen_text(
    saved: SavedModel, data: str, encoding: str, split: str | None, is_own: bool
) -> tuple[str, Text]:
    """One file is scored whole, unless a split is named or the model was trained on it."""
    if split == WHOLE and not (Path(data).is_file() or data == "demo"):
        raise UserError(
            f"--split {WHOLE} is for one file, and {data} has splits. Name one of them."
        )
    texts = load_texts(data, encoding, [split or "test"])
    if WHOLE in texts:
        trained_on = saved.corpus.fingerprints["train"] if saved.corpus else ""
        is_own = is_own or trained_on.startswith(texts[WHOLE].fingerprint + ":")
        if split == WHOLE or not (split or is_own):
            return WHOLE, texts[WHOLE]
        texts = cut_into_splits(texts[WHOLE])
    return split or "test", texts[split or "test"]
