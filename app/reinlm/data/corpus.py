"""A corpus's splits, and a split in a model's vocabulary."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from reinlm.data.cache import Text, load_text
from reinlm.data.sources import SPLITS, WHOLE, find_sources
from reinlm.data.vocabulary import EOS, MISSING, UNK, Vocabulary
from reinlm.errors import UserError

log = logging.getLogger(__name__)

_CUTS = (0.90, 0.95)
# A cut moves to the next line end if that is within this share of the text.
_CUT_SLACK = 0.02
_LONG_WORD = 20


def load_texts(data: str, encoding: str, splits: Sequence[str] = SPLITS) -> dict[str, Text]:
    """The named splits of a located corpus; for one file, the key WHOLE alone."""
    return {name: load_text(s) for name, s in find_sources(data, encoding, splits).items()}


def load_corpus(data: str, encoding: str) -> dict[str, Text]:
    texts = load_texts(data, encoding)
    return cut_into_splits(texts[WHOLE]) if WHOLE in texts else texts


def cut_into_splits(text: Text) -> dict[str, Text]:
    """The first 90% is train, the next 5% valid and the last 5% test."""
    size, eos = len(text.ids), text.words.index(EOS)
    edges = [0]
    for share in _CUTS:
        cut = int(size * share)
        line_ends = np.flatnonzero(text.ids[max(cut - 1, 0) : cut + int(size * _CUT_SLACK)] == eos)
        edges.append(cut + int(line_ends[0]) if len(line_ends) else cut)
    edges.append(size)
    if len(set(edges)) < len(edges):
        raise UserError(
            f"{text.name} has {size} tokens, too small to split into train, valid and test."
        )
    return {s: text.part(f"{text.name} ({s})", *edges[i : i + 2]) for i, s in enumerate(SPLITS)}


def vocabulary_of(train: Text) -> Vocabulary:
    seen = (word for word, count in zip(train.words, train.counts, strict=True) if count)
    return Vocabulary([EOS, UNK, *seen])


def warn_if_unspaced(text: Text) -> None:
    lengths = np.array([len(word) for word in text.words])
    counts = np.where([word == EOS for word in text.words], 0, text.counts)
    if lengths @ counts > _LONG_WORD * counts.sum():
        log.warning(
            "the words of %s are over %d characters long on average. Tokens are cut at white "
            "space: put spaces between the text's words or characters.",
            text.name,
            _LONG_WORD,
        )


@dataclass(frozen=True)
class Split:
    """`to_model[text.ids]` are the model's ids. They are mapped a window at a time."""

    text: Text
    vocabulary: Vocabulary
    to_model: NDArray[np.int64]
    unknown_tokens: int

    def __len__(self) -> int:
        return len(self.text.ids)

    @cached_property
    def counts(self) -> NDArray[np.float64]:
        """How often each of the model's words occurs."""
        return np.bincount(self.to_model, self.text.counts, len(self.vocabulary)).astype(np.float64)


def encode(text: Text, vocabulary: Vocabulary) -> Split:
    to_model = vocabulary.look_up(text.words)
    missing = to_model == MISSING
    unknown_tokens = int(text.counts[missing].sum())
    if unknown_tokens and vocabulary.unk is None:
        word = text.words[int(np.argmax(missing & (text.counts > 0)))]
        raise UserError(
            f"{text.name} has words that the model lacks, such as {word[:40]!r}, "
            f"and the model has no {UNK} to stand for them."
        )
    to_model[missing] = vocabulary.unk or 0
    return Split(text, vocabulary, to_model, unknown_tokens)
