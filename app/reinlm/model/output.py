"""The output layer and its loss, a chunk at a time: T * B * V logits are never held at once."""

from typing import Any

import torch
from torch import Tensor

from reinlm.model.lstm import Lexicon

_CPU_CHUNK_LOGITS = 1 << 22
_GPU_CHUNK_LOGITS = 1 << 26
# Below this, each chunk's pass over the whole weight matrix costs more than its arithmetic.
_FEWEST_CHUNK_ROWS = 192
# A tile of logits this size stays in the CPU's cache between the product and the exponential.
_TILE_ROWS, _TILE_WORDS = 1024, 512


def cross_entropy(hidden: Tensor, targets: Tensor, lexicon: Lexicon) -> tuple[Tensor, Tensor]:
    """(T, B, H), (T, B) -> the mean loss, and each token's loss (T, B) without a gradient."""
    mean, losses = _CrossEntropy.apply(
        hidden.flatten(0, 1), lexicon.output, lexicon.bias, targets.flatten()
    )
    return mean, losses.view_as(targets)


@torch.no_grad()
def token_losses(hidden: Tensor, targets: Tensor, lexicon: Lexicon) -> Tensor:
    """Each token's loss, without a gradient. (..., H), (...) -> (...)."""
    flat, flat_targets = hidden.flatten(0, -2), targets.flatten()
    if flat.is_cpu and not torch.is_autocast_enabled("cpu"):
        log_totals = _log_totals_by_tiles(flat, lexicon)
        if log_totals is not None:
            logits = torch.linalg.vecdot(flat, lexicon.output.index_select(0, flat_targets))
            return (log_totals - logits - lexicon.bias[flat_targets]).view_as(targets)
    flat, weight, bias = _in_working_precision(flat, lexicon.output, lexicon.bias)
    losses = [
        -_log_softmax(flat[rows], weight, bias).gather(1, flat_targets[rows, None])
        for rows in _chunks(flat, weight)
    ]
    return torch.cat(losses).view_as(targets)


class _CrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradient while its logits are at hand, in the forward pass."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden_grad, weight_grad, bias_grad = map(torch.zeros_like, (hidden, weight, bias))
        losses = bias.new_empty(len(targets))
        hidden, weight, bias = _in_working_precision(hidden, weight, bias)
        for rows in _chunks(hidden, weight):
            wanted = targets[rows, None]
            log_probs = _log_softmax(hidden[rows], weight, bias)
            losses[rows] = -log_probs.gather(1, wanted)[:, 0]
            # d loss / d logits = softmax - one-hot.
            error = log_probs.exp_().scatter_add_(1, wanted, log_probs.new_full(wanted.shape, -1))
            bias_grad += error.sum(0)
            error = error.to(weight.dtype)
            hidden_grad[rows] = error @ weight
            if weight.dtype == weight_grad.dtype:
                weight_grad.addmm_(error.t(), hidden[rows])
            else:
                weight_grad += error.t() @ hidden[rows]
        ctx.save_for_backward(hidden_grad, weight_grad, bias_grad)
        ctx.mark_non_differentiable(losses)
        return losses.mean(), losses

    @staticmethod
    def backward(ctx: Any, mean_grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        scale = mean_grad / len(ctx.saved_tensors[0])
        return (*(grad * scale for grad in ctx.saved_tensors), None)


def _in_working_precision(*tensors: Tensor) -> list[Tensor]:
    """Cast once what autocast would cast again for every chunk."""
    device = tensors[0].device.type
    if torch.is_autocast_enabled(device):
        return [tensor.to(torch.get_autocast_dtype(device)) for tensor in tensors]
    return list(tensors)


def _chunks(hidden: Tensor, weight: Tensor) -> list[slice]:
    logits = _CPU_CHUNK_LOGITS if hidden.is_cpu else _GPU_CHUNK_LOGITS
    size = max(logits // len(weight), _FEWEST_CHUNK_ROWS)
    return [slice(start, start + size) for start in range(0, len(hidden), size)]


def _log_softmax(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    logits = torch.addmm(bias, hidden, weight.t())
    return logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))


def _log_totals_by_tiles(hidden: Tensor, lexicon: Lexicon) -> Tensor | None:
    """log sum_w exp(h . w) * exp(b_w) for each row, or None where that could lose precision.

    A trained model's logits are far inside float32's range, so the usual passes that add the
    bias, find the maximum and subtract it can be left out.
    """
    top_bias = lexicon.bias.max()
    if not top_bias - lexicon.bias.min() < 60:
        return None
    factors = (lexicon.bias - top_bias).exp()
    tiles = list(zip(lexicon.output.split(_TILE_WORDS), factors.split(_TILE_WORDS), strict=True))
    totals = hidden.new_zeros(len(hidden))
    for rows, row_totals in zip(hidden.split(_TILE_ROWS), totals.split(_TILE_ROWS), strict=True):
        for weight, factor in tiles:
            row_totals.addmv_((rows @ weight.t()).exp_(), factor)
    if not ((totals > 1e-20) & (totals < 1e30)).all():
        return None
    return totals.log_() + top_bias
