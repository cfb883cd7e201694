"""The baselines do the work that they stand for. No test here times anything."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks.baselines.example_recipe import PlainLSTM
from benchmarks.baselines.stepwise_reinforce import stepwise_loss
from benchmarks.tables import publish
from reinlm.data.noise import Noise
from reinlm.model.pytorch_example import read_example
from reinlm.objectives.base import Batch
from reinlm.objectives.hidden_state import HiddenStateReinforce
from tests.support import ROOT, text_of


def test_the_stepwise_baseline_has_our_loss_and_gradient():
    torch.manual_seed(0)
    plain = PlainLSTM(words=4, size=6, layers=1, dropout=0)
    torch.save(plain.state_dict(), "plain.pt")
    model = read_example(Path("plain.pt"), [text_of("a b c\n")]).build()
    inputs, targets = torch.randint(4, (2, 7, 3))
    noise, settings = (
        Noise(0, range(3), 3, torch.device("cpu")),
        {"alpha": 0.3, "sigma": 0.1, "gamma": 0.9},
    )

    expected = stepwise_loss(plain, inputs, targets, noise.normal("state 0", 7, 12), **settings)
    objective = HiddenStateReinforce(model, dropout=0, estimator="original", **settings)
    loss = objective(Batch(inputs, targets, noise), model.zero_state(3)).loss
    (expected + loss).backward()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(model.layers[0].weight_hh_l0.grad, plain.rnn.weight_hh_l0.grad)
    torch.testing.assert_close(model.embedding.grad, plain.encoder.weight.grad)


def test_the_baselines_stored_curve_is_the_pytorch_examples():
    curves = json.loads((ROOT / "benchmarks/baselines/example_recipe_curves.json").read_text())
    of_the_example_itself = [217.8, 159.7, 140.7, 130.0, 123.5, 118.7]
    assert curves["ptb"]["perplexity"] == pytest.approx(of_the_example_itself, abs=0.1)


def test_a_table_replaces_its_own_place_in_the_page_and_no_other():
    page = Path("page.md")
    page.write_text("a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\nkept\n<!-- end -->\n")
    expected = page.read_text().replace("old", "new")
    publish(page, "one", "new")
    publish(page, "three", "added")
    assert page.read_text() == expected + "\n## three\n\n<!-- three -->\nadded\n<!-- end -->\n"
