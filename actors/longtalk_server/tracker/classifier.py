"""The reader's classifier: from sentences' vectors to their acts, importance and topics."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from longtalk_server.domain.readings import ACTS, LASTING, Act
from longtalk_server.domain.vectors import Vectors, unit
from longtalk_server.tracker.context import Sentence, surroundings
from longtalk_server.tracker.models.files import SHIPPED_READER

SURE_RULE = 0.7
"""A sentence binds the assistant only from this probability. Below it, it can still be a fact."""
CLOSE = 0.5, 0.85
"""Between these probabilities that a sentence lasts, its context can tip the decision."""

_LASTING = np.array([act in LASTING for act in ACTS])
_NOT_BINDING = ACTS.index("fact"), ACTS.index("value")
_RULE = ACTS.index("rule")


class Classifier:
    def __init__(self, weights: Path = SHIPPED_READER) -> None:
        saved = load_file(weights).items()
        self._weights = {name: w.astype(np.float32) for name, w in saved if not name.startswith("encoder.")}

    def classify(self, sentences: Sequence[Sentence], vectors: Vectors) -> tuple[Vectors, Vectors, Vectors]:
        """Returns each sentence's probabilities of the acts, its importance, and its topic."""
        weights, (mix, flags) = self._weights, surroundings(sentences)
        scaled = vectors * vectors.shape[1] ** 0.5
        around = (mix @ (scaled @ weights["neighbours"])).transpose(1, 0, 2).reshape(len(sentences), -1)
        hidden = np.hstack([scaled, around, 3 * flags]) @ weights["hidden.weight"].T + weights["hidden.bias"]
        hidden *= (1 + np.tanh(0.7978846 * hidden * (1 + 0.044715 * hidden * hidden))) / 2  # GELU.
        outputs = hidden @ weights["output.weight"].T + weights["output.bias"]
        odds, importance = np.exp(outputs[:, :-1]), np.clip(outputs[:, -1] + 2, 1, 3)
        return odds / odds.sum(axis=1, keepdims=True), importance, unit(vectors @ weights["topic"])


def is_close(chances: Vectors) -> bool:
    """Whether any of these sentences only just lasts, or only just does not."""
    lasting = chances[:, _LASTING].sum(axis=1)
    return bool(((lasting >= CLOSE[0]) & (lasting < CLOSE[1])).any())


def decide(chances: Vectors) -> tuple[Act, float]:
    """Returns the act and its confidence. Whether a sentence lasts is decided before how it does."""
    lasting = float(chances[_LASTING].sum())
    if lasting < chances[~_LASTING].max():
        return ACTS[int(np.argmax(chances * ~_LASTING))], float(chances[~_LASTING].max())
    act = int(np.argmax(chances * _LASTING))
    if act == _RULE and chances[_RULE] < SURE_RULE:
        act = max(_NOT_BINDING, key=chances.__getitem__)
    return ACTS[act], lasting
