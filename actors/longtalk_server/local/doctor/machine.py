"""Checks of the files that the settings name, the data folder and the ports."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from longtalk_server.errors import SetupError
from longtalk_server.llm.estimate import Estimate
from longtalk_server.local import preflight
from longtalk_server.local.doctor.diagnosis import Diagnosis
from longtalk_server.runtime.startup import check_log_file, load_config
from longtalk_server.settings import Settings

_LOW_BYTES = 1 << 30


def check_files(settings: Settings) -> Iterator[Diagnosis]:
    load_config(settings, Estimate())
    check_log_file(settings)
    yield Diagnosis("ok", "They are valid, and the files that they name can be used.")


def check_data(settings: Settings) -> Iterator[Diagnosis]:
    free = shutil.disk_usage(_writable(settings.data)).free
    if free < _LOW_BYTES:
        text = f"{settings.data} has {free >> 20:,} MiB free. Make room, or pass --data."
        yield Diagnosis("warning" if free else "failed", text)
    else:
        yield Diagnosis("ok", f"{settings.data} can be written, and has {free >> 30:,} GiB free.")


def _writable(data: Path) -> Path:
    """Returns the folder, or the nearest one in which it would be made."""
    nearest = next(path for path in (data, *data.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise SetupError(f"{nearest} is not a folder. Pass another with --data.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise SetupError(f"This user cannot write to {nearest}. Change its owner, or pass --data.")
    return nearest


def check_ports(settings: Settings) -> Iterator[Diagnosis]:
    if "RAY_CLUSTER_NAME" in os.environ:  # KubeRay sets it.
        yield Diagnosis("ok", "In a cluster, the Serve config chooses them.")
    elif preflight.is_owned(settings.data):
        yield Diagnosis("ok", "A server is running on this data folder, so they are not tried.")
    else:
        preflight.check_ports(settings)
        yield Diagnosis("ok", f"{settings.grpc_port} and {settings.http_port} are free on {settings.host}.")
