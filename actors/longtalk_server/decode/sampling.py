"""Chooses the next token of every stream in a batch, waiting for the device only once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from longtalk_server.contracts.decode import Sampling

_GREEDY_BELOW = 1e-4
_LIKELIEST = 256
_LOGIT_FLOOR = -80
"""A logit so far below the highest has no weight. Without this floor, minus infinity would give NaN."""
_SPLITMIX = tuple(n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
"""The constants of SplitMix64 (Steele et al. 2014), as signed integers."""


@dataclass(frozen=True, slots=True)
class Choice:
    token: int
    entropy: float
    """The entropy of the model's distribution before any temperature, in nats."""
    end_logprob: float
    """How likely the model was to end the reply here."""


def choose(logits: Tensor, draws: Sequence[tuple[Sampling, int]], end_ids: Tensor) -> list[Choice]:
    """Picks a token for each row of logits [rows, vocabulary].

    A row comes with a seed of its own, so a seeded reply does not depend on its batch.
    """
    tokens, entropy, log_total = (_summarise_on_cpu if logits.is_cpu else _summarise)(logits)
    ending = logits[:, end_ids].logsumexp(-1) - log_total
    if drawn := [row for row, (sampling, _) in enumerate(draws) if sampling.temperature >= _GREEDY_BELOW]:
        tokens[drawn] = _draw(logits[drawn].log_softmax(-1), [draws[row] for row in drawn])
    rows = torch.stack([tokens.float(), entropy, ending], dim=1).tolist()
    return [Choice(int(token), nats, end) for token, nats, end in rows]


def _summarise(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each row's likeliest token, its entropy, and the logarithm of its softmax's denominator."""
    logprobs = logits.log_softmax(-1)
    return logits.argmax(-1), -logprobs.exp().mul_(logprobs).nansum(-1), logits.logsumexp(-1)


def _summarise_on_cpu(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Computes `_summarise` row by row, which stays in the CPU's cache and takes a quarter of the time."""
    rows = []
    for row in logits.numpy():
        shifted = np.maximum(row - row[token := row.argmax()], _LOGIT_FLOOR)
        total = (weights := np.exp(shifted)).sum()
        rows.append(
            (token, np.log(total) - np.einsum("i,i", weights, shifted) / total, np.log(total) + row[token])
        )
    tokens, entropy, log_total = torch.tensor(rows, dtype=torch.float32).T
    return tokens.long(), entropy, log_total


def _draw(logprobs: Tensor, draws: Sequence[tuple[Sampling, int]]) -> Tensor:
    temperatures, top_ps = logprobs.new_tensor([(s.temperature, s.top_p) for s, _ in draws]).chunk(2, dim=1)
    weights = (logprobs / temperatures).softmax(-1)
    if any(sampling.top_p < 1 for sampling, _ in draws):
        weights *= weights >= _least_kept(weights, top_ps)
    # A race of exponential clocks. Unlike a search of the running sum, its winner is rarely changed
    # by the rounding that differs from batch to batch.
    seeds = torch.tensor([seed for _, seed in draws], device=weights.device)
    return (weights / _uniform(seeds, weights.shape[1]).log_().neg_()).max(-1).indices


def _least_kept(weights: Tensor, top_ps: Tensor) -> Tensor:
    """Returns the weight of the last token of each row's nucleus. A CPU sorts all tokens only if it must."""
    ranked = weights.topk(min(_LIKELIEST, weights.shape[1])).values if weights.is_cpu else None
    if ranked is None or bool(((ranked.cumsum(-1)[:, -1:] < top_ps) & (top_ps < 1)).any()):
        ranked = weights.sort(descending=True).values
    last = (ranked.cumsum(-1) < top_ps).sum(-1, keepdim=True).clamp_(max=ranked.shape[1] - 1)
    return ranked.gather(1, last) * (top_ps < 1)


def _uniform(seeds: Tensor, count: int) -> Tensor:
    """Returns so many numbers between 0 and 1 for each seed. torch's generators cannot seed rows apart."""
    state = seeds[:, None] + torch.arange(count, device=seeds.device) * _SPLITMIX[0]
    for factor in _SPLITMIX[1:]:
        state ^= (state >> 32).bitwise_and_(0xFFFFFFFF)
        state *= factor
    return state.bitwise_right_shift_(41).bitwise_and_(0x7FFFFF).float().add_(0.5).div_(2**23)
