"""Reads numbers by their value, whether they are written in digits, in English words or in Chinese."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import cn2an

from longtalk_server.text.quantities import HAN_DIGITS, HAN_UNIT, NUMBER_VALUES, UNIT
from longtalk_server.text.segmenting import HAN, chinese_words, word_across
from longtalk_server.text.terms import terms

_WORD = rf"(?:{'|'.join(NUMBER_VALUES)})\b"
_SCALE = r"(?:hundred|thousand|million|billion)\b"
_TENS = "|".join(word for word, value in NUMBER_VALUES.items() if 20 <= value < 100)
ENGLISH_NUMBER = (
    rf"\b(?:a (?={_SCALE}))?(?:(?:{_TENS})[ -](?={_WORD})|{_SCALE},? (?:and )?(?={_WORD})"
    rf"|{_WORD}[ -](?={_SCALE})){{0,12}}{_WORD}"
)
"""A whole number in words, such as "twenty-one" or "a hundred and five"."""

_RANKS = (
    r"\b(?:first|second|third|fifth|eighth|ninth|twelfth|(?:four|six|seven|ten|eleven|\w+teen|\w+tie)th"
    r"|half|quarter|dozen|twice|double|triple)\b"
)
_AMOUNT = re.compile(
    rf"(?P<sign>(?:[<>≤≥±] ?)?(?:(?<![^\W{HAN}])(?<![%°])[-−]|\b(?i:minus|negative) |零下|负)?)"
    r"(?P<currency>[$€£¥]|百分之)?"
    r"(?P<number>\d+(?:[.,:/]\d+)*(?:[eE][-+−]?\d+| ?[×x] ?10\^?[-−]?\d+|[万亿千]+)?"
    rf"|[{HAN_DIGITS}]+(?:点[零〇一二三四五六七八九]+)?|(?i:{ENGLISH_NUMBER}|{_RANKS}))"
    rf"(?P<unit>(?:-?{UNIT}| ?{HAN_UNIT})(?:/[^\W\d{HAN}]+|/[{HAN}])?)?"
)
_SIGNS = re.compile(r"−|minus |negative |零下|负", re.IGNORECASE)
_SAME_UNITS = {"percent": "%", "百分之": "%", "dollar": "$", "USD": "$", "euro": "€", "EUR": "€"}
_FOLLOWING = re.compile(rf" ?[{HAN}]{{1,8}}|(?:[ -]?[^\W\d{HAN}]+){{1,3}}")


@dataclass(frozen=True, slots=True)
class Amount:
    value: Decimal | str
    """The number, or its text if it has no single value, as with 9:30 or 十几."""
    sign: str
    """A minus sign, a bound such as "<", or nothing."""
    unit: str
    """The unit, if it is a common one. Its case is kept, since mV is not MV."""
    counted: tuple[str, ...]
    """The words after a number that has no common unit, as in "5 tablets"."""

    def restates(self, other: "Amount") -> bool:
        if (self.value, self.sign, self.unit) != (other.value, other.sign, other.unit):
            return False
        return not self.counted or not other.counted or self.counted[0] in other.counted


def number(text: str) -> Decimal | None:
    """Returns the value of a numeral, or None if it has no single value, like 两三 ("two or three")."""
    if re.fullmatch(r"(?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+)?", text):
        return Decimal(text.replace(",", ""))
    if re.fullmatch(ENGLISH_NUMBER, text, re.IGNORECASE):
        return Decimal(_english_number(text.casefold()))
    if text.isascii():
        return None
    # The strict mode refuses a bare run of digits, which the others would read as 23 for 两三.
    mode: Literal["smart", "strict"] = "smart" if re.search("[百千万亿〇]", text) else "strict"
    try:
        return Decimal(str(cn2an.cn2an(text.replace("两", "二"), mode)))
    except (ValueError, ArithmeticError, LookupError):
        return None


def _english_number(text: str) -> int:
    total = group = 0
    for value in (NUMBER_VALUES[word] for word in re.findall(_WORD, text)):
        if value < 100:
            group += value
        elif value == 100:
            group = max(group, 1) * value
        else:
            total, group = total + max(group, 1) * value, 0
    return total + group


def amounts(text: str) -> Iterator[Amount]:
    """Yields every number in the text, with its sign and its unit."""
    text = unicodedata.normalize("NFKC", text)
    for found in _AMOUNT.finditer(text):
        # 一 begins many words that count nothing, such as 一起 ("together").
        if found[0] == "一" and word_across(text, found.end()):
            continue
        value = number(found["number"])
        unit = _unit(found["currency"] or "") + _unit(found["unit"] or "")
        yield Amount(
            found["number"].casefold() if value is None else value,
            _SIGNS.sub("-", found["sign"]).strip(),
            unit,
            () if unit else _counted(text, found.end()),
        )


def _unit(written: str) -> str:
    unit = re.sub(r"(?<=[a-z]{3})s\b", "", written.lstrip("-").replace(" ", ""))
    return _SAME_UNITS.get(unit, unit)


def _counted(text: str, start: int) -> tuple[str, ...]:
    if not (following := _FOLLOWING.match(text, start, start + 60)):
        return ()
    words = [word.text for word in chinese_words(following[0])][:3] or terms(following[0])
    # What comes after a function word, as in "5 of them", is not what is counted.
    opening = next(chinese_words(following[0]), None)
    return tuple(words) if terms(opening.text if opening else following[0].split()[0]) else ()
