"""Sessions: their scope, their counters, and the lock that every write takes."""

import hashlib
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection, Engine, Select, bindparam, func, select, text, true, update

from longtalk_server.domain.spans import NOTES
from longtalk_server.errors import ConflictError, ErasedError, NotFoundError
from longtalk_server.store.schema import profiles, sessions
from longtalk_server.store.tenants.settings import Whose

_KEY_BYTES = 6
"""A key is short, since a turn stores it some thirty times, in rows and in their indexes."""

MAY_LEND = ~sessions.c.private & ~sessions.c.erased
"""Whether the user's other sessions may draw on a session."""

_IS_NAMED = (
    (sessions.c.tenant == bindparam("of_tenant"))
    & (sessions.c.user_id == bindparam("of_user"))
    & (sessions.c.session_id == bindparam("named"))
)
_HAS_KEY = sessions.c.key == bindparam("session")
_FIND, _BY_KEY = select(sessions).where(_IS_NAMED), select(sessions).where(_HAS_KEY)
_LOCK = update(sessions).values(revision=sessions.c.revision + bindparam("raised")).returning(sessions)
_LOCK_BY_NAME, _LOCK_BY_KEY = _LOCK.where(_IS_NAMED), _LOCK.where(_HAS_KEY)
_CREATE = text("""
    INSERT INTO sessions (key, tenant, user_id, session_id, version, messages, epoch, erased, revision,
        snapshots, indexed, encoder, created, updated)
    VALUES (:key, :of_tenant, :of_user, :named, 0, 0, :epoch, FALSE, 0, 0, -1, '', :now, :now)
    ON CONFLICT DO NOTHING
""")
_SHARED_CHUNKS = (
    select(sessions.c.key, sessions.c.chunks)
    .filter_by(tenant=bindparam("tenant"), user_id=bindparam("user"))
    .where(MAY_LEND)
)
_ADD_USER = text("INSERT INTO profiles (owner, version, epoch) VALUES (:owner, 0, 0) ON CONFLICT DO NOTHING")
_USER_EPOCH = select(profiles.c.epoch).filter_by(owner=bindparam("owner"))
_LOCK_USER, _SHARE_USER = _USER_EPOCH.with_for_update(), _USER_EPOCH.with_for_update(read=True)


