import math
import os
import pty
import subprocess
import sys
import termios
import tomllib
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reinlm.objectives.base import Outcome
from reinlm.objectives.hidden_state import HiddenStateReinforce
from reinlm.objectives.lm import LanguageModelling
from reinlm.training.loop import Loop
from tests import faulty
from tests.support import (
    STEPS_AN_EPOCH,
    assert_same_weights,
    checkpoints_in,
    log_of,
    tiny,
    weights_in,
)


def config_of(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


def script_validation(monkeypatch, losses):
    scripted = iter([*losses, 1.0])
    monkeypatch.setattr(Loop, "mean_loss", lambda *_, **__: next(scripted))


def test_a_run_learns_and_leaves_the_files_of_the_contract(reinlm, corpus):
    result = reinlm(*tiny(corpus, "run", pretrain_epochs=12, output="old.csv"), "--json")
    rows = log_of("run")
    assert [(row["stage"], row["epoch"], row["alpha"]) for row in rows[-3:]] == [
        ("pretrain", "12", "0.0"),
        ("finetune", "1", "0.1"),
        ("finetune", "2", "0.1"),
    ]
    losses = [float(row["val_loss"]) for row in rows]
    assert result.json["valid"]["loss"] == min(losses) < 0.7 * math.log(200)
    assert list(result.json) == ["run", "best", "valid", "test"]
    best = {path.name for path in Path(result.json["best"]).iterdir()}
    assert best >= {"model.safetensors", "tokenizer.json", "model.json"}
    assert Path("old.csv").read_text().splitlines() == [
        f"0.1,0,{losses[-2]}",
        f"0.1,1,{losses[-1]}",
        f"0.1,,{result.json['test']['loss']}",
    ]
    reinlm("train", "--resume", "run", "--epochs", 3)
    assert [line.split(",")[1] for line in Path("old.csv").read_text().splitlines()] == [*"012", ""]


def test_the_summary_goes_to_stdout_and_progress_to_stderr(reinlm, corpus):
    result = reinlm(*tiny(corpus, "run"))
    rows = log_of("run")
    before, after = (f"{float(rows[n]['val_perplexity']):.2f}" for n in (1, 3))
    assert [line.split()[-1] for line in result.out.splitlines()[:2]] == [before, after]
    assert "test perplexity" in result.out and "run/epoch-002" in result.out
    for expected in ["device: cpu", "2,400 tokens", "finetune 2/2 step 8/10", "tok/s"]:
        assert expected in result.err
    assert "\r" not in result.err


def test_a_terminal_gets_a_bar_with_loss_rate_speed_and_time_left(corpus):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-m", "reinlm", *tiny(corpus, "run", epochs=0)]
    environment = {**os.environ, "TQDM_MININTERVAL": "0"}
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=environment):
        os.close(terminal)
        shown = b""
        while b"pretrain 2/2: valid" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    bar = next(line for line in shown.decode(errors="replace").split("\r") if "| 5/10" in line)
    assert all(part in bar for part in ["loss", "lr", "tok/s", "left"])


def test_tensorboard_and_the_log_have_the_terms_apart(reinlm, corpus):
    reinlm(*tiny(corpus, "run", report=5))
    board, row = EventAccumulator("run/tensorboard").Reload(), log_of("run")[-1]
    for name in ["lm_loss", "reinforce_loss", "grad_norm", "lr", "skipped"]:
        events = board.Scalars(f"finetune/{name}")
        assert [event.step for event in events] == [25, 30, 35, 40]
        assert (events[2].value + events[3].value) / 2 == pytest.approx(float(row[name]), rel=1e-4)
    assert all(event.value > 0 for event in board.Scalars("finetune/grad_ratio"))
    assert len(board.Scalars("valid/perplexity")) == 4


def test_the_gradient_ratio_is_that_of_the_unweighted_terms(reinlm, corpus, monkeypatch):
    def three_times_the_lm(self, batch, state):
        lm = LanguageModelling.forward(self, batch, state)
        return Outcome(lm.loss, lm.state, {"lm": lm.loss, "reinforce": -3 * lm.loss})

    monkeypatch.setattr(HiddenStateReinforce, "forward", three_times_the_lm)
    reinlm(*tiny(corpus, "run"))
    assert float(log_of("run")[-1]["grad_ratio"]) == pytest.approx(3, rel=1e-4)


@pytest.mark.parametrize("estimator", ["baseline", "pathwise"])
def test_how_often_a_run_reports_does_not_change_its_weights(reinlm, corpus, estimator):
    reinlm(*tiny(corpus, "often", report=1, estimator=estimator))
    reinlm(*tiny(corpus, "seldom", report=1000, estimator=estimator))
    assert_same_weights("often/epoch-002", "seldom/epoch-002")


@pytest.mark.parametrize(
    "change",
    [
        "--seed=2",
        "--clip=0.01",
        "--sigma=0.5",
        "--gamma=0.5",
        "--alpha=0.9",
        "--lr=0.01",
        "--bptt=9",
        "--batch_size=5",
        "--no-carry-state",
        "--estimator=original",
        "--sampled-words=0",
        "--precision=bf16",
    ],
)
def test_each_setting_of_stage_two_changes_the_weights(reinlm, corpus, change):
    reinlm(*tiny(corpus, "plain", pretrain_epochs=0, epochs=1))
    reinlm(*tiny(corpus, "changed", pretrain_epochs=0, epochs=1), change)
    plain, changed = (weights_in(f"{run}/epoch-001")["embedding"] for run in ("plain", "changed"))
    assert changed.isfinite().all() and not torch.equal(plain, changed)


