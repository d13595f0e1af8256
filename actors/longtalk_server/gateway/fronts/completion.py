"""The one request that every front makes, read from fields in the shape of a chat completion request.

A parameter is honoured, forwarded or refused. Only hints, which no server has to follow, are ever dropped.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import Field

from longtalk.messages import REASONING_FIELDS
from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.coordinator import Ask
from longtalk_server.contracts.decode import Sampling
from longtalk_server.domain.chat import Instructions, Json, Tool
from longtalk_server.domain.events import Draft
from longtalk_server.errors import InvalidError, TooLargeError
from longtalk_server.gateway.fronts.fields import unsupported, validated
from longtalk_server.gateway.rpc import inbound
from longtalk_server.llm.fields import Fields, without_nulls
from longtalk_server.settings import Settings

MAX_HISTORY = 100_000

_NO_EFFECT: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "n": (1,),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
    "tool_choice": ("auto", "none"),
}
_HINTS = {
    "metadata", "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "safety_identifier", "service_tier", "store", "verbosity",
}  # fmt: skip
_ONE_REPLY = {"n", "audio", "modalities", "functions", "function_call"}
"""Parameters that are refused even with an upstream, since a turn has one reply, of text and tool calls."""
_OPERATOR_ONLY = {
    "cache_salt", "chat_template", "custom_logit_processor", "documents", "ec_transfer_params", "extra_key",
    "id_slot", "input_ids", "kv_transfer_params", "mm_payload", "priority", "rid", "session_params",
    "truncate_prompt_tokens",
}  # fmt: skip
"""Parameters that would take a tenant past the budget, ahead of other tenants, or into their cache."""
_LOG_FIELDS = {"time", "timezone", "timestamp", "created_at", "metadata", "status"}
"""Fields of a message that are Longtalk's own, and so are not forwarded."""
_MOST_CHARS_PER_TOKEN = 8
_MESSAGE_CHARS = 32


class _StreamOptions(Fields):
    include_usage: bool = False


