"""The screener's labelled sentences, and which of them a request names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from longtalk_server.domain.readings import LASTING
from longtalk_server.offline.training.dialogue import words
from longtalk_server.offline.training.episodes import LabelledChat
from longtalk_server.offline.training.wording import Kin, Subject

SELF = Kin("self", "", {})

_UNLABELLED = re.compile(
    r"(?:pass(?:word|code)|\bpin\b|code|token|key|combination|密码|口令|验证码|卡号).*\w*\d|password is"
    r"|pretend|role.?play|扮演|假装",
    re.IGNORECASE,
)
"""Sentences from elsewhere that may well have an intent."""
_OTHERS = re.compile(
    r"\b(?:s?he|his|her|they|(?:my|our) \w+)\b|\b[A-Z][a-z]+ (?:is|has|\w+s)\b|'s\b"
    r"|[他她爸妈儿女哥姐弟妹爷奶娃孩老小猫狗友]"
)


@dataclass(frozen=True, slots=True)
class Point:
    """A subject, for one person. Without a subject it is all about them, and without a person anybody's."""

    subject: Subject | None
    person: Kin | None


@dataclass(frozen=True, slots=True)
class Lesson:
    text: str
    """It marks a replacement as <<this>>, and anything else beside a request as ((this))."""
    label: str | None = None
    about: tuple[str, ...] = ()
    """The answers that are right. None is known if it is empty."""
    asks: tuple[Point, ...] = ()
    tells: tuple[Point, ...] = ()
    source: str = ""
    """The sentence of an episode that this one is, or restates."""
    thread: str = ""
    may_tell: bool = False
    """Whether it may be about a subject, without a label that says so."""
    is_candidate: bool = True
    """Whether the requests of its batch are tried on it."""


def episode_lessons(episode: LabelledChat, number: int) -> list[Lesson]:
    return [
        Lesson(
            text,
            None if _UNLABELLED.search(text) else "",
            () if _OTHERS.search(text) else ("", "self"),
            source=text,
            thread=f"{number}{line.thread or at}",
            may_tell=line.act in LASTING,
        )
        for at, line in enumerate(episode)
        if line.sentence.by_user and line.act not in ("forget", "paste") and (text := line.sentence.text)
    ]


def talk_lessons(talk: Sequence[str]) -> list[Lesson]:
    return [Lesson(text, "", may_tell=True) for text in talk if not _UNLABELLED.search(text)]


def is_named(request: Lesson, sentence: Lesson) -> bool | None:
    """Whether the request names the sentence. None if that is doubtful or unknown."""
    if request.source == sentence.source != "":
        return True
    if request.source:
        near = len(words(request.source) & words(sentence.text)) > 1
        return None if near or request.thread == sentence.thread else False
    if sentence.may_tell:
        may_be = any(not at.subject or at.subject.words & words(sentence.text) for at in request.asks)
        return None if may_be else False
    verdicts = {_covers(asked, told) for asked in request.asks for told in sentence.tells}
    return True if True in verdicts else None if None in verdicts else False


def _covers(asked: Point, told: Point) -> bool | None:
    whose = _same_person(asked.person, told.person)
    if not asked.subject:
        return whose if told.person else False
    if not told.subject or whose is False:
        return False
    if asked.subject is told.subject or asked.subject.kind in told.subject.broader:
        return whose
    near = asked.subject.kind in told.subject.undecided
    return None if near or told.subject.kind in asked.subject.undecided | asked.subject.broader else False


def _same_person(one: Kin | None, other: Kin | None) -> bool | None:
    if not (one and other):
        return (one or other or SELF) is SELF or None
    relations = {one.relation, other.relation}
    return one == other or (
        None if relations in ({"partner"}, {"child", "son"}, {"child", "daughter"}) else False
    )
