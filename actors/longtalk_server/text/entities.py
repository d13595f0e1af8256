"""Finds what a message speaks of: citations, identifiers, quantities, names and terms.

A term is a run of words between function words. That finds too many, and the trained heads learn
which runs people go on to refer to.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from longtalk_server.text.quantities import IDENTIFIER, QUANTITY
from longtalk_server.text.segmenting import HAN, blank_words
from longtalk_server.text.terms import case_names, drop_small_talk, is_character, is_long_word, terms

EntityKind = Literal["citation", "identifier", "quantity", "name", "term"]

MAX_MENTIONS = 32
MAX_WORDS = 4
MAX_CHARS = 60

_CITATION = re.compile(
    r"\[\d{1,3}(?:\s?[,–-]\s?\d{1,3}){0,8}\]|\b10\.\d{4,9}/[!#-~]{0,50}[A-Za-z\d]"
    r"|(?:ar[Xx]iv:\s?)?(?<![\d.])\d\d(?:0[1-9]|1[0-2])\.\d{4,5}(?:v\d+)?(?!\d)"
    r"|\b[A-Z][a-z]+ et al\.?(?:,? \(?\d{4}\)?)?"
)
_TITLE = re.compile(r"(?<=《)[^《》\n]{1,30}(?=》)|(?<=“)[^“”\n]{2,30}(?=”)|(?<=`)[^`\s]{2,40}(?=`)")
_WORD = re.compile(rf"[^\W{HAN}]+(?:[-'’][^\W{HAN}]+)*")
_HAN_RUN = re.compile(f"[{HAN}·]+")
_PLAIN_WORDS = frozenset(
    terms(
        "tell know think want need like use try make get give go take see say look work help mean start "
        "compare explain describe suggest recommend choose keep consider apply include call seem become "
        "come happen affect cause differ switch set run one two three thing way option first second third "
        "last former latter many different main best better important interesting between versus vs "
        "instead still back yet however often usually actually maybe something anything else next"
    )
)
_PLAIN_HAN = re.compile(
    "为什么|什么|怎么样|怎么|如何|多少|哪[里些个家]?|[这那][个种家部首位里些篇]?|一[个种家部首位下些]|第[一二三四五]个?种?"
    "|(?:一般|通常|建议|可以)用?"
    "|我们|你们|他们|知道|了解|听说|听过|看过|去过|觉得|认为|喜欢|推荐|介绍|应该|需要|打算|考虑|使用|采用|选择|试试"
    "|告诉|比较|讨论|研究|包括|还有|还是|或者|以及|但是|不过|然后|因为|所以|如果|就是|不错|非常|已经|现在|没有|关于|来说|之后"
    "|[的了吗呢啊呀吧哦嗯嘛啦呗是我你您他她它很也都就和与或在有把给对叫想请帮去先再还要个等看]"
)
_ITEM = re.compile(r"^[ \t]*(?:\d{1,2}[.)、]|[-*•])", re.MULTILINE)
_BETWEEN_ITEMS = re.compile(
    r"\s*+(?:[,、]|(?:,\s*+)?(?:and|or|versus|vs\.?)|和|与|或者?|以及|还是)\s*+(?:an? |the )?"
)


class Mention(NamedTuple):
    text: str
    terms: frozenset[str]
    kind: EntityKind
    start: int
    place: int = 0
    """The entity's place in a list, counted from 1, or 0 if it is in none."""
    among: int = 0
    """The length of the list that holds the entity."""

    def ends(self) -> Iterator["Mention"]:
        """Yields the phrase's first and last words, since a phrase may have run on into a verb."""
        words = self.text.split(" ")
        for count in range(1, min(len(words), 3)) if self.kind in ("name", "term") and not self.place else ():
            first, last = " ".join(words[:count]), " ".join(words[-count:])
            for text, start in (first, self.start), (last, self.start + len(self.text) - len(last)):
                if key := _key(text):
                    yield Mention(text, key, "term" if text.islower() else self.kind, start)


def find_mentions(text: str) -> list[Mention]:
    """Returns each entity of the text once, in the order of the text."""
    found: dict[frozenset[str], Mention] = {}
    spans = sorted(_spans(text))
    places = _places(text, spans)
    for start, end, kind in spans:
        said = text[start:end]
        key = _key(said)
        if key and len(said) <= MAX_CHARS and (key not in found or start in places):
            found[key] = Mention(said, key, kind, start, *places.get(start, ()))
    # A long message keeps its lists and exact things ahead of its other words.
    kept = sorted(found.values(), key=lambda mention: not mention.place and mention.kind == "term")
    return sorted(kept[:MAX_MENTIONS], key=lambda mention: mention.start)


def _key(text: str) -> frozenset[str]:
    return frozenset(term for term in terms(text) if not is_character(term) and not is_long_word(term))


def _spans(text: str) -> Iterator[tuple[int, int, EntityKind]]:
    """Exact things are taken out first, so that no two spans overlap."""
    rest = _ITEM.sub(_blank, text)
    exact: list[tuple[re.Pattern[str], EntityKind]] = [
        (_CITATION, "citation"),
        (_TITLE, "name"),
        (QUANTITY, "quantity"),
    ]
    for pattern, kind in exact:
        yield from ((*found.span(), kind) for found in pattern.finditer(rest))
        rest = pattern.sub(_blank, rest)
    for run in _HAN_RUN.finditer(blank_words(_PLAIN_HAN, rest, "|")):
        if len(drop_small_talk(run[0]).strip()) > 1:
            yield *run.span(), "term"
    for start, end in _phrases(case_names(rest)):
        phrase, opens_sentence = text[start:end], _last_mark(text, start) in ".?!"
        if IDENTIFIER.search(phrase):
            yield start, end, "identifier"
        elif terms(drop_small_talk(phrase)):
            yield start, end, "name" if any(map(str.isupper, phrase[opens_sentence:])) else "term"


def _last_mark(text: str, end: int) -> str:
    """The last character before `end` that is no space, if there is one."""
    return next((text[at] for at in reversed(range(end)) if not text[at].isspace()), "")


def _blank(found: re.Match[str]) -> str:
    return "|" * len(found[0])


def _phrases(text: str) -> Iterator[tuple[int, int]]:
    run: list[re.Match[str]] = []
    for word in _WORD.finditer(text):
        plain = _PLAIN_WORDS.issuperset(terms(word[0]))
        if run and (plain or text[run[-1].end() : word.start()] != " "):
            yield run[-MAX_WORDS:][0].start(), run[-1].end()
            run = []
        if not plain:
            run.append(word)
    if run:
        yield run[-MAX_WORDS:][0].start(), run[-1].end()


def _places(text: str, spans: list[tuple[int, int, EntityKind]]) -> dict[int, tuple[int, int]]:
    """The place and the list's length for each span that opens a list item, or is one of "A, B and C"."""
    openers = (bisect_left(spans, (item.end(),)) for item in _ITEM.finditer(text))
    lists = [list(dict.fromkeys(spans[at][0] for at in openers if at < len(spans)))]
    if len(lists[0]) < 2:
        gaps = [text[spans[at][1] : spans[at + 1][0]] for at in range(len(spans) - 1)]
        for joined, run in groupby(range(len(gaps)), lambda at: bool(_BETWEEN_ITEMS.fullmatch(gaps[at]))):
            links = list(run)
            if joined and gaps[links[-1]].strip() != ",":
                lists.append([spans[at][0] for at in (*links, links[-1] + 1)])
    return {start: (at, len(items)) for items in lists if len(items) > 1 for at, start in enumerate(items, 1)}
