"""How well a head does on examples."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from longtalk_server.memory.heads import Head
from longtalk_server.training.examples import Example
from longtalk_server.training.fit import YES_OR_NO

Flags = NDArray[np.bool_]
Numbers = NDArray[np.float64]


def quality(head: Head, examples: Sequence[Example]) -> float:
    """From 0 to 1: the share of right first choices, or for a yes or no, one less the Brier score."""
    if examples[0].task in YES_OR_NO:
        return 1 - float(np.mean((chances(head, examples) - answers(examples)) ** 2))
    return float(np.mean([example.right[head.logits(example.table).argmax()] for example in examples]))


def chances(head: Head, examples: Sequence[Example]) -> Numbers:
    return np.array([head.chance(example.table) for example in examples])


def answers(examples: Sequence[Example]) -> Flags:
    return np.array([example.right[0] for example in examples])


def f1(said: Flags, right: Flags) -> float:
    return 2 * int((said & right).sum()) / max(int(said.sum() + right.sum()), 1)


def best_threshold(scores: Numbers, right: Flags) -> float:
    """The score from which to say yes, for the highest F1."""
    return float(max(np.unique(scores), key=lambda threshold: f1(scores >= threshold, right)))


def calibration_error(stated: Numbers, right: Flags) -> float:
    """The mean gap between stated and observed frequency, over ten bins."""
    bins = np.minimum(stated * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, stated - right)).sum() / len(stated))
