"""Perplexity: every token scored exactly once, with the full softmax."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from reinlm.data.corpus import Split
from reinlm.model.lstm import LanguageModel
from reinlm.model.output import token_losses

# Each stream but the first reads this many tokens before those it scores, to warm its state.
LEAD_IN = 128
_WINDOW_TOKENS = 4096


@dataclass(frozen=True)
class Score:
    loss: float  # Nats a token.
    tokens: int
    unknown_tokens: int

    @classmethod
    def of(cls, split: Split, loss: float) -> "Score":
        return cls(loss, len(split), split.unknown_tokens)

    def as_dict(self) -> dict[str, float]:
        return {
            "loss": self.loss,
            "perplexity": perplexity(self.loss),
            "bits_per_token": self.loss / math.log(2),
            "tokens": self.tokens,
            "unknown_tokens": self.unknown_tokens,
        }


def perplexity(loss: float) -> float:
    return math.inf if loss > 709 else math.exp(loss)


def evaluate(model: LanguageModel, split: Split, batch_size: int) -> Score:
    return Score.of(split, summed_loss(model, split, batch_size) / len(split))


@torch.no_grad()
def summed_loss(
    model: LanguageModel,
    split: Split,
    batch_size: int,
    share: slice = slice(None),
    give_up: Callable[[], bool] = lambda: False,
    show_bar: bool = True,
) -> float:
    """The loss of `share` of the streams; short of that if `give_up` turns true."""
    stride = max(math.ceil((len(split) - LEAD_IN) / batch_size), 1)
    starts = np.arange(0, max(len(split) - LEAD_IN, 1), stride)[share]
    if not len(starts):
        return 0.0
    length, window = min(LEAD_IN + stride, len(split)), max(_WINDOW_TOKENS // len(starts), 1)
    lexicon, state, total = model.lexicon(), model.zero_state(len(starts)), 0.0
    offsets = range(0, length, window)
    with _full_precision():
        for offset in tqdm(offsets, "evaluating", leave=False, disable=None if show_bar else True):
            if give_up():
                break
            steps = np.arange(offset, min(offset + window, length))[:, None]
            places = steps + starts  # (T, B): where each target is in the split.
            scored = (places < len(split)) & ((steps >= LEAD_IN) | (starts == 0))
            inputs = np.where(places == 0, split.vocabulary.eos, _ids_at(split, places - 1))
            hidden, state = model(
                model.embed(torch.from_numpy(inputs).to(state.device), lexicon), state
            )
            if scored.any():
                targets = torch.from_numpy(_ids_at(split, places)[scored]).to(state.device)
                losses = token_losses(hidden[torch.from_numpy(scored)], targets, lexicon)
                total += float(losses.cpu().double().sum())
    return total


def _ids_at(split: Split, places: np.ndarray) -> np.ndarray:
    return split.to_model[split.text.ids.take(places, mode="clip")]


@contextmanager
def _full_precision() -> Iterator[None]:
    """cuDNN rounds an LSTM's products to TF32 unless told not to."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed
