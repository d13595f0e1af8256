"""Asks an upstream what it is, which models it has, and how long their context is. All calls block."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import httpx

from longtalk._channel import is_loopback
from longtalk_server.domain.chat import Json
from longtalk_server.errors import MissingKeyError
from longtalk_server.settings.sections import RemoteSettings, UpstreamKind

FAILURES = (
    httpx.HTTPError,
    httpx.InvalidURL,
    MissingKeyError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)
"""What a call raises if the upstream is away, or answers something else than expected."""

_KINDS_BY_OWNER: dict[str, UpstreamKind] = {
    "vllm": "vllm",
    "sglang": "sglang",
    "llamacpp": "llamacpp",
    "library": "ollama",
    "openai": "openai",
    "openai-internal": "openai",
}
_LENGTH_FIELDS = (
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
    "max_input_tokens",
)
_ANTHROPIC_HOST = "api.anthropic.com"
_OLLAMA_PORT = 11434
_OLLAMA_LEAST_CONTEXT_TOKENS = 4096


@dataclass(frozen=True, slots=True)
class Served:
    kind: UpstreamKind
    model: str
    contexts: dict[str, int]
    """The context length of each model for which it is known."""

    @property
    def context_tokens(self) -> int | None:
        return self.contexts.get(self.model)


def own_headers(url: str, settings: RemoteSettings) -> Callable[[dict[str, str]], dict[str, str]]:
    """Returns what adds the upstream's key, as it then is, and its API's version to a request's headers."""
    whole = httpx.URL(url)
    is_anthropic = whole.host == _ANTHROPIC_HOST or settings.kind == "anthropic"
    speaks_messages, is_azure = is_anthropic or settings.api == "messages", "api-version" in whole.params

    def add(given: dict[str, str]) -> dict[str, str]:
        headers = ({"anthropic-version": "2023-06-01"} if speaks_messages else {}) | given
        if not whole.userinfo and (key := settings.current_key()):  # A URL's own password is sent instead.
            if not is_anthropic:
                headers["Authorization"] = f"Bearer {key}"
            if speaks_messages:
                headers["x-api-key"] = key
            if is_azure:
                headers["api-key"] = key
        return headers

    return add


def address(url: str, settings: RemoteSettings) -> Json:
    """Returns the arguments with which an httpx client reaches the upstream. A query follows each path."""
    whole, add = httpx.URL(url), own_headers(url, settings)

    def sign(request: httpx.Request) -> None:
        request.headers.update(add({}))

    return {
        "base_url": whole.copy_with(query=None),
        "params": whole.params,
        "event_hooks": {"request": [sign]},
    }


def is_local(url: str) -> bool:
    """Whether the upstream is on this machine, so that no proxy may see its prompts and its key."""
    return is_loopback(httpx.URL(url).host)


def _client(url: str, settings: RemoteSettings, timeout_s: float = 10) -> httpx.Client:
    direct = httpx.HTTPTransport() if is_local(url) else None  # Given a transport, httpx uses no proxy.
    return httpx.Client(**address(url, settings), timeout=timeout_s, transport=direct)


def root_client(url: str, settings: RemoteSettings, timeout_s: float = 10) -> httpx.Client:
    """Returns a client for the server's own routes, which lie beside /v1."""
    path, mark, query = url.partition("?")
    return _client(path.rstrip("/").removesuffix("/v1") + mark + query, settings, timeout_s)


def list_models(url: str, settings: RemoteSettings) -> list[Json]:
    with _client(url, settings) as http:
        if http.base_url.host == _ANTHROPIC_HOST:  # It lists twenty unless it is asked for more.
            http.params = http.params.set("limit", 1000)
        cards = http.get("models").raise_for_status().json()["data"]
    return [{**card, "id": str(card["id"])} for card in cards]


def discover(url: str, settings: RemoteSettings, model: str = "") -> Served:
    """Describes that model, or else the first chat model that the upstream lists."""
    cards = list_models(url, settings)
    kind = _kind_of(url, cards) if settings.kind == "auto" else settings.kind
    contexts = {card["id"]: length for card in cards if (length := _length(card))}
    with root_client(url, settings) as http:
        names = [card["id"] for card in cards]
        model = model or next((name for name in names if kind != "ollama" or _chats(http, name)), names[0])
        if kind == "ollama":
            contexts = dict.fromkeys([*names, model], _OLLAMA_LEAST_CONTEXT_TOKENS) | _loaded(http) | contexts
            contexts[model] = contexts.get(f"{model}:latest", contexts[model])
        elif len(cards) == 1 and contexts:  # A server of one model answers to any name.
            contexts[model] = contexts[names[0]]
        elif kind == "llamacpp" and model not in contexts:
            with suppress(*FAILURES):
                contexts[model] = int(http.get("props").json()["default_generation_settings"]["n_ctx"])
    return Served(kind, model, contexts | settings.contexts)


def _length(card: Json) -> int | None:
    return next((card[name] for name in _LENGTH_FIELDS if isinstance(card.get(name), int)), None)


def _kind_of(url: str, cards: list[Json]) -> UpstreamKind:
    place = httpx.URL(url)
    if place.host == "api.openai.com":
        return "openai"
    if place.host == _ANTHROPIC_HOST:
        return "anthropic"
    if place.port == _OLLAMA_PORT:
        return "ollama"
    # A router lists models of many owners, and is none of them.
    kinds = {
        _KINDS_BY_OWNER.get(card.get("owned_by", ""), "other")
        for card in cards
        if card.get("owned_by") != "system"
    }
    return kinds.pop() if len(kinds) == 1 else "other"


def _chats(http: httpx.Client, model: str) -> bool:
    """Ollama lists its embedders among its chat models."""
    with suppress(*FAILURES):
        return "completion" in http.post("api/show", json={"model": model}).json()["capabilities"]
    return True


def _loaded(http: httpx.Client) -> dict[str, int]:
    """Ollama tells the length only of a model that is loaded."""
    with suppress(*FAILURES):
        return {each["name"]: int(each["context_length"]) for each in http.get("api/ps").json()["models"]}
    return {}
