"""Joins what is ready at one moment, since a call to a peer costs more than most of its work.

Nothing here waits for more to come. So batches are of one on an idle replica, and grow with its load.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Generic, TypeVar, cast

from longtalk_server.llm.outbox import wait_for_event
from longtalk_server.runtime.worker import detached

T = TypeVar("T")
R = TypeVar("R")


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
            await wait_for_event(has_news, patience_s)
            has_news.clear()
            if items or not reading.done():
                burst, items = items, []
                yield burst
        await reading
    finally:
        reading.cancel()
