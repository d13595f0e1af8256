"""Joins what is ready at one moment, since a call to a peer or a thread costs more than most of their work.

Nothing here waits for more to come. So batches are of one on an idle replica, and grow with its load.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, cast

from longtalk_server.runtime.worker import detached

T = TypeVar("T")
R = TypeVar("R")

_WORKS_AT_ONCE = 64


class Batcher(Generic[T, R]):
    """Makes one call at a time, for the items that came during the last. They all get its error."""

    def __init__(
        self,
        call: Callable[[list[T]], Awaitable[Sequence[R]]],
        most: int,
        size: Callable[[T], int] = lambda _: 1,
    ) -> None:
        """`call` returns a result for each item. Their sizes add up to `most`, unless one alone is larger."""
        self._call, self._most, self._size = call, most, size
        self._waiting = deque[tuple[T, asyncio.Future[R]]]()
        self._answers: list[asyncio.Future[R]] = []
        self._calling: asyncio.Task[None] | None = None

    async def __call__(self, item: T) -> R:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((item, answer))
        self._calling = self._calling or detached(self._call_once())
        try:
            return cast(R, await answer)
        except asyncio.CancelledError:
            # A hung peer must not keep later items from a sound one.
            if self._calling and answer in self._answers and all(each.done() for each in self._answers):
                self._calling.cancel()
            raise

    async def _call_once(self) -> None:
        try:
            if items := self._take():
                for answer, result in zip(self._answers, await self._call(items), strict=True):
                    if not answer.done():
                        answer.set_result(result)
        except Exception as error:
            for answer in self._answers:
                if not answer.done():
                    answer.set_exception(error)
        finally:
            self._answers = []
            is_wanted = not all(answer.done() for _, answer in self._waiting)
            self._calling = detached(self._call_once()) if is_wanted else None

    def _take(self) -> list[T]:
        items, room = list[T](), self._most
        while self._waiting:
            item, answer = self._waiting[0]
            if not answer.done():
                if (room := room - self._size(item)) < 0 and items:
                    break
                items.append(item)
                self._answers.append(answer)
            self._waiting.popleft()
        return items


class InThread(Protocol):
    """Runs a blocking call off the event loop."""

    def __call__(self, work: Callable[..., T], /, *args: Any) -> Awaitable[T]: ...


def shared_thread() -> InThread:
    """Runs the calls one after another, so jobs that began together stay in step and can share batches."""

    def attempt(work: Callable[[], Any]) -> Future[Any]:
        outcome = Future[Any]()
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)
        return outcome

    batcher = Batcher[Callable[[], Any], Future[Any]](
        lambda works: asyncio.to_thread(lambda: [*map(attempt, works)]), _WORKS_AT_ONCE
    )

    async def run(work: Callable[..., T], /, *args: Any) -> T:
        return cast(T, (await batcher(partial(work, *args))).result())

    return run


async def in_bursts(
    source: AsyncGenerator[T, None], patience_s: float | None = None
) -> AsyncGenerator[list[T], None]:
    """Yields all the items that the source has ready, and none after `patience_s`. It closes the source."""
    items, has_news = list[T](), asyncio.Event()

    async def read() -> None:
        try:
            async with aclosing(source):
                async for item in source:
                    items.append(item)
                    has_news.set()
        finally:
            has_news.set()

    reading = asyncio.create_task(read())
    try:
        while items or not reading.done():
            if patience_s is None:
                await has_news.wait()
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience_s):
                        await has_news.wait()
            has_news.clear()
            if items or not reading.done():
                burst, items = items, []
                yield burst
        await reading
    finally:
        reading.cancel()
