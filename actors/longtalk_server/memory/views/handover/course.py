"""Picks the sentences of a brief by the course of the talk, since the reader's acts are often unsure there.

What counts is what led to a call, to a promise or to a refusal, and what has come since the last call.
Each method yields passages, the most needed first. A passage is quoted whole or not at all.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from longtalk_server.domain.readings import CHANGES, LASTING, Statement
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.views.handover.currency import Currency
from longtalk_server.memory.views.handover.dealings import Dealing
from longtalk_server.text.amounts import amounts
from longtalk_server.text.sentences import is_question
from longtalk_server.text.terms import content_words, is_small_talk, width

_BRIEF_SENTENCES = 8
"""Of a longer message, which is mostly material, only what surely lasts is quoted."""
_TELLS = 0.5
_ASKED = 2.5
"""The weight of a request that was put as a question. A plain fact has 3."""
_UNSETTLED = 0.5
_LAST_REPLIES = 4
_BARE_WIDTH = 60
_CURRENCIES = "$", "€", "£", "¥", "元", "块"

Quotation = Sequence[Line]


class Course:
    def __init__(self, dealings: Sequence[Dealing], currency: Currency) -> None:
        self._dealings, self._currency = dealings, currency
        self._current = {each: self._still_said(each) for each in dealings}
        self._told = {
            each: [said for said in told if not _is_idle(said)] for each, told in self._current.items()
        }
        self._settled = max((each.seq for each in dealings if each.has_acted and each.reply), default=-1)
        """Up to this dealing, the calls say what was chosen."""

    def opening(self) -> Iterator[Quotation]:
        first = next((self._current[each] for each in self._dealings if self._told[each]), [])
        return ([Line.of(each)] for each in first if each is first[0] or not is_question(each.text))

    def wanted(self) -> Iterator[Quotation]:
        yield from self._choice()
        weights = {said: self._weight(said, each) for each, told in self._told.items() for said in told}
        ranked = sorted(
            filter(weights.get, weights), key=lambda said: (weights[said], said.span), reverse=True
        )
        yield from ([Line.of(said)] for said in ranked)

    def promised(self) -> Iterator[Quotation]:
        """A reply that follows a call reports it. Any other that lists details only proposes them."""
        replies = [(each, each.reply) for each in reversed(self._dealings) if each.reply]
        for dealing, reply in replies:
            if dealing.has_acted or (self._stands(dealing) and not reply.options()):
                yield from self._holding([each for each in reply.commitments() if _is_prose(each)], dealing)
        asked = [content_words(said.text) for each in self._dealings for said in each.said]
        for before, dealing in reversed(list(zip([None, *self._dealings], self._dealings, strict=False))):
            if dealing.reply and dealing.has_acted:
                told = dealing.reply.with_figures()
                wanted = (
                    each
                    for each in told
                    if _is_prose(each) or any(len(content_words(each.text) & words) > 1 for words in asked)
                )
                yield from self._holding(list(wanted), dealing)
                if before and before.reply and not _names_price(dealing.reply.message.text):
                    prices = [each for each in before.reply.with_figures() if _names_price(each.text)]
                    yield from self._holding(prices[-1:], dealing)

    def open(self) -> Iterator[Quotation]:
        """Yields the last request and where its answer stands, what was refused, and what was last found."""
        last = next(
            (each for each in reversed(self._dealings) if self._told[each] and not _is_farewell(each)), None
        )
        if last is None:
            return
        if last.seq > self._settled:
            yield from ([Line.of(each)] for each in self._told[last])
        if last.reply and last is self._dealings[-1]:
            yield from self._holding(last.reply.question(), last)
        for dealing in reversed(self._dealings):
            if dealing.reply and not (dealing.has_failed and dealing.seq < self._settled):
                yield from self._holding(dealing.reply.refusals(), dealing)
        unsettled = [
            each for each in self._dealings if self._settled < each.seq <= last.seq and self._stands(each)
        ]
        for dealing in unsettled[: -_LAST_REPLIES - 1 : -1]:
            if (reply := dealing.reply) and (dealing is last or not reply.options()):
                yield from self._holding([each for each in reply.with_figures() if _is_prose(each)], dealing)
                yield from self._holding(
                    (reply.options() or reply.opening()) if dealing is last else [], dealing
                )

    def _choice(self) -> Iterator[Quotation]:
        """Yields the newest choice on which no tool has acted, after its options unless it was restated."""
        for before, dealing in reversed(list(pairwise(self._dealings))):
            chosen = [Line.of(each) for each in self._told[dealing] if each.leans]
            if chosen and before.reply and dealing.seq > self._settled and not dealing.has_acted:
                options = [] if dealing.reply and dealing.reply.options() else before.reply.proposal()
                yield [*filter(self._currency.holds, options), *chosen]
                return

    def _weight(self, said: Statement, dealing: Dealing) -> float:
        """It is 0 for a bare "yes", and for asking, waiting or haggling that a call has since settled."""
        is_settled, led_to_call = dealing.seq < self._settled, dealing.has_acted or dealing.has_failed
        is_over = is_settled and (said.act in ("refuse", "guess", "else") or _names_price(said.text))
        if is_over or (said.leans and said.act not in CHANGES and width(said.text) <= _BARE_WIDTH):
            return 0
        if said.surely("ask") or is_question(said.text):
            if led_to_call or (dealing.reply and dealing.reply.refusals()):
                return _ASKED
            return 0 if is_settled else said.tells + _UNSETTLED
        is_pointed = said.act in (*LASTING, *CHANGES, "task")
        if (
            is_settled
            and said.tells < _TELLS
            and not (led_to_call or said.lasts or (is_pointed and width(said.text) > _BARE_WIDTH))
        ):
            return 0
        return (
            max(said.tells, _TELLS) * (1 + said.lasts + is_pointed)
            + led_to_call
            + _UNSETTLED * (not is_settled)
        )

    def _still_said(self, dealing: Dealing) -> list[Statement]:
        is_brief = len(dealing.said) <= _BRIEF_SENTENCES
        said = (each for each in dealing.said if (is_brief or each.lasts) and not is_small_talk(each.text))
        return list(filter(self._currency.still_says, said))

    def _stands(self, dealing: Dealing) -> bool:
        """What was answered to words that are out of date goes with them, unless it reports a call."""
        return dealing.has_acted or not dealing.said or any(map(self._currency.still_says, dealing.said))

    def _holding(self, lines: Sequence[Line], dealing: Dealing) -> Iterator[Quotation]:
        held = filter(self._currency.holds, lines)
        return ([each] for each in held if dealing.has_acted or not self._currency.is_overtaken(each))


def _is_idle(said: Statement) -> bool:
    return said.surely("chat") and said.tells < _TELLS


def _is_farewell(dealing: Dealing) -> bool:
    asks = any(
        each.leans or each.surely("ask", "task", "rule", "revise") or is_question(each.text)
        for each in dealing.said
    )
    return any(map(_is_idle, dealing.said)) and not (asks or dealing.actions)


def _is_prose(line: Line) -> bool:
    """Whether it is a sentence, and no heading, nor an item or the lead of a list."""
    return line.text[0].isalpha() and line.text[-1] not in ":："


def _names_price(text: str) -> bool:
    return any(each.unit in _CURRENCIES for each in amounts(text))
