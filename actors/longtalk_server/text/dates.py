"""Finds the days that a text speaks of, counting from the day on which it was written.

General date parsers take milliseconds a sentence and return instants. Ranking needs periods
("in July", "上个月"), for every message of a session as it wakes.

A wrong date is worse than none, since `resolved` prints it in the prompt. So a match counts only if it is
a whole expression: one that cuts a word or a number, or that is part of a longer expression, is skipped.
"""

import calendar
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from string import ascii_lowercase, ascii_uppercase

from longtalk_server.text.amounts import ENGLISH_NUMBER, number
from longtalk_server.text.quantities import HAN_DIGITS, NUMBER_WORDS
from longtalk_server.text.segmenting import word_across

# Not the calendar module's names, which follow the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = _MONTH_NAMES.split()
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in _MONTHS) + "|sept"
_WEEKDAY = "|".join(_WEEKDAYS)
_VAGUE_COUNTS = {"a couple of": (2, 3), "a few": (2, 6), "few": (2, 6), "several": (3, 9), "几": (2, 9)}
_VAGUE = "|".join(_VAGUE_COUNTS)
_UNITS = {
    "天": "day",
    "周": "week",
    "星期": "week",
    "礼拜": "week",
    "月": "month",
    "年": "year",
    "weekend": "week",
}
_STEPS = {"last": -1, "past": -1, "this": 0, "next": 1, "上": -1, "这": 0, "本": 0, "下": 1}
_DAYS = {
    "the day before yesterday": -2,
    "day before yesterday": -2,
    "yesterday": -1,
    "last night": -1,
    "today": 0,
    "tonight": 0,
    "this morning": 0,
    "the day after tomorrow": 2,
    "day after tomorrow": 2,
    "tomorrow": 1,
    "大前天": -3,
    "前天": -2,
    "昨天": -1,
    "昨晚": -1,
    "今天": 0,
    "今晚": 0,
    "明天": 1,
    "大后天": 3,
    "后天": 2,
}
_YEARS = {"大前年": -3, "前年": -2, "去年": -1, "今年": 0, "明年": 1, "后年": 2}


@dataclass(frozen=True, slots=True)
class Period:
    first: date
    last: date


@dataclass(frozen=True, slots=True)
class DateMention:
    text: str
    period: Period
    relative: bool


def _around(day: date, unit: str, steps: int = 0) -> Period:
    """The day, week, month or year that lies some steps from the one holding `day`."""
    match _UNITS.get(unit, unit):
        case "day":
            return Period(day + timedelta(steps), day + timedelta(steps))
        case "week":
            monday = day + timedelta(7 * steps - day.weekday())
            return Period(monday, monday + timedelta(6))
        case "month":
            year, month = divmod(day.year * 12 + day.month - 1 + steps, 12)
            return Period(
                date(year, month + 1, 1), date(year, month + 1, calendar.monthrange(year, month + 1)[1])
            )
        case _:
            return Period(date(day.year + steps, 1, 1), date(day.year + steps, 12, 31))


def _calendar(found: re.Match[str], today: date) -> Period:
    parts = {"year": None, "month": None, "day": None} | found.groupdict()
    if step := parts.get("year_step"):
        parts["year"] = str(today.year + (_YEARS[step] if step in _YEARS else _STEPS[step]))
    if not (name := parts["month"]):
        return _around(date(int(found["year"]), 1, 1), "year")
    month = int(name) if name.isdigit() else [month[:3] for month in _MONTHS].index(name[:3]) + 1
    # With no year, people mean the past unless the month is close ahead.
    year = int(parts["year"] or today.year - (month > today.month + 3) + (month + 9 <= today.month))
    return _around(date(year, month, int(parts["day"] or 1)), "day" if parts["day"] else "month")


def _ago(found: re.Match[str], today: date) -> Period:
    """A vague count gives the whole period that it may mean, and so never a single day."""
    if found[1] in _VAGUE_COUNTS:
        least, most = _VAGUE_COUNTS[found[1]]
        return Period(_around(today, found[2], -most).first, _around(today, found[2], -least).last)
    if (count := 1 if found[1] == "a" else number(found[1])) is None:
        raise ValueError(f"{found[1]} has no single value.")
    return _around(today, found[2], -int(count))


def _steps(word: str) -> int:
    """Chinese repeats the character for each further step, so 上上周 is two weeks back."""
    return _STEPS[word] if word in _STEPS else _STEPS[word[0]] * len(word)


def _english_weekday(found: re.Match[str], today: date) -> Period:
    ahead = _WEEKDAYS.index(found[2]) - today.weekday()
    return _around(
        today, "day", {"last": -(-ahead % 7 or 7), "this": ahead, "next": ahead % 7 or 7}[found[1]]
    )


