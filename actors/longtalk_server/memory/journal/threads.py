"""Joins the user's sentences into threads: a sentence, with the later ones that revise, end or repeat it.

A thread travels whole. The chat model settles any conflict inside it, so a doubtful link costs only a
few tokens. A thread is closed only when both the link and the act are sure.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from longtalk_server.domain.readings import CHANGES, STANDING, SURE, Reading, Statement
from longtalk_server.domain.spans import NOTES, Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.facts.values import stated_values
from longtalk_server.memory.journal.linking import Linker, subjects
from longtalk_server.text.clauses import clauses
from longtalk_server.text.concepts import Concepts
from longtalk_server.text.terms import content_words, squeeze

LINKED = 0.3
"""The probability from which a change joins a thread. Any other sentence needs SURE."""
CERTAIN_LINK = 0.8
QUOTED_CHANGES = 3
"""A long thread is quoted by its first sentence and this many of its last."""
MAX_OFFERS = 2
"""A "yes" to more proposals than this picks none of them."""
MAX_STATEMENTS = 30_000
WORK_AT_HAND = 0.8
"""The worth of a value or decision beside an equally important rule or fact, which outlives the task."""


@dataclass(frozen=True, slots=True)
class Member:
    statement: Statement
    link: float
    """The probability that the sentence bears on those before it in its thread."""
    values: tuple[Fact, ...]

    @property
    def closes(self) -> bool:
        return self.statement.surely("end") and self.link >= SURE

    def bears_on(self, earlier: str) -> bool:
        """Whether its link to those words is beyond doubt. One short of certain needs a word in common."""
        is_near = content_words(earlier) & content_words(self.statement.text)
        return self.link >= (SURE if is_near else CERTAIN_LINK)


@dataclass(slots=True, eq=False)
class Thread:
    joined: list[Member] = field(default_factory=list)
    """The members in the order of the log."""

    @property
    def members(self) -> list[Member]:
        """The members by the time that they claim, and then by the log."""
        return sorted(self.joined, key=lambda member: member.statement.when)

    @property
    def quoted(self) -> list[Statement]:
        """The sentences that tell the thread's story. One that was said again is kept only the last time."""
        if len(self.joined) == 1:
            return [self.joined[0].statement]
        said = [member.statement for member in self.members]
        latest = {squeeze(statement.text): statement for statement in said}
        first, *rest = (statement for statement in said if latest[squeeze(statement.text)] is statement)
        return [first, *rest[-QUOTED_CHANGES:]]

    @property
    def current(self) -> list[Statement]:
        """The sentences that a note quotes. What a caller's note has corrected is wrong, and is left out.

        A sentence of several claims stays, since the correction may be of only one.
        """
        said = self.unguarded
        corrected = max((at for at, each in enumerate(said) if each.session == NOTES), default=0)
        return [each for at, each in enumerate(said) if at >= corrected or is_compound(each)]

    @property
    def unguarded(self) -> list[Statement]:
        """The quoted sentences that are no secret, nor the new value of one, and not off the record."""
        said, after_secret = list[Statement](), False
        for each in self.quoted:
            if each.realm in ("", "fiction") and not (after_secret and each.act in CHANGES):
                said.append(each)
            after_secret = after_secret or each.realm == "secret"
        return said

    @property
    def is_ended(self) -> bool:
        """A withdrawal may touch one claim of several, a doubtful member alone, or a change to a fact."""
        *earlier, last = self.members
        went_and_came = len(earlier) > 1 and earlier[0].statement.act == "fact"
        is_loose = any(each.link < SURE for each in earlier[1:])
        is_partial = went_and_came or is_loose or any(is_compound(each.statement) for each in earlier)
        return last.closes and not is_partial

    @property
    def worth(self) -> float:
        """The harm of forgetting the thread, times the confidence that it lasts. It is 0 for no note.

        A request to forget that no hide has settled stands too, so that the model can honour it.
        """
        said = [member.statement for member in self.joined]
        accepted = not said[0].by_user and said[0].act == "offer"
        standing = [
            each for each in said if each.surely(*STANDING, "forget") or (accepted and each.act == "agree")
        ]
        if not standing or self.is_ended:
            return 0
        weight = 1 if any(each.act in ("rule", "fact") for each in said) else WORK_AT_HAND
        return weight * max(each.importance * each.confidence for each in standing)

    def values_of(self, statement: Statement) -> tuple[Fact, ...]:
        """Returns the values that the sentence names. "Make it 8" names those of the sentence before."""
        values: tuple[Fact, ...] = ()
        for member in self.joined:
            values = member.values or (values if member.statement.act == "revise" else ())
            if member.statement is statement:
                break
        return values

    def after(self, statement: Statement) -> list[Statement]:
        """Returns the sentences that must go wherever this one goes."""
        if len(self.joined) == 1:
            return []
        said = [member.statement for member in self.members]
        later, text = said[said.index(statement) + 1 :], squeeze(statement.text)
        return [each for each in self.quoted if each in later and squeeze(each.text) != text]

    def threshold(self, statement: Statement, values: Sequence[Fact]) -> float:
        """The probability from which the sentence joins. It is lower for a change, or for the same name."""
        named = {value.attribute.casefold() for member in self._ends for value in member.values}
        renames = any(value.attribute.casefold() in named for value in values)
        return LINKED if statement.act in CHANGES or renames else SURE

    def admits(self, statement: Statement, values: Sequence[Fact]) -> bool:
        """Whether the sentence is about no other thing of the kind, and pushes no claim out of view."""
        held = {pair for each in self._ends for pair in subjects(each.statement, each.values)}
        own = subjects(statement, values)
        if (dict(own).keys() & dict(held).keys()) - dict(own & held).keys():
            return False
        said = {squeeze(each.statement.text) for each in self._ends} | {squeeze(statement.text)}
        return self.threshold(statement, values) == LINKED or len(said) <= 1 + QUOTED_CHANGES

    @property
    def _ends(self) -> list[Member]:
        return [*self.joined[:1], *self.joined[-2 * QUOTED_CHANGES :]]


