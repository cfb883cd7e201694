"""Objective 1 against its formulas, written out one step at a time."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from reinlm.data.noise import Noise
from reinlm.objectives.base import Batch
from reinlm.objectives.hidden_state import HiddenStateReinforce
from reinlm.objectives.lm import LanguageModelling
from tests.support import assert_same_weights, small_model, tiny


def batch_of(inputs, targets, seed=0):
    columns = inputs.shape[1]
    return Batch(inputs, targets, Noise(seed, range(columns), columns, torch.device("cpu")))


def plain_pass(model, batch, state, masks, sigma, through_samples):
    """Each step's cost and log-probability, (T, B), and the last state."""
    size, steps = model.architecture.hidden_size, len(batch.inputs)
    states = list(state.split(2 * size, dim=1))
    noise = [batch.noise.normal(f"state {n}", steps, 2 * size) for n in range(len(states))]
    costs, log_probs = [], []
    for t in range(steps):
        x = model.embedding[batch.inputs[t]] * model.architecture.input_scale * masks[0][t]
        log_prob = 0
        for n, layer in enumerate(model.layers):
            mean = torch.cat(torch.lstm_cell(x, states[n].chunk(2, dim=1), *layer.parameters()), 1)
            states[n] = (mean if through_samples else mean.detach()) + sigma * noise[n][t]
            log_prob = log_prob - (states[n] - mean).square().sum(1)
            x = mean[:, :size] * masks[n + 1][t]
        decoder = model.embedding if model.output is None else model.output
        logits = x @ decoder.t() + model.bias
        costs.append(functional.cross_entropy(logits, batch.targets[t], reduction="none"))
        log_probs.append(log_prob)
    return torch.stack(costs), torch.stack(log_probs), torch.cat(states, dim=1)


def discounted(costs, gamma, first):
    zero = torch.zeros_like(costs[0])
    steps = range(len(costs))
    return torch.stack(
        [sum((gamma ** (k - t) * costs[k] for k in steps[t + first :]), zero) for t in steps]
    )


def flat_gradient(loss, weights):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(weights))])


@pytest.mark.parametrize("estimator", ["original", "baseline", "pathwise"])
@pytest.mark.parametrize(
    ("layers", "tied", "dropout", "gamma", "steps"),
    [
        (1, True, 0.0, 1.0, 7),
        (2, False, 0.3, 0.8, 9),
        (2, True, 0.3, 0.0, 3),
        (1, True, 0.0, 1.0, 1),
    ],
)
def test_loss_and_gradients_are_those_of_the_formulas(
    estimator, layers, tied, dropout, gamma, steps
):
    torch.manual_seed(0)
    model, alpha, sigma = small_model(layers=layers, tied=tied), 0.3, 0.2
    batch = batch_of(*torch.randint(11, (2, steps, 4)))
    state = torch.randn_like(model.zero_state(4))
    masks = model.dropout_masks(batch.noise, steps, dropout) or torch.ones(layers + 1, steps)

    clean, _, next_state = plain_pass(model, batch, state, masks, 0, through_samples=True)
    costs, log_probs, _ = plain_pass(model, batch, state, masks, sigma, estimator == "pathwise")
    first_term = {
        "original": (discounted(costs.detach(), gamma, 0) * log_probs).mean(),
        "baseline": (discounted((costs - clean).detach(), gamma, 1) * log_probs).mean(),
        "pathwise": costs.mean(),
    }[estimator]
    expected = alpha * first_term + (1 - alpha) * clean.mean()

    objective = HiddenStateReinforce(
        model, dropout=dropout, estimator=estimator, alpha=alpha, sigma=sigma, gamma=gamma
    )
    outcome = objective(batch, state)
    assert_close(outcome.loss, expected)
    assert_close(outcome.terms, {"lm": clean.mean(), "reinforce": first_term})
    assert_close(outcome.state, next_state)
    assert_close(*(flat_gradient(loss, model.parameters()) for loss in (outcome.loss, expected)))


@pytest.mark.parametrize("estimator", ["original", "baseline"])
def test_the_mean_estimate_is_the_derivative_of_the_expected_discounted_cost(estimator):
    """Each mean state is moved in turn, and the later costs differentiated through the samples."""
    copies, steps, sigma, gamma = 60_000, 3, 0.8, 0.7
    model = small_model(words=3, size=2, tied=False)
    # Costs that turn sharply on the state stand out from the estimators' noise.
    model.output.data *= 10
    (layer,) = model.layers
    ids = torch.tensor([0, 1, 2, 1])[:, None].expand(-1, copies)
    state = model.zero_state(copies)

    torch.manual_seed(0)
    weights, sample, expected_cost = list(layer.parameters()), state, 0
    for t in range(steps):
        x = model.embedding[ids[t]] * model.architecture.input_scale
        h, c = sample.chunk(2, dim=1)
        # The cost at t reaches the weights only through the states sampled before t.
        seen, _ = torch.lstm_cell(x, (h, c), *(weight.detach() for weight in weights))
        logits = seen @ model.output.t() + model.bias
        expected_cost += functional.cross_entropy(logits, ids[t + 1]) / steps
        mean = torch.cat(torch.lstm_cell(x, (h, c), *weights), dim=1)
        # Every step that a gradient passes back through discounts it once more.
        mean = gamma * mean + (1 - gamma) * mean.detach()
        sample = mean + sigma * torch.randn_like(mean)
    expected = 2 * sigma**2 * flat_gradient(expected_cost, weights)

    objective = HiddenStateReinforce(
        model, dropout=0, estimator=estimator, alpha=1, sigma=sigma, gamma=gamma
    )
    estimates = [
        flat_gradient(objective(batch_of(ids[:-1], ids[1:], seed), state).loss, weights)
        for seed in range(6)
    ]
    assert (torch.stack(estimates).mean(0) - expected).norm() < 0.04 * expected.norm()


def test_alpha_0_gives_the_weights_of_plain_lm_training_and_runs_no_rollout(
    reinlm, corpus, monkeypatch
):
    reinlm(*tiny(corpus, "reinforce", alpha=0.5, sigma=0.3))
    monkeypatch.setattr(HiddenStateReinforce, "forward", LanguageModelling.forward)
    reinlm(*tiny(corpus, "lm", alpha=0.5))
    monkeypatch.setattr(HiddenStateReinforce, "forward", None)
    reinlm(*tiny(corpus, "alpha-0", alpha=0, sigma=0.3))

    assert_same_weights("alpha-0/epoch-002", "lm/epoch-002")
    with pytest.raises(AssertionError):
        assert_same_weights("reinforce/epoch-002", "lm/epoch-002")
