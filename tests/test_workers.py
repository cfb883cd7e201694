"""Real workers, started by torchrun and talking over loopback."""

import json
import shutil
from pathlib import Path

import pytest

from tests import faulty
from tests.support import (
    assert_same_weights,
    checkpoints_in,
    in_process_of_its_own,
    log_of,
    tiny,
)

# Stage one samples its words and stage two does not, so both ways of sharing gradients run.
SHARED = {"sampled_words": 0, "sigma": 0.2, "layers": 2}


def shared_by(workers, corpus, run, accumulate=1, **changes):
    size = 12 // workers // accumulate
    sizes = {"batch_size": size, "pretrain_batch_size": size, "accumulate": accumulate}
    return tiny(corpus, run, **{**SHARED, **sizes, **changes})


def finished(*arguments, **options):
    ended = in_process_of_its_own(*arguments, **options)
    assert ended.returncode == 0, ended.stderr
    return ended


def test_two_workers_equal_one_large_batch_and_skip_and_halve_together(reinlm, corpus, monkeypatch):
    # Learning the training text makes this one less likely, so the rate halves.
    corpus = shutil.copytree(corpus, "corpus")
    Path("corpus/valid.txt").write_text("w7 w7 w7\n" * 100)
    arguments = shared_by(2, corpus, "two", accumulate=2, epochs=3, eval_batch_size=5)
    # The fifth step's loss is spoilt on the second worker alone.
    two = finished(*arguments, "--json", workers=2, fault="nan loss 9 1")
    faulty.install("nan loss 5", monkeypatch.setattr)
    one = reinlm(*shared_by(1, corpus, "one", epochs=3, eval_batch_size=5), "--json")

    assert_same_weights("one/epoch-003", "two/epoch-003", tolerance=1e-4)
    for alone, shared in zip(log_of("one"), log_of("two"), strict=True):
        for column in ["lr", "skipped", "val_loss", "lm_loss", "grad_norm"]:
            assert float(shared[column]) == pytest.approx(float(alone[column]), rel=1e-4)
    assert log_of("two")[0]["skipped"] == "1" and float(log_of("two")[-1]["lr"]) < 0.002
    assert json.loads(two.stdout)["test"] == pytest.approx(one.json["test"], rel=1e-4)
    assert two.stderr.count("finetune 1/3: valid") == 1
    assert len(list(Path("two/tensorboard").iterdir())) == 1


def test_a_dead_worker_ends_the_job_and_three_workers_resume_exactly(reinlm, corpus):
    finished(*shared_by(3, corpus, "unbroken"), workers=3)
    arguments = shared_by(3, corpus, "run", save_minutes=1e-9)
    killed = in_process_of_its_own(*arguments, workers=3, fault="SIGKILL step 25 1")
    assert killed.returncode != 0
    assert "partial-epoch-001-step-24" in checkpoints_in("run")
    shutil.copytree("run", "fewer")

    finished("train", "--resume", "run", workers=3)
    assert_same_weights("unbroken/epoch-002", "run/epoch-002")
    assert log_of("run") == log_of("unbroken")

    alone = reinlm("train", "--resume", "fewer", "--accumulate", 3)
    assert "workers changes from 3 to 1" in alone.err
    assert_same_weights("unbroken/epoch-002", "fewer/epoch-002", tolerance=1e-4)


def test_a_signal_to_one_worker_saves_and_stops_all(reinlm, corpus):
    arguments = shared_by(2, corpus, "run")
    stopped = in_process_of_its_own(*arguments, workers=2, fault="SIGTERM step 13 1")
    assert stopped.stderr.count("torchrun --nproc-per-node 2 -m reinlm train --resume run") == 1
    assert checkpoints_in("run") == ["partial-pretrain-002-step-13", "pretrain-001"]
    assert "workers changes from 2 to 1" in reinlm("train", "--resume", "run").err
    assert len(log_of("run")) == 4


def test_a_refusal_is_printed_once(corpus):
    ended = in_process_of_its_own(*tiny(corpus, "run", batch_size=700), workers=2)
    assert ended.returncode != 0
    assert ended.stderr.count("too small for the batch") == 1
    assert not Path("run").exists()
