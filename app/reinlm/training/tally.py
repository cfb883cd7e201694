"""Steps' figures, fetched from the device a few at a time and summed on the host."""

import math
import statistics
import time
from collections import defaultdict

import torch
from torch import Tensor

from reinlm.training.progress import Progress

MOST_SKIPPED_IN_A_ROW = 25
_SECONDS_BETWEEN_FETCHES = 0.5


class Tally:
    """Adds to the open epoch of `progress`."""

    def __init__(self, progress: Progress) -> None:
        assert progress.open_epoch
        self._progress, self._epoch = progress, progress.open_epoch
        self._pending: list[dict[str, Tensor]] = []
        self._fetched_at = time.monotonic()
        self._since_report: defaultdict[str, list[float]] = defaultdict(list)
        self.latest_loss = math.nan
        self.diverged = False

    def add(self, figures: dict[str, Tensor], rate: float) -> None:
        self._epoch.step += 1
        self._progress.steps += 1
        self._epoch.highest_rate = max(self._epoch.highest_rate, rate)
        self._pending.append(figures)
        if time.monotonic() - self._fetched_at > _SECONDS_BETWEEN_FETCHES:
            self.fetch()

    def fetch(self) -> None:
        """Waits for the device."""
        tensors = [value for figures in self._pending for value in figures.values()]
        values = iter(torch.stack(tensors).tolist() if tensors else ())
        for figures in self._pending:
            self._count({name: next(values) for name in figures})
        self._pending.clear()
        now = time.monotonic()
        self._epoch.seconds += now - self._fetched_at
        self._fetched_at = now

    def report(self) -> dict[str, float]:
        """The means since the last report, and the count of skipped steps."""
        self.fetch()
        recent, self._since_report = self._since_report, defaultdict(list)
        means = {name: statistics.fmean(values) for name, values in recent.items()}
        return {**means, "skipped": sum(recent["skipped"])}

    def epoch_figures(self) -> dict[str, float]:
        self.fetch()
        epoch = self._epoch
        return {
            **{name: total / epoch.counts[name] for name, total in epoch.sums.items()},
            "skipped": int(epoch.sums.get("skipped", 0)),
            "lr": epoch.highest_rate,
            "steps": self._progress.steps,
            "seconds": round(epoch.seconds, 2),
        }

    def _count(self, figures: dict[str, float]) -> None:
        progress, epoch = self._progress, self._epoch
        progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if figures["skipped"] else 0
        self.diverged |= progress.skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW
        self.latest_loss = figures["lm_loss"]
        for name, value in figures.items():
            if math.isfinite(value) and (name == "skipped" or not figures["skipped"]):
                epoch.sums[name] = epoch.sums.get(name, 0.0) + value
                epoch.counts[name] = epoch.counts.get(name, 0) + 1
                self._since_report[name].append(value)
