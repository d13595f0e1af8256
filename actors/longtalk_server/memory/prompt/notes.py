"""Writes the notes that follow the system prompt: what callers and the schema set, and quotations."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from longtalk_server.domain.spans import Span, Tier
from longtalk_server.memory.agent.identifiers import Identifier
from longtalk_server.memory.facts.directives import Pinned
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.pyramid import Pyramid, SummaryLine, select
from longtalk_server.memory.prompt.budget import Shares
from longtalk_server.memory.prompt.quotes import defuse, under_days
from longtalk_server.memory.prompt.thread_notes import MISFITS, ThreadNotes, wanted_threads
from longtalk_server.text.secrets import has_secret

OPENING = "[Notes from earlier in this conversation]"
CLOSING = "[End of notes]"
_SUMMARY_HEADINGS = 16
"""Tokens for the summary's heading and its first date."""


@dataclass(slots=True)
class Notes:
    slot_lines: list[str] = field(default_factory=list)
    summary_lines: list[str] = field(default_factory=list)
    id_lines: list[str] = field(default_factory=list)
    slot_sources: set[int] = field(default_factory=set)
    summary_sources: set[int] = field(default_factory=set)
    overflow: dict[str, int] = field(default_factory=dict)
    pins: set[int] = field(default_factory=set)

    @property
    def text(self) -> str:
        """What changes least comes first, so that a swap reuses as much KV as it can."""
        lines = [*self.slot_lines, *self.summary_lines, *self.id_lines]
        return "\n".join([OPENING, *lines, CLOSING]) if lines else ""


@dataclass(frozen=True, slots=True)
class NoteWriter:
    pins: Sequence[Pinned]
    ids: Sequence[Identifier]
    knowledge: Knowledge
    without: Collection[Tier]
    shares: Shares
    count: Callable[[str], int]

    def write(self, pyramid: Pyramid, in_view: Callable[[Span], bool], cap_tokens: int) -> Notes:
        """Adds pins, slots, tools' ids, the user's threads and the summary, each within its share.

        A span that is `in_view` is already in the window or the tail, and is not repeated.
        """
        notes, shares, count = Notes(), self.shares, self.count
        room = cap_tokens - count(f"{OPENING}\n{CLOSING}")
        noting = "slots" not in self.without
        slots = [fact for fact in self.knowledge.ledger.current() if noting and self._is_set(fact, in_view)]
        threads = ThreadNotes(wanted_threads(self.knowledge, in_view), count) if noting else None

        rules = shares.rules
        groups: list[tuple[str, str, Sequence[Pinned | Fact]]] = [
            ("pins", "Pinned:", self.pins[::-1]),
            ("slots", "Set values:", slots),
        ]
        for name, heading, entries in groups:
            # Pins may not take all the room from the slots.
            cap = rules - shares.rules // 4 * (name == "pins" and bool(slots))
            spent = self._add_list(notes, name, heading, entries, min(cap, room))
            rules, room = rules - spent, room - spent
        unseen = [each for each in self.ids if noting and not any(map(in_view, each.spans))]
        unseen = [each for each in unseen if not has_secret(f"{each.label}: {each.text}")]
        room -= _add_identifiers(notes, unseen, min(shares.identifiers, room), count)

        def summary(cap: int) -> list[SummaryLine]:
            def wanted(line: SummaryLine) -> bool:
                repeated = line.span and (in_view(line.span) or (threads and threads.holds(line.span)))
                return not repeated and self._still_holds(line)

            return [] if "summary" in self.without else select(pyramid, cap - _SUMMARY_HEADINGS, wanted)

        # Threads and the summary each take what the other leaves of their shares.
        room = min(room, rules + shares.values + shares.summary)
        if threads:
            wanted_tokens = sum(line.tokens for line in summary(min(shares.summary, room // 4)))
            room -= threads.choose(room - wanted_tokens - _SUMMARY_HEADINGS * bool(wanted_tokens))
            notes.slot_lines += threads.lines
            notes.slot_sources |= threads.sources
            notes.overflow |= threads.overflow
        lines = summary(min(room, 2 * shares.summary))
        while lines and count("\n".join(written := _summary_lines(lines))) >= room:
            lines.remove(min(lines, key=lambda line: line.salience))
        notes.summary_lines = written if lines else []
        notes.summary_sources = {seq for line in lines for seq in line.sources}
        return notes

    def _is_set(self, fact: Fact, in_view: Callable[[Span], bool]) -> bool:
        if not (fact.is_slot and fact.value) or (
            fact.sources and not self.knowledge.threads.may_stand_at(fact.span)
        ):
            return False
        return len(fact.sources) != 1 or not in_view(fact.span)

    def _still_holds(self, line: SummaryLine) -> bool:
        """A model's line is taken to tell of all that its sources say."""
        spans = [line.span] if line.span else [Span(seq, 0, sys.maxsize) for seq in line.sources]
        may_stand = all(map(self.knowledge.threads.may_stand_at, spans)) and not has_secret(line.text)
        return may_stand and not any(map(self.knowledge.is_outdated, spans))

    def _add_list(
        self, notes: Notes, name: str, heading: str, entries: Sequence[Pinned | Fact], cap_tokens: int
    ) -> int:
        """Adds as many entries as fit, which come newest first. Returns the tokens spent."""
        lines: list[str] = []
        spent, misfits = self.count(heading) + 1, 0
        for entry in entries:
            line = _bullet(entry, max_chars=2 * self.shares.rules)
            if spent + (cost := self.count(line) + 1) <= cap_tokens:
                lines.append(line)
                spent, misfits = spent + cost, 0
                notes.slot_sources.update(_sources(entry))
                if isinstance(entry, Pinned):
                    notes.pins.add(entry.seq)
            elif (misfits := misfits + 1) == MISFITS:
                break
        if len(lines) < len(entries):
            notes.overflow[name] = len(entries) - len(lines)
        notes.slot_lines += [heading, *reversed(lines)] if lines else []
        return spent if lines else 0


def _summary_lines(lines: Sequence[SummaryLine]) -> list[str]:
    return ["Summary:", *under_days((line.day, f"- {line.speaker}: {line.text}") for line in lines)]


def _add_identifiers(
    notes: Notes, ids: Sequence[Identifier], cap_tokens: int, count: Callable[[str], int]
) -> int:
    """Returns the tokens spent."""
    heading, by_label = "Ids seen:", dict[str, list[str]]()
    spent = count(heading) + 1
    for each in ids:
        label = each.label or "other"
        cost = count(f", {each.text}") + (0 if label in by_label else count(f"- {label}") + 1)
        if spent + cost <= cap_tokens:
            spent += cost
            by_label.setdefault(label, []).append(each.text)
            notes.slot_sources.add(each.spans[0].seq)
    if not by_label:
        return 0
    notes.id_lines += [heading, *(f"- {label}: {', '.join(texts)}" for label, texts in by_label.items())]
    return spent


def _sources(entry: Pinned | Fact) -> tuple[int, ...]:
    if isinstance(entry, Fact):
        return entry.sources
    return () if entry.message is None else (entry.message,)


def _bullet(entry: Pinned | Fact, max_chars: int) -> str:
    if isinstance(entry, Fact):
        by = "" if entry.speaker in ("user", "caller") else f" ({entry.speaker})"
        return defuse(f"- {entry.text}{by}")
    return defuse(f"- {entry.text}" if len(entry.text) <= max_chars else f"- {entry.text[:max_chars]} […]")
