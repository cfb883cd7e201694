import random

import pytest

from reinlm.model.word_vectors import word_vectors
from tests.support import split_of


def test_words_with_the_same_neighbours_start_close_together():
    chance = random.Random(0)
    lines = [
        chance.choice(
            [f"the {chance.choice(['cat', 'dog'])} sat", f"we {chance.choice(['ran', 'hid'])} off"]
        )
        for _ in range(400)
    ]
    split = split_of("\n".join(lines))
    vectors, ids = word_vectors(split, 8, seed=0), split.vocabulary.ids
    cosines = vectors @ vectors[ids["cat"]] / 8
    assert cosines[ids["dog"]] > 0.9
    assert cosines[ids["ran"]] < 0.5
    assert not vectors[ids["<unk>"]].any()


@pytest.mark.parametrize("text", ["a", "a a a a", "a b", "a\n\n\n"])
@pytest.mark.parametrize("size", [1, 50])
def test_any_text_gives_finite_vectors_of_the_size_asked(text, size):
    split = split_of(text)
    vectors = word_vectors(split, size, seed=0)
    assert vectors.shape == (len(split.vocabulary), size)
    assert vectors.isfinite().all()
