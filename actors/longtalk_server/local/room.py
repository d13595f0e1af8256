"""Refuses a model before its download, if the engine cannot run it or this machine cannot hold it."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil  # type: ignore[import-untyped, unused-ignore]
from huggingface_hub import constants

from longtalk_server.errors import SetupError
from longtalk_server.llm.hub import fetch_config, local_files
from longtalk_server.settings.sections import DecodeSettings

SERVER_BYTES = 2_000_000_000
"""What the other actors, Ray and torch take."""
_BYTES_A_WEIGHT = {"float32": 4, "float16": 2, "bfloat16": 2}
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_room(model: str, settings: DecodeSettings) -> None:
    """Raises SetupError, with what the model needs. It downloads only the configuration."""
    if local_files(model, weights=True):
        return
    # These import torch, which a start with a cached model need not wait for.
    from longtalk_server.decode.model.language_model import choose_device
    from longtalk_server.decode.model.reading import read_outline

    outline = read_outline(fetch_config(model))
    weights = outline.num_parameters()
    download = weights * (outline.config.dtype.itemsize if outline.config.dtype else 2)
    cache = next(each for each in Path(constants.HF_HUB_CACHE, "_").parents if each.exists())
    if download > (free := shutil.disk_usage(cache).free):
        raise SetupError(
            f"The model {model} is a download of {_gb(download)}, and {cache} has {_gb(free)} free. "
            "Set HF_HOME to a folder that can take it, or choose a smaller model."
        )
    least = SERVER_BYTES + weights * _BYTES_A_WEIGHT.get(settings.precision, 1)
    if choose_device(settings.device).type == "cpu" and least > (memory := memory_bytes()):
        raise SetupError(
            f"With the model {model}, the server needs at least {_gb(least)} of memory, "
            f"and this machine has {_gb(memory)}. Choose a smaller model, or pass --upstream."
        )


def memory_bytes() -> int:
    """A container may have less than its machine."""
    total = int(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):
        return min(total, int(_CGROUP_LIMIT.read_text()))
    return total


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
