"""What every objective takes and returns."""

from dataclasses import dataclass

from torch import Tensor, nn

from reinlm.data.noise import Noise
from reinlm.model.lstm import LanguageModel, Rows


@dataclass(frozen=True)
class Batch:
    inputs: Tensor  # (T, B)
    targets: Tensor  # (T, B)
    noise: Noise
    rows: Rows | None = None  # With a sampled softmax, ids are places in these rows.


@dataclass(frozen=True)
class Outcome:
    loss: Tensor
    state: Tensor
    terms: dict[str, Tensor]  # The loss's parts before weighting: "lm" and perhaps "reinforce".


class Objective(nn.Module):
    """Knows nothing of optimisers, files or workers."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, state: Tensor) -> Outcome:
        raise NotImplementedError
