"""Finds the earlier sentence that a new one bears on, by meaning, shared words and nearness.

A linear model scores each candidate against the choice of none. `python -m longtalk_server.training links`
fits its weights.
"""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from longtalk_server.domain.readings import CHANGES, Statement
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.text.quantities import IDENTIFIER, QUANTITY, figures, labels, unit
from longtalk_server.text.terms import content_words, is_character, terms

WEIGHTS = {  # For a revision or a withdrawal; and for any other sentence that lasts.
    "candidate": (-6.93, -3.69),
    "meaning": (13.81, 11.12),
    "words": (5.61, -0.27),
    "unit": (-0.64, 1.55),
    "figure": (-1.91, -2.51),
    "lasts": (2.02, -3.69),
    "just_said": (-0.94, -1.84),
    "same_message": (-2.39, -4.48),
    "passed_over": (-0.64, -0.84),
    "elliptical": (2.68, -2.74),
    "coincides": (-5.61, 0.0),
    "same_name": (1.51, 5.01),
    "figure_alone": (-4.86, -1.38),
    "repeats": (0.0, 4.5),
    "other_id": (-1.84, -0.79),
    "own_subject": (-1.96, 0.0),
}
CLOSEST = 8
NEWEST = 3
"""The candidates are the closest sentences in meaning, the newest, the newest that last, and the last
to give a value of the same name."""
FAR = 8
"""Past this many sentences that last, or in another session, a candidate gets no further away."""
ECHOED = 0.45
"""The share of their words that a passing remark and a fact must both hold, for it to come back to that."""
MOST_ECHOED_WORDS = 8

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
    keys: frozenset[str]

    @classmethod
    def of(cls, statement: Statement, values: Sequence[Fact]) -> Self:
        text = statement.text
        plain = (
            term for term in terms(IDENTIFIER.sub(" ", text)) if not (is_character(term) or term[0].isdigit())
        )
        words = frozenset({*plain, *_ids(text.casefold())})
        units = frozenset(map(unit, QUANTITY.findall(text)))
        return cls(statement, words, units, frozenset(figures(text)), frozenset(each.key for each in values))


