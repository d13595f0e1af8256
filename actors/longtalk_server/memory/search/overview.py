"""Recognises a question about the conversation as a whole, which its words alone would not answer."""

import re
from dataclasses import dataclass
from typing import Self

from longtalk_server.text.terms import is_character, terms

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
_GATHERS = re.compile(
    r"\bhow many\b.{0,200}\b(?:(?:i|we)(?: \w+)? (?:mention|tell|told|say|said|ask|talk|list|name|br\w+ up)"
    r"|in (?:all|total))"
    r"|\b(?:all|every) (?:the )?(?:\w+ ){1,3}(?:i|we)\b"
    r"|(?:一共|总共|[提说问讲][到过起]).{0,8}(?:几|多少|哪些)",
    re.IGNORECASE,
)
_OF_TALK = frozenset(
    terms("talk discuss chat conversation say ask tell give thing everything quick 我们 聊天 对话 讨论 内容")
)


@dataclass(frozen=True, slots=True)
class Overview:
    """Each strength is 1 for a question with no other subject, and less the more it names."""

    summary: float = 0
    opening: float = 0
    gathers: bool = False
    """Whether the question counts or lists mentions, so that every good match is needed."""

    def __bool__(self) -> bool:
        return bool(self.summary or self.opening or self.gathers)

    @classmethod
    def of(cls, text: str) -> Self:
        if len(text) > 400:  # It brings its own material to sum up.
            return cls()
        rest = _OPENING.sub(" ", _SUMS_UP.sub(" ", text))
        subject = {term for term in terms(rest) if not is_character(term)} - _OF_TALK
        strength = min(1, 2 / (len(subject) + 0.01)) ** 1.5
        found = (bool(pattern.search(text)) for pattern in (_SUMS_UP, _OPENING))
        return cls(strength * next(found), strength * next(found), bool(_GATHERS.search(text)))
