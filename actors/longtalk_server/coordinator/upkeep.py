"""Carries out `plan_upkeep` while nobody is waiting: indexes, compacts, warms the next snapshot and swaps.

No turn depends on any of it. If it fails or falls behind, prompts reach the hard limit and swap
cold, and a worker picks up the durable jobs later.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from longtalk_server.contracts.coordinator import Ask
from longtalk_server.contracts.decode import Context, context_of
from longtalk_server.coordinator.actor import Current, SessionActor
from longtalk_server.coordinator.publishing import publish, tell_changes
from longtalk_server.coordinator.replying import sharing_in
from longtalk_server.coordinator.services import Services
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.domain.chat import Instructions
from longtalk_server.errors import ConflictError
from longtalk_server.memory.prompt.snapshot import Snapshot
from longtalk_server.memory.upkeep import UpkeepPlan, is_overtaken, plan_upkeep
from longtalk_server.runtime.batching import Batcher
from longtalk_server.runtime.worker import detached
from longtalk_server.runtime.yielding import Yielding

log = logging.getLogger(__name__)

QUIET_S = 1.0
_COMPACTION_WAIT_S = 5.0
"""A swap waits this long for the newest messages to be read and summarised."""
_READING_WAIT_S = 3.0
_PEER_TIMEOUT_S = 120.0
_WARM_ROUNDS = 3
_JOBS_AT_ONCE = 16


class JobBatches:
    """What a replica's sessions share, so that their jobs are released together."""

    def __init__(self, services: Services) -> None:
        self.index = Batcher[str, bool](lambda keys: services.indexer.index_all(keys), _JOBS_AT_ONCE)
        self.profile = Batcher[str, bool](lambda keys: services.summariser.profile_all(keys), _JOBS_AT_ONCE)


