"""Finds the headings of a document: Markdown's, numbered ones, and short lines that introduce a paragraph."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from longtalk_server.text.terms import width

MAX_WIDTH = 80
"""The width of the longest line that is taken for a heading without Markdown's marks."""
MIN_BODY_WIDTH = 60
DEPTH = 2
"""A section is known by its own heading and by the one above that."""

_PLAIN_LEVEL = 7
"""Headings without Markdown's marks rank below its six levels."""
_LINE = re.compile(r"\S(?:[^\n]*\S)?")
_MARKDOWN = re.compile(r"(#{1,6})[ \t]+(\S.{0,200})")
_UNDERLINE = re.compile(r"[-=]{3,}")
_NUMBERING = re.compile(
    r"(?P<decimal>\d{1,2}(?:\.\d{1,2})*)(?:[.、)] ?| )|[IVX]+\. |第\w{1,3}[章部]分?|[一二三四五六七八九十]+、"
    r"|(?P<minor>第\w{1,3}节|[（(]\w{1,2}[）)])"
)
_BULLET = re.compile(r"[-*+•>] |\|")
_ENDS_SENTENCE = re.compile(r"[.!?。！？…][\"”’)）\]]*$")
_RUNS_ON = re.compile(r"[,;，；、{}=]$|[。！？]|[:：] ?\S")


class Section(NamedTuple):
    start: int
    """Where the section's heading begins."""
    titles: tuple[str, ...]
    """The section's title, after the title of the section that holds it."""


class _Line(NamedTuple):
    start: int
    text: str


def sections(text: str, blocks: Sequence[tuple[int, int]] = ()) -> list[Section]:
    """Returns the sections in order. `blocks` are the bounds of code and tables, which hold no headings."""
    found: list[Section] = []
    above: list[tuple[int, str]] = []
    for start, level, title in _headings(list(_lines(text, blocks))):
        above = [*(each for each in above if each[0] < level), (level, title)]
        found.append(Section(start, tuple(title for _, title in above[-DEPTH:])))
    return found


def _lines(text: str, blocks: Sequence[tuple[int, int]]) -> Iterator[_Line]:
    """Yields the lines that are not blank. A block is given as one line that reads like a paragraph."""
    position = 0
    for start, end in (*blocks, (len(text), len(text))):
        for line in _LINE.finditer(text, position, start):
            if not _UNDERLINE.fullmatch(line[0]):
                yield _Line(line.start(), line[0])
        if start < end:
            yield _Line(start, "." * MIN_BODY_WIDTH)
        position = end


def _headings(lines: Sequence[_Line]) -> Iterator[tuple[int, int, str]]:
    """Yields each heading's start, level and title."""
    shapes = [_shape(line.text) for line in lines]
    for at, (line, shape) in enumerate(zip(lines[:-1], shapes, strict=False)):
        if not shape:
            continue
        level, below, following = shape[0], shapes[at + 1], lines[at + 1].text
        if level >= _PLAIN_LEVEL:
            # The items of a list and the lines of a wrapped sentence are short too.
            if below:
                introduces = below[0] > level
            else:
                introduces = width(following) >= MIN_BODY_WIDTH and not following[0].islower()
            if not introduces or (at and _continues(lines[at - 1].text, line.text)):
                continue
        yield line.start, *shape


def _shape(line: str) -> tuple[int, str] | None:
    """Returns the level and the title that the line has if it is a heading, or None if it cannot be one."""
    if marked := _MARKDOWN.fullmatch(line):
        return len(marked[1]), marked[2].strip("#*: ")
    if width(line) > MAX_WIDTH or _BULLET.match(line):
        return None
    title, level = line.replace("**", "").rstrip(":："), _PLAIN_LEVEL
    if numbering := _NUMBERING.match(title):
        level += (numbering["decimal"] or "").count(".") + bool(numbering["minor"])
        title = title[numbering.end() :].strip()
    if _ENDS_SENTENCE.search(title) or _RUNS_ON.search(title) or not any(map(str.isalpha, title)):
        return None
    return level, title


def _continues(previous: str, line: str) -> bool:
    """Whether the line goes on with the previous one's sentence or numbered list."""
    if not (shape := _shape(previous)):
        return line[0].islower() and not _ENDS_SENTENCE.search(previous)
    own = _shape(line)
    return bool(own and own[0] == shape[0] and _NUMBERING.match(previous) and _NUMBERING.match(line))
