"""Chooses the threads that the notes quote, by the harm of forgetting them, and writes each one whole."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from longtalk_server.domain.readings import STANDING, Act, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.threads import Thread, is_compound
from longtalk_server.memory.prompt.quotes import day_heading, under_days
from longtalk_server.text.sentences import is_question
from longtalk_server.text.terms import squeeze

HEADING = "The user said:"
MISFITS = 8
"""Once this many lines in a row have not fitted, the rest are not tried."""
CLEAR: dict[Act, float] = {"rule": 0.7, "value": 0.7, "fact": 0.8}
"""The confidence that a note needs. The reader most often takes a passing remark for a fact."""
CLEAR_QUESTION = 0.9
"""The same for a sentence that also asks something, which seldom reads well alone."""
WEIGHTY = 2.4
"""A sentence of this importance does not wait to be recalled."""
MAX_LINE_CHARS = 600
_FIRST_DAY_TOKENS = 12
_DAY_TOKENS = 6


class ThreadNotes:
    def __init__(self, wanted: Iterable[list[Statement]], count: Callable[[str], int]) -> None:
        """`wanted` has the sentences of each thread that could be a note, the worthiest first."""
        self._wanted, self._count = wanted, count
        self.chosen: list[list[Statement]] = []
        self.overflow = Counter[str]()
        """How many constraints, and how many other values, found no room."""

    @property
    def lines(self) -> list[str]:
        chosen = sorted(self.chosen, key=lambda said: (said[0].when, said[0].span))
        runs = chosen[:1]
        for before, said in pairwise(chosen):
            if len(before) == len(said) == 1 and _adjoin(before[0], said[0]):
                runs[-1] = runs[-1] + said
            else:
                runs.append(said)
        return [HEADING, *under_days((run[0].when.date(), bullet(run)) for run in runs)] if runs else []

    @property
    def sources(self) -> set[int]:
        return {statement.span.seq for said in self.chosen for statement in said}

    def holds(self, span: Span) -> bool:
        return any(statement.span.overlaps(span) for said in self.chosen for statement in said)

    def choose(self, cap_tokens: int) -> int:
        """Takes the threads that fit, and returns the tokens spent."""
        spent, misfits = self._count(HEADING) + _FIRST_DAY_TOKENS - _DAY_TOKENS, 0
        days, texts = set(), set()
        for said in self._wanted:
            if misfits < MISFITS:
                line, day = bullet(said), said[0].when.date()
                if squeeze(line) in texts:
                    continue
                cost = self._count(line) + 1 + _DAY_TOKENS * (day not in days)
                if spent + cost <= cap_tokens:
                    self.chosen.append(said)
                    days.add(day)
                    texts.add(squeeze(line))
                    spent, misfits = spent + cost, 0
                    continue
            misfits += 1
            self.overflow["constraints" if said[0].act == "rule" else "values"] += 1
        return spent if self.chosen else 0


def wanted_threads(knowledge: Knowledge, in_view: Callable[[Span], bool]) -> Iterator[list[Statement]]:
    """Yields first the revisions that the window's sentences need, and then threads by their worth."""
    owed: list[Thread] = [
        thread
        for thread in knowledge.threads.revised()
        if any(in_view(a.span) and not in_view(b.span) for a, b in pairwise(thread.quoted))
    ]
    standing = (thread for thread, _ in knowledge.threads.standing() if is_clear(thread))
    for thread in dict.fromkeys((*owed, *standing)):
        said = list(filter(knowledge.threads.may_stand, thread.unguarded))
        is_replaced = bool(said and knowledge.superseding(said[-1].span)) and not is_compound(said[-1])
        if not all(in_view(each.span) for each in said) and not is_replaced:
            yield said


def is_clear(thread: Thread) -> bool:
    """Whether the thread may stand in every prompt. A doubtful one waits for a message that bears on it."""
    return any(_is_clear(member.statement) for member in thread.joined)


def _is_clear(said: Statement) -> bool:
    if said.surely("revise", "agree", "forget") or (said.surely(*STANDING) and said.importance >= WEIGHTY):
        return True
    return said.act in CLEAR and said.confidence >= (
        CLEAR_QUESTION if is_question(said.text) else CLEAR[said.act]
    )


def _adjoin(one: Statement, other: Statement) -> bool:
    in_one_message = (one.session, one.span.seq) == (other.session, other.span.seq)
    return in_one_message and 0 <= other.span.start - one.span.end <= 1


def bullet(said: Sequence[Statement]) -> str:
    """Writes a thread as one bullet, which names the speaker and the day only where they change."""
    first = said[0]
    line = "- " + ("" if first.speaker == "user" else f"{first.speaker}: ") + _clipped(first.text)
    for before, each in pairwise(said):
        if _adjoin(before, each):
            line += f" {_clipped(each.text)}"
            continue
        day, earlier = each.when.date(), before.when.date()
        marks = [
            "later",
            day_heading(day, earlier) * (day != earlier),
            each.speaker * (each.speaker != before.speaker),
        ]
        line += f"\n  {', '.join(filter(None, marks))}: {_clipped(each.text)}"
    return line


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_LINE_CHARS else f"{text[:MAX_LINE_CHARS]} […]"
