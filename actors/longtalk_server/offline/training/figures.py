"""How well a head does on examples."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from longtalk_server.memory.focus.heads import Head
from longtalk_server.offline.training.examples import Example
from longtalk_server.offline.training.fit import YES_OR_NO


def quality(head: Head, examples: Sequence[Example]) -> float:
    """From 0 to 1: the share of right first choices, or for a yes or no, one less the Brier score."""
    if examples[0].task in YES_OR_NO:
        return 1 - float(np.mean((chances(head, examples) - answers(examples)) ** 2))
    return float(np.mean([example.right[head.logits(example.table).argmax()] for example in examples]))


def chances(head: Head, examples: Sequence[Example]) -> NDArray[np.float64]:
    return np.array([head.chance(example.table) for example in examples])


def answers(examples: Sequence[Example]) -> NDArray[np.bool_]:
    return np.array([example.right[0] for example in examples])
