"""What each of Ray's worker processes does before it hosts an actor."""

import logging
from logging.handlers import WatchedFileHandler
from pathlib import Path

from longtalk_server.local.loopback import bind_grpc_to_loopback


def set_up_worker(log_file: Path) -> None:
    bind_grpc_to_loopback()
    handler = WatchedFileHandler(log_file, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.getLogger("longtalk_server").addHandler(handler)
