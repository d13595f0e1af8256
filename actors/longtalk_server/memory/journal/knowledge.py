"""All that a session has learnt from its messages, and the questions that prompts ask of it."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from longtalk_server.domain.readings import Statement
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.facts.values import overruling
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.journal.profile import Profile
from longtalk_server.memory.journal.threads import Thread, Threads, is_compound
from longtalk_server.text.secrets import codes_in


@dataclass(frozen=True)
class Knowledge:
    ledger: Ledger
    threads: Threads
    profile: Profile = field(default_factory=Profile)
    """What the user's other sessions know, in a turn that uses it."""

    def revising(self, span: Span, session: str = "") -> list[Statement]:
        """Returns the sentences, of any session, that revise or end those in the span."""
        elsewhere = self.profile.revising(session, span)
        return elsewhere if session else [*self.threads.revising(span), *(s for s in elsewhere if s.session)]

    def superseding(self, span: Span) -> list[Fact]:
        """Returns what a caller or the operator's schema has put in place of anything that the span says."""
        said = self.threads.within(span)
        set_since = (
            f for each, thread in said for f in overruling(each, thread.values_of(each), self.ledger)
        )
        return list(dict.fromkeys((*self.ledger.replacing(span), *set_since)))

    def is_outdated(self, span: Span) -> bool:
        """Whether anything that the span says has since been revised, ended or superseded."""
        return bool(self.revising(span) or self.superseding(span))

    def lets_stand(self, line: Line) -> bool:
        """Whether a prompt may quote the line unasked. What is surely over or replaced waits for recall."""
        if line.is_fiction and not self.threads.in_scene:
            return False
        if line.kind == "summary":
            spans = [Span(seq, 0, sys.maxsize) for seq in line.sources]
            return all(map(self.threads.may_stand_at, spans)) and not any(map(self.is_outdated, spans))
        if line.kind == "reply" and not self._codes.isdisjoint(codes_in(line.text)):
            return False
        for said, thread in self._threads_at(line):
            is_over = thread.is_ended and said is thread.members[0].statement
            if is_over or (said in thread.quoted and said not in thread.current):
                return False
            if not line.session and self.superseding(said.span) and not is_compound(said):
                return False
        return True

    def standing_after(self, line: Line) -> list[Statement]:
        """Returns the sentences that revise or end the line, as far as a prompt's head may quote them."""
        held = [(said, thread) for said, thread in self._threads_at(line) if said.by_user]
        later = (each for said, thread in held for each in thread.after(said) if each in thread.current)
        return [each for each in dict.fromkeys(later) if self.threads.may_stand(each)]

    def _threads_at(self, line: Line) -> Iterator[tuple[Statement, Thread]]:
        yield from self.profile.within(line.session, line.span)
        yield from () if line.session else self.threads.within(line.span)

    @cached_property
    def _codes(self) -> set[str]:
        """The words that make the user's secrets secret, which a reply may have repeated."""
        elsewhere = (member.statement for item in self.profile.items.values() for member in item.joined)
        said = chain(elsewhere, self.threads.between(-1, self.threads.through))
        return {code for each in said if each.realm == "secret" for code in codes_in(each.text)}
