"""A line of the journal: one quotation, with what it is worth and how long it holds."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal, Self

from longtalk_server.domain.readings import CHANGES, LASTING, STANDING, WEIGHTY, Act, Statement
from longtalk_server.domain.spans import NOTES, Span, Tier
from longtalk_server.text.ahead import anniversary, periods_ahead

LineKind = Literal["rule", "fact", "value", "work", "remark", "reply", "summary"]
"""The first three say what holds. A summary is in a model's words, and no quotation."""
Address = tuple[str, Span]
"""A session's id, which is empty for the session at hand, and a place in it."""

KEPT = 0.3
"""A line needs this worth to stand in a prompt's head. One that plainly tells of the user has about 1."""
HARM = 2.0
"""The worth of what touches health, safety or money, and of what a caller asked to have remembered."""
PASSING = timedelta(14)
"""How long a passing state holds, if the user gave it no end."""
MAX_LINE_CHARS = 600

_ASSERTS: dict[Act, float] = {"paste": 0, "ask": 0.3, "guess": 0.4, "task": 0.45, "chat": 0.5, "offer": 0.5}
"""How far a sentence of each act asserts anything. Lasting acts go by their confidence."""
_OTHER_ACTS = 0.6
_OF_NOBODY = 0.75
_CERTAIN = 0.9
_OUTLIVES = 1.2
"""A rule or a fact outlives the work at hand, and a change must outlive what it changes."""
_FOR_ONE_JOB = 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Line:
    span: Span
    text: str
    speaker: str
    when: datetime
    kind: LineKind
    worth: float
    session: str = ""
    needs: tuple[Span, ...] = ()
    """The lines without which it makes no sense, such as the proposal that it accepts."""
    until: date | None = None
    """The last day on which it holds."""
    due: date | None = None
    """The day that it looks ahead to, if that is certain."""
    may_change: bool = False
    """Whether it could revise or end an earlier line, though no link says so."""
    is_yearly: bool = False
    is_fiction: bool = False
    cites: tuple[int, ...] = ()
    """The messages that a summary rests on."""

    @classmethod
    def of(cls, said: Statement, *, has_zone: bool = False) -> Self:
        until, due = _days(said, has_zone=has_zone)
        return cls(
            span=said.span,
            text=said.text if len(said.text) <= MAX_LINE_CHARS else f"{said.text[:MAX_LINE_CHARS]} […]",
            speaker=said.speaker,
            when=said.when,
            kind=_kind(said),
            worth=round(worth_of(said), 2),
            session=said.session,
            until=until,
            due=due,
            may_change=said.act in (*CHANGES, "result", "past", "refuse"),
            is_yearly=said.term == "yearly" and due is not None,
            is_fiction=said.realm == "fiction",
        )

    @property
    def where(self) -> Address:
        return self.session, self.span

    @property
    def sources(self) -> tuple[int, ...]:
        return self.cites or (self.span.seq,)

    @property
    def tier(self) -> Tier:
        """The name under which the API counts it."""
        return "slots" if self.kind in ("rule", "fact", "value") else "summary"

    @property
    def day(self) -> date:
        return self.when.date()

    @property
    def order(self) -> tuple[datetime, str, Span]:
        return self.when, self.session, self.span

    def next_day(self, today: date) -> date | None:
        """Returns the day on which it next falls due, if it still does."""
        if self.due and self.is_yearly:
            return anniversary(self.due, today)
        return self.due if self.due and self.due >= today else None

    def has_lapsed(self, today: date) -> bool:
        return self.until is not None and self.until < today


def worth_of(said: Statement) -> float:
    """The harm of leaving the sentence out. A request to forget that no hide has settled stands too."""
    if said.session == NOTES or said.surely("forget"):
        return HARM
    tells = _tells(said)
    if said.surely(*STANDING) and said.importance >= WEIGHTY and tells >= 0.3:
        return HARM * said.confidence * said.importance / WEIGHTY
    if said.act in LASTING | CHANGES:
        asserts = _OTHER_ACTS + (1 - _OTHER_ACTS) * said.confidence
    else:
        asserts = _ASSERTS.get(said.act, _OTHER_ACTS) * (1 if said.about else _OF_NOBODY)
    worth = asserts * tells**2 * (said.importance + 2) / 4
    if said.term == "job":
        return worth * _FOR_ONE_JOB
    return worth * _OUTLIVES if said.surely("rule", "fact", *CHANGES) else worth


def _tells(said: Statement) -> float:
    """Where the reader is certain that a sentence lasts, the appraiser alone cannot keep it out."""
    if said.realm == "fiction":
        return 1
    if said.surely("rule"):
        return max(said.tells, 0.9)
    return max(said.tells, 0.6) if said.lasts and said.confidence >= _CERTAIN else said.tells


def _kind(said: Statement) -> LineKind:
    if said.surely("rule") and said.term != "job":
        return "rule"
    if said.surely("fact", "revise", "forget"):
        return "fact"
    if said.surely("value", "agree") or said.leans:
        return "value"
    return "work" if said.act in LASTING else "remark"


def _days(said: Statement, *, has_zone: bool) -> tuple[date | None, date | None]:
    """Returns the last day on which the sentence holds, and the day that it looks ahead to."""
    day = said.when.date()

    def last_ahead(today: date) -> tuple[date, date] | None:
        periods = periods_ahead(said.text, today, looks_ahead=said.term in ("passing", "yearly"))
        return max(((each.last, each.first) for each in periods), default=None)

    if not (said.term in ("passing", "yearly") or said.lasts):
        return None, None
    ahead = last_ahead(day)
    # Without a zone the day of writing may be off by one, so only what does not depend on it is certain.
    is_certain = ahead and (has_zone or last_ahead(day - timedelta(1)) == ahead)
    due = ahead[1] if ahead and is_certain and ahead[0] == ahead[1] > day else None
    if said.term != "passing":
        return None, due
    if not ahead:
        return day + PASSING, None
    return ahead[0] + timedelta(0 if has_zone else 1), due
