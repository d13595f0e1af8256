"""Keeps one tenant's many or large requests from stalling another's, inside one replica."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

_THREADS = 32
_TICK_S, _LONGEST_HOLD_S = 0.02, 0.1
_GRACE_S = 0.05
_SLICE_S = 0.003
_REST_S = 0.03


class InThread(Protocol):
    """Runs a blocking call off the event loop."""

    def __call__(self, work: Callable[..., T], /, *args: Any) -> Awaitable[T]: ...


class Lanes:
    """Limits each tenant to `width` calls at once. Its other calls wait, without delaying other tenants."""

    def __init__(self, width: int, *, computes: bool = False) -> None:
        """If each call mostly `computes`, threads gain nothing, so another starts only beside a long call."""
        threads = ThreadPoolExecutor(_THREADS, "lane")
        self._lanes = defaultdict[str, _Lane](lambda: _Lane(width, _TICK_S if computes else 0, threads))

    async def run(self, tenant: str, work: Callable[..., T], *args: object) -> T:
        """Runs a blocking call in a thread."""
        return await self._lanes[tenant].add(partial(work, *args))


@dataclass(eq=False, slots=True)
class _Shift:
    """A thread's work in a lane."""

    call_began_s: float


class _Lane:
    """A thread works until no call waits, and the results go back together.

    Under load the turns then move in step, which keeps the processor's caches warm, and lets their calls to
    peers share batches. Once a call has run for `long_s`, nothing waits for it any more.
    """

    def __init__(self, width: int, long_s: float, threads: ThreadPoolExecutor) -> None:
        self._width, self._long_s, self._threads = width, long_s, threads
        self._shifts = set[_Shift]()
        self._waiting = deque[tuple[Callable[[], Any], asyncio.Future[Any]]]()
        self._ended = deque[tuple[asyncio.Future[Any], Callable[[Any], None], Any]]()
        self._answered_s, self._is_ticking = 0.0, False

    def add(self, work: Callable[[], T]) -> asyncio.Future[T]:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((work, answer))
        self._go_on()
        return answer

    def _go_on(self) -> None:
        loop, now_s = asyncio.get_running_loop(), time.monotonic()
        is_stalled = all(now_s - each.call_began_s >= self._long_s for each in self._shifts)
        if is_stalled or now_s - self._answered_s >= _LONGEST_HOLD_S:
            self._answer()
        if is_stalled and self._waiting and len(self._shifts) < self._width:
            shift = _Shift(now_s)
            loop.run_in_executor(self._threads, self._work, shift).add_done_callback(
                partial(self._end, shift)
            )
            self._shifts.add(shift)
        if self._shifts and not self._is_ticking:
            self._is_ticking = True
            loop.call_later(_TICK_S, self._tick)

    def _tick(self) -> None:
        self._is_ticking = False
        self._go_on()

    def _work(self, shift: _Shift) -> None:
        with suppress(IndexError):
            while True:
                work, answer = self._waiting.popleft()
                shift.call_began_s = time.monotonic()
                try:
                    if not answer.cancelled():
                        self._ended.append((answer, answer.set_result, work()))
                except StopIteration:  # A future refuses it.
                    self._ended.append((answer, answer.set_exception, RuntimeError("StopIteration")))
                except BaseException as error:
                    self._ended.append((answer, answer.set_exception, error))

    def _end(self, shift: _Shift, _: object) -> None:
        self._shifts.remove(shift)
        self._answer()
        self._go_on()

    def _answer(self) -> None:
        self._answered_s = time.monotonic()
        while self._ended:
            answer, settle, outcome = self._ended.popleft()
            if not answer.cancelled():
                settle(outcome)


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
