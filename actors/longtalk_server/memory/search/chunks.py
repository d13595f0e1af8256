"""Cuts a message into the passages that are indexed and quoted."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from datetime import date
from typing import Any, NamedTuple

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.hides import says_anything, without_marks
from longtalk_server.domain.images import MARK
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Gist
from longtalk_server.text.headings import sections
from longtalk_server.text.sentences import pieces, sentences, shortened, trimmed
from longtalk_server.text.terms import drop_small_talk, is_small_talk, squeeze, terms, unescape, width

CHUNKER_VERSION = 4
OPENING_TERM = "at first"
"""Marks the first message of a session. No text yields a term with a space."""

CHUNK_WIDTH = 440
"""The width that a chunk aims for, which is two to four sentences of ordinary length."""
BLOCK_WIDTH = 1_600
"""A block is cut only past this, and then between its lines or records."""
MAX_VECTORS = {"user": 256, "assistant": 8, "tool": 4}
"""The most vectors for one message. Replies and tool output are long, and seldom asked about later."""

_ESCAPED_SPACE = re.compile(r"(?<!\\)\\++[nrt]")

Pace = Callable[[Iterable[Any]], Iterable[Any]]
"""Wraps the loops over a message's parts, so that a driver can let other work run beside a long one."""


class Chunk(NamedTuple):
    span: Span
    text: str
    """The span's text as it is searched, which is with JSON's escapes read."""
    heading: str
    """The heading that the chunk stands under, less any title that the chunk holds itself."""


def chunk(message: Message) -> list[Span]:
    """Returns spans in order, which together hold all of the message's body but the space between them."""
    return [span for span, _ in _cut(message, body(message))]


def read_chunks(message: Message, pace: Pace = iter, most_chars: int | None = None) -> list[Chunk]:
    """Returns the message's chunks in order, with what is indexed for each."""
    text, chunks, has_images = body(message)[:most_chars], [], bool(message.images)
    holds_json = bool(message.tool_calls) or (message.role == "tool" and text.lstrip()[:1] in '{["')
    for span, heading in pace(_cut(message, text, pace)):
        passage = unescape(text[span.start : span.end])
        if has_images:
            passage = MARK.sub("", passage)
        if holds_json:
            passage = _ESCAPED_SPACE.sub(" ", passage)
        if not message.hidden:
            chunks.append(Chunk(span, passage, heading))
        elif says_anything(passage):
            chunks.append(Chunk(span, without_marks(passage), heading))
    return chunks


def _cut(message: Message, text: str, pace: Pace = iter) -> list[tuple[Span, str]]:
    """Returns each chunk's span, and the titles above it that it does not hold itself."""
    seq = message.seq
    if width(text) <= CHUNK_WIDTH:
        return [(Span(seq, *bounds), "") for bounds in trimmed(text, 0, len(text))]
    parts = list(pace(pieces(text)))
    headed = sections(text, [(start, end) for start, end, is_block in parts if is_block])
    openings = [section.start for section in headed]
    opens = frozenset(openings)
    spans: list[Span] = []
    for piece_start, piece_end, is_block in pace(parts):
        limit = BLOCK_WIDTH if is_block else 2 * CHUNK_WIDTH
        # In a long log or list of records, one line is wanted and the rest would drown it.
        if message.role == "tool" and piece_end - piece_start > BLOCK_WIDTH:
            limit = CHUNK_WIDTH
        for start, end in shortened(text, piece_start, piece_end, limit):
            # A section begins a chunk, unless only the heading of the section that holds it comes before.
            joins = spans and (
                start not in opens or (spans[-1].start in opens and _is_short(text, spans[-1]))
            )
            if joins and _belongs(text, spans[-1], end, is_block):
                start = spans.pop().start
            spans.append(Span(seq, start, end))
    cut = []
    for span in spans:
        titles = headed[at - 1].titles if (at := bisect_left(openings, span.end)) else ()
        cut.append((span, " / ".join(title for title in titles if title not in text[span.start : span.end])))
    return cut


def _is_short(text: str, span: Span) -> bool:
    return width(text[span.start : span.end]) < CHUNK_WIDTH // 4


def _belongs(text: str, last: Span, end: int, is_block: bool) -> bool:
    together = width(text[last.start : end])
    if together <= CHUNK_WIDTH:
        return True
    # A heading, a short lead-in or a last few words say little by themselves.
    if is_block:
        return _is_short(text, last)
    either_short = _is_short(text, last) or _is_short(text, Span(last.seq, last.end, end))
    return either_short and together <= CHUNK_WIDTH * 3 // 2


def embeddable(messages: Iterable[Message], pace: Pace = iter) -> list[tuple[Span, Gist]]:
    """The chunks worth a vector, with their gist. The rest are still found by keyword."""
    found: list[tuple[Span, Gist]] = []
    for message in messages:
        distinct: dict[str, Chunk] = {}
        for each in pace(read_chunks(message, pace)):
            if _has_meaning(each.text):
                distinct.setdefault(squeeze(each.text), each)
        if worthy := list(distinct.values()):
            stride = -(-len(worthy) // MAX_VECTORS[message.role])
            found += [(span, _gist(message, text, heading)) for span, text, heading in pace(worthy[::stride])]
    return found


def _has_meaning(passage: str) -> bool:
    if is_small_talk(passage) or passage.startswith(("```", "~~~")):
        return False
    words = terms(passage)
    return len(set(words)) * 5 > len(words) and sum(map(str.isalpha, passage)) * 3 > len(passage)


def _gist(message: Message, passage: str, heading: str) -> Gist:
    """Returns the text to embed, without the greetings and exclamations that all vectors would share."""
    said = [passage[start:end] for start, end in sentences(passage)]
    kept = [each for each in said if len(each) >= 60 or len(terms(drop_small_talk(each))) > 1]
    return Gist(tuple(kept or said), message.role == "user", tuple(filter(None, (message.name, heading))))


def keywords_of(messages: Iterable[Message], pace: Pace = iter) -> dict[Span, list[str]]:
    """Returns the distinct terms of every chunk, for a keyword index. A message's first also tells when."""
    keywords = {}
    for message in messages:
        day = message.when.date()
        marks = [day_term(day), month_term(day), *[OPENING_TERM] * (message.parent is None)]
        for at, (span, text, heading) in enumerate(pace(read_chunks(message, pace))):
            keywords[span] = list(dict.fromkeys(terms(text) + terms(heading) + ([] if at else marks)))
    return keywords


def day_term(day: date) -> str:
    return f"on {day}"


def month_term(day: date) -> str:
    return f"in {day.year}-{day.month}"
