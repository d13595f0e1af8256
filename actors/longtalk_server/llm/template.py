"""Turns chat messages into a model's token ids, and measures them, without importing torch.

Only the template may write control tokens. Before rendering, a shield character goes inside every
control token that a message spells out. The rendered text is then cut at the control tokens that
remain, and each piece between them is encoded as plain text, without its shields. A piece is about
one message long, so caching pieces means that a known message is never tokenised again.
"""

import hashlib
import json
import re
import threading
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from cachetools import LRUCache
from jinja2 import TemplateError
from tokenizers import AddedToken, Tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from longtalk_server.domain.chat import ChatMessage, Json, Tool, ToolCall
from longtalk_server.errors import InvalidError, SetupError
from longtalk_server.llm.dialect import Dialect
from longtalk_server.llm.hub import fetch_tokenizer, read_json

# Unicode reserves both characters for a program's own use.
_SHIELD = "\ufdd0"
_ANCHOR = "\ufdd1"
_UNENCODABLE = re.compile(f"[{_SHIELD}{_ANCHOR}\ud800-\udfff]")
# A template that prints today's date would change every prompt at midnight.
_NO_CLOCK = "{% macro strftime_now(format) %}{% endmacro %}"
_CACHE_TOKENS = 4_000_000
_CACHE_ENTRY_TOKENS = 64

_SYSTEM = ChatMessage("system", "x")
_USER = ChatMessage("user", "x")
_REPLY = ChatMessage("assistant", "x")
_CALL = ChatMessage("assistant", "", tool_calls=(ToolCall("call00001", "x", "{}"),))


