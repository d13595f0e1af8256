"""The episodes of each user's sessions, as their other sessions may read them. Every read is bounded.

A session's rows always cover the start of its current branch. Whatever changes a message deletes the rows
from there on, and a job writes them again.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime

from sqlalchemy import Connection, Engine, Select, bindparam, delete, func, insert, select, tuple_, union

from longtalk_server.domain.events import Path
from longtalk_server.domain.readings import READER_VERSION
from longtalk_server.memory.journal.episodes import Episode
from longtalk_server.memory.journal.journal import MOST_AHEAD, last_day_ahead
from longtalk_server.memory.journal.lines import KEPT, Address
from longtalk_server.store.database import in_batches, pack, unpack
from longtalk_server.store.schema import episodes, sessions
from longtalk_server.store.sessions import MAY_LEND, Session, lock, lock_user

FORMAT = f"1 {READER_VERSION}"

_KEY = episodes.c.session, episodes.c.first
_OWN = episodes.c.session == bindparam("key")
_BOUNDS = (
    select(episodes.c.first, episodes.c.last, episodes.c.format).where(_OWN).order_by(episodes.c.first.desc())
)
_LAST_REVISION = select(func.max(episodes.c.revision)).filter_by(owner=bindparam("owner"))
_DROP, _ADD = delete(episodes).where(_OWN, episodes.c.first >= bindparam("start")), insert(episodes)

EpisodeRows = Mapping[bytes, tuple[str, Episode]]
"""Episodes with their sessions' keys, by the bytes in which they are stored."""


