"""Holds a reply's outputs between the model and its reader, and merges adjacent pieces of text."""

import asyncio
from collections import deque

from longtalk_server.contracts.decode import Output, Reasoning, Text, run_together

_FEW_STREAMS = 8
_MESSAGES_PER_S = 200
_FIRST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.1, 0.25
"""A reply soon runs ahead of whoever reads it, so its intervals may grow with its age."""
_TICK_S = 0.05
"""Intervals end on these ticks, since messages that go together wake each process on their way only once."""


async def wait_for_event(event: asyncio.Event, patience_s: float | None) -> None:
    """Sets the event itself after `patience_s`, which costs less than the exception of a timeout."""
    if patience_s is None or event.is_set():
        await event.wait()
        return
    timer = asyncio.get_running_loop().call_later(patience_s, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


class Outbox:
    """A queue of one reply's outputs. It has no size limit, so a slow reader never holds up the model.

    Each message costs about a millisecond on its way through Serve. So when a replica has many streams, each
    sends its text at intervals. The first piece, and anything that is not text, never waits.
    """

    def __init__(self) -> None:
        self._outputs = deque[Output | Exception]()
        self._any, self._urgent = asyncio.Event(), asyncio.Event()
        self._began_s: float | None = None
        self._sent_s = 0.0

    def put(self, output: Output | Exception) -> None:
        if self._outputs and (both := run_together(self._outputs[-1], output)):
            self._outputs[-1] = both
        else:
            self._outputs.append(output)
        self._any.set()
        if not isinstance(output, Text | Reasoning):
            self._urgent.set()

    async def get(self, streams: int) -> Output:
        """Returns the next output, or raises it if it is an error. The replica has `streams` replies open."""
        now_s = asyncio.get_running_loop().time
        await self._any.wait()
        if streams > _FEW_STREAMS and self._began_s is not None:
            most_s = min(max((self._sent_s - self._began_s) / 2, _FIRST_INTERVAL_S), _LONGEST_INTERVAL_S)
            due_s = self._sent_s + min(streams / _MESSAGES_PER_S, most_s)
            await wait_for_event(self._urgent, round(due_s / _TICK_S) * _TICK_S - now_s())
        output = self._outputs.popleft()
        if not self._outputs:
            self._any.clear()
            self._urgent.clear()
        if isinstance(output, Exception):
            raise output
        if isinstance(output, Text | Reasoning):
            self._sent_s = now_s()
            self._began_s = self._began_s or self._sent_s
        return output
