"""Cuts a session into episodes: runs of turns on one matter, each as the lines that are worth quoting.

A sentence is weighed in its setting. Where the user mostly tells of their own affairs, their questions and
the short replies belong to the story too. Where they mostly ask about the world, only what they tell does.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np

from longtalk_server.domain.events import Message
from longtalk_server.domain.hides import says_anything
from longtalk_server.domain.readings import LASTING, Reading, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.journal.lines import KEPT, Address, Line
from longtalk_server.memory.journal.linking import topic_of
from longtalk_server.memory.journal.replies import QuotedReply, names_option, record_of
from longtalk_server.text.secrets import names_credential
from longtalk_server.text.sentences import is_question
from longtalk_server.text.terms import content_words, is_small_talk, width

BREAK = timedelta(hours=2)
LEAST_TURNS, MOST_TURNS = 4, 16
MOST_MESSAGES = 64
SAME_MATTER = 0.2
"""A turn opens an episode if no sentence of it has this cosine with one of the last turns."""
STORED = 0.15
"""A lesser line is not kept even for a request that wants its episode whole."""

_BRIEF_SENTENCES = 5
"""The sentences of a longer message stand on their own worth."""
_ENDING_LINES = 6
_OPTIONS_LAST = 2
"""An option can still be picked after so many more replies."""
_IN_EPISODE, _SHORT_REPLY = 0.75, 0.65
"""The shares of their episode's mean worth that any sentence of the user's gets, and a short reply."""
_CONSEQUENCE, _ANY_STORY = 0.25, 0.08
_ACCEPTED = 0.8
"""The worth of a "yes" to a plain offer, in any episode."""
_ANSWER_WIDTH = 60
_PATH = re.compile(r"(?<![!-~])(?:['\"~.]{0,2}/|[A-Z]:\\|[a-z]++://)[!-~]*+")

MessageAt = Callable[[int], Message | None]


@dataclass(frozen=True)
class Episode:
    first: int
    last: int
    when: datetime
    """The time of its last turn."""
    lines: tuple[Line, ...]
    ending: tuple[Line, ...] = ()
    """Its last turns, whatever they are worth."""
    session: str = ""

    @property
    def worth(self) -> float:
        return max((line.worth for line in self.lines), default=0)

    @cached_property
    def words(self) -> frozenset[str]:
        return content_words(" ".join(line.text for line in self.lines if line.worth >= KEPT))

    def holds(self, where: Address) -> bool:
        return where[0] == self.session and self.first <= where[1].seq <= self.last

    def named(self, session: str) -> "Episode":
        """Returns it as the user's other sessions get it, which is without fiction."""
        lines, ending = (
            tuple(replace(line, session=session) for line in each if not line.is_fiction)
            for each in (self.lines, self.ending)
        )
        return replace(self, lines=lines, ending=ending, session=session)


def cut_episodes(readings: Iterable[Reading], message_at: MessageAt) -> list[Episode]:
    """The readings are those of one path. Cutting again from an episode's first gives the same episodes."""
    runs = list[list[Reading]]()
    for reading in readings:
        if not runs or _opens(reading, runs[-1]):
            runs.append([])
        runs[-1].append(reading)
    return [episode for run in runs if (episode := _episode(run, message_at))]


def _told(reading: Reading) -> list[Statement]:
    return [each for each in reading.statements if each.by_user]


def _opens(reading: Reading, run: Sequence[Reading]) -> bool:
    if len(run) >= MOST_MESSAGES:
        return True
    said, turns = _told(reading), list(filter(None, map(_told, run)))
    if not (said and turns) or any(each.leans for each in said):
        return False
    if len(turns) >= MOST_TURNS or abs(said[0].when - turns[-1][0].when) >= BREAK:
        return True
    if len(turns) < LEAST_TURNS:
        return False
    recent = [each for turn in turns[-LEAST_TURNS:] for each in turn]
    return float((_topics(said) @ _topics(recent).T).max()) < SAME_MATTER


def _topics(said: Sequence[Statement]) -> Vectors:
    return np.array([topic_of(each) for each in said])


def _episode(run: Sequence[Reading], message_at: MessageAt) -> Episode | None:
    """Returns None if nothing is known of its messages."""
    messages = {each.seq: message_at(each.seq) for each in run}
    times = [said.when for each in run for said in each.statements]
    times = times or [message.when for message in messages.values() if message]
    if not times:
        return None
    own = {each.seq: _own_lines(each, messages[each.seq]) for each in run if _told(each)}
    density = sum(map(_best, own.values())) / max(len(own), 1)
    readings, lines, ending = {each.seq: each for each in run}, list[Line](), list[Line]()
    asked, is_open, replies = list[Line](), False, list[QuotedReply]()
    for reading in run:
        if reading.seq in own:
            before = message_at(reading.parent) if is_open and reading.parent is not None else None
            reply = QuotedReply.of(before, readings.get(before.seq), asked) if before else None
            replies = [*replies[-_OPTIONS_LAST:], reply] if reply else []
            asked, is_open = own[reading.seq], _may_quote_reply(reading)
            lines += _in_setting(reading, asked, replies, density)
            ending += asked[-2:]
        elif is_open and (reply := QuotedReply.of(messages[reading.seq], reading, asked)):
            lines += _reply_lines(reply, density)
            ending += (_lapsing(line, asked) for line in reply.opening())
        elif is_open:
            lines += (
                replace(each, worth=_SHORT_REPLY * density) for each in record_of(messages[reading.seq])
            )
    ending = ending[-_ENDING_LINES:]
    return Episode(run[0].seq, run[-1].seq, times[-1], tuple(_worth_keeping(lines, ending)), tuple(ending))


