"""The one training loop."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NoReturn

from torch import Tensor

from reinlm.data.corpus import Split
from reinlm.errors import ReportedElsewhere, Stopped, UserError
from reinlm.inference.evaluate import summed_loss
from reinlm.model.files import SavedModel
from reinlm.model.lstm import LanguageModel
from reinlm.settings import Settings
from reinlm.training.checkpoint import Checkpoint
from reinlm.training.display import Display
from reinlm.training.progress import START, EpochRecord, Layout, OpenEpoch, Progress
from reinlm.training.recording import record_checkpoint
from reinlm.training.run_folder import RunFolder
from reinlm.training.stages import Stage
from reinlm.training.step import Stepper
from reinlm.training.tally import MOST_SKIPPED_IN_A_ROW, Tally
from reinlm.training.workers import Workers

log = logging.getLogger(__name__)


@dataclass
class Loop:
    settings: Settings
    run: RunFolder
    progress: Progress
    saved: SavedModel  # Every checkpoint is this with newer weights.
    valid: Split
    workers: Workers
    display: Display
    signal_received: Callable[[], int]
    _saved_at: float = field(default_factory=time.monotonic)

    def train(self, stage: Stage, stored: dict[str, Tensor]) -> None:
        """Train the stage's remaining epochs. `stored` is its trainer state, if it has begun."""
        stepper = Stepper(stage, self.workers, self.settings.accumulate, self.settings.precision)
        if stored:
            stepper.load_state_dict(stored)
            stored.clear()
        while len(losses := self.progress.losses(stage.name)) < stage.epochs:
            if stage.schedule.stops_early(losses):
                log.info(
                    "stopping early: no new best within --patience %d. To go on, resume with a "
                    "higher one, or 0.",
                    self.settings.patience,
                )
                return
            self._epoch(stage, stepper, losses)

    def record_start(self, model: LanguageModel) -> None:
        self._close_epoch(EpochRecord(START, 0, self.mean_loss(model, self.valid)), model, {})

    def mean_loss(
        self, model: LanguageModel, split: Split, before_stopping: Callable[[], None] = lambda: None
    ) -> float:
        total = summed_loss(
            model,
            split,
            self.settings.eval_batch_size,
            share=slice(self.workers.rank, None, self.workers.count),
            give_up=lambda: bool(self.signal_received()),
            show_bar=self.display.shows_bars,
        )
        (signal_number,) = self.workers.highest(self.signal_received())
        if signal_number:
            before_stopping()
            self._stop(signal_number)
        return sum(self.workers.gather(total)) / len(split)

    def _epoch(self, stage: Stage, stepper: Stepper, losses: list[float]) -> None:
        model, epoch = stage.objective.model, self._open_epoch(stage, stepper, len(losses) + 1)
        tally, steps = Tally(self.progress), epoch.layout.steps

        def save_partial() -> None:
            tally.fetch()
            self._save(model, stepper.state_dict())

        with self.display.epoch(epoch, stage.epochs):
            for window in stage.windows.epoch(epoch.epoch, epoch.step):
                rate = stage.schedule.rate(len(losses) * steps + epoch.step, losses)
                on_report = (epoch.step + 1) % self.settings.report == 0
                is_last = epoch.step + 1 == steps
                # An epoch's last window may be one token long, and then earns no credit.
                compare_terms = on_report or epoch.step == max(steps - 2, 0)
                tally.add(stepper(window, rate, compare_terms), rate)
                self.display.step(tally.latest_loss, rate)
                if on_report or is_last:
                    self.display.report(tally.report(), rate, self.progress.steps)

                overdue = time.monotonic() - self._saved_at > 60 * self.settings.save_minutes
                signal_number, overdue_somewhere, diverged = self.workers.highest(
                    self.signal_received(), overdue and not is_last, tally.diverged
                )
                if diverged:
                    self._give_up()
                if signal_number or overdue_somewhere:
                    save_partial()
                if signal_number:
                    self._stop(signal_number)

        figures = {**tally.epoch_figures(), "alpha": stage.alpha}
        val_loss = self.mean_loss(model, self.valid, before_stopping=save_partial)
        record = EpochRecord(stage.name, epoch.epoch, val_loss, figures)
        self._close_epoch(record, model, stepper.state_dict())

    def _open_epoch(self, stage: Stage, stepper: Stepper, number: int) -> OpenEpoch:
        windows, epoch = stage.windows, self.progress.open_epoch
        layout = Layout(windows.streams, windows.bptt, len(windows))
        if epoch is None or epoch.stage != stage.name:
            epoch = self.progress.open_epoch = OpenEpoch(stage.name, number, layout)
            stepper.carried.zero_()
        elif epoch.layout != layout:
            epoch.step = epoch.step * layout.steps // epoch.layout.steps
            stepper.carried.zero_()
            log.info(
                "the batch has another shape, so this epoch goes on from the same share of it, "
                "with a zero state; some of its text is read twice and some not at all"
            )
        epoch.layout = layout
        return epoch

    def _close_epoch(
        self, record: EpochRecord, model: LanguageModel, tensors: dict[str, Tensor]
    ) -> None:
        self.progress.history.append(record)
        self.progress.open_epoch = None
        self.display.validated(record, self.progress.steps)
        self._save(model, tensors)

    def _save(self, model: LanguageModel, tensors: dict[str, Tensor]) -> None:
        saved = replace(self.saved, weights=model.state_dict())
        checkpoint = Checkpoint(saved, self.settings, self.progress, tensors)
        self.workers.on_leader(lambda: record_checkpoint(self.run, checkpoint))
        self._saved_at = time.monotonic()

    def _stop(self, signal_number: int) -> NoReturn:
        stopped = Stopped(signal_number, f"stopped and saved. To go on: {self.run.resume_command}")
        raise stopped if self.workers.is_leader else ReportedElsewhere(stopped.exit_status)

    def _give_up(self) -> NoReturn:
        if not self.workers.is_leader:
            raise ReportedElsewhere(2)
        raise UserError(
            f"the loss or its gradient was not finite for {MOST_SKIPPED_IN_A_ROW} steps in a row. "
            "Lower --pretrain-lr, --lr or --sigma, or use --precision fp32. Earlier checkpoints "
            f"are whole: add the setting to `{self.run.resume_command}`."
        )
