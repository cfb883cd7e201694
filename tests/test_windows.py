import random

import pytest
import torch

from reinlm.data.noise import Noise
from reinlm.data.windows import Windows
from tests.support import split_of

CPU = torch.device("cpu")


def windows_of(split, streams, bptt, columns=None, sampled_words=0, rare_as_unknown=0.0):
    return Windows(
        split,
        streams=streams,
        columns=columns or range(streams),
        bptt=bptt,
        sampled_words=sampled_words,
        rare_as_unknown=rare_as_unknown,
        seed=1,
        device=CPU,
    )


def counting(tokens):
    """A text whose ids count up from 2, and end with <eos>, which is 0."""
    return split_of(" ".join(f"w{n}" for n in range(tokens - 1)))


def test_each_stream_is_an_unbroken_stretch_and_no_target_is_read_twice():
    chance = random.Random(0)
    for _ in range(60):
        streams, bptt = chance.randint(1, 6), chance.randint(1, 9)
        tokens = chance.randint(2 * streams + 1, 80)
        windows = windows_of(counting(tokens), streams, bptt, sampled_words=chance.choice([0, 2]))
        inputs, targets = [], []
        for window in windows.epoch(1):
            words = window.sample.words if window.sample else torch.arange(tokens + 1)
            inputs.append(words[window.inputs])
            targets.append(words[window.targets])
        ids = [*range(2, tokens + 1), 0]
        read = (tokens - 1) // streams * streams
        assert len(inputs) == len(windows)
        assert torch.cat(inputs).t().flatten().tolist() == ids[:read]
        assert torch.cat(targets).t().flatten().tolist() == ids[1 : read + 1]


def test_a_worker_resuming_in_mid_epoch_reads_its_columns_of_the_whole_batch():
    split = counting(300)
    whole = list(windows_of(split, 6, 7, None, 20, 0.5).epoch(3))[2:]
    shard = windows_of(split, 6, 7, range(2, 4), 20, 0.5).epoch(3, first_window=2)
    for expected, window in zip(whole, shard, strict=True):
        assert torch.equal(window.inputs, expected.inputs[:, 2:4])
        assert torch.equal(window.sample.words, expected.sample.words)


@pytest.mark.parametrize(("ending", "share"), [("", 0.3), (" <unk>", 0.0)])
def test_once_seen_words_stand_in_for_unk_only_if_the_text_has_none(ending, share):
    split = split_of(" ".join(f"w{n}" for n in range(4000)) + ending)
    (window,) = windows_of(split, 1, 5000, rare_as_unknown=0.3).epoch(1)
    unknown = window.inputs[:4000] == split.vocabulary.unk
    assert unknown.float().mean() == pytest.approx(share, abs=0.03)


def test_a_sequence_gets_the_same_noise_however_the_batch_is_divided():
    chance = random.Random(0)
    whole = Noise(5, range(150), 150, CPU).normal("state", 3, 4)
    for _ in range(30):
        start, stop = sorted(chance.sample(range(151), 2))
        part = Noise(5, range(start, stop), 150, CPU).normal("state", 3, 4)
        assert torch.equal(part, whole[:, start:stop])
    assert len(whole[0, :, 0].unique()) == 150


def test_dropout_drops_its_share_and_keeps_the_mean():
    mask = Noise(5, range(50), 50, CPU).dropout_mask("mask", 50, 50, rate=0.3)
    assert (mask == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert mask.mean() == pytest.approx(1, abs=0.01)
