"""Scales summarisers on the durable backlog, which outlasts any request and any replica."""

import logging
import math
import threading
import time
from typing import Any

from ray.serve.config import AutoscalingContext

from longtalk_server.settings import load_settings
from longtalk_server.store import Store

log = logging.getLogger(__name__)

_READ_EVERY_S = 2.0


class BacklogPolicy:
    """Serve's controller calls this many times a second, so the store is read on the side.

    It finds the store by the LONGTALK_* variables of the head node.
    """

    def __init__(self, sessions_per_replica: int) -> None:
        self._sessions_per_replica = sessions_per_replica
        self._jobs = Store.of(load_settings()).jobs
        self._backlog = 0
        self._reading: threading.Thread | None = None

    def __call__(self, context: AutoscalingContext) -> tuple[int, dict[str, Any]]:
        if not (self._reading and self._reading.is_alive()):
            self._reading = threading.Thread(target=self._read, daemon=True)
            self._reading.start()
        return math.ceil(self._backlog / self._sessions_per_replica), {}

    def _read(self) -> None:
        try:
            backlog = self._jobs.backlog()
            self._backlog = max(
                backlog.get(kind, 0) for kind in ("compact", "profile", "journal", "describe")
            )
        except Exception as error:
            log.warning("The backlog cannot be read, so the last count stands: %s", type(error).__name__)
        time.sleep(_READ_EVERY_S)
