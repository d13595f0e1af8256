"""Holds a replica's background jobs while a user waits for a first token, and releases them in a gap."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from longtalk_server.contracts.decode import SHORT_FORECAST_TOKENS, Gap
from longtalk_server.store.sessions import Scope

MAX_HOLD_S = 5.0
"""On a busy replica someone is always waiting, so no job is held for longer than this."""


class Gaps:
    def __init__(self) -> None:
        self._holders: dict[object, Scope] = {}
        self._open = asyncio.Event()
        self._held_until_s = 0.0

    @contextmanager
    def hold(self, scope: Scope) -> Iterator[Callable[[Gap], None]]:
        """Holds jobs for a turn, until it ends or passes the function a gap that is worth using."""

        def release() -> None:
            self._holders.pop(release, None)
            if not self._holders:
                self._open.set()
                self._held_until_s = 0

        def report(gap: Gap) -> None:
            if gap.tokens_left >= SHORT_FORECAST_TOKENS:
                release()

        self._holders[release] = scope
        self._open.clear()
        try:
            yield report
        finally:
            release()

    def outrank(self, scope: Scope) -> bool:
        """Whether the session's work should give way. Any thread may ask.

        While its own user waits, it gives way only to other tenants.
        """
        waiting = set(self._holders.copy().values())
        return any(each.tenant != scope.tenant for each in waiting) if scope in waiting else bool(waiting)

    async def wait(self) -> None:
        """Returns once background work may start. All that is held goes with the first, so as one batch."""
        if not self._holders:
            return
        if self._held_until_s <= (now_s := asyncio.get_running_loop().time()):
            self._held_until_s = now_s + MAX_HOLD_S
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._held_until_s):
                while self._holders:
                    await self._open.wait()
