"""Finds retired summaries by keyword, for the part of a session whose messages have left RAM."""

import numpy as np

from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.compaction import Item
from longtalk_server.memory.journal.pyramid import Pyramid
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.bm25 import KeywordIndex
from longtalk_server.memory.search.query import Query
from longtalk_server.text.terms import terms

MAX_SUMMARIES = 2_048
SUMMARIES_LOOKED_UP = 3


class SummaryIndex:
    """Holds the newest retired summaries. Adding one again changes nothing."""

    def __init__(self) -> None:
        self.pyramid: Pyramid = ()
        """The lines that have not been retired."""
        self._items: list[Item] = []
        self._known: set[Span] = set()
        self._keywords = KeywordIndex()

    def add(self, item: Item) -> None:
        if item.span in self._known:
            return
        self._items.append(item)
        self._known.add(item.span)
        self._keywords.add(terms(item.text))
        if len(self._items) > MAX_SUMMARIES:
            self._keywords.keep(MAX_SUMMARIES // 8, len(self._items))
            del self._items[: MAX_SUMMARIES // 8]
            self._known = {kept.span for kept in self._items}

    def find(self, query: Query) -> list[Passage]:
        scores = np.zeros(len(self._items), np.float32)
        for term, weight in query.weights.items():
            scores[self._keywords.lookup(term)[0]] += weight * self._keywords.rarity(term)
        best = (self._items[row] for row in np.argsort(-scores)[:SUMMARIES_LOOKED_UP] if scores[row])
        return [
            Passage(each.span, each.text, "summary", each.day, "summary", "", each.sources) for each in best
        ]
