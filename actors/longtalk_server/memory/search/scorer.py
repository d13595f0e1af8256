"""Ranks passages by a weighted sum of their features.

Every row is scored on the features that its columns hold. The best few are then read, for phrases
and for leads to other rows, and are scored again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.bm25 import Rows
from longtalk_server.memory.search.features import ExternalPassage, FeatureTable

WEIGHTS = {
    "keywords": 1.0,  # BM25, as a share of the best row's.
    "meaning": 1.4,  # Cosine, once the session's mean vector is removed.
    "message": 0.3,  # The query's words anywhere in the row's message.
    "exchange": 0.5,  # The query's words in the row and the rows around it.
    "answer": 0.4,  # The match of the question that the row answers.
    "opening": 0.3,  # A message tends to begin with its point.
    "neighbour": 0.55,  # The best match among the rows around it.
    "speaker": 0.6,
    "date": 1.0,
    "form": 0.15,  # It holds the kind of thing that is asked for: a date or a figure.
    "substance": 0.2,
    "verbosity": -0.7,  # One of many chunks in a reply.
    "key": 0.45,  # It states a fact whose key the query names.
    "standing": 0.2,  # It states a rule or a fact that still holds, which bears on more than it names.
    "summary": 3.0,  # It states a goal, a decision or a result, and the query asks for a summary.
    "position": 3.0,  # It opens the conversation, and the query asks about the start.
    "heading": 3.0,  # It is a document's section whose title the query names.
    "phrase": 0.35,
    "lead": 0.5,  # It shares rare words with the best rows, beyond the query's.
    "attention": 0.5,  # The tracker's weight for its message, when the query refers to something.
}
PRIORS = frozenset({"opening", "substance", "verbosity", "standing", "speaker", "form"})
"""The features that favour a passage whatever the query is about."""
SHORTLIST = 48
LEADS = 3


@dataclass(frozen=True, slots=True)
class Candidate:
    passage: Passage
    score: float
    features: Mapping[str, float]

    @property
    def coverage(self) -> float:
        """The share of the query's terms, weighted by rarity, that the passage's message holds."""
        return self.features.get("message", 0)

    @property
    def relevance(self) -> float:
        """The part of the score that ties the passage to the query's subject."""
        return sum(WEIGHTS[name] * value for name, value in self.features.items() if name not in PRIORS)

    @property
    def reason(self) -> str:
        """The features that count most, with what each adds."""
        parts = sorted(((WEIGHTS[name] * value, name) for name, value in self.features.items()), reverse=True)
        return ", ".join(f"{name} {part:.2f}" for part, name in parts[:3] if part >= 0.005)


def rank(tables: Sequence[FeatureTable], externals: Sequence[ExternalPassage], limit: int) -> list[Candidate]:
    """Returns the best of the tables' rows and the external passages, best first."""
    measured = [(external.passage, tables[0].of_external(external)) for external in externals]
    for table in tables:
        table.add_leads(_best_rows(table, LEADS))
        measured += table.of_rows(_best_rows(table, max(limit, SHORTLIST)))
    candidates = (
        Candidate(passage, round(sum(WEIGHTS[name] * value for name, value in features.items()), 4), features)
        for passage, features in measured
    )
    return sorted(candidates, key=lambda candidate: (-candidate.score, -candidate.passage.span.seq))[:limit]


def _best_rows(table: FeatureTable, count: int) -> Rows:
    total = np.zeros(table.size, np.float32)
    for name, column in table.columns.items():
        total += WEIGHTS[name] * column
    total[~table.matched] = -np.inf
    rows = np.argpartition(-total, count)[:count] if count < table.size else np.arange(table.size)
    rows = rows[table.matched[rows]]
    return rows[np.lexsort((-rows, -total[rows]))]
