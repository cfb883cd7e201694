"""The make targets, with a `reinlm` that only prints its arguments."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT


@pytest.fixture
def make():
    shutil.copy(ROOT / "Makefile", ".")
    Path("pyproject.toml").touch()
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/reinlm").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    Path(".venv/bin/reinlm").chmod(0o755)
    Path(".venv/.ready").touch()
    environment = {"PATH": os.environ["PATH"]}
    return lambda *words: subprocess.run(
        ["make", *words], env=environment, capture_output=True, text=True
    )


def test_paths_reach_the_command_as_they_were_typed(make):
    assert make("train").stdout.splitlines() == ["train"]
    odd = 'Ann\'s "notes"; `id` $HOME $(x).txt'
    shown = make("train", f"DATA={odd}", "RUN=my run", "ARGS=--epochs 3").stdout.splitlines()
    assert shown == ["train", "--data", odd, "--run", "my run", "--epochs", "3"]


def test_resume_and_eval_take_the_newest_run(make):
    assert "holds no run" in make("eval").stderr
    for age, name in enumerate(["middle name", "z", "a"]):
        config = Path("checkpoints", name, "config.toml")
        config.parent.mkdir(parents=True)
        config.touch()
        os.utime(config, (1000 - age, 1000 - age))
    assert make("eval").stdout.splitlines() == ["eval", "checkpoints/middle name"]
    assert make("resume").stdout.splitlines() == ["train", "--resume", "checkpoints/middle name"]
    assert make("eval", "RUN=other").stdout.splitlines() == ["eval", "other"]
