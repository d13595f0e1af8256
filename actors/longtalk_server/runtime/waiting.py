"""Waits for the services that a cluster needs in order to start.

Serve builds an application four times and a replica three times, and then gives up for good. So whatever
can mend itself is waited for here, and Serve sees only the failures that need an operator.
"""

import inspect
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy.exc import OperationalError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from longtalk_server.llm.hub import HubAwayError
from longtalk_server.runtime.logs import configure_logs
from longtalk_server.runtime.startup import UpstreamAwayError
from longtalk_server.settings import Settings

log = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 10


def awaited_service(error: BaseException) -> str:
    """Names the service whose absence caused the error, or returns "" if waiting would not help."""
    for cause in _chain(error):
        match cause:
            case HubAwayError():
                return "the model hub"
            case OperationalError() if not isinstance(cause.orig, sqlite3.Error):
                return "PostgreSQL"
            case UpstreamAwayError():
                return "the upstream"
    return ""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _log_wait(state: RetryCallState) -> None:
    if state.outcome and (error := state.outcome.exception()):
        log.warning("Waiting for %s. %s", awaited_service(error), str(error).partition("\n")[0])


PATIENCE: dict[str, Any] = {
    "retry": retry_if_exception(lambda error: bool(awaited_service(error))),
    "wait": wait_exponential(max=_LONGEST_PAUSE_S),
    "before_sleep": _log_wait,
}
"""The arguments that make tenacity try without end, and log what each pause is for."""


@contextmanager
def logging_failure(name: str) -> Iterator[None]:
    """Logs the cause of a failed start, which Serve would keep only in its status."""
    try:
        yield
    except Exception as error:
        log.error("The %s did not start. %s: %s", name, type(error).__name__, error)
        raise


def waiting_replica(name: str, replica: type[Any]) -> type[Any]:
    """Returns a subclass whose constructor runs again for as long as a service that it needs is away."""

    async def start(self: Any, settings: Settings, *peers: object) -> None:
        configure_logs(settings)
        with logging_failure(f"{name} replica"):
            async for attempt in AsyncRetrying(**PATIENCE):
                with attempt:
                    if inspect.isawaitable(started := replica.__init__(self, settings, *peers)):
                        await started
        log.info("The %s replica is up.", name)

    return type(replica.__name__, (replica,), {"__init__": start})