class Linker:
    """Holds sentences in the order in which they were said, and names each by its place in that order."""

    def __init__(self) -> None:
        self._said: list[tuple[Statement, Sequence[Fact]]] = []
        self._lasting: list[int] = []
        self._by_key: dict[str, list[int]] = {}
        self._facts: dict[int, frozenset[str]] = {}
        """The words of each fact that a remark may come back to."""
        self._by_word: dict[str, list[int]] = {}
        self._topics: Vectors = np.zeros((0, 0), np.float32)

    def add(self, statement: Statement, values: Sequence[Fact] = ()) -> None:
        topic, at = topic_of(statement), len(self._said)
        if at == len(self._topics):
            self._topics = np.resize(self._topics, (at + at // 2 + 16, len(topic)))
        self._topics[at] = topic
        self._said.append((statement, values))
        if statement.lasts:
            self._lasting.append(at)
        for value in values:
            self._by_key.setdefault(value.key, []).append(at)
        if statement.by_user and statement.surely("fact", *CHANGES) and not statement.realm:
            self._facts[at] = content_words(statement.text)
            for word in self._facts[at]:
                self._by_word.setdefault(word, []).append(at)

    def truncate(self, count: int) -> None:
        for at, (_, values) in enumerate(self._said[count:], count):
            for value in values:
                self._by_key[value.key].pop()
            for word in self._facts.pop(at, ()):
                self._by_word[word].pop()
        del self._said[count:], self._lasting[bisect_left(self._lasting, count) :]

    def chances(self, statement: Statement, values: Sequence[Fact] = ()) -> dict[int, float]:
        """Returns the probability that the statement bears on each candidate. The rest goes to none."""
        places, features = self.candidates(statement, values)
        odds = np.exp(features @ _MATRIX[int(statement.act not in CHANGES)])
        return dict(zip(places, (odds / (1 + odds.sum())).tolist(), strict=True))

    def candidates(self, statement: Statement, values: Sequence[Fact] = ()) -> tuple[list[int], Vectors]:
        """Returns the places of the likeliest sentences, and a row of features for each."""
        count, new = len(self._said), _Wording.of(statement, values)
        named = (at for key in new.keys for at in self._by_key.get(key, ())[-1:])
        newest = *range(max(count - NEWEST, 0), count), *self._lasting[-NEWEST:]
        places = sorted({*closest(self._topics[:count], statement), *newest, *named})
        places = [at for at in places if _may_bear_on(statement, self._said[at][0])]
        rows = [self._features(new, at) for at in places]
        return places, np.array(rows, np.float32).reshape(-1, len(WEIGHTS))

    def echoed(self, aside: Statement) -> int | None:
        """Returns the fact that a passing remark comes back to, as "I'm vegan again" does to "I'm vegan".

        The reader takes many such remarks for small talk, and without one a prompt may hold its opposite.
        """
        if len(own := content_words(aside.text)) > MOST_ECHOED_WORDS:
            return None
        shared = Counter(chain.from_iterable(self._by_word.get(word, ()) for word in own))
        shares = ((2 * count / (len(own) + len(self._facts[at])), at) for at, count in shared.items())
        alike = [
            (share, at) for share, at in shares if share >= ECHOED and may_link(aside, self._said[at][0])
        ]
        near = closest(self._topics[: len(self._said)], aside) if alike else []  # It reads every topic.
        return max((each for each in alike if each[1] in near), default=(0, None))[1]

    def _features(self, new: _Wording, at: int) -> list[float]:
        old = _Wording.of(*self._said[at])
        distance: float = new.statement.span.seq - old.statement.span.seq
        passed_over = min(len(self._lasting) - bisect_left(self._lasting, at + 1), FAR)
        if new.statement.session != old.statement.session:
            distance, passed_over = math.inf, FAR
        just_said = not passed_over and 0 < distance <= 6
        shared = new.words & old.words
        features = {
            "candidate": 1,
            "meaning": float(self._topics[at] @ topic_of(new.statement)),
            "words": len(shared) / (min(len(new.words), len(old.words)) + 1),
            "unit": bool(new.units & old.units),
            "figure": bool(new.figures & old.figures),
            "lasts": old.statement.lasts,
            "just_said": just_said,
            "same_message": not distance,
            "passed_over": math.log1p(passed_over),
            "elliptical": just_said / math.sqrt(len(new.words) + 1),
            "coincides": _coincide(new, old),
            "same_name": bool(new.keys & old.keys),
            "figure_alone": bool(new.figures & old.figures) and not (shared or just_said),
            "repeats": (new.words, new.figures) == (old.words, old.figures),
            "other_id": not shared and all(_ids(each.statement.text) for each in (new, old)),
            "own_subject": just_said and bool(new.statement.about) and not shared,
        }
        return [features[name] for name in WEIGHTS]


def _coincide(new: _Wording, old: _Wording) -> bool:
    """Whether a revision shares nothing with a sentence but the day or number that it changes to."""
    ours, theirs = (set(_VALUE.findall(each.statement.text.lower())) for each in (new, old))
    shared = {word for word in new.words & old.words if not _VALUE.search(word)}
    return new.statement.act == "revise" and bool(ours) and ours <= theirs and not shared


def topic_of(statement: Statement) -> Vectors:
    return np.frombuffer(statement.topic, np.int8).astype(np.float32) / np.float32(127)


def closest(topics: Vectors, statement: Statement) -> list[int]:
    """Returns the rows that lie closest to the statement's topic."""
    if len(topics) <= CLOSEST:
        return list(range(len(topics)))
    return list(map(int, np.argpartition(-(topics @ topic_of(statement)), CLOSEST)[:CLOSEST]))


def subjects(statement: Statement, values: Sequence[Fact]) -> set[tuple[str, str]]:
    """Returns the kind and the name of each thing that the sentence is about, such as "run" and "7".

    What the sentence sets is not among them: neither a value, nor the last words of a revision.
    """
    text = statement.text
    named = labels(text) | {re.sub(r"\d+", "#", each.casefold()): each for each in _ids(text)}
    found = {("entity", value.entity.casefold()) for value in values if value.entity}
    for kind, name in named.items():
        is_last = statement.act == "revise" and not content_words(text.rpartition(name)[2])
        if not is_last and not any(name in value.value for value in values):
            found.add((kind, name.casefold()))
    return found


def may_link(new: Statement, old: Statement) -> bool:
    """Whether the two can be about one thing: one speaker said both, and not of different people.

    Nothing that is said in a scene bears on what is real, nor the reverse.
    """
    speakers = {each.speaker for each in (new, old) if each.by_user} - {"caller"}
    if len(speakers) > 1 or (new.realm == "fiction") != (old.realm == "fiction"):
        return False
    if new.about == old.about == "named":
        return _first_word(new.text) in old.text.casefold() or _first_word(old.text) in new.text.casefold()
    people = {new.about, old.about} - {""}
    # A name may be that of anybody else.
    return len(people) < 2 or people in _SAME_PERSON or ("named" in people and "self" not in people)


def _ids(text: str) -> list[str]:
    return [each for each in IDENTIFIER.findall(text) if each[0].isalpha()]


def _first_word(text: str) -> str:
    return "".join(_WORD.findall(text.casefold())[:1])


def _may_bear_on(new: Statement, old: Statement) -> bool:
    """Only what the user asserted can be changed or said again."""
    if not may_link(new, old):
        return False
    if new.act in CHANGES:
        return not old.surely("paste", "ask", "refuse", "forget", "guess", "past")
    return old.lasts
