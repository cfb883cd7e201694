"""The default recipe of PyTorch's word language model example, in plain PyTorch.

Two untied layers of 200, dropout 0.2, SGD at 20 (divided by 4 when validation does not
improve), clip 0.25, batch 20, windows of 35. Prints one JSON object an epoch.
"""

import argparse
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

State = tuple[Tensor, Tensor]


class PlainLSTM(nn.Module):
    def __init__(self, words: int, size: int = 200, layers: int = 2, dropout: float = 0.2) -> None:
        super().__init__()
        self.drop = nn.Dropout(dropout)
        self.encoder = nn.Embedding(words, size)
        self.rnn = nn.LSTM(size, size, layers, dropout=dropout if layers > 1 else 0.0)
        self.decoder = nn.Linear(size, words)
        nn.init.uniform_(self.encoder.weight, -0.1, 0.1)
        nn.init.uniform_(self.decoder.weight, -0.1, 0.1)
        nn.init.zeros_(self.decoder.bias)

    def forward(self, inputs: Tensor, state: State | None) -> tuple[Tensor, State]:
        hidden, next_state = self.rnn(self.drop(self.encoder(inputs)), state)
        return self.decoder(self.drop(hidden)).flatten(0, 1), next_state


def read_splits(folder: Path) -> tuple[dict[str, Tensor], int]:
    """Number the words by first appearance. Returns each split's ids and the count of words."""
    numbers: dict[str, int] = {}
    splits = {}
    for name in ("train", "valid", "test"):
        with open(folder / f"{name}.txt", encoding="utf-8") as lines:
            words = (word for line in lines for word in [*line.split(), "<eos>"])
            splits[name] = torch.tensor([numbers.setdefault(word, len(numbers)) for word in words])
    return splits, len(numbers)


def windows(ids: Tensor, batch: int, length: int) -> Iterator[tuple[Tensor, Tensor]]:
    columns = ids[: len(ids) // batch * batch].view(batch, -1).t().contiguous()
    for start in range(0, len(columns) - 1, length):
        window = columns[start : start + length + 1]
        yield window[:-1], window[1:].flatten()


@torch.no_grad()
def mean_loss(model: PlainLSTM, ids: Tensor) -> float:
    model.eval()
    total, count, state = 0.0, 0, None
    for inputs, targets in windows(ids, 10, 35):
        logits, state = model(inputs, state)
        total += nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        count += len(targets)
    return total / count


def train_epoch(
    model: PlainLSTM, ids: Tensor, rate: float, most_steps: int | None
) -> tuple[int, float]:
    """Returns the steps taken, and a step's mean seconds once the first has warmed things up."""
    model.train()
    steps, state, warm_at = 0, None, 0.0
    for inputs, targets in windows(ids, 20, 35):
        model.zero_grad()
        logits, (h, c) = model(inputs, state)
        state = (h.detach(), c.detach())
        nn.functional.cross_entropy(logits, targets).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        with torch.no_grad():
            for parameter in model.parameters():
                assert parameter.grad is not None
                parameter.add_(parameter.grad, alpha=-rate)
        steps += 1
        if steps == 1:
            warm_at = now(ids.device)
        if steps == most_steps:
            break
    return steps, (now(ids.device) - warm_at) / max(steps - 1, 1)


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--steps", type=int, help="cut each epoch short, to time a step")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--save", type=Path, help="write the state dict here after each epoch")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(1111)

    splits, words = read_splits(options.data)
    train, valid = splits["train"].to(options.device), splits["valid"].to(options.device)
    model = PlainLSTM(words).to(options.device)
    rate, best = 20.0, math.inf
    for epoch in range(1, options.epochs + 1):
        started = time.perf_counter()
        steps, step_seconds = train_epoch(model, train, rate, options.steps)
        trained = time.perf_counter()
        loss = mean_loss(model, valid)
        record = {
            "epoch": epoch,
            "steps": steps,
            "perplexity": math.exp(loss),
            "step_seconds": step_seconds,
            "train_seconds": trained - started,
            "valid_seconds": time.perf_counter() - trained,
        }
        print(json.dumps(record), flush=True)
        if options.save:
            torch.save(model.state_dict(), options.save)
        if loss < best:
            best = loss
        else:
            rate /= 4


if __name__ == "__main__":
    main()
