"""Vectors as the store keeps them, so that Milvus is only an index that can be rebuilt."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Engine, delete, select, update

from longtalk_server.memory import Span
from longtalk_server.store.database import upsert
from longtalk_server.store.schema import digests, sessions, vectors
from longtalk_server.store.sessions import Session, lock

Matrix = NDArray[np.float32]
"""[spans, dimensions]"""

_SPAN = vectors.c.seq, vectors.c.span_start, vectors.c.span_end


class Vectors:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def save(
        self,
        session: Session,
        spans: Sequence[Span],
        matrix: Matrix,
        *,
        indexed: int,
        digested: Collection[int],
    ) -> None:
        """Stores vectors, and notes that messages up to `indexed` and the named digests have theirs."""
        with self._engine.begin() as connection:
            revision = lock(connection, session.key, epoch=session.epoch, derived=True).revision
            if spans:
                connection.execute(
                    upsert(connection, vectors)
                    .values(session=session.key, revision=revision)
                    .on_conflict_do_nothing(),
                    [
                        {
                            "seq": span.seq,
                            "span_start": span.start,
                            "span_end": span.end,
                            "vector": row.tobytes(),
                        }
                        for span, row in zip(spans, matrix.astype("<f4"), strict=True)
                    ],
                )
            connection.execute(update(sessions).filter_by(key=session.key).values(indexed=indexed))
            connection.execute(
                update(digests)
                .filter_by(session=session.key)
                .where(digests.c.through.in_(digested))
                .values(indexed=True)
            )

    def restart(self, key: str, encoder: str) -> None:
        """Drops the session's vectors, for those of another encoder."""
        with self._engine.begin() as connection:
            lock(connection, key, derived=True)
            connection.execute(delete(vectors).filter_by(session=key))
            connection.execute(update(digests).filter_by(session=key).values(indexed=False))
            connection.execute(update(sessions).filter_by(key=key).values(indexed=-1, encoder=encoder))

    def load(self, key: str, *, first: int, last: int, since_revision: int = -1) -> tuple[list[Span], Matrix]:
        """The vectors of the messages from `first` to `last`, on every branch."""
        query = select(*_SPAN, vectors.c.vector).filter_by(session=key)
        query = query.where(vectors.c.seq.between(first, last), vectors.c.revision > since_revision)
        with self._engine.connect() as connection:
            rows = connection.execute(query).all()
        flat = np.frombuffer(b"".join(row.vector for row in rows), "<f4")
        return [Span(*row[:3]) for row in rows], flat.reshape(len(rows), -1 if rows else 0)

    def spans(self, key: str, seqs: Collection[int]) -> set[Span]:
        """The spans of those messages that have a vector."""
        query = select(*_SPAN).filter_by(session=key).where(vectors.c.seq.in_(seqs))
        with self._engine.connect() as connection:
            return {Span(*row) for row in connection.execute(query)}
