"""Writes the journal for a prompt's head, and tells when a session needs a new edition of its user's.

Lines stand in the order in which they were said, so a correction follows what it corrects. Those whose marks
move with the calendar come last, so that a new day changes only the end of the text, and little of its KV.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, lru_cache
from itertools import pairwise

from longtalk_server.memory.facts.ledger import Ledger
from longtalk_server.memory.journal.choosing import Shortlist, by_worth
from longtalk_server.memory.journal.journal import UserJournal
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.lines import HARM, Line
from longtalk_server.memory.journal.threads import Threads
from longtalk_server.memory.prompt.quotes import day_heading, defuse, under_days
from longtalk_server.memory.prompt.snapshot import Edition
from longtalk_server.text.concepts import Concepts

OPENING = "[Notes from other conversations with this user]"
CLOSING = "[End of notes]"
HEADING = "The user said:"
PENDING = "For now, or still to come:"

FIRM = 0.5
"""From this worth a line is news to a session that lacks it, and its loss outdates an edition."""
_NEWS_SHARE, _ENDING_SHARE = 4, 6
"""News may take one part in so many of an edition's tokens, and so may the end of the last session."""
_MOST_NEWS_TOKENS = 400
_DATE_TOKENS = 6

Count = Callable[[str], int]


@dataclass(frozen=True)
class Editor:
    """Chooses and writes lines for one day."""

    knowledge: Knowledge
    count: Count
    today: date

    def choice(self, offered: Iterable[Line], in_view: Callable[[Line], bool] = lambda _: False) -> Shortlist:
        """A line's cost does not depend on the day, so neither does the choice."""

        def cost(line: Line) -> int:
            text = self._marked(line, date.min if line.due else date.max)
            return self.count(_bullet(line, text)) + 1 + (_DATE_TOKENS if line.due or line.until else 0)

        return Shortlist(self.knowledge, cost, in_view, {line.where: line for line in offered})

    def write(self, lines: Sequence[Line], newest: date) -> list[str]:
        """Returns the text's lines. `newest` is the day of the last thing that the user said."""
        pending = [
            line for line in lines if _is_pending(line, newest) and not self.knowledge.standing_after(line)
        ]
        moved = {line.where for line in pending}
        settled = replace(self, today=max(self.today, newest))  # A request may be dated before that day.
        written = list(settled.dated([line for line in lines if line.where not in moved]))
        return [
            *([HEADING, *written] if written else []),
            *([PENDING, *self._pending(pending)] if pending else []),
        ]

    def dated(self, lines: Sequence[Line]) -> Iterator[str]:
        """Sentences that stood side by side in a message share a line, unless one of them has a mark."""
        runs = [[line] for line in lines[:1]]
        for before, line in pairwise(lines):
            if _adjoin(before, line):
                runs[-1].append(line)
            else:
                runs.append([line])
        texts = (" ".join(self._marked(line, self.today) for line in run) for run in runs)
        return under_days((run[0].day, _bullet(run[0], text)) for run, text in zip(runs, texts, strict=True))

    def expiry(self, lines: Iterable[Line]) -> date | None:
        """Returns the last day on which the lines' marks are right."""
        days = (
            day
            for line in lines
            for day in (line.until, line.next_day(self.today) if line.is_yearly else None)
        )
        return min((day for day in days if day and day >= self.today), default=None)

    def _pending(self, lines: Sequence[Line]) -> Iterator[str]:
        for line in lines:
            yield defuse(_bullet(line, f"{day_heading(line.day, None)}: {self._marked(line, self.today)}"))

    def _marked(self, line: Line, today: date) -> str:
        if line.has_lapsed(today):
            return f"{line.text} (lapsed)"
        if line.is_yearly:
            return f"{line.text} (next on {line.next_day(self.today)})"
        return f"{line.text} (= {line.due})" if line.due else line.text


