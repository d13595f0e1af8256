"""Chooses the next token of every stream in a batch, waiting for the device only once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from longtalk_server.contracts.decode import Sampling

_GREEDY_BELOW = 1e-4


@dataclass(frozen=True, slots=True)
class Choice:
    token: int
    entropy: float
    """Of the model's own distribution, in nats."""
    end_logprob: float
    """How likely the model was to end the reply here."""


def choose(logits: Tensor, draws: Sequence[tuple[Sampling, int]], end_ids: Tensor) -> list[Choice]:
    """Picks a token for each row of logits [rows, vocabulary].

    A row comes with a seed of its own, so a seeded reply does not depend on its batch.
    """
    logprobs = logits.log_softmax(-1)
    entropy = torch.special.entr(logprobs.exp()).sum(-1)
    ending = logprobs[:, end_ids].logsumexp(-1)
    tokens = torch.stack([_pick(row, *draw) for row, draw in zip(logprobs, draws, strict=True)])
    rows = torch.stack([tokens.float(), entropy, ending], dim=1).tolist()
    return [Choice(int(token), nats, end) for token, nats, end in rows]


def _pick(logprobs: Tensor, sampling: Sampling, seed: int) -> Tensor:
    if sampling.temperature < _GREEDY_BELOW:
        return logprobs.argmax()
    weights = (logprobs / sampling.temperature).softmax(-1)
    if sampling.top_p < 1:
        ranked, tokens = weights.sort(descending=True)
        likelier = ranked.cumsum(-1) - ranked
        weights.scatter_(0, tokens, ranked * (likelier <= sampling.top_p))
    # A race of exponential clocks. Unlike a search of the running sum, its winner is rarely changed
    # by the rounding that differs from batch to batch.
    generator = torch.Generator(weights.device).manual_seed(seed)
    clocks = torch.empty_like(weights).exponential_(generator=generator)
    return (weights / clocks.clamp_(min=1e-20)).argmax()
