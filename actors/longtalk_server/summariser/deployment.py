"""The summariser as a Serve replica."""

import asyncio
import os
from typing import Any

from ray.serve.handle import DeploymentHandle

from longtalk_server.remote import remote_decoder
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.summariser.summariser import Summariser
from longtalk_server.template import ChatTemplate


class SummariserReplica(Summariser):
    def __init__(self, settings: Settings, decode: DeploymentHandle[Any]) -> None:
        store = Store(settings.store_url, settings.sizing)
        super().__init__(settings, store, ChatTemplate.load(settings.model), remote_decoder(decode))
        os.nice(10)  # Ray has no priority between actors, so the kernel is asked.
        self._polling = asyncio.create_task(self.worker.poll())
