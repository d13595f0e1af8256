"""Picks from a reply the few sentences that belong in the user's journal."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from longtalk_server.domain.events import Message
from longtalk_server.domain.hides import says_anything
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.lines import Line
from longtalk_server.text.secrets import has_secret
from longtalk_server.text.sentences import is_question, prose
from longtalk_server.text.terms import content_words, width

PROPOSAL_WIDTH = 420
SHORT_WIDTH = 240
_READ_CHARS = 6_000
_LEAST_WORDS = 4
"""A remark of fewer words is an acknowledgement."""
_ITEM = re.compile(r"\W{0,4}(?:\d{1,2}|[A-Fa-f])[.)、：:]|[-*•] ")


@dataclass(frozen=True)
class QuotedReply:
    """Its lines have no worth yet, since that depends on their episode."""

    message: Message
    reading: Reading

    @classmethod
    def of(cls, message: Message | None, reading: Reading | None) -> Self | None:
        if not message or message.role != "assistant" or message.status != "complete":
            return None
        reading = reading or Reading(message.seq, message.parent)
        return None if reading.is_apart or reading.off_record else cls(message, reading)

    @property
    def offers(self) -> list[Span]:
        return [each.span for each in self.reading.statements if each.act == "offer"]

    def commitments(self) -> list[Line]:
        return self._lines(self.reading.commitments)

    def proposal(self) -> list[Line]:
        """What a "yes" or a "the second one" refers to: the first paragraph, or the start of each option."""
        text, said = self.message.text, self._sentences
        if not said:
            return []
        lead = [each for each in said if "\n\n" not in text[said[0].start : each.start]]
        following = said[len(lead) :]
        is_listed = bool(following) and self._opens_item(following[0]) and text[lead[-1].end - 1] in ":："
        listed = following if is_listed else lead
        items = [each for each in listed if self._opens_item(each)]
        if len(items) > 1:
            return self._within(items, PROPOSAL_WIDTH)
        return self._within(
            [*lead, *(each for each in self.offers if not any(map(each.overlaps, lead)))], SHORT_WIDTH
        )

    def question(self) -> list[Line]:
        """The question with which the reply ends, if it does."""
        asked = [each for each in self._sentences[-1:] if is_question(self._text(each))]
        return self._within(asked, SHORT_WIDTH) if len(self.message.text) <= _READ_CHARS else []

    def remarks(self) -> list[Line]:
        """What a short reply says. An offer is left out, or it would pass for something that was agreed."""
        if width(self.message.text) > SHORT_WIDTH or self.offers:
            return []
        said = (each for each in self._sentences if not is_question(self._text(each)))
        return self._lines(each for each in said if len(content_words(self._text(each))) >= _LEAST_WORDS)

    def opening(self) -> list[Line]:
        return self._within(self._sentences[:2], SHORT_WIDTH)

    @cached_property
    def _sentences(self) -> list[Span]:
        return [Span(self.message.seq, *bounds) for bounds in prose(self.message.text[:_READ_CHARS])]

    def _text(self, span: Span) -> str:
        return self.message.text[span.start : span.end]

    def _opens_item(self, span: Span) -> bool:
        opens_line = not self.message.text[: span.start].rpartition("\n")[2].strip()
        return opens_line and bool(_ITEM.match(self._text(span)))

    def _within(self, spans: Iterable[Span], most_width: int) -> list[Line]:
        lines = []
        for line in self._lines(spans):
            most_width -= width(line.text)
            if most_width < 0:
                break
            lines.append(line)
        return lines

    def _lines(self, spans: Iterable[Span]) -> list[Line]:
        message, texts = self.message, {span: self._text(span).strip() for span in spans}
        speaker = message.name or message.role
        return [
            Line(span=span, text=text, speaker=speaker, when=message.when, kind="reply", worth=0)
            for span, text in texts.items()
            if says_anything(text) and not has_secret(text)
        ]
