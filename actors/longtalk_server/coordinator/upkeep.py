"""What a session does when nobody is waiting: index, compact, warm the next snapshot, and swap.

No turn depends on any of it. If it fails or falls behind, prompts reach the hard limit and
swap cold, and the durable jobs are picked up later.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.decode.api import Context, context_of
from longtalk_server.detached import detached
from longtalk_server.memory import Snapshot
from longtalk_server.memory.chat import Instructions

log = logging.getLogger(__name__)

_COMPACTION_WAIT_S = 5.0
"""A swap waits this long for a fresher summary."""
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
            await self._release_jobs()
            if self.instructions is not None:
                await self._warm_and_swap(self.instructions)

    async def _release_jobs(self) -> None:
        def queue_compaction(working: WorkingSet) -> tuple[str, bool]:
            if (through := working.memory.compaction_due()) is not None:
                self._services.store.jobs.enqueue(working.session.key, "compact", through)
            return working.session.key, through is not None

        async with self._actor.floor:
            key, compacting = await self._actor.ask(queue_compaction)
        await self._actor.gap.wait()
        self._start("indexer", lambda: asyncio.wait_for(self._services.indexer.index(key), _PEER_TIMEOUT_S))
        if compacting:
            self._start("summariser", lambda: self._compact(key))

    async def _compact(self, key: str) -> None:
        async with asyncio.timeout(_PEER_TIMEOUT_S):
            await self._services.summariser.compact(key)
            await self._services.indexer.index(key)  # for the new summaries

    async def _warm_and_swap(self, instructions: Instructions) -> None:
        actor = self._actor
        async with actor.floor:
            swapping, current, epoch = await actor.ask(
                lambda w: (w.memory.swap_due(instructions), _context(w, instructions), w.session.epoch)
            )
        if not actor.floor.locked() and not self._due:
            # The reply's text may encode to other ids than were sampled. Now is the time to find out.
            await actor.warm(current, epoch)
        if not swapping:
            return
        if compaction := self._tasks.get("summariser"):
            await asyncio.wait([compaction], timeout=_COMPACTION_WAIT_S)

        def plan(working: WorkingSet) -> None:
            if working.memory.snapshot.version == current.snapshot:
                working.plan(instructions)

        async with actor.floor:
            await actor.ask(plan)
        warmed = None
        for _ in range(_WARM_ROUNDS):  # Turns go on meanwhile, and each round catches up with them.
            context = await actor.ask(lambda w: _context(w, instructions, w.planned) if w.planned else None)
            if context is None or context == warmed:
                break
            await actor.warm(warmed := context, epoch)
        async with actor.floor:
            await actor.ask(WorkingSet.swap_as_planned)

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
