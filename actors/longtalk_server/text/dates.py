"""Finds the days that a text speaks of, counting from the day on which it was written.

General date parsers take milliseconds a sentence and return instants. Ranking needs periods
("in July", "上个月"), for every message of a session as it wakes.
"""

import calendar
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

from longtalk_server.text.quantities import NUMBER_WORDS

# Not the calendar module's names, which follow the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = _MONTH_NAMES.split()
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in _MONTHS) + "|sept"
_COUNTS = {
    **{word: number for number, word in enumerate(NUMBER_WORDS.split("|")[1:13], 1)},
    **{word: number for number, word in enumerate("一二三四五六七八九十", 1)},
    "a": 1,
    "an": 1,
    "a couple of": 2,
    "a few": 3,
    "few": 3,
    "several": 3,
    "两": 2,
    "几": 3,
}
_COUNT = "|".join((r"\d{1,3}", *sorted(_COUNTS, key=len, reverse=True)))
_UNITS = {
    "天": "day",
    "周": "week",
    "星期": "week",
    "礼拜": "week",
    "月": "month",
    "年": "year",
    "weekend": "week",
}
_STEPS = {
    "last": -1,
    "past": -1,
    "this": 0,
    "next": 1,
    "上上": -2,
    "上": -1,
    "这": 0,
    "本": 0,
    "下": 1,
    "下下": 2,
}
_DAYS = {
    "the day before yesterday": -2,
    "yesterday": -1,
    "last night": -1,
    "today": 0,
    "tonight": 0,
    "this morning": 0,
    "the day after tomorrow": 2,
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
_YEARS = {"前年": -2, "去年": -1, "今年": 0, "明年": 1}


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
    if not (name := parts["month"]):
        return _around(date(int(found["year"]), 1, 1), "year")
    month = int(name) if name.isdigit() else [month[:3] for month in _MONTHS].index(name[:3]) + 1
    # With no year, people mean the past unless the month is close ahead.
    year = int(parts["year"] or today.year - (month > today.month + 3) + (month + 9 <= today.month))
    return _around(date(year, month, int(parts["day"] or 1)), "day" if parts["day"] else "month")


def _ago(found: re.Match[str], today: date) -> Period:
    return _around(today, found[2], -(_COUNTS.get(found[1]) or int(found[1])))


def _english_weekday(found: re.Match[str], today: date) -> Period:
    ahead = _WEEKDAYS.index(found[2]) - today.weekday()
    return _around(
        today, "day", {"last": -(-ahead % 7 or 7), "this": ahead, "next": ahead % 7 or 7}[found[1]]
    )


def _chinese_weekday(found: re.Match[str], today: date) -> Period:
    monday = _around(today, "week", _STEPS[found[1]]).first
    return _around(monday, "day", min(6, "一二三四五六日天".index(found[2])))


_YEAR = r"(?P<year>(?:19|20)\d\d)(?!\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_Rule = Callable[[re.Match[str], date], Period]
_SOURCES: tuple[tuple[str, _Rule], ...] = (
    (rf"{_YEAR}[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)", _calendar),
    (rf"(?:{_YEAR}年)?(?P<month>\d\d?)月(?:(?P<day>\d\d?)[日号]?)?", _calendar),
    (rf"\b{_DAY} (?:of )?(?P<month>{_MONTH})\b(?:,? ?{_YEAR})?", _calendar),
    (rf"\b(?P<month>{_MONTH})\.? {_DAY}\b(?:,? ?{_YEAR})?", _calendar),
    (rf"\b(?P<month>{_MONTH}),? (?:of )?{_YEAR}", _calendar),
    (rf"\b(?:in|of|during|since|early|late|mid|last|by)[ -](?P<month>{'|'.join(_MONTHS)})\b", _calendar),
    (rf"\b(?:in|during|since|of) {_YEAR}", _calendar),
    (rf"{_YEAR}年", _calendar),
    ("|".join(_DAYS), lambda found, today: _around(today, "day", _DAYS[found[0]])),
    ("|".join(_YEARS), lambda found, today: _around(today, "year", _YEARS[found[0]])),
    (rf"\b({_COUNT}) (day|weekend|week|month|year)s? ago", _ago),
    (rf"({_COUNT})个?(天|周|星期|月|年)[以之]?前", _ago),
    (rf"\b(last|this|next) ({'|'.join(_WEEKDAYS)})", _english_weekday),
    (r"(上上|下下|[上这本下])个?(?:周|星期|礼拜)([一二三四五六日天])", _chinese_weekday),
    (
        r"(\blast |\bpast |\bthis |\bnext |上上|下下|[上这本下])个?(weekend|week|month|year|周|星期|礼拜|月)",
        lambda found, today: _around(today, found[2], _STEPS[found[1].strip()]),
    ),
)
_RULES = tuple((re.compile(source, re.ASCII), rule) for source, rule in _SOURCES)
_HINT = re.compile(r"day|night|morn|morrow|week|month|year|19|20|[天晚周期拜月年]|\b(?:" + _MONTH + r")\b")


def mentions(text: str, today: date) -> list[DateMention]:
    """Returns the dates in the order of the text. Impossible ones are passed over."""
    lowered = text.lower()
    if not _HINT.search(lowered):
        return []
    taken: dict[tuple[int, int], DateMention] = {}
    for pattern, rule in _RULES:
        for found in pattern.finditer(lowered):
            if any(start < found.end() and found.start() < end for start, end in taken):
                continue
            try:
                period = rule(found, today)
            except (ValueError, OverflowError):
                continue
            taken[found.span()] = DateMention(
                text[found.start() : found.end()], period, rule is not _calendar
            )
    return [taken[bounds] for bounds in sorted(taken)]


def resolved(text: str, today: date) -> str:
    """A note such as " (yesterday = 2024-02-29)" for each relative day in the text, or nothing."""
    days = {
        mention.text: mention.period.first
        for mention in mentions(text, today)
        if mention.relative and today != mention.period.first == mention.period.last
    }
    return "".join(f" ({words} = {day})" for words, day in days.items())
