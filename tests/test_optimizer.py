import copy
import math

import pytest
import torch
from torch.testing import assert_close

from reinlm.data.word_sample import WordSample
from reinlm.training import scaler
from reinlm.training.optimizer import Optimizer
from reinlm.training.schedule import HalveOnRise, WarmUpAndDecay
from tests.support import small_model

GO, SKIP = torch.tensor(False), torch.tensor(True)


def rows_of(model, words):
    return model.gather_rows(WordSample(torch.tensor(words), torch.zeros(len(words))))


def give_gradients(optimizer, rows, scale=1.0):
    for weight in optimizer.trained(rows).values():
        weight.grad = torch.randn_like(weight) * scale


@pytest.mark.parametrize("sampled", [False, True])
def test_steps_are_those_of_torchs_adamw(sampled):
    torch.manual_seed(0)
    model = small_model(tied=False)
    twin = copy.deepcopy(model)
    decayed = [weight for name, weight in twin.named_parameters() if name != "bias"]
    groups = [{"params": decayed}, {"params": [twin.bias], "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, lr=0.01, betas=(0.8, 0.99), weight_decay=0.1)
    optimizer = Optimizer(model, betas=(0.8, 0.99), weight_decay=0.1)
    for _ in range(5):
        rows = rows_of(model, range(11)) if sampled else None
        give_gradients(optimizer, rows)
        for name, weight in twin.named_parameters():
            weight.grad = optimizer.trained(rows)[name].grad.clone()
        optimizer.step(0.01, rows, GO)
        reference.step()
    assert_close(model.state_dict(), twin.state_dict())


def test_rmsprop_moves_the_sampled_rows_by_their_own_moment_and_no_others():
    torch.manual_seed(0)
    model = small_model()
    optimizer = Optimizer(model, betas=(0.8, 0.9), weight_decay=0.5, table_rate=2)
    expected = model.embedding.detach().clone()
    squares, steps = [0.0] * 11, [0] * 11
    for words in ([1, 4], [4, 7], [1, 4]):
        rows = rows_of(model, words)
        give_gradients(optimizer, rows)
        for word, grad in zip(words, rows.tables["embedding"].grad, strict=True):
            steps[word] += 1
            squares[word] = 0.9 * squares[word] + 0.1 * grad.square().mean()
            typical = math.sqrt(squares[word] / (1 - 0.9 ** steps[word]))
            expected[word] = expected[word] * (1 - 0.02 * 0.5) - 0.02 * grad / typical
        optimizer.step(0.01, rows, GO)
    assert_close(model.embedding, expected)


@pytest.mark.parametrize("table_rate", [None, 2])
@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("scale", [math.nan, math.inf, 1e30])
def test_a_skipped_step_changes_neither_weights_nor_moments(table_rate, sampled, scale):
    model = small_model(dtype=torch.float32)
    optimizer = Optimizer(model, weight_decay=0.1, table_rate=table_rate)
    for skip, size in [(GO, 1), (SKIP, scale)]:
        before = copy.deepcopy((model.state_dict(), optimizer.state))
        rows = rows_of(model, [2, 3]) if sampled else None
        give_gradients(optimizer, rows, size)
        optimizer.step(0.01, rows, skip)
    assert_close((model.state_dict(), optimizer.state), before, rtol=0, atol=0)


def test_the_loss_scale_follows_torchs_scaler(monkeypatch):
    monkeypatch.setattr(scaler, "_STEPS_BEFORE_GROWTH", 3)
    ours, theirs = (
        scaler.LossScaler(torch.device("cpu")),
        torch.amp.GradScaler("cpu", growth_interval=3),
    )
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for overflow in [0, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]:
        optimizer.zero_grad()
        theirs.scale(weight.sum() * (math.inf if overflow else 1)).backward()
        theirs.step(optimizer)
        theirs.update()
        ours.update(torch.tensor(bool(overflow)))
        assert ours.scale == theirs.get_scale()


@pytest.mark.parametrize(
    ("losses", "rate"),
    [
        ([], 8),
        ([5.1], 4),
        ([5.0], 8),
        ([4.0, 4.5, 4.4], 4),
        ([4.0, 4.5, 4.6], 2),
        ([math.nan], 4),
        ([4.0, math.nan, 3.9], 4),
        ([4.0, math.nan, 4.1], 2),
    ],
)
def test_the_rate_halves_after_each_rise_over_the_epoch_before(losses, rate):
    assert HalveOnRise(8, loss_before=5.0, patience=0).rate(0, losses) == rate


@pytest.mark.parametrize(
    ("patience", "losses", "stops"),
    [
        (2, [5.1], False),
        (2, [5.2, 5.1], True),
        (2, [5.1, 4, 4.1], False),
        (2, [4, math.nan, 4], True),
        (0, [6, 7, 8], False),
    ],
)
def test_patience_counts_the_epochs_since_the_best(patience, losses, stops):
    assert HalveOnRise(8, loss_before=5.0, patience=patience).stops_early(losses) == stops


def test_pretraining_warms_up_holds_and_decays_towards_zero():
    schedule = WarmUpAndDecay(peak=2.0, steps=1000)
    rates = [schedule.rate(step, []) for step in (0, 9, 19, 400, 700, 999)]
    assert rates == pytest.approx([0.1, 1, 2, 2, 1, 2 / 600])
