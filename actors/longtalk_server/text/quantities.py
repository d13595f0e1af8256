"""The parts of a text that must never be paraphrased: quantities and identifiers."""

import re

from longtalk_server.text.segmenting import HAN
from longtalk_server.text.terms import squeeze, terms

HAN_DIGITS = "零〇一二两三四五六七八九十百千万亿"
_UP_TO_NINETEEN = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_VALUES = {
    **{word: value for value, word in enumerate(_UP_TO_NINETEEN.split())},
    **{word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)},
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
}
NUMBER_WORDS = "|".join(NUMBER_VALUES)

_FIGURE = r"[-+−±]?[$€£¥]?\d+(?:[.,:/]\d+)*(?:[eE][-+−]?\d+|\s?[×x]\s?10\^?[-−]?\d+)?"
UNIT = (
    r"\s?(?:%|‰|°\s?[CF]?|℃|Å|(?:[kMGTmµμunpcd]?(?:Hz|eV|Pa|mol|bps|bp|Wh|[gmsLlVAWJKTNMB])|k|h|min|rpm|dB"
    r"|ppm"
    r"|ppb|Torr|mbar|bar|kb|Mb|Gb|[KMGT]iB|KB|px|x|USD|EUR|RMB|[ap]m|percent|thousand|million|billion"
    r"|(?:second|minute|hour|day|week|month|year|dollar|euro|degree|epoch|step|token|time|page|mile)s?)"
    r"(?:[-−^]?\d)?(?![A-Za-z]))"
)
HAN_UNIT = r"(?:分钟|小时|毫[秒米升克]|[公厘纳微][斤里米]|[元块个人天周月年岁次度秒米克分点号位件台倍轮层])"
_AMOUNT = rf"{_FIGURE}[万亿千]?(?:{UNIT}(?:/[A-Za-zµμ]{{1,4}})?|\s?{HAN_UNIT})?"

QUANTITY = re.compile(
    rf"(?<![A-Za-z\d_.-])(?:[~∼≈<>≤≥]\s?)?{_AMOUNT}(?:\s?(?:[-–±~]|to|到|至)\s?{_AMOUNT})?(?![A-Za-z\d])"
    rf"|[{HAN_DIGITS}]{{2,}}{HAN_UNIT}?|[二两三四五六七八九十]{HAN_UNIT}"
)
IDENTIFIER = re.compile(
    r"(?<![A-Za-z\d])(?:[\w.+-]{1,64}@[\w-]+\.[a-z.]+[a-z]"
    r"|(?=[\w.-]{0,40}\d)(?=[\w.-]{0,40}[A-Za-z])[A-Za-z\d]+(?:[-_.][A-Za-z\d]+)*)",
    re.ASCII,
)
_NAME = re.compile(rf"(?<=[a-z,{HAN}] )[A-Z][A-Za-z]+|\b[A-Z]{{2,}}\b")
_DIGITS = re.compile(rf"\d+(?:[.,]\d+)*|[{HAN_DIGITS}]{{2,}}|\b(?!one\b)(?:{NUMBER_WORDS})\b", re.IGNORECASE)
_LABEL = re.compile(
    rf"\b(?P<noun>[A-Za-z]{{3,}}) #?(?P<number>[A-Z]?\d+)\b(?![.,:/]\d|{UNIT})"
    rf"|第?(?P<nth>(?<!\d)\d++|(?<=第)[{HAN_DIGITS}]+)(?P<counted>(?<=\d)号|[组批章期层])"
)
_LONG_NUMBER_DIGITS = 4
_GROUPED_DIGITS = re.compile(
    r"(?:[(（\[](?=\d++[)）\]][-. ]?\d))?\d++"
    r"(?:(?:[)）\]]?(?:[^\S\n]?[-‐‑‒–—－][^\S\n]?|[^\S\n]{1,2}|[.．])?[(（\[]?|,(?=\d{3}(?!\d)))\d++)*+"
)
_YEAR = re.compile(r"(?:19|20)\d\d")


def is_exact(text: str) -> bool:
    """Whether the text holds a quantity or an identifier."""
    return bool(QUANTITY.search(text) or IDENTIFIER.search(text))


def unit(quantity: str) -> str:
    """What is left of a quantity without its digits."""
    return squeeze(_DIGITS.sub("", quantity))


def figures(text: str) -> set[str]:
    """Every number in the text, whole, so that 900 is not found in 9,000."""
    return {figure.replace(",", "").casefold() for figure in _DIGITS.findall(text)}


def long_numbers(text: str) -> dict[str, list[tuple[int, int]]]:
    """Returns the bounds of each number of four digits or more, under its digits in ASCII.

    Groups that spaces, dashes, dots, brackets or thousands' commas part are one number, so
    "(415) 555-0134" is found under "4155550134". A year that stands alone is left out.
    """
    found: dict[str, list[tuple[int, int]]] = {}
    for number in _GROUPED_DIGITS.finditer(text):
        digits = "".join(str(int(each)) for each in number[0] if each.isdecimal())
        is_year = len(number[0]) == len(digits) and _YEAR.fullmatch(digits)
        if len(digits) >= _LONG_NUMBER_DIGITS and not is_year:
            found.setdefault(digits, []).append(number.span())
    return found


def labels(text: str) -> dict[str, str]:
    """Returns the numbers that name a thing rather than measure it, by their noun: "crate 7", 第3组."""
    found = (
        (each["noun"] or each["counted"], each["number"] or each["nth"]) for each in _LABEL.finditer(text)
    )
    return {noun.casefold(): number for noun, number in found if not noun.isascii() or terms(noun)}


def key_entities(text: str) -> set[str]:
    """What a summary of the text must not lose or alter: its figures, identifiers and names."""
    return figures(text) | {squeeze(found) for found in IDENTIFIER.findall(text) + _NAME.findall(text)}
