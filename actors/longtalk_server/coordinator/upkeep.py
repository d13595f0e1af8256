"""Carries out `plan_upkeep` while nobody is waiting: indexes, compacts, warms the next snapshot and swaps.

No turn depends on any of it. If it fails or falls behind, prompts reach the hard limit and swap
cold, and a worker picks up the durable jobs later.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from longtalk_server.contracts.decode import Context, context_of
from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.domain.chat import Instructions
from longtalk_server.memory.prompt.snapshot import Snapshot
from longtalk_server.memory.upkeep import UpkeepPlan, is_overtaken, plan_upkeep
from longtalk_server.runtime.worker import detached
from longtalk_server.store.sessions import Session

log = logging.getLogger(__name__)

_COMPACTION_WAIT_S = 5.0
"""A swap waits this long for the newest messages to be read and summarised."""
_PEER_TIMEOUT_S = 120.0
_WARM_ROUNDS = 3


class Upkeep:
    def __init__(self, actor: SessionActor) -> None:
        self._actor = actor
        self._services = actor.services
        self._due = False
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.instructions: Instructions | None = None
        """The last turn's. Until there was one, nobody knows how the prompt begins, so nothing is warmed."""

    @property
    def busy(self) -> bool:
        return not all(task.done() for task in self._tasks.values())

    def wake(self) -> None:
        """Notes that the session has grown."""
        self._due = True
        self._start("upkeep", self._run)

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _run(self) -> None:
        while self._due:
            self._due = False
            await self._carry_out(self.instructions)

    async def _carry_out(self, instructions: Instructions | None) -> None:
        actor, services = self._actor, self._services

        def decide(working: WorkingSet) -> tuple[UpkeepPlan, Session, Context | None]:
            plan = plan_upkeep(working.memory, instructions)
            if plan.compact_through is not None:
                services.store.jobs.enqueue(working.session.key, "compact", plan.compact_through)
            return plan, working.session, _context(working, instructions) if instructions else None

        async with actor.turn_lock:
            plan, session, current = await actor.ask(decide)
        await actor.gap.wait()
        if plan.index:
            self._start("indexer", lambda: self._index(session.key, plan))
        if plan.compact_through is not None:
            self._start(
                "summariser",
                lambda: asyncio.wait_for(services.summariser.compact(session.key), _PEER_TIMEOUT_S),
            )
        if current and not actor.turn_lock.locked() and not self._due:
            # The reply's text may encode to other ids than were sampled. Now is the time to find out.
            await actor.warm(current, session.epoch)
        if plan.freeze and instructions and current:
            await self._freeze_and_warm(instructions, current.snapshot, session.epoch)
        if plan.swap:
            async with actor.turn_lock:
                await actor.ask(WorkingSet.swap_as_planned)

    async def _index(self, key: str, plan: UpkeepPlan) -> None:
        await asyncio.wait_for(self._services.indexer.index(key), _PEER_TIMEOUT_S)
        if await self._actor.ask(lambda working: is_overtaken(plan, working.memory, self.instructions)):
            self.wake()
        if await asyncio.to_thread(self._services.store.jobs.awaits, key, "profile"):
            self._start(
                "profile", lambda: asyncio.wait_for(self._services.summariser.profile(key), _PEER_TIMEOUT_S)
            )

    async def _freeze_and_warm(self, instructions: Instructions, full_version: int, epoch: int) -> None:
        def freeze(working: WorkingSet) -> None:
            if working.memory.snapshot.version == full_version:  # Otherwise a turn has swapped meanwhile.
                working.plan(instructions)

        actor, warmed = self._actor, None
        if jobs := [self._tasks[peer] for peer in ("indexer", "summariser") if peer in self._tasks]:
            await asyncio.wait(jobs, timeout=_COMPACTION_WAIT_S)
        async with actor.turn_lock:
            await actor.ask(freeze)
        for _ in range(_WARM_ROUNDS):  # Turns go on meanwhile, and each round catches up with them.
            context = await actor.ask(lambda w: _context(w, instructions, w.planned) if w.planned else None)
            if context is None or context == warmed:
                break
            await actor.warm(warmed := context, epoch)

    def _start(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Starts the work unless it is under way, so that calls to a hung peer do not pile up."""

        async def reported() -> None:
            try:
                await work()
            except Exception as error:
                log.warning("Background work (%s) was put off: %s", name, type(error).__name__)

        if name not in self._tasks or self._tasks[name].done():
            self._tasks[name] = detached(reported())


def _context(working: WorkingSet, instructions: Instructions, snapshot: Snapshot | None = None) -> Context:
    session, memory = working.session, working.memory
    version = (snapshot or memory.snapshot).version
    return context_of(
        session.tenant, session.key, instructions, memory.prefix(instructions, snapshot), version
    )
