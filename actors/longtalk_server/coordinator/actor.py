"""A live session: the lock that orders its turns, and the mailbox that guards its working set."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeVar

from longtalk_server.contracts.decode import Context
from longtalk_server.coordinator.replying import with_images
from longtalk_server.coordinator.services import Services
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.runtime.fairness import Pacer
from longtalk_server.runtime.tenants import Tenants
from longtalk_server.store.sessions import Scope

T = TypeVar("T")
Leaf = int | Literal["head"] | None
"""Where a path ends: at a message, at the session's head, or before any message."""
Current = Callable[[Leaf], WorkingSet]
"""Catches up with the store, on the path down to a leaf."""


class SessionActor:
    def __init__(self, tenants: Tenants[Services], scope: Scope) -> None:
        self._tenants = tenants
        self.scope = scope
        self.turn_lock = asyncio.Lock()
        """Held for the length of a turn, so that whatever else takes it happens between turns."""
        self._made_under = services = self.services
        self._config = services.memory
        self.heeded: set[int] = set()
        """The unread messages that need not be looked at again for a request to forget."""
        self.last_sizes = 0, 0
        """The tokens of the last turn's prompt, and its budget."""
        self._pacer = Pacer(lambda: services.gaps.outrank(scope))
        self._mailbox = asyncio.Lock()
        self._working: WorkingSet | None = None

    @property
    def services(self) -> Services:
        return self._tenants.of(self.scope.tenant)

    async def ask(self, work: Callable[[WorkingSet], T], leaf: Leaf = "head", *, catch_up: bool = True) -> T:
        """Runs `work` on the path down to `leaf`, as the store has it now.

        Calls run one at a time and in order, off the event loop. Each runs to its end even if its
        caller gives up, so the working set is never shared nor left half changed. A request that has
        caught up already passes `catch_up=False`: the store is then read only if another call has
        since moved the working set to another leaf, or dropped it.
        """

        def run(current: Current) -> T:
            held = self._working
            return work(held if held and not catch_up and held.memory.leaf == leaf else current(leaf))

        return await self.visit(run)

    async def visit(self, work: Callable[[Current], T]) -> T:
        """As `ask`, for work that has something to read or write before it catches up."""

        def run() -> T:
            self._pacer.restart()
            return work(self._current)

        async def deliver() -> T:
            async with self._mailbox:
                return await self.services.threads.run(self.scope.tenant, run)

        return await asyncio.shield(deliver())

    async def warm(self, context: Context, epoch: int, *, urgent: bool = False) -> None:
        """Prefills text that was read at `epoch`. An erasure since then came too early to drop that KV."""
        if not self.services.settings.warms:
            return
        messages = await with_images(self.services, context.tenant, context.messages)
        await self.services.decoder.warm(replace(context, messages=messages), urgent=urgent)
        if (await asyncio.to_thread(self.services.store.sessions.by_key, context.session)).epoch != epoch:
            async with self.turn_lock:  # Dropping it would end a reply that is under way.
                await self.services.decoder.drop(context.session)

    async def unload(self) -> None:
        async with self._mailbox:
            self._working = None

    async def shrink(self, budget_tokens: int) -> None:
        """Lowers the budget to what the upstream takes, for as long as the session stays in memory."""
        self._config = self._config.shrunk(budget_tokens)
        await self.unload()

    async def make_way_for_client(self) -> None:
        """A client goes by the usage that it is told, and would otherwise compact again at every step."""
        tokens, budget_tokens = self.last_sizes
        if tokens > budget_tokens // 3:  # Otherwise it had another reason.
            await self.shrink(tokens * 9 // 10)

    def _current(self, leaf: Leaf) -> WorkingSet:
        working, self._working = self._working, None  # If catching up fails halfway, the next call wakes.
        if (services := self.services) is not self._made_under:  # The tenant's settings have changed.
            working, self._made_under, self._config = None, services, services.memory
        session = services.store.sessions.require(self.scope)
        seq = session.head if leaf == "head" else leaf
        if working is None or not working.follow(session, seq):
            config = replace(self._config, pace=self._pacer)
            working = WorkingSet(services.store, config, session, seq)
        self._working = working
        return working
