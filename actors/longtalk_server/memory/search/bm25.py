"""An inverted index whose rows are added and dropped only at its ends."""

import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Scores = NDArray[np.float32]

_UNSEEN_SELECTIVITY = 0.4
_COUNT_BITS = 3
_MAX_COUNT = 2**_COUNT_BITS - 1


def rarity(frequency: int, size: int) -> float:
    """BM25's inverse document frequency, scaled to be at most 1 whatever the index's size."""
    size, frequency = max(size, frequency) + 20, max(frequency, 1)
    return math.log(1 + (size - frequency + 0.5) / (frequency + 0.5)) / math.log(1 + (size - 0.5) / 1.5)


class KeywordIndex:
    """Rows are numbered from zero, starting with the oldest that is still here."""

    def __init__(self) -> None:
        # A posting packs a row's lifetime number with the term's count in it.
        self._postings: dict[str, array[int]] = {}
        self._dropped = 0
        self.size = 0

    def add(self, terms: Iterable[str]) -> None:
        row = (self._dropped + self.size) << _COUNT_BITS
        for term, count in Counter(terms).items():
            if (postings := self._postings.get(term)) is None:
                postings = self._postings[term] = array("q")
            postings.append(row | min(count, _MAX_COUNT))
        self.size += 1

    def keep(self, first: int, end: int) -> None:
        """Drops the rows before `first`, and those from `end` on."""
        low, high = (self._dropped + first) << _COUNT_BITS, (self._dropped + end) << _COUNT_BITS
        for term, postings in list(self._postings.items()):
            if postings[-1] >= high:
                del postings[bisect_left(postings, high) :]
            if postings and postings[0] < low:
                del postings[: bisect_left(postings, low)]
            if not postings:
                del self._postings[term]
        self._dropped += first
        self.size = end - first

    def head(self, size: int) -> Self:
        """Returns a view, for reading only, of the first rows."""
        (view := copy(self)).size = size
        return view

    def frequency(self, term: str) -> int:
        return bisect_left(self._postings.get(term, ()), (self._dropped + self.size) << _COUNT_BITS)

    def rarity(self, term: str) -> float:
        return rarity(self.frequency(term), self.size)

    def selectivity(self, term: str) -> float:
        """The term's rarity, or a middling value if no row holds it and it can only match elsewhere."""
        return self.rarity(term) if self.frequency(term) else _UNSEEN_SELECTIVITY

    def lookup(self, term: str) -> tuple[Rows, Scores]:
        """The rows that hold the term, ascending, and how often each does."""
        postings = np.array(self._postings.get(term, ()), np.int64)[: self.frequency(term)]
        return (postings >> _COUNT_BITS) - self._dropped, (postings & _MAX_COUNT).astype(np.float32)


def saturate(counts: Scores, relative_lengths: Scores) -> Scores:
    """BM25's weight for a term's count: 1 for a single use in a passage of average length."""
    k1, b = 0.9, 0.4
    return (counts * (k1 + 1) / (counts + k1 * (1 - b + b * relative_lengths))).astype(np.float32)
