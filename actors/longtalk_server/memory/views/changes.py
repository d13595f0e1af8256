"""Compares a session's slots and constraints with what watchers were last told of them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.journal.threads import Thread
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.views.claims import claims, events_behind

_BEFORE_ALL = Span(-1, 0, 0)
_NEWEST_MESSAGES = 64


@dataclass(frozen=True, slots=True)
class SlotChange:
    """It is stored for days, so a field that it or `Fact` gains needs a default."""

    id: str
    kind: Literal["slot", "constraint"]
    entity: str = ""
    attribute: str = ""
    current: Fact | None = None
    """None if it is gone."""
    requested: Fact | None = None
    rests_on: tuple[int, ...] = ()
    """The events whose words it may hold."""

    @property
    def digest(self) -> str:
        """Saying the same again gives the same digest."""
        facts = filter(None, (self.current, self.requested))
        told = repr([(fact.value.casefold(), fact.source, fact.resolved) for fact in facts])
        return hashlib.sha256(told.encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class ToldSlot:
    kind: Literal["slot", "constraint"]
    digest: str = ""
    """Empty once its change was withdrawn, since a short value can be guessed from its hash."""
    rests_on: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Published:
    """What watchers know of one session."""

    slots: Mapping[str, ToldSlot] = field(default_factory=dict)
    read: int = -1
    """The newest message that had been read by then."""
    logged: int = -1
    """The newest event by then. A caller's value counts as soon as it is logged."""

    def lacks(self, fact: Fact) -> bool:
        return fact.span.seq > (self.read if fact.sources else self.logged)

    def without(self, seqs: Collection[int]) -> "Published":
        """Whatever rests on those events is to be told again, or told to be gone."""
        hit = {name: told for name, told in self.slots.items() if any(seq in seqs for seq in told.rests_on)}
        return replace(
            self, slots={**self.slots, **{name: ToldSlot(told.kind) for name, told in hit.items()}}
        )


def awaited(memory: SessionMemory, published: Published) -> Literal["index", "compact"] | None:
    """Returns the job without which some slots would only seem to be gone, as after an upgrade."""
    newest = reversed(memory.history.after(-1, _NEWEST_MESSAGES))
    said = next((each.seq for each in newest if each.status != "erased"), -1)
    if memory.threads.through < min(said, published.read):
        return "index"
    if memory.history.holds_all_after(memory.digest.through):
        return None
    undigested = range(memory.digest.through + 1, memory.oldest_indexed or 0)
    told = (seq for each in published.slots.values() if each.kind == "slot" for seq in each.rests_on)
    return "compact" if any(seq in undigested for seq in told) else None


def changes_since(
    memory: SessionMemory, published: Published, logged: int, off_record: Collection[int]
) -> tuple[list[SlotChange], Published]:
    """Returns what is gone, and then each value that a slot has had since, in the order of the log.

    Nothing is told that rests on an event in `off_record`.
    """
    ledger, specs = _watched(memory), _specs(memory)
    ids, by_key = slot_ids(memory, ledger), defaultdict[str, list[Fact]](list)
    for fact in ledger:
        if not any(seq in off_record for seq in events_behind(memory, fact)):
            by_key[fact.key].append(fact)
    states = [
        (span, _state(memory, ids[key], key, then))
        for key, facts in by_key.items()
        for span, then in _steps(facts, published)
    ]
    gone = published.slots.keys() - {ids[key] for key in by_key}
    named = {spec.title: spec for spec in specs.values()}
    removals = [
        SlotChange(name, "slot", named[name].entity, named[name].name)
        if name in named
        else SlotChange(name, published.slots[name].kind)
        for name in sorted(gone)
    ]
    changes, told = list[SlotChange](), dict(published.slots)
    for change in (*removals, *(state for _, state in sorted(states, key=lambda pair: pair[0]))):
        if change.current is None:
            changes += [change] if told.pop(change.id, None) else []
        elif change.id not in told or told[change.id].digest != change.digest:
            told[change.id] = ToldSlot(change.kind, change.digest, change.rests_on)
            changes.append(change)
    return changes, Published(told, max(published.read, memory.threads.through), logged)


def user_slots(memory: SessionMemory, off_record: Collection[int]) -> list[SlotChange]:
    """Returns, for each slot whose scope is the user, the newest value of each source."""
    shared = dict[tuple[str, str], SlotChange]()
    for key in memory.config.filler.user_keys:
        for fact in (*memory.ledger.history(key), *memory.ledger.live_under(key)):
            seqs = tuple(sorted(events_behind(memory, fact)))
            if not any(seq in off_record for seq in seqs):
                shared[key, fact.source] = SlotChange(key, "slot", current=fact, rests_on=seqs)
    return list(shared.values())


def slot_ids(memory: SessionMemory, ledger: Ledger) -> dict[str, str]:
    """Names each key that is watched without any of the user's words: by the schema, or by where it began."""
    specs, firsts = _specs(memory), dict[str, Span]()
    for fact in ledger:
        if fact.kind in ("slot", "constraint"):
            firsts[fact.key] = min(fact.span, firsts.get(fact.key, fact.span))
    ids, begun = dict[str, str](), Counter[int]()
    for key, first in sorted(firsts.items(), key=lambda pair: (pair[1], pair[0])):
        begun[first.seq] += key not in specs
        ids[key] = specs[key].title if key in specs else f"#{first.seq}.{begun[first.seq]}"
    return ids


def _specs(memory: SessionMemory) -> dict[str, SlotSpec]:
    filler = memory.config.filler
    return {filler.key(spec): spec for spec in filler.schema}


def _watched(memory: SessionMemory) -> Ledger:
    """Returns the slots and constraints as `GetMemory` has them, without reading the other threads."""
    keys = {fact.key for fact in memory.ledger if fact.is_slot}

    def bears(thread: Thread) -> bool:
        return any(
            member.statement.act == "rule"
            or any(each.key.partition("|")[0] in keys for each in member.values)
            for member in thread.joined
        )

    ledger = claims(memory.threads, memory.ledger, bears)
    watched = {fact.key for fact in ledger if fact.kind in ("slot", "constraint")}
    ledger.discard(lambda fact: fact.key not in watched)
    return ledger


def _steps(facts: Sequence[Fact], published: Published) -> Iterator[tuple[Span, Ledger]]:
    """Yields one key's ledger after each fact that is new, or as it stands if none is. It is reused."""
    ledger = Ledger(fact for fact in facts if not published.lacks(fact))
    if not (new := sorted(filter(published.lacks, facts), key=lambda fact: fact.span)):
        yield _BEFORE_ALL, ledger
    for fact in new:
        ledger.add(fact)
        yield fact.span, ledger


def _state(memory: SessionMemory, name: str, key: str, ledger: Ledger) -> SlotChange:
    current, requested = ledger.newest(key), ledger.requested(key)
    if current is None or (current.kind == "constraint" and not current.value):
        return SlotChange(name, "constraint")
    seqs = {seq for fact in (current, requested) if fact for seq in events_behind(memory, fact)}
    kind: Literal["slot", "constraint"] = "constraint" if current.kind == "constraint" else "slot"
    # A key may hold the words of a rule that this one has replaced.
    shown = replace(current, key=""), requested and replace(requested, key="")
    return SlotChange(name, kind, current.entity, current.attribute, *shown, tuple(sorted(seqs)))
