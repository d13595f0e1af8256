"""Readies the store and the settings before any replica starts, on one machine or on a cluster."""

from collections.abc import Callable
from pathlib import Path

import httpx

from longtalk_server.domain.chat import TokenCounter
from longtalk_server.errors import SetupError
from longtalk_server.llm.counting import Estimate
from longtalk_server.llm.upstream import bearer
from longtalk_server.memory.policy import MemoryConfig
from longtalk_server.runtime.heads import load_heads
from longtalk_server.runtime.ontology import load_concepts
from longtalk_server.settings import Settings
from longtalk_server.store import Store


def make_folder(data: Path) -> None:
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"The data folder {data} cannot be made: {error.strerror}.") from None


def open_store(settings: Settings) -> Store:
    """Returns the store with its schema up to date."""
    if not settings.store.get_secret_value():
        make_folder(settings.data)
    (store := Store(settings.store_url)).migrate()
    return store


def migrated(settings: Settings, report: Callable[[str], None]) -> Settings:
    """Readies the store, and returns the settings with the upstream's model if none was named."""
    load_config(settings, Estimate())  # A bad file is reported now, and not by a replica.
    if not settings.indexer.uri:
        make_folder(settings.data)
    open_store(settings).close()
    if not settings.upstream or "model" in settings.model_fields_set:
        return settings
    return settings.resolved(model=_ask_upstream(settings, report))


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


def load_config(settings: Settings, counter: TokenCounter) -> MemoryConfig:
    """Reads the ontologies and the tracker's heads. Raises SetupError if a file cannot be used."""
    concepts, heads = load_concepts(settings.memory.ontologies), load_heads(settings.tracker.weights)
    return MemoryConfig(settings.memory, counter, settings.budget, concepts, heads)