def test_flags_beat_the_file_which_beats_the_preset(reinlm, corpus):
    Path("mine.toml").write_text('preset = "original"\nhidden-size = 8\nbptt = 30\nepochs = 7\n')
    reinlm("train", "--data", corpus, "--run", "run", "--config", "mine.toml", "--epochs", 1)
    expected = {
        "layers": 1,
        "estimator": "original",
        "lr": 0.001,
        "batch_size": 20,
        "carry_state": False,
    }
    assert (
        config_of("run").items() >= {**expected, "hidden_size": 8, "bptt": 30, "epochs": 1}.items()
    )


def test_a_runs_config_repeats_it(reinlm, corpus):
    reinlm(*tiny(corpus, "first", seed=5, layers=2), "--no-tied")
    reinlm("train", "--config", "first/config.toml", "--run", "second")
    assert_same_weights("first/epoch-002", "second/epoch-002")


def test_runs_without_a_name_get_fresh_ones(reinlm, corpus):
    runs = {reinlm(*tiny(corpus, None, epochs=0), "--json").json["run"] for _ in range(3)}
    assert len(runs) == 3 and {Path(run).parent.name for run in runs} == {"checkpoints"}


def test_rises_and_nan_halve_the_rate_and_patience_ends_the_run(reinlm, corpus, monkeypatch):
    script_validation(monkeypatch, [5.0, 5.1, 4.0, math.nan, 4.5, 4.4])
    result = reinlm(
        *tiny(corpus, "run", pretrain_epochs=0, epochs=20, patience=3, lr=0.008), "--json"
    )
    assert [float(row["lr"]) for row in log_of("run")] == [0.008, 0.004, 0.004, 0.002, 0.001]
    assert result.json["best"] == "run/epoch-002"
    assert "stopping early" in result.err


def test_the_best_checkpoint_is_the_one_tested_and_harm_is_admitted(reinlm, corpus):
    result = reinlm(*tiny(corpus, "run", lr=5.0))
    expected = reinlm("eval", "run/pretrain-002", "--json").json["perplexity"]
    assert "no better" in result.out
    assert f"{expected:.2f}" in result.out.splitlines()[2]
    assert result.out.split()[-1] == "run/pretrain-002"


def test_keep_prunes_all_but_the_newest_and_the_best(reinlm, corpus, monkeypatch):
    script_validation(monkeypatch, [6.0, 5.0, 4.0, 4.1, 4.2, 4.3])
    reinlm(*tiny(corpus, "run", epochs=4, keep=2))
    assert checkpoints_in("run") == ["epoch-001", "epoch-003", "epoch-004"]
    assert len(log_of("run")) == 6


def test_a_step_that_is_not_finite_is_skipped_and_counted(reinlm, corpus, monkeypatch):
    faulty.install(f"nan loss {STEPS_AN_EPOCH + 3}", monkeypatch.setattr)
    result = reinlm(*tiny(corpus, "run"))
    assert [row["skipped"] for row in log_of("run")] == ["0", "1", "0", "0"]
    assert all(weight.isfinite().all() for weight in weights_in("run/epoch-002").values())
    assert "skipped steps 1" in result.err


def test_many_such_steps_in_a_row_stop_the_run_and_it_resumes_once_mended(reinlm, corpus):
    result = reinlm(*tiny(corpus, "run", sigma=1e30, epochs=4, patience=0), status=2)
    assert "not finite for 25 steps in a row" in result.err
    reinlm("train", "--resume", "run", "--sigma", 0.01)
    assert log_of("run")[-1]["skipped"] == "0"


def test_init_takes_a_runs_best_model_and_its_corpus(reinlm, corpus):
    best = reinlm(*tiny(corpus, "first"), "--json").json["best"]
    reinlm("train", "--init", "first", "--run", "second", "--epochs", 1, "--batch-size", 4)
    assert_same_weights(best, "second/start")
    assert config_of("second").items() >= {"hidden_size": 16, "data": str(corpus)}.items()


@pytest.mark.parametrize("sampled_words", [0, 10])
def test_accumulating_equals_one_large_batch(reinlm, corpus, sampled_words):
    shared = {"sampled_words": sampled_words, "pretrain_sampled_words": sampled_words, "sigma": 0.2}
    reinlm(*tiny(corpus, "large", **shared))
    reinlm(*tiny(corpus, "parts", batch_size=4, pretrain_batch_size=4, accumulate=3, **shared))
    assert_same_weights("large/epoch-002", "parts/epoch-002", tolerance=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32_and_unscales_before_clipping(reinlm, corpus, precision):
    reinlm(*tiny(corpus, "full"))
    reinlm(*tiny(corpus, "half", precision=precision))
    for full, half in zip(log_of("full"), log_of("half"), strict=True):
        for column in ["val_loss", "grad_norm"]:
            assert float(half[column]) == pytest.approx(float(full[column]), rel=0.03)


def test_help_answers_without_importing_torch():
    program = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules))\n"
    program += "from reinlm.cli import main; main(['train', '--help'])"
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "--pretrain-epochs" in shown and shown.endswith("False\n")
