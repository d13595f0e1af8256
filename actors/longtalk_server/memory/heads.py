"""The tracker's trained part: five small networks over the signals of a scene."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.float32]
"""A row of signals for each thing that is scored."""

Task = Literal["turns", "next", "referent", "shift", "gate"]
TASKS: tuple[Task, ...] = get_args(Task)


class Head(NamedTuple):
    """One hidden layer beside a linear path. It gives each row a logit."""

    hidden: Table  # [signals, units]
    hidden_bias: Table  # [units]
    output: Table  # [units]
    direct: Table  # [signals]
    bias: Table  # [1]

    def logits(self, table: Table) -> Table:
        units = np.maximum(table @ self.hidden + self.hidden_bias, 0)
        logits: Table = units @ self.output + table @ self.direct + self.bias
        return logits

    def choose(self, table: Table) -> Table:
        """For each row, the probability that it is the one."""
        logits = self.logits(table)
        odds: Table = np.exp(logits - logits.max())
        return odds / np.float32(odds.sum())

    def chance(self, table: Table) -> float:
        """The probability of a yes, for a table of one row."""
        return float(1 + np.tanh(self.logits(table)[0] / 2)) / 2


Heads = Mapping[Task, Head]
