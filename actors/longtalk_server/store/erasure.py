"""Erasure: the one write that changes the log.

It raises the session's epoch, so that turns and jobs which read the text earlier cannot commit.
It also queues the jobs that reach beyond the store: `scrub` for the KV of the session and its `borrowers`,
and `reindex` and `purge` for the vectors.
"""

import math
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from msgspec import json
from sqlalchemy import Connection, Engine, Select, delete, literal, select, update

from longtalk_server.domain.events import Correction, Erasure, Event, Message, Pin, Unpin
from longtalk_server.domain.spans import NOTES
from longtalk_server.errors import ConflictError, NotFoundError, UnavailableError
from longtalk_server.store import jobs, schema
from longtalk_server.store.database import upsert
from longtalk_server.store.handles import forget_in_handles
from longtalk_server.store.images import remove_images
from longtalk_server.store.log import EventWriter, encode, lookup
from longtalk_server.store.profiles import withdraw
from longtalk_server.store.schema import (
    borrowings,
    chunks,
    digests,
    embeddings,
    events,
    old_vectors,
    profiles,
    readings,
    requests,
    sessions,
    snapshots,
    traces,
)
from longtalk_server.store.search.keywords import purge_keywords
from longtalk_server.store.sessions import Scope, Session, writing

PURGE_S = 300.0
"""Milvus Lite's files are rewritten this long after an erasure, so that one rewrite serves many."""
ERASABLE = "message", "pin", "correction", "erasure"


def is_erased(event: Event) -> bool:
    return isinstance(event, Erasure) or (isinstance(event, Message) and event.status == "erased")


class Eraser:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def event(self, scope: Scope, event_id: str, receipt: Erasure) -> bool:
        """Erases a message, a pin or a correction, and queues the rebuilding of what came from it.

        A message leaves a tombstone in the tree. `receipt` lists the echoes. Returns False for a repeat.
        """
        with writing(self._engine, scope, create=False) as (connection, session):
            event = lookup(connection, session.key, event_id, ERASABLE)
            if is_erased(event):
                return False
            key, seq = session.key, event.seq
            if isinstance(event, Message):
                kept = {name: getattr(event, name) for name in ("id", "seq", "parent", "received", "role")}
                _overwrite(connection, key, "message", Message(**kept, status="erased"))
                EventWriter(connection, session).event(replace(receipt, seq=session.version))
                remove_images(connection, session, seq)
                forget_in_handles(connection, key, seq, event.text if event.role == "system" else "")
            else:
                _overwrite(connection, key, "erasure", replace(receipt, seq=seq))
                for body in connection.scalars(
                    select(events.c.body).filter_by(session=key, kind="unpin")
                ).all():
                    if (unpin := json.decode(body, type=Unpin)).pin == seq:
                        _overwrite(
                            connection,
                            key,
                            "erasure",
                            Erasure(seq=unpin.seq, received=unpin.received, message=seq),
                        )
            carried = requests.c.session == key, requests.c.first_seq <= seq, requests.c.last_seq >= seq
            connection.execute(update(requests).where(*carried).values(fingerprint=""))
            _drop_derived(connection, session, seq)
            withdraw(connection, session, seq=seq, erased=True)
            _fence(connection, session)
        return True

    def session(self, scope: Scope, unused_since: float = math.inf) -> bool:
        """Leaves only the session's name, which refuses writes. False if used after `unused_since`."""
        with writing(self._engine, scope, create=False) as (connection, session):
            if session.updated >= unused_since:
                return False
            remove_images(connection, session)
            for table in schema.metadata.sorted_tables:
                if "session" in table.c:
                    connection.execute(delete(table).filter_by(session=session.key))
            # A user's notes have only the one name, which must stay usable.
            emptied = (
                {"erased": False, "updated": time.time()} if scope.session_id == NOTES else {"erased": True}
            )
            connection.execute(
                update(sessions).filter_by(key=session.key).values(head=None, messages=0, **emptied)
            )
            withdraw(connection, session, erased=True)
            _fence(connection, session)
        return True

    def echoes(self, key: str, receipt: Erasure) -> list[tuple[Session, str, Message | Pin | Correction]]:
        """Returns the echoes on that session's receipt that have not been erased since, each with its id."""
        places = [*((key, each) for each in receipt.echoes), *receipt.other_echoes]
        found = []
        with self._engine.connect() as connection:
            rows = connection.execute(select(sessions).where(sessions.c.key.in_({key for key, _ in places})))
            holders = {row.key: Session(*row) for row in rows}
            for holder, echo_id in places:
                with suppress(NotFoundError):  # Its session was erased.
                    echo = lookup(connection, holder, echo_id, ERASABLE)
                    if isinstance(echo, Message | Pin | Correction) and not is_erased(echo):
                        found.append((holders[holder], echo_id, echo))
        return found

    def borrow(self, session: Session, lenders: Collection[str], epoch: int) -> None:
        """Notes that the session quotes these others of its user's, so that their erasures reach it.

        `epoch` is the profile's from before they were read. An erasure since then raises ConflictError.
        """
        named = select(literal(session.key), sessions.c.key).filter_by(
            tenant=session.tenant, user_id=session.user_id
        )
        with self._engine.begin() as connection:
            noted = upsert(connection, borrowings).from_select(
                ["session", "lender"], named.where(sessions.c.session_id.in_(lenders))
            )
            connection.execute(noted.on_conflict_do_nothing())
            first = upsert(connection, profiles).values(owner=session.owner, version=0, epoch=0)
            connection.execute(first.on_conflict_do_nothing())
            now = select(profiles.c.epoch).filter_by(owner=session.owner).with_for_update(read=True)
            if connection.scalar(now) != epoch:
                raise ConflictError("A message of the user's was erased meanwhile.")

    def borrowers(self, lender: str) -> list[Session]:
        with self._engine.connect() as connection:
            rows = connection.execute(select(sessions).where(sessions.c.key.in_(_borrowers(lender))))
            return [Session(*row) for row in rows]

    def purge_keywords(self) -> None:
        purge_keywords(self._engine)

    def scrub(self) -> None:
        """SQLite zeroes deleted rows in its file, but their old pages linger in the journal."""
        if self._engine.name != "sqlite":
            return
        with self._engine.connect() as connection:
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                raise UnavailableError("The store is busy, so its journal still holds the text. Erase again.")


