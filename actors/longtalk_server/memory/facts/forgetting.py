"""Keeps what the user asked to have forgotten out of prompts. The log holds it until it is erased."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from longtalk_server.domain.events import Message, Part
from longtalk_server.domain.readings import Statement
from longtalk_server.domain.spans import Span
from longtalk_server.text.quantities import key_entities
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import is_character, squeeze, terms

MARK = "[forgotten]"
ECHO_SHARE = 0.6
"""A sentence repeats a forgotten one if it holds this share of its words."""
MIN_SECRET_CHARS = 4
"""A figure or identifier of this length is an echo wherever it stands. A shorter one may be anything."""


@dataclass(slots=True)
class _Secret:
    span: Span
    text: str
    words: frozenset[str]
    exact: frozenset[str]
    reply_ends: float
    """The user's next message after the sentence. Before it, any shared word is an echo."""
    asked: datetime
    """When the request to forget was made."""
    is_outside: bool
    """The request was made outside the session, so only its time orders it among the messages."""
    until: float = math.inf
    """The user's next message after the request. What they tell again from then on is remembered."""

    def is_in(self, seq: int, sentence: str) -> bool:
        if seq >= self.until:
            return False
        shared = self.words.intersection(terms(sentence))
        is_reply = self.span.seq < seq < self.reply_ends
        return (
            self.text in squeeze(sentence)
            or not self.exact.isdisjoint(key_entities(sentence))
            or len(shared) >= (1 if is_reply else max(2, ECHO_SHARE * len(self.words)))
        )


class Forgotten:
    """Hides each forgotten sentence, the request itself, and the sentences of any speaker that echo them."""

    def __init__(self) -> None:
        self._secrets: list[_Secret] = []
        self.last = -1
        """The seq of the newest request to forget."""

    def add(self, request: Statement, statements: Sequence[tuple[Statement, float]]) -> None:
        """Each statement comes with the seq at which the reply to it ends."""
        self.last = request.span.seq
        for statement, reply_ends in (*statements, (request, math.inf)):
            self.hide(statement, request.when, reply_ends, is_outside=False)

    def hide(
        self, statement: Statement, asked: datetime, reply_ends: float = math.inf, *, is_outside: bool = True
    ) -> None:
        text = statement.text
        words = frozenset(term for term in terms(text) if not is_character(term))
        exact = (each for each in key_entities(text) if len(each) >= MIN_SECRET_CHARS and not each.isalpha())
        self._secrets.append(
            _Secret(statement.span, squeeze(text), words, frozenset(exact), reply_ends, asked, is_outside)
        )

    def user_spoke(self, seq: int, when: datetime) -> None:
        for secret in self._secrets:
            secret.reply_ends = min(secret.reply_ends, seq)
            if not secret.is_outside or secret.asked < when:
                secret.until = min(secret.until, seq)

    def reaches_past(self, seq: int) -> bool:
        """Whether anything after that message is hidden, or could have been."""
        return any(secret.until > seq for secret in self._secrets)

    def holds(self, statement: Statement) -> bool:
        return self.hides(statement.span.seq, statement.text)

    def hides(self, seq: int, text: str) -> bool:
        return self.redact(seq, text) != text

    def since(self, seq: int, text: str) -> datetime | None:
        """Returns the time of the first request that hides any of that message's text."""
        said = [text[start:end] for start, end in sentences(text)] if self.reaches_past(seq) else []
        hiding = (secret for secret in self._secrets if any(secret.is_in(seq, each) for each in said))
        return min((secret.asked for secret in hiding), default=None)

    def redact(self, seq: int, text: str, but: Collection[str] = ()) -> str:
        """Returns text from that message with a mark in place of each sentence that is hidden."""
        if not self.reaches_past(seq):
            return text
        for start, end in reversed(list(sentences(text))):
            sentence = text[start:end]
            if sentence not in but and any(secret.is_in(seq, sentence) for secret in self._secrets):
                text = text[:start] + MARK + text[end:]
        return text

    def redacted(self, message: Message) -> Message:
        text = self.redact(message.seq, message.text)
        calls = tuple(
            replace(call, arguments="{}") if self.hides(message.seq, call.arguments) else call
            for call in message.tool_calls
        )
        hidden = any(self.hides(message.seq, image.description) for image in message.images)
        same = text == message.text and calls == message.tool_calls and not hidden
        return message if same else replace(message, parts=(Part("text", text),), tool_calls=calls)
