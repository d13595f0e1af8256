"""Counts a prompt's tokens at the upstream's `/tokenize`, in its model's own template. All calls block."""

from longtalk_server.domain.chat import Json
from longtalk_server.llm.upstream.discovery import root_client
from longtalk_server.settings.sections import RemoteSettings

_TIMEOUT_S = 3.0


class RemoteTokenizer:
    def __init__(self, url: str, model: str, settings: RemoteSettings) -> None:
        self._http = root_client(url, settings, _TIMEOUT_S)
        self._is_llama = settings.kind == "llamacpp"
        self._fields: Json = {"model": model}
        if variables := settings.extra_body.get("chat_template_kwargs"):
            self._fields["chat_template_kwargs"] = variables

    def count(self, messages: list[Json], tools: list[Json]) -> int:
        """Returns the prompt's size in tokens. Raises one of `discovery.FAILURES` if the upstream cannot."""
        body: Json = self._fields | {"messages": messages} | ({"tools": tools} if tools else {})
        if self._is_llama:  # It tokenises only text, and renders messages at another route.
            body = self._fields | {
                "content": self._post("apply-template", body)["prompt"],
                "add_special": True,
            }
        answer = self._post("tokenize", body)
        if not (count := int(answer.get("count") or len(answer["tokens"]))):
            raise ValueError("The upstream does not tokenise messages.")
        return count

    def _post(self, route: str, body: Json) -> Json:
        return dict(self._http.post(route, json=body).raise_for_status().json())
