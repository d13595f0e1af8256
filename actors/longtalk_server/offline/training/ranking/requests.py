"""Fits the model that tells a request from a remark: a logistic regression on the cues of a sentence."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from longtalk_server.memory.search.requests import cues
from longtalk_server.offline.training.episodes import LabelledChat
from longtalk_server.offline.training.ranking.written import read_lines
from longtalk_server.text.terms import is_chinese

STEPS = 600
MIN_USES = 3
REPEATS = 4
"""The sentences that were written for this model count so many times."""
JOINED = 0.4
_PENALTY = 1.0
"""The weight of the L1 penalty, which leaves most cues without a weight."""

Wording = tuple[str, bool]


def labelled_sentences(episodes: Sequence[LabelledChat], written: Path | None = None) -> list[Wording]:
    """No sentence keeps a question mark, which would leave nothing to learn."""
    said = [
        (each.sentence.text, each.act in ("ask", "task"))
        for episode in episodes
        for each in episode
        if each.sentence.by_user and each.act not in ("forget", "rule")  # These two may be put either way.
    ]
    said += [(row[2:], row[0] == "+") for row in read_lines(written)] * REPEATS if written else []
    rng = random.Random(0)
    for chinese, comma in (False, ", "), (True, "，"):  # People often tell what happened before they ask.
        alike = [each for each in said if is_chinese(each[0]) == chinese]
        remarks = [text.rstrip(".。") for text, asks in alike if not asks]
        said += [(rng.choice(remarks) + comma + text, asks) for text, asks in alike if rng.random() < JOINED]
    return [(text.rstrip("?？"), asks) for text, asks in said]


def fit_requests(sentences: Sequence[Wording]) -> dict[str, float]:
    """Takes accelerated proximal gradient steps, each cue's scaled by how often it is used."""
    found = [cues(text) for text, _ in sentences]
    uses = Counter(cue for each in found for cue in each)
    numbers = {cue: at for at, cue in enumerate(sorted(cue for cue in uses if uses[cue] >= MIN_USES))}
    rows, columns = np.array(
        [(at, numbers[cue]) for at, each in enumerate(found) for cue in each if cue in numbers]
    ).T
    asks = np.array([label for _, label in sentences])
    # Requests are rare among these sentences, and count double.
    shares = np.where(asks, 2.0, 1.0)
    rates = 4 / np.bincount(columns, (shares * np.bincount(rows))[rows])
    weights = ahead = np.zeros(len(numbers))
    for step in range(STEPS):
        errors = shares * ((1 + np.tanh(np.bincount(rows, ahead[columns]) / 2)) / 2 - asks)
        moved = ahead - rates * np.bincount(columns, errors[rows])
        shrunk = np.sign(moved) * np.maximum(np.abs(moved) - rates * _PENALTY, 0)
        weights, ahead = shrunk, shrunk + step / (step + 3) * (shrunk - weights)
    return {cue: round(float(weights[at]), 2) for cue, at in numbers.items() if abs(weights[at]) >= 0.1}
