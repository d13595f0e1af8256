"""Cuts a message into the passages that are indexed and quoted."""

from collections.abc import Iterable, Iterator

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.spans import Span
from longtalk_server.text.sentences import pieces, sentences, trimmed
from longtalk_server.text.terms import drop_small_talk, is_small_talk, squeeze, terms, width

CHUNKER_VERSION = 1

CHUNK_WIDTH = 440
"""The width that a chunk aims for, which is two to four sentences of ordinary length."""
BLOCK_WIDTH = 1_600
"""A block is cut only past this, and then between its lines or records."""
MAX_VECTORS = {"user": 256, "assistant": 8, "tool": 4}
"""The most vectors for one message. Replies and tool output are long, and seldom asked about later."""

_CUTS = ("}, ", "},", "\n\n", "\n", "; ", "；", ", ", "，", " ")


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
    """Returns spans in order, which together hold all of the message's body but the space between them."""
    text = body(message)
    if width(text) <= CHUNK_WIDTH:
        return [Span(message.seq, *bounds) for bounds in trimmed(text, 0, len(text))]
    spans: list[Span] = []
    for piece_start, piece_end, is_block in pieces(text):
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
    """Returns the text to embed, without the greetings and exclamations that all vectors would share."""
    said = [passage[start:end] for start, end in sentences(passage)]
    gist = " ".join(s for s in said if not (len(s) < 60 and len(terms(drop_small_talk(s))) <= 1)) or passage
    return f"{message.name}: {gist}" if message.name else gist
