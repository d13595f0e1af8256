"""Users' profiles, as a row for each sentence. A turn reads a bounded part, and a job reads the whole.

A job writes only if the profile's version is still the one that it read. The fence raises that version,
so a job that read withdrawn text cannot put it back.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import msgpack
from sqlalchemy import ColumnElement, Engine, bindparam, delete, insert, select, union, update

from longtalk_server.errors import ConflictError
from longtalk_server.memory.journal.profile import Entry, Profile
from longtalk_server.store.database import encoded
from longtalk_server.store.jobs import enqueue_profile
from longtalk_server.store.schema import profile_entries as entries
from longtalk_server.store.schema import profiles, sessions
from longtalk_server.store.search.far import Places, at
from longtalk_server.store.sessions import Scope, Session, lock, lock_user, writing
from longtalk_server.store.withdrawal.fence import drop_episodes, fenced

WORTHIEST = 128
NEWEST = 32
"""A turn reads so many of the worthiest threads, and of the newest."""

_PLACE = "session", "seq", "span_start"
_COLUMNS = "thread", "said", "worth", "shared", "body"
_REMOVE = delete(entries).filter_by(**{name: bindparam(name) for name in _PLACE})
_Key = tuple[str, int, int]
"""A session's id, a seq and an offset."""


class Profiles:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def counters(self, owner: str) -> tuple[int, int]:
        """Returns the profile's version and its epoch. Read them before anything that rests on them."""
        with self._engine.connect() as connection:
            row = connection.execute(
                select(profiles.c.version, profiles.c.epoch).filter_by(owner=owner)
            ).first()
        return (row.version, row.epoch) if row else (0, 0)

    def whole(self, owner: str) -> list[Entry]:
        return self._load(entries.c.owner == owner)

    def for_turn(self, owner: str, own: str, fetched: Places) -> list[Entry]:
        """Returns the threads that a turn of the session `own` may quote."""
        c = entries.c
        threads = select(c.thread).where(c.owner == owner)
        parts = (
            threads.where(c.worth > 0).order_by(c.worth.desc(), c.said.desc()).limit(WORTHIEST),
            threads.filter_by(hidden=False).order_by(c.said.desc()).limit(NEWEST),
            select(c.thread).where(c.session == own, c.shared),
            select(c.thread).where(at(entries, fetched)),
        )
        wanted = union(*(select(part.subquery().c.thread) for part in parts))
        return self._load((c.owner == owner) & c.thread.in_(wanted))

    def save(self, session: Session, version: int, new: Sequence[Entry]) -> None:
        """Writes the rows that differ. Raises ConflictError if the profile has changed since `version`."""
        before, after = self._stored_rows(session.owner), _rows(new)
        stale = [place for place, row in before.items() if after.get(place) != row]
        fresh = [place for place, row in after.items() if before.get(place) != row]
        if not (stale or fresh):
            return
        owner = session.owner
        with self._engine.begin() as connection:
            names = select(sessions.c.session_id, sessions.c.key).filter_by(
                tenant=session.tenant, user_id=session.user_id
            )
            keys = {name: key for name, key in connection.execute(names)}  # noqa: C416
            lock_user(connection, session.tenant, session.user_id)
            raised = update(profiles).filter_by(owner=owner, version=version).values(version=version + 1)
            if not connection.execute(raised).rowcount:
                raise ConflictError("The profile was changed meanwhile.")

            def keyed(place: _Key) -> dict[str, object]:
                return dict(zip(_PLACE, (keys[place[0]], *place[1:]), strict=True))

            if stale:
                connection.execute(_REMOVE, list(map(keyed, stale)))
            if fresh:
                rows = [keyed(place) | after[place] for place in fresh]
                connection.execute(insert(entries).values(owner=owner, hidden=False), rows)

    def set_private(self, scope: Scope, private: bool) -> None:
        """What other sessions have recalled from this one, and it from them, leaves their prompts."""
        with writing(self._engine, scope, create=True) as (connection, session):
            if session.private == private:
                return
            if not session.version:  # Nothing can have read from it.
                connection.execute(update(sessions).filter_by(key=session.key).values(private=private))
                return
        with fenced(self._engine, scope) as fence:
            connection, key = fence.connection, session.key
            lock(connection, key, derived=True)
            connection.execute(update(sessions).filter_by(key=key).values(private=private))
            if private:
                connection.execute(delete(entries).filter_by(session=key))
                drop_episodes(connection, key, 0)
                fence.drop_prompts({key, *fence.borrowers([key])})
            enqueue_profile(connection, session)

    def _stored_rows(self, owner: str) -> dict[_Key, dict[str, object]]:
        columns = (entries.c[name] for name in ("seq", "span_start", *_COLUMNS))
        query = select(sessions.c.session_id, *columns).join(sessions, sessions.c.key == entries.c.session)
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(entries.c.owner == owner, ~entries.c.hidden)).all()
        return {row[:3]: dict(zip(_COLUMNS, row[3:], strict=True)) for row in rows}

    def _load(self, wanted: ColumnElement[bool]) -> list[Entry]:
        with self._engine.connect() as connection:
            bodies = connection.scalars(select(entries.c.body).where(wanted, ~entries.c.hidden)).all()
        return list(map(msgpack.Decoder(Entry).decode, bodies))


def _rows(whole: Sequence[Entry]) -> dict[_Key, dict[str, object]]:
    profile, spread = Profile(whole), defaultdict[str, set[str]](set)
    worths = {profile.entry(item.joined[-1].statement).id: worth for item, worth in profile.standing()}
    for entry in whole:
        spread[entry.thread].add(entry.statement.session)
    return {
        _key(entry): {
            "thread": entry.thread,
            "said": entry.statement.when.timestamp(),
            "worth": worths.get(entry.id, 0),
            "shared": len(spread[entry.thread]) > 1,
            "body": encoded(entry),
        }
        for entry in whole
    }


def _key(entry: Entry) -> _Key:
    said = entry.statement
    return said.session, said.span.seq, said.span.start
