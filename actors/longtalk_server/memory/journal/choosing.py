"""Chooses the lines that fit a number of tokens, the worthiest first, each with all that must go with it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.lines import KEPT, Address, Line
from longtalk_server.text.terms import content_words, squeeze, width

SOON = timedelta(45)
_AHEAD, _LAPSED = 1.5, 0.4
"""What the worth of a line is multiplied by if its day is soon, and if it has lapsed."""
_AGED = 0.75
_HALF_AGED_DAYS = 90
"""With age a line's worth falls toward that share, and is halfway there after so many days."""
_USUAL_WIDTH = 100
_MISFITS = 8
"""Once this many lines in a row have not fitted, the rest are not tried."""
_DAY_TOKENS = 5
_SHARED_WORDS, _NEWEST = 0.4, 32


@dataclass
class Shortlist:
    """Grows line by line. What is `in_view` is in the prompt already."""

    knowledge: Knowledge
    cost: Callable[[Line], int]
    in_view: Callable[[Line], bool]
    offered: dict[Address, Line]
    ends_prompt: bool = False
    """If so, a change follows what it changes even if it is in view, or the old would be read last."""
    chosen: dict[Address, Line] = field(default_factory=dict)
    tokens: int = 0
    _days: set[date] = field(default_factory=set)
    _texts: set[tuple[str, str]] = field(default_factory=set)

    @property
    def lines(self) -> list[Line]:
        return sorted(self.chosen.values(), key=lambda line: line.order)

    def fill(self, ranked: Iterable[Line], cap_tokens: int) -> None:
        misfits = 0
        for line in ranked:
            if line.where in self.chosen or self.lacks(line):  # One that came as company lacks its own.
                misfits = 0 if self._add(list(self._company(line)), cap_tokens) else misfits + 1
            if misfits == _MISFITS:
                return

    def follow_up(self, shown: Iterable[Line], cap_tokens: int) -> None:
        """Adds what revises lines that the prompt shows in some other way."""
        for line in shown:
            self._add([each for each in self._later(line) if not self.in_view(each)], cap_tokens)

    def lacks(self, line: Line) -> bool:
        """Whether the line could stand in the prompt, and would add to it."""
        is_held = line.where in self.chosen or _wording(line) in self._texts or self.in_view(line)
        return not is_held and self.knowledge.lets_stand(line)

    def _company(self, line: Line) -> Iterator[Line]:
        """A "yes" needs the proposal, and that the question, which then needs nothing more."""
        needed = self._needed(line)
        if line.kind != "reply":
            needed += [asked for each in needed for asked in self._needed(each)]
        for each in (line, *needed):
            if not self.in_view(each):
                yield each
                yield from (
                    later for later in self._later(each) if self.ends_prompt or not self.in_view(later)
                )

    def _needed(self, line: Line) -> list[Line]:
        needed = (self.offered.get((line.session, span)) for span in line.needs)
        return [each for each in needed if each and self.knowledge.lets_stand(each)]

    def _later(self, line: Line) -> Iterator[Line]:
        """Yields what revises the line by a link, and the newest change that has its words."""
        for said in self.knowledge.standing_after(line):
            yield self.offered.get((said.session, said.span)) or Line.of(said)
        if line.kind in ("reply", "summary"):
            return
        words = content_words(line.text)
        shared = Counter(at for word in words for at in self._changes_by_word.get(word, ())[-_NEWEST:])
        for at in sorted(shared, reverse=True):
            change, its_words = self._changes[at]
            is_alike = shared[at] >= max(2, _SHARED_WORDS * min(len(words), len(its_words)))
            if is_alike and change.order > line.order and self.knowledge.lets_stand(change):
                yield change
                return

    @cached_property
    def _changes(self) -> list[tuple[Line, frozenset[str]]]:
        changes = sorted(
            (line for line in self.offered.values() if line.may_change), key=lambda line: line.order
        )
        return [(line, content_words(line.text)) for line in changes]

    @cached_property
    def _changes_by_word(self) -> dict[str, list[int]]:
        places = defaultdict[str, list[int]](list)
        for at, (_, words) in enumerate(self._changes):
            for word in words:
                places[word].append(at)
        return places

    def _add(self, lines: list[Line], cap_tokens: int) -> bool:
        new = {line.where: line for line in lines if line.where not in self.chosen}
        days = {line.day for line in new.values()} - self._days
        tokens = sum(map(self.cost, new.values())) + _DAY_TOKENS * len(days)
        if self.tokens + tokens > cap_tokens:
            return False
        self.chosen |= new
        self.tokens += tokens
        self._days |= days
        self._texts.update(map(_wording, new.values()))
        return True


def by_worth(lines: Iterable[Line], least: float = KEPT) -> list[Line]:
    """Ranks the lines as of the newest of them, so that the order does not move with the clock."""
    lines = list(lines)
    newest = max((line.day for line in lines), default=date.min)

    def worth(line: Line) -> float:
        if line.has_lapsed(newest):
            return min(line.worth, 1) * _LAPSED
        due = line.next_day(newest)
        return line.worth * _AHEAD if due and due - newest <= SOON else line.worth

    def rank(line: Line) -> float:
        freshness = _HALF_AGED_DAYS / (_HALF_AGED_DAYS + (newest - line.day).days)
        brevity = math.pow(2 * _USUAL_WIDTH / (_USUAL_WIDTH + width(line.text)), 0.25)
        return round(worth(line) * (_AGED + (1 - _AGED) * freshness) * brevity, 2)

    wanted = (line for line in lines if worth(line) >= least)
    return sorted(wanted, key=lambda line: (rank(line), line.order), reverse=True)


def _wording(line: Line) -> tuple[str, str]:
    """The same words on another day tell of another event, unless they state a rule or a fact."""
    return squeeze(line.speaker + line.text), "" if line.kind in ("rule", "fact") else line.day.isoformat()
