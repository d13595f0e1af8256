"""Tells which words are out of date, for a reader who gets no later sentence to settle them."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache
from itertools import takewhile

from longtalk_server.domain.readings import CHANGES, SURE, Statement
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.views.handover.actions import Action
from longtalk_server.text.clauses import stretches
from longtalk_server.text.dates import mentions
from longtalk_server.text.sentences import is_negated
from longtalk_server.text.terms import content_words, squeeze

_SAME_MATTER_WORDS = 2
_DISTINCT_CHARS = 5
"""A shorter value could stand in a sentence by chance."""


class Currency:
    """Words are out of date if a later sentence surely changes them, or they give a value that is gone."""

    def __init__(self, knowledge: Knowledge, actions: Sequence[Action]) -> None:
        self._knowledge, ledger = knowledge, knowledge.ledger
        slots = [fact for fact in ledger.current() if fact.kind == "slot"]
        gone = (old for fact in slots for old in ledger.history(fact.key) if ledger.successor(old))
        former = {each for old in gone for each in (old.value, old.resolved if "-" in old.resolved else "")}
        held = {each for fact in ledger.live() if fact.kind == "slot" for each in (fact.value, fact.resolved)}
        held |= {value for each in actions if each.is_done for value in each.fields.values()} - former
        former |= {value for each in actions for value in each.replaced.values()}
        standing = "\n".join(map(squeeze, held))
        self._gone = {
            old for old in map(squeeze, former) if len(old) >= _DISTINCT_CHARS and old not in standing
        }
        self.still_says = cache(self._still_says)
        self._abandoned = list(_abandoned(actions))
        self._done = [(each.call.seq, each.words) for each in actions if each.is_done and each.is_change]
        self._supplied = {
            content_words(name.replace("_", " ")): each.call.seq
            for each in actions
            for name in each.given
            if each.given[name] in each.ids
        }

    def is_overtaken(self, line: Line) -> bool:
        """Whether a later call has changed what the line speaks of, as with "this fare cannot be changed"."""
        later = [words for seq, words in self._done if seq > line.span.seq]
        own = content_words(line.text) if later else frozenset()
        return any(len(own & words) >= _SAME_MATTER_WORDS for words in later)

    def is_gone(self, value: str) -> bool:
        return squeeze(value) in self._gone

    def holds(self, line: Line) -> bool:
        text = "\n".join((squeeze(line.text), *_days(line.text, line.day))) if self._gone else ""
        if any(old in text for old in self._gone) or not self._knowledge.lets_stand(line):
            return False
        tried = (words for seqs, words in self._abandoned if line.span.seq in seqs)
        return all(words.isdisjoint(content_words(line.text)) for words in tried)

    def _still_says(self, said: Statement) -> bool:
        if self._knowledge.superseding(said.span) or not self.holds(Line.of(said)):
            return False
        if self._was_supplied(said):
            return False
        for _, thread in self._knowledge.threads.within(said.span):
            members = thread.members
            at = [each.statement for each in members].index(said)
            linked = takewhile(lambda each: each.link >= SURE, members[at + 1 :])
            if any(each.statement.surely(*CHANGES) and each.bears_on(said.text) for each in linked):
                return False
        return True

    def _was_supplied(self, said: Statement) -> bool:
        """Whether it only says that the user lacks an id, which a call has since had."""
        later = [words for words, seq in self._supplied.items() if len(words) > 1 and seq > said.span.seq]
        lacks = bool(later) and is_negated(said.text) and sum(map(_says_much, stretches(said.text))) == 1
        return lacks and any(map(content_words(said.text).issuperset, later))


def _abandoned(actions: Sequence[Action]) -> Iterator[tuple[range, frozenset[str]]]:
    """For a call that went through after failing, yields the messages before it and the words given up."""
    start, failed = 0, list[Action]()
    for action in actions:
        if action.has_failed:
            failed.append(action)
        elif action.is_done:
            tried = " ".join(
                value for each in failed if each.is_retried_by(action) for value in each.given.values()
            )
            if words := content_words(tried) - content_words(" ".join(action.given.values())):
                yield range(start, action.call.seq), words
            start = action.call.seq


def _days(text: str, today: date) -> Iterator[str]:
    periods = (each.period for each in mentions(text, today))
    return (each.first.isoformat() for each in periods if each.first == each.last)


def _says_much(text: str) -> bool:
    return len(content_words(text)) > 1
