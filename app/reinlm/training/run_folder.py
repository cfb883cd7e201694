"""A run's folder: its lock, and which checkpoints it holds."""

import itertools
import math
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from reinlm import atomic
from reinlm.errors import UserError
from reinlm.model.files import read_val_loss
from reinlm.training.progress import FINETUNE, PRETRAIN, START, Progress

_RUNS = Path("checkpoints")
_NAME = re.compile(r"(?:partial-)?(pretrain|epoch)-(\d{3,})(?:-step-(\d+))?")
_PREFIX = {PRETRAIN: "pretrain", FINETUNE: "epoch"}


def checkpoint_name(progress: Progress) -> str:
    if epoch := progress.open_epoch:
        return f"partial-{_PREFIX[epoch.stage]}-{epoch.epoch:03}-step-{progress.steps}"
    record = progress.history[-1]
    return START if record.stage == START else f"{_PREFIX[record.stage]}-{record.epoch:03}"


def _place(path: Path) -> tuple[bool, int, float] | None:
    """Where a checkpoint comes in its run; None for anything else."""
    if path.name == START:
        return True, 0, math.inf
    match = _NAME.fullmatch(path.name)
    if not match or _is_partial(path) != bool(match[3]):
        return None
    return match[1] == "epoch", int(match[2]), float(match[3] or math.inf)


def _is_partial(path: Path) -> bool:
    return path.name.startswith("partial-")


def _program() -> list[str]:
    """What starts reinlm from the user's shell: `make train` puts nothing on its PATH."""
    if (workers := os.environ.get("LOCAL_WORLD_SIZE", "1")) != "1":
        return ["torchrun", "--nproc-per-node", workers, "-m", "reinlm"]
    return ["reinlm"] if shutil.which("reinlm") else [sys.executable, "-m", "reinlm"]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def with_fresh_name(cls) -> "RunFolder":
        stem = time.strftime("run-%Y%m%d-%H%M%S")
        _RUNS.mkdir(exist_ok=True)
        for count in itertools.count(1):
            path = _RUNS / (stem if count == 1 else f"{stem}-{count}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            break
        return cls(path)

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def log(self) -> Path:
        return self.path / "log.csv"

    @property
    def resume_command(self) -> str:
        return shlex.join([*_program(), "train", "--resume", str(self.path)])

    def exists(self) -> bool:
        return self.config.is_file() or bool(self.checkpoints())

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        entries = self.path.iterdir() if self.path.is_dir() else ()
        placed = [(place, path) for path in entries if (place := _place(path)) and path.is_dir()]
        return [path for _, path in sorted(placed)]

    def best(self, last: Path | None = None) -> Path | None:
        """The checkpoint of lowest validation loss, up to `last`; the earliest if several tie."""
        paths = self.checkpoints()
        if last:
            paths = paths[: [path.name for path in paths].index(last.name) + 1]
        try:
            losses = {path: loss for path in paths if (loss := read_val_loss(path)) is not None}
        except UserError as error:
            raise UserError(
                f"{error} To do without that checkpoint, move its folder out of the run."
            ) from error
        return min(losses, key=losses.__getitem__, default=None)

    def refuse_if_taken(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--run {self.path} is a file. Name a folder.")
        if self.exists():
            raise UserError(
                f"{self.path} already holds a run. Go on with it by `{self.resume_command}`, "
                "or name another --run."
            )
        if self.log.exists():
            raise UserError(f"{self.log} exists and would be overwritten. Name another --run.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise UserError(
                f"{self.path} is in use by another process. When that has ended, go on with "
                f"`{self.resume_command}`."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def adopt(self, checkpoint: Path, name: str) -> None:
        """Copy in a checkpoint of another run."""
        with atomic.new_folder(self.path / name) as folder:
            for file in checkpoint.iterdir():
                if file.is_file():
                    shutil.copyfile(file, folder / file.name)

    def prune(self, keep: int) -> None:
        """Remove what a killed save left, overtaken partial saves, and epochs beyond `keep`."""
        for leftover in self.path.glob(atomic.SCRATCH_PREFIX + "*"):
            shutil.rmtree(leftover, ignore_errors=True)
        paths = self.checkpoints()
        unwanted = [path for path in paths[:-1] if _is_partial(path)]
        if keep:
            best = self.best()
            unwanted += [p for p in [p for p in paths if not _is_partial(p)][:-keep] if p != best]
        for path in unwanted:
            atomic.remove_folder(path)
