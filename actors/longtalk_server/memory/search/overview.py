"""Recognises a question about the conversation as a whole, which its words alone would not answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from longtalk_server.domain.events import Message
from longtalk_server.text.terms import is_character, terms

OPENING_MESSAGES = 8

Said = tuple[str, Message]
"""A message after the id of its session, which is empty for the session at hand."""

_SUMS_UP = re.compile(
    r"\b(?:sum(?:mari[sz]e|mary|(?: \w+){0,2} up)|recap|overview|run-?down|take-?aways?|so far|up to now"
    r"|(?:main|key) (?:points|findings|results|decisions)"
    r"|(?:we|our) (?:conclu|deci|agree|settle|find|found)\w*"
    r"|where (?:are|do|did|were) (?:we|things)(?: \w+)?\W*$|(?:still|left) (?:open|to do|outstanding))"
    r"|总结|回顾|梳理|概括|汇总|归纳|[捋理]一[下捋理]|(?:目前|现在)为止|迄今|[哪什][些么](?:结论|决定|进展)",
    re.IGNORECASE,
)
_OPENING = re.compile(
    r"\b(?:(?:very|the) (?:start|beginning|outset)"
    r"(?! (?:of (?!(?:this|our|the) (?:chat|conv|talk|sess))|date|time))"
    r"|(?:we|i) (?:start|beg[aiu]n|open|kick)\w*(?: \w+){0,2} (?:with|off|out)"
    r"|(?:first|earliest|opening) (?:thing|question|message|topic|subject|request)"
    r"|(?:ask|say|said|talk|discuss|mention|bring|brought)\w*(?: \w+){0,2} first)\b"
    r"|[最一刚]开始|最初|最早|最先|开头|起初|第一[个句件条](?:问题|话|事|消息)",
    re.IGNORECASE,
)
_NTH_DAY = re.compile(
    r"\b(?:the|our) (?:very )?(\w+) day\b(?! (?:of|at|in)\b)|\bday (\w+)\b|(?<!的)[第头]([一二三四五])天",
    re.IGNORECASE,
)
_NUMBERS = "first one 1 一", "second two 2 二", "third three 3 三", "fourth four 4 四", "fifth five 5 五"
_OURS = re.compile(
    r"\b(?:we|our|my|so far|I(?:'ve| have| said| told| did))\b|我[们的]|咱|为止", re.IGNORECASE
)
_GATHERS = re.compile(
    r"\bhow many\b.{0,200}\b(?:(?:i|we)(?: \w+)? (?:mention|tell|told|say|said|ask|talk|list|name|br\w+ up)"
    r"|in (?:all|total))"
    r"|\b(?:all|every) (?:the )?(?:\w+ ){1,3}(?:i|we)\b"
    r"|(?:一共|总共|[提说问讲][到过起]).{0,8}(?:几|多少|哪些)",
    re.IGNORECASE,
)
_OF_TALK = frozenset(
    terms("talk discuss chat conversation say ask tell give thing everything quick 我们 聊天 对话 讨论 内容")
    + terms("short brief whole session today point topic main key 简单 帮我 给我 今天 刚才 聊过")
)


@dataclass(frozen=True, slots=True)
class Overview:
    """Each strength is 1 for a question with no other subject, and less the more it names."""

    summary: float = 0
    opening: float = 0
    day: int = 0
    """The conversation's day that `opening` asks about, counted from 1, or 0 for the first messages."""
    gathers: bool = False
    """Whether the question counts or lists mentions, so that every good match is needed."""

    def __bool__(self) -> bool:
        return bool(self.summary or self.opening or self.gathers)

    @classmethod
    def of(cls, text: str) -> Self:
        if len(text) > 400:  # It brings its own material to sum up.
            return cls()
        named = {word for found in _NTH_DAY.findall(text.lower()) for word in found}
        day = next((nth for nth, words in enumerate(_NUMBERS, 1) if named.intersection(words.split())), 0)
        rest = _NTH_DAY.sub(" ", _OPENING.sub(" ", _SUMS_UP.sub(" ", text)))
        subject = {term for term in terms(rest) if not is_character(term)} - _OF_TALK
        strength = min(1, 2 / (len(subject) + 0.01)) ** 1.5
        # Anything can be summed up. It is the conversation if nothing else is named, or the subject is ours.
        sums_up = _SUMS_UP.search(text) and (not subject or _OURS.search(text))
        opens = day or _OPENING.search(text)
        return cls(strength if sums_up else 0, strength if opens else 0, day, bool(_GATHERS.search(text)))

    def messages_meant(self, held: Sequence[Said], fetched: Sequence[Said]) -> list[tuple[Said, float]]:
        """Returns the messages that `opening` asks about, each with how surely it does."""
        said = sorted((*held, *fetched), key=lambda each: each[1].when)
        if self.day:
            day = sorted({message.when.date() for _, message in said})[self.day - 1 : self.day]
            return [(each, self.opening) for each in said if each[1].when.date() in day]
        starts = [each for each in said if each[1].parent is None]
        # A session that has only just begun has no start to ask about, so the question means the others.
        if held:
            starts = list(held) if held[0][1].parent is None else [each for each in starts if not each[0]]
        first = enumerate(starts[:OPENING_MESSAGES])
        return [(each, self.opening * (1 - at / OPENING_MESSAGES) ** 2) for at, each in first]
