"""Picks the sentences of a brief by the course of the talk, since the reader's acts are often unsure there.

What counts is what led to a call, to a promise or to a refusal, and what has come since the last call.
Each method yields passages, the most needed first. A passage is quoted whole or not at all.
"""

from collections.abc import Iterator, Sequence

from longtalk_server.domain.readings import CHANGES, LASTING, Statement
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.views.handover.currency import Currency
from longtalk_server.memory.views.handover.dealings import Dealing
from longtalk_server.text.quantities import figures
from longtalk_server.text.sentences import is_negated, is_question
from longtalk_server.text.terms import is_small_talk

_BRIEF_SENTENCES = 8
"""Of a longer message, which is mostly material, only what surely lasts is quoted."""
_TELLS = 0.5

Quotation = Sequence[Line]


class Course:
    def __init__(self, dealings: Sequence[Dealing], currency: Currency) -> None:
        self._dealings, self._currency = dealings, currency
        self._told = {each: self._worth_quoting(each) for each in dealings}
        settled = (each.seq for each in dealings if each.has_acted and each.reply)
        self._settled = max(settled, default=-1)
        """Up to this dealing, the calls say what was chosen."""

    def opening(self) -> Iterator[Quotation]:
        first = next(filter(None, self._told.values()), [])
        return ([Line.of(each)] for each in first if each.tells >= _TELLS or len(first) == 1)

    def wanted(self) -> Iterator[Quotation]:
        yield from self._choice()
        weighed = (
            (weight, said.span, said)
            for dealing, told in self._told.items()
            for said in told
            if (weight := self._weight(said, dealing))
        )
        yield from (
            [Line.of(said)] for _, _, said in sorted(weighed, key=lambda each: each[:2], reverse=True)
        )

    def promised(self) -> Iterator[Quotation]:
        """A reply that follows a call reports it, and its figures may go beyond the call's record."""
        standing = [each for each in reversed(self._dealings) if self._reply_stands(each)]
        for dealing in standing:
            yield from self._holding(dealing.reply.commitments() if dealing.reply else [])
        for dealing in standing:
            lines = dealing.reply.telling() if dealing.reply and dealing.has_acted else []
            yield from self._holding(
                [each for each in lines if figures(each.text) and each.text[0].isalpha()]
            )

    def open(self) -> Iterator[Quotation]:
        """Yields the last request and where its answer stands, and then what was refused."""
        last = next((each for each in reversed(self._dealings) if self._told[each]), None)
        if last and last.seq > self._settled:
            yield from ([Line.of(each)] for each in self._told[last])
        if last and last.reply:
            yield from self._holding(last.reply.question() if last is self._dealings[-1] else [])
        for dealing in reversed(self._dealings):
            if dealing.reply and dealing.seq >= self._settled:
                refusals = [each for each in dealing.reply.telling() if is_negated(each.text)]
                yield from self._holding(refusals)
        if last and last.reply and last.seq > self._settled:
            yield from self._holding(last.reply.proposal())

    def _choice(self) -> Iterator[Quotation]:
        """Yields the newest choice on which no tool has acted, after what it chose from."""
        for before, dealing in reversed(list(zip(self._dealings, self._dealings[1:], strict=False))):
            chosen = [Line.of(each) for each in self._told[dealing] if each.leans]
            if chosen and before.reply and dealing.seq > self._settled and not dealing.has_acted:
                yield [*filter(self._currency.holds, before.reply.proposal()), *chosen]
                return

    def _weight(self, said: Statement, dealing: Dealing) -> float:
        """It is 0 for a question that only got an answer, and for a "yes", which says nothing alone."""
        if said.leans and said.act not in CHANGES:
            return 0
        had_effect = (
            dealing.has_acted or dealing.has_failed or bool(dealing.reply and dealing.reply.commitments())
        )
        if said.surely("ask") or is_question(said.text):
            return 1 if had_effect or said.act != "ask" else 0
        is_pointed = said.act in (*LASTING, *CHANGES, "task", "refuse")
        return (
            said.tells * (1 + said.lasts + is_pointed) + had_effect
            if said.tells >= _TELLS or had_effect
            else 0
        )

    def _worth_quoting(self, dealing: Dealing) -> list[Statement]:
        is_brief = len(dealing.said) <= _BRIEF_SENTENCES
        return [
            each
            for each in dealing.said
            if (is_brief or each.lasts)
            and not (is_small_talk(each.text) or (each.surely("chat") and each.tells < _TELLS))
            and self._currency.still_says(each)
        ]

    def _reply_stands(self, dealing: Dealing) -> bool:
        """What was answered to words that are out of date goes with them, unless it reports a call."""
        return dealing.has_acted or not dealing.said or any(map(self._currency.still_says, dealing.said))

    def _holding(self, lines: Sequence[Line]) -> Iterator[Quotation]:
        return ([each] for each in lines if self._currency.holds(each))
