"""The tracker's heads: five small trained networks over the features of a discourse."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

Features = NDArray[np.float32]
"""A row of features for each thing that is scored."""

HeadName = Literal["turns", "next", "referent", "shift", "gate"]
HEAD_NAMES: tuple[HeadName, ...] = get_args(HeadName)


class Head(NamedTuple):
    """One hidden layer beside a linear path. It gives each row a logit."""

    hidden: Features  # [features, units]
    hidden_bias: Features  # [units]
    output: Features  # [units]
    direct: Features  # [features]
    bias: Features  # [1]

    def logits(self, table: Features) -> Features:
        units = np.maximum(table @ self.hidden + self.hidden_bias, 0)
        logits: Features = units @ self.output + table @ self.direct + self.bias
        return logits

    def choose(self, table: Features) -> Features:
        """Returns a softmax over the rows: for each, the probability that it is the right one."""
        logits = self.logits(table)
        odds: Features = np.exp(logits - logits.max())
        return odds / np.float32(odds.sum())

    def chance(self, table: Features) -> float:
        """The probability of a yes, for a table of one row."""
        return float(1 + np.tanh(self.logits(table)[0] / 2)) / 2


Heads = Mapping[HeadName, Head]
