"""Loss scaling for half precision, kept on the device.

`torch.amp.GradScaler` works only through a `torch.optim` class. This follows the same rule.
"""

import torch
from torch import Tensor

_FIRST_SCALE = 2.0**16
_STEPS_BEFORE_GROWTH = 2000


class LossScaler:
    def __init__(self, device: torch.device) -> None:
        self.scale = torch.tensor(_FIRST_SCALE, device=device)
        self._good_steps = torch.tensor(0, device=device)
        self.state = {"scale": self.scale, "good_steps": self._good_steps}

    def update(self, skipped: Tensor) -> None:
        """Halve the scale after a skipped step, and double it after a long run without one."""
        self._good_steps.add_(1).mul_(~skipped)
        grow = self._good_steps == _STEPS_BEFORE_GROWTH
        self._good_steps.mul_(~grow)
        self.scale.mul_(torch.where(skipped, 0.5, torch.where(grow, 2.0, 1.0))).clamp_(min=2.0**-8)
