"""Durable background work. A session has at most one job of a kind: asking again moves its target."""

import time
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, Connection, Engine, delete, func, literal, select, true, update

from longtalk_server.store.database import upsert
from longtalk_server.store.schema import jobs, sessions
from longtalk_server.store.sessions import Session

JobKind = Literal["compact", "profile", "index", "reindex", "purge"]

GRACE_S = 10.0
"""A new job waits this long for its coordinator to release it into a gap. Then any worker takes it."""
LEASE_S = 30.0
MAX_FAILURES = 8
"""After this many failures in a row, a job is set aside until it is asked for again."""

_FRESH = {"asks": 0, "lease": 0.0, "failures": 0, "error": ""}
_ASKED_AGAIN = {"asks": jobs.c.asks + 1, "failures": jobs.c.failures % MAX_FAILURES}


@dataclass(frozen=True, slots=True)
class Job:
    session: str
    kind: JobKind
    target: int
    """The message to work up to."""
    asks: int
    failures: int


def enqueue(
    connection: Connection, key: str, kind: JobKind, target: int, *, after_s: float = GRACE_S
) -> None:
    connection.execute(
        upsert(connection, jobs)
        .values(session=key, kind=kind, target=target, due=time.time() + after_s, **_FRESH)
        .on_conflict_do_update(
            index_elements=["session", "kind"],
            set_={"target": target, **_ASKED_AGAIN},
        )
    )


def enqueue_profile(connection: Connection, session: Session) -> None:
    """The job is light, and another session may be waiting for it, so it is due at once."""
    if session.user_id:
        enqueue(connection, session.key, "profile", 0, after_s=0)


class Jobs:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def enqueue(self, key: str, kind: JobKind, target: int) -> None:
        with self._engine.begin() as connection:
            enqueue(connection, key, kind, target)

    def unread(self, tenant: str, user_id: str, *, written_since: float = 0, but: str = "") -> list[str]:
        """Returns the user's sessions that the profile does not reflect yet, the last written first."""
        query = (
            select(sessions.c.key, sessions.c.updated)
            .join(jobs, jobs.c.session == sessions.c.key)
            .where(sessions.c.tenant == tenant, sessions.c.user_id == user_id, sessions.c.key != but)
            .where(sessions.c.updated >= written_since, jobs.c.failures < MAX_FAILURES)
            .where(jobs.c.kind.in_(["reindex", "index", "profile"]))
        )
        with self._engine.connect() as connection:
            return list(connection.scalars(query.distinct().order_by(sessions.c.updated.desc())))

    def awaits(self, key: str, kind: JobKind) -> bool:
        with self._engine.connect() as connection:
            return connection.scalar(select(jobs.c.kind).filter_by(session=key, kind=kind)) is not None

    def reindex(self, tenant: str | None) -> int:
        """Queues a rebuild for each session of the tenant, or of all tenants. Returns their number."""
        live = [~sessions.c.erased, sessions.c.tenant == tenant if tenant is not None else true()]
        same = {"kind": "reindex", "target": 0, "due": 0.0, **_FRESH}
        rows = select(sessions.c.key, *map(literal, same.values())).where(*live)
        with self._engine.begin() as connection:
            connection.execute(
                upsert(connection, jobs)
                .from_select(["session", *same], rows)
                .on_conflict_do_update(index_elements=["session", "kind"], set_=_ASKED_AGAIN)
            )
            return connection.scalar(select(func.count()).select_from(sessions).where(*live)) or 0

    def discard(self, kind: JobKind, *, but: str) -> None:
        """Drops the other sessions' jobs of a kind, when one job does the work of all."""
        with self._engine.begin() as connection:
            connection.execute(delete(jobs).where(jobs.c.kind == kind, jobs.c.session != but))

    def claim(self, kind: JobKind, key: str | None = None) -> Job | None:
        """Leases the job that has been due the longest; or the named session's, unless it is backing off."""
        now = time.time()
        ready = jobs.c.due <= now
        if key is not None:
            ready = (jobs.c.session == key) & (ready | (jobs.c.failures == 0))
        free = [jobs.c.kind == kind, jobs.c.lease < now, jobs.c.failures < MAX_FAILURES]
        with self._engine.begin() as connection:
            while session := connection.scalar(
                select(jobs.c.session).where(ready, *free).order_by(jobs.c.due).limit(1)
            ):
                leased = connection.execute(
                    update(jobs)
                    .where(jobs.c.session == session, *free)
                    .values(lease=now + LEASE_S)
                    .returning(jobs.c.target, jobs.c.asks, jobs.c.failures)
                ).first()
                if leased:
                    return Job(session, kind, *leased)
        return None

    def renew(self, job: Job) -> None:
        with self._engine.begin() as connection:
            connection.execute(
                update(jobs).where(_row(job), jobs.c.lease > 0).values(lease=time.time() + LEASE_S)
            )

    def release(self, job: Job, *, done: bool) -> None:
        """Ends a lease. A job with more to do, or that was asked for again, goes to the back of the queue."""
        with self._engine.begin() as connection:
            if done:
                connection.execute(delete(jobs).where(_row(job), jobs.c.asks == job.asks))
            connection.execute(update(jobs).where(_row(job)).values(lease=0, due=time.time(), failures=0))

    def fail(self, job: Job, error: str) -> None:
        again = time.time() + 2**job.failures
        with self._engine.begin() as connection:
            connection.execute(
                update(jobs)
                .where(_row(job))
                .values(lease=0, due=again, failures=job.failures + 1, error=error[:256])
            )

    def backlog(self, *, set_aside: bool = False) -> dict[str, int]:
        """How many jobs of each kind wait or run; or else, how many were set aside."""
        counted = jobs.c.failures >= MAX_FAILURES if set_aside else jobs.c.failures < MAX_FAILURES
        with self._engine.connect() as connection:
            rows = connection.execute(select(jobs.c.kind, func.count()).where(counted).group_by(jobs.c.kind))
            return {kind: count for kind, count in rows}  # noqa: C416


def _row(job: Job) -> ColumnElement[bool]:
    return (jobs.c.session == job.session) & (jobs.c.kind == job.kind)
