"""The processes of one `torchrun` job. Alone, every method here does the plain thing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from reinlm.errors import ReportedElsewhere, Stopped, UserError, explained

T = TypeVar("T")

# The others wait while one worker tokenises a large corpus or writes a checkpoint.
_LONGEST_WAIT = timedelta(hours=1)
_LOST_PEER = (
    "closed by peer",
    "reset by peer",
    "Broken pipe",
    "remote process exited",
    "gloo/transport",
)


class Workers:
    """Decisions travel by gloo, on the host, so agreeing on one never waits for a GPU."""

    def __init__(self, rank: int = 0, count: int = 1, local_rank: int = 0) -> None:
        self.rank, self.count, self.local_rank = rank, count, local_rank
        self._device_group: Any = None

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def connect(self, device: torch.device) -> None:
        if self.count > 1 and device.type == "mps":
            raise UserError("several workers cannot share an Apple GPU. Use --device cpu.")
        if self.count > 1 and device.type == "cuda":
            self._device_group = dist.new_group(backend="nccl")

    def together(self, work: Callable[[], T]) -> T:
        """Run `work` on every worker. If one fails, all do, and the leader says why."""
        if self.count == 1:
            return work()
        problem = None
        try:
            result = work()
        except (UserError, OSError) as error:
            problem = explained(error)
        if first := next(filter(None, self.gather(problem)), None):
            raise UserError(first) if self.is_leader else ReportedElsewhere(2)
        return result

    def on_leader(self, work: Callable[[], T]) -> T:
        """Run `work` on the leader, which alone touches the run's files. All get the result."""
        box: list[Any] = [self.together(lambda: work() if self.is_leader else None)]
        if self.count > 1:
            dist.broadcast_object_list(box, src=0)
        return box[0]

    def gather(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def highest(self, *values: int) -> list[int]:
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def average(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.count > 1:
            dist.all_reduce(tensor.div_(self.count), group=self._device_group)
        return tensor

    def replicated(self, objective: nn.Module) -> nn.Module:
        if self.count == 1:
            return objective
        replica = nn.parallel.DistributedDataParallel(objective, process_group=self._device_group)
        replica.register_comm_hook(self, _average_each_gradient)
        return replica


def _average_each_gradient(
    workers: Workers,
    bucket: dist.GradBucket,  # type: ignore[name-defined]
) -> torch.futures.Future[Tensor]:
    # DDP regroups its buckets after its first step. Summing whole buckets would then change the
    # order of additions among three or more workers, and a resumed run would drift.
    for grad in bucket.gradients():
        workers.average(grad)
    done: torch.futures.Future[Tensor] = torch.futures.Future()
    done.set_result(bucket.buffer())
    return done


@contextmanager
def joined_workers() -> Iterator[Workers]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        yield Workers()
        return
    dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield Workers(dist.get_rank(), dist.get_world_size(), int(os.environ.get("LOCAL_RANK", 0)))
    except (UserError, Stopped, ReportedElsewhere):
        # All workers end this way together. After any other failure, NCCL would wait for the rest.
        dist.destroy_process_group()
        raise
    except RuntimeError as error:
        if any(phrase in str(error) for phrase in _LOST_PEER):
            raise UserError(
                "another worker has died or cannot be reached. The run's checkpoints are whole: "
                "go on with --resume."
            ) from error
        raise
    dist.destroy_process_group()
