"""`train` from end to end: check everything, claim the folder, run both stages, test the best."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from reinlm.data.cache import Text
from reinlm.data.corpus import Split, encode, load_corpus, warn_if_unspaced
from reinlm.devices import (
    choose_device,
    describe,
    explaining_out_of_memory,
    flush_denormals,
    tune_process,
)
from reinlm.errors import UserError
from reinlm.inference.evaluate import Score
from reinlm.model.files import SavedModel, read_model, read_val_loss
from reinlm.settings import Settings
from reinlm.training.display import opened_display
from reinlm.training.logs import check_original_log
from reinlm.training.loop import Loop
from reinlm.training.progress import FINETUNE, PRETRAIN, Progress
from reinlm.training.recording import record_logs, record_settings
from reinlm.training.run_folder import RunFolder, checkpoint_name
from reinlm.training.signals import deferred_signals
from reinlm.training.stages import check_corpus_size, finetuning, pretraining
from reinlm.training.start import Request, Start, plan
from reinlm.training.starting_model import starting_model
from reinlm.training.workers import Workers, joined_workers

log = logging.getLogger(__name__)

_MEMORY_ADVICE = (
    "Lower --batch-size and --pretrain-batch-size (--accumulate keeps the step as large), "
    "--bptt or --hidden-size."
)


@dataclass(frozen=True)
class Summary:
    run: Path
    best: Path
    valid: Score
    test: Score
    loss_before_finetuning: float | None
    finetuning_losses: list[float]


def train(request: Request) -> Summary | None:
    """Returns None on every worker but the leader."""
    flush_denormals()
    with explaining_out_of_memory(_MEMORY_ADVICE), joined_workers() as workers, ExitStack() as held:
        if not workers.is_leader:
            logging.getLogger("reinlm").setLevel(logging.ERROR)
        start = workers.on_leader(lambda: plan(request, held))
        device = workers.together(lambda: choose_device(start.settings.device, workers.local_rank))
        workers.connect(device)
        tune_process(start.settings.threads)
        texts = workers.together(lambda: load_corpus(start.settings.data, start.settings.encoding))
        saved, settings = workers.on_leader(
            lambda: starting_model(start.settings, request.chosen, start.checkpoint, texts)
        )
        splits = workers.together(lambda: _encoded(texts, saved))
        workers.together(lambda: check_corpus_size(settings, splits["train"], workers))

        progress = start.checkpoint.progress if start.checkpoint else Progress()
        if start.checkpoint and start.checkpoint.settings.lr != settings.lr:
            progress.rate_set_after = len(progress.losses(FINETUNE))
        signal_received = held.enter_context(deferred_signals())
        run = workers.on_leader(lambda: _claim_folder(start, settings, progress, held))
        _announce(start, run, device, workers, saved, splits)
        progress.workers = workers.count
        first_step = progress.steps + 1 if start.checkpoint else 0
        display = held.enter_context(opened_display(run.path, first_step, workers.is_leader))
        loop = Loop(
            settings, run, progress, saved, splits["valid"], workers, display, signal_received
        )
        _train_stages(
            loop, splits["train"], device, start.checkpoint.tensors if start.checkpoint else {}
        )

        best, best_model, valid_loss = workers.on_leader(lambda: _read_best(run))
        test_loss = loop.mean_loss(best_model.build().to(device), splits["test"])
        workers.on_leader(lambda: record_logs(run, settings, progress, test_loss))
        summary = Summary(
            run.path,
            best,
            Score.of(splits["valid"], valid_loss),
            Score.of(splits["test"], test_loss),
            progress.loss_before_finetuning,
            progress.losses(FINETUNE),
        )
        return summary if workers.is_leader else None


def _train_stages(
    loop: Loop, train: Split, device: torch.device, stored: dict[str, torch.Tensor]
) -> None:
    settings, progress, workers, saved = loop.settings, loop.progress, loop.workers, loop.saved
    steps_before = progress.steps
    if not progress.past_pretraining and len(progress.losses(PRETRAIN)) < settings.pretrain_epochs:
        loop.train(pretraining(settings, saved.take().to(device), train, workers), stored)
    if not progress.history:
        loop.record_start(saved.take().to(device))
    if len(progress.losses(FINETUNE)) < settings.epochs:
        if progress.loss_before_finetuning is None:
            best, saved, progress.loss_before_finetuning = workers.on_leader(
                lambda: _read_best(loop.run)
            )
            log.info("fine-tuning starts from %s", best)
            stored.clear()
            loop.saved.weights.clear()
        model = saved.take().to(device)
        loop.train(finetuning(settings, model, train, workers, progress), stored)
    elif 0 < steps_before == progress.steps:
        log.info("all %d epochs are done. To train further, raise --epochs.", settings.epochs)


def _encoded(texts: dict[str, Text], saved: SavedModel) -> dict[str, Split]:
    assert saved.corpus
    for name, text in texts.items():
        if text.fingerprint != saved.corpus.fingerprints[name]:
            raise UserError(f"{text.name} is not the same on every worker's machine.")
    warn_if_unspaced(texts["train"])
    return {name: encode(text, saved.vocabulary) for name, text in texts.items()}


def _claim_folder(
    start: Start, settings: Settings, progress: Progress, held: ExitStack
) -> RunFolder:
    if settings.output:
        check_original_log(Path(settings.output))
    run = start.run or RunFolder.with_fresh_name()
    if settings.output and Path(settings.output).resolve() in (
        run.log.resolve(),
        run.config.resolve(),
    ):
        raise UserError(f"--output {settings.output} is one of the run's own files. Name another.")
    if not start.in_place:
        held.enter_context(run.locked())
        run.refuse_if_taken()
        if start.checkpoint and (origin := start.checkpoint.path):
            # The checkpoint itself comes first: if the copying is cut short, it is what resumes.
            run.adopt(origin, checkpoint_name(progress))
        if start.earlier_best:
            run.adopt(start.earlier_best, start.earlier_best.name)
    record_settings(run, settings, progress)
    run.prune(settings.keep)
    return run


def _announce(
    start: Start,
    run: RunFolder,
    device: torch.device,
    workers: Workers,
    saved: SavedModel,
    splits: dict[str, Split],
) -> None:
    log.info("device: %s%s", describe(device), f", {workers.count} workers" * (workers.count > 1))
    log.info(
        "corpus: %s, %s words in the vocabulary", start.settings.data, f"{len(saved.vocabulary):,}"
    )
    for name, split in splits.items():
        log.info(
            "  %-5s %11s tokens, %s unknown", name, f"{len(split):,}", f"{split.unknown_tokens:,}"
        )
    weights = sum(weight.numel() for weight in saved.weights.values())
    shape = saved.architecture
    log.info("model: %d x %d LSTM, %s weights", shape.layers, shape.hidden_size, f"{weights:,}")
    log.info("run: %s", run.path)
    if start.checkpoint:
        log.info("resuming from %s", start.checkpoint.path)
        if (before := start.checkpoint.progress.workers) != workers.count:
            log.info(
                "the number of workers changes from %d to %d, so the result will not be bit for "
                "bit that of an unbroken run",
                before,
                workers.count,
            )


def _read_best(run: RunFolder) -> tuple[Path, SavedModel, float]:
    if not (best := run.best()) or (loss := read_val_loss(best)) is None:
        raise UserError(
            f"no checkpoint in {run.path} has a finite validation loss. Start again with a lower "
            "--pretrain-lr, or from another model."
        )
    return best, read_model(best), loss
