"""Writes the slots and the summary that follow the system prompt."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from longtalk_server.domain.spans import Span, Tier
from longtalk_server.memory.facts.directives import Pinned
from longtalk_server.memory.facts.identifiers import Identifier
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.prompt.budget import Shares
from longtalk_server.memory.prompt.quotes import defuse
from longtalk_server.memory.search.archive import Archive
from longtalk_server.memory.summary.compaction import is_stale
from longtalk_server.memory.summary.pyramid import Pyramid, SummaryLine, select
from longtalk_server.text.concepts import phrase
from longtalk_server.text.quantities import QUANTITY, unit
from longtalk_server.text.sentences import is_question

OPENING = "[Notes from earlier in this conversation]"
CLOSING = "[End of notes]"
_RIVALS_READ = 8
_MISFITS = 8
"""Once this many lines in a row have not fitted, the rest are not tried."""


@dataclass(slots=True)
class Notes:
    slot_lines: list[str] = field(default_factory=list)
    summary_lines: list[str] = field(default_factory=list)
    slot_sources: set[int] = field(default_factory=set)
    summary_sources: set[int] = field(default_factory=set)
    overflow: dict[str, int] = field(default_factory=dict)

    @property
    def text(self) -> str:
        lines = [*self.slot_lines, *self.summary_lines]
        return "\n".join([OPENING, *lines, CLOSING]) if lines else ""


@dataclass(frozen=True, slots=True)
class NoteWriter:
    pins: Sequence[Pinned]
    ids: Sequence[Identifier]
    ledger: Ledger
    archive: Archive
    without: Collection[Tier]
    shares: Shares
    count: Callable[[str], int]

    def write(self, pyramid: Pyramid, in_view: Callable[[Span], bool], cap_tokens: int) -> Notes:
        """Adds pins, constraints, slots, tools' ids and the summary in that order, the newest of each first.

        A span that is `in_view` is already in the window or the tail, and is not repeated.
        """
        notes, ledger, without, shares, count = Notes(), self.ledger, self.without, self.shares, self.count
        room = cap_tokens - count(f"{OPENING}\n{CLOSING}")
        noted: list[Span] = []

        def add(name: str, heading: str, entries: Sequence[Pinned | Fact], cap: int) -> int:
            lines: list[str] = []
            spent, misfits = count(heading) + 1, 0
            for entry in entries:
                line = _bullet(entry, max_chars=2 * shares.rules)
                if rival := self._rival(entry) if isinstance(entry, Fact) else None:
                    line += f" (a later message says {rival[1]})"
                if spent + (cost := count(line) + 1) <= min(cap, room):
                    lines.append(line)
                    spent, misfits = spent + cost, 0
                    notes.slot_sources.update(_sources(entry), rival[:1] if rival else ())
                    noted.extend([entry.span] if isinstance(entry, Fact) else [])
                elif (misfits := misfits + 1) == _MISFITS:
                    break
            if len(lines) < len(entries):
                notes.overflow[name] = len(entries) - len(lines)
            notes.slot_lines += [heading, *reversed(lines)] if lines else []
            return spent if lines else 0

        current = [] if "slots" in without else ledger.current()
        facts = [f for f in current if f.is_slot and f.value and (len(f.sources) != 1 or not in_view(f.span))]
        rules = shares.rules
        groups: list[tuple[str, str, Sequence[Pinned | Fact]]] = [
            ("pins", "Pinned:", self.pins[::-1]),
            ("slots", "Set values:", [fact for fact in facts if fact.kind == "slot"]),
            ("constraints", "Constraints:", [fact for fact in facts if fact.kind == "constraint"]),
        ]
        for at, (name, heading, entries) in enumerate(groups):
            # No group may take all the room from those after it.
            waiting = sum(bool(later) for _, _, later in groups[at + 1 :])
            spent = add(name, heading, entries, rules - waiting * shares.rules // 4)
            rules, room = rules - spent, room - spent
        unseen = (
            [] if "slots" in without else [each for each in self.ids if not any(map(in_view, each.spans))]
        )
        room -= _add_identifiers(notes, unseen, min(shares.identifiers, room), count)
        values = [fact for fact in facts if fact.kind in ("value", "decision")]
        room -= add("values", "Current values:", values, shares.values)

        def wanted(line: SummaryLine) -> bool:
            repeated = line.span and (in_view(line.span) or any(map(line.span.overlaps, noted)))
            return not repeated and not is_stale(line, ledger)

        if "summary" not in without and (lines := select(pyramid, min(shares.summary, room) - 3, wanted)):
            notes.summary_lines = ["Summary:", *(defuse(line.bullet) for line in lines)]
            notes.summary_sources = {seq for line in lines for seq in line.sources}
        return notes

    def _rival(self, fact: Fact) -> tuple[int, str] | None:
        """Finds a later message of the user's that names the same thing with another quantity of its unit.

        The rules miss many ways of changing a value, and a stale slot should not pass for certain.
        """
        named = phrase(f"{fact.entity} {fact.attribute}")
        if not fact.attribute or not named or not QUANTITY.fullmatch(fact.value):
            return None
        rows = reduce(np.intersect1d, (self.archive.keywords.lookup(term)[0] for term in named))
        later = rows[
            (rows >= self.archive.row_from(fact.span.seq + 1)) & self.archive.traits["by_user"][rows]
        ]
        for passage in self.archive.passages(later[::-1][:_RIVALS_READ]):
            alike = [found for found in QUANTITY.findall(passage.text) if unit(found) == unit(fact.value)]
            if fact.value in alike:
                return None
            # A value that the rules did read there belongs to something else.
            taken = {known.value for known in self.ledger.stated_in(passage.span.seq) if known.is_slot}
            if len(alike) == 1 and alike[0] not in taken and not is_question(passage.text):
                return passage.span.seq, alike[0]
        return None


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
    notes.slot_lines += [heading, *(f"- {label}: {', '.join(texts)}" for label, texts in by_label.items())]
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