class Episodes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def revision(self, owner: str, but: str) -> int:
        """Returns a number that changes with the episodes of the user's other sessions."""
        query = select(episodes.c.revision).where(episodes.c.owner == owner, episodes.c.session != but)
        with self._engine.connect() as connection:
            return connection.scalar(query.order_by(episodes.c.revision.desc()).limit(1)) or 0

    def for_edition(self, owner: str, but: str, most: int, known: EpisodeRows) -> EpisodeRows:
        """Returns so many of the newest and of the worthiest, and those that look ahead.

        One that is still stored as it is `known` is not decoded again.
        """
        c = episodes.c
        others = select(*_KEY).where(c.owner == owner, c.session != but)
        parts = [
            others.filter_by(is_told=False).order_by(c.said.desc()).limit(1),
            others.filter_by(is_told=True).order_by(c.said.desc(), c.first.desc()).limit(most),
            others.where(c.worth >= KEPT).order_by(c.worth.desc(), c.said.desc()).limit(most),
        ]
        with self._engine.connect() as connection:
            found = self._load(connection, parts, known)
            newest = max((each.when.date() for _, each in found.values()), default=None)
            if newest is None:
                return {}
            ahead = others.where(c.ahead >= newest.toordinal(), c.is_told).order_by(c.ahead).limit(MOST_AHEAD)
            return found | self._load(connection, [ahead], known)

    def holding(self, places: Sequence[Address]) -> list[tuple[str, Episode]]:
        """Returns the episodes that hold those places. Both name their sessions by key."""
        c = episodes.c
        parts = [
            select(*_KEY).where(c.session == key, c.first <= span.seq).order_by(c.first.desc()).limit(1)
            for key, span in places
        ]
        with self._engine.connect() as connection:
            return list(self._load(connection, parts, {}).values()) if places else []

    def newest(
        self, owner: str, most: int, *, skipping: int = 0, but: str = "", until: datetime | None = None
    ) -> list[tuple[str, Episode]]:
        """Returns episodes that have a line worth a place in an edition, newest first."""
        c = episodes.c
        query = select(*_KEY).where(c.owner == owner, c.session != but).filter_by(is_told=True)
        query = query.where(c.said <= until.timestamp()) if until else query
        query = query.order_by(c.said.desc(), c.session.desc(), c.first.desc()).offset(skipping).limit(most)
        with self._engine.connect() as connection:
            found = self._load(connection, [query], {}).values()
        return sorted(found, key=lambda pair: (pair[1].when, pair[0], pair[1].first), reverse=True)

    def around(self, owner: str, today: date, most: int) -> list[tuple[str, Episode]]:
        """Returns so many of the episodes that look ahead from that day, that recur, and that last lapsed."""
        ahead, told = episodes.c.ahead, select(*_KEY).filter_by(owner=owner)
        parts = [
            told.where(ahead >= today.toordinal()).order_by(ahead),
            told.where(ahead == date.max.toordinal()),
            told.where(ahead > date.min.toordinal(), ahead < today.toordinal()).order_by(ahead.desc()),
        ]
        with self._engine.connect() as connection:
            return list(self._load(connection, [each.limit(most) for each in parts], {}).values())

    def spanning(self, places: Collection[tuple[str, int]], most: int) -> list[tuple[str, Episode]]:
        """Returns the newest of the episodes that hold those messages, each a session's key and a seq."""
        c, seqs = episodes.c, defaultdict[str, list[int]](list)
        for key, seq in places:
            seqs[key].append(seq)
        bounds = select(c.said, *_KEY, c.last)
        with self._engine.connect() as connection:
            rows = [
                r for some in in_batches(seqs) for r in connection.execute(bounds.where(c.session.in_(some)))
            ]
            held = sorted(
                (said, key, a) for said, key, a, b in rows if any(a <= seq <= b for seq in seqs[key])
            )
            wanted = select(*_KEY).where(tuple_(*_KEY).in_([each[1:] for each in held[-most:]]))
            return list(self._load(connection, [wanted], {}).values()) if held else []

    def open_from(self, key: str, path: Path) -> int:
        """Returns the first message of the path's last episode, which later messages may still join."""
        with self._engine.connect() as connection:
            rows = connection.execute(_BOUNDS, {"key": key})
            return next((row.first for row in rows if row.last in path and row.format == FORMAT), 0)

    def save(self, session: Session, first: int, cut: Sequence[Episode]) -> None:
        """Replaces the session's episodes from that message on, unless its epoch has changed meanwhile."""
        owner = session.owner
        with self._engine.begin() as connection:
            lock_user(connection, session.tenant, session.user_id)
            lock(connection, session.key, epoch=session.epoch)
            last = connection.scalar(_LAST_REVISION, {"owner": owner})
            # The clock keeps a number from coming back after its rows were deleted.
            revision = max((last or 0) + 1, time.time_ns() // 1_000_000)
            connection.execute(_DROP, {"key": session.key, "start": first})
            if cut:
                same = {"session": session.key, "owner": owner, "revision": revision, "format": FORMAT}
                connection.execute(_ADD, [same | _row(each) for each in cut])

    def _load(
        self, connection: Connection, parts: Sequence[Select[str, int]], known: EpisodeRows
    ) -> dict[bytes, tuple[str, Episode]]:
        """A release that knows no episodes may have erased a session, or made it private, in an upgrade."""
        wanted = union(*(select(part.subquery()) for part in parts)).subquery()
        query = (
            select(episodes.c.session, episodes.c.body)
            .select_from(wanted)
            .join(episodes, (episodes.c.session == wanted.c.session) & (episodes.c.first == wanted.c.first))
            .join(sessions, sessions.c.key == episodes.c.session)
            .where(episodes.c.format == FORMAT, MAY_LEND)
        )
        rows = connection.execute(query).all()
        return {body: (key, known[body][1] if body in known else unpack(body, Episode)) for key, body in rows}


def quoted_in(episodes: Iterable[tuple[str, Episode]]) -> defaultdict[str, set[int]]:
    """Returns the messages from which the episodes, each with its session's key, quote the user."""
    places = defaultdict[str, set[int]](set)
    for key, episode in episodes:
        places[key].update(
            line.span.seq for line in (*episode.lines, *episode.ending) if line.kind != "reply"
        )
    return places


def time_of(revision: int) -> datetime | None:
    """Returns a time by which that revision of a user's episodes was written, if it is one."""
    return datetime.fromtimestamp(revision / 1000, UTC) if revision > 0 else None


def _row(episode: Episode) -> dict[str, object]:
    return {
        "first": episode.first,
        "last": episode.last,
        "said": episode.when.timestamp(),
        "worth": episode.worth,
        "is_told": episode.worth >= KEPT,
        "ahead": last_day_ahead(episode).toordinal(),
        "body": pack(episode),
    }
