"""Random numbers as a function of the seed, the step and the sequence.

No generator outlives a step, so resuming needs no generator state, and a sequence gets the same
dropout and noise however the batch is divided among workers and accumulated parts.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# Sequences that share one generator call.
_BLOCK = 64


def seed_from(*key: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest())


@dataclass(frozen=True)
class Noise:
    seed: int
    columns: range  # This batch's sequences among the step's.
    all_columns: int
    device: torch.device

    def normal(self, name: str, steps: int, size: int) -> Tensor:
        """(steps, B, size). The same name gives the same numbers."""
        return self._draw(torch.randn, name, steps, size)

    def dropout_mask(self, name: str, steps: int, size: int, rate: float) -> Tensor:
        return self._draw(torch.rand, name, steps, size).ge_(rate).div_(1 - rate)

    def _draw(self, sample: Callable[..., Tensor], name: str, steps: int, size: int) -> Tensor:
        parts = []
        for first in range(self.columns.start // _BLOCK * _BLOCK, self.columns.stop, _BLOCK):
            generator = torch.Generator(self.device).manual_seed(seed_from(self.seed, name, first))
            width = min(_BLOCK, self.all_columns - first)
            block = sample(steps, width, size, generator=generator, device=self.device)
            parts.append(block[:, max(self.columns.start - first, 0) : self.columns.stop - first])
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
