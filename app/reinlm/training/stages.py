"""The two stages of `train`: what each reads, minimises and steps with."""

from dataclasses import dataclass

import torch

from reinlm.data.corpus import Split
from reinlm.data.noise import seed_from
from reinlm.data.windows import SHORTEST_STREAM, Windows
from reinlm.errors import UserError
from reinlm.model.lstm import LanguageModel
from reinlm.objectives.base import Objective
from reinlm.objectives.hidden_state import HiddenStateReinforce
from reinlm.objectives.lm import LanguageModelling
from reinlm.settings import Settings, flag
from reinlm.training.optimizer import Optimizer
from reinlm.training.progress import FINETUNE, PRETRAIN, Progress
from reinlm.training.schedule import HalveOnRise, Schedule, WarmUpAndDecay
from reinlm.training.workers import Workers


@dataclass(frozen=True)
class Stage:
    name: str
    epochs: int
    alpha: float
    clip: float
    carry_state: bool
    windows: Windows
    objective: Objective
    optimizer: Optimizer
    schedule: Schedule


def pretraining(settings: Settings, model: LanguageModel, train: Split, workers: Workers) -> Stage:
    windows = _windows(PRETRAIN, settings, train, workers, model.bias.device)
    return Stage(
        PRETRAIN,
        settings.pretrain_epochs,
        alpha=0.0,
        clip=settings.pretrain_clip,
        carry_state=True,
        windows=windows,
        objective=LanguageModelling(model, settings.dropout),
        optimizer=Optimizer(
            model,
            betas=(0.8, 0.99),
            weight_decay=settings.pretrain_weight_decay,
            table_rate=settings.pretrain_embedding_lr / settings.pretrain_lr,
        ),
        schedule=WarmUpAndDecay(settings.pretrain_lr, settings.pretrain_epochs * len(windows)),
    )


def finetuning(
    settings: Settings, model: LanguageModel, train: Split, workers: Workers, progress: Progress
) -> Stage:
    assert progress.loss_before_finetuning is not None
    objective: Objective = LanguageModelling(model, settings.dropout)
    if settings.alpha:
        objective = HiddenStateReinforce(
            model,
            dropout=settings.dropout,
            estimator=settings.estimator,
            alpha=settings.alpha,
            sigma=settings.sigma,
            gamma=settings.gamma,
            cuda_graphs=settings.cuda_graphs and model.bias.is_cuda,
        )
    return Stage(
        FINETUNE,
        settings.epochs,
        alpha=settings.alpha,
        clip=settings.clip,
        carry_state=settings.carry_state,
        windows=_windows(FINETUNE, settings, train, workers, model.bias.device),
        objective=objective,
        optimizer=Optimizer(model),
        schedule=HalveOnRise(
            settings.lr, progress.loss_before_finetuning, settings.patience, progress.rate_set_after
        ),
    )


def check_corpus_size(settings: Settings, train: Split, workers: Workers) -> None:
    for prefix in _SETTING_PREFIX.values():
        streams = getattr(settings, f"{prefix}batch_size") * settings.accumulate * workers.count
        needed = streams * SHORTEST_STREAM + 1
        if getattr(settings, f"{prefix}epochs") and len(train) < needed:
            raise UserError(
                f"{train.text.name} is too small for the batch: it has {len(train):,} tokens, and "
                f"{streams:,} sequences a step need {needed:,}. "
                f"Lower {flag(prefix + 'batch_size')}, or add text."
            )


_SETTING_PREFIX = {PRETRAIN: "pretrain_", FINETUNE: ""}


def _windows(
    stage: str, settings: Settings, train: Split, workers: Workers, device: torch.device
) -> Windows:
    prefix = _SETTING_PREFIX[stage]
    share = getattr(settings, f"{prefix}batch_size") * settings.accumulate
    return Windows(
        train,
        streams=share * workers.count,
        columns=range(share * workers.rank, share * (workers.rank + 1)),
        bptt=getattr(settings, f"{prefix}bptt"),
        sampled_words=getattr(settings, f"{prefix}sampled_words"),
        rare_as_unknown=settings.rare_as_unknown,
        seed=seed_from(settings.seed, stage),
        device=device,
    )
