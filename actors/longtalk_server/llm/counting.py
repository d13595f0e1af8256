"""Chooses how prompts are measured: by the model's own tokenizer, or else by an estimate."""

import math
import re
from collections import deque
from typing import Protocol

from longtalk_server.contracts.decode import Context
from longtalk_server.domain.chat import ChatMessage, TokenCounter, Tool
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.settings import Settings

_PIECES = re.compile(r"[A-Za-z]{1,5}|[!-~]|\s{2,8}|\n")
_MESSAGE_TOKENS = 6
_CALL_TOKENS = 24
_FRAME_TOKENS = 32
_TOOLS_TOKENS = 128
_MARGIN = 1.05
_TELLING_TOKENS = 200
"""A shorter prompt says more about the template than about the tokenizer."""


class CachingCounter(TokenCounter, Protocol):
    def forget(self) -> None:
        """Drops whatever is cached of the texts that were counted."""


class Estimate:
    """Starts on the high side, and then follows the highest of the upstream's recent counts."""

    def __init__(self) -> None:
        self._ratios: deque[float] = deque(maxlen=64)
        self._scale = 1.0

    def count(self, text: str) -> int:
        return math.ceil(self._scale * _guess(text))

    def count_message(self, message: ChatMessage) -> int:
        return math.ceil(self._scale * _guess_message(message))

    def count_frame(self, tools: tuple[Tool, ...]) -> int:
        return math.ceil(self._scale * _guess_frame(tools))

    def correct(self, context: Context, prompt_tokens: int) -> None:
        if prompt_tokens >= _TELLING_TOKENS:
            guessed = _guess_frame(context.tools) + sum(map(_guess_message, context.messages))
            self._ratios.append(prompt_tokens / guessed)
            self._scale = min(max(_MARGIN * max(self._ratios), 0.6), 2.0)

    def forget(self) -> None:
        """An estimate caches nothing."""


def load_counter(settings: Settings) -> CachingCounter:
    if not settings.upstream:
        return ChatTemplate.load(settings.model)
    return ChatTemplate.load(settings.remote.tokenizer) if settings.remote.tokenizer else Estimate()


def _guess(text: str) -> float:
    """A token for five letters or for any other ASCII mark, and nearly one for each byte beyond ASCII."""
    beyond_ascii = len(text.encode(errors="replace")) - len(text.encode("ascii", errors="ignore"))
    return len(_PIECES.findall(text)) + 0.8 * beyond_ascii


def _guess_message(message: ChatMessage) -> float:
    calls = sum(_CALL_TOKENS + _guess(call.name + call.arguments) for call in message.tool_calls)
    return _MESSAGE_TOKENS + _guess(message.content) + _guess(message.name) + calls


def _guess_frame(tools: tuple[Tool, ...]) -> float:
    listed = sum(_CALL_TOKENS + _guess(f"{tool.name} {tool.description} {tool.parameters}") for tool in tools)
    return _FRAME_TOKENS + (_TOOLS_TOKENS + listed if tools else 0)
