"""A graph of concepts that widens searches. Nothing in it is ever shown as something said."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from longtalk_server.text.terms import is_character, is_long_word, terms

SYNONYM_WEIGHT = 0.8
RELATED_WEIGHT = 0.3
MAX_RELATED = 8
"""A concept with more neighbours than this is a category, and they say little about a question."""

Phrase = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Concept:
    id: str
    labels: tuple[str, ...]
    """The concept's names in any language, the preferred one first."""
    related: tuple[str, ...] = ()
    """Ids of broader, narrower or associated concepts. A link holds both ways."""


def phrase(text: str) -> Phrase:
    words = [word for word in terms(text) if not is_long_word(word)]
    return tuple(word for word in words if not is_character(word) and "-" not in word) or tuple(words)


class Concepts:
    def __init__(self, concepts: Iterable[Concept] = ()) -> None:
        self._labels: dict[str, list[Phrase]] = {}
        self._named: dict[Phrase, list[str]] = {}
        self._related: defaultdict[str, set[str]] = defaultdict(set)
        for concept in concepts:
            for label in filter(None, map(phrase, concept.labels)):
                self._labels.setdefault(concept.id, []).append(label)
                self._named.setdefault(label, []).append(concept.id)
            for other in concept.related:
                self._related[concept.id].add(other)
                self._related[other].add(concept.id)
        self._longest = max(map(len, self._named), default=0)

    def __len__(self) -> int:
        return len(self._labels)

    def expand(self, text: str) -> dict[Phrase, float]:
        """Other names for the concepts in the text, and their neighbours' names, each with a weight."""
        found: dict[Phrase, float] = {}
        named = list(self._find(phrase(text)))
        for concept in (concept for label in named for concept in self._named[label]):
            neighbours = self._related.get(concept, set())
            for neighbour in sorted(neighbours) if len(neighbours) <= MAX_RELATED else ():
                for label in self._labels.get(neighbour, ()):
                    found.setdefault(label, RELATED_WEIGHT)
            found |= dict.fromkeys(self._labels[concept], SYNONYM_WEIGHT)
        return {label: weight for label, weight in found.items() if label not in named}

    def canonical(self, words: Phrase) -> Phrase:
        """The words with each concept under its preferred name, so that "lr" is "learning rate"."""
        result: list[str] = []
        while words:
            label = self._opening(words)
            result += self._labels[self._named[label][0]][0] if label else words[:1]
            words = words[len(label) or 1 :]
        return tuple(result)

    def _find(self, words: Phrase) -> Iterator[Phrase]:
        at = 0
        while at < len(words):
            if label := self._opening(words[at : at + self._longest]):
                yield label
            at += len(label) or 1

    def _opening(self, words: Sequence[str]) -> Phrase:
        """The longest label that the words begin with."""
        openings = (tuple(words[:length]) for length in range(min(len(words), self._longest), 0, -1))
        return next((opening for opening in openings if opening in self._named), ())
