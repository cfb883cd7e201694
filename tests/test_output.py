import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from reinlm.data.word_sample import WordSampler
from reinlm.model import output
from reinlm.model.lstm import Lexicon
from tests.support import small_model


def problem(words, steps=9, batch=5, size=6, dtype=torch.float64):
    torch.manual_seed(0)
    hidden, weight, bias = (
        torch.randn(shape, dtype=dtype, requires_grad=True)
        for shape in [(steps, batch, size), (words, size), (words,)]
    )
    return hidden, torch.randint(words, (steps, batch)), Lexicon(weight, weight, bias)


def full_softmax_losses(hidden, targets, lexicon):
    logits = hidden @ lexicon.output.t() + lexicon.bias
    return functional.cross_entropy(logits.permute(0, 2, 1), targets, reduction="none")


def test_chunked_loss_and_gradients_are_the_full_softmaxs(monkeypatch):
    monkeypatch.setattr(output, "_CPU_CHUNK_LOGITS", 1)
    monkeypatch.setattr(output, "_FEWEST_CHUNK_ROWS", 7)
    hidden, targets, lexicon = problem(30)
    leaves = [hidden, lexicon.output, lexicon.bias]
    expected = full_softmax_losses(hidden, targets, lexicon)
    mean, losses = output.cross_entropy(hidden, targets, lexicon)
    assert_close(losses, expected)
    assert_close(
        torch.autograd.grad(3 * mean, leaves), torch.autograd.grad(3 * expected.mean(), leaves)
    )


@pytest.mark.parametrize(("hidden_scale", "bias_scale"), [(1, 1), (100, 1), (1, 100), (10, 7)])
def test_losses_without_a_gradient_are_the_full_softmaxs_for_logits_of_any_size(
    hidden_scale, bias_scale
):
    hidden, targets, lexicon = problem(1300, steps=220, dtype=torch.float32)
    hidden = hidden * hidden_scale
    lexicon = Lexicon(lexicon.embedding, lexicon.output, lexicon.bias * bias_scale)
    exact = Lexicon(*(tensor.double() for tensor in vars(lexicon).values()))
    expected = full_softmax_losses(hidden.double(), targets, exact)
    assert_close(
        output.token_losses(hidden, targets, lexicon).double(), expected, atol=2e-4, rtol=1e-5
    )


def test_no_tensor_holds_a_whole_windows_logits():
    sizes = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    hidden, targets, lexicon = problem(20_000, steps=200, batch=20, dtype=torch.float32)
    with Watching():
        output.cross_entropy(hidden, targets, lexicon)[0].backward()
        output.token_losses(hidden, targets, lexicon)
    assert 0 < max(sizes) < 200 * 20 * 20_000 / 10


def test_the_sampled_softmax_is_on_average_the_full_one():
    words, draws = 400, 300
    model, hidden = small_model(words), problem(words, size=5)[0].detach() * 0.5
    targets = torch.randint(20, hidden.shape[:2])
    expected = full_softmax_losses(hidden, targets, model.lexicon())
    (expected_gradient,) = torch.autograd.grad(expected.mean(), model.embedding)

    sampler = WordSampler(1000 / np.arange(1, words + 1), draws=100)
    inverse_probability, gradient = 0, torch.zeros_like(expected_gradient)
    for seed in range(draws):
        sample = sampler.draw(targets.numpy(), seed, torch.device("cpu"))
        assert len(sample.words) < words / 3
        rows = model.gather_rows(sample)
        places = torch.searchsorted(sample.words, targets)
        mean, losses = output.cross_entropy(hidden, places, model.lexicon(rows))
        mean.backward()
        inverse_probability += losses.exp() / draws
        gradient[sample.words] += rows.tables["embedding"].grad / draws
    assert_close(inverse_probability, expected.exp(), rtol=0.04, atol=0)
    assert (gradient - expected_gradient).norm() < 0.05 * expected_gradient.norm()
