"""Holds a replica's background jobs while a user waits for a first token, and releases them in a gap."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from longtalk_server.contracts.decode import SHORT_FORECAST_TOKENS, Gap

MAX_HOLD_S = 5.0
"""On a busy replica someone is always waiting, so no job is held for longer than this."""


class Gaps:
    def __init__(self) -> None:
        self._holders: set[object] = set()
        self._open = asyncio.Event()

    @contextmanager
    def hold(self) -> Iterator[Callable[[Gap], None]]:
        """Holds jobs for a turn, until it ends or passes the function a gap that is worth using."""

        def release() -> None:
            self._holders.discard(release)
            if not self._holders:
                self._open.set()

        def report(gap: Gap) -> None:
            if gap.tokens_left >= SHORT_FORECAST_TOKENS:
                release()

        self._holders.add(release)
        self._open.clear()
        try:
            yield report
        finally:
            release()

    async def wait(self) -> None:
        """Returns once background work may start."""
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_HOLD_S):
                while self._holders:
                    await self._open.wait()
