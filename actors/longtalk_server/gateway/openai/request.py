"""Reads a chat completion request. A parameter is honoured, forwarded or refused, and never dropped."""

import json
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.coordinator import Ask
from longtalk_server.contracts.decode import Sampling
from longtalk_server.domain.chat import Instructions
from longtalk_server.errors import InvalidError, TooLargeError
from longtalk_server.gateway.rpc import inbound
from longtalk_server.settings import Settings

MAX_HISTORY = 100_000

_NO_EFFECT: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "n": (1,),
    "modalities": (["text"],),
    "parallel_tool_calls": (True,),
    "response_format": ({"type": "text"},),
    "tool_choice": ("auto",),
    "service_tier": ("auto", "default"),
    "store": (False,),
}
_NEVER = {"n", "logprobs", "top_logprobs", "audio", "modalities", "functions", "function_call", "cache_salt"}
"""A turn has one reply, of text and tool calls, so not even an upstream can honour these."""


class _StreamOptions(BaseModel):
    include_usage: bool = False


class _Body(BaseModel):
    model_config = ConfigDict(extra="allow")

    messages: list[dict[str, Any]] = Field(min_length=1)
    model: str = ""
    user: str = ""
    tools: list[dict[str, Any]] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: int | None = Field(None, lt=2**31, ge=1)
    max_completion_tokens: int | None = Field(None, lt=2**31, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: str | list[str] = []


@dataclass(frozen=True, slots=True)
class Completion:
    ask: Ask
    """Its drafts are the whole history, less the system messages."""
    sampling: Sampling
    model: str
    user_id: str
    stream: bool
    streams_usage: bool


def read_completion(content: bytes, settings: Settings) -> Completion:
    try:
        given = {name: value for name, value in from_json(content).items() if value is not None}
        body = _Body.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    except ValueError as error:
        raise InvalidError(f"The body is not valid JSON: {error}.") from None
    except AttributeError:
        raise InvalidError("The body is not a JSON object.") from None
    others = {
        name: value
        for name, value in (body.model_extra or {}).items()
        if value not in _NO_EFFECT.get(name, ())
    }
    if others.get("tool_choice") == "none" and not settings.upstream:
        body.tools, _ = [], others.pop("tool_choice")
    if refused := others.keys() & _NEVER if settings.upstream else others.keys():
        hint = "" if refused & _NEVER else " Only an upstream server takes it."
        raise InvalidError(f"The parameter {min(refused)[:64]!r} is not supported.{hint}")

    stop = [body.stop] if isinstance(body.stop, str) else body.stop
    max_tokens = body.max_completion_tokens or body.max_tokens
    drawn = pb.Sampling(
        max_tokens=max_tokens, temperature=body.temperature, top_p=body.top_p, seed=body.seed, stop=stop
    )
    sampling, model = inbound.sampling(drawn, settings), settings.model
    if settings.upstream:
        forwarded = json.loads(sampling.forwarded) | others
        if body.max_completion_tokens:
            forwarded["max_completion_tokens"] = forwarded.pop("max_tokens")
        if body.tools:  # As they came, with fields such as `strict`.
            forwarded["tools"] = body.tools
        if body.model and "model" not in settings.model_fields_set:
            forwarded["model"] = model = body.model
        sampling = replace(sampling, forwarded=json.dumps(forwarded))
    user_id = inbound.identifier("user", body.user)
    return Completion(
        _ask(body, settings), sampling, model, user_id, body.stream, body.stream_options.include_usage
    )


def _ask(body: _Body, settings: Settings) -> Ask:
    if len(body.messages) > MAX_HISTORY:
        raise TooLargeError(f"There are {len(body.messages):,} messages; the limit is {MAX_HISTORY:,}.")
    system, history = [], []
    for index, fields in enumerate(body.messages):
        place = f"messages[{index}]"
        draft = inbound.openai_draft(fields, place, may_be_empty=index < len(body.messages) - 1)
        if any(part.kind == "image_url" for part in draft.parts):
            raise InvalidError(f"{place} holds an image, and Longtalk passes only text to the model.")
        if draft.role == "system":
            system.append(draft.text)
        else:
            history.append(draft)
    if not history or history[-1].role not in ("user", "tool"):
        raise InvalidError("The last message must be a user's message or a tool's result.")
    instructions = Instructions(
        "\n\n".join(system) if system else settings.system, inbound.openai_tools(body.tools)
    )
    return Ask(tuple(history), instructions=instructions)
