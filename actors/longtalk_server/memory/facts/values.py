"""Reads the named values in a sentence that lasts, and finds what a caller has since set in their place."""

import re

from longtalk_server.domain.readings import STANDING, Statement
from longtalk_server.memory.facts.assignments import Assignment, assignment, bare, clauses
from longtalk_server.memory.facts.ledger import Fact, FactKind, Ledger, key_of, rule_key
from longtalk_server.text.concepts import Concepts, phrase
from longtalk_server.text.terms import squeeze

_FIRST_PERSON = re.compile(r"\bmy\b|我的", re.IGNORECASE)


def fact_of(statement: Statement, kind: FactKind, key: str, said: Assignment | None = None) -> Fact:
    """Returns the sentence as a fact: the value that it `said`, or else the whole of it."""
    said = said or Assignment("", "", statement.text)
    return Fact(
        kind=kind,
        key=key,
        entity=said.entity,
        attribute=said.attribute,
        value=said.value,
        span=statement.span,
        sources=(statement.span.seq,),
        speaker=statement.speaker,
        when=statement.when,
        confidence=statement.confidence,
    )


def stated_values(statement: Statement, concepts: Concepts) -> tuple[Fact, ...]:
    """Two values share a key only if the same name stands in the same context, which is plain restating."""
    if not statement.surely(*STANDING - {"rule"}, "result", "offer"):
        return ()
    text, entity, found, context = statement.text, "", list[Assignment](), set[str]()
    for clause in (text[start:end] for start, end in clauses(text, 0, len(text))):
        if said := assignment(clause):
            # In "模型A的学习率是0.01，批大小是32", the second value is model A's too.
            entity = said.entity or ("" if _FIRST_PERSON.search(clause) else entity)
            found.append(Assignment(entity, said.attribute, said.value))
        elif statement.act != "revise":
            context.update(phrase(bare(clause)))
    if statement.by_user and statement.speaker != "user" and _FIRST_PERSON.search(text):
        context.add(statement.speaker)  # Where users have names, "my budget" is a different thing for each.
    suffix = f"|{' '.join(sorted(context))}" if context else ""
    return tuple(
        fact_of(statement, "value", key_of(said.entity, said.attribute, concepts) + suffix, said)
        for said in found
    )


def overruling(statement: Statement, values: tuple[Fact, ...], ledger: Ledger) -> list[Fact]:
    """Returns what a caller or the operator's schema has since put in place of what the sentence says."""
    keyed = [(value.key.partition("|")[0], value.value) for value in values]
    newest = (
        (ledger.newest(key), said) for key, said in (*keyed, (rule_key(statement.text), statement.text))
    )
    return [
        fact
        for fact, said in newest
        if fact
        and fact.is_slot
        and fact.span.seq > statement.span.seq
        and squeeze(fact.value) != squeeze(said)
        and (not fact.sources or fact.when >= statement.when)
    ]
