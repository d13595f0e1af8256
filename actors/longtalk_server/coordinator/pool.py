"""The sessions that a replica holds in memory."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.services import Services
from longtalk_server.coordinator.turn import Turn
from longtalk_server.coordinator.upkeep import JobBatches, Upkeep
from longtalk_server.runtime.tenants import Tenants
from longtalk_server.store.sessions import Scope


@dataclass(slots=True)
class LiveSession:
    actor: SessionActor
    upkeep: Upkeep
    turns: dict[str, tuple[Turn, asyncio.Task[None]]] = field(default_factory=dict)
    """The turns that run or wait, by request id."""
    callers: int = 0
    last_used: float = 0

    @property
    def idle(self) -> bool:
        return not (self.callers or self.turns or self.upkeep.busy)

    async def stop_turns(self, request_id: str = "") -> bool:
        """Stops that turn, or all for an empty id, and waits until the partial replies are stored."""
        stopping = [entry for key, entry in self.turns.items() if request_id in ("", key)]
        for turn, _ in stopping:
            turn.cancel()
        if stopping:
            await asyncio.wait([task for _, task in stopping], timeout=5)
        return bool(stopping)


class SessionPool:
    """A session leaves when it is unused or crowded out. That loses nothing: it is only a cache."""

    def __init__(self, tenants: Tenants[Services]) -> None:
        self._tenants, self._services = tenants, tenants.usual
        self._limits = tenants.usual.settings.coordinator
        self._batches = JobBatches(tenants.usual)
        self.sessions: dict[Scope, LiveSession] = {}
        """The least recently used come first."""

    @contextmanager
    def use(self, scope: Scope) -> Iterator[LiveSession]:
        live = self.sessions.pop(scope, None)
        if live is None:
            actor = SessionActor(self._tenants, scope)
            live = LiveSession(actor, Upkeep(actor, self._batches))
        self.sessions[scope] = live
        live.callers += 1
        live.last_used = time.monotonic()
        self.evict()
        try:
            yield live
        finally:
            live.callers -= 1

    def evict(self) -> None:
        stale = time.monotonic() - self._limits.idle_s
        excess = len(self.sessions) - self._limits.max_sessions
        leaving: list[Scope] = []
        for scope, live in self.sessions.items():
            if len(leaving) >= excess and live.last_used > stale:
                break
            if live.idle:
                leaving.append(scope)
        for scope in leaving:
            del self.sessions[scope]

    async def evict_forever(self) -> None:
        while True:
            await asyncio.sleep(min(self._limits.idle_s, 30))
            self.evict()
            self._services.playbacks.expire()
            self._services.journals.expire()
