"""Narrows a whole past down to the few hundred sentences that the reader judges for a request."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest

from longtalk_server.domain.events import Correction, words_of
from longtalk_server.domain.hides import Place
from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.hiding.echoes import pieces_of
from longtalk_server.memory.journal.hiding.past import Logged, Naming
from longtalk_server.text.sentences import shortened
from longtalk_server.text.terms import content_words, width

BY_WORDS, BY_TOPIC, NEWEST = 200, 64, 32
"""How many sentences the reader is shown: that share a word, that lie closest in topic, and the last said."""
COMMON = 1_000
"""A word that more messages hold leads nowhere, unless there is no rarer one."""
MOST_SENTENCE_CHARS = 1_000
_WHOLE_WIDTH, _STRETCH_WIDTH = 480, 160


@dataclass(frozen=True, slots=True)
class Option:
    """A sentence that a request may name."""

    place: Place
    text: str


def options_in(each: Logged) -> Iterator[Option]:
    """A slot's value is shown with its name."""
    if isinstance(event := each.event, Correction) and event.value:
        yield Option(each.whole, f"{event.value} ({event.entity} {event.attribute})")
    else:
        for span, text in pieces_of(event):
            for start, end in _stretches(text):
                stretch = Span(span.seq, span.start + start, span.start + end)
                yield Option(Place(each.session, stretch), text[start:end])


def _stretches(sentence: str) -> list[tuple[int, int]]:
    """Cuts a sentence whose end the reader would not reach: at a pause if it can, or else at a space."""
    limit = _WHOLE_WIDTH if width(sentence) <= _WHOLE_WIDTH else _STRETCH_WIDTH
    return [*shortened(sentence, 0, len(sentence), limit)]


def named_among(options: Sequence[Option], request: str, named: Naming) -> list[Place]:
    texts = list(dict.fromkeys(each.text for each in options if len(each.text) <= MOST_SENTENCE_CHARS))
    ranges, places = dict(zip(texts, named(request, texts), strict=True)) if texts else {}, set[Place]()
    for each in options:
        session, span = each.place
        bounds = ((span.start + a, min(span.start + b, span.end)) for a, b in ranges.get(each.text, ()))
        places.update(Place(session, Span(span.seq, start, end)) for start, end in bounds if start < end)
    return sorted(places)


class Sieve:
    """Passes over most texts that lack some terms, far faster than their own terms could be found.

    A stem begins its word, and a number's last digits stay together however it is grouped.
    """

    def __init__(self, keys: Iterable[str]) -> None:
        self._starts = {key: key[-2:] if key.isdigit() else key[:5].removesuffix("i") for key in keys}

    def held_by(self, text: str) -> list[str]:
        text = text.casefold()
        return [key for key, start in self._starts.items() if start in text]


class Sharing:
    """Is shown each event once, and then gives the sentences that share the rarest of some words."""

    def __init__(self, words: Iterable[str]) -> None:
        self._sieve, self._holders = Sieve(words), Counter[str]()
        self._events: list[tuple[Logged, list[str]]] = []

    def add(self, each: Logged) -> None:
        is_slot = isinstance(each.event, Correction)
        text = " ".join(option.text for option in options_in(each)) if is_slot else words_of(each.event)
        if held := self._sieve.held_by(text):
            self._holders.update(held)
            self._events.append((each, held))

    def options(self) -> list[Option]:
        """Returns every copy of the best sentences. Of those that share as much, the newest are best."""
        most = max(COMMON, min(self._holders.values(), default=0))
        weights = {word: 1 / math.log(1 + count) for word, count in self._holders.items() if count <= most}

        def weight(words: Iterable[str]) -> float:
            return sum(weights.get(word, 0) for word in words)

        near = [(weight(held), each.event.received, each) for each, held in self._events]
        copies = defaultdict[str, list[Option]](list)
        for shared, _, each in nlargest(COMMON, near, key=lambda row: row[:2]):
            for option in options_in(each) if shared else ():
                if weight(self._sieve.held_by(option.text)):
                    copies[option.text].append(option)
        ranked = [(weight(content_words(text)), own) for text, own in copies.items()]
        best = nlargest(BY_WORDS, ranked, key=lambda row: row[0])
        return [option for shared, own in best if shared for option in own]
