"""The quotations that a turn has chosen so far, and what they cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.prompt.quotes import CLOSING, OPENING, quote, write_quotes
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.scorer import Candidate

_DAY_TOKENS = 5


@dataclass(frozen=True, slots=True)
class Quoted:
    candidate: Candidate
    """The match for whose sake the passage is quoted."""
    passage: Passage
    line: str
    tokens: int


class Selection:
    def __init__(
        self,
        knowledge: Knowledge,
        count: Callable[[str], int],
        is_shown: Callable[[Passage], bool],
        quotable: Callable[[Passage], Passage | None],
    ) -> None:
        self._quotable = quotable
        self._knowledge, self._count, self._is_shown = knowledge, count, is_shown
        self._frame_tokens = count(f"{OPENING}\n{CLOSING}")
        self.quoted: list[Quoted] = []

    def is_new(self, passage: Passage) -> bool:
        """Whether the passage adds anything. A chunk does if only some of its sentences are quoted."""
        return not self._is_shown(passage) and not any(_repeats(passage, q.passage) for q in self.quoted)

    def add(
        self, candidate: Candidate, passages: Sequence[Passage], cap_tokens: int, *, dated: bool = False
    ) -> bool:
        """Takes all of the passages or none. If `dated`, their relative dates are spelled out."""
        quoted = list(self.quoted)
        for passage in filter(self.is_new, filter(None, map(self._quotable, passages))):
            if not any(_holds(each.passage, passage) for each in quoted):
                line = quote(passage, self._knowledge, resolve_dates=dated)
                quoted = [each for each in quoted if not _holds(passage, each.passage)]
                quoted.append(Quoted(candidate, passage, line, self._count(line) + 1))
        days = {each.passage.day for each in quoted}
        if self._frame_tokens + sum(each.tokens for each in quoted) + _DAY_TOKENS * len(days) > cap_tokens:
            return False
        self.quoted = quoted
        return True

    def text(self, cap_tokens: int) -> str:
        """Writes the quotations. Should their estimate have been too low, the last matches are dropped."""
        while self.quoted:
            text = write_quotes((each.passage, each.line) for each in self.quoted)
            if self._count(text) <= cap_tokens:
                return text
            self.quoted = [each for each in self.quoted if each.candidate is not self.quoted[-1].candidate]
        return ""


def _holds(passage: Passage, other: Passage) -> bool:
    return passage.session == other.session and passage.span.covers(other.span)


def _repeats(passage: Passage, other: Passage) -> bool:
    if passage.session == other.session and other.span.overlaps(passage.span):
        return other.span.covers(passage.span) or not passage.span.covers(other.span)
    return passage.speaker == other.speaker and passage.text == other.text and other.tier == passage.tier
