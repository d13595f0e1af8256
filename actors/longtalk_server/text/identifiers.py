"""Tells a request for an identifier, such as a number or a name, and finds the words that can give one.

An identifier only labels a thing. So nobody sets it aside for a task, and what else is said of the thing,
such as when it ends or what it costs, is no part of it. A *figure* is an identifier that is a number or code.
"""

import re
from datetime import date

from longtalk_server.text.dates import mentions
from longtalk_server.text.quantities import HAN_UNIT, NUMBER_WORDS, UNIT, long_numbers
from longtalk_server.text.terms import terms

_FIGURE = re.compile(
    r"\b(?:number|reference|ref|(?:pass|post|zip)?code|pin|password|combination)s?\b(?! of\b)|\bno\."
    r"|(?<![\d一二三四五六七八九十])号码?|码|口令|邮编",
    re.IGNORECASE,
)
_NOUN = re.compile(
    rf"(?P<figure>{_FIGURE.pattern})|名字|姓名|昵称|邮箱|[地住]址|电话|生日|出生日期|车牌(?!号)"
    r"|\b(?:(?:user|sur|nick)?name|(?-i:ID)|plate|handle|login|key|token|e-?mail|address"
    r"|birthday|date of birth)s?\b",
    re.IGNORECASE,
)
_NEXT_WORD = re.compile(r" [A-Za-z]+|(?![忘别不就也都请你从删清给吧了的这那和跟])[一-鿿]{2}")
_SEVERAL = re.compile(r"\b(?:and|or|plus|as well as)\b|, my\b|[、&和与跟](?!你)|还有|以及", re.IGNORECASE)
_RESTATES = re.compile(r"\d|\bthat (?![a-z]+\W*$)", re.IGNORECASE)
_SPELLED = re.compile(
    rf"(?:\b(?:{NUMBER_WORDS}|oh)\b[ -]?){{3}}|[零〇幺一二三四五六七八九]{{3}}|[是叫为用] ?[a-z]{{3}}",
    re.IGNORECASE,
)
_MEASURE = re.compile(
    r"\b(?:from|until|till|through|since|by) (?:19|20)\d\d\b|[$€£¥][\d.]+|\b\d\d?:\d\d\b"
    rf"|(?<![A-Za-z\d.-])[\d.]{{1,6}}(?:{UNIT}|(?!号){HAN_UNIT}| (?:an?|per|each) \w)"
)
_COUNTING = re.compile(r"(?<=[A-Za-z-])\d|(?<!\d)\d++( [a-z]+)?")
"""A figure, and the word after it. It is a count if that is a noun, as in "3 points"."""


def names_identifier(request: str) -> bool:
    return bool(_head(request) or long_numbers(request))


def names_only_a_figure(request: str) -> bool:
    """Whether the request is for one number or code, as "forget my passport number" is."""
    head = None if _SEVERAL.search(request) or _RESTATES.search(request) else _head(request)
    return bool(head and head["figure"])


def may_give_figure(text: str) -> bool:
    """Whether the text speaks of a number or a code, or has one that is no date, time or amount."""
    if _FIGURE.search(text) or long_numbers(text) or _SPELLED.search(text):
        return True
    for each in mentions(text, date(2000, 1, 1)):  # Any day will do, since only the words are wanted.
        text = text if re.fullmatch(r"\w{1,3}号|\d+", each.text) else text.replace(each.text, " ")
    text = _MEASURE.sub(" ", text)
    return any(not (found[1] and terms(found[1])) for found in _COUNTING.finditer(text))


def _head(request: str) -> re.Match[str] | None:
    """Finds an identifier's noun that no other noun follows, as one does in "my PIN pad"."""
    for found in _NOUN.finditer(request):
        if not ((after := _NEXT_WORD.match(request, found.end())) and terms(after[0])):
            return found
    return None