class Upkeep:
    def __init__(self, actor: SessionActor, batches: JobBatches) -> None:
        self._actor, self._batches = actor, batches
        self._services = actor.services
        self._yielding = Yielding(actor.services.settings.data)
        self._due: dict[str, Callable[[], Awaitable[None]]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.instructions: Instructions | None = None
        """The last turn's. Until there was one, nobody knows how the prompt begins, so nothing is warmed."""
        self.across_sessions = False

    @property
    def busy(self) -> bool:
        return not all(task.done() for task in self._tasks.values())

    def expect(self, ask: Ask) -> None:
        """Takes the next turn's prompt to be shaped like this one."""
        self.instructions, self.across_sessions = ask.instructions.lasting, ask.across_sessions

    def wake(self) -> None:
        """Notes that the session has grown."""
        self._start("jobs", self._release_jobs)
        if self._actor.services.settings.warms:
            self._start("tail", self._warm_tail)

    def wake_when_quiet(self) -> None:
        """Waits for the last batch of an import, since only its newest text will be held."""

        async def wait() -> None:
            await asyncio.sleep(QUIET_S)
            if "quiet" not in self._due:
                self.wake()

        self._start("quiet", wait)

    async def stop(self) -> None:
        self._due.clear()
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _release_jobs(self) -> None:
        """Starts indexing and compaction in the pause. If a turn comes first, they wait for its gap."""
        services = self._services

        def decide(working: WorkingSet) -> tuple[UpkeepPlan, str]:
            plan = plan_upkeep(working.memory, self.instructions)
            if plan.compact_through is not None:
                services.store.jobs.enqueue(working.session.key, "compact", plan.compact_through)
            return plan, working.session.key

        await self._yielding.wait(self._actor.turn_lock.locked)
        plan, key = await self._actor.ask(decide)
        if plan.freeze and not self._actor.services.settings.warms:
            self._start("tail", self._warm_tail)
        await services.gaps.wait()
        if plan.index:
            self._start("indexer", lambda: self._index(key, plan))
        if plan.compact_through is not None:
            self._start("summariser", lambda: self._compact(key))

    async def _compact(self, key: str) -> None:
        if "indexer" in self._tasks:  # Otherwise both would have the new messages read.
            await asyncio.wait([self._tasks["indexer"]], timeout=_READING_WAIT_S)
        await asyncio.wait_for(self._services.summariser.compact(key), _PEER_TIMEOUT_S)
        with suppress(ConflictError):  # Whatever this leaves undone, a worker does a moment later.
            await publish(self._actor, key)

    async def _warm_tail(self) -> None:
        """Between turns, warms the prompt as the next turn will begin it, and starts a swap if one is due."""
        actor, instructions = self._actor, self.instructions
        if instructions is None:
            return

        def decide(working: WorkingSet) -> tuple[UpkeepPlan, int, int, Context | None]:
            return (
                plan_upkeep(working.memory, instructions),
                working.session.epoch,
                working.memory.snapshot.version,
                self._context(working, instructions) if actor.services.settings.warms else None,
            )

        async with actor.turn_lock:
            plan, epoch, version, current = await actor.ask(decide)
        if plan.freeze:
            self._start("swap", lambda: self._swap(plan, instructions, version, epoch))
        if current and not actor.turn_lock.locked():
            # The turn's recall may have left the tail, and the reply may encode to other ids than it had.
            await actor.warm(current, epoch)

    async def _index(self, key: str, plan: UpkeepPlan) -> None:
        store = self._services.store

        def follow_up(current: Current) -> tuple[bool, bool]:
            """Tells watchers what has changed. Returns whether another plan is due, and the profile."""
            due, working = store.publications.due(key), current("head")
            if due:
                with suppress(ConflictError):
                    tell_changes(store, due, working)
            awaits_profile = bool(working.session.user_id) and store.jobs.awaits(key, "profile")
            return is_overtaken(plan, working.memory, self.instructions), awaits_profile

        async with asyncio.timeout(_PEER_TIMEOUT_S):
            if await self._batches.index(key):
                await self._services.indexer.index(key, can_wait=True)
        is_plan_due, is_profile_due = await self._actor.visit(follow_up)
        if is_plan_due:
            self.wake()
        if is_profile_due:
            self._start("profile", lambda: self._profile(key))

    async def _profile(self, key: str) -> None:
        async with asyncio.timeout(_PEER_TIMEOUT_S):
            if await self._batches.profile(key):
                await self._services.summariser.profile(key, can_wait=True)

    async def _swap(
        self, plan: UpkeepPlan, instructions: Instructions, full_version: int, epoch: int
    ) -> None:
        def freeze(working: WorkingSet) -> None:
            if working.memory.snapshot.version == full_version:  # Otherwise it has been replaced meanwhile.
                working.plan(instructions)

        actor, warmed = self._actor, None
        with suppress(TimeoutError):
            async with asyncio.timeout(_COMPACTION_WAIT_S):
                for name in "jobs", "indexer", "summariser":
                    if name in self._tasks:
                        await asyncio.wait([self._tasks[name]])
        async with actor.turn_lock:
            await actor.ask(freeze)
        # Turns go on meanwhile, and each round catches up with them.
        for _ in range(_WARM_ROUNDS if actor.services.settings.warms else 0):
            context = await actor.ask(
                lambda w: self._context(w, instructions, w.planned) if w.planned else None
            )
            if context is None or context == warmed:
                break
            await actor.warm(warmed := context, epoch)
        if plan.swap:
            async with actor.turn_lock:
                await actor.ask(WorkingSet.swap_as_planned)

    def _start(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Only the newest work of a name waits for any under way, so calls to a hung peer do not pile up."""

        async def run() -> None:
            while due := self._due.pop(name, None):
                try:
                    await due()
                except Exception as error:
                    log.warning("Background work (%s) was put off: %s", name, type(error).__name__)

        self._due[name] = work
        if name not in self._tasks or self._tasks[name].done():
            self._tasks[name] = detached(run())

    def _context(
        self, working: WorkingSet, instructions: Instructions, snapshot: Snapshot | None = None
    ) -> Context:
        session, memory = working.session, working.memory
        snapshot = snapshot or memory.snapshot
        messages = memory.prefix(instructions, snapshot)
        instructions = memory.config.budget(instructions).under(snapshot, instructions)
        sharing = sharing_in(session, self.across_sessions)
        upstream = self._actor.services.settings.destination
        return context_of(
            upstream, session.tenant, session.key, instructions, messages, snapshot.version, sharing
        )
