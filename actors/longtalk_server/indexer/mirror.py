"""Searches a long past in RAM, in the place of Milvus Lite, which goes through its rows one by one in Python.

Milvus Lite has one indexer, so that indexer sees every change, and tells the mirror what it tells Milvus.
"""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from heapq import nlargest
from typing import NamedTuple, Self

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from longtalk_server.contracts.peers import VectorHit, VectorQuery
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.store.schema import PAST_THE_END
from longtalk_server.store.search.vectors import VectorStore

MIRRORED_CHUNKS = range(2_000, 300_000)
"""The sizes of a past that is mirrored. Milvus Lite is quick enough for less, and more would not fit."""
_MOST_ROWS = 400_000


class VectorBlock(NamedTuple):
    spans: NDArray[np.int64]  # [rows, 3]: seq, start and end
    matrix: Vectors

    @classmethod
    def of(cls, spans: Sequence[Span], matrix: Vectors) -> Self:
        return cls(np.array([(s.seq, s.start, s.end) for s in spans], np.int64).reshape(-1, 3), matrix)

    def nearest(self, key: str, query: VectorQuery) -> list[VectorHit]:
        """Returns the best hits, given that these are the vectors of the session `key`."""
        rows = np.flatnonzero(self.spans[:, 0] < (query.before if key == query.session else PAST_THE_END))
        if not len(rows):
            return []
        scores = self.matrix @ np.asarray(query.vector, np.float32)
        if len(rows) > query.limit:
            rows = rows[np.argpartition(-scores[rows], query.limit)[: query.limit]]
        return [VectorHit(key, Span(*self.spans[at].tolist()), float(scores[at])) for at in rows]


def best_hits(blocks: Iterable[tuple[str, VectorBlock]], query: VectorQuery) -> list[VectorHit]:
    hits = (hit for key, block in blocks for hit in block.nearest(key, query))
    return nlargest(query.limit, hits, key=lambda hit: hit.score)


class Mirror:
    """Holds the sessions that were searched last. Any thread may call it, and all calls block."""

    def __init__(self, stored: VectorStore) -> None:
        self._stored, self._lock = stored, threading.Lock()
        self._held = LRUCache[str, list[VectorBlock]](
            _MOST_ROWS, lambda blocks: 1 + sum(len(each.spans) for each in blocks)
        )

    def search(self, keys: Iterable[str], query: VectorQuery) -> list[VectorHit]:
        return best_hits(((key, block) for key in keys for block in self._blocks(key)), query)

    def write(self, key: str, spans: Sequence[Span], matrix: Vectors) -> None:
        """Call it once the store has these vectors. They replace any that their messages had."""
        with self._lock:
            if not spans or (held := self._held.pop(key, None)) is None:
                return
            new = VectorBlock.of(spans, matrix)
            blocks = [*(_without(each, new.spans[:, 0]) for each in held if len(each.spans)), new]
            # Only blocks of like size are joined, so that a turn seldom copies the whole past.
            while len(blocks) > 1 and 2 * len(blocks[-1].spans) >= len(blocks[-2].spans):
                blocks[-2:] = [VectorBlock(*map(np.concatenate, zip(*blocks[-2:], strict=True)))]
            self._hold(key, blocks)

    def drop(self, key: str) -> None:
        with self._lock:
            self._held.pop(key, None)

    def _blocks(self, key: str) -> list[VectorBlock]:
        with self._lock:  # Held while it loads, so that no write or drop is missed.
            if (blocks := self._held.get(key)) is None:
                self._hold(
                    key, blocks := [VectorBlock.of(*self._stored.load(key, first=0, last=PAST_THE_END))]
                )
            return blocks

    def _hold(self, key: str, blocks: list[VectorBlock]) -> None:
        with suppress(ValueError):  # It is larger than the whole cache.
            self._held[key] = blocks


def _without(block: VectorBlock, seqs: NDArray[np.int64]) -> VectorBlock:
    is_kept = ~np.isin(block.spans[:, 0], seqs)
    return block if is_kept.all() else VectorBlock(block.spans[is_kept], block.matrix[is_kept])
