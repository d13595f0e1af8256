"""Durable background work. A session has at most one job of a kind: asking again moves its target."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    bindparam,
    delete,
    func,
    literal,
    select,
    text,
    tuple_,
    update,
)

from longtalk_server.domain.readings import READER_VERSION
from longtalk_server.store.database import upsert
from longtalk_server.store.schema import jobs, readings, sessions
from longtalk_server.store.sessions import Session

JobKind = Literal[
    "compact", "profile", "journal", "index", "reindex", "purge", "scrub", "retire", "describe", "publish"
]
JobState = Literal["waiting", "failing", "set_aside"]

ERASING: frozenset[JobKind] = frozenset({"reindex", "purge", "scrub", "retire"})
"""These finish an erasure, so they are never set aside."""
COMPLETE_ERASURE = 1
"""The target of a purge. Schema 0006's server gives 0, and leaves the newer tables for `adoption.py`."""
GRACE_S = 10.0
"""A new job waits this long for its coordinator to release it into a gap. Then any worker takes it."""
LEASE_S = 30.0
LONGEST_BACKOFF_S = 60.0
FAILING = 3
MAX_FAILURES = 8
"""After this many failures in a row, a job is set aside until it is asked for again."""

_ENQUEUE = text(f"""
    INSERT INTO jobs (session, kind, target, due, asks, lease, failures, error)
    VALUES (:session, :kind, :target, :due, 0, 0, 0, '')
    ON CONFLICT (session, kind) DO UPDATE
    SET target = CASE WHEN jobs.kind IN ('profile', 'purge') AND jobs.target < excluded.target
            THEN jobs.target ELSE excluded.target END,
        asks = jobs.asks + 1, failures = jobs.failures % {MAX_FAILURES}
""")
_IS_JOB = (jobs.c.session == bindparam("key")) & (jobs.c.kind == bindparam("of_kind"))
_IS_FREE = (jobs.c.lease < bindparam("now")) & (jobs.c.failures < MAX_FAILURES)
_IS_DUE = jobs.c.due <= bindparam("now")
_NEXT = (
    select(jobs.c.session, jobs.c.kind)
    .where(jobs.c.kind.in_(bindparam("kinds")), _IS_FREE)
    .order_by(jobs.c.due)
    .limit(1)
)
_NEXT_DUE = _NEXT.where(_IS_DUE)
_NEXT_OF_SESSION = _NEXT.where(jobs.c.session == bindparam("key"), _IS_DUE | (jobs.c.failures == 0))
_CHANGE = update(jobs).where(_IS_JOB)
_LEASE = _CHANGE.where(_IS_FREE).returning(jobs.c.target, jobs.c.asks, jobs.c.failures)
_END = delete(jobs).where(_IS_JOB, jobs.c.asks == bindparam("asked"))
_UNLOCKED = select(jobs.c.session).filter_by(kind=bindparam("of_kind")).with_for_update(skip_locked=True)
"""A write to several sessions' jobs never waits for a row, and so cannot deadlock with an erasure."""
_OF_KIND = jobs.c.kind == bindparam("of_kind")
_READY = _UNLOCKED.where(jobs.c.session.in_(bindparam("keys")), _IS_FREE, _IS_DUE | (jobs.c.failures == 0))
_LEASE_ALL = (
    update(jobs)
    .where(_OF_KIND, jobs.c.session.in_(_READY.correlate(None)))
    .returning(jobs.c.session, jobs.c.kind, jobs.c.target, jobs.c.asks, jobs.c.failures)
)
_UNCHANGED = _UNLOCKED.where(tuple_(jobs.c.session, jobs.c.asks).in_(bindparam("asked")))
_END_ALL = (
    delete(jobs).where(_OF_KIND, jobs.c.session.in_(_UNCHANGED.correlate(None))).returning(jobs.c.session)
)
_FIND = select(jobs.c.kind).where(jobs.c.session == bindparam("key"), jobs.c.kind.in_(bindparam("kinds")))


