"""The words that one step's sampled softmax runs over."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class WordSample:
    words: Tensor  # (U,) sorted ids.
    log_chance: Tensor  # (U,) each word's log chance of being in the sample, given the batch.


class WordSampler:
    """Takes the batch's own words, and each other word with a chance that grows with its count.

    Dividing each word's exp(logit) by its chance makes the sample's sum an unbiased estimate of
    the full softmax's denominator (Horvitz and Thompson's estimator).
    """

    def __init__(self, counts: NDArray[np.float64], draws: int) -> None:
        weights = (counts + 1) ** 0.5
        self._chance = np.minimum(draws * weights / weights.sum(), 1).astype(np.float32)

    def draw(self, in_batch: NDArray[np.int64], seed: int, device: torch.device) -> WordSample:
        chance = self._chance.copy()
        chance[in_batch] = 1
        words = np.flatnonzero(np.random.default_rng(seed).random(len(chance)) < chance)
        return WordSample(_send(words, device), _send(np.log(chance[words]), device))


def _send(array: NDArray[np.generic], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        # A copy from pinned memory is queued; any other waits for the device.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
