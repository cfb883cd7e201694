"""REINFORCE + LM as the original script takes it: one token at a time, every step in the graph."""

import torch
from torch import Tensor, nn

from benchmarks.baselines.example_recipe import PlainLSTM


def stepwise_loss(
    model: PlainLSTM,
    inputs: Tensor,
    targets: Tensor,
    noise: Tensor,
    alpha: float = 0.1,
    sigma: float = 0.01,
    gamma: float = 1.0,
) -> Tensor:
    """The `original` estimator for one layer. inputs, targets: (T, B); noise: (T, B, 2H)."""
    state = torch.zeros_like(noise[:1])
    costs, log_probs = [], []
    for words, next_words, eps in zip(inputs, targets, noise, strict=True):
        h, c = (part.contiguous() for part in state.chunk(2, dim=2))
        _, (mean_h, mean_c) = model.rnn(model.encoder(words[None]), (h, c))
        mean = torch.cat([mean_h, mean_c], dim=2)
        state = mean.detach() + sigma * eps
        log_probs.append(-(state - mean).square().sum(2)[0])
        with torch.no_grad():
            logits = model.decoder(mean_h[0])
            costs.append(nn.functional.cross_entropy(logits, next_words, reduction="none"))

    returns = [costs[-1]]
    for cost in reversed(costs[:-1]):
        returns.append(cost + gamma * returns[-1])
    reinforce = (torch.stack(returns[::-1]) * torch.stack(log_probs)).mean()
    clean = nn.functional.cross_entropy(model(inputs, None)[0], targets.flatten())
    return alpha * reinforce + (1 - alpha) * clean
