"""Fills the operator's slots from the user's own words, and from proposals that the user accepts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts.assignments import MAX_CLAUSE_WIDTH, Assignment
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.facts.slots import SlotSpec, asked_for, fills
from longtalk_server.memory.facts.triples import MAX_CHARS, clause_spans, fact_in
from longtalk_server.text.concepts import Concepts
from longtalk_server.text.sentences import is_question, prose
from longtalk_server.text.terms import width

MAX_PROPOSED = 8
MAX_PROPOSAL_SENTENCES = 12
"""A "yes" to a page of advice picks none of its values."""


@dataclass(frozen=True, slots=True)
class Elicitation:
    """What a reply puts to the user, which the next message may answer without naming it."""

    proposed: tuple[Fact, ...] = ()
    asked: tuple[str, ...] = ()
    """The names of the slots that the reply asks for."""


@dataclass(frozen=True, slots=True)
class SlotFiller:
    schema: tuple[SlotSpec, ...]
    concepts: Concepts

    def elicitation(self, message: Message | None) -> Elicitation:
        if not (self.schema and message and message.role == "assistant" and body(message)):
            return Elicitation()
        said = [message.text[start:end] for start, end in prose(message.text[:MAX_CHARS])]
        proposed = [fact for span in clause_spans(message) for fact in self._fills(message, span, ())]
        clear = [a for a in proposed if all(a.key != b.key or a.agrees_with(b) for b in proposed)]
        is_brief = len(clear) <= MAX_PROPOSED and len(said) <= MAX_PROPOSAL_SENTENCES
        asked = asked_for(" ".join(filter(is_question, said[-3:])), self.schema)
        return Elicitation(tuple(clear) if is_brief else (), asked)

    def fill(self, message: Message, reading: Reading, before: Elicitation) -> Iterator[Fact]:
        if not self.schema or message.role != "user" or not body(message):
            return
        for fact in before.proposed if reading.agrees else ():
            yield replace(
                fact,
                span=Span(message.seq, 0, 1),
                sources=(*fact.sources, message.seq),
                speaker=message.name or message.role,
                when=message.when,
                confidence=0.7,
            )
        real = (each for each in reading.statements if each.realm != "fiction")
        own = [each.span for each in real if not each.surely("paste", "guess", "past", "else", "forget")]
        for span in clause_spans(message):
            if any(map(span.overlaps, own)):
                yield from self._fills(message, span, before.asked)

    def _fills(self, message: Message, span: Span, asked: Sequence[str]) -> Iterator[Fact]:
        clause = message.text[span.start : span.end]
        for fill in fills(clause, self.schema, asked) if width(clause) <= MAX_CLAUSE_WIDTH else ():
            said = Assignment(fill.spec.entity, fill.spec.name, fill.value)
            yield fact_in(message, span, "slot", said, self.concepts)
