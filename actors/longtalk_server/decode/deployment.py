"""Decode as a Serve replica."""

import asyncio
import logging
from typing import TYPE_CHECKING

from longtalk_server.llm.upstream.routing import Decoders
from longtalk_server.runtime.handles import Streaming
from longtalk_server.runtime.logs import configure_logs
from longtalk_server.settings import Settings

if TYPE_CHECKING:
    from longtalk_server.decode.local import LocalDecoder

log = logging.getLogger(__name__)


class DecodeReplica(Decoders, Streaming):
    def __init__(self, settings: Settings) -> None:
        configure_logs(settings)
        self._engine: LocalDecoder | None = None
        if not settings.upstream:
            from longtalk_server.decode import local  # No other process needs torch.
            from longtalk_server.decode.model.language_model import check_device

            if warning := check_device(settings.decode.device):  # Before gigabytes of weights are fetched.
                log.warning(warning)
            self._engine = local.LocalDecoder.load(settings.model, settings.decode, settings.data / "kv")
        super().__init__(self._engine)

    async def is_on_cpu(self) -> bool:
        return self._engine is not None and self._engine.is_on_cpu

    async def __del__(self) -> None:
        """Serve awaits this when the replica has drained."""
        if engine := getattr(self, "_engine", None):
            await asyncio.to_thread(engine.close)
