"""Finds where replies, tools, pins and slots repeat the words that are being hidden."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Self

from longtalk_server.domain.events import Correction, Event, Message, Pin, Told, words_of
from longtalk_server.domain.hides import Place, blanked, by_event, without_marks
from longtalk_server.domain.spans import Span
from longtalk_server.text.quantities import IDENTIFIER, long_numbers
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import content_words, terms

_ID_DIGITS, _PHONE_DIGITS = 4, 7
_DATE_OR_AMOUNT = re.compile(r"(?:19|20)\d{6}|\d{4}(?:19|20)\d\d|\d+000")
_KEPT_CHARS = 2_000
_UNQUOTED = re.compile(r'[^"\n]+')


def pieces_of(event: Told) -> Iterator[tuple[Span, str]]:
    """Yields the event's sentences. In a call or a result, each also ends with its string."""
    text = words_of(event)
    prose = 0 if getattr(event, "role", "") == "tool" else len(getattr(event, "text", text))
    parts = [(0, prose), *(found.span() for found in _UNQUOTED.finditer(text, prose))]
    for start, end in (bounds for part in parts for bounds in sentences(text, *part)):
        yield Span(event.seq, start, end), text[start:end]


@dataclass(frozen=True, slots=True)
class HiddenWords:
    """What tells one hidden stretch of text from the rest of its message."""

    words: frozenset[str]
    own: frozenset[str]
    """The words that the rest of the message lacks. If there is a rest, the first does not count, since it is
    mostly a verb such as "take", which a reply to the rest may use too."""
    values: frozenset[str]
    kept: frozenset[str]
    """The words of the rest of the message."""

    @classmethod
    def of_text(cls, hidden: str, kept: str = "") -> Self:
        words, others = content_words(hidden), content_words(without_marks(kept))
        verb = terms(hidden)[:1] if others and len(words) > 1 else ()
        return cls(words, words.difference(others, verb), _values(hidden) - _values(kept), others)

    @classmethod
    def of(cls, event: Told, spans: Sequence[Span]) -> list[Self]:
        text = words_of(event)
        kept = blanked(text, spans)[:_KEPT_CHARS]
        return [cls.of_text(text[span.start : span.end], kept) for span in spans]


class Echoes:
    def __init__(self, hidden: Iterable[HiddenWords]) -> None:
        self.words, self.values = set[str](), set[str]()
        self._by_key = defaultdict[str, list[HiddenWords]](list)
        for each in hidden:
            self.words |= each.own
            self.values |= each.values
            for key in each.own | each.values:
                self._by_key[key].append(each)

    def has_value(self, piece: str, *, alone: bool = False) -> bool:
        """Whether the piece holds a hidden number or id: one that tells `alone`, or with a word beside it."""
        return bool(self.values) and any(
            _is_telling(value) or (not alone and (each.words - each.values) & content_words(piece))
            for value in _values(piece)
            for each in self._by_key.get(value, ())
        )

    def has_all(self, piece: str) -> bool:
        """Whether the piece holds every word of a hidden sentence of several."""
        words = content_words(piece)
        near = (each for word in words for each in self._by_key.get(word, ()))
        return any(len(each.words) > 1 and each.words <= words for each in near)

    def within(self, event: Told, answered: Set[str], kept: Set[str] = frozenset()) -> list[Span]:
        """Returns the pieces that repeat hidden words, as far as that is plain without the reader.

        `answered` are the hidden words that it is a reply to. One of those is enough, unless the piece also
        has one of the words that were `kept` in the same message.
        """
        answered = answered if isinstance(event, Message) and event.role == "assistant" else frozenset()
        found = []
        for span, piece in pieces_of(event):
            words = content_words(piece)
            if self.has_value(piece) or self.has_all(piece) or (words & answered and words.isdisjoint(kept)):
                found.append(span)
        return found


def carried(
    places: Iterable[Place],
    load: Callable[[str, Collection[int]], Iterable[Event]],
    session: str,
    asked: Message | None,
    reply: Message,
) -> list[Span]:
    """Returns what a reply in flight repeats of a hide. Its calls stay, since their task is still open."""
    spans = by_event(places)
    echoes = Echoes(
        words
        for name, own in spans.items()
        for event in load(name, own)
        if isinstance(event, Pin | Correction) or (isinstance(event, Message) and event.role == "user")
        for words in HiddenWords.of(event, own[event.seq])
    )
    repeated = echoes.within(reply, echoes.words if asked and asked.seq in spans[session] else frozenset())
    return [span for span in repeated if span.end <= len(reply.text)]


def by_all_words(hidden: str, sentences: Sequence[str]) -> list[list[tuple[int, int]]]:
    """Stands in for the reader's judgement of echoes, where there is no reader."""
    words = content_words(hidden)
    return [[(0, len(each))] * (bool(words) and words <= content_words(each)) for each in sentences]


def _values(text: str) -> frozenset[str]:
    """Returns the long numbers, and the ids. A term such as "type-2" has too few digits to be one."""
    ids = (
        each for each in IDENTIFIER.findall(text) if "@" in each or sum(map(str.isdigit, each)) >= _ID_DIGITS
    )
    return frozenset((*long_numbers(text), *map(str.casefold, ids)))


def _is_telling(value: str) -> bool:
    """Whether it means the same wherever it stands, as a phone number does and a date or a price does not."""
    return not value.isdigit() or (len(value) >= _PHONE_DIGITS and not _DATE_OR_AMOUNT.fullmatch(value))
