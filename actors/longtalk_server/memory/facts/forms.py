"""Finds the values that have a slot's form, and resolves them to what a program can read."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from itertools import chain

from dateutil.relativedelta import relativedelta

from longtalk_server.errors import InvalidError
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.text.ahead import periods_ahead
from longtalk_server.text.amounts import ENGLISH_NUMBER, number
from longtalk_server.text.dates import mentions
from longtalk_server.text.quantities import HAN_DIGITS, QUANTITY
from longtalk_server.text.segmenting import HAN, word_across
from longtalk_server.text.terms import squeeze, terms

Extent = tuple[int, int]

RECENT_DAYS = 45
"""A day without a year is the next one, unless it fell within so many days."""

_HAN_NUMBER = rf"[{HAN_DIGITS}]{{1,16}}"
_SMALL = rf"(?:\d\d?|[{HAN_DIGITS}]{{1,3}})"
_NUMBER = rf"(?:\d{{1,15}}(?:[.,]\d{{1,15}}){{0,5}}(?:[万千]\d?|k\b)?|{ENGLISH_NUMBER}\b|{_HAN_NUMBER})"
_CURRENCIES = {
    "USD": r"\$|dollars?|bucks|美元|美金",
    "EUR": "€|euros?|欧元",
    "GBP": "£|pounds?|quid|英镑",
    "CNY": "[¥￥]|RMB|yuan|元|块钱?",
}
_CURRENCY = "|".join(chain(_CURRENCIES, _CURRENCIES.values()))
_SUM = rf"(?:[$€£¥￥] ?)?{_NUMBER}(?: ?(?:{_CURRENCY})(?![a-z]))?"
_AT_MOST, _AT_LEAST = "under |below |up to |less than |不超过|以内|以下|之内", "at least |以上"
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_NTH = r"\d\d?(?:st|nd|rd|th)"
_WEEKDAY = "(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_HAN_WEEKDAY = "(?:周|星期|礼拜)[一二三四五六日天]"
_HOUR = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
_DAYPART = "morning|afternoon|evening|night"
_FORMS = {
    "date": rf"\d{{4}}[-/]\d\d?[-/]\d\d?|\b\d\d?[./]\d\d?[./]\d{{4}}|(?:\b{_WEEKDAY},? )?"
    rf"(?:\b{_MONTH}\.? (?:the )?(?:{_NTH}|\d\d?)\b(?!:)(?:, \d{{4}})?"
    rf"|\b(?:the )?(?:{_NTH}|\d\d?) (?:of )?(?:{_MONTH}|(?:this|next) month)(?: \d{{4}})?"
    rf"|\bthe {_NTH}\b(?! (?:floor|one|option|time)))"
    rf"|\b(?:the )?day after tomorrow|\b(?:later )?today|\btonight|\btomorrow"
    rf"|\b(?:(?:this|next) )?{_WEEKDAY}(?: (?:this|next) week)?"
    rf"|(?:(?:\d{{4}}年)?{_SMALL}月|[这本下]个?月){_SMALL}[日号](?:{_HAN_WEEKDAY})?"
    rf"|(?<![\d路街道巷弄]){_SMALL}号(?![楼线门院\d])|大?[今明后]天|(?:[这本下]{{1,2}}个?)?{_HAN_WEEKDAY}",
    "time": rf"\b(?:(?:half past|quarter (?:past|to)) )?(?:\d\d?(?::\d\d)?|{_HOUR})"
    rf"(?: ?[ap]\.?m\b|(?: o.clock)? in the (?:{_DAYPART})| o.clock)"
    rf"|(?:\b(?:{_DAYPART}) |[上中下]午|[早晚]上)?(?<![\d:])\d\d?:\d\d|\b(?:{_DAYPART}) \d\d?\b|\bnoon\b"
    rf"|(?:[上中下]午|[早晚]上|傍晚|凌晨)?{_SMALL}点(?:半|{_SMALL}分)?",
    "email": r"(?a:[\w.+-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64}){1,8})",
    "phone": r"(?<![\da-z-])\+?\(?\d[\d ()-]{5,16}\d(?![\da-z])",
    "money": rf"\bbetween {_SUM} and {_SUM}|(?:under |below |up to |less than |at least |不超过)?"
    rf"(?<![\da-z:.-]){_SUM}(?: ?(?:[-–~到至]|to) ?{_SUM})?(?![\da-z:%])(?:以[上下内]|之内)?",
    "number": rf"(?<![\da-z:.$€£-]){_NUMBER}(?![\da-z:])",
}
"""Where two forms overlap, the earlier one has the text: the 3 of "March 3" counts nothing."""
_PATTERNS = {form: re.compile(source, re.IGNORECASE) for form, source in _FORMS.items()}
_IS_LARGE = re.compile(r"\d\d|[\dk]k|[百千万]|hundred|thousand", re.IGNORECASE)
_SHIFT = re.compile(
    rf"\b(?:(?P<back>back) (?:by )?)?(?P<count>a|\d\d?|{ENGLISH_NUMBER}) (?P<unit>day|week)s?"
    r"(?(back)\b| (?:later|(?P<sooner>earlier|sooner)))"
    rf"|(?:往?后[推延挪]|推[迟后]|延[后迟]|顺延|晚|(?P<ahead>提前|往前[提挪]|早))个?(?P<han>{_SMALL})(?P<length>[天周])",
    re.IGNORECASE,
)
_ORDINAL = re.compile(
    r"\bthe (first|second|third|fourth|fifth|last|former|latter)\b(?: (?:one|option))?"
    rf"|\b(?:option|number) (\d)\b|第({_SMALL})[个款种项台]|(最后)[一那]?[个款种项台]|([前后]者)",
    re.IGNORECASE,
)
_PLACES = {"first": 0, "second": 1, "third": 2, "fourth": 3, "fifth": 4, "former": 0, "前者": 0}
_PART = re.compile(rf"[{HAN}]{{2,}}|[^\W{HAN}]{{3,}}")


def any_of(words: Sequence[str], ending: str = "(?![A-Za-z])") -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.compile(rf"(?:(?<![A-Za-z\d])|(?![A-Za-z\d]))(?:{longest_first}){ending}", re.IGNORECASE)


def find(text: str, spec: SlotSpec) -> list[Extent]:
    """Returns the bounds of each value of the slot's form. Free text has none."""
    if spec.pattern:
        spans = (each.span(min(each.re.groups, 1)) for each in re.finditer(spec.pattern, text))
        return [(start, end) for start, end in spans if start < end]
    if spec.values:
        found = _spellings(spec)[0].finditer(text)
        return [each.span() for each in found if not _cuts_word(text, *each.span())]
    return [bounds for form, bounds in _typed(text) if form == spec.type]


