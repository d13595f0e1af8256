"""Vectors as the store keeps them, so that Milvus is only an index that can be rebuilt."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from sqlalchemy import ColumnElement, Engine, delete, select, update

from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.store.database import upsert
from longtalk_server.store.jobs import enqueue_profile
from longtalk_server.store.keywords import add_chunks
from longtalk_server.store.schema import chunks, sessions, vectors
from longtalk_server.store.sessions import Session, lock

_SPAN = vectors.c.seq, vectors.c.span_start, vectors.c.span_end


class VectorStore:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def save(
        self,
        session: Session,
        spans: Sequence[Span],
        matrix: Vectors,
        keywords: Mapping[Span, Sequence[str]],
        *,
        indexed: int,
        lasts: bool,
    ) -> None:
        """Stores vectors and keywords, and notes that the messages up to `indexed` have theirs.

        If anything in them `lasts`, the user's profile is due to take it in.
        """
        with self._engine.begin() as connection:
            revision = lock(connection, session.key, epoch=session.epoch, derived=True).revision
            add_chunks(connection, session, keywords)
            if lasts:
                enqueue_profile(connection, session)
            rows = [
                {"seq": span.seq, "span_start": span.start, "span_end": span.end, "vector": row.tobytes()}
                for span, row in zip(spans, matrix.astype("<f4"), strict=True)
            ]
            if rows:
                insert = upsert(connection, vectors).values(session=session.key, revision=revision)
                connection.execute(insert.on_conflict_do_nothing(), rows)
            connection.execute(update(sessions).filter_by(key=session.key).values(indexed=indexed))

    def restart(self, key: str, encoder: str) -> None:
        """Drops the session's vectors and keywords, for those of another encoder, chunker or reader."""
        with self._engine.begin() as connection:
            lock(connection, key, derived=True)
            connection.execute(delete(vectors).filter_by(session=key))
            connection.execute(delete(chunks).filter_by(session=key))
            connection.execute(
                update(sessions).filter_by(key=key).values(indexed=-1, encoder=encoder, chunks=0)
            )

    def load(
        self, key: str, *, first: int, last: int, since_revision: int = -1
    ) -> tuple[list[Span], Vectors]:
        """The vectors of the messages from `first` to `last`, on every branch."""
        return self._load(key, vectors.c.seq.between(first, last) & (vectors.c.revision > since_revision))

    def at(self, key: str, seqs: Collection[int]) -> dict[Span, Vectors]:
        return dict(zip(*self._load(key, vectors.c.seq.in_(seqs)), strict=True))

    def _load(self, key: str, wanted: ColumnElement[bool]) -> tuple[list[Span], Vectors]:
        query = select(*_SPAN, vectors.c.vector).filter_by(session=key).where(wanted)
        query = query.where(vectors.c.span_start >= 0)  # Version 0.1 also stored vectors of summaries.
        with self._engine.connect() as connection:
            rows = connection.execute(query).all()
        flat = np.frombuffer(b"".join(row.vector for row in rows), "<f4")
        return [Span(*row[:3]) for row in rows], flat.reshape(len(rows), -1 if rows else 0)
