"""Cuts a message into the passages that are indexed and quoted."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from longtalk_server.memory.log import Draft, Message
from longtalk_server.memory.words import (
    drop_small_talk,
    is_small_talk,
    sentences,
    squeeze,
    terms,
    trimmed,
    width,
)

CHUNKER_VERSION = 1

CHUNK_WIDTH = 440
"""Two to four sentences of ordinary length."""
BLOCK_WIDTH = 1_600
"""A block is cut only past this, and then between its lines or records."""
MAX_VECTORS = {"user": 256, "assistant": 8, "tool": 4}
"""Per message. Replies and tool output are most of the text and little of what is asked about later."""

_BLOCK = re.compile(
    r"(?P<fence>```|~~~)(?s:.*?)(?:(?P=fence)|\Z)"  # code
    r"|\$\$(?s:.{1,1600}?)\$\$|\\\[(?s:(?!\\\[).){1,1600}?\\\]"  # formulas
    r"|\\begin\{(?P<environment>[a-z*]+)\}(?s:.{1,1600}?)\\end\{(?P=environment)\}"
    r"|(?:^[ \t]*\|.*\|[ \t]*(?:\n|\Z)){2,}"  # tables
    r"|^[ \t]*(?:\[\s*)?\{\s*\"(?s:.*?)(?:[}\]][ \t]*$(?!\n[ \t]*[}\]\"{])|\Z)",  # JSON
    re.MULTILINE,
)
_CUTS = ("}, ", "},", "\n\n", "\n", "; ", "；", ", ", "，", " ")


@dataclass(frozen=True, slots=True, order=True)
class Span:
    """Characters of a message's `body`. A negative start stands for a summary instead."""

    seq: int
    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        return self.seq == other.seq and self.start < other.end and other.start < self.end

    def covers(self, other: "Span") -> bool:
        return self.seq == other.seq and self.start <= other.start and other.end <= self.end


def body(message: Draft) -> str:
    """All that memory may use of a message: its text, then a line for each tool call."""
    if message.role == "system" or message.status in ("erased", "failed"):
        return ""
    calls = "".join(f"\n{call.name}({call.arguments})" for call in message.tool_calls)
    return message.text + calls


def prose(text: str) -> Iterator[tuple[int, int]]:
    """The bounds of the sentences outside code, tables, formulas and JSON."""
    return ((start, end) for start, end, is_block in _pieces(text) if not is_block)


def _pieces(text: str) -> Iterator[tuple[int, int, bool]]:
    position = 0
    for block in _BLOCK.finditer(text):
        yield from ((*bounds, False) for bounds in sentences(text, position, block.start()))
        yield from ((*bounds, True) for bounds in trimmed(text, *block.span()))
        position = block.end()
    yield from ((*bounds, False) for bounds in sentences(text, position))


def _split(text: str, start: int, end: int, limit: int) -> Iterator[tuple[int, int]]:
    """Cuts an overlong piece at the strongest boundary in reach."""
    if not text[start:end].isascii():
        limit = limit * (end - start) // width(text[start:end])
    while end - start > limit:
        cuts = (text.rfind(mark, start + limit // 3, start + limit) for mark in _CUTS)
        cut = next((at + 1 for at in cuts if at >= 0), start + limit)
        yield from trimmed(text, start, cut)
        start = cut
    yield from trimmed(text, start, end)


def chunk(message: Message) -> list[Span]:
    """Spans in order, which together hold all of the body but the space between them."""
    text = body(message)
    if width(text) <= CHUNK_WIDTH:
        return [Span(message.seq, *bounds) for bounds in trimmed(text, 0, len(text))]
    spans: list[Span] = []
    for piece_start, piece_end, is_block in _pieces(text):
        for start, end in _split(text, piece_start, piece_end, BLOCK_WIDTH if is_block else 2 * CHUNK_WIDTH):
            if spans and _belongs(text, spans[-1], end, is_block):
                start = spans.pop().start
            spans.append(Span(message.seq, start, end))
    return spans


def _belongs(text: str, last: Span, end: int, is_block: bool) -> bool:
    together = width(text[last.start : end])
    if together <= CHUNK_WIDTH:
        return True
    # A heading, a short lead-in or a last few words say little by themselves.
    alone = width(text[last.start : last.end])
    if is_block:
        return alone < CHUNK_WIDTH // 4
    return min(alone, together - alone) < CHUNK_WIDTH // 4 and together <= CHUNK_WIDTH * 3 // 2


def embeddable(messages: Iterable[Message]) -> list[tuple[Span, str]]:
    """The chunks worth a vector, with their text. The rest are still found by keyword."""
    found: list[tuple[Span, str]] = []
    for message in messages:
        text = body(message)
        distinct: dict[str, tuple[Span, str]] = {}
        for span in chunk(message):
            if _has_meaning(passage := text[span.start : span.end]):
                distinct.setdefault(squeeze(passage), (span, _gist(message, passage)))
        if worthy := list(distinct.values()):
            stride = -(-len(worthy) // MAX_VECTORS[message.role])
            found += worthy[::stride]
    return found


def _has_meaning(passage: str) -> bool:
    if is_small_talk(passage) or passage.startswith(("```", "~~~")):
        return False
    words = terms(passage)
    return len(set(words)) * 5 > len(words) and sum(map(str.isalpha, passage)) * 3 > len(passage)


def _gist(message: Message, passage: str) -> str:
    """Without the greetings and exclamations, which all of a session's vectors would share."""
    said = [passage[start:end] for start, end in sentences(passage)]
    gist = " ".join(s for s in said if not (len(s) < 60 and len(terms(drop_small_talk(s))) <= 1)) or passage
    return f"{message.name}: {gist}" if message.name else gist
