"""Finds values for the operator's slots."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from longtalk_server.memory.facts.assignments import assignment, bare
from longtalk_server.text.quantities import HAN_DIGITS, NUMBER_WORDS
from longtalk_server.text.sentences import is_question
from longtalk_server.text.terms import width

SlotType = Literal["text", "number", "money", "date", "time", "email", "phone"]


class SlotSpec(BaseModel):
    """A value that the operator's business cares about, such as a delivery address."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1, description="The attribute that the value is filed under.")
    entity: str = Field("", description="What the attribute belongs to. By default, the user.")
    type: SlotType = Field("text", description="The form of a value, unless `values` or `pattern` gives it.")
    values: tuple[str, ...] = Field((), description="The only values allowed.")
    pattern: str = Field(
        "", description="A regular expression for a value. Its first group, if any, is kept."
    )
    cues: tuple[str, ...] = Field(
        (),
        description="Words besides the name that announce a value, in its clause or in the question before.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.values and self.pattern:
            raise ValueError("give a slot either values or a pattern")
        if not all(word.strip() for word in (*self.values, *self.cues)):
            raise ValueError("a slot's values and cues cannot be blank")
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from error
        return self


_NUMBER = rf"(?:\d{{1,20}}(?:[.,]\d{{1,20}}){{0,6}}[万千]?|\b(?:{NUMBER_WORDS})\b|[{HAN_DIGITS}]{{1,20}})"
_RANGE = rf"{_NUMBER}(?:\s?[-–~到至]\s?{_NUMBER})?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]*(?:ary|ch|il|ust|ber)|[ety])?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TYPES: dict[SlotType, str] = {
    "number": rf"(?<![\d:.-]){_NUMBER}(?![\d:]|st|nd|rd|th|\s?[ap]m)",
    "money": rf"[$€£¥]\s?{_RANGE}k?|{_RANGE}\s?(?:dollars|bucks|euros|pounds|USD|EUR|RMB|元|块钱?)"
    r"(?:以[上下内])?"
    rf"|(?<![\d:.-])\d{{1,3}}(?:,\d{{3}})+|\b\d+k\b|[\d.{HAN_DIGITS}]{{1,16}}[万千]",
    "date": rf"\d{{4}}-\d\d-\d\d|\b{_MONTH}\.? (?:the )?{_DAY}\b(?:, \d{{4}})?|\b{_DAY} (?:of )?(?:{_MONTH}"
    rf"|this month)\b(?: \d{{4}})?"
    r"|\bthe \d\d?(?:st|nd|rd|th)\b(?! of)|(?:the )?day after tomorrow|\b(?:later )?today|\btomorrow"
    r"|\b(?:(?:this|next) )?(?:mon|tues|wednes|thurs|fri|satur|sun)day(?: (?:this|next) week)?"
    rf"|(?:\d{{4}}年)?{_NUMBER}月{_NUMBER}[日号]|[今明后]天|[这本下]{{0,4}}(?:周|星期)[一二三四五六日天]",
    "time": r"\b(?:(?:half past|quarter (?:past|to)) )?\d\d?(?::\d\d)?\s?(?:[ap]\.?m\b|in the (?:morning"
    r"|afternoon|evening))"
    rf"|\b(?:(?:morning|afternoon|evening) )?\d\d?:\d\d|\bnoon\b|(?:[上中下]午|[早晚]上)?{_NUMBER}点(?:半"
    rf"|{_NUMBER}分)?",
    "email": r"(?a:[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+)",
    "phone": r"(?<![\d-])(?!\d{4}-\d\d-\d\d)\+?\(?\d[\d ()-]{5,16}\d(?!\d)",
}
_REFUSED = re.compile(
    r"(?:\b(?:not|no|except|other than|instead of|rather than)|n['’]t|不要|不是|不想|除了)"
    r"(?:\s?\w{1,30}+){0,2}\s?$",
    re.I,
)
CUE_REACH = 32
"""How many characters may lie between a cue and its value."""


@dataclass(frozen=True, slots=True)
class Fill:
    spec: SlotSpec
    value: str


def _any_of(words: Sequence[str]) -> str:
    longest_first = sorted(words, key=len, reverse=True)
    return rf"(?<![A-Za-z\d])(?:{'|'.join(map(re.escape, longest_first))})(?![A-Za-z])"


