"""What has been published of each session's slots, and the taking back of it.

Slots are derived, so the write that may change them only queues a `publish` job, in its own transaction.
A coordinator then compares the session's memory with what is stored here.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, Engine, bindparam, delete, select, text

from longtalk_server.domain.spans import NOTES
from longtalk_server.errors import ConflictError
from longtalk_server.memory.views.changes import Published, SlotChange
from longtalk_server.store.database import in_batches, pack, unpack
from longtalk_server.store.jobs import enqueue
from longtalk_server.store.masks import HAS_MASKS, masks_of
from longtalk_server.store.schema import PAST_THE_END, changes, jobs, publications
from longtalk_server.store.sessions import Session, lock
from longtalk_server.store.watching.feed import Change, announce
from longtalk_server.store.watching.user_slots import share_slots, withdraw_slots

_GRACE_S = 0.5
"""The session's own coordinator has this long to publish. Then any may, and has to wake the session."""

_IS_JOB = (jobs.c.session == bindparam("key")) & (jobs.c.kind == "publish")
_ASKS = select(jobs.c.asks, HAS_MASKS).where(_IS_JOB)
_END_JOB = delete(jobs).where(_IS_JOB, jobs.c.asks == bindparam("asked"), jobs.c.lease == 0)
_FIND = select(publications.c.version, publications.c.body).filter_by(session=bindparam("key"))
_SAVE = text("""
    INSERT INTO publications (session, version, body) VALUES (:key, :version, :body)
    ON CONFLICT (session) DO UPDATE SET version = excluded.version, body = excluded.body
""")


@dataclass(frozen=True, slots=True)
class Unpublished:
    """A session that may have changed. Read it before the session, so that memory is at least as new."""

    asks: int
    version: int
    published: Published
    off_record: frozenset[int]


def enqueue_publish(connection: Connection, session: Session) -> None:
    if session.session_id != NOTES:
        enqueue(connection, session.key, "publish", 0, after_s=_GRACE_S)


def withdraw_changes(connection: Connection, session: Session, seqs: Collection[int]) -> None:
    """Deletes the changes that rest on those events of a locked session. What still holds is told again."""
    stored = connection.execute(select(changes.c.number, changes.c.body).filter_by(session=session.key)).all()
    slots = ((number, unpack(body, Change).slot) for number, body in stored)
    hit = (number for number, slot in slots if slot and any(seq in seqs for seq in slot.rests_on))
    for numbers in in_batches(hit):
        connection.execute(
            delete(changes).filter_by(session=session.key).where(changes.c.number.in_(numbers))
        )
    withdraw_slots(connection, session.key, seqs)
    version, published = _published(connection, session.key)
    _save(connection, session.key, version + 1, published.without(seqs))
    enqueue_publish(connection, session)


class Publications:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def due(self, key: str) -> Unpublished | None:
        with self._engine.connect() as connection:
            # In this order: whoever ends the job also raises the version.
            version, published = _published(connection, key)
            if (job := connection.execute(_ASKS, {"key": key}).first()) is None:
                return None
            masks = masks_of(connection, key, [0, PAST_THE_END]) if job.has_masks else {}
        active = (mask for each in masks.values() for mask in each if not mask.is_undone)
        off_record = frozenset(mask.span.seq for mask in active if mask.kind == "off_record")
        return Unpublished(job.asks, version, published, off_record)

    def publish(
        self,
        session: Session,
        due: Unpublished,
        new: Sequence[SlotChange],
        now: Published,
        shared: Sequence[SlotChange] = (),
    ) -> None:
        """Also ends the job, unless it was asked for again or a worker holds it."""
        with self._engine.begin() as connection:
            lock(connection, session.key, epoch=session.epoch)
            if _published(connection, session.key)[0] != due.version:
                raise ConflictError("The session's changes were published or withdrawn meanwhile.")
            _save(connection, session.key, due.version + 1, now)
            share_slots(connection, session, shared)
            connection.execute(_END_JOB, {"key": session.key, "asked": due.asks})
            told = [Change(session.user_id, session.session_id, slot=each) for each in new]
            announce(connection, session.tenant, told, session.key)


def _published(connection: Connection, key: str) -> tuple[int, Published]:
    row = connection.execute(_FIND, {"key": key}).first()
    return (row.version, unpack(row.body, Published)) if row else (0, Published())


def _save(connection: Connection, key: str, version: int, published: Published) -> None:
    connection.execute(_SAVE, {"key": key, "version": version, "body": pack(published)})
