"""Times evaluation and its matrix products in turn, and prints the fastest time of each."""

import argparse
import json
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.baselines.example_recipe import now
from reinlm.data.corpus import encode, load_corpus
from reinlm.devices import tune_process
from reinlm.inference.evaluate import evaluate
from reinlm.model.lstm import LanguageModel
from reinlm.settings import Settings
from reinlm.training.starting_model import fresh_model

_ROUNDS = 3
_CPU_TOKENS = 20_480
# Rows and words of the output layer's product at a time. The bare side takes the fastest.
_TILINGS = [(1024, 512), (2048, 1 << 20)]


@torch.no_grad()
def bare_products(model: LanguageModel, tokens: int, rows: int, words: int) -> None:
    """The LSTM's two products and the output layer's, on whole blocks and into reused memory."""
    matrices = [w for w in model.layers.parameters() if w.ndim == 2]
    matrices += model.embedding.split(words)
    hidden = torch.randn_like(model.embedding[:rows])
    room = hidden.new_empty(rows * max(map(len, matrices)))
    for start in range(0, tokens, rows):
        block = hidden[: tokens - start]
        for matrix in matrices:
            out = room[: len(block) * len(matrix)].view(len(block), -1)
            torch.mm(block, matrix.t(), out=out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("size", type=int)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()
    tune_process(options.threads)

    settings = Settings(hidden_size=options.size)
    texts = load_corpus(options.data, settings.encoding)
    saved, text = fresh_model(settings, texts["train"]), texts["valid"]
    if options.device.type == "cpu":
        text = text.part(text.name, 0, _CPU_TOKENS)
    model, split = saved.build().to(options.device), encode(text, saved.vocabulary)

    def timed(work: Callable[[], object]) -> float:
        began = now(options.device)
        work()
        return now(options.device) - began

    ours, bare = [], []
    for _ in range(_ROUNDS):
        ours.append(timed(partial(evaluate, model, split, settings.eval_batch_size)))
        bare += [timed(partial(bare_products, model, len(split), *tile)) for tile in _TILINGS]
    print(json.dumps({"tokens": len(split), "evaluation": min(ours), "products": min(bare)}))


if __name__ == "__main__":
    main()