class _Body(Fields):
    messages: list[Json] = Field(min_length=1)
    model: str = ""
    user: str = ""
    tools: list[Json] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: int | None = Field(None, lt=2**31, ge=1)
    max_completion_tokens: int | None = Field(None, lt=2**31, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: str | list[str] = []
    reasoning_effort: str | None = None
    parallel_tool_calls: bool = True


class _CustomTool(Fields):
    name: str
    description: str = ""
    format: Json = {}


@dataclass(frozen=True, slots=True)
class Completion:
    ask: Ask
    """The request for the coordinator. Its drafts are the whole history, less the system messages."""
    sampling: Sampling
    model: str
    user_id: str
    stream: bool
    streams_usage: bool
    is_private: bool = False
    """Whether the history comes from a private session, and so must not use the memory of its user."""


def completion_of(fields: Json, settings: Settings, *, translated: bool = False) -> Completion:
    """Validates a chat completion request. It is `translated` if another front wrote its fields."""
    body = validated(_Body, fields)
    _refuse_parameters(body, settings)
    if settings.upstream:
        sampling, model = _forwarded(fields, body, settings)
    else:
        sampling, model = _sampling(body, settings), settings.model
        body.tools = [] if body.unknown.get("tool_choice") == "none" else body.tools
    ask, user_id = _ask(body, settings, translated), inbound.identifier("user", body.user)
    return Completion(ask, sampling, model, user_id, body.stream, body.stream_options.include_usage)


def reasoning_field(settings: Settings) -> str:
    """Returns the name under which the upstream most likely takes reasoning back."""
    return "reasoning" if settings.remote.kind in ("vllm", "ollama") else "reasoning_content"


def _refuse_parameters(body: _Body, settings: Settings) -> None:
    given = {name for name, value in body.unknown.items() if value not in _NO_EFFECT.get(name, ())}
    if names := given & _ONE_REPLY:
        raise unsupported(min(names))
    if names := given & _OPERATOR_ONLY:
        raise unsupported(min(names), "Only the server's operator may set it.")
    if not settings.upstream and (names := given - _HINTS):
        raise unsupported(min(names), "Only an upstream server takes it.")


def _sampling(body: _Body, settings: Settings) -> Sampling:
    drawn = pb.Sampling(
        max_tokens=body.max_completion_tokens or body.max_tokens,
        temperature=body.temperature,
        top_p=body.top_p,
        seed=body.seed,
        stop=[body.stop] if isinstance(body.stop, str) else body.stop,
        reasoning_effort=body.reasoning_effort,
    )
    return replace(inbound.sampling(drawn, settings), one_call=not body.parallel_tool_calls)


def _forwarded(fields: Json, body: _Body, settings: Settings) -> tuple[Sampling, str]:
    """Returns the sampling to forward and the model's name. The upstream validates the values itself."""
    max_tokens = body.max_completion_tokens or body.max_tokens
    operators = json.loads(inbound.sampling(pb.Sampling(), settings).forwarded)
    if max_tokens:
        operators.pop("max_tokens", None)
    own = ("messages", "model", "stream", "stream_options")
    forwarded = operators | {name: value for name, value in without_nulls(fields).items() if name not in own}
    if options := body.stream_options.unknown:
        forwarded["stream_options"] = options | {"include_usage": True}
    if body.model and "model" not in settings.model_fields_set:
        forwarded["model"] = body.model
    sampling = Sampling(max_tokens or settings.max_tokens, forwarded=json.dumps(forwarded))
    return sampling, forwarded.get("model", settings.model)


def _ask(body: _Body, settings: Settings, translated: bool) -> Ask:
    if len(body.messages) > MAX_HISTORY:
        raise TooLargeError(f"There are {len(body.messages):,} messages; the limit is {MAX_HISTORY:,}.")
    drafts = []
    for index, fields in enumerate(body.messages):
        place = f"messages[{index}]"
        drafts.append(inbound.openai_draft(fields, place, may_be_empty=index < len(body.messages) - 1))
    system = [draft.text for draft in drafts if draft.role == "system"]
    history = [draft for draft in drafts if draft.role != "system"]
    continues = history and history[-1].role == "assistant" and not history[-1].tool_calls
    prefill = history.pop().text if continues else ""
    if not history or history[-1].role not in ("user", "tool"):
        raise InvalidError(
            "The last message must be a user's message, a tool's result, or the start of a reply to one."
        )
    tools = tuple(_tool(tool, f"tools.{at}", settings) for at, tool in enumerate(body.tools))
    instructions = Instructions("\n\n".join(system) if system else settings.system, tools, prefill)
    verbatim = _verbatim(body.messages, drafts, settings.budget, translated) if settings.upstream else ""
    return Ask(tuple(history), instructions=instructions, verbatim=verbatim)


def _tool(tool: Json, place: str, settings: Settings) -> Tool:
    if tool.get("type") != "custom":
        return inbound.openai_tools([tool])[0]
    if not settings.upstream:
        raise unsupported(f"{place}.custom", "Only an upstream server takes custom tools.")
    custom = validated(_CustomTool, tool.get("custom"), f"{place}.custom")
    return Tool(custom.name, custom.description, json.dumps(custom.format))


def _verbatim(messages: Sequence[Json], drafts: Sequence[Draft], budget: int, translated: bool) -> str:
    """Keeps every system message, and as many of the newest others as a prompt could hold.

    Another front's reasoning is left to the log, which knows what the upstream calls it.
    """
    left_out = _LOG_FIELDS.union(REASONING_FIELDS if translated else ())
    kept, room_chars = [], _MOST_CHARS_PER_TOKEN * budget
    for fields, draft in zip(reversed(messages), reversed(drafts), strict=True):
        if draft.role == "system" or room_chars > 0:
            role = "developer" if fields["role"] == "developer" else draft.role
            kept.append(
                {name: value for name, value in fields.items() if name not in left_out} | {"role": role}
            )
            room_chars -= (len(draft.text) + _MESSAGE_CHARS) * (draft.role != "system")
    return json.dumps(kept[::-1])
