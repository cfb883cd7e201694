import math
import random
import shutil
from pathlib import Path

import pytest
import torch

from reinlm.inference import evaluate
from tests.support import small_model, split_of, tiny


def random_split(chance, tokens):
    return split_of(" ".join(chance.choices("abcdefghi", k=tokens - 1)))


def plain_loss(model, split):
    h = c = torch.zeros(1, model.architecture.hidden_size, dtype=torch.float64)
    previous, total = split.vocabulary.eos, 0.0
    for token in split.to_model[split.text.ids]:
        x = model.embedding[previous][None] * model.architecture.input_scale
        h, c = torch.lstm_cell(x, (h, c), *model.layers[0].parameters())
        total -= (h[0] @ model.embedding.t() + model.bias).log_softmax(0)[token].item()
        previous = token
    return total / len(split)


def test_one_stream_gives_the_exact_likelihood(monkeypatch):
    monkeypatch.setattr(evaluate, "_WINDOW_TOKENS", 50)
    model, split = small_model(), random_split(random.Random(0), 333)
    assert evaluate.evaluate(model, split, 1).loss == pytest.approx(
        plain_loss(model, split), abs=1e-12
    )


def test_any_number_of_streams_scores_every_token_once():
    # This model forgets within the lead-in, so only a lost or doubled token can move the sum.
    chance, model = random.Random(0), small_model()
    for tokens in [2, 127, 128, 129, 130, *chance.sample(range(131, 700), 12)]:
        split, streams = random_split(chance, tokens), chance.choice([2, 3, 16, 1000])
        score = evaluate.evaluate(model, split, streams)
        assert score.tokens == tokens
        assert score.loss == pytest.approx(plain_loss(model, split), abs=1e-8)


def test_eval_repeats_the_figures_that_train_gave(reinlm, corpus):
    trained = reinlm(*tiny(corpus, "run"), "--json").json
    assert reinlm("eval", "run", "--json").json == trained["test"]
    assert reinlm("eval", trained["best"], "--split", "valid", "--json").json == trained["valid"]
    score, known = trained["test"], set((corpus / "train.txt").read_text().split())
    assert score == {
        "loss": score["loss"],
        "perplexity": pytest.approx(math.exp(score["loss"])),
        "bits_per_token": pytest.approx(score["loss"] / math.log(2)),
        "tokens": 400,
        "unknown_tokens": sum(w not in known for w in (corpus / "test.txt").read_text().split()),
    }
    assert f"{score['perplexity']:.2f}" in reinlm("eval", "run").out


def test_another_file_is_scored_whole_and_the_models_own_by_its_test_split(reinlm, corpus):
    reinlm(*tiny(corpus / "train.txt", "run", epochs=0))
    shutil.copy(corpus / "train.txt", "moved.txt")

    def tokens(*options):
        return reinlm("eval", "run", "--json", *options).json["tokens"]

    assert tokens("--data", corpus / "test.txt") == 400
    assert tokens("--data", corpus / "test.txt", "--split", "test") == 20
    assert tokens() == tokens("--data", "moved.txt") == 120
    assert tokens("--split", "all") == 2400


def test_eval_warns_when_the_runs_corpus_has_changed(reinlm, corpus):
    shutil.copytree(corpus, "copy")
    reinlm(*tiny("copy", "run", epochs=0))
    assert "warning" not in reinlm("eval", "run").err
    Path("copy/test.txt").write_text("w1 w8\n")
    assert "test.txt has changed" in reinlm("eval", "run").err
