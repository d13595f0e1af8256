"""Chooses how prompts are measured: by the model's tokenizer, by the upstream, or else by an estimate."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import httpx
from cachetools import LRUCache

from longtalk.messages import openai_shape
from longtalk_server.domain.chat import ChatMessage, TokenCounter, Tool
from longtalk_server.llm.dialect import tool_definition
from longtalk_server.llm.estimate import CALL_TOKENS, Estimate, guess
from longtalk_server.llm.template import ChatTemplate, cache_key
from longtalk_server.llm.upstream.discovery import FAILURES
from longtalk_server.llm.upstream.tokenizing import RemoteTokenizer
from longtalk_server.settings import Settings

_CACHED_SIZES = 100_000
_AWAY_S = 10.0
"""After a failure, counts are estimated for this long, so that turns do not wait on a server that is away."""
_CHINESE_SAMPLE = (
    "上周我们把实验室的离心机送去检修，所以这批样品只能推迟到下个月再处理，预算也要重新核对一遍。"
)
_RESULT_TOKENS = 12
"""What a template adds to a tool's result, beyond what it adds to any message."""
_X = ChatMessage("user", "x")


class CachingCounter(TokenCounter, Protocol):
    def count_prompt(self, messages: Sequence[ChatMessage], tools: tuple[Tool, ...]) -> int:
        """Measures a whole prompt, which is closer than the sum of its parts."""

    def forget(self) -> None:
        """Drops whatever is cached of the texts that were counted."""


@dataclass(frozen=True, slots=True)
class _Probe:
    """What a few fixed prompts show of the upstream's template and tokenizer."""

    empty_tokens: int
    """The size of a prompt of one message, less that message's text."""
    message_tokens: int
    tokens_per_wide_byte: float


class UpstreamCounter(Estimate):
    """Has the upstream count each message once. Where it cannot, the estimate stands in.

    Loose lines are always estimated, since a turn weighs dozens. The message that they end up in is counted.
    """

    def __init__(self, tokenizer: RemoteTokenizer) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self._probe: _Probe | None = None
        self._away_until_s = 0.0
        self._lock = threading.Lock()
        self._sizes: LRUCache[bytes, int] = LRUCache(_CACHED_SIZES)

    @property
    def is_exact(self) -> bool:
        return self._probe is not None and time.monotonic() >= self._away_until_s

    def count(self, text: str) -> int:
        probe = self._probed()
        return math.ceil(guess(text, probe.tokens_per_wide_byte)) if probe else super().count(text)

    def count_message(self, message: ChatMessage) -> int:
        calls = (call.name + call.arguments for call in message.tool_calls)
        text = "\n".join(filter(None, (message.name, message.reasoning, message.content, *calls)))
        marks = CALL_TOKENS * len(message.tool_calls) + _RESULT_TOKENS * (message.role == "tool")
        if (probe := self._probed()) and (size := self._size([ChatMessage("user", text or "x")])):
            return size - probe.empty_tokens + probe.message_tokens + marks
        return super().count_message(message)

    def count_frame(self, tools: tuple[Tool, ...]) -> int:
        if (probe := self._probed()) and (size := self._size([_X], tools)):
            frame = size - 1 - probe.message_tokens
            # A server may show the model its tools in a way that its tokenizer's route leaves out.
            return frame if not tools or size > probe.empty_tokens + 1 else super().count_frame(tools)
        return super().count_frame(tools)

    def count_prompt(self, messages: Sequence[ChatMessage], tools: tuple[Tool, ...]) -> int:
        return (self._probed() and self._size(messages, tools)) or super().count_prompt(messages, tools)

    def forget(self) -> None:
        with self._lock:
            self._sizes.clear()

    def _probed(self) -> _Probe | None:
        if self._probe is None and time.monotonic() >= self._away_until_s:
            prompts = [_X], [_X, ChatMessage("assistant", "x"), _X], [ChatMessage("user", _CHINESE_SAMPLE)]
            try:
                one, three, chinese = (self._tokenizer.count(list(map(openai_shape, p)), []) for p in prompts)
            except FAILURES as error:
                self._away_until_s = time.monotonic() + _AWAY_S if _is_transient(error) else math.inf
            else:
                density = 1.15 * (chinese - one + 1) / len(_CHINESE_SAMPLE.encode())
                self._probe = _Probe(one - 1, math.ceil((three - one) / 2) - 1, density)
        return self._probe

    def _size(self, messages: Sequence[ChatMessage], tools: tuple[Tool, ...] = ()) -> int | None:
        key = cache_key(repr((messages, tools)))
        with self._lock, suppress(KeyError):
            return self._sizes[key]
        if time.monotonic() < self._away_until_s:
            return None
        try:
            size = self._tokenizer.count(list(map(openai_shape, messages)), list(map(tool_definition, tools)))
        except FAILURES as error:
            if _is_transient(error):
                self._away_until_s = time.monotonic() + _AWAY_S
                return None
            size = 0  # It refuses this text, and would again.
        with self._lock:
            self._sizes[key] = size
        return size


def _is_transient(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (429, 502, 503, 504)
    return isinstance(error, httpx.TransportError)


def load_counter(settings: Settings) -> CachingCounter:
    if not settings.upstream:
        return ChatTemplate.load(settings.model)
    if settings.remote.tokenizer:
        return ChatTemplate.load(settings.remote.tokenizer)
    if settings.remote.kind in ("openai", "ollama"):
        return Estimate()
    return UpstreamCounter(RemoteTokenizer(settings.upstream, settings.model, settings.remote))
