"""Turns messages into facts, one message at a time, without a model."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts import statements
from longtalk_server.memory.facts.ledger import Fact, FactKind, key_of
from longtalk_server.memory.facts.rules import rule_key, ruling
from longtalk_server.memory.facts.slots import SlotSpec, asked_for, fills
from longtalk_server.memory.facts.statements import MAX_CLAUSE_WIDTH, Statement
from longtalk_server.text.concepts import Concepts
from longtalk_server.text.quantities import QUANTITY, is_exact
from longtalk_server.text.sentences import is_question, prose
from longtalk_server.text.terms import is_small_talk, squeeze, terms, width

TRIPLE_SHARE = 0.15
MAX_CHARS = 32_000
"""The most that is read of one message. A longer one is a document, which the archive serves better."""
MAX_CLAUSES = 64
MAX_OFFERED = 8
_FIRST_PERSON = re.compile(r"\bmy\b|我的", re.IGNORECASE)
_WORDS_BEFORE = re.compile(r"(?:[^\s,;:.()，。]++\s?){1,5}$")


@dataclass(frozen=True, slots=True)
class DialogueState:
    """The proposals and questions that the next message may answer without naming them."""

    offered: tuple[Fact, ...] = ()
    """The assistant's suggestions, which a "yes" makes the user's own."""
    asked: tuple[str, ...] = ()
    """The slots that the assistant asked for."""
    subject: Fact | None = None
    """The value under discussion, which "make it 40" revises."""


@dataclass(frozen=True, slots=True)
class Extractor:
    schema: tuple[SlotSpec, ...]
    concepts: Concepts

    def read(self, message: Message, thread: DialogueState) -> tuple[list[Fact], DialogueState]:
        """The message's facts, and the thread that it leaves for the next message."""
        if message.role == "system":
            return [], thread
        if not (text := body(message)):
            return [], DialogueState()
        if message.role == "tool":
            return _within_share(list(self._records(message, text)), text), thread
        sentences = list(prose(message.text[:MAX_CHARS]))
        if message.role == "assistant":
            return self._read_reply(message, text, sentences, thread)
        facts: list[Fact] = []
        if thread.offered and statements.is_agreement(text):
            facts += (self._accept(offer, message) for offer in thread.offered)
        for start, end in sentences:
            facts += self._read_sentence(message, text, start, end, thread)
            thread = replace(
                thread, subject=next((f for f in facts[::-1] if f.is_slot and f.attribute), thread.subject)
            )
        slots = [fact for fact in facts if fact.is_slot]
        triples = _within_share([fact for fact in facts if not fact.is_slot], text)
        in_play = any(fact.attribute for fact in slots) or is_small_talk(text)
        return slots + triples, DialogueState(subject=thread.subject if in_play else None)

    def _read_sentence(
        self, message: Message, text: str, start: int, end: int, thread: DialogueState
    ) -> Iterator[Fact]:
        bounds, entity = list(islice(statements.clauses(text, start, end), MAX_CLAUSES)), ""
        for first, last in bounds:
            clause, span = text[first:last], Span(message.seq, first, last)
            if width(clause) > MAX_CLAUSE_WIDTH:
                yield from self._measurements(message, text, span)
                continue
            filled = [
                self._slot(message, span, fill.spec, fill.value)
                for fill in fills(clause, self.schema, thread.asked)
            ]
            yield from filled
            if is_question(clause):
                continue
            if kind := ruling(clause):
                # A condition or an exception is part of the rule, so a lone rule keeps its sentence.
                alone = sum(bool(ruling(text[a:b])) for a, b in bounds) == 1
                whole = kind == "constraint" and alone and width(text[start:end]) <= MAX_CLAUSE_WIDTH // 2
                said = Statement("", "", text[start:end] if whole else statements.bare(clause))
                yield self.fact(message, span, kind, said, rule_key(said.value))
            elif filled:
                continue
            elif said_of := statements.assignment(clause):
                # In "模型A的学习率是0.01，批大小是32", the second value is model A's too.
                entity = said_of.entity or ("" if _FIRST_PERSON.search(clause) else entity)
                yield self.fact(message, span, "value", replace(said_of, entity=entity))
            elif (
                (subject := thread.subject)
                and is_exact(subject.value)
                and (value := statements.revision(clause, text))
            ):
                revised = Statement(subject.entity, subject.attribute, value)
                fact = self.fact(message, span, subject.kind, revised, subject.key)
                yield replace(fact, sources=tuple(sorted({subject.sources[0], message.seq})), confidence=0.7)
            else:
                yield from self._measurements(message, text, span)

    def _read_reply(
        self, message: Message, text: str, sentences: list[tuple[int, int]], thread: DialogueState
    ) -> tuple[list[Fact], DialogueState]:
        """Nothing that the assistant says fills a slot until the user agrees to it."""
        offered: list[Fact] = []
        triples: list[Fact] = []
        for start, end in (
            bounds for sentence in sentences for bounds in statements.clauses(text, *sentence)
        ):
            clause, span = text[start:end], Span(message.seq, start, end)
            if width(clause) > MAX_CLAUSE_WIDTH:
                continue
            if filled := list(fills(clause, self.schema, ())):
                offered += (self._slot(message, span, fill.spec, fill.value) for fill in filled)
            elif said := statements.proposal(clause):
                offered.append(self.fact(message, span, "value", said))
            elif is_exact(clause) and not is_question(clause) and (said := statements.assignment(clause)):
                triples.append(self.fact(message, span, "triple", said))
        # "Yes" to a choice of values, or to a page of advice, picks none of them.
        clear = [a for a in offered if all(a.key != b.key or a.agrees_with(b) for b in offered)]
        suggestions = [
            replace(fact, kind="suggestion", key=f"{fact.key}|{squeeze(fact.value)}") for fact in offered
        ]
        questions = " ".join(text[start:end] for start, end in sentences[-3:] if is_question(text[start:end]))
        after = DialogueState(
            offered=tuple(clear) if len(clear) <= MAX_OFFERED and len(sentences) <= 12 else (),
            asked=asked_for(questions, self.schema),
            subject=thread.subject,
        )
        return _within_share(suggestions + triples, text), after

    def _accept(self, offer: Fact, message: Message) -> Fact:
        return replace(
            offer,
            span=Span(message.seq, 0, min(len(message.text), 40)),
            sources=(*offer.sources, message.seq),
            speaker=message.name or message.role,
            day=message.when.date(),
            confidence=0.7,
        )

    def _measurements(self, message: Message, text: str, span: Span) -> Iterator[Fact]:
        """Quantities with a unit, each under the few words that lead up to it."""
        for found in QUANTITY.finditer(text, span.start, span.end):
            before = _WORDS_BEFORE.search(text[max(span.start, found.start() - 48) : found.start()])
            if before and not found[0].isdigit() and terms(name := before[0].strip()):
                yield self.fact(
                    message, Span(message.seq, *found.span()), "triple", Statement("", name, found[0])
                )

    def _records(self, message: Message, text: str) -> Iterator[Fact]:
        """The plain fields of a tool's JSON result, under the record's id if it has one."""
        try:
            record = json.loads(text, parse_float=str, parse_int=str)
        except (ValueError, RecursionError):
            return
        if not isinstance(record, dict):
            return
        fields = {
            name: value for name, value in record.items() if isinstance(value, str) and 0 < len(value) < 80
        }
        entity = next((value for name, value in fields.items() if name.lower().endswith("id")), message.name)
        for name, value in fields.items():
            if value != entity and (at := text.find(value, text.find(name) + len(name))) >= 0:
                span = Span(message.seq, at, at + len(value))
                yield self.fact(message, span, "triple", Statement(entity, name[:80], value))

    def _slot(self, message: Message, span: Span, spec: SlotSpec, value: str) -> Fact:
        return self.fact(message, span, "slot", Statement(spec.entity, spec.name, value))

    def fact(self, message: Message, span: Span, kind: FactKind, said: Statement, key: str = "") -> Fact:
        key = key or key_of(said.entity, said.attribute, self.concepts)
        if kind == "triple":
            # Loosely read, so two triples with one name are more often two things than a change.
            key += f"|{message.role} {squeeze(said.value)}"
        elif kind != "slot" and message.role == "user" and message.name:
            # Where users have names, "my budget" is a different thing for each.
            key += f"|{message.name}" if _FIRST_PERSON.search(message.text[span.start : span.end]) else ""
        return Fact(
            kind=kind,
            key=key,
            entity=said.entity,
            attribute=said.attribute,
            value=said.value,
            span=span,
            sources=(message.seq,),
            speaker=message.name or message.role,
            day=message.when.date(),
            confidence=0.6 if kind in ("triple", "decision") else 0.9,
        )


def _within_share(triples: list[Fact], source: str) -> list[Fact]:
    """The first triple, and as many more as stay within their share of the source."""
    room = TRIPLE_SHARE * width(source)
    for count, triple in enumerate(triples):
        room -= width(triple.text)
        if count and room < 0:
            return triples[:count]
    return triples
