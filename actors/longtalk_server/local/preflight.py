"""What can go wrong with a start, found before Ray is started and told in a line."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from filelock import FileLock, Timeout

from longtalk_server.decode.fetch import fetch, fetch_tokenizer
from longtalk_server.decode.upstream import bearer
from longtalk_server.errors import SetupError
from longtalk_server.local.loopback import HOST
from longtalk_server.ontology import load_concepts
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.tracker.tracker import prepare


def make_folder(data: Path) -> None:
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"The data folder {data} cannot be made: {error.strerror}.") from None


@contextmanager
def own_folder(data: Path) -> Iterator[None]:
    """Milvus Lite and the saved KV allow one server a folder."""
    lock = FileLock(data / "lock", blocking=False)
    make_folder(data)
    try:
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
    """Returns the settings with the model's name as Ray's processes, which get another HOME, will need it."""
    load_concepts(settings.memory.ontologies)
    model = (_ask_upstream if settings.upstream else _fetch_model)(settings, report)
    report(f"Fetching the encoder {settings.tracker.encoder}; the first time, from huggingface.co")
    prepare(settings.tracker)
    store = Store(settings.store_url)
    store.migrate()
    store.close()
    values: dict[str, Any] = dict(settings) | {"model": model}
    return Settings.model_construct(settings.model_fields_set, **values)


def _fetch_model(settings: Settings, report: Callable[[str], None]) -> str:
    report(f"Fetching the chat model {settings.model}; the first time, from huggingface.co")
    if settings.budget >= (positions := fetch(settings.model)):
        raise SetupError(
            f"A budget of {settings.budget} leaves no room for a reply in the model's {positions} positions."
        )
    folder = Path(settings.model).expanduser()
    return str(folder.absolute()) if folder.is_dir() else settings.model


def _ask_upstream(settings: Settings, report: Callable[[str], None]) -> str:
    """The model that was named, or else the first that the upstream lists."""
    if tokenizer := settings.remote.tokenizer:
        report(f"Fetching the tokenizer {tokenizer}; the first time, from huggingface.co")
        fetch_tokenizer(tokenizer)
    if "model" in settings.model_fields_set:
        return settings.model
    report("Asking the upstream for its model")
    try:
        with httpx.Client(base_url=settings.upstream, headers=bearer(settings.remote), timeout=10) as http:
            return str(http.get("models").raise_for_status().json()["data"][0]["id"])
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
        cause = (
            error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        )
        report(
            f"It named none ({cause}). Check --upstream, which often ends in /v1, or pass --model. Going on"
        )
        return "default"
