"""Translates a Responses request's parameters into those of a chat completion request."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from longtalk_server.domain.chat import Json
from longtalk_server.gateway.fronts.fields import refused, unsupported
from longtalk_server.llm.fields import Fields, without_nulls
from longtalk_server.settings import Settings

_HINTS = {"context_management", "include", "max_tool_calls", "stream_options", "truncation"}
"""Parameters that are dropped, since Longtalk fits every prompt to its budget and has no hosted tools."""
_REFUSED = ("background", "prompt", "top_logprobs", "moderation")
_CLIENT_TOOLS = ("function", "custom")
_ECHOED = ("temperature", "top_p", "user", "safety_identifier", "prompt_cache_key")

Items = Annotated[
    list[Json],
    BeforeValidator(lambda value: [{"role": "user", "content": value}] if isinstance(value, str) else value),
]
Metadata = Annotated[dict[str, Annotated[str, Field(max_length=512)]], Field(max_length=16)]


class _TextOptions(Fields):
    format: Json = {"type": "text"}
    verbosity: str | None = None


class _ReasoningOptions(Fields):
    effort: str | None = None
    summary: str | None = None


class ResponsesRequest(Fields):
    input: Items = []
    instructions: str | None = None
    previous_response_id: str = ""
    conversation: Annotated[str, BeforeValidator(lambda v: v.get("id") if isinstance(v, dict) else v)] = ""
    store: bool = True
    metadata: Metadata = {}
    max_output_tokens: int | None = Field(None, ge=1, lt=2**31)
    text: _TextOptions = _TextOptions()
    reasoning: _ReasoningOptions = _ReasoningOptions()
    tools: list[Json] = []
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None

    @property
    def user_id(self) -> str:
        return str(self.unknown.get("user") or self.unknown.get("safety_identifier") or "")

    def chat_fields(self, messages: list[Json], settings: Settings) -> Json:
        """Fields that are not named here mean the same in both APIs, and go on unchanged."""
        if never := [name for name in _REFUSED if self.unknown.get(name)]:
            raise unsupported(never[0])
        fields: Json = {
            "messages": [{"role": "system", "content": self.instructions}, *messages]
            if self.instructions
            else messages,
            "user": self.user_id or None,
            "max_completion_tokens"
            if settings.remote.kind == "openai"
            else "max_tokens": self.max_output_tokens,
            "reasoning_effort": self.reasoning.effort,
            "verbosity": self.text.verbosity,
            "response_format": _response_format(self.text.format),
        }
        if self.tools:  # Chat completions refuse the other two without any.
            fields["tools"] = [_tool(tool, f"tools.{at}") for at, tool in enumerate(self.tools)]
            fields["tool_choice"] = _tool_choice(self.tool_choice)
            fields["parallel_tool_calls"] = self.parallel_tool_calls
        others = {name: value for name, value in self.unknown.items() if name not in _HINTS.union(_REFUSED)}
        return others | without_nulls(fields)

    def configuration(self) -> Json:
        """Returns the part of a response that most turns of a conversation have in common."""
        return {
            "instructions": self.instructions,
            "tools": [
                {"parameters": None, "strict": None} | t if t["type"] == "function" else t for t in self.tools
            ],
            "text": self.text.model_dump(exclude_none=True),
        }

    def echo(self) -> Json:
        """Returns the other parameters that a response repeats."""
        return {
            "temperature": None,
            "top_p": None,
            **{name: self.unknown[name] for name in _ECHOED if name in self.unknown},
            "previous_response_id": self.previous_response_id or None,
            "conversation": {"id": self.conversation} if self.conversation else None,
            "store": self.store,
            "metadata": self.metadata,
            "max_output_tokens": self.max_output_tokens,
            "reasoning": {"effort": self.reasoning.effort, "summary": self.reasoning.summary},
            "tool_choice": self.tool_choice or "auto",
            "parallel_tool_calls": self.parallel_tool_calls is not False,
        }


def _tool(tool: Json, place: str) -> Json:
    """A chat completion nests what the Responses API keeps flat, here and in a grammar."""
    if (kind := tool.get("type")) not in _CLIENT_TOOLS:
        raise refused(
            place,
            f"{place} has the type {str(kind)[:64]!r}. Longtalk runs no hosted tools, and takes only "
            "those that the client runs: `function` and `custom`.",
        )
    fields = _without_type(tool)
    if isinstance(shape := fields.get("format"), dict) and shape.get("type") == "grammar":
        fields["format"] = {"type": "grammar", "grammar": _without_type(shape)}
    return {"type": kind, kind: fields}


def _tool_choice(choice: str | Json | None) -> str | Json | None:
    if not isinstance(choice, dict):
        return choice
    match choice:
        case {"type": "allowed_tools", "tools": list(tools)} if all(isinstance(t, dict) for t in tools):
            allowed = [_tool(each, "tool_choice") for each in tools]
            return {"type": "allowed_tools", "allowed_tools": {"mode": choice.get("mode"), "tools": allowed}}
    return _tool(choice, "tool_choice")


def _response_format(shape: Json) -> Json | None:
    if shape.get("type") == "json_schema":
        return {"type": "json_schema", "json_schema": _without_type(shape)}
    return None if shape.get("type") == "text" else shape


def _without_type(fields: Json) -> Json:
    return without_nulls(fields | {"type": None})
