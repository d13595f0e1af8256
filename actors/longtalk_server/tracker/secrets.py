"""The screener's head for secrets that only their setting gives away, as in "the shed opens with 3094".

It takes the reader's states, which every sentence of a user's has. So it needs no pass of its own, and the
skimmer cannot keep a sentence from it. offline/secrets.py computes the same in torch.
"""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from longtalk_server.domain.vectors import Vectors
from longtalk_server.tracker.models.files import SHIPPED_SECRETS

SECRET = 0.95
"""The probability from which a sentence is a secret. It is high, since a false one is a lost fact."""


class SecretsHead:
    def __init__(self, weights: Path = SHIPPED_SECRETS) -> None:
        self._weights = {name: each.astype(np.float32) for name, each in load_file(weights).items()}

    def logit(self, states: Vectors) -> float:
        """`states` has a row for each token of one sentence."""
        weights = self._weights
        cues = np.maximum(weights["cues.weight"] @ states.T + weights["cues.bias"][:, None], 0)
        whole = np.concatenate([cues.max(axis=1), cues.mean(axis=1)])
        return float((weights["secret.weight"] @ whole + weights["secret.bias"])[0])

    def finds_one(self, states: Vectors) -> bool:
        return bool(self.logit(states) >= np.log(SECRET / (1 - SECRET)))
