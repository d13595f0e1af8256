"""Finds the day that a sentence looks ahead to: when a plan falls due, or a state ends."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta

from longtalk_server.text.amounts import ENGLISH_NUMBER, number
from longtalk_server.text.dates import DateMention, Period, mentions
from longtalk_server.text.quantities import HAN_DIGITS

_WEEKDAYS = ("mon", "tues", "wednes", "thurs", "fri", "satur", "sun")
_HAN_WEEKDAYS = "一二三四五六日天"
_WEEKDAY = re.compile(
    rf"(?<!last )(?<!next )(?<!every )(?<!since )\b({'|'.join(_WEEKDAYS)})day\b"
    rf"|(?<![上下每这本个])(?:周|星期|礼拜)([{_HAN_WEEKDAYS}])"
)
_STRETCH = re.compile(
    rf"\b(?:for|in|within)(?: another| the next)? (\d{{1,3}}|{ENGLISH_NUMBER}|an?|(?:a )?(?:few|couple of))"
    r"(?: more)? (day|week|fortnight|month)s?\b"
    rf"|(?<![前过])(\d{{1,3}}|[{HAN_DIGITS}几]{{1,3}})个?(天|周|星期|(?<=个)月)(?![之以]?前)"
)
_END_OF = re.compile(r"\b(?:the )?(?:end of the (week|month)|(weekend))\b|(?<!\d)(月)底|(周末)")
_DAYS = {"day": 1, "天": 1, "week": 7, "周": 7, "星期": 7, "fortnight": 14, "month": 31, "月": 31}
_FEW = 3
_YEAR = re.compile(r"\d{4}|year|年")


def periods_ahead(text: str, today: date, *, looks_ahead: bool = False) -> list[Period]:
    """Returns the periods that are not over yet.

    If the text is known to look ahead, a weekday or a day without a year means its next turn.
    """
    with suppress(OverflowError, ValueError):  # The calendar ends in the year 9999.
        named = [_next_turn(each, today) if looks_ahead else each.period for each in mentions(text, today)]
        ahead = [period for period in named if period.last >= today]
        if not looks_ahead or any(period.last > today for period in ahead):
            return ahead
        return [*ahead, *_counted(text.casefold(), today)]
    return []


def anniversary(day: date, today: date) -> date:
    """Returns the first day, from today on, that falls on that day of the year."""
    turn = day + relativedelta(year=today.year)
    return turn if turn >= today else day + relativedelta(year=today.year + 1)


def _next_turn(mention: DateMention, today: date) -> Period:
    period = mention.period
    if mention.relative or period.last >= today or _YEAR.search(mention.text):
        return period
    return Period(period.first + relativedelta(years=1), period.last + relativedelta(years=1))


def _counted(text: str, today: date) -> Iterator[Period]:
    """Yields the periods that are told by a weekday, a length of time, or the end of a week or month."""
    for english, chinese in _WEEKDAY.findall(text):
        weekday = _WEEKDAYS.index(english) if english else min(_HAN_WEEKDAYS.index(chinese), 6)
        day = today + timedelta((weekday - today.weekday()) % 7 or 7)
        yield Period(day, day)
    for found in _STRETCH.finditer(text):
        count, unit = filter(None, found.groups())
        units = 1 if count in ("a", "an") else int(number(count) or _FEW)
        yield Period(today, today + timedelta(_DAYS[unit] * units))
    for found in _END_OF.finditer(text):
        is_month = found[found.lastindex or 0] in ("month", "月")
        yield Period(today, today + (relativedelta(day=31) if is_month else relativedelta(weekday=6)))
