"""Decode by an OpenAI-compatible server. Its own prefix cache does the reuse."""

import asyncio
import hashlib
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from longtalk.messages import openai_shape
from longtalk_server.contracts.decode import Context, Done, FinishReason, Gap, Generation, Output, Text
from longtalk_server.domain.chat import ChatMessage, ToolCall
from longtalk_server.errors import (
    ContextOverflowError,
    InvalidError,
    LongtalkError,
    OverloadedError,
    UnavailableError,
    UpstreamError,
)
from longtalk_server.llm.dialect import tool_definition
from longtalk_server.settings.sections import RemoteSettings

_RETRY_PAUSES_S = (0.3, 1.0)
_OVERFLOW_WORDS = (
    "context length",
    "context_length",
    "context size",
    "context window",
    "maximum context",
    "too long",
)
_REASONS: dict[str, FinishReason] = {"length": "length", "content_filter": "length"}


class _Function(BaseModel):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(BaseModel):
    index: int = 0
    id: str | None = None
    function: _Function = _Function()


class _Delta(BaseModel):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(BaseModel):
    delta: _Delta = _Delta()
    finish_reason: str | None = None


class _Cached(BaseModel):
    cached_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Cached | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    error: Any = None


@dataclass(slots=True)
class _Reply:
    """What a stream has said so far."""

    began: float = field(default_factory=time.perf_counter)
    first_token: float | None = None
    calls: dict[int, ToolCall] = field(default_factory=dict)
    usage: _Usage = field(default_factory=_Usage)
    finish_reason: str | None = None

    def take(self, chunk: _Chunk) -> str:
        """Returns the chunk's text."""
        self.usage = chunk.usage or self.usage
        choice = chunk.choices[0] if chunk.choices else _Choice()
        self.finish_reason = choice.finish_reason or self.finish_reason
        for piece in choice.delta.tool_calls or ():
            call = self.calls.get(piece.index, ToolCall(f"call_{piece.index}", "", ""))
            name, arguments = (
                piece.function.name or call.name,
                call.arguments + (piece.function.arguments or ""),
            )
            self.calls[piece.index] = ToolCall(piece.id or call.id, name, arguments)
        return choice.delta.content or choice.delta.refusal or ""

    def done(self, reason: FinishReason) -> Done:
        now, details = time.perf_counter(), self.usage.prompt_tokens_details
        first_token = self.first_token or now
        return Done(
            reason,
            self.usage.prompt_tokens,
            (details and details.cached_tokens) or 0,
            self.usage.completion_tokens,
            prefill_ms=1000 * (first_token - self.began),
            decode_ms=1000 * (now - first_token),
        )


def bearer(settings: RemoteSettings) -> dict[str, str]:
    key = settings.key.get_secret_value()
    return {"Authorization": f"Bearer {key}"} if key else {}