def _overwrite(connection: Connection, key: str, kind: str, event: Event) -> None:
    connection.execute(
        update(events).filter_by(session=key, seq=event.seq).values(kind=kind, body=encode(event))
    )


def _borrowers(lender: str) -> Select[tuple[str]]:
    return select(borrowings.c.session).filter_by(lender=lender)


def _drop_derived(connection: Connection, session: Session, seq: int) -> None:
    key = session.key
    connection.execute(delete(traces).where(traces.c.session == key, traces.c.reply >= seq))
    connection.execute(delete(digests).where(digests.c.session == key, digests.c.through >= seq))
    for table in readings, chunks, embeddings:
        connection.execute(delete(table).filter_by(session=key, seq=seq))
    connection.execute(delete(old_vectors).filter_by(session=key))
    if session.head is not None:
        jobs.enqueue(connection, key, "compact", session.head)


def _fence(connection: Connection, session: Session) -> None:
    """Stops the work under way on the session, and on the user's others that have read from it."""
    keys = {session.key, *connection.scalars(_borrowers(session.key))}
    raised = update(sessions).where(sessions.c.key.in_(keys)).values(epoch=sessions.c.epoch + 1)
    for key, epoch in connection.execute(raised.returning(sessions.c.key, sessions.c.epoch)).all():
        jobs.enqueue(connection, key, "scrub", epoch)
    # Even a snapshot from before the message can hold it, as a pin, a slot or part of the profile.
    connection.execute(delete(snapshots).where(snapshots.c.session.in_(keys)))
    connection.execute(delete(traces).where(traces.c.borrows, traces.c.session.in_(keys)))
    running = requests.c.session.in_(keys), requests.c.lease > 0
    connection.execute(update(requests).where(*running).values(attempt=None, lease=None))
    jobs.enqueue(connection, session.key, "reindex", 0)
    jobs.enqueue(connection, session.key, "purge", 0, after_s=PURGE_S)