def _typed(text: str) -> Iterator[tuple[str, Extent]]:
    claimed = bytearray(len(text))
    for form, pattern in _PATTERNS.items():
        for found in pattern.finditer(text):
            start, end = found.span()
            if any(claimed[start:end]) or (form == "money" and not _may_be_money(found)):
                continue
            yield form, (start, end)
            if form != "money" or re.search(_CURRENCY, found[0], re.IGNORECASE):
                claimed[start:end] = b"\1" * (end - start)


def _may_be_money(found: re.Match[str]) -> bool:
    """A figure without a currency must be large, and have no other unit."""
    if re.search(_CURRENCY, found[0], re.IGNORECASE):
        return True
    measured = QUANTITY.match(found.string, found.start())
    return bool(_IS_LARGE.search(found[0])) and not (measured and measured.end() > found.end())


def _cuts_word(text: str, start: int, end: int) -> bool:
    """美的 is a brand, and also the end of 完美的."""
    return end - start < 3 and word_across(text, start) is not None and text[start - 1] not in "换要选买用推"


@lru_cache(maxsize=1024)
def _spellings(spec: SlotSpec) -> tuple[re.Pattern[str], dict[str, str]]:
    """A listed value is also known by its first word or its code, if no other value has that."""
    words = {value: _PART.findall(value.casefold()) for value in spec.values}
    parts = {
        value: {each for each in own if terms(each) and (each == own[0] or re.search(r"[a-z]\d", each))}
        for value, own in words.items()
    }
    uses = Counter(chain(*map(set, words.values())))
    meant = {part: value for value, own in parts.items() for part in sorted(own) if uses[part] == 1}
    meant |= {value.casefold(): value for value in spec.values}
    return any_of(list(meant), r"(?![A-Za-z]|(?<=\d)\d)"), {
        squeeze(key): value for key, value in meant.items()
    }


def picks(text: str, options: Sequence[str]) -> Iterator[tuple[Extent, str]]:
    """Yields each "the second one" with the option that it means."""
    for found in _ORDINAL.finditer(text) if options else ():
        word = found[found.lastindex or 0].casefold()
        place = _PLACES.get(word, int(number(word) or 0) - 1)
        if place < len(options):
            yield found.span(), options[place]


def shifts(text: str, held: str) -> Iterator[tuple[Extent, str]]:
    """Yields each "two days later" with the day that it leads to from the one that is `held`, if any is."""
    for found in _SHIFT.finditer(text):
        days = int(number(found["count"] or found["han"]) or 1)
        days *= 7 if (found["unit"] or found["length"]).casefold() in ("week", "周") else 1
        day = ""
        with suppress(ValueError, OverflowError):
            day = str(
                date.fromisoformat(held) + timedelta(-days if found["sooner"] or found["ahead"] else days)
            )
        yield found.span(), day


def resolve(words: str, spec: SlotSpec, todays: Sequence[date]) -> str:
    """Returns the value's resolved form, or nothing if that is in doubt.

    `todays` are the days on which it may have been said. A relative date must be the same from each.
    """
    with suppress(ValueError, OverflowError):
        match spec.form:
            case "listed":
                return _spellings(spec)[1].get(squeeze(words), "")
            case "date":
                days = {_day(words.casefold(), today) for today in todays}
                return str(days.pop() or "") if len(days) == 1 else ""
            case "time":
                return _time(words.casefold())
            case "money" | "number":
                return _amount(words)
            case "phone":
                return re.sub(r"[^\d+]", "", words)
            case "email":
                return words.casefold()
    return ""