def _chinese_weekday(found: re.Match[str], today: date) -> Period:
    monday = _around(today, "week", _steps(found[1])).first
    return _around(monday, "day", min(6, "一二三四五六日天".index(found[2])))


def _two_steps(found: re.Match[str], today: date) -> Period:
    step = -1 if found[2] == "before last" else 1
    if found[1] not in _WEEKDAYS:
        return _around(today, found[1], 2 * step)
    ahead = step * (_WEEKDAYS.index(found[1]) - today.weekday())
    return _around(today, "day", step * ((ahead % 7 or 7) + 7))


def _stepped(found: re.Match[str], today: date) -> Period:
    return _around(today, found[2], _steps(found[1]))


_YEAR = r"(?P<year>(?:19|20)\d\d)(?!\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR_AFTER = rf"(?:,? ?{_YEAR}|,? (?:of )?(?P<year_step>last|this|next) year\b)"
_PERIOD = rf"(?:night|week|month|year|{_WEEKDAY}|{_MONTH}|spring|summer|autumn|fall|winter|time)"
_HAN_STEP = "(上{1,4}|下{1,4}|[这本])个?"
_Rule = Callable[[re.Match[str], date], Period]
_SOURCES: tuple[tuple[str, _Rule], ...] = (
    (rf"{_YEAR}[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)", _calendar),
    (
        rf"(?:{_YEAR}年|(?P<year_step>{'|'.join(_YEARS)})的?)?(?P<month>\d\d?)月(?:(?P<day>\d\d?)[日号]?)?",
        _calendar,
    ),
    (rf"\b{_DAY} (?:of )?(?P<month>{_MONTH})\b{_YEAR_AFTER}?", _calendar),
    (rf"\b(?P<month>{_MONTH})\.? {_DAY}\b{_YEAR_AFTER}?", _calendar),
    (rf"\b(?P<month>{_MONTH})(?: of)?{_YEAR_AFTER}", _calendar),
    (rf"\b(?:in|of|during|since|early|late|mid|last|by)[ -](?P<month>{'|'.join(_MONTHS)})\b", _calendar),
    (rf"\b(?:in|during|since|of) {_YEAR}", _calendar),
    (rf"{_YEAR}年", _calendar),
    ("|".join(_DAYS), lambda found, today: _around(today, "day", _DAYS[found[0]])),
    ("|".join(_YEARS), lambda found, today: _around(today, "year", _YEARS[found[0]])),
    (rf"\b(\d{{1,4}}|{_VAGUE}|{ENGLISH_NUMBER}|a) (day|weekend|week|month|year)s? ago", _ago),
    (rf"(\d{{1,4}}|几|[{HAN_DIGITS}]{{1,9}})个?(天|周|星期|礼拜|(?<=个)月|年)[以之]?前", _ago),
    (rf"\bthe (weekend|week|month|year|{_WEEKDAY}) (before last|after next)\b(?! {_PERIOD})", _two_steps),
    (rf"\b(last|this|next) ({_WEEKDAY})", _english_weekday),
    (rf"{_HAN_STEP}(?:周|星期|礼拜)([一二三四五六日天])", _chinese_weekday),
    (r"\b(last|past|this|next) (weekend|week|month|year)", _stepped),
    (rf"{_HAN_STEP}(周|星期|礼拜|月)", _stepped),
)
_RULES = tuple((re.compile(source, re.ASCII), rule) for source, rule in _SOURCES)

