"""Decode as a Serve replica."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing

from longtalk_server.decode.api import Context, Generation, Output
from longtalk_server.settings import Settings


class DecodeReplica:
    def __init__(self, settings: Settings) -> None:
        from longtalk_server.decode.local import LocalDecoder  # No other process needs torch.

        self._decoder = LocalDecoder.load(settings.model, settings.decode, settings.data / "kv")

    async def generate(self, generation: Generation) -> AsyncIterator[Output]:
        async with aclosing(self._decoder.generate(generation)) as outputs:
            async for output in outputs:
                yield output

    async def cancel(self, session: str, generation_id: str) -> None:
        await self._decoder.cancel(session, generation_id)

    async def warm(self, context: Context, *, urgent: bool = False) -> None:
        await self._decoder.warm(context, urgent=urgent)

    async def drop(self, session: str) -> None:
        await self._decoder.drop(session)

    async def __del__(self) -> None:
        """Serve awaits this when the replica has drained."""
        if hasattr(self, "_decoder"):
            await asyncio.to_thread(self._decoder.close)
