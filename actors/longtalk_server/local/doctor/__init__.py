"""`longtalk doctor`. Its checks write nothing and download nothing, so they are safe beside a server."""

from collections.abc import Callable, Iterator
from pathlib import Path

from longtalk_server.errors import SetupError
from longtalk_server.local.doctor import machine, models, storage
from longtalk_server.local.doctor.diagnosis import Diagnosis
from longtalk_server.settings import Settings, load_settings

_CHECKS: dict[str, Callable[[Settings], Iterator[Diagnosis]]] = {
    "settings": machine.check_files,
    "data": machine.check_data,
    "ports": machine.check_ports,
    "store": storage.check_store,
    "index": storage.check_index,
    "model": models.check_model,
    "encoder": models.check_encoder,
    "upstream": models.check_upstreams,
    "gpu": models.check_gpu,
}


def examine(config: Path | None, flags: dict[str, object]) -> Iterator[tuple[str, Diagnosis]]:
    """Yields each part's name with what was found. A check may also report a failure by `SetupError`."""
    try:
        settings = load_settings(config, **flags)
    except SetupError as error:
        yield from (("settings", Diagnosis("failed", line)) for line in str(error).splitlines())
        return
    for part, check in _CHECKS.items():
        try:
            for diagnosis in check(settings):
                yield part, diagnosis
        except (SetupError, OSError) as error:
            yield part, Diagnosis("failed", str(error))
