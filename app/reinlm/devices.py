"""Choosing a device and setting the process up for it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from reinlm.errors import UserError


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "mps" and not torch.backends.mps.is_available():
        raise UserError("--device mps needs an Apple GPU, and there is none. Use --device cpu.")
    if name != "cuda":
        return torch.device(name)
    if not torch.cuda.is_available():
        cause = "finds no CUDA device" if torch.version.cuda else "is a build without CUDA"
        raise UserError(
            f"a GPU was asked for, but torch {torch.__version__} {cause}. Use --device cpu."
        )
    if local_rank >= torch.cuda.device_count():
        raise UserError(
            f"this machine has {torch.cuda.device_count()} GPUs and each worker needs its own. "
            "Lower --nproc-per-node."
        )
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})" if device.type == "cpu" else str(device)


def flush_denormals() -> None:
    """Their arithmetic is many times slower. Call this first: only later threads inherit it."""
    torch.set_flush_denormal(True)


def tune_process(threads: int) -> None:
    flush_denormals()
    if threads:
        torch.set_num_threads(threads)
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        # Else glibc returns each large tensor to the kernel, and every step faults it back in.
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 128 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


@contextmanager
def explaining_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # Only CUDA's allocator has an exception of its own.
        phrases = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "bad_alloc")
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
            phrase in str(error) for phrase in phrases
        ):
            raise UserError(f"out of memory. {advice}") from error
        raise