@dataclass(frozen=True, slots=True)
class Job:
    session: str
    kind: JobKind
    target: int
    """The message to work up to. A profile job has one past the first to work on, or 0 to mend it all."""
    asks: int
    failures: int


def enqueue(
    connection: Connection, key: str, kind: JobKind, target: int, *, after_s: float | None = None
) -> None:
    after_s = GRACE_S if after_s is None else after_s
    connection.execute(
        _ENQUEUE, {"session": key, "kind": kind, "target": target, "due": time.time() + after_s}
    )


def enqueue_profile(connection: Connection, session: Session, *, first: int = -1) -> None:
    """Name the `first` message that has changed, unless text was withdrawn, which can touch any thread.

    The job is light, and another session may be waiting for it, so it is due at once.
    """
    if session.user_id:
        enqueue(connection, session.key, "profile", first + 1, after_s=0)


def _enqueue_all(connection: Connection, kind: JobKind, wanted: ColumnElement[bool]) -> None:
    same = {"kind": kind, "target": 0, "due": 0.0, "asks": 0, "lease": 0.0, "failures": 0, "error": ""}
    rows = select(sessions.c.key, *map(literal, same.values())).where(wanted)
    again = {"asks": jobs.c.asks + 1, "target": 0, "failures": 0}
    new = upsert(connection, jobs).from_select(["session", *same], rows)
    connection.execute(new.on_conflict_do_update(index_elements=["session", "kind"], set_=again))


