"""Translates a Messages request into the fields of a chat completion request."""

import json
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from longtalk_server.domain.chat import Json
from longtalk_server.domain.images import Picture
from longtalk_server.gateway.fronts.completion import reasoning_field
from longtalk_server.gateway.fronts.fields import refused, unsupported, validated
from longtalk_server.llm.fields import Fields, without_nulls
from longtalk_server.llm.upstream.shapes import image_part, text_part
from longtalk_server.settings import Settings

_HINTS = {"cache_control", "context_management", "diagnostics", "inference_geo", "service_tier", "speed"}
"""Parameters that are dropped, since they steer Anthropic's own servers and have no counterpart."""
_HOSTED = {"container", "mcp_servers"}
_EFFORTS = ((4_096, "low"), (16_384, "medium"))
"""A thinking budget below so many tokens stands for that effort, and a larger one for "high"."""

_Content = Annotated[
    list[Json],
    BeforeValidator(lambda value: [{"type": "text", "text": value}] if isinstance(value, str) else value),
]


class _Turn(Fields):
    role: Literal["user", "assistant", "system"]
    content: _Content


class _TextBlock(Fields):
    text: str


class _ThinkingBlock(Fields):
    thinking: str


class _ToolUse(Fields):
    id: str
    name: str
    input: Json


class _ToolResult(Fields):
    tool_use_id: str
    content: _Content = []
    is_error: bool = False


class _ClientTool(Fields):
    name: str
    description: str | None = None
    input_schema: Json
    strict: bool | None = None


class _ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class _ThinkingOptions(Fields):
    type: str = ""
    budget_tokens: int | None = None


class _SchemaFormat(Fields):
    json_schema: Json = Field(alias="schema")


class _OutputOptions(Fields):
    effort: str = ""
    format: _SchemaFormat | None = None


class _Metadata(Fields):
    user_id: str | None = None


class MessagesRequest(Fields):
    messages: list[_Turn] = Field(min_length=1)
    system: _Content = []
    stop_sequences: list[str] | None = None
    tools: list[Json] = []
    tool_choice: _ToolChoice | None = None
    thinking: _ThinkingOptions = _ThinkingOptions()
    output_config: _OutputOptions = _OutputOptions()
    output_format: _SchemaFormat | None = None
    metadata: _Metadata = _Metadata()


def chat_fields(request: MessagesRequest, settings: Settings) -> Json:
    """Fields that are not named here, such as `max_tokens`, mean the same in both APIs, and pass."""
    if hosted := request.unknown.keys() & _HOSTED:
        raise unsupported(min(hosted), "Longtalk runs no tools.")
    messages = [{"role": "system", "content": _text(request.system, "system")}] if request.system else []
    for at, turn in enumerate(request.messages):
        place = f"messages.{at}.content"
        messages += (
            [_reply(turn, place, settings)] if turn.role == "assistant" else _results_and_text(turn, place)
        )
    fields: Json = {
        "messages": messages,
        "user": request.metadata.user_id,
        "stop": request.stop_sequences or None,
        "tools": [_tool(tool, f"tools.{at}") for at, tool in enumerate(request.tools)] or None,
        "reasoning_effort": _effort(request, settings),
    }
    if (choice := request.tool_choice) and request.tools:
        forced = {"any": "required", "tool": {"type": "function", "function": {"name": choice.name}}}
        fields["tool_choice"] = forced.get(choice.type, choice.type)
        fields["parallel_tool_calls"] = False if choice.disable_parallel_tool_use else None
    if shape := request.output_config.format or request.output_format:
        schema = {"name": "reply", "schema": shape.json_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return {name: value for name, value in request.unknown.items() if name not in _HINTS} | without_nulls(
        fields
    )


def _results_and_text(turn: _Turn, place: str) -> Iterator[Json]:
    others = [block for block in turn.content if block.get("type") != "tool_result"]
    for at, block in enumerate(turn.content):
        if block.get("type") == "tool_result":
            result = validated(_ToolResult, block, f"{place}.{at}")
            content = _content(result.content, f"{place}.{at}.content", "Error: " * result.is_error)
            yield {"role": "tool", "tool_call_id": result.tool_use_id, "content": content}
    if others or not turn.content:
        yield {"role": turn.role, "content": _content(others, place)}


def _content(blocks: list[Json], place: str, prefix: str = "") -> str | list[Json]:
    if not any(block.get("type") == "image" for block in blocks):
        return prefix + _text(blocks, place)
    return [
        *([text_part(prefix)] if prefix else []),
        *(_part(block, f"{place}.{at}") for at, block in enumerate(blocks)),
    ]


def _part(block: Json, place: str) -> Json:
    match block:
        case {"type": "image", "source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
            return image_part(Picture(f"data:{kind};base64,{data}"))
        case {"type": "image", "source": {"type": "url", "url": str(url)}}:
            return image_part(Picture(url))
    return text_part(_block_text(block, place))


def _reply(turn: _Turn, place: str, settings: Settings) -> Json:
    text, thought, calls = "", "", []
    for at, block in enumerate(turn.content):
        if block.get("type") == "tool_use":
            use = validated(_ToolUse, block, f"{place}.{at}")
            function = {"name": use.name, "arguments": json.dumps(use.input, ensure_ascii=False)}
            calls.append({"id": use.id, "type": "function", "function": function})
        elif block.get("type") == "thinking":
            thought += validated(_ThinkingBlock, block, f"{place}.{at}").thinking
        elif block.get("type") != "redacted_thinking":
            text += _block_text(block, f"{place}.{at}")
    optional = {"tool_calls": calls or None, reasoning_field(settings): thought or None}
    return {"role": "assistant", "content": text} | without_nulls(optional)


def _text(blocks: list[Json], place: str) -> str:
    return "\n".join(_block_text(block, f"{place}.{at}") for at, block in enumerate(blocks))


def _block_text(block: Json, place: str) -> str:
    match block:
        case {"type": "text"}:
            return validated(_TextBlock, block, place).text
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return text
    kind = str(block.get("type"))[:64]
    raise refused(
        place,
        f"{place} is a block of the type {kind!r}, and Longtalk takes only text, and images by data or URL.",
    )


def _tool(tool: Json, place: str) -> Json:
    if (kind := tool.get("type") or "custom") != "custom":
        message = f"{place} is Anthropic's own tool {str(kind)[:64]!r}. Only tools with an input_schema work."
        raise refused(place, message)
    given = validated(_ClientTool, tool, place)
    function = {"name": given.name, "description": given.description, "parameters": given.input_schema}
    return {"type": "function", "function": without_nulls(function | {"strict": given.strict})}


def _effort(request: MessagesRequest, settings: Settings) -> str | None:
    thinking, effort = request.thinking, request.output_config.effort
    if thinking.type == "disabled":  # Other servers refuse the word for a model that cannot reason anyway.
        return "none" if settings.remote.kind in ("vllm", "sglang", "ollama") else None
    if not thinking.type:
        return None
    if effort or thinking.budget_tokens is None:
        return effort if effort in ("low", "medium") else "high" if effort else "medium"
    return next((name for most, name in _EFFORTS if thinking.budget_tokens < most), "high")