def owner_of(tenant: str, user_id: str) -> str:
    """Returns a key for the user that is safe in any filter."""
    return hashlib.sha256(json.dumps([tenant, user_id]).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Scope:
    tenant: str
    user_id: str
    session_id: str


@dataclass(frozen=True, slots=True)
class Session:
    """A row of `sessions`, as it was when read. The schema explains the counters."""

    key: str
    tenant: str
    user_id: str
    session_id: str
    version: int
    head: int | None
    messages: int
    epoch: int
    erased: bool
    revision: int
    snapshots: int
    indexed: int
    encoder: str
    created: float
    updated: float
    private: bool
    chunks: int
    described: int
    outdated: int

    @property
    def owner(self) -> str:
        return owner_of(self.tenant, self.user_id)

    @property
    def searchable(self) -> int:
        """The last message that has keywords and vectors, be they an earlier encoder's."""
        return max(self.indexed, self.outdated)

    @property
    def is_outdated(self) -> bool:
        """Whether some messages still have what an earlier encoder, chunker or reader made."""
        return self.indexed < self.outdated

    @property
    def others(self) -> int:
        """How many of its events are not messages, or were erased."""
        return self.version - self.messages

    @property
    def holder(self) -> str:
        """Whose hides and epoch apply. A session that names no user may be anybody's, and stands alone."""
        return self.owner if self.user_id else self.key

    @property
    def scope(self) -> Scope:
        return Scope(self.tenant, self.user_id, self.session_id)


@dataclass(frozen=True, slots=True)
class User:
    user_id: str
    sessions: int
    updated: float


def users_of(tenant: str) -> "Select[str, int, float]":  # Quoted, since SQLAlchemy 2.0 takes one type.
    """Selects a `User` for each user id that has a session or a note, the empty id too."""
    is_notes = sessions.c.session_id == NOTES
    return (
        select(sessions.c.user_id, func.count().filter(~is_notes), func.max(sessions.c.updated))
        .where(sessions.c.tenant == tenant, ~sessions.c.erased, ~is_notes | (sessions.c.messages > 0))
        .group_by(sessions.c.user_id)
    )


def lock(connection: Connection, key: str, *, epoch: int | None = None, derived: bool = False) -> Session:
    """Locks the session until the transaction ends, and returns it as it is now.

    Work that was based on what the session held passes the `epoch` at which it read, and is
    refused if any of the user's text was withdrawn since. `derived` tells coordinators of new derived data.
    """
    row = connection.execute(_LOCK_BY_KEY, {"session": key, "raised": int(derived)}).one()
    return _writable(Session(**row._mapping), epoch)


def lock_user(connection: Connection, tenant: str, user_id: str, *, shared: bool = False) -> int:
    """Locks the user until the transaction ends, and returns their epoch. Call it before any other lock."""
    if not user_id:
        return 0
    named = {"owner": owner_of(tenant, user_id)}
    connection.execute(_ADD_USER, named)
    return int(connection.execute(_SHARE_USER if shared else _LOCK_USER, named).scalar_one())


def _writable(session: Session, epoch: int | None = None) -> Session:
    if session.erased:
        raise ErasedError(f"The session {session.session_id!r} was erased. Use another session id.")
    if epoch is not None and session.epoch != epoch:
        raise ConflictError("Some of the user's text was erased or hidden meanwhile.")
    return session


@contextmanager
def writing(engine: Engine, scope: Scope, *, create: bool) -> Iterator[tuple[Connection, Session]]:
    """A transaction that holds the session's lock. If it fails, not even a new session remains."""
    with engine.begin() as connection:
        named = _named(scope) | {"raised": 0}
        row = connection.execute(_LOCK_BY_NAME, named).first()
        while row is None and create:  # It goes round again if the key is taken.
            # Under the user's lock, so that no change of their epoch can miss the new session.
            epoch = lock_user(connection, scope.tenant, scope.user_id, shared=True)
            connection.execute(
                _CREATE,
                _named(scope) | {"key": secrets.token_hex(_KEY_BYTES), "now": time.time(), "epoch": epoch},
            )
            row = connection.execute(_LOCK_BY_NAME, named).first()
        if row is None:
            raise unknown(scope)
        yield connection, _writable(Session(**row._mapping))


class Sessions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def find(self, scope: Scope) -> Session | None:
        """The session, even an erased one."""
        with self._engine.connect() as connection:
            row = connection.execute(_FIND, _named(scope)).first()
        return Session(*row) if row else None

    def require(self, scope: Scope) -> Session:
        session = self.find(scope)
        if session is None or session.erased:
            raise unknown(scope)
        return session

    def by_key(self, key: str) -> Session:
        with self._engine.connect() as connection:
            return Session(*connection.execute(_BY_KEY, {"session": key}).one())

    def give_to(self, session: Session, user_id: str) -> Session:
        """Makes a session that is still empty and has no user that user's. Returns it as it then is."""
        with self._engine.begin() as connection:
            epoch = max(lock_user(connection, session.tenant, user_id, shared=True), session.epoch)
            unclaimed = update(sessions).filter_by(key=session.key, user_id="", version=0)
            connection.execute(unclaimed.values(user_id=user_id, epoch=epoch))
        return self.by_key(session.key)

    def of_user(
        self,
        tenant: str,
        user_id: str,
        *,
        after: str = "",
        limit: int | None = None,
        everything: bool = False,
    ) -> list[Session]:
        """With `everything`, erased sessions and the user's notes are listed too."""
        listed = ~sessions.c.erased & (sessions.c.session_id != NOTES)
        query = (
            select(sessions)
            .where(sessions.c.tenant == tenant, sessions.c.user_id == user_id)
            .where(sessions.c.session_id > after, true() if everything else listed)
            .order_by(sessions.c.session_id)
            .limit(limit)
        )
        with self._engine.connect() as connection:
            return [Session(*row) for row in connection.execute(query)]

    def users(self, tenant: str, *, after: str = "", limit: int, only: str | None = None) -> list[User]:
        """Lists the users who have a session or a note."""
        query = users_of(tenant).where(sessions.c.user_id > after).order_by(sessions.c.user_id)
        query = query.where(true() if only is None else sessions.c.user_id == only)
        with self._engine.connect() as connection:
            return [User(*row) for row in connection.execute(query.limit(limit))]

    def shared_chunks(self, tenant: str, user_id: str) -> dict[str, int]:
        """Returns how many chunks each of the user's sessions has, by its key, unless it is private."""
        with self._engine.connect() as connection:
            rows = connection.execute(_SHARED_CHUNKS, {"tenant": tenant, "user": user_id})
            return {row.key: row.chunks for row in rows}

    def users_by_key(self, tenant: str) -> dict[str, str]:
        """Returns the user of each of the tenant's sessions."""
        query = select(sessions.c.key, sessions.c.user_id).filter_by(tenant=tenant)
        with self._engine.connect() as connection:
            return {row.key: row.user_id for row in connection.execute(query)}

    def require_user(self, tenant: str, user_id: str) -> None:
        if not self.users(tenant, limit=1, only=user_id):
            raise NotFoundError(f"There is no user {user_id!r}.")

    def unused_since(self, before: float, whose: Whose) -> list[Scope]:
        """Some of the sessions whose last event is older than that."""
        query = select(sessions.c.tenant, sessions.c.user_id, sessions.c.session_id)
        query = query.where(whose.among(sessions.c.tenant))
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(sessions.c.updated < before, ~sessions.c.erased).limit(100))
            return [Scope(*row) for row in rows]


def _named(scope: Scope) -> dict[str, object]:
    return {"of_tenant": scope.tenant, "of_user": scope.user_id, "named": scope.session_id}


def unknown(scope: Scope) -> NotFoundError:
    owner = f" of the user {scope.user_id!r}" if scope.user_id else ""
    return NotFoundError(f"There is no session {scope.session_id!r}{owner}.")
