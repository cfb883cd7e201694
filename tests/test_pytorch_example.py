import sys
import types
from pathlib import Path

import pytest
import torch
from torch import nn

from benchmarks.baselines.example_recipe import read_splits
from tests.support import checkpoints_in, log_of, tiny


class RNNModel(nn.Module):
    def __init__(self, words, inputs=8, size=8, layers=2, tied=False, kind=nn.LSTM):
        super().__init__()
        self.drop, self.encoder = nn.Dropout(), nn.Embedding(words, inputs)
        self.rnn, self.decoder = kind(inputs, size, layers), nn.Linear(size, words)
        if tied:
            self.decoder.weight = self.encoder.weight


@pytest.fixture(autouse=True)
def _pickled_as_the_examples_class(monkeypatch):
    monkeypatch.setattr(RNNModel, "__module__", "model")
    monkeypatch.setitem(sys.modules, "model", types.SimpleNamespace(RNNModel=RNNModel))


def plain_loss(model, splits, split):
    eos = splits["train"][9:10]
    hidden, _ = model.rnn(model.encoder(torch.cat([eos, splits[split][:-1]])))
    return nn.functional.cross_entropy(model.decoder(hidden), splits[split]).item()


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("shape", [{"tied": True}, {"inputs": 5}])
def test_eval_gives_the_loss_that_the_model_itself_does(reinlm, corpus, whole, shape):
    splits, words = read_splits(corpus)
    model = RNNModel(words, **shape)
    torch.save(model if whole else model.state_dict(), "model.pt")
    score = reinlm("eval", "model.pt", "--data", corpus, "--batch-size", 1, "--json").json
    assert score["loss"] == pytest.approx(plain_loss(model, splits, "test"), abs=1e-5)


def test_init_fine_tunes_it_without_pretraining(reinlm, corpus):
    splits, words = read_splits(corpus)
    model = RNNModel(words, inputs=5)
    torch.save(model, "model.pt")
    reinlm(*tiny(corpus, "run", init="model.pt", hidden_size=None, pretrain_epochs=None))
    before = plain_loss(model, splits, "valid")
    assert checkpoints_in("run") == ["epoch-001", "epoch-002", "start"]
    start = reinlm("eval", "run/start", "--split", "valid", "--batch-size", 1, "--json").json
    assert start["loss"] == pytest.approx(before, abs=1e-5)
    assert float(log_of("run")[-1]["val_loss"]) < before

    Path("model.pt").unlink()
    reinlm("train", "--resume", "run", "--epochs", 3)
    assert len(log_of("run")) == 3


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_pickled_code_is_never_run(reinlm, corpus):
    torch.save(Payload(), "model.pt")
    assert "never run" in reinlm("eval", "model.pt", "--data", corpus, status=2).err
    assert not Path("ran").exists()


def test_files_that_are_not_that_model_are_refused_with_the_cause(reinlm, corpus):
    _, words = read_splits(corpus)
    torch.save(RNNModel(words + 1), "other-corpus.pt")
    torch.save(RNNModel(words, kind=nn.GRU), "gru.pt")
    torch.save({"weight": torch.ones(1)}, "other.pt")
    Path("cut.pt").write_bytes(Path("gru.pt").read_bytes()[:500])
    causes = {
        "other-corpus.pt": f"trained on {words + 1} distinct words",
        "gru.pt": "GRU",
        "other.pt": "encoder.weight",
        "cut.pt": "truncated",
    }
    for name, cause in causes.items():
        assert cause in reinlm("eval", name, "--data", corpus, status=2).err
    assert "--data" in reinlm("eval", "gru.pt", status=2).err
