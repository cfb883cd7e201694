"""`make test-gpu`. Without dropout and with a tiny sigma, no device's own random numbers matter."""

import pytest
import torch

from reinlm.config import layered
from reinlm.data.corpus import encode, load_corpus
from reinlm.settings import Settings
from reinlm.training.progress import Progress
from reinlm.training.stages import finetuning, pretraining
from reinlm.training.starting_model import fresh_model
from reinlm.training.step import Stepper
from reinlm.training.workers import Workers
from tests import faulty
from tests.support import TINY, assert_same_weights, in_process_of_its_own, log_of, tiny

pytestmark = pytest.mark.gpu

NO_NOISE = {"dropout": 0, "sigma": 1e-6}


def assert_same_curve(first, second, tolerance):
    first, second = ([float(row["val_loss"]) for row in log_of(run)] for run in (first, second))
    assert first == pytest.approx(second, rel=tolerance)


@pytest.mark.parametrize("estimator", ["baseline", "original", "pathwise"])
@pytest.mark.parametrize("words", [0, 10])
def test_cuda_agrees_with_the_cpu(reinlm, corpus, estimator, words):
    settings = {"estimator": estimator, "sampled_words": words, "pretrain_sampled_words": words}
    reinlm(*tiny(corpus, "cpu", **NO_NOISE, **settings))
    result = reinlm(*tiny(corpus, "cuda", device="auto", **NO_NOISE, **settings))
    assert "device: cuda" in result.err
    assert_same_curve("cuda", "cpu", 3e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32(reinlm, corpus, precision):
    reinlm(*tiny(corpus, "full", device="cuda"))
    reinlm(*tiny(corpus, "half", device="cuda", precision=precision))
    assert_same_curve("half", "full", 0.03)


def test_the_replayed_rollout_equals_the_plain_one(reinlm, corpus):
    settings = {"device": "cuda", "layers": 2, "sigma": 0.3, "alpha": 0.5}
    reinlm(*tiny(corpus, "graph", **settings))
    reinlm(*tiny(corpus, "plain", **settings), "--no-cuda-graphs")
    assert_same_weights("graph/epoch-002", "plain/epoch-002", tolerance=1e-3)


@pytest.mark.parametrize(("first", "then"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_either_device(reinlm, corpus, monkeypatch, first, then):
    reinlm(*tiny(corpus, "unbroken", device=first, **NO_NOISE))
    faulty.install("SIGINT step 25", monkeypatch.setattr)
    reinlm(*tiny(corpus, "run", device=first, **NO_NOISE), status=130)
    reinlm("train", "--resume", "run", "--device", then)
    assert_same_curve("run", "unbroken", 1e-5 if first == then else 3e-3)
    scores = [reinlm("eval", "run", "--device", d, "--json").json for d in ("cpu", "cuda")]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_step_never_waits_for_the_device(corpus, precision):
    settings = layered(Settings(), {name.replace("-", "_"): value for name, value in TINY.items()})
    text, workers = load_corpus(str(corpus), "utf-8")["train"], Workers()
    saved = fresh_model(settings, text)
    model, train = saved.build().cuda(), encode(text, saved.vocabulary)
    for stage in (
        pretraining(settings, model, train, workers),
        finetuning(settings, model, train, workers, Progress(loss_before_finetuning=9)),
    ):
        stepper, windows = Stepper(stage, workers, 1, precision), stage.windows.epoch(1)
        stepper(next(windows), 0.001)
        torch.cuda.set_sync_debug_mode("error")
        try:
            figures = stepper(next(windows), 0.001, compare_terms=True)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert figures["lm_loss"].isfinite()


def test_running_out_of_gpu_memory_says_what_to_lower(reinlm, corpus):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4)
    try:
        refusal = reinlm(*tiny(corpus, "run", device="cuda", hidden_size=2048), status=2)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "out of memory. Lower" in refusal.err


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_equal_one_large_batch(reinlm, corpus):
    halves = tiny(corpus, "two", device="cuda", batch_size=6, pretrain_batch_size=6)
    ended = in_process_of_its_own(*halves, workers=2)
    assert ended.returncode == 0, ended.stderr
    reinlm(*tiny(corpus, "one", device="cuda"))
    assert_same_curve("two", "one", 3e-3)
