"""Starts a private Ray, runs the graph on it, and takes it all down again."""

import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from longtalk_server.errors import SetupError
from longtalk_server.local import loopback, preflight
from longtalk_server.local.forking import forker
from longtalk_server.runtime.startup import check_log_file, migrated
from longtalk_server.settings import Settings

_MAX_MESSAGE_BYTES = 32 << 20
_SCRATCH_PREFIX = "longtalk-"
_WATCH_S = 0.5
_QUIET_S = 5

_TUNING = {
    # Handle calls go over gRPC and run on the replica's event loop, which halves their cost.
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_PROXY_USE_GRPC": "1",  # The proxies' calls too, which the line above leaves out.
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
    "RAY_SERVE_GRPC_MAX_MESSAGE_SIZE": str(_MAX_MESSAGE_BYTES),
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(4 * _MAX_MESSAGE_BYTES),
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "longtalk_server.gateway.doorway.middlewares",
    "RAY_SERVE_REQUEST_PATH_LOG_BUFFER_SIZE": "1",
    "RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "0.1",
    # A dead proxy is replaced after three failed checks. At one in ten seconds, clients give up first.
    "RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "1",
    "RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT": "1",  # On one machine, a failed start would only fail again.
    # Each time Ray's housekeeping takes a core, all of the model's threads wait for the one that lost it.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "2000",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_event_stats": "0",
    "RAY_worker_niceness": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # Decode may use a GPU without reserving it.
    "OPENBLAS_NUM_THREADS": "1",  # NumPy is imported before Ray would set this.
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "GRPC_VERBOSITY": "NONE",
}


@contextmanager
def running(settings: Settings, report: Callable[[str], None]) -> Iterator[None]:
    """Runs the server for the length of the block. It changes the environment, so use it once a process."""
    with ExitStack() as stack:
        stack.enter_context(preflight.own_folder(settings.data))
        preflight.check_ports(settings)
        check_log_file(settings)
        scratch = stack.enter_context(_scratch(settings.data))
        variables = _TUNING | dict(os.environ) | loopback.confinement(scratch / "home")
        launcher = stack.enter_context(forker(settings, variables, scratch))
        settings = migrated(settings, report)
        preflight.check_keys(settings)
        settings = preflight.fetched(settings, report)
        os.environ.update(variables)
        report("Starting Ray")
        import ray
        from ray import serve

        stack.callback(ray.shutdown)
        try:
            _start_serve(settings, scratch, launcher)
        except Exception as error:
            cause = (str(error).strip().splitlines() or [""])[-1]
            raise SetupError(f"Ray did not start. {type(error).__name__}: {cause}") from None
        from longtalk_server.app import graph

        report("Starting the six actors, and loading the models")
        try:
            with _reporting_actors(report):
                serve.run(graph(settings), name="longtalk")
        except RuntimeError as error:
            raise SetupError(f"The server did not start. {_cause(error)}") from None
        try:
            yield
        finally:
            report("Stopping")
            serve.delete("longtalk")  # Returns once the replicas have drained.


def _start_serve(settings: Settings, scratch: Path, launcher: str) -> None:
    from ray import serve

    with ThreadPoolExecutor(1) as meanwhile:  # Starting Ray is mostly waiting.
        meanwhile.submit(import_module, "longtalk_server.app")
        _start_ray(scratch, launcher)
    from longtalk_server.app import GRPC_SERVICERS

    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    serve.start(
        http_options={"host": str(settings.host), "port": settings.http_port},
        grpc_options={
            "port": settings.grpc_port,
            "grpc_servicer_functions": GRPC_SERVICERS,
            "enable_reflection": True,
        },
        logging_config={"log_level": "WARNING", "enable_access_log": False},
    )


def _start_ray(scratch: Path, launcher: str) -> None:
    """`ray.init` has no arguments for the launcher, or for leaving out what one machine has no use for."""
    import ray
    from ray._private import node, parameter

    class Lean(parameter.RayParams):
        def __init__(self, **given: Any) -> None:
            given |= {"setup_worker_path": launcher, "no_monitor": True, "include_log_monitor": False}
            super().__init__(**given)

    with patch.object(parameter, "RayParams", Lean), patch.object(node.Node, "start_api_server"):
        ray.init(
            address="local",
            _node_ip_address=loopback.HOST,
            _temp_dir=str(scratch),
            include_dashboard=False,
            object_store_memory=128 << 20,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


@contextmanager
def _scratch(data: Path) -> Iterator[Path]:
    """A folder for Ray's sockets and logs. The data folder's path may be too long for a socket."""
    link = data / "ray"
    if link.is_symlink():  # The last server was killed.
        if link.readlink().name.startswith(_SCRATCH_PREFIX):
            shutil.rmtree(link.readlink(), ignore_errors=True)
        link.unlink()
    with tempfile.TemporaryDirectory(
        prefix=_SCRATCH_PREFIX, dir="/tmp", ignore_cleanup_errors=True
    ) as folder:
        link.symlink_to(folder)
        try:
            yield Path(folder)
        finally:
            link.unlink()


@contextmanager
def _reporting_actors(report: Callable[[str], None]) -> Iterator[None]:
    """Reports which actors are still starting, whenever that changes and at least every few seconds."""
    from ray import serve

    done, began_s = threading.Event(), time.monotonic()

    def watch() -> None:
        told, told_s = None, began_s
        while not done.wait(_WATCH_S):
            actors = {
                name: deployment.status
                for application in serve.status().applications.values()
                for name, deployment in application.deployments.items()
            }
            starting, now_s = sorted(name for name in actors if actors[name] != "HEALTHY"), time.monotonic()
            has_news = starting != told and len(starting) < len(actors)
            if starting and (has_news or now_s - told_s >= _QUIET_S):
                up = f"{len(actors) - len(starting)} of {len(actors)} are up after {now_s - began_s:.0f} s"
                report(f"{up}. Waiting for {', '.join(starting)}")
                told, told_s = starting, now_s

    with ThreadPoolExecutor(1) as watcher:
        watcher.submit(watch)
        try:
            yield
        finally:
            done.set()


def _cause(error: Exception) -> str:
    """Returns the last line of a failed deployment's traceback, which Serve's own error leaves out."""
    from ray import serve

    failed = (
        f"The {name} failed: {deployment.message.strip().splitlines()[-1]}"
        for application in serve.status().applications.values()
        for name, deployment in application.deployments.items()
        if deployment.status == "DEPLOY_FAILED" and deployment.message.strip()
    )
    return next(failed, str(error)).replace("longtalk_server.errors.SetupError: ", "")
