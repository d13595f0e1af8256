"""Users' profiles, as a row for each sentence. A turn or a job reads a bounded part.

A job writes only if the profile's version is still the one that it read. The fence raises that version,
so a job that read withdrawn text cannot put it back.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from msgspec import Struct, msgpack
from sqlalchemy import Engine, Executable, bindparam, delete, exists, insert, select, text, union_all, update

from longtalk_server.errors import ConflictError
from longtalk_server.memory.journal.profile import Entry, Profile
from longtalk_server.store.database import encoded, in_batches
from longtalk_server.store.jobs import enqueue_profile
from longtalk_server.store.schema import profile_entries as entries
from longtalk_server.store.schema import profiles, sessions
from longtalk_server.store.search.far import Places, at
from longtalk_server.store.sessions import Scope, Session, lock, lock_user, writing
from longtalk_server.store.withdrawal.fence import drop_episodes, fenced

WORTHIEST = 128
NEWEST = 32
"""A turn reads so many of the worthiest threads, and of the newest."""
LAST_ENTRIES = 4
"""An abridged thread has its first entry and so many of its last."""
COMPARED_WORTHIEST = 512
COMPARED_NEWEST = 128
"""A job compares a new sentence with so many entries, besides those that its words lead to."""

_PLACE = "session", "seq", "span_start"
_COLUMNS = "thread", "said", "worth", "shared", "body"
_REMOVE = delete(entries).filter_by(**{name: bindparam(name) for name in _PLACE})
_ROWS = (
    select(entries.c.session, sessions.c.session_id, *(entries.c[name] for name in (*_PLACE[1:], *_COLUMNS)))
    .join(sessions, sessions.c.key == entries.c.session)
    .where(~entries.c.hidden)
)
_ROW = "e.session, (SELECT session_id FROM sessions WHERE key = e.session), " + ", ".join(
    f"e.{name}" for name in (*_PLACE[1:], *_COLUMNS)
)
_BODIES = select(entries.c.thread, entries.c.body).where(~entries.c.hidden)
_VERSION = select(
    profiles.c.version, exists().where(entries.c.session == bindparam("own")).label("has_entries")
).where(profiles.c.owner == bindparam("owner"))
_COUNTERS = select(profiles.c.version, profiles.c.epoch).filter_by(owner=bindparam("owner"))
_SINCE = _ROWS.where(entries.c.session == bindparam("key"), entries.c.seq >= bindparam("first"))
_SESSIONS_AT_ONCE = 500
"""SQLite refuses a condition of over 1,000 alternatives."""
_OF_THREAD = "FROM profile_entries WHERE owner = :owner AND thread = t.value"
_ENDS = (
    f"<= (SELECT min(said) {_OF_THREAD})",  # With "=", PostgreSQL may hash all of the table.
    f">= coalesce((SELECT said {_OF_THREAD} ORDER BY said DESC LIMIT 1 OFFSET {LAST_ENTRIES - 1}), -1e18)",
)
_EACH = {"sqlite": "json_each(:threads)", "postgresql": "json_array_elements_text(CAST(:threads AS json))"}
_DECODER = msgpack.Decoder(Entry)
_Key = tuple[str, int, int]
"""A session's id, a seq and an offset."""


class _Topic(Struct):
    topic: bytes


class _Compared(Struct):
    """As much of an entry as a comparison needs."""

    thread: str
    statement: _Topic


@dataclass(frozen=True, slots=True)
class ProfilePart:
    """Some of a profile's rows, as a job read them."""

    rows: dict[_Key, dict[str, Any]]
    session_keys: dict[str, str]

    def __or__(self, other: "ProfilePart") -> "ProfilePart":
        return ProfilePart(self.rows | other.rows, self.session_keys | other.session_keys)

    @property
    def threads(self) -> set[str]:
        return {row["thread"] for row in self.rows.values()}

    @property
    def entries(self) -> list[Entry]:
        return [_DECODER.decode(row["body"]) for row in self.rows.values()]