class Jobs:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def enqueue(self, key: str, kind: JobKind, target: int, *, after_s: float | None = None) -> None:
        with self._engine.begin() as connection:
            enqueue(connection, key, kind, target, after_s=after_s)

    def unread(
        self, tenant: str, user_id: str, *, written_since: float = 0, but: str = "", journal: bool = False
    ) -> list[str]:
        """Returns the sessions that the profile or, if asked, the journal lacks, the last written first."""
        kinds = ["index", "profile", "journal"] if journal else ["index", "profile"]
        query = (
            select(sessions.c.key, sessions.c.updated)
            .join(jobs, jobs.c.session == sessions.c.key)
            .where(sessions.c.tenant == tenant, sessions.c.user_id == user_id, sessions.c.key != but)
            .where(sessions.c.updated >= written_since, jobs.c.failures < MAX_FAILURES)
            .where(jobs.c.kind.in_(kinds) | ((jobs.c.kind == "reindex") & (jobs.c.failures == 0)))
        )
        with self._engine.connect() as connection:
            return list(connection.scalars(query.distinct().order_by(sessions.c.updated.desc())))

    def awaits(self, key: str, *kinds: JobKind) -> bool:
        with self._engine.connect() as connection:
            return connection.scalar(_FIND, {"key": key, "kinds": kinds}) is not None

    def reindex(self, tenant: str | None) -> int:
        """Queues a rebuild of the vectors of the tenant's sessions, or of all. Returns their number.

        A tenant also has those jobs done again that another release may have taken, during an upgrade.
        """
        live = ~sessions.c.erased
        with self._engine.begin() as connection:
            if tenant is None:
                _enqueue_all(connection, "reindex", live)
            else:
                live &= (own := sessions.c.tenant == tenant)
                misread = select(readings).where(
                    readings.c.session == sessions.c.key, readings.c.reader != READER_VERSION
                )
                connection.execute(update(sessions).where(own, misread.exists()).values(encoder="unknown"))
                _enqueue_all(connection, "reindex", own)
                _enqueue_all(connection, "profile", live & (sessions.c.user_id != ""))
            return connection.scalar(select(func.count()).select_from(sessions).where(live)) or 0

    def refill(self, keys: Collection[str], purging: Job) -> None:
        """Queues a rebuild for the sessions whose vectors one purge drops, in place of their own purges."""
        with self._engine.begin() as connection:
            for key in keys:
                enqueue(connection, key, "reindex", 0, after_s=0)
                if key != purging.session:
                    purged = delete(jobs).where(_IS_JOB, jobs.c.target == COMPLETE_ERASURE)
                    connection.execute(purged, {"key": key, "of_kind": "purge"})

    def settle(self, key: str, kind: JobKind, target: int) -> None:
        """Ends a job whose work was done without it, unless it has been asked for more since."""
        with self._engine.begin() as connection:
            connection.execute(
                delete(jobs).where(_IS_JOB, jobs.c.target <= target), {"key": key, "of_kind": kind}
            )

    def claim(self, kinds: Collection[JobKind], key: str | None = None) -> Job | None:
        """Leases the job that has been due the longest; or the named session's, unless it is backing off."""
        now, query = time.time(), _NEXT_DUE if key is None else _NEXT_OF_SESSION
        with self._engine.begin() as connection:
            while found := connection.execute(query, {"kinds": list(kinds), "key": key, "now": now}).first():
                named = {"key": found.session, "of_kind": found.kind}
                if leased := connection.execute(_LEASE, named | {"now": now, "lease": now + LEASE_S}).first():
                    return Job(found.session, found.kind, *leased)
        return None

    def claim_all(self, kind: JobKind, keys: Sequence[str]) -> list[Job]:
        """Leases those of the sessions' jobs that are ready."""
        now = time.time()
        with self._engine.begin() as connection:
            given = {"of_kind": kind, "keys": keys, "now": now, "lease": now + LEASE_S}
            return [Job(*row) for row in connection.execute(_LEASE_ALL, given)]

    def end_all(self, done: Sequence[Job]) -> None:
        """Ends jobs of one kind. An index job that was asked for again waits to be released, as if new."""
        with self._engine.begin() as connection:
            asked = [(job.session, job.asks) for job in done]
            ended = set(connection.scalars(_END_ALL, {"of_kind": done[0].kind, "asked": asked}))
        for job in done:
            if job.session not in ended:
                self.release(job, done=True, after_s=GRACE_S if job.kind == "index" else 0)

    def renew(self, job: Job) -> None:
        with self._engine.begin() as connection:
            connection.execute(
                _CHANGE.where(jobs.c.lease > 0), _named(job) | {"lease": time.time() + LEASE_S}
            )

    def release(self, job: Job, *, done: bool, after_s: float = 0) -> None:
        """Ends a lease. A job with more to do, or that was asked for again, goes to the back of the queue."""
        with self._engine.begin() as connection:
            if not (done and connection.execute(_END, _named(job) | {"asked": job.asks}).rowcount):
                again = {"lease": 0, "due": time.time() + after_s, "failures": 0}
                connection.execute(_CHANGE, _named(job) | again)

    def fail(self, job: Job, error: str, *, is_outage: bool = False) -> None:
        """A job is not set aside for an outage of something that it needs, however long that lasts."""
        most = MAX_FAILURES - (is_outage or job.kind in ERASING)
        again = time.time() + min(2**job.failures, LONGEST_BACKOFF_S)
        failed = {"lease": 0, "due": again, "failures": min(job.failures + 1, most), "error": error[:256]}
        with self._engine.begin() as connection:
            connection.execute(_CHANGE, _named(job) | failed)

    def backlog(self, state: JobState = "waiting") -> dict[str, int]:
        """Counts the jobs of each kind in that state. Those that are failing are waiting too."""
        counted = {
            "waiting": jobs.c.failures < MAX_FAILURES,
            "failing": jobs.c.failures.between(FAILING, MAX_FAILURES - 1),
            "set_aside": jobs.c.failures >= MAX_FAILURES,
        }[state]
        with self._engine.connect() as connection:
            rows = connection.execute(select(jobs.c.kind, func.count()).where(counted).group_by(jobs.c.kind))
            return {kind: count for kind, count in rows}  # noqa: C416


def _named(job: Job) -> dict[str, object]:
    return {"key": job.session, "of_kind": job.kind}
