"""Ranks passages by a weighted sum of their features.

A score is a logit among the search's candidates: one more makes a passage e times as likely to be needed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.features import ExternalPassage, FeatureTable
from longtalk_server.memory.search.fitted import WEIGHTS, WEIGHTS_WITHOUT_VECTORS

SHORTLIST = 64
_EMPTY = 0.8
_PRIORS = frozenset({"told", "yours", "standing", "substance", "empty", "echo"})
"""The features that weigh a passage by its kind, whatever the query is about."""

Matches = tuple[tuple[str, float], ...]


@dataclass(frozen=True, slots=True)
class Candidate:
    passage: Passage
    score: float
    features: Mapping[str, float]
    """Those of meaning are there only if the search had vectors."""
    named: Matches = ()
    """Why it is quoted, if the message named it and no search found it."""

    @classmethod
    def of(cls, passage: Passage, features: Mapping[str, float]) -> Self:
        return cls(passage, round(sum(_parts(features).values()), 4), features)

    @property
    def is_empty(self) -> bool:
        """Whether the passage only asks or chats."""
        return self.features.get("empty", 0) >= _EMPTY

    @property
    def coverage(self) -> float:
        """The share of the query's terms, weighted by rarity, that the passage's message holds."""
        return self.features.get("message", 0)

    @property
    def relevance(self) -> float:
        """The part of the score that ties the passage to the query's subject."""
        return sum(added for name, added in _parts(self.features).items() if name not in _PRIORS)

    @property
    def matches(self) -> Matches:
        """The features that count most, with what each adds."""
        best = sorted(_parts(self.features).items(), key=lambda part: -part[1])[:3]
        return self.named or tuple((name, round(added, 2)) for name, added in best if added >= 0.005)


def _parts(features: Mapping[str, float]) -> dict[str, float]:
    weights = WEIGHTS if "meaning" in features else WEIGHTS_WITHOUT_VECTORS
    return {name: weights.get(name, 0) * value for name, value in features.items()}


def rank(
    tables: Sequence[FeatureTable], externals: Sequence[ExternalPassage], limit: int | None
) -> list[Candidate]:
    """Returns the best of the tables' rows and the external passages, best first.

    No weight has a say in the shortlist, so the weights are fitted on the very rows that they will rank.
    """
    promise = np.concatenate([table.promise for table in tables])
    matched = np.flatnonzero(promise > 0)[::-1]
    rows = matched[np.argsort(-promise[matched], kind="stable")[: max(limit or 0, SHORTLIST)]]
    measured = [(external.passage, tables[0].of_external(external)) for external in externals]
    for table in tables:
        measured += table.of_rows(rows[(rows >= 0) & (rows < table.size)])
        rows = rows - table.size
    candidates = (Candidate.of(passage, features) for passage, features in measured)
    return sorted(candidates, key=lambda candidate: (-candidate.score, -candidate.passage.span.seq))[:limit]
