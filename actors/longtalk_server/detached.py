import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


def detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that outlives the request which started it.

    When a request is cancelled, Serve cancels every call to a peer that was made in its context.
    """
    return asyncio.create_task(work, context=Context())
