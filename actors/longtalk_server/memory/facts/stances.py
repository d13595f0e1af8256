"""The slot reader: tells whether a message sets a value, clears it, offers it or merely mentions it.

It is a small network over the wording around a candidate, and over what the dialogue has reached.
docs/slots.md is its model card.
"""

import zlib
from functools import cache
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from longtalk_server.memory.facts.wording import StanceFeatures

SHIPPED_STANCES = Path(__file__).with_name("stances.safetensors")

Stance = Literal["mentions", "sets", "clears", "offers", "asks", "misses"]
"""The last is for a stretch of free text that is no value, or not the whole of one."""
STANCES: tuple[Stance, ...] = get_args(Stance)


def feature_id(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def chances(features: StanceFeatures, *, is_free: bool) -> dict[Stance, float]:
    """A feature that training never saw has no say."""
    rows, weights = _network()
    known = {rows[each]: share for name, share in features.items() if (each := feature_id(name)) in rows}
    hidden = np.array(list(known.values())) @ weights["wording"][list(known)] + weights["hidden_bias"]
    logits = np.maximum(hidden, 0) @ weights["output"] + weights["output_bias"]
    odds = np.exp(logits - logits.max())
    odds[-1] *= is_free
    return dict(zip(STANCES, (odds / odds.sum()).tolist(), strict=True))


@cache
def _network() -> tuple[dict[int, int], dict[str, NDArray[np.float32]]]:
    weights = load_file(SHIPPED_STANCES)
    rows = {each: row for row, each in enumerate(weights.pop("features").tolist())}
    return rows, {name: each.astype(np.float32) for name, each in weights.items()}
