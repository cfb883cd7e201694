"""The language model: embeddings, LSTM layers and an output layer."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from reinlm.data.noise import Noise
from reinlm.data.word_sample import WordSample

_ROW_LENGTH = 1.8


@dataclass(frozen=True)
class Architecture:
    vocab_size: int
    embedding_size: int
    hidden_size: int
    layers: int
    tied: bool
    # Tied embeddings are small, as the output layer wants them; the LSTM wants larger inputs.
    input_scale: float


@dataclass(frozen=True)
class Rows:
    """Copies of the sampled words' rows of each table. They take the gradient in its place."""

    sample: WordSample
    tables: dict[str, Tensor]


@dataclass(frozen=True)
class Lexicon:
    """The weights of the words that a pass can read and predict: all of them, or a sample."""

    embedding: Tensor  # (U, E)
    output: Tensor  # (U, H)
    bias: Tensor  # (U,)


class LanguageModel(nn.Module):
    """Its state is one tensor, (B, 2 * layers * H): h, then c, of each layer in turn."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        words, size = architecture.vocab_size, architecture.hidden_size
        self.embedding = nn.Parameter(torch.empty(words, architecture.embedding_size))
        self.output = None if architecture.tied else nn.Parameter(torch.empty(words, size))
        self.bias = nn.Parameter(torch.zeros(words))
        # One module a layer, so that the dropout between layers is ours to share and to repeat.
        self._input_sizes = [architecture.embedding_size] + [size] * (architecture.layers - 1)
        self.layers = nn.ModuleList(nn.LSTM(inputs, size) for inputs in self._input_sizes)

    @classmethod
    def fresh(
        cls, architecture: Architecture, counts: Tensor, vectors: Tensor, seed: int
    ) -> "LanguageModel":
        """An untrained model: its bias from the words' counts, its tables from their vectors."""
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            model = cls(architecture)
            for table in model.tables().values():
                # The noise tells apart words whose vectors are the same.
                table.normal_(std=0.3).add_(vectors).mul_(_ROW_LENGTH / table.shape[1] ** 0.5)
            smoothed = counts + 0.5
            model.bias.copy_((smoothed / smoothed.sum()).log())
        return model

    @classmethod
    def restored(cls, architecture: Architecture, weights: dict[str, Tensor]) -> "LanguageModel":
        model = cls(architecture)
        model.load_state_dict(weights)
        return model

    def tables(self) -> dict[str, nn.Parameter]:
        """The matrices with one row a word."""
        if self.output is None:
            return {"embedding": self.embedding}
        return {"embedding": self.embedding, "output": self.output}

    def gather_rows(self, sample: WordSample) -> Rows:
        copies = {
            name: table.detach().index_select(0, sample.words).requires_grad_()
            for name, table in self.tables().items()
        }
        return Rows(sample, copies)

    def lexicon(self, rows: Rows | None = None) -> Lexicon:
        tables = rows.tables if rows else self.tables()
        bias: Tensor = self.bias
        if rows:
            bias = bias.index_select(0, rows.sample.words) - rows.sample.log_chance
        return Lexicon(tables["embedding"], tables.get("output", tables["embedding"]), bias)

    def zero_state(self, batch_size: int) -> Tensor:
        return self.bias.new_zeros(batch_size, 2 * len(self.layers) * self.architecture.hidden_size)

    def layer_states(self, state: Tensor) -> list[tuple[Tensor, Tensor]]:
        parts = [part.contiguous() for part in state.split(self.architecture.hidden_size, dim=1)]
        return list(zip(parts[::2], parts[1::2], strict=True))

    def dropout_masks(self, noise: Noise, steps: int, rate: float) -> list[Tensor]:
        """One for each layer's input and one for the last layer's output; none at rate 0."""
        sizes = [*self._input_sizes, self.architecture.hidden_size] if rate else []
        return [noise.dropout_mask(f"dropout {i}", steps, n, rate) for i, n in enumerate(sizes)]

    def embed(self, inputs: Tensor, lexicon: Lexicon) -> Tensor:
        return nn.functional.embedding(inputs, lexicon.embedding) * self.architecture.input_scale

    def forward(
        self, embedded: Tensor, state: Tensor, masks: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor]:
        """(T, B, E) -> the output layer's input, (T, B, H), and the next state."""
        hidden, next_state = dropped(embedded, masks, 0), []
        # The CPU's LSTM kernel crashes under autocast on processors without AVX-512.
        with torch.autocast("cpu", enabled=False) if state.is_cpu else nullcontext():
            for index, (h, c) in enumerate(self.layer_states(state)):
                hidden, (h, c) = self.layers[index](hidden, (h[None], c[None]))
                hidden = dropped(hidden, masks, index + 1)
                next_state += [h[0], c[0]]
        return hidden, torch.cat(next_state, dim=1).to(state.dtype)


def dropped(values: Tensor, masks: Sequence[Tensor], place: int) -> Tensor:
    return values * masks[place] if masks else values
