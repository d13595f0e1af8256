"""Decides how much a turn may recall, from how its message asks and how well the past answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from longtalk_server.memory.focus.discourse import Utterance
from longtalk_server.memory.focus.heads import Features, Head
from longtalk_server.memory.search.fitted import GATE_WEIGHTS
from longtalk_server.memory.search.overview import Overview
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import Candidate

GATE_VERSION = "2"
"""Raise it when `gate_features` changes. An operator's gate of another version is then passed over."""
GATE = Head(*(np.array(GATE_WEIGHTS[part], np.float32) for part in Head._fields))
IN_SIGHT = 4
"""This many of the newest messages are in the prompt anyway."""
MAX_SIGHT_CHARS = 8_000
"""Of a longer message, the prompt may hold only a part."""
DOUBTFUL, LIKELY = 0.12, 0.4
"""Between these chances, a turn's share of the cap rises from nothing to all of it."""
FOUND = 0.4
"""A question is taken to be about an earlier message that holds this share of its words."""
_BEST = 5
_MATCHES = "meaning", "cosine", "fact", "message", "exchange", "date", "unsaid"


@dataclass(frozen=True, slots=True)
class Search:
    """A message and what was found for it, which is all that the gate reads."""

    now: Utterance
    query: Query
    overview: Overview
    candidates: Sequence[Candidate]
    """The best comes first."""
    in_sight: frozenset[int]

    def is_in_sight(self, candidate: Candidate) -> bool:
        return not candidate.passage.session and candidate.passage.span.seq in self.in_sight


def gate_features(search: Search) -> Features:
    """Returns one row, on how the message asks and how well the messages that are out of sight match it."""
    query, candidates = search.query, search.candidates
    older = [each for each in candidates if not (search.is_in_sight(each) or each.is_empty)][:_BEST]
    values = {
        **{name: max((each.features.get(name, 0) for each in older), default=0) for name in _MATCHES},
        "score": older[0].score if older else 0,
        "repeats": older[0].features.get("echo", 0) * (1 - query.request) if older else 0,
        "has_vectors": any("meaning" in each.features for each in candidates),
        "request": query.request,
        "asks": query.asks,
        "statements": min(query.statements, 3),
        "looks_back": query.looks_back,
        "seeks_help": query.seeks_help,
        "names_speaker": bool(query.speakers),
        "about_user": query.about_user,
        "about_assistant": query.about_assistant,
        "asks_of_listener": query.asks_of_listener,
        "about_whole": bool(search.overview),
        "small_talk": query.small_talk,
        "words": math.log1p(len(search.now.words)),
        "anaphoric": search.now.is_anaphoric,
    }
    return np.array([list(values.values())], np.float32)


def recall_share(chance: float) -> float:
    """The share of its cap that a turn may spend on recall, given the gate's chance that it needs any."""
    return min(max(chance - DOUBTFUL, 0) / (LIKELY - DOUBTFUL), 1)


def is_lookup(query: Query, candidates: Sequence[Candidate]) -> bool:
    """Whether the message asks for something that was said, and not for work that preferences bear on."""
    is_found = any(candidate.coverage >= FOUND for candidate in candidates[:_BEST])
    return bool(query.speakers) or (query.asks and not query.seeks_help and (query.looks_back or is_found))
