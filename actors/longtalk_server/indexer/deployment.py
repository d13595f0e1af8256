"""The indexer as a Serve replica."""

import asyncio
from typing import Any

from ray.serve.handle import DeploymentHandle

from longtalk_server.contracts.peers import VectorHit, VectorQuery
from longtalk_server.runtime.handles import remote_tracker
from longtalk_server.runtime.logs import configure_logs
from longtalk_server.settings import Settings
from longtalk_server.store import Store


class IndexerReplica:
    async def __init__(self, settings: Settings, tracker: DeploymentHandle[Any]) -> None:  # type: ignore[misc]
        configure_logs(settings)
        from longtalk_server.indexer.indexer import Indexer  # No other process needs Milvus.

        tracking = remote_tracker(tracker)
        store = Store.of(settings)
        self._indexer: Indexer = Indexer(settings, store, tracking, await tracking.encoder())
        self._polling = asyncio.create_task(self._work())

    async def _work(self) -> None:
        await self._indexer.open()
        await self._indexer.worker.poll()

    async def index(self, session: str, *, can_wait: bool = False) -> None:
        await self._indexer.index(session, can_wait=can_wait)

    async def index_all(self, sessions: list[str]) -> list[bool]:
        return await self._indexer.index_all(sessions)

    async def search(self, query: VectorQuery) -> list[VectorHit]:
        return await self._indexer.search(query)