def _best(lines: Sequence[Line]) -> float:
    return min(max((line.worth for line in lines), default=0), 1)


def _lapsing(line: Line, answered: Sequence[Line]) -> Line:
    """What a reply says of a passing state passes with it."""
    ends = (
        each.until for each in answered if each.until and content_words(each.text) & content_words(line.text)
    )
    return replace(line, until=max(ends, default=None))


def _own_lines(reading: Reading, message: Message | None) -> list[Line]:
    """A long message is mostly material, so its sentences lose worth where few of them tell anything."""
    told, has_zone = _told(reading), message is not None and message.has_zone
    said = (each for each in told if each.realm in ("", "fiction") and each.act != "paste")
    lines = [Line.of(each, has_zone=has_zone) for each in said if _is_worded(each.text)]
    if len(told) <= _BRIEF_SENTENCES:
        return lines
    share = min(2 * sum(line.worth >= KEPT for line in lines) / len(told), 1)
    return [line if line.worth > 1 else replace(line, worth=line.worth * share) for line in lines]


def _is_worded(text: str) -> bool:
    """Whether it says anything, and is not for the most part a path, a link or a command."""
    return says_anything(text) and 2 * sum(map(len, _PATH.findall(text))) <= len(text)


def _may_quote_reply(asked: Reading) -> bool:
    """The reply may repeat a secret, or go on with a scene."""
    return not (asked.is_apart or asked.off_record or any(names_credential(s.text) for s in asked.statements))


def _in_setting(
    reading: Reading, own: Sequence[Line], replies: Sequence[QuotedReply], density: float
) -> Iterator[Line]:
    """Yields the user's lines, and whatever they need of the replies before."""
    statements = {each.span: each for each in reading.statements}
    is_brief = len(statements) <= _BRIEF_SENTENCES
    for line in own:
        said, worth, needed = statements[line.span], line.worth, list[Line]()
        if is_brief and not _is_idle(said):
            worth = max(
                worth, _IN_EPISODE * density, STORED if density >= _ANY_STORY or said.act in LASTING else 0
            )
        if line.may_change and said.about:
            worth = max(worth, STORED)
        reply, options = replies[-1] if replies else None, list[Line]()
        if is_brief and names_option(said.text) and not is_question(said.text):
            options = next(filter(None, (each.options() for each in reversed(replies))), [])
        if reply and is_brief and (options or said.leans or said.surely("agree")):
            taken_up = _ACCEPTED if reading.agrees and reply.offers else min(2 * density, 1)
            worth, needed = max(worth, taken_up, STORED), [*options, *reply.proposal()]
        elif (
            reply and line is own[0] and width(line.text) <= _ANSWER_WIDTH and not said.surely("ask", "rule")
        ):
            needed = reply.question()
        yield replace(line, worth=worth, needs=tuple(each.span for each in needed))
        yield from needed


def _is_idle(said: Statement) -> bool:
    """A question says nothing without its answer, which brings it along."""
    is_chat = said.surely("chat") and said.tells < 0.3
    return is_chat or said.surely("ask") or is_question(said.text) or is_small_talk(said.text)


def _reply_lines(reply: QuotedReply, density: float) -> Iterator[Line]:
    for line in reply.commitments():
        yield replace(_lapsing(line, reply.answered), worth=min(STORED + 2 * density, 1))
    if any(each.until for each in reply.answered):
        return
    yield from (replace(line, worth=_SHORT_REPLY * density) for line in reply.remarks())
    if any(each.kind in ("rule", "fact") for each in reply.answered):
        # A reply to a constraint opens with what follows from it. A mere offer stays out of the head.
        worth = max(0 if reply.offers else _SHORT_REPLY * density, _CONSEQUENCE * _best(reply.answered))
        yield from (replace(line, worth=worth) for line in reply.opening()[:1])


def _worth_keeping(lines: Sequence[Line], ending: Sequence[Line]) -> list[Line]:
    """Returns the lines of some worth, and all that they or the ending need. Each is there once."""
    by_span = dict[Span, Line]()
    for line in lines:
        known = by_span.get(line.span, line)
        by_span[line.span] = replace(known, worth=round(max(known.worth, line.worth), 2))
    kept, needed = list[Line](), {span for line in ending for span in line.needs}
    for span in sorted(by_span, reverse=True):
        if by_span[span].worth >= STORED or span in needed:
            kept.append(by_span[span])
            needed.update(by_span[span].needs)
    return kept[::-1]
