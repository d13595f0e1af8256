"""Messages and tools in OpenAI's shape, to and from the contract's."""

import json
import warnings
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from dateutil.parser import parse
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from longtalk._digest import DIGESTS
from longtalk.errors import InvalidRequestError
from longtalk.v1 import longtalk_pb2 as pb

MessageLike = pb.Message | Mapping[str, Any]
ToolLike = pb.Tool | Mapping[str, Any]

_FIRST_YEAR, _LAST_YEAR = 1000, 8999
"""Far enough from the calendar's ends that any time can change its zone, and have dates counted from it."""
_MOST_OFFSET = timedelta(hours=23, minutes=59)
_STATUS_PREFIX = "MESSAGE_STATUS_"
_ROLE_NAMES = {"developer": "system", "function": "tool", "human": "user", "ai": "assistant"}
REASONING_FIELDS = ("reasoning_content", "reasoning")
"""Servers differ in what they call a message's reasoning."""
PROVIDER_FIELDS = ("extra_content", "reasoning_details", "thinking_blocks")
"""The fields of a reply that Google, OpenRouter and LiteLLM need back within a tool loop."""


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_JsonText = Annotated[str, BeforeValidator(_as_text)]


class _Function(BaseModel):
    name: str
    description: str | None = None
    arguments: _JsonText = Field("{}", validation_alias=AliasChoices("arguments", "input"))
    parameters: _JsonText = "{}"


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _Call(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str | None = None
    type: Literal["function", "custom"] = "function"
    function: _Function = Field(validation_alias=AliasChoices("function", "custom"))


class _Url(BaseModel):
    url: str


class _TextPart(BaseModel):
    type: Literal["text", "refusal"]
    text: str = Field(validation_alias=AliasChoices("text", "refusal"))


class _ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: _Url


class _Message(BaseModel):
    model_config = ConfigDict(extra="allow")

    role: Literal["system", "user", "assistant", "tool"]
    content: list[Annotated[_TextPart | _ImagePart, Field(discriminator="type")]] = []
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    time: datetime | None = Field(None, validation_alias=AliasChoices("time", "timestamp", "created_at"))
    timezone: str | None = None
    metadata: dict[str, _JsonText] | None = None
    status: Literal["complete", "cancelled", "failed", "erased"] = "complete"
    erased_digest: int | None = Field(None, ge=0, lt=DIGESTS)

    @field_validator("role", mode="before")
    @classmethod
    def _role(cls, role: object) -> object:
        return _ROLE_NAMES.get(name := role.strip().lower(), name) if isinstance(role, str) else role

    @field_validator("content", mode="before")
    @classmethod
    def _parts(cls, content: object) -> object:
        if isinstance(content, str):
            return [{"type": "text", "text": content}]
        return [] if content is None else content

    @field_validator("time", mode="wrap")
    @classmethod
    def _time(cls, time: object, standard: ValidatorFunctionWrapHandler) -> object:
        try:
            parsed = standard(time)
        except ValidationError:
            if not isinstance(time, str):
                raise
            parsed = _spelled_time(time.strip()) if time.strip() else None
        return parsed and checked_time(parsed)


def checked_time(time: datetime) -> datetime:
    """Returns the time, in UTC if it has no offset. Raises ValueError if the server does not take it."""
    if not _FIRST_YEAR <= time.year <= _LAST_YEAR:
        raise ValueError(f"the year must lie between {_FIRST_YEAR} and {_LAST_YEAR}")
    if abs(time.utcoffset() or timedelta()) > _MOST_OFFSET:
        raise ValueError("the offset must lie between -23:59 and +23:59")
    return time.replace(tzinfo=time.tzinfo or UTC)


def _spelled_time(text: str) -> datetime:
    """Parses a time in any format. It parses twice with different defaults, to refuse an ambiguous one."""
    with warnings.catch_warnings(action="error"):  # dateutil only warns of a time zone that it does not know.
        try:
            one = parse(text, default=datetime(2000, 1, 1))  # noqa: DTZ001
            other = parse(text, default=datetime(2004, 3, 3), dayfirst=not text[:4].isdecimal())  # noqa: DTZ001
        except (ValueError, OverflowError, Warning):
            one, other = None, None
    if one is None or one != other:
        raise ValueError("this is not one clear time; write it like 2024-03-01T09:30:00+08:00")
    return one


def to_message(message: MessageLike) -> pb.Message:
    """A time without an offset is taken as UTC, and a number as seconds or milliseconds since 1970."""
    if isinstance(message, pb.Message):
        return message
    try:
        given = _Message.model_validate(message)
        parts = [
            pb.Part(text=part.text) if isinstance(part, _TextPart) else pb.Part(image_url=part.image_url.url)
            for part in given.content
        ]
        if given.refusal and not any(part.text for part in parts):
            parts = [pb.Part(text=given.refusal)]
        plain = len(parts) == 1 and parts[0].HasField("text")
        others = given.model_extra or {}
        thoughts = {
            name: text for name in REASONING_FIELDS if isinstance(text := others.get(name), str) and text
        }
        return pb.Message(
            role=given.role,
            content=parts[0].text if plain else "",
            parts=[] if plain else parts,
            name=given.name or "",
            reasoning=next(iter(thoughts.values()), ""),
            extra=provider_fields(others, thoughts),
            tool_calls=map(_to_call, given.tool_calls or ()),
            tool_call_id=given.tool_call_id or "",
            time=given.time.isoformat() if given.time else "",
            timezone=given.timezone or "",
            metadata=given.metadata,
            status=pb.MessageStatus.Value(_STATUS_PREFIX + given.status.upper()),
            fiction=fiction if isinstance(fiction := others.get("fiction"), bool) else None,
            erased_digest=given.erased_digest,
        )
    except ValidationError as error:
        raise InvalidRequestError(first_problem(error)) from None
    except UnicodeError:
        raise InvalidRequestError("the text holds half of a surrogate pair") from None


def _to_call(call: _Call) -> pb.ToolCall:
    return pb.ToolCall(
        id=call.id or "",
        name=call.function.name,
        arguments=call.function.arguments,
        extra=provider_fields(call.model_extra or {}),
        custom=call.type == "custom",
    )


def provider_fields(fields: Mapping[str, Any], reasoning_fields: Collection[str] = ()) -> str:
    """Returns a message's or a call's `extra`. An empty field in it names where the reasoning goes."""
    kept = {name: fields[name] for name in PROVIDER_FIELDS if fields.get(name)}
    if set(reasoning_fields) - {REASONING_FIELDS[0]}:
        kept |= dict.fromkeys(reasoning_fields, "")
    return json.dumps(kept) if kept else ""


def to_tool(tool: ToolLike) -> pb.Tool:
    if isinstance(tool, pb.Tool):
        return tool
    try:
        function = _Tool.model_validate(tool).function
    except ValidationError as error:
        raise InvalidRequestError(first_problem(error)) from None
    return pb.Tool(name=function.name, description=function.description or "", parameters=function.parameters)


def to_openai(message: pb.Message) -> dict[str, Any]:
    """The message as OpenAI's API takes it, such as one from `build_context`."""
    parts = [
        {"type": "image_url", "image_url": {"url": part.image_url}}
        if part.image_url
        else {"type": "text", "text": part.text}
        for part in message.parts
    ]
    return openai_shape(message) | ({"content": parts} if parts else {})


def openai_shape(message: Any, arguments: Callable[[str], object] = str) -> dict[str, Any]:
    """Writes the contract's message, or the server's, whose fields have the same names.

    `arguments` converts each tool call's JSON text, for a chat template that wants an object.
    """
    calls = [_call_shape(call, arguments) for call in message.tool_calls]
    optional = {"name": message.name, "tool_calls": calls, "tool_call_id": message.tool_call_id}
    optional |= json.loads(message.extra or "{}")
    named = [name for name in REASONING_FIELDS if name in optional] or REASONING_FIELDS[:1]
    optional |= dict.fromkeys(named, message.reasoning)
    return {"role": message.role, "content": message.content} | {k: v for k, v in optional.items() if v}


def _call_shape(call: Any, arguments: Callable[[str], object]) -> dict[str, Any]:
    if call.custom:
        shape = {"type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    else:
        shape = {"type": "function", "function": {"name": call.name, "arguments": arguments(call.arguments)}}
    return {"id": call.id, **shape, **json.loads(call.extra or "{}")}


def status_name(message: pb.Message) -> str:
    return pb.MessageStatus.Name(message.status).removeprefix(_STATUS_PREFIX).lower()


def erased_digest(message: pb.Message) -> int | None:
    return message.erased_digest if message.HasField("erased_digest") else None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    field = ".".join(map(str, problem["loc"])) or "the message"
    return f"{field}: {problem['msg'].removeprefix('Value error, ')}"
