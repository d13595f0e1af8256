"""The coordinator as a Serve replica."""

import asyncio
from typing import Any, cast

from ray.serve.handle import DeploymentHandle

from longtalk_server.contracts.peers import Indexing, Summarising
from longtalk_server.coordinator.coordinator import Coordinator
from longtalk_server.coordinator.publishing import POLL_S
from longtalk_server.coordinator.services import THREADS, Services
from longtalk_server.llm.counting import load_counter
from longtalk_server.runtime.fairness import Lanes
from longtalk_server.runtime.handles import Remote, Streaming, remote_decoder, remote_tracker
from longtalk_server.runtime.logs import configure_logs
from longtalk_server.runtime.startup import load_config
from longtalk_server.runtime.tuning import tuned
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.text.terms import terms


class CoordinatorReplica(Coordinator, Streaming):
    async def __init__(  # type: ignore[misc]
        self,
        settings: Settings,
        tracker: DeploymentHandle[Any],
        decode: DeploymentHandle[Any],
        summariser: DeploymentHandle[Any],
        indexer: DeploymentHandle[Any],
    ) -> None:
        configure_logs(settings)
        terms("加载词典")  # Loads the Chinese dictionary, so that no turn waits for it.
        counter = load_counter(settings)
        if not settings.upstream and settings.decode.device == "auto":
            settings = tuned(settings, is_on_cpu=await decode.is_on_cpu.remote())
        store = Store.of(settings)
        super().__init__(
            Services(
                settings,
                store,
                counter,
                load_config(settings, counter),
                remote_tracker(tracker),
                remote_decoder(decode),
                cast(Summarising, Remote(summariser)),
                cast(Indexing, Remote(indexer)),
                threads=Lanes(THREADS, computes=not store.is_shared),  # PostgreSQL's calls mostly wait.
            )
        )
        self._evicting = asyncio.create_task(self.pool.evict_forever())
        self._following = asyncio.create_task(self.tenants.follow())
        self._polling = asyncio.create_task(self.scrubber.worker.poll())
        self._adopting = asyncio.create_task(self.scrubber.adopt_forever())
        self._publishing = asyncio.create_task(self.publisher.poll(POLL_S))
