"""The one fence for withdrawing a user's text, whether it is erased, hidden or made private.

Each of those locks the user, and raises one epoch for them and all their sessions. Work that read under an
earlier epoch cannot commit. What was committed before is then dropped, but only in the sessions that hold the
text or have quoted from those, so that the others keep their snapshots and KV.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, Engine, delete, func, select, update

from longtalk_server.store import jobs
from longtalk_server.store.schema import borrowings, digests, episodes, profiles, sessions, snapshots, traces
from longtalk_server.store.sessions import Scope, Session, lock_user, owner_of
from longtalk_server.store.watching.feed import Change, announce


@dataclass(frozen=True, slots=True)
class Fence:
    """A transaction that holds the locks of a user and of all their sessions."""

    connection: Connection
    epoch: int
    sessions: dict[str, Session]
    """The user's sessions by their keys, erased ones too."""
    changes: list[Change] = field(default_factory=list)
    """What watchers are told when it commits."""

    def named(self, session_id: str) -> Session | None:
        return next((each for each in self.sessions.values() if each.session_id == session_id), None)

    def borrowers(self, lenders: Collection[str]) -> set[str]:
        """Returns the sessions that have quoted from any of those."""
        quoted = select(borrowings.c.session).where(borrowings.c.lender.in_(lenders))
        return set(self.connection.scalars(quoted))

    def announce(self) -> None:
        if self.changes:
            session = next(iter(self.sessions.values()))
            announce(self.connection, session.tenant, self.changes, session.holder)

    def drop_prompts(self, keys: Collection[str]) -> None:
        """Drops what the sessions hold of others' text. Any snapshot can also hold their own, as a pin."""
        self.connection.execute(delete(snapshots).where(snapshots.c.session.in_(keys)))
        self.connection.execute(delete(traces).where(traces.c.borrows, traces.c.session.in_(keys)))

    def drop_derived(self, key: str, first: int) -> None:
        """Drops the traces and digests that may rest on the session's events from `first` on."""
        self.connection.execute(delete(traces).where(traces.c.session == key, traces.c.reply >= first))
        self.connection.execute(delete(digests).where(digests.c.session == key, digests.c.through >= first))
        if (head := self.sessions[key].head) is not None:
            jobs.enqueue(self.connection, key, "compact", head)


def drop_episodes(connection: Connection, key: str, first: int) -> None:
    """Drops the episodes that may rest on the session's messages from `first` on."""
    connection.execute(delete(episodes).filter_by(session=key).where(episodes.c.last >= first))


def sessions_of(scope: Scope) -> ColumnElement[bool]:
    """Matches the user's sessions, or that one alone if it names no user."""
    of_user = (sessions.c.tenant == scope.tenant) & (sessions.c.user_id == scope.user_id)
    return of_user if scope.user_id else of_user & (sessions.c.session_id == scope.session_id)


@contextmanager
def fenced(engine: Engine, scope: Scope) -> Iterator[Fence]:
    """Raises the epoch of the scope's user. The profile's version rises too, which stops its jobs."""
    with engine.begin() as connection:
        epoch = lock_user(connection, scope.tenant, scope.user_id)
        newest = connection.scalar(select(func.max(sessions.c.epoch)).where(sessions_of(scope)))
        # Sessions had epochs of their own before schema 0007, and one without a user has no other lock.
        raised = max(epoch, newest or 0) + 1 if scope.user_id else sessions.c.epoch + 1
        rows = connection.execute(
            update(sessions).where(sessions_of(scope)).values(epoch=raised).returning(sessions)
        )
        held = {row.key: Session(**row._mapping) for row in rows}
        epoch = max((each.epoch for each in held.values()), default=epoch)
        if scope.user_id:
            user = update(profiles).filter_by(owner=owner_of(scope.tenant, scope.user_id))
            connection.execute(user.values(epoch=epoch, version=profiles.c.version + 1))
        yield (fence := Fence(connection, epoch, held))
        if scope.user_id and held and connection.in_transaction():  # Late, since an erasure deletes jobs.
            jobs.enqueue(connection, min(held), "retire", epoch, after_s=0)
        fence.announce()
