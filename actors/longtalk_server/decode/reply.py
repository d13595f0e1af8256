"""Turns a reply's tokens into whole characters, cuts it at a stop string, and finds its tool calls."""

import json
import re
import secrets
from collections.abc import Iterator
from typing import Any

from longtalk_server.contracts.decode import Text
from longtalk_server.domain.chat import Tool, ToolCall
from longtalk_server.llm.dialect import CALL_CLOSE, CALL_OPEN
from longtalk_server.llm.template import ChatTemplate

# Hermes' and Qwen's, Mistral's and Llama's ways to begin a call. Llama may also write bare JSON.
_CALL_OPENINGS = (CALL_OPEN, "[TOOL_CALLS]", "<|python_tag|>")
_BARE_CALL = '{"name"'
_CALL_MARKS = (*_CALL_OPENINGS, CALL_CLOSE)
_BETWEEN_CALLS = re.compile(rf"(?:{'|'.join(map(re.escape, _CALL_MARKS))}|[\s\[\],;])*")
_CHARACTER_TOKENS = 8  # More tokens than this never wait for the end of one character.


class Reply:
    def __init__(self, template: ChatTemplate, stop: tuple[str, ...], tools: tuple[Tool, ...]) -> None:
        self._tokenizer = template.tokenizer
        self._hidden = {
            token for text, token in template.control_ids.items() if not (tools and text in _CALL_MARKS)
        }
        self._stop = tuple(filter(None, stop))
        self._tool_names = {tool.name for tool in tools}
        self._context: list[int] = []
        self._undecoded: list[int] = []
        self._held = ""
        self._begun = False
        self._calling = False
        self.stopped = False

    def add(self, token: int) -> str:
        """The text that can be shown now. What may become a stop string or a call is held back."""
        if token not in self._hidden:
            self._undecoded.append(token)
            self._held += self._decode()
        if found := [at for stop in self._stop if (at := self._held.find(stop)) >= 0]:
            self._held, self.stopped = self._held[: min(found)], True
        if self._calling:
            return ""
        openings: tuple[str, ...] = _CALL_OPENINGS if self._tool_names else ()
        if openings and not self._begun and _BARE_CALL.startswith(self._held[: len(_BARE_CALL)]):
            openings += (_BARE_CALL,)
        calls = [at for opening in openings if (at := self._held.find(opening)) >= 0]
        self._calling = bool(calls)
        cut = min(calls) if calls else len(self._held) - _overlap(self._held, self._stop + openings)
        text, self._held = self._held[:cut], self._held[cut:]
        self._begun |= bool(text)
        return text

    def finish(self) -> list[Text | ToolCall]:
        """What was held back: calls if it is nothing but well-formed calls of known tools, or else text."""
        try:
            if self._calling and (calls := [self._as_call(value) for value in _json_values(self._held)]):
                return [*calls]
        except (ValueError, RecursionError):
            pass
        return [Text(self._held)] if self._held else []

    def _decode(self) -> str:
        # A token's text can depend on the one before it, and can be part of a character.
        before = self._tokenizer.decode(self._context, skip_special_tokens=False)
        text: str = self._tokenizer.decode(self._context + self._undecoded, skip_special_tokens=False)
        if text.endswith("\ufffd") and len(self._undecoded) < _CHARACTER_TOKENS:
            return ""
        self._context, self._undecoded = self._undecoded, []
        return text[len(before) :]

    def _as_call(self, value: Any) -> ToolCall:
        match value:
            case {"name": str(name), "arguments": dict(arguments)} | {
                "name": str(name),
                "parameters": dict(arguments),
            } if name in self._tool_names:
                # Mistral's template insists on ids of nine letters and digits.
                return ToolCall(secrets.token_hex(5)[:9], name, json.dumps(arguments, ensure_ascii=False))
        raise ValueError("Not a call of a known tool.")


def _json_values(text: str) -> Iterator[Any]:
    while True:
        if between := _BETWEEN_CALLS.match(text):
            text = text[between.end() :]
        if not text:
            return
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


def _overlap(text: str, marks: tuple[str, ...]) -> int:
    """The length of the longest end of the text with which a mark begins."""
    sizes = (
        size
        for mark in marks
        for size in range(1, min(len(mark), len(text) + 1))
        if text.endswith(mark[:size])
    )
    return max(sizes, default=0)