class Links:
    """Finds the thread that a sentence joins, within a session or across them."""

    def __init__(self) -> None:
        self.placed: list[tuple[Statement, Thread]] = []
        self._linker = Linker()

    def add(self, member: Member, thread: Thread) -> None:
        self.placed.append((member.statement, thread))
        self._linker.add(member.statement, member.values)

    def truncate(self, count: int) -> None:
        del self.placed[count:]
        self._linker.truncate(count)

    def find(
        self, statement: Statement, values: Sequence[Fact], is_open: Callable[[int], bool] = lambda _: True
    ) -> tuple[int, float] | None:
        """Returns the place of the open sentence that this one bears on, and the probability of that."""
        if statement.is_aside and (echoed := self._linker.echoed(statement)) is not None:
            return echoed, LINKED
        if not statement.by_user or not (statement.act in CHANGES or statement.lasts):
            return None
        chances, likeliest = defaultdict[Thread, float](float), dict[Thread, int]()
        for at, chance in sorted(self._linker.chances(statement, values).items(), key=lambda pair: pair[1]):
            earlier, thread = self.placed[at]
            is_named = (earlier.session, earlier.span.seq) == (statement.session, statement.changes)
            if is_open(at):
                chances[thread] += chance + (SURE if is_named else 0)
                likeliest[thread] = at
        for thread, chance in sorted(chances.items(), key=lambda pair: -pair[1]):
            if chance >= thread.threshold(statement, values) and thread.admits(statement, values):
                return likeliest[thread], round(min(chance, 1), 3)
        return None