@dataclass(frozen=True)
class EditionWriter:
    """What one revision of the user's journal gives a session."""

    journal: UserJournal
    concepts: Concepts
    count: Count

    def edition(self, cap_tokens: int, today: date) -> Edition:
        """Returns the same text for every session of the user that has told nothing yet."""
        return self._drafts(cap_tokens, today)[0]

    def renewed(self, held: Edition, cap_tokens: int, today: date) -> tuple[Edition, list[Line]]:
        """Returns the edition that is `held` with the news that it lacks, or else a new one.

        A new one costs a prefill of the whole prompt, so it waits for the next swap if it can.
        """
        is_current = held.tokens <= cap_tokens and today <= (held.expires or date.max)
        if is_current and held.revision == self.journal.revision:
            return held, []
        wanted, lines = self._drafts(cap_tokens, today)
        if is_current and held.text == wanted.text:
            return held, []
        if not (is_current and held.text and self._standing.issuperset(held.firm)):
            return wanted, []
        quoted = set(held.quoted)
        fresh = [line for line in lines if line.where not in quoted]
        needed = {(line.session, span) for line in fresh if line.worth >= FIRM for span in line.needs}
        news = [line for line in fresh if line.worth >= FIRM or line.where in needed or line.kind == "fact"]
        most = min(cap_tokens // _NEWS_SHARE, _MOST_NEWS_TOKENS)
        return (held, news) if sum(self.count(line.text) for line in news) <= most else (wanted, [])

    @cached_property
    def knowledge(self) -> Knowledge:
        return Knowledge(Ledger(), Threads(self.concepts), self.journal.profile)

    @cached_property
    def _standing(self) -> set[object]:
        return {line.where for line in self.journal.lines if self.knowledge.lets_stand(line)}

    @cached_property
    def _drafts(self) -> Callable[[int, date], tuple[Edition, list[Line]]]:
        return lru_cache(maxsize=8)(self._draft)  # Each set of instructions may bring another cap.

    def _draft(self, cap_tokens: int, today: date) -> tuple[Edition, list[Line]]:
        journal, editor = self.journal, Editor(self.knowledge, self.count, today)
        ranked, choice = by_worth(journal.lines), editor.choice(journal.lines)
        room = cap_tokens - self.count(f"{OPENING}\n{HEADING}\n{PENDING}\n{CLOSING}\n{today}")
        choice.fill((line for line in ranked if line.worth > HARM * 0.75), room)
        choice.fill(journal.ending, min(room, choice.tokens + cap_tokens // _ENDING_SHARE))
        choice.fill(ranked, room)
        if not (lines := choice.lines):
            return Edition(revision=journal.revision), []
        newest = max(line.day for line in (*journal.lines, *lines))
        text = "\n".join([OPENING, *editor.write(lines, newest), CLOSING])
        if (
            tokens := self.count(text)
        ) > cap_tokens:  # Each year's first heading costs more than was counted.
            return self._draft(2 * cap_tokens - tokens, today)
        edition = Edition(
            text=text,
            sessions=tuple(sorted({line.session for line in lines} - {""})),
            tokens=tokens,
            quoted=tuple(line.where for line in lines),
            firm=tuple(line.where for line in lines if line.worth >= FIRM and line.where in choice.offered),
            revision=journal.revision,
            expires=editor.expiry(lines),
        )
        return edition, lines


def _is_pending(line: Line, newest: date) -> bool:
    return bool(line.next_day(newest) or (line.until and not line.has_lapsed(newest)))


def _adjoin(one: Line, other: Line) -> bool:
    in_one_message = (one.session, one.span.seq) == (other.session, other.span.seq)
    is_plain = not any(line.until or line.due or line.kind == "summary" for line in (one, other))
    return in_one_message and is_plain and 0 <= other.span.start - one.span.end <= 2


def _bullet(line: Line, text: str) -> str:
    if line.kind == "summary":
        return f"- In short: {text}"
    if line.kind == "reply":
        return f"  ({line.speaker}: {text})"
    return f"- {text}" if line.speaker == "user" else f"- {line.speaker}: {text}"
