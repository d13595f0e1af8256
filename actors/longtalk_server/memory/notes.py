"""Writes the slots and the summary that follow the system prompt."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from longtalk_server.memory import summary
from longtalk_server.memory.catalogue import Catalogue
from longtalk_server.memory.chunks import Span
from longtalk_server.memory.compaction import is_stale
from longtalk_server.memory.directives import Pinned
from longtalk_server.memory.facts import Fact
from longtalk_server.memory.identifiers import Identifier
from longtalk_server.memory.policy import Shares
from longtalk_server.memory.quotes import defuse
from longtalk_server.memory.summary import Line, Pyramid

OPENING = "[Notes from earlier in this conversation]"
CLOSING = "[End of notes]"
_MISFITS = 8
"""After so many lines in a row that do not fit, the rest are not tried."""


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


def write_notes(
    pins: Iterable[Pinned],
    catalogue: Catalogue,
    pyramid: Pyramid,
    ids: Sequence[Identifier],
    *,
    through: int,
    shown: Sequence[Span],
    shares: Shares,
    cap_tokens: int,
    count: Callable[[str], int],
) -> Notes:
    """Pins first, then constraints, slots, tools' ids and the summary, the newest of each first.

    What the window or the tail (all past `through`) already shows is not repeated.
    """

    def in_view(span: Span) -> bool:
        return span.seq > through or any(other.covers(span) for other in shown)

    notes, ledger, without = Notes(), catalogue.ledger, shares.policy.without
    room = cap_tokens - count(f"{OPENING}\n{CLOSING}")
    noted: list[Span] = []

    def add(name: str, heading: str, entries: Sequence[Pinned | Fact], cap: int) -> int:
        lines: list[str] = []
        spent, misfits = count(heading) + 1, 0
        for entry in entries:
            line = _bullet(entry, max_chars=2 * shares.rules)
            if rival := catalogue.rival(entry) if isinstance(entry, Fact) else None:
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
        ("pins", "Pinned:", list(pins)[::-1]),
        ("slots", "Set values:", [fact for fact in facts if fact.kind == "slot"]),
        ("constraints", "Constraints:", [fact for fact in facts if fact.kind == "constraint"]),
    ]
    for at, (name, heading, entries) in enumerate(groups):
        # No group may take all the room from those after it.
        waiting = sum(bool(later) for _, _, later in groups[at + 1 :])
        spent = add(name, heading, entries, rules - waiting * shares.rules // 4)
        rules, room = rules - spent, room - spent
    unseen = [] if "slots" in without else [each for each in ids if not any(map(in_view, each.spans))]
    room -= _add_identifiers(notes, unseen, min(shares.identifiers, room), count)
    values = [fact for fact in facts if fact.kind in ("value", "decision")]
    room -= add("values", "Current values:", values, shares.values)

    def wanted(line: Line) -> bool:
        repeated = line.span and (in_view(line.span) or any(map(line.span.overlaps, noted)))
        return not repeated and not is_stale(line, ledger)

    if "summary" not in without and (lines := summary.select(pyramid, min(shares.summary, room) - 3, wanted)):
        notes.summary_lines = ["Summary:", *(defuse(line.bullet) for line in lines)]
        notes.summary_sources = {seq for line in lines for seq in line.sources}
    return notes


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
