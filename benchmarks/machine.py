"""Prints the device, the threads and a description of the machine, as JSON."""

import json
import platform
import re
import sys
from pathlib import Path

import torch

from reinlm.devices import choose_device
from reinlm.errors import UserError


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()


if __name__ == "__main__":
    try:
        device = choose_device(sys.argv[1]).type
    except UserError as error:
        sys.exit(f"error: {error}")
    threads = int(sys.argv[2]) or torch.get_num_threads()
    hardware = f"{_processor()} ({torch.backends.cpu.get_cpu_capability()})"
    if device == "cuda":
        hardware = f"{torch.cuda.get_device_name()} and {hardware}"
    description = f"Measured on {hardware}; threads: {threads}; torch {torch.__version__}."
    print(json.dumps([device, threads, description]))
