"""Writes the notes that follow the system prompt: what callers and the schema set, and the journal."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from longtalk_server.domain.spans import Span, Tier
from longtalk_server.memory.agent.identifiers import Identifier
from longtalk_server.memory.facts.directives import Pinned
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.journal.choosing import by_worth
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.prompt.budget import Shares
from longtalk_server.memory.prompt.editions import CLOSING, HEADING, PENDING, Editor
from longtalk_server.memory.prompt.quotes import defuse
from longtalk_server.text.secrets import has_secret

OPENING = "[Notes from earlier in this conversation]"
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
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
        is_plain = fact.source == "talk" and len(fact.sources) == 1
        return not (is_plain and in_view(fact.span))

    def _add_list(
        self, notes: Notes, name: str, heading: str, entries: Sequence[Pinned | Fact], cap_tokens: int
    ) -> int:
        """Adds as many entries as fit, which come newest first. Returns the tokens spent."""
        lines: list[str] = []
        spent, misfits = self.editor.count(heading) + 1, 0
        for entry in entries:
            line = _bullet(entry, self.editor.knowledge, max_chars=2 * self.shares.rules)
            if spent + (cost := self.editor.count(line) + 1) <= cap_tokens:
                lines.append(line)
                spent, misfits = spent + cost, 0
                notes.slot_sources.update(_sources(entry, self.editor.knowledge.ledger))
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


def _sources(entry: Pinned | Fact, ledger: Ledger) -> tuple[int, ...]:
    if isinstance(entry, Fact):
        asked = ledger.requested(entry.key)
        return (*entry.sources, *(asked.sources if asked else ()))
    return () if entry.message is None else (entry.message,)


def slot_news(knowledge: Knowledge, carried: Sequence[Fact], told: Sequence[str]) -> dict[str, list[str]]:
    """Returns a line for each slot that is contested or carried over, with the sessions that it rests on.

    A line is left out if it is the last that the prompt has `told` of its slot.
    """
    own = knowledge.ledger
    keys = dict.fromkeys(fact.key for fact in (*own.contested(), *carried))
    ledger, news = Ledger([*(fact for key in keys for fact in own.live_under(key)), *carried]), {}
    for key in keys:
        current, *asked = live = ledger.live_under(key)
        heading, line = defuse(f"{current.title}: "), _slot_line(current, ledger, knowledge)
        before = [each for text in told for each in text.splitlines() if f" {heading}" in each]
        is_news = asked or (current.session and (current.value or before))
        if is_news and not (before and before[-1].endswith(f" {line}")):
            news[line] = [fact.session for fact in live]
    return news


def _slot_line(fact: Fact, ledger: Ledger, knowledge: Knowledge) -> str:
    """A day that was given in other words is spelled out, since "Friday" is soon another."""

    def day(each: Fact) -> str:
        return (
            f" (= {each.resolved})" if _DAY.fullmatch(each.resolved) and each.resolved != each.value else ""
        )

    by = f" ({fact.speaker})" if fact.source == "talk" and fact.speaker not in ("user", "assistant") else ""
    asked = ledger.requested(fact.key)
    is_told = asked and (asked.session or knowledge.threads.may_stand_at(asked.span))
    beside = f" (asked for, not yet confirmed: {asked.value}{day(asked)})" if asked and is_told else ""
    return defuse(f"{fact.text}{day(fact)}{by}{beside}" if fact.value else f"{fact.title}: (none)")


def _bullet(entry: Pinned | Fact, knowledge: Knowledge, max_chars: int) -> str:
    if isinstance(entry, Fact):
        return f"- {_slot_line(entry, knowledge.ledger, knowledge)}"
    return defuse(f"- {entry.text}" if len(entry.text) <= max_chars else f"- {entry.text[:max_chars]} […]")