class UpstreamDecoder:
    def __init__(self, url: str, model: str, settings: RemoteSettings) -> None:
        self._model = model
        self._settings = settings
        self._http = httpx.AsyncClient(
            base_url=url,
            headers=bearer(settings),
            timeout=httpx.Timeout(settings.timeout_s, connect=10),
            limits=httpx.Limits(max_connections=None),
        )
        self._running: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        """A task does the reading, so that `cancel` can close the connection while the upstream is silent."""
        reply, outputs = _Reply(), asyncio.Queue[Output | None]()
        name = generation.context.session, generation.id
        reading = self._running[name] = asyncio.create_task(self._read(generation, reply, outputs))
        reading.add_done_callback(lambda _: outputs.put_nowait(None))
        try:
            while output := await outputs.get():
                yield output
            if reading.cancelled():
                yield reply.done("cancelled")
                return
            reading.result()
            for call in reply.calls.values():
                yield call
            yield reply.done(_REASONS.get(reply.finish_reason or "", "tool_calls" if reply.calls else "stop"))
        finally:
            reading.cancel()
            self._running.pop(name, None)

    async def cancel(self, session: str, generation_id: str) -> None:
        if reading := self._running.get((session, generation_id)):
            reading.cancel()

    async def warm(self, context: Context, *, urgent: bool = False) -> None:
        if not self._settings.warm:
            return
        if not context.messages or context.messages[-1].role != "user":  # Servers insist on one to answer.
            context = replace(context, messages=(*context.messages, ChatMessage("user", ".")))
        async with aclosing(self._chunks(self._body(context) | {"max_tokens": 1})) as chunks:
            async for _ in chunks:
                pass

    async def drop(self, session: str, *, scrub: bool = True) -> None:
        """The upstream's cache is out of reach. Only the session's generations can be ended."""
        for name, reading in self._running.items():
            if name[0] == session:
                reading.cancel()

    async def close(self) -> None:
        await self._http.aclose()

    async def _read(
        self, generation: Generation, reply: _Reply, outputs: asyncio.Queue[Output | None]
    ) -> None:
        body = self._body(generation.context) | json.loads(generation.sampling.forwarded)
        for pause_s in (*_RETRY_PAUSES_S, None):
            try:
                async with aclosing(self._chunks(body)) as chunks:
                    async for chunk in chunks:
                        if text := reply.take(chunk):
                            outputs.put_nowait(Text(text))
                        if reply.first_token is None and (text or reply.calls):
                            reply.first_token = time.perf_counter()
                            outputs.put_nowait(Gap(generation.sampling.max_tokens))
                if reply.finish_reason is None:
                    raise UnavailableError("The upstream's stream stopped before the reply was finished.")
                return
            except (UnavailableError, OverloadedError):
                if pause_s is None or reply.first_token is not None:
                    raise
                await asyncio.sleep(pause_s)

    async def _chunks(self, body: dict[str, Any]) -> AsyncGenerator[_Chunk, None]:
        try:
            async with self._http.stream("POST", "chat/completions", json=body) as response:
                if not response.is_success:
                    raise _refusal(response.status_code, (await response.aread()).decode(errors="replace"))
                if not response.headers.get("content-type", "").startswith("text/event-stream"):
                    raise UpstreamError("The upstream's answer is not an event stream. Check its URL.")
                async for data in _event_data(response.aiter_bytes()):
                    chunk = _Chunk.model_validate_json(data)
                    if chunk.error:
                        raise _refusal(500, data.decode(errors="replace"))
                    yield chunk
        except ValidationError:
            raise UpstreamError("The upstream sent something that is not a chat completion chunk.") from None
        except httpx.ReadTimeout:  # Not retried: the caller has waited long enough.
            raise UpstreamError(
                f"The upstream was silent for {self._settings.timeout_s:g} seconds."
            ) from None
        except httpx.HTTPError as error:
            raise UnavailableError(
                f"The connection to the upstream failed: {type(error).__name__}."
            ) from None

    def _body(self, context: Context) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self._model,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        body["messages"] = [openai_shape(message) for message in context.messages]
        if context.tools:
            body["tools"] = [tool_definition(tool) for tool in context.tools]
        if salt := self._settings.cache_salt.get_secret_value():
            body["cache_salt"] = hashlib.sha256(json.dumps([salt, context.tenant]).encode()).hexdigest()
        return body


async def _event_data(stream: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Split as bytes: httpx's lines also break at U+2028, which a reply may hold."""
    rest = b""
    async for received in stream:
        *lines, rest = (rest + received).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                yield data


def _refusal(status: int, body: str) -> LongtalkError:
    cause = body
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        parsed = json.loads(body)
        cause = str(parsed.get("error", parsed)["message"])
    told = f"The upstream answered {status}: {' '.join(cause.split())[:300]}"
    if status == 429:
        return OverloadedError(told)
    if any(words in body.lower() for words in _OVERFLOW_WORDS):
        return ContextOverflowError(told)
    if status in (401, 403):  # Its own words may show part of the key.
        return UpstreamError(f"The upstream answered {status}. Check the setting remote.key.")
    if status >= 500:
        return UnavailableError(told)
    return InvalidError(told) if status in (400, 404, 413, 422) else UpstreamError(told)
