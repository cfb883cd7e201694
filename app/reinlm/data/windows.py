"""The training split as parallel streams, cut into windows for truncated BPTT."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reinlm.data.corpus import Split
from reinlm.data.noise import seed_from
from reinlm.data.word_sample import WordSample, WordSampler

# REINFORCE needs a second token to give the first state any credit.
SHORTEST_STREAM = 2
# With fewer words than this many times the draws, sampling saves too little.
_WORTH_SAMPLING = 2


@dataclass(frozen=True)
class Window:
    """One step's text for one worker. With a sample, ids are places in `sample.words`."""

    inputs: Tensor  # (T, B)
    targets: Tensor  # (T, B)
    sample: WordSample | None
    seed: int


def training_counts(split: Split, rare_as_unknown: float) -> NDArray[np.float64]:
    """Each word's expected count in an epoch, some rare words being read as <unk>."""
    counts = split.counts.copy()
    rare = _rare_words(split)
    if rare.any():
        counts[rare] -= rare_as_unknown
        counts[split.vocabulary.unk] += rare_as_unknown * rare.sum()
    return counts


def _rare_words(split: Split) -> NDArray[np.bool_]:
    """The words that stand in for unseen ones: a model that never met <unk> would rule it out."""
    unk = split.vocabulary.unk
    rare = (split.counts == 1) & (unk is not None and split.counts[unk] == 0)
    rare[split.vocabulary.eos] = False
    return rare


class Windows:
    """`streams` equal stretches of the text, of which this worker reads `columns`."""

    def __init__(
        self,
        split: Split,
        *,
        streams: int,
        columns: range,
        bptt: int,
        sampled_words: int,
        rare_as_unknown: float,
        seed: int,
        device: torch.device,
    ) -> None:
        self.streams, self.columns, self.bptt = streams, columns, bptt
        self._split, self._rare_as_unknown = split, rare_as_unknown
        self._seed, self._device = seed, device
        self.stream_length = length = (len(split) - 1) // streams
        # A stream's last target is the next stream's first input.
        every_stream = torch.from_numpy(split.text.ids).unfold(0, length + 1, length)[:streams]
        self._on_host = every_stream.numpy()
        self._shard = every_stream[columns.start : columns.stop].to(device)
        self._sampler = None
        if 0 < sampled_words * _WORTH_SAMPLING < len(split.vocabulary):
            self._sampler = WordSampler(training_counts(split, rare_as_unknown), sampled_words)

    def __len__(self) -> int:
        return math.ceil(self.stream_length / self.bptt)

    @property
    def sampled(self) -> bool:
        return self._sampler is not None

    def epoch(self, number: int, first_window: int = 0) -> Iterator[Window]:
        to_model = self._ids_for_epoch(number)
        to_model_on_device = torch.from_numpy(to_model).to(self._device)
        for index in range(first_window, len(self)):
            span = slice(index * self.bptt, (index + 1) * self.bptt + 1)
            seed = seed_from(self._seed, number, index)
            ids = to_model_on_device[self._shard[:, span].t()].contiguous()
            sample = None
            if self._sampler:
                # Drawn on the host over every worker's words, so that all hold the same sample.
                sample = self._sampler.draw(to_model[self._on_host[:, span]], seed, self._device)
                ids = torch.searchsorted(sample.words, ids)
            yield Window(ids[:-1], ids[1:], sample, seed)

    def _ids_for_epoch(self, number: int) -> NDArray[np.int64]:
        rare = _rare_words(self._split)
        draws = np.random.default_rng(seed_from(self._seed, number)).random(len(rare))
        hidden = rare & (draws < self._rare_as_unknown)
        to_model = self._split.to_model
        return np.where(hidden[to_model], self._split.vocabulary.unk or 0, to_model)
