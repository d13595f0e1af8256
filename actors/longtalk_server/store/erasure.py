"""Erasure: the one write that changes the log.

It raises the session's epoch, so that turns and jobs which read the text earlier cannot commit.
The methods return the sessions whose cached copies, KV included, their caller must drop.
"""

from datetime import UTC, datetime
from typing import cast

from sqlalchemy import Connection, Engine, delete, select, update

from longtalk_server.memory.log import Erasure, Message
from longtalk_server.store import jobs, schema
from longtalk_server.store.log import Pen, encode, lookup
from longtalk_server.store.schema import digests, events, requests, sessions, snapshots, traces, vectors
from longtalk_server.store.sessions import Scope, Session, writing

PURGE_S = 300.0
"""Milvus Lite's files are rewritten this long after an erasure, so that one rewrite serves many."""


class Eraser:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def message(self, scope: Scope, message_id: str) -> list[Session]:
        """Leaves a tombstone in the tree, and queues the rebuilding of what came from the message."""
        with writing(self._engine, scope, create=False) as (connection, session):
            message = cast(Message, lookup(connection, session.key, message_id))
            if message.status == "erased":
                return [session]
            key, seq = session.key, message.seq
            tombstone = Message(
                id=message.id, seq=seq, parent=message.parent, received=message.received,
                role=message.role, status="erased",
            )  # fmt: skip
            connection.execute(update(events).filter_by(session=key, seq=seq).values(body=encode(tombstone)))
            Pen(connection, session).event(
                Erasure(seq=session.version, received=datetime.now(UTC), message=seq)
            )
            carried = requests.c.session == key, requests.c.first_seq <= seq, requests.c.last_seq >= seq
            connection.execute(update(requests).where(*carried).values(fingerprint=""))
            _drop_derived(connection, session, seq)
            affected = _fence(connection, session)
        self._scrub()
        return affected

    def session(self, scope: Scope) -> list[Session]:
        """Leaves only the session's name, which refuses writes from then on."""
        with writing(self._engine, scope, create=False) as (connection, session):
            for table in schema.metadata.sorted_tables:
                if "session" in table.c:
                    connection.execute(delete(table).filter_by(session=session.key))
            connection.execute(
                update(sessions).filter_by(key=session.key).values(erased=True, head=None, messages=0)
            )
            affected = _fence(connection, session)
        self._scrub()
        return affected

    def _scrub(self) -> None:
        """SQLite zeroes deleted rows in its file, but their old pages linger in the journal."""
        if self._engine.name == "sqlite":
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _drop_derived(connection: Connection, session: Session, seq: int) -> None:
    key = session.key
    # Even a snapshot from before the message can hold it, as a pin or a slot.
    connection.execute(delete(snapshots).filter_by(session=key))
    connection.execute(delete(traces).where(traces.c.session == key, traces.c.reply >= seq))
    connection.execute(delete(digests).where(digests.c.session == key, digests.c.through >= seq))
    connection.execute(update(digests).filter_by(session=key).values(indexed=False))
    summaries = vectors.c.span_start < 0
    connection.execute(delete(vectors).where(vectors.c.session == key, (vectors.c.seq == seq) | summaries))
    if session.head is not None:
        jobs.enqueue(connection, key, "compact", session.head)


def _fence(connection: Connection, session: Session) -> list[Session]:
    """Stops the work under way on the session, and on the user's others that have quoted it."""
    siblings = select(sessions.c.key).filter_by(tenant=session.tenant, user_id=session.user_id)
    borrowing = delete(traces).where(traces.c.borrows, traces.c.session.in_(siblings))
    keys = {session.key, *connection.scalars(borrowing.returning(traces.c.session))}
    running = requests.c.session.in_(keys), requests.c.lease > 0
    connection.execute(update(requests).where(*running).values(attempt=None, lease=None))
    jobs.enqueue(connection, session.key, "reindex", 0)
    jobs.enqueue(connection, session.key, "purge", 0, after_s=PURGE_S)
    raised = update(sessions).where(sessions.c.key.in_(keys)).values(epoch=sessions.c.epoch + 1)
    return [Session(**row._mapping) for row in connection.execute(raised.returning(sessions))]
