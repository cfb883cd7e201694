"""Runs that earlier releases wrote. Never regenerate one: add another beside it."""

import json
import shutil
from pathlib import Path

import pytest

from reinlm.model.files import FORMAT_VERSION
from tests.support import ROOT, log_of, write_corpus


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_scores_and_resumes_as_it_did_when_written(reinlm, version):
    shutil.copytree(ROOT / "tests" / "stored" / f"format-{version}", "run")
    write_corpus(Path("corpus"), words=20)
    then = json.loads(Path("run/expected.json").read_text())

    assert reinlm("eval", "run", "--json").json == pytest.approx(
        then["test_before_resuming"], rel=1e-5
    )
    reinlm("train", "--resume", "run")
    assert [float(row["val_loss"]) for row in log_of("run")] == pytest.approx(
        then["val_losses"], rel=1e-4
    )
    reinlm("train", "--config", "run/config.toml", "--run", "again")
