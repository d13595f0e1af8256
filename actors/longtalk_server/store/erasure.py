"""Erasure: the one write that changes the log.

It raises the session's epoch, so that turns and jobs which read the text earlier cannot commit.
The caller then drops the cached copies, KV included, of the session and its `borrowers`, and calls `scrub`.
"""

import math
from datetime import UTC, datetime
from typing import cast

from sqlalchemy import Connection, Engine, Select, delete, select, update

from longtalk_server.domain.events import Erasure, Message
from longtalk_server.errors import UnavailableError
from longtalk_server.store import jobs, schema
from longtalk_server.store.database import upsert
from longtalk_server.store.log import EventWriter, encode, lookup
from longtalk_server.store.schema import (
    borrowings,
    digests,
    events,
    readings,
    requests,
    sessions,
    snapshots,
    traces,
    vectors,
)
from longtalk_server.store.sessions import Scope, Session, writing

PURGE_S = 300.0
"""Milvus Lite's files are rewritten this long after an erasure, so that one rewrite serves many."""


class Eraser:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def message(self, scope: Scope, message_id: str, echoes: tuple[str, ...] = ()) -> None:
        """Leaves a tombstone in the tree, and queues the rebuilding of what came from the message."""
        with writing(self._engine, scope, create=False) as (connection, session):
            message = cast(Message, lookup(connection, session.key, message_id))
            if message.status == "erased":
                return
            key, seq = session.key, message.seq
            tombstone = Message(
                id=message.id, seq=seq, parent=message.parent, received=message.received,
                role=message.role, status="erased",
            )  # fmt: skip
            connection.execute(update(events).filter_by(session=key, seq=seq).values(body=encode(tombstone)))
            EventWriter(connection, session).event(
                Erasure(seq=session.version, received=datetime.now(UTC), message=seq, echoes=echoes)
            )
            carried = requests.c.session == key, requests.c.first_seq <= seq, requests.c.last_seq >= seq
            connection.execute(update(requests).where(*carried).values(fingerprint=""))
            _drop_derived(connection, session, seq)
            _fence(connection, session)

    def session(self, scope: Scope, unused_since: float = math.inf) -> bool:
        """Leaves only the session's name, which refuses writes. False if used after `unused_since`."""
        with writing(self._engine, scope, create=False) as (connection, session):
            if session.updated >= unused_since:
                return False
            for table in schema.metadata.sorted_tables:
                if "session" in table.c:
                    connection.execute(delete(table).filter_by(session=session.key))
            connection.execute(
                update(sessions).filter_by(key=session.key).values(erased=True, head=None, messages=0)
            )
            _fence(connection, session)
        return True

    def borrow(self, key: str, lender: str) -> None:
        """Call it before reading the lender's text: an erasure there is then either done, or sees this."""
        with self._engine.begin() as connection:
            noted = upsert(connection, borrowings).values(session=key, lender=lender)
            connection.execute(noted.on_conflict_do_nothing())
            connection.execute(select(sessions.c.key).filter_by(key=lender).with_for_update(read=True))

    def borrowers(self, lender: str) -> list[Session]:
        with self._engine.connect() as connection:
            rows = connection.execute(select(sessions).where(sessions.c.key.in_(_borrowers(lender))))
            return [Session(*row) for row in rows]

    def scrub(self) -> None:
        """SQLite zeroes deleted rows in its file, but their old pages linger in the journal."""
        if self._engine.name != "sqlite":
            return
        with self._engine.connect() as connection:
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                raise UnavailableError("The store is busy, so its journal still holds the text. Erase again.")


def _borrowers(lender: str) -> Select[tuple[str]]:
    return select(borrowings.c.session).filter_by(lender=lender)


def _drop_derived(connection: Connection, session: Session, seq: int) -> None:
    key = session.key
    # Even a snapshot from before the message can hold it, as a pin or a slot.
    connection.execute(delete(snapshots).filter_by(session=key))
    connection.execute(delete(traces).where(traces.c.session == key, traces.c.reply >= seq))
    connection.execute(delete(digests).where(digests.c.session == key, digests.c.through >= seq))
    connection.execute(delete(readings).filter_by(session=key, seq=seq))
    summaries = vectors.c.span_start < 0  # Only version 0.1 stored these.
    connection.execute(delete(vectors).where(vectors.c.session == key, (vectors.c.seq == seq) | summaries))
    if session.head is not None:
        jobs.enqueue(connection, key, "compact", session.head)


def _fence(connection: Connection, session: Session) -> None:
    """Stops the work under way on the session, and on the user's others that have read from it."""
    keys = {session.key, *connection.scalars(_borrowers(session.key))}
    connection.execute(update(sessions).where(sessions.c.key.in_(keys)).values(epoch=sessions.c.epoch + 1))
    connection.execute(delete(traces).where(traces.c.borrows, traces.c.session.in_(keys)))
    running = requests.c.session.in_(keys), requests.c.lease > 0
    connection.execute(update(requests).where(*running).values(attempt=None, lease=None))
    jobs.enqueue(connection, session.key, "reindex", 0)
    jobs.enqueue(connection, session.key, "purge", 0, after_s=PURGE_S)
