"""The summariser as a Serve replica."""

import asyncio
import os
from typing import Any

from ray.serve.handle import DeploymentHandle

from longtalk_server.contracts.decode import Decoder
from longtalk_server.llm.estimate import Estimate
from longtalk_server.llm.upstream.decoder import UpstreamDecoder
from longtalk_server.runtime.handles import remote_decoder, remote_tracker
from longtalk_server.runtime.logs import configure_logs
from longtalk_server.runtime.startup import load_config
from longtalk_server.runtime.yielding import Yielding
from longtalk_server.settings import Settings
from longtalk_server.settings.sections import RemoteSettings
from longtalk_server.store import Store
from longtalk_server.summariser.describer import Describer
from longtalk_server.summariser.summariser import Summariser


class SummariserReplica(Summariser):
    def __init__(
        self, settings: Settings, tracker: DeploymentHandle[Any], decode: DeploymentHandle[Any]
    ) -> None:
        configure_logs(settings)
        store = Store.of(settings)
        own = settings.summariser
        writer: Decoder | None = None
        if own.upstream:
            writer = UpstreamDecoder(own.upstream, own.model, RemoteSettings(key=own.key))
        elif own.use_model:
            writer = remote_decoder(decode)
        super().__init__(
            settings,
            load_config(settings, Estimate()),  # Compaction counts no tokens.
            store,
            remote_tracker(tracker),
            writer,
            Yielding(settings.data),
        )
        describer = Describer(
            store, own.vision_model, remote_decoder(decode), lambda name: self.tenants.of(name).settings
        )
        os.nice(15)  # Ray has no priority between actors, so the kernel is asked.
        self._following = asyncio.create_task(self.tenants.follow())
        self._polling = [
            asyncio.create_task(worker.poll()) for worker in (self.worker, self.profiler, describer.worker)
        ]
