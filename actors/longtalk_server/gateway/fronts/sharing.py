"""Keeps apart the tenants that share an upstream's key, whom the provider takes for one customer."""

import re
from dataclasses import replace

import msgspec

from longtalk_server.contracts.decode import Sampling
from longtalk_server.domain.chat import Json
from longtalk_server.gateway.fronts.fields import refused
from longtalk_server.llm.upstream.origin import origin_of
from longtalk_server.settings import Settings

_STORED = {
    "file_id", "file_ids", "vector_store_ids", "container", "container_id", "skill_id", "audio",
    "cached_content", "data_sources",
}  # fmt: skip
"""Fields that name what a provider keeps. An object there does so by its `id`, or else asks for a new one."""
_TOOLS_OWN = re.compile(r"(?!connector_).*_ids?")
"""Any id among a hosted tool's options counts too. A connector's is public, and needs the caller's token."""
_CLIENTS_OWN = {
    "parameters", "input_schema", "output_schema", "schema", "properties", "input_examples", "arguments",
    "headers", "metadata", "client_metadata",
}  # fmt: skip
"""Fields under which a client chooses the names. So it does in a call's `input`."""


def has_servers_key(tenants: Settings, server: Settings) -> bool:
    return bool(server.upstream) and _account(tenants) == _account(server)


def refuse_stored(fields: Json) -> None:
    """Raises InvalidError if the request, in any API, refers to something that the provider has stored."""
    waiting: list[tuple[str, object]] = [("", fields)]
    while waiting:
        path, holder = waiting.pop()
        if isinstance(holder, list):
            waiting += [(f"{path}{at}.", each) for at, each in enumerate(holder)]
        for name, value in holder.items() if isinstance(holder, dict) else ():
            is_reference = name in _STORED or ("tools." in path and _TOOLS_OWN.fullmatch(name))
            if is_reference and (value.get("id") if isinstance(value, dict) else value):
                raise refused(
                    field := f"{path}{name}"[:200],
                    f"{field} names something that the provider stores. This tenant shares the server's "
                    "upstream key, so that could be another tenant's. Send the content itself, or have the "
                    "operator give this tenant its own key, with remote.key_file in `longtalk tenants set`.",
                )
            is_own = name in _CLIENTS_OWN or (name == "input" and isinstance(value, dict))
            if isinstance(value, dict | list) and not is_own:
                waiting.append((f"{path}{name}.", value))


def as_shared(sampling: Sampling) -> Sampling:
    origin = msgspec.structs.replace(origin_of(sampling.origin), shares_key=True)
    return replace(sampling, origin=msgspec.json.encode(origin).decode())


def _account(settings: Settings) -> tuple[object, ...]:
    return settings.upstream, settings.remote.key, settings.remote.key_variable, settings.remote.key_file
