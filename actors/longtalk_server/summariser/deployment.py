"""The summariser as a Serve replica."""

import asyncio
import os
from typing import Any

from ray.serve.handle import DeploymentHandle

from longtalk_server.counting import load_counter
from longtalk_server.decode.api import Decoder
from longtalk_server.decode.upstream import UpstreamDecoder
from longtalk_server.logs import configure_logs
from longtalk_server.remote import remote_decoder
from longtalk_server.settings import RemoteSettings, Settings
from longtalk_server.store import Store
from longtalk_server.summariser.summariser import Summariser


class SummariserReplica(Summariser):
    def __init__(self, settings: Settings, decode: DeploymentHandle[Any]) -> None:
        configure_logs(settings)
        store = Store(settings.store_url, settings.sizing)
        own = settings.summariser
        writer: Decoder | None = None
        if own.upstream:
            writer = UpstreamDecoder(own.upstream, own.model, RemoteSettings(key=own.key))
        elif own.use_model:
            writer = remote_decoder(decode)
        super().__init__(settings, store, load_counter(settings), writer)
        os.nice(10)  # Ray has no priority between actors, so the kernel is asked.
        self._polling = asyncio.create_task(self.worker.poll())
