"""All that a session has learnt from its messages, and the questions that prompts ask of it."""

from dataclasses import dataclass, field

from longtalk_server.domain.readings import Statement
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.facts.values import overruling
from longtalk_server.memory.journal.profile import Profile
from longtalk_server.memory.journal.threads import Threads


@dataclass(frozen=True, slots=True)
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
