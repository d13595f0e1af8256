"""Turns threads into the constraints, values and histories that `GetMemory` lists.

A value supersedes another only where it was plainly restated, or corrected with a sure link. After a
doubtful link, both are listed as current.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from longtalk_server.domain.readings import STANDING, SURE, Statement
from longtalk_server.memory.facts.ledger import Fact, FactKind, Ledger, rule_key
from longtalk_server.memory.facts.values import fact_of, overruling
from longtalk_server.memory.journal.threads import Member, Thread, Threads
from longtalk_server.memory.session import SessionMemory
from longtalk_server.text.quantities import QUANTITY, unit

_KINDS: dict[str, FactKind] = {"rule": "constraint", "fact": "value"}


def claims(
    threads: Threads,
    ledger: Ledger,
    wanted: Callable[[Thread], bool] = lambda _: True,
    *,
    carried: Iterable[Fact] = (),
) -> Ledger:
    """Returns the ledger's slots and what the standing threads say. That never changes a schema's slot."""
    merged = Ledger(fact for fact in ledger if fact.is_slot)
    of_schema = {fact.key for fact in merged if fact.kind == "slot" and fact.sources}
    for thread in filter(wanted, (each for each, _ in threads.standing())):
        facts = list(_facts(thread))
        # A caller names a rule by its text, and a value by its name, so the history moves under that key.
        moved = {
            fact.key: newer.key
            for member in thread.joined
            for newer in overruling(member.statement, member.values, ledger)
            for fact in facts
            if fact.span == member.statement.span and fact.attribute.casefold() in newer.text.casefold()
        }
        for fact in facts:
            filled = any(
                slot.is_slot and (slot.span.overlaps(fact.span) or len(fact.sources) > 1)
                for slot in ledger.stated_in(fact.sources[-1])
            )
            if not filled and (key := moved.get(fact.key, fact.key)) not in of_schema:
                merged.add(replace(fact, key=key))
    for fact in carried:
        merged.add(fact)
    return merged


def events_behind(memory: SessionMemory, fact: Fact) -> set[int]:
    """A tool's value may be an argument, which stands in the call and not in the result that it cites."""
    seqs, message = {fact.span.seq, *fact.sources}, memory.history.get(fact.span.seq)
    while message and message.role == "tool" and message.parent is not None:
        seqs.add(message.parent)
        message = memory.history.get(message.parent)
    return seqs


def _facts(thread: Thread) -> Iterator[Fact]:
    held: dict[str, Fact] = {}
    offer: Member | None = None
    for member in thread.members:
        statement = member.statement
        if member.link < SURE:
            held = {}  # What surely changes this sentence need not bear on those before it.
        if not statement.by_user:
            offer = member
            continue
        if offer and statement.act == "agree":
            sources = offer.statement.span.seq, statement.span.seq
            proposed = offer.values or [_whole(offer.statement)]
            facts = [replace(fact, sources=sources, speaker=statement.speaker) for fact in proposed]
        elif statement.surely(*STANDING):
            facts = _stated(member, list(held.values()))
        else:
            continue
        held |= {fact.key: fact for fact in facts}
        yield from facts


def _stated(member: Member, held: list[Fact]) -> list[Fact]:
    """Returns the member's facts, each under the key of the fact that it corrects if there is one."""
    statement, keys = member.statement, {fact.key.partition("|")[0]: fact.key for fact in held}
    is_sure = member.link >= SURE and all(fact.speaker == statement.speaker for fact in held)
    if is_sure and any(value.key.partition("|")[0] in keys for value in member.values):
        return [
            replace(value, key=keys.get(value.key.partition("|")[0], value.key)) for value in member.values
        ]
    keeps_rule = any(fact.kind == "constraint" and not member.bears_on(fact.value) for fact in held)
    if is_sure and statement.act == "revise" and len(held) == 1 and not keeps_rule:
        new, old = _whole(statement), held[0]
        alike = [found for found in QUANTITY.findall(statement.text) if unit(found) in ("", unit(old.value))]
        if old.attribute and QUANTITY.fullmatch(old.value) and len(alike) == 1:
            new = replace(new, entity=old.entity, attribute=old.attribute, value=alike[0])
        return [replace(new, kind=old.kind, key=old.key)]
    return list(member.values) or [_whole(statement)]


def _whole(statement: Statement) -> Fact:
    return fact_of(statement, _KINDS.get(statement.act, "decision"), rule_key(statement.text))
