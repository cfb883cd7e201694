"""AdamW that can update just the sampled rows of a table, and skip a step on the device.

It calls torch's own kernel. The `torch.optim` classes can do neither, and building one imports
the compiler, which takes seconds.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.adam import adam

from reinlm.model.lstm import LanguageModel, Rows

_EPSILON = 1e-8


class Optimizer:
    """With `table_rate`, tables use RMSprop at that multiple of the rate, one moment a row."""

    def __init__(
        self,
        model: LanguageModel,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        table_rate: float | None = None,
    ) -> None:
        self._weights = dict(model.named_parameters())
        self._betas, self._weight_decay, self._table_rate = betas, weight_decay, table_rate
        self._by_row = set(model.tables()) if table_rate else set()
        self.state: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            if name in self._by_row:
                self.state[f"{name}.square"] = weight.new_zeros(len(weight), 1)
                self.state[f"{name}.steps"] = weight.new_zeros(len(weight), 1)
            else:
                self.state[f"{name}.mean"] = torch.zeros_like(weight)
                self.state[f"{name}.square"] = torch.zeros_like(weight)
                self.state[f"{name}.steps"] = weight.new_zeros((), dtype=torch.float32)

    def trained(self, rows: Rows | None) -> dict[str, Tensor]:
        """The tensors that take this step's gradients."""
        return {**self._weights, **(rows.tables if rows else {})}

    @torch.no_grad()
    def step(self, rate: float, rows: Rows | None, skip: Tensor) -> None:
        """Changes nothing if `skip`, a boolean on the device, is true."""
        # Apple's kernel cannot skip by itself.
        if skip.is_mps and skip:
            return
        weights = self.trained(rows)
        with self._state_of(rows) as state:
            for name in self._by_row:
                self._rmsprop(
                    weights[name], state[f"{name}.square"], state[f"{name}.steps"], rate, skip
                )
            names = [name for name in weights if name not in self._by_row]
            # Decay would pull the output bias away from the words' frequencies.
            self._adam(
                [n for n in names if n != "bias"], weights, state, rate, self._weight_decay, skip
            )
            self._adam(["bias"], weights, state, rate, 0.0, skip)

    @contextmanager
    def _state_of(self, rows: Rows | None) -> Iterator[dict[str, Tensor]]:
        """The state, cut to the sampled rows. Afterwards those and the weights are put back."""
        if rows is None:
            yield self.state
            return
        words = rows.sample.words
        cut = {
            key: value.index_select(0, words)
            for key, value in self.state.items()
            if key.split(".")[0] in rows.tables and value.ndim
        }
        yield {**self.state, **cut}
        for key, value in cut.items():
            self.state[key].index_copy_(0, words, value)
        for name, value in rows.tables.items():
            self._weights[name].index_copy_(0, words, value)

    def _adam(
        self,
        names: list[str],
        weights: dict[str, Tensor],
        state: dict[str, Tensor],
        rate: float,
        weight_decay: float,
        skip: Tensor,
    ) -> None:
        adam(
            params=[weights[name] for name in names],
            grads=[gradient(weights[name]) for name in names],
            exp_avgs=[state[f"{name}.mean"] for name in names],
            exp_avg_sqs=[state[f"{name}.square"] for name in names],
            max_exp_avg_sqs=[],
            state_steps=[state[f"{name}.steps"] for name in names],
            fused=True,
            found_inf=None if skip.is_mps else skip.float(),
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=weight_decay,
            eps=_EPSILON,
            maximize=False,
        )

    def _rmsprop(
        self, table: Tensor, square: Tensor, steps: Tensor, rate: float, skip: Tensor
    ) -> None:
        assert self._table_rate
        rate, beta, go = rate * self._table_rate, self._betas[1], (~skip).to(table.dtype)
        grad = gradient(table).nan_to_num_(0, 0, 0)
        mean_square = torch.linalg.vector_norm(grad, dim=1, keepdim=True).square_() / grad.shape[1]
        square.lerp_(mean_square.nan_to_num_(0, 0, 0), go * (1 - beta))
        steps += go
        typical = (square / (1 - beta ** steps.clamp(min=1))).sqrt_() + _EPSILON
        table.mul_(1 - go * rate * self._weight_decay).addcmul_(grad, -rate * go / typical)


def gradient(weight: Tensor) -> Tensor:
    assert weight.grad is not None
    return weight.grad