def fitting(value: str, spec: SlotSpec) -> str | None:
    """Returns the part of a program's value that has the slot's form, unless there is none or several."""
    if spec.form == "text":
        return value
    found = [value[start:end] for start, end in find(value, spec)]
    if spec.values:
        found = list(
            {resolve(each, spec, ()) for each in found if squeeze(resolve(each, spec, ())) in squeeze(value)}
        )
    elif spec.form in ("money", "number") and re.fullmatch(r"-?\d+(?:\.\d+)?", value):
        return value
    return found[0] if len(found) == 1 else None


def is_bound(amount: str) -> bool:
    """Whether the words give a limit or a range, and so no price."""
    return bool(re.search(f"{_AT_MOST}|{_AT_LEAST}|between |[-–~到至]| to ", amount, re.IGNORECASE))


def check_fits(value: str, spec: SlotSpec) -> None:
    """Raises InvalidError unless a caller may give the slot this value."""
    part = fitting(value, spec)
    if spec.values and squeeze(part or "") != squeeze(value):
        raise InvalidError(f"The slot {spec.name!r} takes only these values: {', '.join(spec.values)}.")
    if part is None:
        wanted = f"a match of {spec.pattern}" if spec.pattern else f"one value of the type {spec.type}"
        raise InvalidError(f"The slot {spec.name!r} takes {wanted}.")
    if spec.form == "date" and re.match(r"\d{4}", part) and not resolve(part, spec, [date.max]):
        raise InvalidError(f"The slot {spec.name!r} takes a date, and no calendar has that day.")


def _day(words: str, today: date) -> date | None:
    words = re.sub(_HAN_NUMBER + "(?=[月日号])", lambda found: str(number(found[0])), words)
    words = re.sub(rf"^{_WEEKDAY},? (?=.*\d)|(?<=[日号]){_HAN_WEEKDAY}|\bthe (?=\d)", "", words)
    if found := re.fullmatch(
        r"(?:(下)个?月|[这本]个?月)?(\d+)(?:号|日|st|nd|rd|th)?(?: of)?(?: (next)| this)?(?: month)?", words
    ):
        months = int(
            bool(found[1] or found[3]) or (int(found[2]) < today.day and not re.search("月|month", words))
        )
        return (today + relativedelta(months=months)).replace(day=int(found[2]))
    if found := re.fullmatch(rf"({_WEEKDAY}) (this|next) week", words):
        return mentions(f"this {found[1]}", today + timedelta(7 * (found[2] == "next")))[0].period.first
    if found := re.fullmatch(rf"next ({_WEEKDAY})", words):
        return _day(f"{found[1]} next week", today)
    named = [each.period for each in mentions(words, today)]
    is_ahead = "this" in words or "这" in words or "本" in words
    is_settled = named and (re.search(r"\d{4}", words) or (today - named[0].first).days in range(RECENT_DAYS))
    periods = named if is_settled else periods_ahead(words, today, looks_ahead=True)
    if len(periods) != 1 or periods[0].first != periods[0].last or (is_ahead and periods[0].first < today):
        return None
    return periods[0].first


def _time(words: str) -> str:
    hour, minute, *_ = [
        *(int(number(each) or 0) for each in re.findall(rf"{_SMALL}|\b(?:{_HOUR})\b", words) or ["12"]),
        0,
    ]
    minute += 30 * ("half" in words or "半" in words) + 15 * ("past" in words and "quarter" in words)
    if re.search(r"p\.?m|noon|evening|night|[下中]午|晚", words):
        hour += 12 * (hour < 12 and not ("中午" in words and hour > 10))
    elif re.search(r"a\.?m|morning|上午|早|凌晨", words):
        hour %= 12
    elif hour <= 12 and not words.startswith("0"):
        return ""
    hour, minute = divmod(60 * hour + minute - 15 * ("quarter to" in words), 60)
    return f"{hour:02}:{minute:02}" if 0 <= hour < 24 else ""


def _amount(words: str) -> str:
    """Returns "3000-4000 CNY", "<=500 USD" or "12"."""
    figures = re.findall(
        _NUMBER, words.replace(" and ", " – ") if "between" in words else words, re.IGNORECASE
    )
    sums = [number(re.sub("[kK]$", "千", each)) for each in figures]
    if not (known := [each for each in sums if each is not None]) or len(known) < len(sums):
        return ""
    if len(known) == 2 and known[0] * 100 <= known[1] and re.search("[千万k]$", figures[1]):  # 三到五千
        known[0] *= 10_000 if figures[1].endswith("万") else 1_000
    bound = "<=" if re.search(_AT_MOST, words, re.I) else ">=" if re.search(_AT_LEAST, words, re.I) else ""
    codes = (
        code for code, signs in _CURRENCIES.items() if re.search(f"{code}|{signs}", words, re.IGNORECASE)
    )
    sign = "-" if words.startswith("-") else ""
    return f"{bound}{sign}{'-'.join(f'{each.normalize():f}' for each in known)} {next(codes, '')}".strip()
