"""Tells a stream's writer when its source is silent, since proxies and clients cut an idle stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TypeVar

from longtalk_server.runtime.batching import in_bursts

T = TypeVar("T")

KEEP_ALIVE_S = 10.0


async def with_pauses(source: AsyncGenerator[T, None]) -> AsyncGenerator[T | None, None]:
    """Yields the source's items, and None after each `KEEP_ALIVE_S` without one. It closes the source."""
    async with aclosing(in_bursts(source, KEEP_ALIVE_S)) as bursts:
        async for burst in bursts:
            if not burst:
                yield None
            for item in burst:
                yield item
