"""Forecasts how many tokens a reply has left, from its progress and the model's uncertainty.

The link between the two differs by model and by audience, so it is learned while serving: a ridge
regression of the log of the tokens left, fitted to the replies that have ended.
"""

import math

import numpy as np

_FEATURES = 5
_PRIOR_TOKENS = 64
_RIDGE = 0.5
_MEMORY = 0.995  # About the last 200 replies count.
_RECENT = 0.2
_LEAST_LOGPROB = -30.0


class ReplyFeatures:
    """The features of one reply so far, with a row for each token."""

    def __init__(self) -> None:
        self.rows: list[tuple[float, ...]] = []
        self._mean_entropy = self._recent_entropy = 0.0
        self._nearest_end = _LEAST_LOGPROB

    def add(self, entropy: float, end_logprob: float) -> None:
        count = len(self.rows) + 1
        self._mean_entropy += (entropy - self._mean_entropy) / count
        self._recent_entropy += (entropy - self._recent_entropy) * max(_RECENT, 1 / count)
        self._nearest_end = max(self._nearest_end, end_logprob)
        self.rows.append(
            (1, math.log(count), self._mean_entropy, self._recent_entropy, self._nearest_end / 10)
        )


class Forecaster:
    def __init__(self) -> None:
        self._gram = np.zeros((_FEATURES, _FEATURES))
        self._moments = np.zeros(_FEATURES)
        self._weights = np.zeros(_FEATURES)

    def tokens_left(self, row: tuple[float, ...], at_most: int) -> int:
        """Returns the forecast for one row of `ReplyFeatures`."""
        log_ratio = min(float(self._weights @ row), 10.0)
        return min(round(_PRIOR_TOKENS * math.exp(log_ratio)), at_most)

    def learn(self, features: ReplyFeatures) -> None:
        """Refits to a reply that ran to its end. Every reply has the same weight, whatever its length."""
        rows = np.array(features.rows)  # [tokens, features]
        if not len(rows) or not np.isfinite(rows).all():
            return
        targets = np.log(np.arange(len(rows), 0, -1) / _PRIOR_TOKENS)
        self._gram = _MEMORY * self._gram + rows.T @ rows / len(rows)
        self._moments = _MEMORY * self._moments + rows.T @ targets / len(rows)
        self._weights = np.linalg.solve(self._gram + _RIDGE * np.eye(_FEATURES), self._moments)
