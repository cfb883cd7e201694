"""Running whole processes, timed, on the same device and threads."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int
    result: dict[str, Any]  # Its last line of output.


@dataclass(frozen=True)
class Bench:
    corpora: Path
    scratch: Path
    docs: Path
    device: str
    threads: int

    def start(self, module: str, *arguments: object, **streams: Any) -> "subprocess.Popen[str]":
        """Each process gets an empty token cache, so its time includes reading the corpus."""
        command = [sys.executable, "-m", module, *map(str, arguments)]
        command += [f"--device={self.device}", f"--threads={self.threads}"]
        print("$ python", *command[1:], file=sys.stderr, flush=True)
        environment = {**os.environ, "REINLM_CACHE": tempfile.mkdtemp(dir=self.scratch)}
        return subprocess.Popen(command, cwd=_ROOT, env=environment, text=True, **streams)

    def run(self, module: str, *arguments: object) -> Finished:
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            began = time.perf_counter()
            status, peak_bytes = wait_for(self.start(module, *arguments, stdout=out, stderr=err))
            seconds = time.perf_counter() - began
            out.seek(0)
            err.seek(0)
            if status:
                raise SystemExit(f"{module} failed:\n{err.read()}")
            return Finished(seconds, peak_bytes, json.loads(out.readlines()[-1]))

    def train(self, *arguments: object) -> Finished:
        run = tempfile.mkdtemp(dir=self.scratch)
        return self.run("reinlm", "train", "--run", run, "--json", *arguments)


def wait_for(process: "subprocess.Popen[str]") -> tuple[int, int]:
    """The exit status, and the peak resident memory in bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def describe_machine(device: str, threads: int) -> tuple[str, int, str]:
    """Asked of another process: a child's peak memory is never below its parent's."""
    command = [sys.executable, "-m", "benchmarks.machine", device, str(threads)]
    ended = subprocess.run(command, cwd=_ROOT, stdout=subprocess.PIPE)
    if ended.returncode:
        raise SystemExit(2)
    device, threads, description = json.loads(ended.stdout)
    return device, threads, description
