"""What can go wrong with a start, found before Ray is started and told in a line."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from longtalk_server.decode.fetch import fetch
from longtalk_server.errors import SetupError
from longtalk_server.local.loopback import HOST
from longtalk_server.ontology import load_concepts
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.tracker.tracker import prepare


@contextmanager
def own_folder(data: Path) -> Iterator[None]:
    """Milvus Lite and the saved KV allow one server a folder."""
    lock = FileLock(data / "lock", blocking=False)
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise SetupError(
            f"Another server is using the data folder {data}. Stop it, or pass --data."
        ) from None
    except OSError as error:
        raise SetupError(f"The data folder {data} cannot be used: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def check_ports(settings: Settings) -> None:
    if settings.grpc_port == settings.http_port:
        raise SetupError(f"gRPC and HTTP cannot share the port {settings.grpc_port}.")
    for flag, port in ("--grpc-port", settings.grpc_port), ("--http-port", settings.http_port):
        try:
            socket.create_server((HOST, port)).close()
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise SetupError(f"The port {port} cannot be used: {cause}. Pass another with {flag}.") from None


def fetch_and_migrate(settings: Settings, report: Callable[[str], None]) -> Settings:
    """Returns the settings with every path absolute, since Ray's processes get another HOME."""
    load_concepts(settings.memory.ontologies)
    report(f"Fetching the chat model {settings.model}; the first time, from huggingface.co")
    positions = fetch(settings.model)
    if settings.budget >= positions:
        raise SetupError(
            f"A budget of {settings.budget} leaves no room for a reply in the model's {positions} positions."
        )
    report(f"Fetching the encoder {settings.tracker.encoder}; the first time, from huggingface.co")
    prepare(settings.tracker)
    store = Store(settings.store_url)
    store.migrate()
    store.close()
    folder = Path(settings.model).expanduser()
    return settings.model_copy(update={"model": str(folder.absolute())}) if folder.is_dir() else settings
