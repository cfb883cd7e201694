import json
import shutil
from pathlib import Path

import pytest
import torch

from reinlm.training.run_folder import RunFolder
from reinlm.training.step import Stepper
from tests.support import files_in, tiny


@pytest.fixture
def refused(reinlm, monkeypatch):
    """Exit 2 and one message, with no step taken and no file changed."""

    def run(*arguments):
        monkeypatch.setattr(Stepper, "__call__", None)
        before = files_in(".")
        result = reinlm(*arguments, status=2)
        assert files_in(".") == before and not result.out
        assert result.err.lower().count("error:") == 1
        return result.err

    return run


@pytest.mark.parametrize("split", ["train", "valid", "test"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "has no {} split"), (b"\n", "{}.txt is empty"), (b"a\ncaf\xe9\n", "{}.txt, line 2")],
)
def test_a_bad_split(refused, corpus, split, content, cause):
    path = Path(shutil.copytree(corpus, "copy"), f"{split}.txt")
    path.write_bytes(content) if content else path.unlink()
    assert cause.format(split) in refused(*tiny("copy", "run"))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("--batch-size=1200", "Lower --batch-size"),
        ("--pretrain-batch-size=1200", "Lower --pretrain-batch-size"),
        ("--alpha=1.5", "--alpha must be at most 1"),
        ("--sigma=0", "--sigma must be above 0"),
        ("--lr=nan", "--lr must be a finite number"),
        ("--epochs=-1", "--epochs must be at least 0"),
        ("--dropout=1", "--dropout must be below 1"),
        ("--estimator=best", "one of baseline, original, pathwise"),
        ("--bptt=many", "--bptt"),
        ("--data=nowhere", "no corpus 'nowhere'"),
        ("--init=nowhere", "no model at nowhere"),
        ("--resume=nowhere", "no run at nowhere"),
        ("--config=nowhere", "cannot read the config file"),
        ("--encoding=klingon", "klingon"),
        ("--gpu", "disagree"),
        ("--output=notes.txt", "exists and is not such a log"),
        ("--output=notes.txt/log.csv", "not a writable folder"),
        ("--output=run/log.csv", "the run's own files"),
        ("--run=notes.txt", "is a file"),
    ],
)
def test_a_bad_setting(refused, corpus, change, cause):
    Path("notes.txt").write_text("my notes\n")
    assert cause in refused(*tiny(corpus, "run"), change)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("hiden_size = 3", "nearest one is 'hidden_size'"),
        ('lr = "fast"', "lr must be"),
        ("lr =", "not TOML"),
    ],
)
def test_a_bad_config_file(refused, content, cause):
    Path("mine.toml").write_text(content)
    assert cause in refused("train", "--config", "mine.toml")


@pytest.mark.parametrize("content", ["\nnotes\n", "1,2,3\n4,5,6\n", "0.1,0,5.2\nnotes\n"])
def test_an_output_file_that_only_begins_like_a_log(refused, corpus, content):
    Path("mine.csv").write_text(content)
    assert "not such a log" in refused(*tiny(corpus, "run", output="mine.csv"))


def test_gpu_without_one(refused, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "--device cpu" in refused("train", "--gpu")


def test_a_folder_that_holds_a_run_or_is_in_use(reinlm, refused, corpus):
    reinlm(*tiny(corpus, "run"))
    assert "--resume run" in refused(*tiny(corpus, "run"))
    with RunFolder(Path("run")).locked(), RunFolder(Path("new")).locked():
        assert "in use" in refused("train", "--resume", "run", "--epochs", 5)
        assert "in use" in refused(*tiny(corpus, "new"))


def test_settings_that_do_not_fit_the_model(reinlm, refused, corpus):
    reinlm(*tiny(corpus, "run"))
    assert "--hidden-size 16, not 32" in refused("train", "--init", "run", "--hidden-size", 32)
    assert "past pretraining" in refused("train", "--resume", "run", "--pretrain-epochs", 5)
    assert "Use one" in refused("train", "--resume", "run", "--init", "run")


@pytest.mark.parametrize("damage", ["cut", "one bit", "gone"])
@pytest.mark.parametrize(
    "name",
    ["model.safetensors", "tokenizer.json", "model.json", "trainer.json", "trainer.safetensors"],
)
def test_a_damaged_checkpoint(reinlm, refused, corpus, name, damage):
    reinlm(*tiny(corpus, "run", pretrain_epochs=1, epochs=1))
    path = Path("run/epoch-001", name)
    content = path.read_bytes()
    path.write_bytes(
        content[:-20] if damage == "cut" else content[:-2] + bytes([content[-2] ^ 1]) + content[-1:]
    )
    if damage == "gone":
        path.unlink()
    refusal = refused("train", "--resume", "run", "--epochs", 2)
    assert str(path) in refusal and "--resume run/pretrain-001 --run" in refusal
    if not name.startswith("trainer"):
        assert str(path) in refused("eval", "run/epoch-001")
        assert str(path) in refused("train", "--init", "run/epoch-001")


def test_a_damaged_checkpoint_that_the_run_would_need_at_its_end(reinlm, refused, corpus):
    reinlm(*tiny(corpus, "run", lr=5.0))
    Path("run/pretrain-002/model.safetensors").write_bytes(b"")
    assert "pretrain-002/model.safetensors" in refused("train", "--resume", "run", "--epochs", 3)


def test_a_newer_format(reinlm, refused, corpus):
    reinlm(*tiny(corpus, "run"))
    Path("run/epoch-002/model.json").write_text(json.dumps({"format_version": 99}))
    for command in (["eval", "run"], ["train", "--resume", "run"]):
        assert "epoch-002/model.json has format_version 99" in refused(*command)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda *_: torch.empty(2**58),
        lambda *_: (_ for _ in ()).throw(torch.OutOfMemoryError("CUDA")),
    ],
    ids=["cpu", "cuda"],
)
def test_running_out_of_memory_says_what_to_lower(reinlm, corpus, monkeypatch, allocate):
    monkeypatch.setattr(Stepper, "__call__", allocate)
    assert "out of memory. Lower --batch-size" in reinlm(*tiny(corpus, "run"), status=2).err
