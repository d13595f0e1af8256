"""Starts Ray's workers as forks of one process, which has imported what they all need.

Left to itself, each of the eight workers spends seconds on the same imports, and keeps its own copy of them.
Ray runs `launcher.py` in place of a worker. That passes its arguments to `forker.py`, whose fork then
registers with Ray under its own process id.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from socket import AF_UNIX, socket

from longtalk_server.local.forking import launcher
from longtalk_server.settings import Settings

_PRELOADED = "ray.serve._private.controller", "ray.serve._private.proxy", "longtalk_server.app"


@contextmanager
def forker(settings: Settings, variables: dict[str, str], scratch: Path) -> Iterator[str]:
    """Yields the launcher's path, and adds what that needs to the workers' `variables`.

    A launcher that comes before the imports are done waits for them.
    """
    variables[launcher.ADDRESS_VARIABLE] = address = str(scratch / "forker")
    with socket(AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        arguments = listener.fileno(), settings.host, settings.grpc_port, *_PRELOADED
        with subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__name__}.forker", *map(str, arguments)],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C must not end the replicas before they have drained.
        ) as process:
            listener.close()  # If the forker dies, launchers must be refused and not left waiting.
            is_over = threading.Event()
            threading.Thread(target=_stop_with, args=[process, is_over], daemon=True).start()
            try:
                yield launcher.__file__
            finally:
                is_over.set()
                process.kill()  # After a refused start, it would otherwise finish its imports first.


def _stop_with(process: subprocess.Popen[bytes], is_over: threading.Event) -> None:
    """Without the forker no replica could start, so the server stops and can be started again."""
    if (status := process.wait()) and not is_over.is_set():
        logging.getLogger(__name__).error(
            "Stopping, since the process that starts workers died (%d).", status
        )
        os.kill(os.getpid(), signal.SIGTERM)
