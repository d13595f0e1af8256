"""Cuts a session into episodes: runs of turns on one matter, each as the lines that are worth quoting.

A sentence is weighed in its setting. Where the user mostly tells of their own affairs, their questions and
the short replies belong to the story too. Where they mostly ask about the world, only what they tell does.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np

from longtalk_server.domain.events import Message
from longtalk_server.domain.hides import says_anything
from longtalk_server.domain.readings import Reading, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.journal.lines import KEPT, Address, Line
from longtalk_server.memory.journal.linking import topic_of
from longtalk_server.memory.journal.replies import QuotedReply
from longtalk_server.text.secrets import names_credential
from longtalk_server.text.terms import content_words, is_small_talk, width

BREAK = timedelta(hours=2)
LEAST_TURNS, MOST_TURNS = 4, 16
MOST_MESSAGES = 64
SAME_MATTER = 0.2
"""A turn opens an episode if no sentence of it has this cosine with one of the last turns."""
STORED = 0.15
"""A lesser line is not kept even for a request that wants its episode whole."""

_BRIEF_SENTENCES = 5
"""A longer message is mostly material, so its sentences stand on their own worth."""
_BESIDE_TELLING, _IN_EPISODE, _SHORT_REPLY = 0.4, 0.6, 0.55
"""What a sentence gets of its message's worth, and what it and a reply get of their episode's."""
_ACCEPTED = 0.8
"""The worth of a "yes" to a plain offer, in any episode."""
_ANSWER_WIDTH = 60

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
    times = [said.when for each in run for said in each.statements] or [
        m.when for m in messages.values() if m
    ]
    if not times:
        return None
    own = {each.seq: _own_lines(each, messages[each.seq]) for each in run if _told(each)}
    bests = [min(max((line.worth for line in lines), default=0), 1) for lines in own.values()]
    density = sum(bests) / max(len(bests), 1)
    readings, lines, ending = {each.seq: each for each in run}, list[Line](), list[Line]()
    asked: Reading | None = None
    for reading in run:
        if reading.seq in own:
            before = message_at(reading.parent) if asked and reading.parent is not None else None
            reply = QuotedReply.of(before, readings.get(before.seq)) if before and _is_open(asked) else None
            lines += _in_setting(reading, own[reading.seq], reply, density)
            ending, asked = [*ending[-2:], *own[reading.seq][-2:]], reading
        elif _is_open(asked) and (reply := QuotedReply.of(messages[reading.seq], reading)):
            passing = [line for line in own[asked.seq] if line.until] if asked else []
            lines += (_echoing(line, passing) for line in _reply_lines(reply, density))
            ending += (_echoing(line, passing) for line in reply.opening())
    kept = sorted(_merged(lines), key=lambda line: line.span)
    return Episode(run[0].seq, run[-1].seq, times[-1], tuple(kept), tuple(ending[-6:]))


def _own_lines(reading: Reading, message: Message | None) -> list[Line]:
    has_zone = message is not None and message.has_zone
    said = (each for each in _told(reading) if each.realm in ("", "fiction") and each.act != "paste")
    return [Line.of(each, has_zone=has_zone) for each in said if says_anything(each.text)]


def _is_open(asked: Reading | None) -> bool:
    """Whether the reply to this message may be quoted. It may repeat a secret, or go on with a scene."""
    if asked is None:  # What it answers is in another episode, and may be either.
        return False
    return not (asked.is_apart or asked.off_record or any(names_credential(s.text) for s in asked.statements))


def _in_setting(
    reading: Reading, own: Sequence[Line], reply: QuotedReply | None, density: float
) -> Iterator[Line]:
    """Yields the user's lines, and whatever they need of the reply before."""
    said = {each.span: each for each in reading.statements}
    is_brief = len(said) <= _BRIEF_SENTENCES
    pasted = sum(each.act == "paste" for each in said.values()) / len(said)
    setting = max(
        _BESIDE_TELLING * min(max((line.worth for line in own), default=0), 1), _IN_EPISODE * density
    )
    for line in own:
        worth, needed = line.worth, list[Line]()
        if not is_brief:
            worth *= 1 - pasted
        elif not _is_idle(said[line.span]):
            worth = max(worth, setting)
        if reply and is_brief and said[line.span].leans:
            taken_up = _ACCEPTED if reading.agrees and reply.offers else min(2 * density, 1)
            worth, needed = max(worth, taken_up), reply.proposal()
        elif reply and line is own[0] and width(line.text) <= _ANSWER_WIDTH:
            needed = reply.question()
        if worth >= STORED:
            yield replace(line, worth=round(worth, 2), needs=tuple(each.span for each in needed))
            yield from needed


def _is_idle(said: Statement) -> bool:
    return is_small_talk(said.text) or (said.surely("chat") and said.tells < KEPT)


def _reply_lines(reply: QuotedReply, density: float) -> Iterator[Line]:
    for line in reply.commitments():
        yield replace(line, worth=round(min(KEPT / 2 + 2 * density, 1), 2))
    if (worth := round(_SHORT_REPLY * density, 2)) >= STORED:
        yield from (replace(line, worth=worth) for line in reply.remarks())


def _echoing(line: Line, passing: Sequence[Line]) -> Line:
    """A reply that goes on about a passing state lapses with it."""
    words = content_words(line.text) if passing else frozenset()
    ends = [each.until for each in passing if each.until and words & content_words(each.text)]
    return replace(line, until=max(ends)) if ends else line


def _merged(lines: Iterable[Line]) -> Iterable[Line]:
    """A reply's sentence may have been taken for several reasons."""
    by_span = dict[Span, Line]()
    for line in lines:
        known = by_span.get(line.span, line)
        by_span[line.span] = replace(known, worth=max(known.worth, line.worth))
    return by_span.values()
