import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import faulty
from tests.support import (
    assert_same_weights,
    checkpoints_in,
    files_in,
    in_process_of_its_own,
    log_of,
    tiny,
    write_corpus,
)

# A rate high enough for the validation loss to rise.
HALVING = {"layers": 2, "epochs": 4, "lr": 1.0, "patience": 0}
EVERY_STEP = {"save_minutes": 1e-9}


@pytest.fixture(scope="module")
def unbroken(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    ended = in_process_of_its_own(*tiny(corpus, run, **HALVING))
    assert ended.returncode == 0, ended.stderr
    rates = [float(row["lr"]) for row in log_of(run)]
    assert rates[4] < rates[2] == 1.0, "the rate must have halved by the third epoch"
    return run


def assert_ends_as(unbroken, run):
    assert_same_weights(unbroken / "epoch-004", f"{run}/epoch-004")
    assert log_of(run) == log_of(unbroken)
    assert not list(Path(run).glob("partial-*")) + list(Path(run).glob(".unfinished-*"))


@pytest.mark.parametrize(
    ("fault", "settings", "newest"),
    [
        pytest.param("step 4", {}, None, id="before the first checkpoint"),
        pytest.param("step 15", {}, "pretrain-001", id="in stage one"),
        pytest.param(
            "step 15", EVERY_STEP, "partial-pretrain-002-step-14", id="after a timed save"
        ),
        pytest.param("step 23", {}, "pretrain-002", id="as stage two begins"),
        pytest.param("step 46", {}, "epoch-002", id="after a halving"),
        pytest.param(
            "step 46", EVERY_STEP, "partial-epoch-003-step-45", id="timed, after a halving"
        ),
        pytest.param("mid-save 4", {}, "epoch-001", id="in mid-save"),
        pytest.param("logs 5", {}, "epoch-002", id="between the checkpoint and the log"),
        pytest.param("prune 25", EVERY_STEP, "partial-epoch-001-step-28", id="while pruning"),
    ],
)
def test_a_killed_run_resumes_to_the_very_same_end(
    reinlm, corpus, unbroken, fault, settings, newest
):
    killed = in_process_of_its_own(
        *tiny(corpus, "run", **HALVING, **settings), fault=f"SIGKILL {fault}"
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    result = reinlm("train", "--resume", "run")
    assert (
        (f"resuming from run/{newest}\n" in result.err)
        if newest
        else ("resuming" not in result.err)
    )
    assert_ends_as(unbroken, "run")
    assert checkpoints_in("run") == checkpoints_in(unbroken)
    ours, theirs = (EventAccumulator(f"{run}/tensorboard").Reload() for run in ("run", unbroken))
    for tag in ["pretrain/lr", "finetune/lr", "valid/loss"]:
        assert [(e.step, e.value) for e in ours.Scalars(tag)] == [
            (e.step, e.value) for e in theirs.Scalars(tag)
        ]


@pytest.mark.parametrize(
    ("fault", "status", "saved"),
    [
        ("SIGINT step 7", 130, "partial-pretrain-001-step-7"),
        ("SIGTERM step 44", 143, "partial-epoch-003-step-44"),
        ("SIGTERM step 30", 143, "partial-epoch-001-step-30"),
        ("SIGINT validation 3", 130, "partial-epoch-001-step-30"),
    ],
)
def test_a_signal_saves_at_the_next_step_and_prints_the_resume_command(
    reinlm, corpus, unbroken, monkeypatch, fault, status, saved
):
    faulty.install(fault, monkeypatch.setattr)
    stopped = reinlm(*tiny(corpus, "my run", **HALVING), status=status)
    assert stopped.err.endswith("reinlm train --resume 'my run'\n")
    assert saved in checkpoints_in("my run")
    reinlm("train", "--resume", "my run")
    assert_ends_as(unbroken, "my run")


def test_the_loss_scale_is_resumed(reinlm, corpus, monkeypatch):
    settings = {"precision": "fp16", "estimator": "original", "sigma": 3.0}
    reinlm(*tiny(corpus, "unbroken", **settings))
    assert log_of("unbroken")[2]["skipped"] != "0", "the scale must have been lowered"
    faulty.install("SIGINT step 33", monkeypatch.setattr)
    reinlm(*tiny(corpus, "run", **settings), status=130)
    reinlm("train", "--resume", "run")
    assert_same_weights("unbroken/epoch-002", "run/epoch-002")


def test_a_finished_run_goes_on_with_more_epochs(reinlm, corpus, unbroken):
    reinlm(*tiny(corpus, "run", **{**HALVING, "epochs": 0}))
    reinlm("train", "--resume", "run", "--epochs", 2)
    assert "raise --epochs" in reinlm("train", "--resume", "run").err
    reinlm("train", "--resume", "run/epoch-002", "--epochs", 4)
    assert_ends_as(unbroken, "run")


@pytest.mark.parametrize("older", ["pretrain-001", "epoch-002"])
def test_an_older_epoch_resumes_only_into_a_new_folder(reinlm, unbroken, older):
    before = files_in(unbroken)
    assert "--run NEW_DIR" in reinlm("train", "--resume", unbroken / older, status=2).err
    result = reinlm("train", "--resume", unbroken / older, "--run", "branch", "--json").json
    assert_ends_as(unbroken, "branch")
    assert result["test"] == reinlm("eval", unbroken, "--json").json
    assert files_in(unbroken) == before


def test_a_checkpoint_is_whole_by_itself(reinlm, corpus, unbroken):
    shutil.copytree(unbroken / "epoch-003", "alone")
    shutil.copytree(corpus, "moved-corpus")
    result = reinlm("train", "--resume", "alone", "--run", "run", "--data", "moved-corpus")
    assert_ends_as(unbroken, "run")
    assert "a better checkpoint is no longer in the run" in result.out


def test_the_folder_around_a_copied_checkpoint_is_not_taken_for_a_run(reinlm, unbroken):
    shutil.copytree(unbroken / "epoch-003", "epoch-003")
    Path("log.csv").write_text("mine")
    assert "--run NEW_DIR" in reinlm("train", "--resume", "epoch-003", status=2).err
    assert Path("log.csv").read_text() == "mine"


def test_a_new_rate_is_used_as_given_whatever_halvings_came_before(reinlm, unbroken):
    reinlm("train", "--resume", unbroken / "epoch-002", "--run", "run", "--lr", 1e-4, "--epochs", 3)
    reinlm("train", "--resume", "run", "--epochs", 4)
    assert [row["lr"] for row in log_of("run")[-2:]] == ["0.0001", "0.0001"]


def test_a_signal_saves_even_if_standard_error_has_closed(corpus):
    reader, writer = os.pipe()
    os.close(reader)
    ended = in_process_of_its_own(*tiny(corpus, "run"), fault="SIGTERM step 4", stderr=writer)
    os.close(writer)
    assert ended.returncode == 143
    assert checkpoints_in("run") == ["partial-pretrain-001-step-4"]


def test_resume_is_exact_on_two_threads_and_all_of_them_flush_denormals(corpus):
    # Large enough for torch to share its work among the threads.
    settings = {"threads": 2, "hidden_size": 128, "pretrain_epochs": 1, "epochs": 1}
    assert in_process_of_its_own(*tiny(corpus, "unbroken", **settings)).returncode == 0
    in_process_of_its_own(*tiny(corpus, "run", **settings), fault="SIGINT step 6")
    resumed = in_process_of_its_own("train", "--resume", "run", fault="denormals step 1")
    assert resumed.stdout.startswith("0 denormals\n")
    assert_same_weights("unbroken/epoch-001", "run/epoch-001")


def test_another_corpus_or_shape_is_refused_by_name(reinlm, unbroken, tmp_path):
    before, other = files_in(unbroken), write_corpus(tmp_path / "other", seed=1)
    for change, named in [
        (f"--data={other}", "train, valid, test"),
        ("--layers=3", "--layers 2, not 3"),
    ]:
        refusal = reinlm("train", "--resume", unbroken, "--epochs", 9, change, status=2).err
        assert named in refusal and "--init" in refusal
    assert files_in(unbroken) == before


def test_another_batch_size_goes_on_from_the_same_share_of_the_epoch(reinlm, corpus, monkeypatch):
    faulty.install("SIGINT step 25", monkeypatch.setattr)
    reinlm(*tiny(corpus, "run", epochs=1), status=130)
    assert "another shape" in reinlm("train", "--resume", "run", "--batch-size", 6).err
    assert log_of("run")[-1]["steps"] == "35"


def test_a_full_disk_leaves_earlier_checkpoints_whole(reinlm, corpus, unbroken):
    reinlm(*tiny(corpus, "run", **{**HALVING, "epochs": 1}))

    def no_room_for_a_checkpoint():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    ended = in_process_of_its_own(
        "train", "--resume", "run", "--epochs", 4, preexec_fn=no_room_for_a_checkpoint
    )
    assert ended.returncode == 2
    assert "cannot write run/epoch-002" in ended.stderr and "Traceback" not in ended.stderr
    reinlm("train", "--resume", "run")
    assert_ends_as(unbroken, "run")
