"""Finds the texts that repeat one that is about to be erased, for the receipt.

Two texts about one subject share words without repeating each other. So a shared word counts by how rare it
is in all that the user has stored, and a text is an echo only if a sentence of it repeats much of one of the
erased text's, or holds one of its rare values.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from longtalk_server.memory.search.chunks import Pace
from longtalk_server.text.entities import Mention, find_mentions
from longtalk_server.text.quantities import long_numbers
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import drop_small_talk, is_character, is_long_word, squeeze, terms

T = TypeVar("T")

MOST_ECHOES = 1000
_MOST_SENTENCES = 2000
_RARE_TEXTS, _RARE_SHARE = 5, 0.02
"""A term is rare if no more texts hold it than the larger of this number and this share."""
_REPEATED_TERMS, _REPEATED_SHARE = 4, 0.6
_NEW_TERM_SHARE = 0.6
"""If they share a rare term that nobody had used before, both sentences' shares need only sum to this."""
_LEAST_DIGITS, _LAST_DIGITS = 6, 9
"""A grouped number is known by its last digits, since a phone number may come with a prefix or without."""
_SOLID_NUMBER = re.compile(rf"\d{{{_LEAST_DIGITS},}}")
_OF_SPEAKER = re.compile(r"\W*+(?:(?:i|my|we|our)\b|我)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Echo(Generic[T]):
    source: T
    sentence: str
    closeness: float


class EchoSearch(Generic[T]):
    """Is shown every text once, and keeps only the sentences that share a term with the erased one."""

    def __init__(self, erased: str, when: datetime) -> None:
        said = _sentences(erased)[:_MOST_SENTENCES]
        self._whole, self._when = squeeze(erased), when
        self._wanted = [own for sentence in said if (own := _terms(sentence))]
        self._points = {term for sentence in said for term in _words(sentence)[-1:]}
        """Each sentence's last word, which is where its news mostly stands."""
        self._terms = frozenset[str]().union(*self._wanted)
        values = (each for sentence in said for each in find_mentions(sentence) if _is_value(each))
        self._values = {term for value in values for term in value.terms}.union(*map(_numbers, said))
        self._holders, self._earlier = Counter(self._terms), Counter[str]()
        self._texts = 1
        self._near: list[tuple[T, bool, list[tuple[str, frozenset[str]]]]] = []

    def add(self, source: T, text: str, when: datetime, pace: Pace = iter) -> None:
        own = [(sentence, _terms(sentence)) for sentence in pace(_sentences(text))]
        held = frozenset[str]().union(*(each for _, each in own))
        self._texts += 1
        self._holders.update(held)
        if when < self._when:
            self._earlier.update(held & self._terms)
        if near := [(sentence, each) for sentence, each in own if not each.isdisjoint(self._terms)]:
            self._near.append((source, len(self._terms) > 1 and self._whole in squeeze(text), near))

    def found(self, pace: Pace = iter) -> list[Echo[T]]:
        """Returns the echoes, closest first, each with the sentence that repeats the most."""
        echoes = []
        for source, is_whole, near in self._near:
            closeness, sentence = max(
                (self._closeness(sentence, own), sentence) for sentence, own in pace(near)
            )
            if closeness or is_whole:
                echoes.append(Echo(source, sentence, closeness + is_whole))
        return sorted(echoes, key=lambda echo: -echo.closeness)[:MOST_ECHOES]

    def _closeness(self, sentence: str, own: frozenset[str]) -> float:
        common = own & self._terms
        rare = {term for term in common if self._holders[term] <= max(_RARE_TEXTS, _RARE_SHARE * self._texts)}
        new = {term for term in common if not self._earlier[term]}
        closest = 0.5 * bool(self._values & (rare | _with_digits(new)))
        for wanted in self._wanted if rare or len(common) >= _REPEATED_TERMS else ():
            if shared := common & wanted:
                weight = self._weight(shared)
                share, own_share = weight / self._weight(wanted), weight / self._weight(own)
                is_repeated = len(shared) >= _REPEATED_TERMS and max(share, own_share) >= _REPEATED_SHARE
                is_gist = len(shared) > 1 and shared & rare and share >= _REPEATED_SHARE
                is_taken_up = shared & rare & new and share + own_share >= _NEW_TERM_SHARE
                # Among few texts every word is rare, even one with which people tell of different things.
                is_other_news = (
                    len(shared) == 1 and own_share < _REPEATED_SHARE and _OF_SPEAKER.match(sentence)
                )
                if is_repeated or is_gist or (is_taken_up and (shared & self._points or not is_other_news)):
                    closest = max(closest, share, own_share)
        return closest

    def _weight(self, some: frozenset[str]) -> float:
        return sum(math.log(1 + self._texts / self._holders[term]) for term in some)


def _sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentences(text)]


def _terms(sentence: str) -> frozenset[str]:
    return frozenset(_words(sentence)) | _numbers(sentence)


def _words(sentence: str) -> list[str]:
    return [
        term for term in terms(drop_small_talk(sentence)) if not (is_character(term) or is_long_word(term))
    ]


def _numbers(sentence: str) -> set[str]:
    """A solid number also counts alone, since a figure that follows it would be taken for one more group."""
    found = (*long_numbers(sentence), *_SOLID_NUMBER.findall(sentence))
    return {digits[-_LAST_DIGITS:] for digits in found if len(digits) >= _LEAST_DIGITS}


def _is_value(mention: Mention) -> bool:
    """A small number is no value of its own, since any text may have it."""
    return mention.kind != "term" and (mention.kind != "quantity" or sum(map(str.isdigit, mention.text)) >= 3)


def _with_digits(some: set[str]) -> set[str]:
    return {term for term in some if any(map(str.isdigit, term))}
