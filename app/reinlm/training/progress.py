"""How far a run has come. Stored in every checkpoint; the logs and the rate follow from it."""

from dataclasses import dataclass, field
from typing import Any

PRETRAIN, FINETUNE = "pretrain", "finetune"
# The one validation of a model that was not pretrained here.
START = "start"


@dataclass(frozen=True)
class EpochRecord:
    stage: str
    epoch: int
    val_loss: float
    figures: dict[str, float] = field(default_factory=dict)  # The other columns of log.csv.


@dataclass(frozen=True)
class Layout:
    """What decides which text each step of an epoch reads."""

    streams: int
    bptt: int
    steps: int


@dataclass
class OpenEpoch:
    stage: str
    epoch: int
    layout: Layout
    step: int = 0  # Steps done.
    seconds: float = 0.0
    highest_rate: float = 0.0
    sums: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)


@dataclass
class Progress:
    history: list[EpochRecord] = field(default_factory=list)
    open_epoch: OpenEpoch | None = None
    steps: int = 0  # Over both stages.
    workers: int = 1
    skipped_in_a_row: int = 0
    loss_before_finetuning: float | None = None
    rate_set_after: int = 0  # Epochs of stage two that were done when --lr last changed.

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Progress":
        history = [EpochRecord(**record) for record in stored["history"]]
        if epoch := stored["open_epoch"]:
            epoch = OpenEpoch(**{**epoch, "layout": Layout(**epoch["layout"])})
        return cls(**{**stored, "history": history, "open_epoch": epoch})

    def losses(self, stage: str) -> list[float]:
        return [record.val_loss for record in self.history if record.stage == stage]

    @property
    def stage(self) -> str | None:
        """The stage of the latest step or validation."""
        latest = self.open_epoch or (self.history[-1] if self.history else None)
        return latest.stage if latest else None

    @property
    def past_pretraining(self) -> bool:
        return self.stage in (START, FINETUNE)
