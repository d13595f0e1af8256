"""Background work: detached tasks, and durable jobs that run when they are released or fall due."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from longtalk_server.errors import ConflictError, ErasedError, UnavailableError
from longtalk_server.runtime.yielding import Yielding
from longtalk_server.store.database import is_outage
from longtalk_server.store.jobs import LEASE_S, Job, JobKind, Jobs

log = logging.getLogger(__name__)

_POLL_S = 2.0

Step = Callable[[Job], Awaitable[bool]]
"""Does a bounded, idempotent piece of a job, and says whether that finished it."""


T = TypeVar("T")


def detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that outlives the request which started it.

    When a request is cancelled, Serve cancels every call to a peer that was made in its context.
    """
    return asyncio.create_task(work, context=Context())


def is_shutdown(error: Exception) -> bool:
    """Whether the process is exiting, so that Python starts no more threads."""
    return isinstance(error, RuntimeError) and str(error).endswith("shutdown")


class Worker:
    """Runs durable jobs one step at a time, so that a long import cannot hold up other sessions."""

    def __init__(
        self,
        jobs: Jobs,
        steps: dict[JobKind, Step],
        only_when_due: dict[JobKind, Step] | None = None,
        yielding: Yielding | None = None,
    ) -> None:
        self._jobs = jobs
        self._released = list(steps)
        self._steps = steps | (only_when_due or {})
        self._turn = asyncio.Lock()
        self._yielding, self._urgent = yielding, 0

    async def release(self, session: str, *, can_wait: bool = False) -> None:
        """Does the session's jobs, after any live replies if it `can_wait`. They go on without the caller."""
        self._urgent += not can_wait
        try:
            await asyncio.shield(detached(self.drain(session)))
        finally:
            self._urgent -= not can_wait

    async def step_all(self, kind: JobKind, sessions: Sequence[str]) -> list[bool]:
        """Does one step of the sessions' jobs side by side, and says of each whether it has more to do."""
        return await asyncio.shield(detached(self._step_all(kind, sessions)))

    async def give_way(self) -> None:
        """Waits for the replies on this machine's cores, unless a user is waiting for the worker."""
        if self._yielding:
            await self._yielding.wait(lambda: self._urgent > 0)

    async def drain(self, session: str | None = None) -> None:
        """Works until the session, or else the whole queue, has no job that is ready."""
        kinds = self._released if session else list(self._steps)
        while await self._step(kinds, session):
            pass

    async def poll(self, pause_s: float = _POLL_S) -> None:
        """Runs jobs as they fall due, until the task is cancelled or the process exits."""
        while True:
            try:
                await self.drain()
            except Exception as error:
                if is_shutdown(error):
                    return
                log.warning("The job queue cannot be reached: %s", type(error).__name__)
            await asyncio.sleep(pause_s)

    async def _step(self, kinds: list[JobKind], session: str | None) -> bool:
        async with self._turn:
            await self.give_way()
            job = await asyncio.to_thread(self._jobs.claim, kinds, session)
            if job is None:
                return False
            if (done := await self._attempt(job)) is not None:
                await asyncio.to_thread(self._jobs.release, job, done=done)
            return True

    async def _step_all(self, kind: JobKind, sessions: Sequence[str]) -> list[bool]:
        async with self._turn:
            await self.give_way()
            jobs = await asyncio.to_thread(self._jobs.claim_all, kind, sessions)
            # Every step must end before the lock is freed. One whose failure went unrecorded keeps its lease.
            steps = await asyncio.gather(*map(self._attempt, jobs), return_exceptions=True)
            unfinished = [job for job, done in zip(jobs, steps, strict=True) if done is False]
            if finished := [job for job, done in zip(jobs, steps, strict=True) if done is True]:
                await asyncio.to_thread(self._jobs.end_all, finished)
            for job in unfinished:
                await asyncio.to_thread(self._jobs.release, job, done=False)
        return [any(job.session == session for job in unfinished) for session in sessions]

    async def _attempt(self, job: Job) -> bool | None:
        """Returns whether the step finished the job. If it failed, that is recorded, and ends the lease."""
        renewing = asyncio.create_task(self._keep_lease(job))
        try:
            return await self._steps[job.kind](job)
        except (ConflictError, ErasedError) as error:
            # An erasure came first. What is left of the session, if anything, is read afresh.
            return isinstance(error, ErasedError)
        except Exception as error:
            # The type alone, since an exception's text may quote a message.
            log.warning("The %s job of session %s failed: %s", job.kind, job.session, type(error).__name__)
            is_transient = isinstance(error, UnavailableError | TimeoutError) or is_outage(error)
            await asyncio.to_thread(self._jobs.fail, job, type(error).__name__, is_outage=is_transient)
            return None
        finally:
            renewing.cancel()

    async def _keep_lease(self, job: Job) -> None:
        while True:
            await asyncio.sleep(LEASE_S / 3)
            with suppress(Exception):  # The lease outlasts a store that is briefly away.
                await asyncio.to_thread(self._jobs.renew, job)
