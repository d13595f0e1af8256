"""Chooses the next token of every stream in a batch, waiting for the device only once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from longtalk_server.decode.api import Sampling

_GREEDY_BELOW = 1e-4


@dataclass(frozen=True, slots=True)
class Choice:
    token: int
    entropy: float
    """Of the model's own distribution, in nats."""
    end_logprob: float
    """How likely the model was to end the reply here."""


def choose(logits: Tensor, draws: Sequence[tuple[Sampling, float]], end_ids: Tensor) -> list[Choice]:
    """Picks a token for each row of logits [rows, vocabulary].

    A row comes with its own draw from [0, 1), so a seeded reply does not depend on its batch.
    """
    logprobs = logits.log_softmax(-1)
    entropy = torch.special.entr(logprobs.exp()).sum(-1)
    ending = logprobs[:, end_ids].logsumexp(-1)
    tokens = torch.stack([_pick(row, *draw) for row, draw in zip(logprobs, draws, strict=True)])
    rows = torch.stack([tokens.float(), entropy, ending], dim=1).tolist()
    return [Choice(int(token), nats, end) for token, nats, end in rows]


def _pick(logprobs: Tensor, sampling: Sampling, draw: float) -> Tensor:
    if sampling.temperature < _GREEDY_BELOW:
        return logprobs.argmax()
    weights = (logprobs / sampling.temperature).softmax(-1)
    if sampling.top_p >= 1:
        return _invert(weights, draw)
    weights, tokens = weights.sort(descending=True)
    likelier = weights.cumsum(-1) - weights
    place = _invert(weights * (likelier <= sampling.top_p), draw)
    return tokens.gather(0, place[None])[0]


def _invert(weights: Tensor, draw: float) -> Tensor:
    """The place at which the running sum first reaches its share. A weight of zero is never it."""
    sums = weights.cumsum(-1)
    return torch.searchsorted(sums, sums[-1] * (1 - draw)).clamp(max=len(sums) - 1)
