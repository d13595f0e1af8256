"""Reads the chunks of a streamed chat completion. Servers differ in many details, and all are accepted."""

import codecs
import json
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import AfterValidator, model_validator

from longtalk.messages import REASONING_FIELDS
from longtalk_server.contracts.decode import CallPiece, Done, FinishReason, Output, Reasoning, Text, Unread
from longtalk_server.domain.chat import Json, ToolCall
from longtalk_server.domain.deltas import joined
from longtalk_server.llm.fields import Fields
from longtalk_server.llm.upstream.origin import BLOCK
from longtalk_server.llm.upstream.refusals import RefusalError

_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "content_filter",
    "abort": "aborted",
    "error": "aborted",
    "insufficient_system_resource": "aborted",
}
_FRAMING = ("object", "obfuscation", BLOCK)


class _Callee(Fields):
    name: str = ""
    arguments: str | Json = ""
    input: str = ""


class _CallDelta(Fields):
    index: int | None = None
    id: str = ""
    type: str = ""
    function: _Callee = _Callee()
    custom: _Callee | None = None


class _Delta(Fields):
    role: str = ""
    content: str = ""
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: tuple[_CallDelta, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_parts(cls, fields: Any) -> Any:
        """Mistral streams a list of parts, with the reasoning among them."""
        if not (isinstance(fields, dict) and isinstance(parts := fields.get("content"), list)):
            return fields
        thoughts = [_text(part.get("thinking")) for part in parts if isinstance(part, dict)]
        return {"reasoning_content": "".join(thoughts)} | fields | {"content": _text(parts)}


def _text(parts: object) -> str:
    if not isinstance(parts, list):
        return parts if isinstance(parts, str) else ""
    return "".join(_text(part.get("text")) for part in parts if isinstance(part, dict))


class _Choice(Fields):
    index: int = 0
    delta: _Delta = _Delta()


_TokenCount = Annotated[int, AfterValidator(lambda count: min(max(count, 0), 2**31 - 1))]
"""A count that cannot be true is no reason to fail a reply, so it is cut to what the contract can carry."""


class _Cached(Fields):
    cached_tokens: _TokenCount = 0
    cache_write_tokens: _TokenCount = 0


class _Usage(Fields):
    prompt_tokens: _TokenCount = 0
    completion_tokens: _TokenCount = 0
    prompt_tokens_details: _Cached = _Cached()
    prompt_cache_hit_tokens: _TokenCount = 0
    """DeepSeek's name for the cached tokens."""
    cache_creation_input_tokens: _TokenCount = 0
    """LiteLLM's name for those that were written."""


class _Chunk(Fields):
    choices: tuple[_Choice, ...] = ()


_Frame = tuple[Json, Json, Json]


def _apart(fields: Any) -> tuple[_Frame | None, str]:
    """Returns all that a chunk says besides its text, and that text. Without text, there is no frame."""
    try:
        (choice,) = fields["choices"]
        delta = choice["delta"]
        if isinstance(text := delta["content"], str):
            return (
                fields | {"choices": 0, "obfuscation": 0},
                choice | {"delta": 0},
                delta | {"content": 0},
            ), text
    except (LookupError, TypeError, ValueError):
        pass
    return None, ""


@dataclass(slots=True)
class _OpenCall:
    index: int | None
    """The upstream's own number for it."""
    call: ToolCall
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def whole(self) -> ToolCall:
        extra = json.dumps(self.extra) if self.extra else ""
        return replace(self.call, arguments="".join(self.arguments), extra=extra)


class StreamedReply:
    """What a stream has said so far."""

    def __init__(self) -> None:
        self.usage = _Usage()
        self.finish_reason: str | None = None
        self._began_s = time.perf_counter()
        self._first_token_s: float | None = None
        self._calls: list[_OpenCall] = []
        self._stop = ""
        self._told: Json = {}
        self._held: Unread | None = None
        self._plain_frame: _Frame | None = None
        """The last chunk's, if it gave only text. Another in the same frame needs no reading."""
        self._decoders: dict[object, codecs.IncrementalDecoder] = defaultdict(
            lambda: codecs.getincrementaldecoder("utf-16-le")("replace")
        )

    @property
    def has_begun(self) -> bool:
        return self._first_token_s is not None

    def take(self, fields: object) -> list[Output]:
        """Returns what a chunk adds. Unknown fields wait for the next token, and begin no reply."""
        frame, text = _apart(fields)
        if frame and frame == self._plain_frame:
            return [Text(text)] if (text := self._characters("content", text)) else []
        chunk = _Chunk.model_validate(fields)
        if usage := chunk.unknown.get("usage"):
            self.usage = _Usage.model_validate(usage)
        if chunk.unknown.get("error"):
            raise RefusalError(None, json.dumps(fields))
        choice = chunk.choices[0] if chunk.choices else _Choice()
        self._hold(chunk, choice)
        pieces = list(self._pieces(choice.delta))
        if block := chunk.unknown.get(BLOCK):
            pieces.append(Unread({}, {}, {}, *block))
        is_plain = len(pieces) == 1 and isinstance(pieces[0], Text) and not pieces[0].is_refusal
        self._plain_frame = frame if is_plain and not (choice.unknown or choice.delta.unknown) else None
        if not pieces:
            return []
        self._first_token_s = self._first_token_s or time.perf_counter()
        return [*self._released(), *pieces]

    def ending(self) -> list[Output]:
        """Returns the calls that are whole, and `Done`."""
        calls = [each.whole() for each in self._calls]
        told = (self.finish_reason or "").partition(":")[0]  # Gemini adds the cause.
        if (reason := _REASONS.get(told)) and calls:
            last = calls.pop()
            calls += [last] if last.arguments.strip() and not (last.custom or last.is_cut_off) else []
        return [*self._released(), *calls, self.done(reason or ("tool_calls" if calls else "stop"))]

    def done(self, reason: FinishReason) -> Done:
        now_s = time.perf_counter()
        first_token_s = self._first_token_s or now_s
        usage, details = self.usage, self.usage.prompt_tokens_details
        cached = min(details.cached_tokens or usage.prompt_cache_hit_tokens, usage.prompt_tokens)
        written = details.cache_write_tokens or usage.cache_creation_input_tokens
        return Done(
            reason,
            usage.prompt_tokens,
            cached,
            usage.completion_tokens,
            written_tokens=min(written, usage.prompt_tokens - cached),
            prefill_ms=round(1000 * (first_token_s - self._began_s), 2),
            decode_ms=round(1000 * (now_s - first_token_s), 2),
            stop=self._stop,
        )

    def _hold(self, chunk: _Chunk, choice: _Choice) -> None:
        news = {k: v for k, v in chunk.unknown.items() if k not in _FRAMING and self._told.get(k) != v}
        self._told |= news
        if reason := choice.unknown.get("finish_reason"):
            self.finish_reason = str(reason)
            stop = choice.unknown.get("stop_reason") or choice.unknown.get("matched_stop")  # vLLM's, SGLang's
            self._stop = stop if isinstance(stop, str) else ""
        if news or choice.unknown or choice.delta.unknown:
            held = self._held or Unread({}, {}, {})
            self._held = Unread(
                held.reply | news,
                joined(held.choice, choice.unknown),
                joined(held.message, choice.delta.unknown),
            )

    def _released(self) -> list[Unread]:
        held, self._held = self._held, None
        return [held] if held and (held.reply or held.choice or held.message) else []

    def _pieces(self, delta: _Delta) -> Iterator[Output]:
        if text := self._characters("reasoning", delta.reasoning_content or delta.reasoning):
            yield Reasoning(text, tuple(name for name in REASONING_FIELDS if getattr(delta, name)))
        if text := self._characters("content", delta.content):
            yield Text(text)
        if text := self._characters("refusal", delta.refusal):
            yield Text(text, is_refusal=True)
        yield from map(self._call_piece, delta.tool_calls)

    def _call_piece(self, delta: _CallDelta) -> CallPiece:
        callee, at = delta.custom or delta.function, self._place_of(delta)
        if at == len(self._calls):
            call_id = delta.id or f"call_{secrets.token_hex(8)}"
            self._calls.append(_OpenCall(delta.index, ToolCall(call_id, "", "", custom=bool(delta.custom))))
        opened = self._calls[at]
        written = callee.input or callee.arguments
        more = self._characters(at, written if isinstance(written, str) else json.dumps(written))
        opened.call = replace(opened.call, name=opened.call.name or callee.name)
        opened.arguments.append(more)
        opened.extra = joined(opened.extra, delta.unknown)
        extra = json.dumps(delta.unknown) if delta.unknown else ""
        return CallPiece(at, replace(opened.call, arguments=more, extra=extra))

    def _place_of(self, delta: _CallDelta) -> int:
        """Some servers give parallel calls no index, or all the same. Then a new id or name parts them."""
        name = (delta.custom or delta.function).name
        alike = [at for at, each in enumerate(self._calls) if delta.index in (None, each.index)]
        if same := [at for at in alike if self._calls[at].call.id == delta.id]:
            return same[-1]
        begins = bool(
            alike and name and self._calls[alike[-1]].call.name and (delta.id or delta.index is None)
        )
        return len(self._calls) if begins or not alike else alike[-1]

    def _characters(self, stream: object, text: str) -> str:
        """Holds back half of a surrogate pair, since a server may split one over two chunks."""
        return text and self._decoders[stream].decode(text.encode("utf-16-le", "surrogatepass"))