@lru_cache(maxsize=1024)
def _compiled(spec: SlotSpec) -> tuple[re.Pattern[str], re.Pattern[str] | None]:
    cues = re.compile(_any_of((spec.name, spec.name.replace("_", " "), *spec.cues)), re.IGNORECASE)
    if spec.pattern:
        return cues, re.compile(spec.pattern)
    form = _any_of(spec.values) if spec.values else _TYPES.get(spec.type)
    return cues, re.compile(form, re.IGNORECASE) if form else None


def asked_for(question: str, schema: Sequence[SlotSpec]) -> tuple[str, ...]:
    """The names of the slots whose cues the question uses."""
    return tuple(spec.name for spec in schema if _compiled(spec)[0].search(question))


def fills(clause: str, schema: Sequence[SlotSpec], asked: Sequence[str]) -> Iterator[Fill]:
    """Each value goes to the slot whose cue is nearest, else to one just asked for.

    A listed value or a pattern needs no cue if its slot gives none. A value that two slots have an
    equal claim to fills neither, and so does a slot that is given two values at once.
    """
    claims: dict[tuple[int, int], list[tuple[int, Fill]]] = {}
    for spec in schema:
        cues, form = _compiled(spec)
        if form is None:
            yield from _free_text(clause, spec, cues, asked)
            continue
        for found in form.finditer(clause):
            start, end = found.span(1 if form.groups else 0)
            if start >= end or _REFUSED.search(clause[max(0, start - 30) : start]):
                continue
            distances = [_distance(cue, start, end) for cue in cues.finditer(clause)]
            distance = min((d for d in distances if d <= CUE_REACH), default=None)
            if distance is None and spec.name in asked:
                distance = CUE_REACH + 1
            elif distance is None and not spec.cues and (spec.values or spec.pattern):
                distance = CUE_REACH + 2
            if distance is not None:
                claims.setdefault((start, end), []).append((distance, Fill(spec, clause[start:end])))
    won: dict[SlotSpec, list[tuple[int, Fill]]] = {}
    for (start, end), rivals in claims.items():
        inside_another = any(a <= start and end <= b and b - a > end - start for a, b in claims)
        if not inside_another and (winner := _nearest(rivals)):
            won.setdefault(winner[1].spec, []).append(winner)
    yield from (winner[1] for rivals in won.values() if (winner := _nearest(rivals)))


def _distance(cue: re.Match[str], start: int, end: int) -> int:
    """A cue after its value ("4 tickets") must stand closer than one before it."""
    return max(0, start - cue.end(), 4 * (cue.start() - end))


def _nearest(rivals: list[tuple[int, Fill]]) -> tuple[int, Fill] | None:
    best, *others = sorted(rivals, key=lambda rival: rival[0])
    return None if others and others[0][0] == best[0] else best


def _free_text(clause: str, spec: SlotSpec, cues: re.Pattern[str], asked: Sequence[str]) -> Iterator[Fill]:
    """Free text has no form to go by, so it must be assigned outright, or answer the only question."""
    if is_question(clause):
        return
    for cue in cues.finditer(clause):
        if given := _GIVEN.match(clause, cue.end()):
            if value := bare(given["value"]):
                yield Fill(spec, value)
            return
    answer = _ANSWER_LEAD.sub("", bare(clause))
    if (
        tuple(asked) == (spec.name,)
        and not assignment(clause)
        and _ANSWER.match(answer)
        and width(answer) <= 80
    ):
        yield Fill(spec, answer)


_GIVEN = re.compile(
    r"\s?(?:(?:is now|is|has changed to|changed to|should be|to)\s|[:：=]|是|为|在"
    r"|[改换][成为到])\s?(?!not\b)(?P<value>.{1,160})$",
    re.I,
)
_ANSWER_LEAD = re.compile(r"^(?:it['’]s|it is|that['’]s|是)\s?", re.IGNORECASE)
_ANSWER = re.compile(
    r"(?!(?:I|We|No|Not|Why|Can|Let|Hold|Thanks?|Sure|Never)\b|.*[我不谢等])[A-Z\d\u3400-\u9fff]"
)
