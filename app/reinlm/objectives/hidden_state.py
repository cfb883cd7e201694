"""REINFORCE over hidden states, plus LM. The formulas are in docs/method.md."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from reinlm.data.noise import Noise
from reinlm.model.lstm import LanguageModel, dropped
from reinlm.model.output import cross_entropy, token_losses
from reinlm.objectives.base import Batch, Objective, Outcome
from reinlm.objectives.cuda_graph import Replayed


class HiddenStateReinforce(Objective):
    def __init__(
        self,
        model: LanguageModel,
        *,
        dropout: float,
        estimator: str,
        alpha: float,
        sigma: float,
        gamma: float,
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__(model)
        self.dropout, self.estimator = dropout, estimator
        self.alpha, self.sigma, self.gamma = alpha, sigma, gamma
        self._rollout = Replayed(rollout) if cuda_graphs else rollout

    def forward(self, batch: Batch, state: Tensor) -> Outcome:
        # Both passes share the masks and the sampled words, or those would swamp their difference.
        lexicon = self.model.lexicon(batch.rows)
        masks = self.model.dropout_masks(batch.noise, len(batch.inputs), self.dropout)
        embedded = self.model.embed(batch.inputs, lexicon)

        hidden, next_state = self.model(embedded, state, masks)
        lm, clean_costs = cross_entropy(hidden, batch.targets, lexicon)

        noisy_hidden, log_probs = self._noisy_pass(embedded, state, masks, batch.noise)
        if self.estimator == "pathwise":
            reinforce, _ = cross_entropy(noisy_hidden, batch.targets, lexicon)
        else:
            costs = token_losses(noisy_hidden, batch.targets, lexicon)
            if self.estimator == "original":
                returns = costs + later_costs(costs, self.gamma)
            else:
                returns = later_costs(costs - clean_costs, self.gamma)
            reinforce = (returns * log_probs).mean()

        loss = self.alpha * reinforce + (1 - self.alpha) * lm
        return Outcome(loss, next_state, {"lm": lm, "reinforce": reinforce})

    def _noisy_pass(
        self, embedded: Tensor, state: Tensor, masks: Sequence[Tensor], noise: Noise
    ) -> tuple[Tensor, Tensor]:
        """The last layer's mean h, (T, B, H), and the samples' log-probabilities, (T, B).

        No layer reads the one above it, so each is rolled out over the whole window in turn.
        """
        hidden, log_probs = dropped(embedded, masks, 0), state.new_zeros(embedded.shape[:2])
        for index, (h, c) in enumerate(self.model.layer_states(state)):
            w_ih, w_hh, b_ih, b_hh = cast(list[Tensor], list(self.model.layers[index].parameters()))
            from_inputs = nn.functional.linear(hidden, w_ih, b_ih + b_hh).to(state.dtype)
            kicks = self.sigma * noise.normal(f"state {index}", len(hidden), 2 * h.shape[1])
            kick_h, kick_c = kicks.to(state.dtype).chunk(2, dim=2)
            if self.estimator == "pathwise":
                mean_h, _ = rollout(from_inputs, w_hh, h, c, kick_h, kick_c)
            else:
                with torch.no_grad():
                    mean_h, mean_c = self._rollout(from_inputs, w_hh, h, c, kick_h, kick_c)
                    sample_h, sample_c = mean_h + kick_h, mean_c + kick_c
                    before_h = torch.cat([h[None], sample_h[:-1]])
                    before_c = torch.cat([c[None], sample_c[:-1]])
                # The samples carry no gradient, so one batched cell call gives every mean a graph.
                gates = from_inputs.flatten(0, 1).addmm(before_h.flatten(0, 1), w_hh.t())
                mean_h, mean_c = cell(gates.view_as(from_inputs).to(state.dtype), before_c)
                log_probs = log_probs + _log_prob(mean_h, kick_h) + _log_prob(mean_c, kick_c)
            hidden = dropped(mean_h, masks, index + 1)
        return hidden, log_probs


def _log_prob(mean: Tensor, kick: Tensor) -> Tensor:
    """-|s - mu|^2 for s = mu + kick held fixed, in an order that keeps a small kick's digits."""
    return -(kick + (mean.detach() - mean)).square().sum(2)


def cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """An LSTM's next h and c, from its gates before their activations."""
    enter, forget, candidate, leave = gates.chunk(4, dim=-1)
    c = torch.addcmul(forget.sigmoid() * c, enter.sigmoid(), candidate.tanh())
    return leave.sigmoid() * c.tanh(), c


def rollout(
    from_inputs: Tensor, w_hh: Tensor, h: Tensor, c: Tensor, kick_h: Tensor, kick_c: Tensor
) -> tuple[Tensor, Tensor]:
    """One layer's mean h and c, each (T, B, H), when every step reads the last one's sample."""
    means_h, means_c = [], []
    # Half precision would round away much of a small kick.
    with torch.autocast(h.device.type, enabled=False):
        recurrent = w_hh.t().contiguous()
        for gates, step_kick_h, step_kick_c in zip(from_inputs, kick_h, kick_c, strict=True):
            mean_h, mean_c = cell(torch.addmm(gates, h, recurrent), c)
            means_h.append(mean_h)
            means_c.append(mean_c)
            h, c = mean_h + step_kick_h, mean_c + step_kick_c
    return torch.stack(means_h), torch.stack(means_c)


def later_costs(costs: Tensor, gamma: float) -> Tensor:
    """sum over k > t of gamma^(k - t) * cost_k. (T, B) -> (T, B)."""
    # The state sampled at t is first read at t + 1, so it earns no credit for cost t.
    returns = gamma * nn.functional.pad(costs[1:], (0, 0, 0, 1))
    # Each pass doubles the horizon: log T operations where a loop would take T.
    horizon = 1
    while horizon < len(costs):
        returns[:-horizon] += gamma**horizon * returns[horizon:]
        horizon *= 2
    return returns
