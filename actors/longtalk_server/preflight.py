"""What can go wrong with a start, found before Ray is started and told in a line."""

import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from longtalk_server.decode.fetch import fetch, fetch_tokenizer
from longtalk_server.decode.upstream import bearer
from longtalk_server.errors import SetupError
from longtalk_server.ontology import load_concepts
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.tracker.encoder import prepare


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
            socket.create_server((str(settings.host), port)).close()
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise SetupError(f"The port {port} cannot be used: {cause}. Pass another with {flag}.") from None


def migrated(settings: Settings, report: Callable[[str], None]) -> Settings:
    """Readies the store, and returns the settings with the upstream's model if none was named."""
    load_concepts(settings.memory.ontologies)
    if not (settings.store.get_secret_value() and settings.indexer.uri):
        make_folder(settings.data)
    with closing(Store(settings.store_url)) as store:
        store.migrate()
    if not settings.upstream or "model" in settings.model_fields_set:
        return settings
    return settings.resolved(model=_ask_upstream(settings, report))


def check_keys(settings: Settings) -> None:
    with closing(Store(settings.store_url)) as store:
        if settings.needs_keys and not store.keys.all():
            raise SetupError(
                f"Listening on {settings.host} needs an API key. Make one with `longtalk keys create`, "
                "or pass --allow-anonymous to serve anyone who can reach the ports."
            )


def fetched(settings: Settings, report: Callable[[str], None]) -> Settings:
    """Downloads the models. Returns the settings as Ray's processes, which get another HOME, need them."""
    if not settings.upstream:
        settings = settings.resolved(model=_fetch_model(settings, report))
    elif tokenizer := settings.remote.tokenizer:
        report(f"Fetching the tokenizer {tokenizer}; the first time, from huggingface.co")
        fetch_tokenizer(tokenizer)
    report(f"Fetching the encoder {settings.tracker.encoder}; the first time, from huggingface.co")
    prepare(settings.tracker)
    return settings.resolved(log_file=settings.log_file or settings.data / "longtalk.log")


def _fetch_model(settings: Settings, report: Callable[[str], None]) -> str:
    report(f"Fetching the chat model {settings.model}; the first time, from huggingface.co")
    if settings.budget >= (positions := fetch(settings.model)):
        raise SetupError(
            f"A budget of {settings.budget} leaves no room for a reply in the model's {positions} positions."
        )
    folder = Path(settings.model).expanduser()
    return str(folder.absolute()) if folder.is_dir() else settings.model


def _ask_upstream(settings: Settings, report: Callable[[str], None]) -> str:
    """The first model that it lists."""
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
