"""Picks from a reply the few sentences that belong in the user's journal."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from longtalk_server.domain.events import Message, ends_task
from longtalk_server.domain.hides import says_anything
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.lines import Line
from longtalk_server.text.quantities import figures
from longtalk_server.text.secrets import has_secret
from longtalk_server.text.sentences import is_question, prose, sentences
from longtalk_server.text.terms import content_words, is_small_talk, width

OPTIONS_WIDTH = 480
SHORT_WIDTH = 240
_READ_CHARS = 6_000
_LEAST_WORDS = 4
"""A remark of fewer words is an acknowledgement."""
_ITEM = re.compile(
    r"^[ \t]*(?P<label>\**(?:\d{1,2}|[A-Fa-f])(?:[.)]\**[ ]|[、：])|[-*•] |\| *[\dA-F] *\|)"
    r" *(?P<words>\S.*)",
    re.MULTILINE,
)
_LEADS_UP = re.compile(r"[:：]\s*(?:\|.*\s*){0,2}\Z")
"""A table's first two rows are its head."""
_ANOTHER_MATTER = re.compile(r"\n\n(?!\s)(?!\Z)")
_PLACE = re.compile(
    r"(?i:\bthe (?:first|second|third|fourth|last|former|latter)(?: one| option)?\b(?! \w)|\boption \w\b)"
    r"|第[一二三四1-4][个种款套条家项]|[前后]者|(?<![A-Za-z\d])[B-D](?![A-Za-z\d-])"
)
_RECORD = re.compile(r'\{(?:\s*"[\w -]{1,32}"\s*:\s*(?:"[^"\\]{0,32}"|[\w.-]{1,32})\s*,?){1,12}\}')
"""A flat record of short values. Longer text from a tool could pass for an instruction."""


def names_option(text: str) -> bool:
    """Whether a short message speaks of an option by its place or its letter."""
    return width(text) <= SHORT_WIDTH // 2 and bool(_PLACE.search(text))


def record_of(message: Message | None) -> list[Line]:
    """Returns a tool's result as a line, if it is a short record."""
    if (
        not message
        or message.role != "tool"
        or not _RECORD.fullmatch(text := message.text)
        or has_secret(text)
    ):
        return []
    span = Span(message.seq, 0, len(text))
    return [Line(span=span, text=text, speaker="tool", when=message.when, kind="reply", worth=0)]


@dataclass(frozen=True)
class QuotedReply:
    """Its lines have no worth yet, since that depends on their episode."""

    message: Message
    reading: Reading
    answered: Sequence[Line]
    """The lines of the user's message before it."""

    @classmethod
    def of(cls, message: Message | None, reading: Reading | None, answered: Sequence[Line]) -> Self | None:
        """What the assistant says between its calls of tools is only a running commentary."""
        if not message or not ends_task(message) or message.status != "complete":
            return None
        reading = reading or Reading(message.seq, message.parent)
        return None if reading.is_apart or reading.off_record else cls(message, reading, answered)

    @property
    def offers(self) -> list[Span]:
        return [each.span for each in self.reading.statements if each.act == "offer"]

    def commitments(self) -> list[Line]:
        return self._lines(self.reading.commitments)

    def refusals(self) -> list[Line]:
        return self._lines(self.reading.refusals)

    def options(self) -> list[Line]:
        """The start of each item of the first list or table, if it opens the reply or follows a colon."""
        text, items = self.message.text[:_READ_CHARS], list[Span]()
        for item in _ITEM.finditer(text):
            before = text[items[-1].end if items else 0 : item.start()]
            if (
                _ANOTHER_MATTER.search(before)
                if items
                else "\n\n" in before and not _LEADS_UP.search(before[-400:])
            ):
                break
            _, end = next(sentences(text, item.start("words"), item.end()))
            items.append(Span(self.message.seq, item.start("label"), end))
        return self._within(items, OPTIONS_WIDTH) if len(items) > 1 else []

    def proposal(self) -> list[Line]:
        """What a "yes" refers to: the options, or else the first paragraph and any offer."""
        text, said = self.message.text, self._sentences
        lead = [each for each in said if "\n\n" not in text[said[0].start : each.start]]
        offers = (each for each in self.offers if not any(map(each.overlaps, lead)))
        return self.options() or self._within([*lead, *offers], SHORT_WIDTH)

    def question(self) -> list[Line]:
        """The question with which the reply ends, if it does."""
        asked = [each for each in self._sentences[-1:] if is_question(self._text(each))]
        return self._within(asked, SHORT_WIDTH) if len(self.message.text) <= _READ_CHARS else []

    def remarks(self) -> list[Line]:
        """What a short reply says. An offer is left out, or it would pass for something that was agreed."""
        if width(self.message.text) > SHORT_WIDTH or self.offers:
            return []
        return self._lines(filter(self._informs, self._sentences))

    def with_figures(self) -> list[Line]:
        """Every sentence that gives a figure, and is no question."""
        said = {span: self._text(span) for span in self._sentences}
        return self._lines(span for span, text in said.items() if figures(text) and not is_question(text))

    def opening(self) -> list[Line]:
        return self._within(filter(self._informs, self._sentences[:2]), SHORT_WIDTH)

    @cached_property
    def _sentences(self) -> list[Span]:
        return [Span(self.message.seq, *bounds) for bounds in prose(self.message.text[:_READ_CHARS])]

    def _text(self, span: Span) -> str:
        return self.message.text[span.start : span.end]

    def _informs(self, span: Span) -> bool:
        return not is_question(self._text(span)) and len(content_words(self._text(span))) >= _LEAST_WORDS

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
        speaker, needs = message.name or message.role, tuple(line.span for line in self.answered[-1:])
        return [
            Line(span=span, text=text, speaker=speaker, when=message.when, kind="reply", worth=0, needs=needs)
            for span, text in texts.items()
            if says_anything(text) and not (is_small_talk(text) or has_secret(text))
        ]
