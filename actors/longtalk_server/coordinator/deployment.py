"""The coordinator as a Serve replica."""

import asyncio
from typing import Any, cast

from ray.serve.handle import DeploymentHandle

from longtalk_server.contracts.peers import Indexing, Summarising, Tracking
from longtalk_server.coordinator.coordinator import Coordinator
from longtalk_server.coordinator.services import Services
from longtalk_server.llm.counting import load_counter
from longtalk_server.runtime.handles import Remote, remote_decoder
from longtalk_server.runtime.logs import configure_logs
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import Settings
from longtalk_server.store import Store


class CoordinatorReplica(Coordinator):
    def __init__(
        self,
        settings: Settings,
        tracker: DeploymentHandle[Any],
        decode: DeploymentHandle[Any],
        summariser: DeploymentHandle[Any],
        indexer: DeploymentHandle[Any],
    ) -> None:
        configure_logs(settings)
        super().__init__(
            Services(
                settings,
                Store(settings.store_url, settings.sizing),
                counter := load_counter(settings),
                load_config(settings, counter),
                cast(Tracking, Remote(tracker)),
                remote_decoder(decode),
                cast(Summarising, Remote(summariser)),
                cast(Indexing, Remote(indexer)),
            )
        )
        self._evicting = asyncio.create_task(self.pool.evict_forever())
