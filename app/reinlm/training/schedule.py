"""Learning rates, as functions of a stage's step and its epochs' validation losses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.6


class Schedule(Protocol):
    def rate(self, step: int, losses: Sequence[float]) -> float: ...

    def stops_early(self, losses: Sequence[float]) -> bool: ...


@dataclass(frozen=True)
class WarmUpAndDecay:
    peak: float
    steps: int

    def rate(self, step: int, losses: Sequence[float]) -> float:
        warm_up = min(_WARM_UP_STEPS, self.steps * (1 - _DECAY_SHARE))
        decay = (self.steps - step) / (self.steps * _DECAY_SHARE)
        return self.peak * min((step + 1) / warm_up, 1, decay)

    def stops_early(self, losses: Sequence[float]) -> bool:
        return False


@dataclass(frozen=True)
class HalveOnRise:
    """A loss that is not finite counts as a rise, and is never compared with again."""

    initial: float
    loss_before: float
    patience: int
    set_after: int = 0  # Rises in this many first epochs came before `initial` was chosen.

    def rate(self, step: int, losses: Sequence[float]) -> float:
        rate, previous = self.initial, _comparable(self.loss_before)
        for epoch, loss in enumerate(losses, 1):
            if epoch > self.set_after and (not math.isfinite(loss) or loss > previous):
                rate /= 2
            if math.isfinite(loss):
                previous = loss
        return rate

    def stops_early(self, losses: Sequence[float]) -> bool:
        every = [_comparable(loss) for loss in (self.loss_before, *losses)]
        epochs_since_best = len(losses) - every.index(min(every))
        return 0 < self.patience <= epochs_since_best


def _comparable(loss: float) -> float:
    return loss if math.isfinite(loss) else math.inf
