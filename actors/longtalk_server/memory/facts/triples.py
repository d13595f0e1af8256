"""Extracts what is regular from a message: named quantities, and the fields of a tool's result.

A triple steers search to the words that state it. It is never put in a prompt as a claim.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts.assignments import MAX_CLAUSE_WIDTH, Assignment, assignment, clauses
from longtalk_server.memory.facts.ledger import Fact, key_of
from longtalk_server.text.concepts import Concepts
from longtalk_server.text.quantities import QUANTITY, is_exact
from longtalk_server.text.sentences import is_question, prose
from longtalk_server.text.terms import squeeze, terms, width

TRIPLE_SHARE = 0.15
MAX_CHARS = 32_000
"""The most that is read of one message. A longer one is a document, which the archive serves better."""
MAX_CLAUSES = 64
_WORDS_BEFORE = re.compile(r"(?:[^\s,;:.()，。]{1,48}+\s?){1,5}$")

_Found = tuple[Span, Assignment]


def triples(message: Message, concepts: Concepts) -> list[Fact]:
    """Returns a user's assignments, and other triples while they stay within their share of the text."""
    if not (text := body(message)):
        return []
    by_user, assigned, others = message.role == "user", list[_Found](), list[_Found]()
    if message.role == "tool":
        others += _records(message, text)
    for span in () if message.role == "tool" else _clause_spans(message):
        clause = text[span.start : span.end]
        if is_question(clause) and width(clause) <= MAX_CLAUSE_WIDTH:
            continue
        if (
            width(clause) <= MAX_CLAUSE_WIDTH
            and (by_user or is_exact(clause))
            and (said := assignment(clause))
        ):
            (assigned if by_user else others).append((span, said))
        elif by_user:
            others += _measurements(text, span)
    found = (*assigned, *_within_share(others, text))
    return [_triple(message, span, said, concepts) for span, said in found]


def _clause_spans(message: Message) -> Iterator[Span]:
    for sentence in prose(text := message.text[:MAX_CHARS]):
        yield from (Span(message.seq, *bounds) for bounds in islice(clauses(text, *sentence), MAX_CLAUSES))


def _triple(message: Message, span: Span, said: Assignment, concepts: Concepts) -> Fact:
    key = key_of(said.entity, said.attribute, concepts)
    return Fact(
        kind="triple",
        # Two triples with one name are more often two things than a change.
        key=f"{key}|{message.role} {squeeze(said.value)}",
        entity=said.entity,
        attribute=said.attribute,
        value=said.value,
        span=span,
        sources=(message.seq,),
        speaker=message.name or message.role,
        when=message.when,
        confidence=0.6,
    )


def _measurements(text: str, span: Span) -> Iterator[_Found]:
    """Yields the quantities that have a unit, each under the few words that lead up to it."""
    for found in QUANTITY.finditer(text, span.start, span.end):
        before = _WORDS_BEFORE.search(text[max(span.start, found.start() - 48) : found.start()])
        if before and not found[0].isdigit() and terms(name := before[0].strip()):
            yield Span(span.seq, *found.span()), Assignment("", name, found[0])


def _records(message: Message, text: str) -> Iterator[_Found]:
    """Yields the plain fields of a tool's JSON result, under the record's id if it has one."""
    try:
        record = json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        return
    if not isinstance(record, dict):
        return
    fields = {name: value for name, value in record.items() if isinstance(value, str) and 0 < len(value) < 80}
    entity = next((value for name, value in fields.items() if name.lower().endswith("id")), message.name)
    for name, value in fields.items():
        if value != entity and (at := text.find(value, text.find(name) + len(name))) >= 0:
            yield Span(message.seq, at, at + len(value)), Assignment(entity, name[:80], value)


def _within_share(found: list[_Found], source: str) -> list[_Found]:
    room = TRIPLE_SHARE * width(source)
    for count, (_, said) in enumerate(found):
        room -= width(f"{said.entity} {said.attribute}: {said.value}")
        if count and room < 0:
            return found[:count]
    return found
