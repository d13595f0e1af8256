"""Writes the notes that follow the system prompt: what callers and the schema set, and the journal."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from longtalk_server.domain.spans import Span, Tier
from longtalk_server.memory.agent.identifiers import Identifier
from longtalk_server.memory.facts.directives import Pinned
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.journal.choosing import by_worth
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.prompt.budget import Shares
from longtalk_server.memory.prompt.editions import CLOSING, HEADING, PENDING, Editor
from longtalk_server.memory.prompt.quotes import defuse
from longtalk_server.text.secrets import has_secret

OPENING = "[Notes from earlier in this conversation]"
_MISFITS = 8
"""Once this many pins or slots in a row have not fitted, the rest are not tried."""


@dataclass(slots=True)
class Notes:
    slot_lines: list[str] = field(default_factory=list)
    journal_lines: list[str] = field(default_factory=list)
    id_lines: list[str] = field(default_factory=list)
    slot_sources: set[int] = field(default_factory=set)
    quoted: list[Line] = field(default_factory=list)
    overflow: dict[str, int] = field(default_factory=dict)
    pins: set[int] = field(default_factory=set)

    @property
    def text(self) -> str:
        """What changes least comes first, so that a swap reuses as much KV as it can."""
        lines = [*self.slot_lines, *self.journal_lines, *self.id_lines]
        return "\n".join([OPENING, *lines, CLOSING]) if lines else ""

    def sources(self, tier: Tier) -> set[int]:
        return {seq for line in self.quoted if line.tier == tier for seq in line.sources}


@dataclass(frozen=True)
class NoteWriter:
    pins: Sequence[Pinned]
    ids: Sequence[Identifier]
    journal: Sequence[Line]
    editor: Editor
    without: Collection[Tier]
    shares: Shares

    def write(self, in_view: Callable[[Span], bool], cap_tokens: int) -> Notes:
        """Adds pins, slots, tools' ids and the journal, each within its share.

        A span that is `in_view` is already in the window or the tail, and is not repeated.
        """
        notes, shares, count = Notes(), self.shares, self.editor.count
        room = cap_tokens - count(f"{OPENING}\n{CLOSING}")
        noting = "slots" not in self.without
        facts = self.editor.knowledge.ledger.current()
        slots = [fact for fact in facts if noting and self._is_set(fact, in_view)]

        # Pins may not take all the room from the slots.
        for_pins = shares.rules - shares.rules // 4 if slots else shares.rules
        spent = self._add_list(notes, "pins", "Pinned:", self.pins[::-1], min(for_pins, room))
        spent += self._add_list(notes, "slots", "Set values:", slots, min(shares.rules, room) - spent)
        unseen = [each for each in self.ids if noting and not any(map(in_view, each.spans))]
        unseen = [each for each in unseen if not has_secret(f"{each.label}: {each.text}")]
        spent += _add_identifiers(notes, unseen, min(shares.identifiers, room - spent), count)
        self._add_journal(notes, lambda line: in_view(line.span), min(shares.journal, room - spent))
        return notes

    @cached_property
    def _ranked(self) -> list[Line]:
        return by_worth(line for line in self.journal if line.tier not in self.without)

    def _add_journal(self, notes: Notes, in_view: Callable[[Line], bool], cap_tokens: int) -> None:
        editor, choice = self.editor, self.editor.choice(self.journal, in_view)
        room = cap_tokens - editor.count(f"{HEADING}\n{PENDING}\n{editor.today}")
        if "slots" not in self.without:
            choice.follow_up(filter(in_view, self.journal), room)
        choice.fill(self._ranked, room)
        notes.quoted = choice.lines
        notes.journal_lines = editor.write(notes.quoted, editor.today)
        left = Counter(line.kind for line in self._ranked if line.tier == "slots" and choice.lacks(line))
        counts = {"constraints": left["rule"], "values": left["fact"] + left["value"]}
        notes.overflow |= {name: count for name, count in counts.items() if count}

    def _is_set(self, fact: Fact, in_view: Callable[[Span], bool]) -> bool:
        if not (fact.is_slot and fact.value) or (
            fact.sources and not self.editor.knowledge.threads.may_stand_at(fact.span)
        ):
            return False
        return len(fact.sources) != 1 or not in_view(fact.span)

    def _add_list(
        self, notes: Notes, name: str, heading: str, entries: Sequence[Pinned | Fact], cap_tokens: int
    ) -> int:
        """Adds as many entries as fit, which come newest first. Returns the tokens spent."""
        lines: list[str] = []
        spent, misfits = self.editor.count(heading) + 1, 0
        for entry in entries:
            line = _bullet(entry, max_chars=2 * self.shares.rules)
            if spent + (cost := self.editor.count(line) + 1) <= cap_tokens:
                lines.append(line)
                spent, misfits = spent + cost, 0
                notes.slot_sources.update(_sources(entry))
                if isinstance(entry, Pinned):
                    notes.pins.add(entry.seq)
            elif (misfits := misfits + 1) == _MISFITS:
                break
        if len(lines) < len(entries):
            notes.overflow[name] = len(entries) - len(lines)
        notes.slot_lines += [heading, *reversed(lines)] if lines else []
        return spent if lines else 0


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