class Threads:
    """Every sentence that was read belongs to one thread, and most are alone in theirs."""

    def __init__(self, concepts: Concepts) -> None:
        self._concepts = concepts
        self.vectors: dict[Span, Vectors] = {}
        """The embeddings of the sentences that last, as far as they have arrived."""
        self._clear()

    def _clear(self) -> None:
        self.readings: dict[int, Reading] = {}
        self._links = Links()
        self._placed = self._links.placed
        self._worth: dict[Thread, float] = {}

    @property
    def through(self) -> int:
        """The seq of the newest message that has been read."""
        return next(reversed(self.readings), -1)

    @property
    def in_scene(self) -> bool:
        """Whether a role-play is under way."""
        return bool(self.readings) and self.readings[self.through].in_scene

    def may_stand(self, statement: Statement) -> bool:
        """Whether a prompt's head may quote it. Fiction stands only for as long as the scene lasts."""
        return not statement.realm or (statement.realm == "fiction" and self.in_scene)

    def may_stand_at(self, span: Span) -> bool:
        return all(self.may_stand(statement) for statement, _ in self.within(span))

    def read(self, readings: Iterable[Reading]) -> None:
        """Takes in readings in any order. One that is already here changes nothing."""
        new = {reading.seq: reading for reading in readings if self.readings.get(reading.seq) != reading}
        if new and (first := min(new)) <= self.through:
            new = {seq: reading for seq, reading in self.readings.items() if seq > first} | new
            self.rewind(first - 1)
        added = [new[seq] for seq in sorted(new)]
        if len(self._placed) + sum(len(each.statements) for each in added) > MAX_STATEMENTS:
            # Linking is the slow part, so what would be dropped is never linked.
            added = _thinned([*self.readings.values(), *added])
            kept = {each.seq for each in added}
            self.vectors = {span: vector for span, vector in self.vectors.items() if span.seq in kept}
            self._clear()
        for reading in added:
            self._add(reading)

    def rewind(self, seq: int) -> None:
        """Drops what was read after `seq`."""
        self.readings = {read: reading for read, reading in self.readings.items() if read <= seq}
        kept = self._place(seq + 1)
        for _, thread in self._placed[kept:]:
            thread.joined.pop()
            self._weigh(thread)
        self._links.truncate(kept)

    def add_vectors(self, spans: Sequence[Span], vectors: Vectors) -> None:
        for span, vector in zip(spans, vectors, strict=True):
            if any(statement.span == span and statement.lasts for statement, _ in self.within(span)):
                self.vectors[span] = vector.copy()

    def standing(self) -> list[tuple[Thread, float]]:
        """Returns the threads that can be notes, each with its worth: the highest first, then the newest."""
        return sorted(
            self._worth.items(), key=lambda pair: (pair[1], pair[0].joined[-1].statement.span), reverse=True
        )

    def all(self) -> list[Thread]:
        return list(dict.fromkeys(thread for _, thread in self._placed))

    def revised(self) -> list[Thread]:
        """Returns the threads of more than one sentence, ended ones too."""
        return [thread for thread in self.all() if len(thread.joined) > 1]

    def within(self, span: Span) -> Iterator[tuple[Statement, Thread]]:
        """Yields the sentences that overlap the span, each with its thread."""
        in_message = self._placed[self._place(span.seq) : self._place(span.seq + 1)]
        return (pair for pair in in_message if pair[0].span.overlaps(span))

    def between(self, after: int, through: int) -> Iterator[Statement]:
        return (each for each, _ in self._placed[self._place(after + 1) : self._place(through + 1)])

    def revising(self, span: Span) -> list[Statement]:
        """Returns the sentences elsewhere that revise or end any in the span."""
        later = (each for said, thread in self.within(span) if said.by_user for each in thread.after(said))
        return [each for each in dict.fromkeys(later) if not span.covers(each.span)]

    def _place(self, seq: int) -> int:
        return bisect_left(self._placed, seq, key=lambda pair: pair[0].span.seq)

    def _add(self, reading: Reading) -> None:
        self.readings[reading.seq] = reading
        parent = reading.parent
        before = [] if parent is None else self._placed[self._place(parent) : self._place(parent + 1)]
        offers = [
            thread for statement, thread in before if statement.act == "offer" and not statement.by_user
        ]
        accepted = offers[-1] if reading.agrees and 0 < len(offers) <= MAX_OFFERS else None
        for statement in reading.statements:
            values = stated_values(statement, self._concepts)
            if accepted and statement.surely("agree"):
                thread, link, accepted = accepted, statement.confidence, None
            elif found := self._links.find(statement, values):
                thread, link = self._placed[found[0]][1], found[1]
            else:
                thread, link = Thread(), 0
            thread.joined.append(Member(statement, link, values))
            self._links.add(thread.joined[-1], thread)
            self._weigh(thread)

    def _weigh(self, thread: Thread) -> None:
        self._worth.pop(thread, None)
        if thread.joined and (worth := round(thread.worth, 1)):
            self._worth[thread] = worth


def _thinned(readings: Sequence[Reading]) -> list[Reading]:
    """Keeps the newest sentences up to half the limit, and a quarter of older ones that last."""
    cut = [each.seq for each in readings for _ in each.statements][-MAX_STATEMENTS // 2]
    older, room = [each for each in readings if each.seq < cut and each.lasts], MAX_STATEMENTS // 4
    kept = [each for each in reversed(older) if (room := room - len(each.statements)) >= 0]
    return [*reversed(kept), *(each for each in readings if each.seq >= cut)]


def is_compound(statement: Statement) -> bool:
    return len(clauses(statement.text)) > 1
