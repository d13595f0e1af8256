"""Users' profiles, as a row for each sentence. A turn reads a bounded part, and a job reads the whole.

A job writes only if the profile's version is still the one that it read. Erasure raises that version,
so a job that read erased text cannot put it back.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import msgpack
from sqlalchemy import ColumnElement, Connection, Engine, bindparam, delete, insert, select, union, update

from longtalk_server.domain.spans import Span
from longtalk_server.errors import ConflictError
from longtalk_server.memory.facts.profile import Entry, Profile
from longtalk_server.store.database import upsert
from longtalk_server.store.jobs import enqueue_profile
from longtalk_server.store.schema import profile_entries as entries
from longtalk_server.store.schema import profiles, sessions
from longtalk_server.store.search.far import Places, at
from longtalk_server.store.sessions import Scope, Session, writing

WORTHIEST = 128
NEWEST = 32
MAX_HIDDEN = 1_000
"""A turn reads so many of the worthiest threads and of the newest, and so many forgotten sentences."""

_PLACE = "session", "seq", "span_start"
_COLUMNS = "thread", "said", "worth", "shared", "hidden"
_Place = tuple[str, int, int]
"""A session's id, a seq and an offset."""


def withdraw(connection: Connection, session: Session, *, seq: int | None = None, erased: bool) -> None:
    """Takes a message, or for None the whole session, out of the profile. A job then links the rest again."""
    raised = {"version": profiles.c.version + 1, "epoch": profiles.c.epoch + int(erased)}
    first = upsert(connection, profiles).values(owner=session.owner, version=1, epoch=int(erased))
    connection.execute(first.on_conflict_do_update(index_elements=["owner"], set_=raised))
    removal = delete(entries).filter_by(session=session.key)
    connection.execute(removal if seq is None else removal.filter_by(seq=seq))
    enqueue_profile(connection, session)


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
        """Returns the threads that a turn of the session `own` may quote, and the forgotten sentences."""
        c = entries.c
        threads = select(c.thread).where(c.owner == owner)
        parts = (
            threads.where(c.worth > 0).order_by(c.worth.desc(), c.said.desc()).limit(WORTHIEST),
            threads.filter_by(hidden=False).order_by(c.said.desc()).limit(NEWEST),
            threads.filter_by(hidden=True).order_by(c.said.desc()).limit(MAX_HIDDEN),
            select(c.thread).where(c.session == own, c.shared),
            select(c.thread).where(at(entries, fetched)),
        )
        wanted = union(*(select(part.subquery().c.thread) for part in parts))
        return self._load((c.owner == owner) & c.thread.in_(wanted))

    def hidden_from_outside(self, key: str) -> dict[Span, datetime]:
        """Returns the session's sentences that another session or a caller asked to forget, and when."""
        hidden = self._load((entries.c.session == key) & entries.c.hidden)
        return {e.statement.span: e.hidden_at for e in hidden if e.hidden_at and not e.forgotten_at}

    def save(self, session: Session, version: int, old: Sequence[Entry], new: Sequence[Entry]) -> None:
        """Writes the rows that differ. Raises ConflictError if the profile has changed since `version`."""
        before, after = self._stored_rows(session.owner, old), _rows(new)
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
            connection.execute(
                upsert(connection, profiles).values(owner=owner, version=0, epoch=0).on_conflict_do_nothing()
            )
            raised = update(profiles).filter_by(owner=owner, version=version).values(version=version + 1)
            if not connection.execute(raised).rowcount:
                raise ConflictError("The profile was changed meanwhile.")

            def keyed(place: _Place) -> dict[str, object]:
                return dict(zip(_PLACE, (keys[place[0]], *place[1:]), strict=True))

            if stale:
                removal = delete(entries).filter_by(**{name: bindparam(name) for name in _PLACE})
                connection.execute(removal, list(map(keyed, stale)))
            if fresh:
                rows = [
                    keyed(place) | after[place] | {"body": msgpack.encode(after[place]["body"])}
                    for place in fresh
                ]
                connection.execute(insert(entries).values(owner=owner), rows)
        was, now = ({place for place, row in rows.items() if row["hidden"]} for rows in (before, after))
        self._announce(keys[name] for name, _, _ in was ^ now)

    def set_private(self, scope: Scope, private: bool) -> None:
        with writing(self._engine, scope, create=True) as (connection, session):
            if session.private != private:
                changed = {"private": private, "revision": session.revision + 1}
                connection.execute(update(sessions).filter_by(key=session.key).values(changed))
                withdraw(connection, session, erased=False)

    def _stored_rows(self, owner: str, whole: Sequence[Entry]) -> dict[_Place, dict[str, object]]:
        """After an erasure, the other rows of a thread still have the worth that it had before."""
        bodies = {_place(entry): entry for entry in whole}
        columns = (entries.c[name] for name in ("seq", "span_start", *_COLUMNS))
        query = select(sessions.c.session_id, *columns).join(sessions, sessions.c.key == entries.c.session)
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(entries.c.owner == owner)).all()
        return {row[:3]: dict(zip(_COLUMNS, row[3:], strict=True), body=bodies.get(row[:3])) for row in rows}

    def _announce(self, keys: Iterable[str]) -> None:
        """Tells coordinators to look again. Sessions are locked before profiles, so this comes apart."""
        for key in set(keys):
            with self._engine.begin() as connection:
                connection.execute(
                    update(sessions).filter_by(key=key).values(revision=sessions.c.revision + 1)
                )

    def _load(self, wanted: ColumnElement[bool]) -> list[Entry]:
        with self._engine.connect() as connection:
            bodies = connection.scalars(select(entries.c.body).where(wanted)).all()
        return list(map(msgpack.Decoder(Entry).decode, bodies))


def _rows(whole: Sequence[Entry]) -> dict[_Place, dict[str, object]]:
    profile, spread = Profile(whole), defaultdict[str, set[str]](set)
    worths = {profile.entry(item.joined[-1].statement).id: worth for item, worth in profile.standing()}
    for entry in whole:
        spread[entry.thread].add(entry.statement.session)
    return {
        _place(entry): {
            "thread": entry.thread,
            "said": entry.statement.when.timestamp(),
            "worth": worths.get(entry.id, 0),
            "shared": len(spread[entry.thread]) > 1,
            "hidden": entry.hidden_at is not None,
            "body": entry,
        }
        for entry in whole
    }


def _place(entry: Entry) -> _Place:
    said = entry.statement
    return said.session, said.span.seq, said.span.start
