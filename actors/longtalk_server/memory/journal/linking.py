"""Finds the earlier sentence that a new one bears on, by meaning, shared words and nearness.

A linear model scores each candidate against the choice of none. `python -m longtalk_server.training links`
fits its weights.
"""

import math
import re
from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

import numpy as np

from longtalk_server.domain.readings import CHANGES, Statement
from longtalk_server.domain.vectors import Vectors
from longtalk_server.text.quantities import QUANTITY, figures, unit
from longtalk_server.text.terms import is_character, terms

WEIGHTS = {  # For a revision or a withdrawal; and for any other sentence that lasts.
    "candidate": (-5.26, -2.92),
    "meaning": (12.25, 8.66),
    "words": (5.81, 2.57),
    "unit": (-0.45, 1.42),
    "figure": (1.58, -0.37),
    "lasts": (2.15, -2.92),
    "just_said": (-0.86, -1.4),
    "same_message": (-0.76, -3.3),
    "passed_over": (-0.94, -0.97),
    "elliptical": (1.38, -0.91),
    "coincides": (-6.46, 0.0),
}
CLOSEST = 8
NEWEST = 3
"""The candidates are the closest sentences in meaning, the newest, and the newest that last."""
FAR = 8
"""Past this many sentences that last, or in another session, a candidate gets no further away."""

_SAME_PERSON = {"child", "son"}, {"child", "daughter"}
_WORD = re.compile(r"[a-z]+|\w\w")
_VALUE = re.compile(r"\d+|(?:mon|tues|wednes|thurs|fri|satur|sun)day|[周期][一二三四五六日]")
_MATRIX = np.array(list(WEIGHTS.values()), np.float32).T


@dataclass(frozen=True, slots=True)
class _Wording:
    statement: Statement
    words: frozenset[str]
    units: frozenset[str]
    figures: frozenset[str]

    @classmethod
    def of(cls, statement: Statement) -> Self:
        text = statement.text
        words = frozenset(term for term in terms(text) if not is_character(term))
        return cls(statement, words, frozenset(map(unit, QUANTITY.findall(text))), frozenset(figures(text)))


class Linker:
    """Holds sentences in the order of the log, and names each by its place in that order."""

    def __init__(self) -> None:
        self._statements: list[Statement] = []
        self._lasting: list[int] = []
        self._topics: Vectors = np.zeros((0, 0), np.float32)

    def add(self, statement: Statement) -> None:
        topic, at = topic_of(statement), len(self._statements)
        if at == len(self._topics):
            self._topics = np.resize(self._topics, (at + at // 2 + 16, len(topic)))
        self._topics[at] = topic
        self._statements.append(statement)
        self._lasting += [at] * statement.lasts

    def truncate(self, count: int) -> None:
        del self._statements[count:], self._lasting[bisect_left(self._lasting, count) :]

    def chances(self, statement: Statement) -> dict[int, float]:
        """Returns the probability that the statement bears on each candidate. The rest goes to none."""
        places, features = self.candidates(statement)
        odds = np.exp(features @ _MATRIX[int(statement.act not in CHANGES)])
        return dict(zip(places, (odds / (1 + odds.sum())).tolist(), strict=True))

    def candidates(self, statement: Statement) -> tuple[list[int], Vectors]:
        """Returns the places of the likeliest sentences, and a row of features for each."""
        count, new = len(self._statements), _Wording.of(statement)
        cosines = self._topics[:count] @ topic_of(statement) if count else np.zeros(0)
        closest = np.argpartition(-cosines, CLOSEST)[:CLOSEST].tolist() if count > CLOSEST else range(count)
        places = sorted({*closest, *range(max(count - NEWEST, 0), count), *self._lasting[-NEWEST:]})
        places = [at for at in places if _may_bear_on(statement, self._statements[at])]
        rows = [self._features(new, at, float(cosines[at])) for at in places]
        return places, np.array(rows, np.float32).reshape(-1, len(WEIGHTS))

    def _features(self, new: _Wording, at: int, cosine: float) -> list[float]:
        old = _Wording.of(self._statements[at])
        distance: float = new.statement.span.seq - old.statement.span.seq
        passed_over = min(len(self._lasting) - bisect_left(self._lasting, at + 1), FAR)
        if new.statement.session != old.statement.session:
            distance, passed_over = math.inf, FAR
        just_said = not passed_over and 0 < distance <= 6
        features = {
            "candidate": 1,
            "meaning": cosine,
            "words": len(new.words & old.words) / (min(len(new.words), len(old.words)) + 1),
            "unit": bool(new.units & old.units),
            "figure": bool(new.figures & old.figures),
            "lasts": old.statement.lasts,
            "just_said": just_said,
            "same_message": not distance,
            "passed_over": math.log1p(passed_over),
            "elliptical": just_said / math.sqrt(len(new.words) + 1),
            "coincides": _coincide(new, old),
        }
        return [features[name] for name in WEIGHTS]


def _coincide(new: _Wording, old: _Wording) -> bool:
    """Whether a revision shares nothing with a sentence but the day or number that it changes to."""
    ours, theirs = (set(_VALUE.findall(each.statement.text.lower())) for each in (new, old))
    shared = {word for word in new.words & old.words if not _VALUE.search(word)}
    return new.statement.act == "revise" and bool(ours) and ours <= theirs and not shared


def topic_of(statement: Statement) -> Vectors:
    return np.frombuffer(statement.topic, np.int8).astype(np.float32) / np.float32(127)


def may_link(new: Statement, old: Statement) -> bool:
    """Whether the two can be about one thing: one speaker said both, and not of different people."""
    if len({each.speaker for each in (new, old) if each.by_user} - {"caller"}) > 1:
        return False
    if new.about == old.about == "named":
        return _first_word(new.text) in old.text.casefold() or _first_word(old.text) in new.text.casefold()
    people = {new.about, old.about} - {""}
    # A name may be that of anybody else.
    return len(people) < 2 or people in _SAME_PERSON or ("named" in people and "self" not in people)


def _first_word(text: str) -> str:
    return "".join(_WORD.findall(text.casefold())[:1])


def _may_bear_on(new: Statement, old: Statement) -> bool:
    """Only what the user asserted can be changed or said again."""
    if not may_link(new, old):
        return False
    if new.act in CHANGES:
        return not old.surely("paste", "ask", "refuse", "forget", "guess", "past")
    return old.lasts
