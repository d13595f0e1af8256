"""Vectors as the store keeps them, so that Milvus is only an index that can be rebuilt."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from msgspec import msgpack
from sqlalchemy import Engine, bindparam, delete, select, text, update

from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors, from_int8, to_int8
from longtalk_server.errors import ConflictError
from longtalk_server.store.jobs import enqueue, enqueue_profile
from longtalk_server.store.schema import chunks, embeddings, old_vectors, sessions
from longtalk_server.store.search.keywords import add_chunks, chunk_rows
from longtalk_server.store.sessions import Session, lock
from longtalk_server.store.watching.publications import enqueue_publish

_CHUNKS_AT_ONCE = 400
"""A long message's keywords take several transactions, so that other writers get their turn."""

_OF_SESSION = select(embeddings.c.seq, embeddings.c.body).filter_by(session=bindparam("key"))
_AT = _OF_SESSION.where(embeddings.c.seq.in_(bindparam("seqs")))
_BETWEEN = _OF_SESSION.where(
    embeddings.c.seq.between(bindparam("first"), bindparam("last")),
    embeddings.c.revision > bindparam("since"),
)
_ADD = text(
    "INSERT INTO embeddings (session, seq, revision, body) VALUES (:session, :seq, :revision, :body)"
    " ON CONFLICT DO NOTHING"
)
_NOTE_PROGRESS = update(sessions).filter_by(key=bindparam("session"))


def decode_vectors(rows: Iterable[Any]) -> tuple[list[Span], Vectors]:
    """Reads rows of a seq and a body."""
    found = [(Span(seq, start, end), code) for seq, body in rows for start, end, code in msgpack.decode(body)]
    codes = np.frombuffer(b"".join(code for _, code in found), np.int8)
    return [span for span, _ in found], from_int8(codes.reshape(len(found), -1 if found else 0))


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
        replacing: Collection[int] = (),
    ) -> None:
        """Stores vectors and keywords, and notes that the messages up to `indexed` have theirs.

        `session.encoder` made them. If anything in them `lasts`, the user's profile is due to take it in,
        and the journal with it. Otherwise the journal can wait for more turns.
        The messages in `replacing` first lose those that they had.
        """
        if replacing:
            with self._engine.begin() as connection:
                lock(connection, session.key, epoch=session.epoch)
                for table in embeddings, chunks:
                    connection.execute(
                        delete(table).filter_by(session=session.key).where(table.c.seq.in_(replacing))
                    )
        bodies = defaultdict(list)
        for span, code in zip(spans, to_int8(matrix), strict=True):
            bodies[span.seq].append((span.start, span.end, code.tobytes()))
        rows = chunk_rows(session, keywords)
        while len(batch := list(islice(rows, _CHUNKS_AT_ONCE))) == _CHUNKS_AT_ONCE:
            with self._engine.begin() as connection:
                lock(connection, session.key, epoch=session.epoch)
                add_chunks(connection, batch)
        with self._engine.begin() as connection:
            now = lock(connection, session.key, epoch=session.epoch, derived=True)
            if now.encoder not in ("", session.encoder):
                raise ConflictError("Another encoder has taken the session over.")
            add_chunks(connection, batch)
            enqueue_publish(connection, session)  # The messages have been read, so their slots are known.
            if lasts:
                enqueue_profile(connection, session, first=min([session.indexed + 1, *replacing]))
            elif session.user_id:
                enqueue(connection, session.key, "journal", 0)
            if bodies:
                own = {"session": session.key, "revision": now.revision}
                connection.execute(
                    _ADD, [own | {"seq": seq, "body": msgpack.encode(each)} for seq, each in bodies.items()]
                )
            progress = {"indexed": indexed, "encoder": session.encoder, "chunks": now.chunks + len(keywords)}
            connection.execute(_NOTE_PROGRESS, {"session": session.key, **progress})

    def restart(self, key: str, encoder: str) -> None:
        """Drops the session's vectors and keywords, for those of another encoder, chunker or reader."""
        with self._engine.begin() as connection:
            lock(connection, key, derived=True)
            for table in embeddings, old_vectors, chunks:
                connection.execute(delete(table).filter_by(session=key))
            connection.execute(
                _NOTE_PROGRESS, {"session": key, "indexed": -1, "encoder": encoder, "chunks": 0}
            )

    def load(
        self, key: str, *, first: int, last: int, since_revision: int = -1
    ) -> tuple[list[Span], Vectors]:
        """The vectors of the messages from `first` to `last`, on every branch."""
        with self._engine.connect() as connection:
            rows = connection.execute(
                _BETWEEN, {"key": key, "first": first, "last": last, "since": since_revision}
            ).all()
        return decode_vectors(rows)

    def at(self, key: str, seqs: Collection[int]) -> dict[Span, Vectors]:
        with self._engine.connect() as connection:
            rows = connection.execute(_AT, {"key": key, "seqs": list(seqs)}).all()
        return dict(zip(*decode_vectors(rows), strict=True))
