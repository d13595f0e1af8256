"""The coordinator as a Serve replica."""

import asyncio
from typing import Any, cast

from ray.serve.handle import DeploymentHandle

from longtalk_server.coordinator.coordinator import Coordinator
from longtalk_server.coordinator.services import Services
from longtalk_server.counting import load_counter
from longtalk_server.logs import configure_logs
from longtalk_server.ontology import load_concepts
from longtalk_server.peers import Indexing, Summarising, Tracking
from longtalk_server.remote import Remote, remote_decoder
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
                load_counter(settings),
                load_concepts(settings.memory.ontologies),
                cast(Tracking, Remote(tracker)),
                remote_decoder(decode),
                cast(Summarising, Remote(summariser)),
                cast(Indexing, Remote(indexer)),
            )
        )
        self._evicting = asyncio.create_task(self.pool.evict_forever())