class Profiles:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def counters(self, owner: str) -> tuple[int, int]:
        """Returns the profile's version and its epoch. Read them before anything that rests on them."""
        with self._engine.connect() as connection:
            row = connection.execute(_COUNTERS, {"owner": owner}).first()
        return (row.version, row.epoch) if row else (0, 0)

    def shared_version(self, owner: str, own: str) -> int | None:
        """Returns the profile's version, or None if the session `own` has entries, and so its own view."""
        with self._engine.connect() as connection:
            row = connection.execute(_VERSION, {"owner": owner, "own": own}).first()
        return 0 if row is None else None if row.has_entries else row.version

    def whole(self, owner: str) -> list[Entry]:
        return self.all_rows(owner).entries

    def for_turn(self, owner: str, own: str, fetched: Places) -> list[Entry]:
        """Returns the threads that a turn of the session `own` may quote, abridged but for what it holds."""
        with self._engine.connect() as connection:
            held = [*connection.execute(_BODIES.where(entries.c.session == own, entries.c.shared)).all()]
            for keys in in_batches(fetched, _SESSIONS_AT_ONCE):
                held += connection.execute(_BODIES.where(at(entries, {k: fetched[k] for k in keys}))).all()
            foremost = connection.scalars(_foremost("thread", WORTHIEST, NEWEST), {"owner": owner}).all()
            given = {"owner": owner, "threads": json.dumps(list({*foremost, *(each for each, _ in held)}))}
            ends = connection.scalars(_abridging(self._engine.name, "e.body"), given).all()
        return list(map(_DECODER.decode, {*ends, *(body for _, body in held)}))

    def topics(self, owner: str, led_to: Places) -> list[tuple[str, bytes]]:
        """Returns the thread and topic of the worthiest entries, the newest, and those in the messages."""
        foremost = _foremost("body", COMPARED_WORTHIEST, COMPARED_NEWEST)
        with self._engine.connect() as connection:
            bodies = set(connection.scalars(foremost, {"owner": owner}).all())
            bodies.update(connection.scalars(select(entries.c.body).where(at(entries, led_to))))
        found = map(msgpack.Decoder(_Compared).decode, bodies)
        return sorted({(each.thread, each.statement.topic) for each in found if each.statement.topic})

    def all_rows(self, owner: str) -> ProfilePart:
        return self._read([_ROWS.where(entries.c.owner == owner)])

    def since(self, key: str, first: int) -> ProfilePart:
        return self._read([_SINCE], key=key, first=first)

    def unabridged(self, owner: str, threads: Collection[str]) -> ProfilePart:
        of_user = _ROWS.where(entries.c.owner == owner)
        return self._read(of_user.where(entries.c.thread.in_(some)) for some in in_batches(threads))

    def abridged(self, owner: str, threads: Collection[str]) -> ProfilePart:
        """Returns the first entry of each thread and its last few, without reading those between."""
        return self._read(
            [_abridging(self._engine.name, _ROW)], owner=owner, threads=json.dumps(list(threads))
        )

    def save(self, session: Session, version: int, part: ProfilePart, new: Sequence[Entry]) -> None:
        """Puts the entries in the part's place. Raises ConflictError if the profile is past that version."""
        before, after = part.rows, _rows(new)
        stale = [place for place, row in before.items() if after.get(place) != row]
        fresh = [place for place, row in after.items() if before.get(place) != row]
        if not (stale or fresh):
            return
        owner, keys = session.owner, part.session_keys | {session.session_id: session.key}
        with self._engine.begin() as connection:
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

    def _read(self, queries: Iterable[Executable], **given: object) -> ProfilePart:
        part = ProfilePart({}, {})
        with self._engine.connect() as connection:
            for query in queries:
                for key, name, seq, start, *columns in connection.execute(query, given).all():
                    part.rows[name, seq, start] = dict(zip(_COLUMNS, columns, strict=True))
                    part.session_keys[name] = key
        return part


@cache
def _foremost(column: str, worthiest: int, newest: int) -> Executable:
    c = entries.c
    of_user = select(c[column]).where(c.owner == bindparam("owner"))
    parts = (
        of_user.where(c.worth > 0).order_by(c.worth.desc(), c.said.desc()).limit(worthiest),
        of_user.filter_by(hidden=False).order_by(c.said.desc()).limit(newest),
    )
    return union_all(*(select(part.subquery()) for part in parts))


@cache
def _abridging(dialect: str, columns: str) -> Executable:
    """CROSS JOIN makes SQLite start from the threads."""
    selects = (
        f"SELECT {columns} FROM {_EACH[dialect]} t CROSS JOIN profile_entries e"
        f" WHERE e.owner = :owner AND e.thread = t.value AND e.said {end} AND NOT e.hidden"
        for end in _ENDS
    )
    return text(" UNION ALL ".join(selects))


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
