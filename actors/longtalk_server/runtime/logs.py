"""Logs as JSON lines. They hold ids, counts and the kinds of errors, and never a message's text."""

import json
import logging
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler

from longtalk_server.settings import Settings


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time,
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(line | getattr(record, "fields", {}))


class _LogFile(WatchedFileHandler):
    def emit(self, record: logging.LogRecord) -> None:
        """A log that cannot be opened must not fail the code that is reporting another failure."""
        with suppress(OSError):
            super().emit(record)


def configure_logs(settings: Settings) -> None:
    """Each replica calls this once. A record's `extra={"fields": ...}` become keys of its line."""
    # Serve sends stderr to its log, so the report of a failed write would fail in turn, without end.
    logging.raiseExceptions = False
    file = settings.log_file
    handler = _LogFile(file, encoding="utf-8", delay=True) if file else logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logger = logging.getLogger("longtalk_server")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(settings.log_level.upper())
