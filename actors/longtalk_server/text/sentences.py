"""Splits text into sentences and blocks, and tells a question or a negation from a statement."""

import re
from collections.abc import Iterator

from longtalk_server.text.terms import width

_SENTENCE_END = re.compile(
    r"(?=[。！？.!?\n•])"  # This spares all other characters the alternatives.
    r"""(?:[。！？]+[”’」）]*|(?<![.!?])[.!?]++["”’)\]]*(?=\s+[^\sa-z]|\s*$)|[!?](?=\s)|\n|(?=•))"""
)
_NOT_AN_END = re.compile(
    r"(?:\b(?:e\.g|i\.e|al|vs|cf|ca|figs?|eqs?|refs?|dr|mrs?|ms|prof|st|approx)|^\W*\d{1,2})\.$",
    re.IGNORECASE,
)
_ASIDE_CHARS = 40
_QUESTION = re.compile(
    r"[?？][\s\"”’)）]*$|[吗呢][。\s]*$|来着|多少|什么|哪[个里儿些天一家位]|是谁|几[个点号岁天次]|怎么样"
    r"|^\W*(?:what|when|where|which|who|why|how)\s+(?:is|are|was|were|do|does|did|many|much|long)\b"
    r"|^\W*(?:what|when|where|who|how)['’]?s (?:the|my|our|your|an?|that|this|it)\b"
    r"|^\W*(?:what|which|how)(?: \w+){1,3} (?:am|is|are|was|were|do|does|did) (?:I|we|you|my|our|it)\b",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:not|no|never|cannot|without|avoid|stop)\b|n['’]t\b|[不没勿]|别(?![人的])|禁止", re.I
)

_CUTS = ("}, ", "},", "\n\n", "\n", "; ", "；", ", ", "，", " ", r"\u3002", r"\uff0c")
_PART_OF_ESCAPE = re.compile(r"\\{1,8}(?:u[\da-fA-F]{0,3})?$")
_BLOCK = re.compile(
    r"(?P<fence>```|~~~)(?s:.*?)(?:(?P=fence)|\Z)"  # code
    r"|\$\$(?s:.{1,1600}?)\$\$|\\\[(?s:(?!\\\[).){1,1600}?\\\]"  # formulas
    r"|\\begin\{(?P<environment>[a-z*]+)\}(?s:.{1,1600}?)\\end\{(?P=environment)\}"
    r"|(?:^[ \t]*\|.*\|[ \t]*(?:\n|\Z)){2,}"  # tables
    r"|^[ \t]*(?:\[\s*)?\{\s*\"(?s:.*?)(?:[}\]][ \t]*$(?!\n[ \t]*[}\]\"{])|\Z)",  # JSON
    re.MULTILINE,
)


def sentences(text: str, start: int = 0, end: int | None = None) -> Iterator[tuple[int, int]]:
    """The bounds of each sentence or line, without the space around it."""
    end = len(text) if end is None else end
    for mark in _SENTENCE_END.finditer(text, start, end):
        if mark[0] != "." or not _goes_on(text, start, mark.end()):
            yield from trimmed(text, start, mark.end())
            start = mark.end()
    yield from trimmed(text, start, end)


def _goes_on(text: str, start: int, stop: int) -> bool:
    """Whether the full stop before `stop` ends an abbreviation, or lies inside a short parenthesis."""
    before, after = text[max(start, stop - _ASIDE_CHARS) : stop], text[stop : stop + _ASIDE_CHARS]
    is_inside = before.rfind("(") > before.rfind(")") and ")" in re.split(r"[(\n]", after)[0]
    return is_inside or bool(_NOT_AN_END.search(before[-12:]))


def trimmed(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The bounds without the space at either end, unless nothing else is there."""
    piece = text[start:end]
    if content := piece.strip():
        start += len(piece) - len(piece.lstrip())
        yield start, start + len(content)


def shortened(text: str, start: int, end: int, limit: int) -> Iterator[tuple[int, int]]:
    """Cuts a piece that is wider than `limit` at the strongest boundary in reach."""
    if not text[start:end].isascii():
        limit = limit * (end - start) // width(text[start:end])
    while end - start > limit:
        places = ((text.rfind(mark, start + limit // 3, start + limit), mark) for mark in _CUTS)
        cut = next((at + len(mark) for at, mark in places if at >= 0), start + limit)
        if escape := _PART_OF_ESCAPE.search(text, cut - 8, cut):
            cut = escape.start()
        yield from trimmed(text, start, cut)
        start = cut
    yield from trimmed(text, start, end)


def pieces(text: str) -> Iterator[tuple[int, int, bool]]:
    """Yields the bounds of each sentence and each block, such as code, and whether it is a block."""
    position = 0
    for block in _BLOCK.finditer(text):
        yield from ((*bounds, False) for bounds in sentences(text, position, block.start()))
        yield from ((*bounds, True) for bounds in trimmed(text, *block.span()))
        position = block.end()
    yield from ((*bounds, False) for bounds in sentences(text, position))


def prose(text: str) -> Iterator[tuple[int, int]]:
    """The bounds of the sentences outside code, tables, formulas and JSON."""
    return ((start, end) for start, end, is_block in pieces(text) if not is_block)


def is_question(sentence: str) -> bool:
    return bool(_QUESTION.search(sentence))


def is_negated(text: str) -> bool:
    return bool(_NEGATION.search(text))
