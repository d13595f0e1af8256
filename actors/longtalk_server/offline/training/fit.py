"""Fits one head.

A head that chooses is trained contrastively: what was referred to, against all else in the same
discourse. One that says yes or no is trained on log loss, which is what makes its answer a probability.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from longtalk_server.memory.focus.heads import Head, HeadName
from longtalk_server.offline.training.examples import Example

UNITS = 24
STEPS = 1_200
BATCH = 96
YES_OR_NO: tuple[HeadName, ...] = ("shift", "gate")
_PENALTY = 2e-3
"""The weight of the L2 penalty on the distance from zero, or from the head that is being adapted."""
_ADAPTING_EXAMPLES = 50
"""This many examples weigh about as much as the head that is being adapted."""


def fit(examples: Sequence[Example], start: Head | None = None, seed: int = 0) -> Head:
    """Trains a head from scratch, or adapts `start`. The fewer the examples, the less it moves."""
    yes_or_no = examples[0].task in YES_OR_NO
    examples = [example for example in examples if yes_or_no or example.right.any()]
    rows = torch.from_numpy(np.concatenate([example.table for example in examples]))
    mean, scale = rows.mean(0), rows.std(0, correction=0).clamp(min=0.2)
    tables = pad_sequence([(torch.from_numpy(e.table) - mean) / scale for e in examples], batch_first=True)
    right = pad_sequence([torch.from_numpy(e.right) for e in examples], batch_first=True)
    present = torch.arange(right.shape[1]) < torch.tensor([len(e.right) for e in examples])[:, None]
    # A large corpus must not drown out a small one.
    sizes = Counter(example.source for example in examples)
    shares = torch.tensor([sizes[example.source] ** -0.5 for example in examples])

    random = torch.Generator().manual_seed(seed)
    if start:
        anchor = _rescaled([torch.tensor(part) for part in start], -mean / scale, 1 / scale)
        weights = [part.clone() for part in anchor]
        penalty = _PENALTY + _ADAPTING_EXAMPLES / len(examples) / 10
    else:
        shapes = (len(mean), UNITS), (UNITS,), (UNITS,), (len(mean),), (1,)
        anchor = [torch.zeros(shape) for shape in shapes]
        weights, penalty = [0.1 * torch.randn(shape, generator=random) for shape in shapes], _PENALTY
    optimiser = torch.optim.Adam([part.requires_grad_() for part in weights], lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for _ in range(STEPS):
        batch = torch.multinomial(shares, BATCH, replacement=True, generator=random)
        logits = _logits(weights, tables[batch])  # [examples, rows]
        if yes_or_no:
            loss = binary_cross_entropy_with_logits(logits, right[batch].float())
        else:
            loss = (_log_mass(logits, present[batch]) - _log_mass(logits, right[batch])).mean()
        drift = sum((part - fixed).square().sum() for part, fixed in zip(weights[:-1], anchor, strict=False))
        optimiser.zero_grad()
        (loss + penalty * drift).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        schedule.step()
    return Head(*(part.detach().numpy() for part in _rescaled(weights, mean, scale)))


def _logits(weights: Sequence[Tensor], tables: Tensor) -> Tensor:
    hidden, hidden_bias, output, direct, bias = weights
    return (tables @ hidden + hidden_bias).relu() @ output + tables @ direct + bias


def _log_mass(logits: Tensor, among: Tensor) -> Tensor:
    return logits.masked_fill(~among, -torch.inf).logsumexp(1)


def _rescaled(weights: Sequence[Tensor], mean: Tensor, scale: Tensor) -> list[Tensor]:
    """Weights that make of x what the given ones make of (x - mean) / scale."""
    hidden, hidden_bias, output, direct, bias = weights
    hidden, direct = hidden / scale[:, None], direct / scale
    return [hidden, hidden_bias - mean @ hidden, output, direct, bias - mean @ direct]
