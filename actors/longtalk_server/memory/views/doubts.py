"""Finds reasons to doubt a slot, from evidence that the slot reader did not decide by.

That is the value's form, the grammar of its clause, the reader's acts and links, and above all what came
next: what the assistant confirmed or declined, and what tools were given.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from longtalk_server.domain.events import Message, ends_task
from longtalk_server.domain.readings import CHANGES
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts import forms
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.views.handover.actions import actions_in
from longtalk_server.text.clauses import stretches
from longtalk_server.text.sentences import is_negated, is_question
from longtalk_server.text.terms import squeeze

LATER_MESSAGES = 1_000


@dataclass(frozen=True, slots=True)
class Doubt:
    reason: str
    evidence: str = ""
    """Any later words that gave rise to it."""


@dataclass(frozen=True)
class SlotTrial:
    memory: SessionMemory
    fact: Fact
    spec: SlotSpec
    sentence: str
    """The one in which the value was given."""

    def is_implied(self, sources: Sequence[Message]) -> bool:
        """Whether the sources give the value in other words: part of a listed name, or a day moved."""
        if self.spec.values:
            return any(self._states(text) for each in sources for text in self._values_in(each.text))
        earlier = self.memory.ledger.history(self.fact.key)[-2:-1]
        moved = (day for each in earlier for _, day in forms.shifts(self.sentence, each.resolved))
        return self.fact.value in moved

    def doubts(self) -> Iterator[Doubt]:
        yield from self._of_form()
        if self.fact.source == "talk" and self.memory.history[self.fact.span.seq].role == "user":
            yield from self._of_stance()
        if not self.memory.ledger.requested(self.fact.key):
            yield from self._of_the_user()
            yield from self._of_replies()
            yield from self._of_calls()

    def _of_form(self) -> Iterator[Doubt]:
        if forms.fitting(self.fact.value, self.spec) is None:
            yield Doubt("It does not have the slot's form.")
        elif self.spec.is_address and not any(map(str.isdigit, self.fact.value)):
            yield Doubt("It is an address without a number.")

    def _of_stance(self) -> Iterator[Doubt]:
        """A request may be put as a question, so a value that the reply confirms is cleared."""
        reply = next(filter(ends_task, self._later), None)
        reading = self.memory.threads.readings.get(reply.seq) if reply else None
        if any(self._states(text) for text in self._quoted(reading.commitments if reading else ())):
            return
        said = [each for each, _ in self.memory.threads.within(self.fact.span)]
        clause = next((each for each in stretches(self.sentence) if self.fact.value in each), "")
        if is_question(self.sentence) or any(each.surely("ask") for each in said):
            yield Doubt("Its source is a question.")
        elif self.spec.form not in ("money", "number") and is_negated(clause):
            yield Doubt("Its source denies or refuses it.")
        elif any(each.surely("refuse", "guess", "past", "else") for each in said):
            yield Doubt("Its source reads as a refusal, a supposition, the past or someone else's affair.")
        for text in self._quoted(reading.refusals if reading else ()):
            if self._states(text) or self._names_slot(text):
                yield Doubt("The reply declined it.", text)

    def _of_the_user(self) -> Iterator[Doubt]:
        """A change of mind counts if it names the slot or is linked to its source, and filled no slot."""
        threads = self.memory.threads
        linked = threads.revising(self.fact.span)
        for said in reversed(list(threads.between(self.fact.span.seq, threads.through))):
            if not said.by_user or said.realm or not said.surely(*CHANGES) or self._states(said.text):
                continue
            has_rival = self._has_rival(said.text)
            is_named = self._names_slot(said.text) and (
                has_rival or self.spec.form == "text" or said.act == "end"
            )
            is_taken = any(each.kind == "slot" for each in self.memory.ledger.stated_in(said.span.seq))
            if (is_named or (has_rival and said in linked)) and not is_taken:
                yield Doubt("The user has since said something else of it.", said.text)

    def _of_replies(self) -> Iterator[Doubt]:
        readings = (self.memory.threads.readings.get(each.seq) for each in reversed(self._later))
        promised = (span for each in readings if each and not each.is_apart for span in each.commitments)
        for text in self._quoted(list(promised)):
            if self._states(text):
                return
            if self._has_rival(text) and (self._names_slot(text) or self.spec.values):
                yield Doubt("The assistant has since confirmed another value.", text)

    def _of_calls(self) -> Iterator[Doubt]:
        """Only a change counts, and only in a form that a call seldom holds twice."""
        for action in reversed(actions_in(self._later)):
            given = action.given.items() if action.is_done else ()
            if any(self._states(value) for _, value in given):
                return
            for name, value in given:
                is_alike = self.spec.form in ("date", "phone", "email", "listed") and self._has_rival(value)
                if (is_alike and action.is_change) or (self.spec.is_address and "address" in name.casefold()):
                    yield Doubt(
                        "A tool has since been given another value.", f"{action.name}: {name} {value}"
                    )

    @cached_property
    def _later(self) -> list[Message]:
        return self.memory.history.after(self.fact.span.seq)[:LATER_MESSAGES]

    def _quoted(self, spans: Sequence[Span]) -> Iterator[str]:
        return (self.memory.history[each.seq].text[each.start : each.end] for each in spans)

    def _names_slot(self, text: str) -> bool:
        return bool(forms.any_of((self.spec.name, *self.spec.cues), "").search(text))

    def _values_in(self, text: str) -> Iterator[str]:
        return (text[start:end] for start, end in forms.find(text, self.spec))

    def _resolved(self, text: str) -> set[str]:
        return {
            forms.resolve(each, self.spec, [self.fact.day]) or squeeze(each) for each in self._values_in(text)
        }

    def _states(self, text: str) -> bool:
        return squeeze(self.fact.value) in squeeze(text) or not self._resolved(text).isdisjoint(self._own)

    def _has_rival(self, text: str) -> bool:
        return bool(self._resolved(text) - self._own)

    @cached_property
    def _own(self) -> set[str]:
        return {self.fact.resolved, *self._resolved(self.fact.value)}
