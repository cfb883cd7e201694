"""What a person watches: the bar, the lines on standard error, and TensorBoard."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from reinlm.inference.evaluate import perplexity
from reinlm.training.progress import START, EpochRecord, OpenEpoch

log = logging.getLogger(__name__)


class Display:
    """Without a writer, as on every worker but the leader, it shows nothing."""

    def __init__(self, writer: SummaryWriter | None) -> None:
        self._writer = writer
        self.shows_bars = writer is not None

    @contextmanager
    def epoch(self, epoch: OpenEpoch, epochs: int) -> Iterator[None]:
        self._epoch, self._first_step, self._began = epoch, epoch.step, time.monotonic()
        self._label = f"{epoch.stage} {epoch.epoch}/{epochs}"
        self._bar = tqdm(
            desc=self._label,
            total=epoch.layout.steps,
            initial=epoch.step,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}{postfix}",
            dynamic_ncols=True,
            leave=False,
            disable=None if self.shows_bars else True,
        )
        with self._bar:
            yield

    def step(self, loss: float, rate: float) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(self._status(loss, rate), refresh=False)
            self._bar.update()

    def report(self, figures: dict[str, float], rate: float, steps: int) -> None:
        stage = self._epoch.stage
        if self._bar.disable:
            status = self._status(figures.get("lm_loss", math.nan), rate)
            log.info(
                "%s step %d/%d, %s", self._label, self._epoch.step, self._epoch.layout.steps, status
            )
        scalars = {**figures, "lr": rate, "tokens_per_second": self._tokens_a_second()}
        self._plot({f"{stage}/{name}": value for name, value in scalars.items()}, steps)

    def validated(self, record: EpochRecord, steps: int) -> None:
        valid = perplexity(record.val_loss)
        self._plot({"valid/loss": record.val_loss, "valid/perplexity": valid}, steps)
        if record.stage == START:
            log.info("starting model: valid perplexity %.2f", valid)
            return
        figures = record.figures
        parts = [
            f"valid perplexity {valid:.2f}",
            f"train loss {figures.get('lm_loss', math.nan):.3f}",
        ]
        if "grad_ratio" in figures:
            parts.append(f"REINFORCE/LM gradient {figures['grad_ratio']:.2g}")
        if figures["skipped"]:
            parts.append(f"skipped steps {figures['skipped']}")
        parts += [f"lr {figures['lr']:.3g}", f"{figures['seconds']:.0f} s"]
        log.info("%s: %s", self._label, ", ".join(parts))

    def _status(self, loss: float, rate: float) -> str:
        layout, speed = self._epoch.layout, self._tokens_a_second()
        tokens_left = (layout.steps - self._epoch.step) * layout.streams * layout.bptt
        left = tqdm.format_interval(tokens_left / speed)
        shown_loss = "-" if math.isnan(loss) else f"{loss:.3f}"
        return f"loss {shown_loss}, lr {rate:.2g}, {speed:,.0f} tok/s, {left} left"

    def _tokens_a_second(self) -> float:
        layout, steps = self._epoch.layout, self._epoch.step - self._first_step
        return steps * layout.streams * layout.bptt / max(time.monotonic() - self._began, 1e-6)

    def _plot(self, scalars: dict[str, float], steps: int) -> None:
        if self._writer:
            for tag, value in scalars.items():
                self._writer.add_scalar(tag, value, steps)
            self._writer.flush()


@contextmanager
def opened_display(run: Path, first_step: int, is_leader: bool) -> Iterator[Display]:
    if not is_leader:
        yield Display(None)
        return
    folder = run / "tensorboard"
    # Its files are read in the order of their names, which tell the time only to the second.
    if any(folder.glob(f"*.{int(time.time())}.*")):
        time.sleep(1)
    # TensorBoard hides what a killed run wrote after its last checkpoint.
    with closing(SummaryWriter(str(folder), purge_step=first_step)) as writer:
        yield Display(writer)
