"""The tracker as a Serve replica."""

import asyncio
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from longtalk_server.contracts.peers import EncoderInfo
from longtalk_server.domain.readings import InContext, Reading
from longtalk_server.domain.vectors import Gist, Vectors
from longtalk_server.errors import SetupError
from longtalk_server.llm.hub import check_hub, failing_only_if_away
from longtalk_server.settings import Settings
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.tracker import Tracker


class TrackerReplica:
    """Embedding and reading share a thread of low priority, so they never hold up a user's message."""

    def __init__(self, settings: Settings) -> None:
        self._tracker = _load(settings.tracker)
        self._live = ThreadPoolExecutor(1, "track")
        self._bulk = ThreadPoolExecutor(1, "embed", initializer=_lower_priority)

    async def track_all(self, texts: list[str]) -> list[Vectors]:
        return await asyncio.wrap_future(self._live.submit(self._tracker.track_all, texts))

    async def embed(self, gists: Sequence[Gist]) -> Vectors:
        return await asyncio.wrap_future(self._bulk.submit(self._tracker.embed, gists))

    async def read(self, messages: Sequence[InContext]) -> list[Reading]:
        return await asyncio.wrap_future(self._bulk.submit(self._tracker.reader.read, messages))

    async def named(self, request: str, sentences: Sequence[str]) -> list[list[tuple[int, int]]]:
        return await asyncio.wrap_future(self._bulk.submit(self._tracker.reader.named, request, sentences))

    async def encoder(self) -> EncoderInfo:
        return EncoderInfo(self._tracker.version, self._tracker.dimensions)


def _load(settings: TrackerSettings) -> Tracker:
    try:
        return Tracker.load(settings)
    except SetupError:
        # Another process downloads the encoder, and its failure does not tell whether the hub is away.
        if not Path(settings.archive_encoder).is_dir():
            with failing_only_if_away():
                check_hub(settings.archive_encoder)
        raise


def _lower_priority() -> None:
    if sys.platform == "linux":  # Elsewhere, this would slow the whole process and not one thread.
        os.nice(15)
