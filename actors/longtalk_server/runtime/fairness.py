"""Keeps one tenant's many or large requests from stalling another's, inside one replica."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_THREADS = 32
_GRACE_S = 0.05
_SLICE_S = 0.003
_REST_S = 0.03


class Lanes:
    """Limits each tenant to `width` calls at once. Its other calls wait, without delaying other tenants."""

    def __init__(self, width: int) -> None:
        self._lanes = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(width))
        self._threads = ThreadPoolExecutor(_THREADS, "lane")

    def of(self, tenant: str) -> asyncio.Semaphore:
        return self._lanes[tenant]

    async def run(self, tenant: str, work: Callable[..., T], *args: object) -> T:
        """Runs a blocking call in a thread."""
        async with self._lanes[tenant]:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)


class Pacer:
    """Wraps the loops of long work in a thread, which then rests while others wait.

    A busy thread gives up the GIL only every 5 ms, and a turn needs the GIL hundreds of times.
    Paced work takes a tenth of the time while others wait, and all of it when nobody does.
    """

    def __init__(self, others_wait: Callable[[], bool]) -> None:
        self._others_wait = others_wait
        self._rest_at_s: float | None = None

    def restart(self) -> None:
        """Begins a new piece of work. One that is short never rests."""
        self._rest_at_s = None

    def __call__(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._rest_at_s is None:
                self._rest_at_s = time.thread_time() + _GRACE_S
            elif time.thread_time() > self._rest_at_s:
                if self._others_wait():
                    time.sleep(_REST_S)
                self._rest_at_s = time.thread_time() + _SLICE_S
            yield item
