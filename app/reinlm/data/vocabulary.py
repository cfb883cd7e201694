"""The model's words, and their `tokenizers` form."""

import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

EOS = "<eos>"
UNK = "<unk>"
MISSING = -1


def split_words(text: str) -> list[str]:
    """The tokenizer's rule, in the standard library because that is several times faster."""
    return unicodedata.normalize("NFC", text).replace("\n", f" {EOS} ").split()


class Vocabulary:
    def __init__(self, words: Iterable[str]) -> None:
        self.ids = {word: number for number, word in enumerate(dict.fromkeys(words))}
        self.eos = self.ids[EOS]
        # A model from the PyTorch example has no <unk> unless its corpus had one.
        self.unk = self.ids.get(UNK)

    def __len__(self) -> int:
        return len(self.ids)

    def look_up(self, words: Iterable[str]) -> NDArray[np.int64]:
        return np.array([self.ids.get(word, MISSING) for word in words], dtype=np.int64)

    def to_json(self) -> str:
        tokenizer = Tokenizer(models.WordLevel(self.ids, unk_token=UNK))
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.NFC(), normalizers.Replace(Regex(r"\r\n?|\n"), f" {EOS} ")]
        )
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\x1c-\x1f]+"), "removed")
        return tokenizer.to_str()

    @classmethod
    def from_json(cls, text: str) -> "Vocabulary":
        ids = Tokenizer.from_str(text).get_vocab()
        return cls(sorted(ids, key=ids.__getitem__))
