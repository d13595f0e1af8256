"""Compaction jobs: read a stretch of the log, digest it, and commit unless something was erased."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from longtalk_server.contracts.decode import Decoder
from longtalk_server.contracts.peers import Tracking
from longtalk_server.domain.events import Message
from longtalk_server.domain.readings import Reading
from longtalk_server.memory.journal.compaction import STEP_MESSAGES, Digest
from longtalk_server.memory.journal.writing import CompactionError, Writer
from longtalk_server.memory.policy import MemoryConfig
from longtalk_server.runtime.fairness import InThread, Lanes
from longtalk_server.runtime.reading import read_once
from longtalk_server.runtime.tenants import Tenants
from longtalk_server.runtime.worker import Worker
from longtalk_server.runtime.yielding import Yielding
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.store.jobs import Job
from longtalk_server.store.sessions import Session
from longtalk_server.summariser.journalling import update_journal
from longtalk_server.summariser.model import ModelWriter
from longtalk_server.summariser.profiler import update_profile


@dataclass(frozen=True, slots=True)
class _SetUp:
    """What compaction depends on, for a tenant."""

    settings: Settings
    config: MemoryConfig
    store: Store
    model: ModelWriter | None


class Summariser:
    def __init__(
        self,
        settings: Settings,
        config: MemoryConfig,
        store: Store,
        tracker: Tracking,
        decoder: Decoder | None,
        yielding: Yielding | None = None,
    ) -> None:
        """With a `decoder`, its model reads and summarises too."""

        def set_up(own: Settings) -> _SetUp:
            has_slots = bool(own.memory.slots)
            model = ModelWriter(decoder, own.destination, has_slots=has_slots) if decoder else None
            return _SetUp(own, replace(config, policy=own.memory), store.under(own), model)

        self.tenants = Tenants(settings, store.tenants, set_up(settings), set_up)
        self._config = config
        self._store = store
        self._tracker = tracker
        self._in_thread: InThread = partial(Lanes(1, computes=True).run, "")
        """One thread, so that the jobs of a batch do not conflict over one user's profile."""
        self.worker = Worker(store.jobs, {"compact": self._step}, yielding=yielding)
        # A model's compaction can take minutes, and a user's other session must not wait for that.
        self.profiler = Worker(
            store.jobs, {"profile": self._profile, "journal": self._journal}, yielding=yielding
        )

    async def compact(self, session: str) -> None:
        await self.worker.release(session, can_wait=True)

    async def profile(self, session: str, *, can_wait: bool = False) -> None:
        await self.profiler.release(session, can_wait=can_wait)

    async def profile_all(self, sessions: list[str]) -> list[bool]:
        profiles = await self.profiler.step_all("profile", sessions)
        return [*map(any, zip(profiles, await self.profiler.step_all("journal", sessions), strict=True))]

    async def _profile(self, job: Job) -> bool:
        def update() -> None:
            update_profile(self._store, job.session, self._config.concepts, job.target - 1)
            self._store.jobs.enqueue(job.session, "journal", 0, after_s=0)

        await self._in_thread(update)
        return True

    async def _journal(self, job: Job) -> bool:
        return await self._in_thread(update_journal, self._store, job.session)

    async def _step(self, job: Job) -> bool:
        session, set_up, previous, messages = await asyncio.to_thread(self._backlog, job)
        if not messages:
            return True
        readings = await read_once(self._store, self._tracker, session, messages)
        writer = set_up.model.blocking(session.tenant, session.key) if set_up.model else None
        await asyncio.to_thread(
            self._digest, session, set_up, previous, list(zip(messages, readings, strict=True)), writer
        )
        return messages[-1].seq == job.target

    def _backlog(self, job: Job) -> tuple[Session, _SetUp, Digest, list[Message]]:
        store = self._store
        session, path = store.sessions.by_key(job.session), store.log.path(job.session, job.target)
        set_up = self.tenants.of(session.tenant)
        previous = set_up.store.derived.newest_digest(session.key, path)
        messages = store.log.messages(session.key, path, after=previous.through)
        return session, set_up, previous, list(islice(messages, STEP_MESSAGES))

    def _digest(
        self,
        session: Session,
        set_up: _SetUp,
        previous: Digest,
        read: list[tuple[Message, Reading]],
        writer: Writer | None,
    ) -> None:
        store = set_up.store
        try:
            result = set_up.config.compact(previous, read, writer)
        except CompactionError:
            store.counters.add("rejected_summaries")
            raise
        if result.rejected:
            store.counters.add("rejected_claims", result.rejected)
        if result.amended:
            store.readings.save(session, result.amended, amended=True)
        store.derived.save_digest(session, result.digest, result.facts)