class ChatTemplate:
    """One model's chat template and tokenizer. It is a `TokenCounter`, and safe across threads."""

    is_exact = True

    def __init__(self, source: str, tokenizer_json: Json, named_tokens: dict[str, str]) -> None:
        self.source = source
        self.named_tokens = named_tokens
        controls = [token for token in tokenizer_json["added_tokens"] if _is_control(token, source)]
        self.control_ids: dict[str, int] = {token["content"]: token["id"] for token in controls}
        self.tokenizer = _plain_tokenizer(tokenizer_json, self.control_ids)
        controls.sort(key=lambda token: -len(token["content"]))
        self._cut = re.compile(f"({'|'.join(map(_control_pattern, controls)) or '(?!)'})")
        self._spelled = re.compile(f"(?={'|'.join(map(re.escape, self.control_ids)) or '(?!)'})(.)", re.S)
        self._lock = threading.Lock()
        self._pieces: LRUCache[bytes, array[int]] = LRUCache(
            _CACHE_TOKENS, getsizeof=lambda ids: len(ids) + _CACHE_ENTRY_TOKENS
        )
        self._sizes: LRUCache[bytes, int] = LRUCache(_CACHE_TOKENS // _CACHE_ENTRY_TOKENS)
        self.dialect = Dialect.probe(lambda messages, tools: self._render(messages, tools, False))
        # Where no control token parts two messages, tokens can form differently across the seam.
        seam = self._render(*self.dialect.translate([_USER, _REPLY], ()), False)
        parted = self.dialect.any_order and self._cut.search(seam, seam.find("x"), seam.rfind("x"))
        self._seam_tokens = 0 if parted else 2

    @classmethod
    def load(cls, model: str | Path) -> Self:
        """Reads a model's folder, or its tokenizer files from the hub. Raises `SetupError`."""
        folder = fetch_tokenizer(str(model))
        config = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
        file = folder / "chat_template.jinja"
        source = file.read_text("utf-8") if file.exists() else config.get("chat_template")
        if isinstance(source, list):
            source = next((entry["template"] for entry in source if entry["name"] == "default"), None)
        if not source:
            raise SetupError(f"The model {model} has no default chat template.")
        named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        try:
            return cls(source, read_json(folder / "tokenizer.json"), named_tokens)
        except TemplateError as error:
            raise SetupError(f"The chat template of {model} does not render: {error}") from error

    def encode(
        self,
        messages: Sequence[ChatMessage],
        tools: tuple[Tool, ...] = (),
        *,
        open_reply: bool = True,
        thinks: bool = False,
    ) -> list[int]:
        """The prompt's token ids, ending with the opening of a reply if `open_reply`."""
        if not messages:
            raise InvalidError("A prompt needs at least one message.")
        for dialect in self.dialect.with_fallback():
            if ids := self._try_encode(dialect, messages, tools, open_reply, thinks):
                return ids
        if not open_reply:
            return []
        raise InvalidError("The model's chat template refuses this sequence of messages.")

    def encode_text(self, text: str) -> Sequence[int]:
        return self._encode_piece(_UNENCODABLE.sub("\ufffd", text), leading=False)

    def count(self, text: str) -> int:
        return len(self.encode_text(text))

    def count_prompt(self, messages: Sequence[ChatMessage], tools: tuple[Tool, ...]) -> int:
        return len(self.encode(messages, tools))

    def count_message(self, message: ChatMessage) -> int:
        return self._remember_size(message, lambda: self._measure_message(message))

    def count_frame(self, tools: tuple[Tool, ...]) -> int:
        return self._remember_size(tools, lambda: self._measure_frame(tools))

    def forget(self) -> None:
        """Drops every cached piece, since token ids give the text away."""
        with self._lock:
            self._pieces.clear()
            self._sizes.clear()

    def _measure_message(self, message: ChatMessage) -> int:
        """The most that the message adds to a short conversation, in any dialect that may carry it."""
        before = {"assistant": [_USER], "tool": [_USER, _CALL]}.get(message.role, [_USER, _REPLY])
        plain = message.role != "tool" and not message.tool_calls
        sizes = [
            len(ids) - self._size_of(dialect, [*before, *after])
            for dialect in ([self.dialect] if plain else self.dialect.with_fallback())
            for after in ([], [_USER])  # A template may render its last turn differently.
            if (ids := self._try_encode(dialect, [*before, message, *after]))
        ]
        if not sizes:
            raise InvalidError("The model's chat template refuses this message.")
        return max(sizes) + self._seam_tokens

    def _size_of(self, dialect: Dialect, messages: Sequence[ChatMessage]) -> int:
        return self._remember_size((dialect, messages), lambda: len(self._try_encode(dialect, messages)))

    def _measure_frame(self, tools: tuple[Tool, ...]) -> int:
        return self._seam_tokens + max(
            len(self._try_encode(dialect, opening, tools, True)) - sum(map(self.count_message, opening))
            for dialect in (self.dialect.with_fallback() if tools else [self.dialect])
            for opening in ([_USER], [_SYSTEM, _USER], [_REPLY, _USER], [_SYSTEM, _REPLY, _USER])
        )

    def _remember_size(self, subject: object, measure: Callable[[], int]) -> int:
        key = cache_key(repr(subject))
        with self._lock:
            size = self._sizes.get(key)
        if size is None:
            size = measure()
            with self._lock:
                self._sizes[key] = size
        return size

    def _try_encode(
        self,
        dialect: Dialect,
        messages: Sequence[ChatMessage],
        tools: tuple[Tool, ...] = (),
        open_reply: bool = False,
        thinks: bool = False,
    ) -> list[int]:
        """Returns no ids if the template refuses. Its reason is dropped, because it may quote a message."""
        chat, definitions = dialect.translate(messages, tools)
        try:
            text = self._render(self._shield(chat), self._shield(definitions), open_reply, thinks)
        except (TemplateError, TypeError, ValueError):
            return []
        ids: list[int] = []
        for index, piece in enumerate(self._cut.split(text)):
            if index % 2:
                ids.append(self.control_ids[piece if piece in self.control_ids else piece.strip()])
            elif piece:
                ids.extend(self._encode_piece(piece.replace(_SHIELD, ""), leading=index == 0))
        return ids

    def _render(self, chat: list[Json], tools: list[Json], open_reply: bool, thinks: bool = False) -> str:
        variables: dict[str, Any] = {"enable_thinking": thinks, **self.named_tokens}
        rendered = render_jinja_template(
            [chat],
            tools=[*tools] or None,
            chat_template=_NO_CLOCK + self.source,
            add_generation_prompt=open_reply,
            **variables,
        )
        return rendered[0][0]

    def _shield(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._spelled.sub(rf"\1{_SHIELD}", _UNENCODABLE.sub("\ufffd", value))
        if isinstance(value, list):
            return [self._shield(item) for item in value]
        if isinstance(value, dict):
            return {self._shield(key): self._shield(item) for key, item in value.items()}
        return value

    def _encode_piece(self, text: str, *, leading: bool) -> Sequence[int]:
        # SentencePiece models put a space before the start of a text, but not after a control
        # token. The anchor stands in for that token.
        anchor = "" if leading else _ANCHOR
        key = cache_key(anchor + text)
        with self._lock:
            ids = self._pieces.get(key)
        if ids is None:
            ids = array(
                "i", self.tokenizer.encode(anchor + text, add_special_tokens=False).ids[len(anchor) :]
            )
            if len(ids) < _CACHE_TOKENS // 2:
                with self._lock:
                    self._pieces[key] = ids
        return ids


def cache_key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def _is_control(token: Json, source: str) -> bool:
    """Special tokens, and tags such as `<tool_call>` that the template writes."""
    tag = re.fullmatch(r"<.+>|\[.+\]", token["content"])
    return bool(token["special"] or (tag and token["content"] in source))


def _control_pattern(token: Json) -> str:
    before = r"(?:(?<!\s)\s+)?" if token["lstrip"] else ""  # Tried once for a run, and not at each space.
    return before + re.escape(str(token["content"])) + (r"\s*" if token["rstrip"] else "")


def _plain_tokenizer(tokenizer_json: Json, control_ids: dict[str, int]) -> Tokenizer:
    """A tokenizer that reads control tokens as ordinary text, and leaves them out when it decodes."""
    added = [token | {"special": token["content"] in control_ids} for token in tokenizer_json["added_tokens"]]
    changes = {"added_tokens": added, "truncation": None, "padding": None}
    tokenizer: Tokenizer = Tokenizer.from_str(json.dumps(tokenizer_json | changes))
    tokenizer.add_tokens([AddedToken(_ANCHOR, normalized=False)])
    tokenizer.encode_special_tokens = True
    return tokenizer
