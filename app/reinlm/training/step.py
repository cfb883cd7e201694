"""One optimiser step. Nothing here waits for the device."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from reinlm.data.noise import Noise
from reinlm.data.windows import Window
from reinlm.objectives.base import Batch, Outcome
from reinlm.training.optimizer import gradient
from reinlm.training.scaler import LossScaler
from reinlm.training.stages import Stage
from reinlm.training.workers import Workers

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Stepper:
    """Holds every tensor, the weights aside, that passes from one step to the next."""

    def __init__(self, stage: Stage, workers: Workers, accumulate: int, precision: str) -> None:
        self._stage, self._workers, self._accumulate = stage, workers, accumulate
        self._model = stage.objective.model
        self._device, self._dtype = self._model.bias.device, _DTYPES.get(precision)
        for table in self._model.tables().values():
            table.requires_grad_(not stage.windows.sampled)
        self._objective = workers.replicated(stage.objective)
        # Also for bf16, because CUDA's autocast runs the LSTM in fp16 whatever is asked for.
        self._scaler = LossScaler(self._device) if self._dtype else None
        self.carried = self._model.zero_state(len(stage.windows.columns))

    def __call__(
        self, window: Window, rate: float, compare_terms: bool = False
    ) -> dict[str, Tensor]:
        """Returns the step's figures, the same on every worker."""
        rows = self._model.gather_rows(window.sample) if window.sample else None
        size = len(self.carried) // self._accumulate
        figures: dict[str, Tensor] = {}
        states = []
        for first in range(0, len(self.carried), size):
            part, is_last = slice(first, first + size), first + size == len(self.carried)
            windows = self._stage.windows
            noise = Noise(window.seed, windows.columns[part], windows.streams, self._device)
            batch = Batch(window.inputs[:, part], window.targets[:, part], noise, rows)
            with self._sharing_gradients(is_last):
                with self._autocast():
                    outcome: Outcome = self._objective(batch, self.carried[part])
                if compare_terms and is_last and len(outcome.terms) > 1:
                    figures["grad_ratio"] = self._gradient_ratio(outcome)
                self._scaled(outcome.loss / self._accumulate).backward()
            states.append(outcome.state.detach())
            for name, term in outcome.terms.items():
                key = f"{name}_loss"
                figures[key] = figures.get(key, 0) + term.detach() / self._accumulate
        if self._stage.carry_state:
            # One bad step must not spoil the state of every later one.
            self.carried = torch.cat(states).nan_to_num_(0, 0, 0)

        averages = self._workers.average(torch.stack([v.float() for v in figures.values()]))
        figures = dict(zip(figures, averages, strict=True))
        for table in rows.tables.values() if rows else ():
            self._workers.average(gradient(table))

        weights = list(self._stage.optimizer.trained(rows).values())
        norm = self._unscale_and_clip(weights)
        skip = ~(norm + sum(v for key, v in figures.items() if key != "grad_ratio")).isfinite()
        self._stage.optimizer.step(rate, rows, skip)
        if self._scaler:
            self._scaler.update(skip)
        for weight in weights:
            weight.grad = None
        return {**figures, "grad_norm": norm.float(), "skipped": skip.float()}

    def state_dict(self) -> dict[str, Tensor]:
        """Every worker must call this: the carried state is gathered from all."""
        return {
            **self._shared_state(),
            "carried": torch.cat(self._workers.gather(self.carried.cpu())),
        }

    def load_state_dict(self, stored: dict[str, Tensor]) -> None:
        for key, tensor in self._shared_state().items():
            # A run may have been saved in fp32, without a scaler.
            if key in stored or not key.startswith("scaler."):
                tensor.copy_(stored[key])
        windows = self._stage.windows
        if self._stage.carry_state and len(stored["carried"]) == windows.streams:
            self.carried.copy_(stored["carried"][windows.columns.start : windows.columns.stop])

    def _shared_state(self) -> dict[str, Tensor]:
        owners = {"optimizer": self._stage.optimizer, "scaler": self._scaler}
        return {
            f"{name}.{key}": tensor
            for name, owner in owners.items()
            for key, tensor in (owner.state if owner else {}).items()
        }

    def _unscale_and_clip(self, weights: list[Tensor]) -> Tensor:
        grads = [gradient(weight) for weight in weights]
        if self._scaler:
            for grad in grads:
                grad /= self._scaler.scale
        norm = nn.utils.get_total_norm(grads)
        if self._stage.clip:
            nn.utils.clip_grads_with_norm_(weights, self._stage.clip, norm)
        return norm

    def _gradient_ratio(self, outcome: Outcome) -> Tensor:
        """The REINFORCE term's gradient norm over the LM term's, on the LSTM's weights."""
        weights = list(self._model.layers.parameters())
        # The loss scale suits the weighted term; unweighted, it could overflow.
        alpha = self._stage.alpha
        reinforce, lm = (
            nn.utils.get_total_norm(
                torch.autograd.grad(self._scaled(term), weights, retain_graph=True)
            )
            for term in (alpha * outcome.terms["reinforce"], outcome.terms["lm"])
        )
        return reinforce / lm / alpha

    def _scaled(self, loss: Tensor) -> Tensor:
        return loss * self._scaler.scale if self._scaler else loss

    def _autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self._device.type, self._dtype) if self._dtype else nullcontext()

    def _sharing_gradients(self, share: bool) -> AbstractContextManager[object]:
        if isinstance(self._objective, nn.parallel.DistributedDataParallel) and not share:
            return self._objective.no_sync()
        return nullcontext()
