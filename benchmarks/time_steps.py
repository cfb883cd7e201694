"""Times one side's training steps, in a process of its own so that its memory is its own."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from benchmarks.baselines.example_recipe import PlainLSTM, now, read_splits, windows
from benchmarks.baselines.stepwise_reinforce import stepwise_loss
from reinlm.config import layered
from reinlm.data.corpus import encode, load_corpus
from reinlm.devices import tune_process
from reinlm.settings import Settings
from reinlm.training.progress import Progress
from reinlm.training.stages import finetuning
from reinlm.training.starting_model import fresh_model
from reinlm.training.step import Stepper
from reinlm.training.workers import Workers

TASKS = {
    "lm": Settings(
        layers=2, hidden_size=200, tied=False, dropout=0.2, batch_size=20, bptt=35, alpha=0
    ),
    "reinforce": layered(Settings(), {"preset": "original", "tied": False, "dropout": 0}),
}


def plain_steps(data: Path, settings: Settings, device: torch.device) -> Iterator[None]:
    splits, words = read_splits(data)
    model = PlainLSTM(words, settings.hidden_size, settings.layers, settings.dropout).to(device)
    optimizer, state = torch.optim.Adam(model.parameters(), settings.lr), None
    for inputs, targets in windows(splits["train"].to(device), settings.batch_size, settings.bptt):
        optimizer.zero_grad()
        if settings.alpha:
            noise = torch.randn(*inputs.shape, 2 * settings.hidden_size, device=device)
            loss = stepwise_loss(model, inputs, targets.view_as(inputs), noise)
        else:
            logits, (h, c) = model(inputs, state)
            loss, state = nn.functional.cross_entropy(logits, targets), (h.detach(), c.detach())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
        optimizer.step()
        yield


def our_steps(data: Path, settings: Settings, device: torch.device) -> Iterator[None]:
    tune_process(0)
    text = load_corpus(str(data), settings.encoding)["train"]
    saved = fresh_model(settings, text)
    train = encode(text, saved.vocabulary)
    stage = finetuning(
        settings, saved.take().to(device), train, Workers(), Progress(loss_before_finetuning=0)
    )
    stepper = Stepper(stage, Workers(), settings.accumulate, settings.precision)
    for window in stage.windows.epoch(1):
        stepper(window, settings.lr)
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("side", choices=["plain", "full", "sampled"])
    parser.add_argument("precision")
    parser.add_argument("steps", type=int)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    sampled_words = Settings.sampled_words if options.side == "sampled" else 0
    settings = replace(
        TASKS[options.task], sampled_words=sampled_words, precision=options.precision
    )
    make_steps = plain_steps if options.side == "plain" else our_steps
    steps = make_steps(options.data, settings, options.device)
    next(steps)  # The first step also sets everything up.
    began = now(options.device)
    for _ in range(options.steps):
        next(steps)
    result = {
        "seconds": (now(options.device) - began) / options.steps,
        "tokens": settings.batch_size * settings.bptt,
        "device_bytes": torch.cuda.max_memory_allocated() if options.device.type == "cuda" else 0,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