_SPAN = r"(?:hour|day|night|week|weekend|fortnight|month|year)s?"
_HAN_SPAN = rf"第?[\d{HAN_DIGITS}几半]*个?(?:天|日|晚|周|星期|礼拜|月|年)"
_OFFSET_BEFORE = re.compile(
    rf"(?:\b(?:{_SPAN}|{_WEEKDAY}|eve) (?:before|after|from|prior to|ahead of|following|ago)"
    rf"|\b(?:a|{NUMBER_WORDS}|\d+) (?:week|fortnight)s?(?: on)?) $|大$"
)
"""What makes a date the starting point of another, as in "a week from tomorrow"."""
_OFFSET_AFTER = re.compile(
    rf"的?(?:[之以往]?[前后]|再过|[早晚])[推数]?的?(?=[第\d{HAN_DIGITS}几半]){_HAN_SPAN}"
    rf"| (?:week|fortnight)\b| (?:before|after) (?:that|then|last|next)\b"
)
_COUNT_BEFORE = re.compile(
    rf"(?:\b(?:{NUMBER_WORDS}|{_SPAN}|half|point)|\d)(?:,|,? and| or| to| of| ?[-–~])?[ -]?$|\d[.,/]$"
    r"|\b(?:about|around|roughly|approximately|some|maybe|nearly|almost|over|under|than|least|most) $|~ ?$"
    rf"|[{HAN_DIGITS}\d天周月年][点到至或又、]?$|(?:[第几数好约近]|大概|差不多|至少|不到|超过)$"
)
"""What makes a count part of a larger one, of a range or of an estimate."""
_COUNT_AFTER = re.compile(r" or (?:so|more|less|two)\b| (?:yesterday|today|tomorrow)\b|左右")
_OF_A_SERIES = re.compile(
    rf"\b(?:the|my|our|your|his|her|their|its|every) (?:last|next) (?:night|{_WEEKDAY})$"
)
"""In "our last night" and "the next Monday", the speaker does not count from today."""
_OF_A_PERIOD = re.compile(rf" of\b| in (?:{_MONTH})\b")
_JOINED = re.compile(r"的?| |,? of ")
_HAN_SUFFIXES = "初中末底内去来"
"""The dictionary joins these to a date without changing what it means, as in 月底 and 三天前去."""
_LOWER_CASE = str.maketrans(ascii_uppercase, ascii_lowercase)
_HINT = re.compile(r"day|night|morn|morrow|week|month|year|19|20|[天晚周期拜月年]|\b(?:" + _MONTH + r")\b")


def mentions(text: str, today: date) -> list[DateMention]:
    """Returns the dates in the order of the text. Any that is impossible or not whole is left out."""
    lowered = text.lower() if text.isascii() else text.translate(_LOWER_CASE)
    if not _HINT.search(lowered):
        return []
    taken: dict[tuple[int, int], DateMention] = {}
    claimed = bytearray(len(text))
    for pattern, rule in _RULES:
        for found in _whole_words(pattern, lowered):
            start, end = found.span()
            if any(claimed[start:end]):
                continue
            claimed[start:end] = b"\1" * (end - start)
            with suppress(ValueError, OverflowError):
                if not _is_part(found, rule):
                    taken[start, end] = DateMention(
                        text[start:end], rule(found, today), rule is not _calendar
                    )
    # In "a year ago today" and 去年的今天, each date changes what the other means.
    for first, second in pairwise(sorted(taken.items(), key=lambda item: item[0])):
        if _JOINED.fullmatch(lowered, first[0][1], second[0][0]) and not _agree(first[1], second[1]):
            taken.pop(first[0], None)
            del taken[second[0]]
    return [taken[bounds] for bounds in sorted(taken)]


def _whole_words(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yields the matches that cut no word and no number. The 前天 in 之前天气 cuts two words."""
    position = 0
    while found := pattern.search(text, position):
        start, end = found.span()
        cuts = _cuts_token(text, start) or _cuts_token(text, end) or bool(word_across(text, start))
        if not cuts and (last := word_across(text, end)):
            # A date with its time of day, such as 昨天晚上, is one word in the dictionary.
            extends = last.start == start and last.end - end > 1
            cuts = not extends and text[end : last.end] not in _HAN_SUFFIXES
        position = start + 1 if cuts else end
        if not cuts:
            yield found


def _cuts_token(text: str, position: int) -> bool:
    pair = text[max(position - 1, 0) : position + 1]
    return len(pair) == 2 and pair.isascii() and (pair.isalpha() or pair.isdigit())


def _is_part(found: re.Match[str], rule: _Rule) -> bool:
    """Whether the words around a relative date make it part of a longer expression."""
    if rule is _calendar:
        return False
    text, (start, end) = found.string, found.span()
    reach = max(start - 40, 0)
    if rule is _ago:
        vague = found[1] in _VAGUE_COUNTS and found[1].isascii()
        if not vague and (_COUNT_BEFORE.search(text, reach, start) or _COUNT_AFTER.match(text, end)):
            return True
    if found[0].startswith(("last", "next")) and (
        _OF_A_SERIES.search(text, reach, end) or _OF_A_PERIOD.match(text, end)
    ):
        return True
    return bool(_OFFSET_BEFORE.search(text, reach, start) or _OFFSET_AFTER.match(text, end))


def _agree(first: DateMention, second: DateMention) -> bool:
    return first.period.first <= second.period.last and second.period.first <= first.period.last


def resolved(text: str, today: date) -> str:
    """A note such as " (yesterday = 2024-02-29)" for each relative day in the text, or nothing."""
    days = {
        mention.text: mention.period.first
        for mention in mentions(text, today)
        if mention.relative and today != mention.period.first == mention.period.last
    }
    return "".join(f" ({words} = {day})" for words, day in days.items())
