"""Finds the fact that a passing remark comes back to, as "I'm vegetarian again" does to "I'm vegetarian".

The reader takes many such remarks for small talk. Quoting one after its fact costs a few tokens, whereas
leaving it out may leave the opposite of the truth in every prompt.
"""

from collections import defaultdict
from typing import Generic, TypeVar

from longtalk_server.domain.readings import Statement
from longtalk_server.memory.journal.linking import may_link
from longtalk_server.text.terms import content_words

T = TypeVar("T")

SHARED = 0.45
"""The share of the two sentences' words that both must hold."""
MOST_WORDS = 8
_NEWEST = 16


class Returns(Generic[T]):
    """Holds facts of the user, each with whatever its caller knows it by."""

    def __init__(self) -> None:
        self._by_word = defaultdict[str, list[tuple[Statement, frozenset[str], T]]](list)

    def add(self, said: Statement, name: T) -> None:
        if said.by_user and said.surely("fact", "revise", "end") and not said.realm:
            for word in (words := content_words(said.text)):
                self._by_word[word].append((said, words, name))

    def find(self, aside: Statement) -> T | None:
        """Returns the fact that is worded most like the remark, and of those the newest."""
        if not self._by_word or len(own := content_words(aside.text)) > MOST_WORDS:
            return None
        held = (each for word in sorted(own) for each in self._by_word.get(word, ())[-_NEWEST:])
        alike = (
            (2 * len(own & words) / (len(own) + len(words)), said.when, name)
            for said, words, name in held
            if may_link(aside, said)
        )
        share, _, name = max(alike, key=lambda row: row[:2], default=(0, None, None))
        return name if share >= SHARED else None

    def drop_after(self, seq: int) -> None:
        for held in self._by_word.values():
            while held and held[-1][0].span.seq > seq:
                held.pop()
