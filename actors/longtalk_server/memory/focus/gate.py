"""Decides how much a turn may recall, from the form of its message and the trained gate."""

from collections.abc import Sequence

from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import Candidate

MIN_CHANCE = 0.02
"""The gate closes only when it is sure, since a lost answer costs far more than wasted tokens."""
LIKELY = 0.25
DOUBTFUL_SHARE = 0.35
"""The share of the cap for a turn whose chance lies between MIN_CHANCE and LIKELY."""
FOUND = 0.4
"""A question is taken to be about an earlier message that holds this share of its words."""
WELL_FOUND = 0.5
"""From this share, the gate is not asked."""


def recall_share(query: Query, candidates: Sequence[Candidate], chance: float | None = None) -> float:
    """The share of its cap that a turn may spend on recall. `chance` is the gate's, if there is one."""
    if not candidates:
        return 0.0
    share = _share_by_form(query, candidates)
    if (
        chance is None
        or query.looks_back
        or (query.asks and not query.chats and _coverage(candidates) >= WELL_FOUND)
    ):
        return share
    if chance >= LIKELY and not query.chats:
        return 1.0 if query.asks else share
    # The gate learned from short chat, which says too little of how people ask about their own affairs.
    if query.asks_of_own:
        return share
    doubtful = chance >= MIN_CHANCE or (query.asks and query.tells_of_own)
    return min(share, DOUBTFUL_SHARE) if doubtful else 0.0


def is_lookup(query: Query, candidates: Sequence[Candidate]) -> bool:
    """Whether the message asks for something that was said, and not for work that preferences bear on."""
    if query.speakers:
        return True
    return query.asks and not query.delegates and (query.looks_back or _coverage(candidates) >= FOUND)


def _coverage(candidates: Sequence[Candidate]) -> float:
    return max((candidate.coverage for candidate in candidates[:5]), default=0)


def _share_by_form(query: Query, candidates: Sequence[Candidate]) -> float:
    if query.small_talk and not query.asks:
        return 0.0
    coverage = _coverage(candidates)
    if query.asks and (query.looks_back or not query.delegates):
        # A message that sets out its own context needs the past only if that matches well.
        return 1.0 if query.looks_back or not query.statements or coverage >= 0.25 else 0.0
    if query.looks_back:
        return 0.5 if coverage >= 0.3 else 0.0
    return 0.25 if coverage >= (0.4 if query.asks else 0.6) else 0.0
