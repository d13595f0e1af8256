"""Searches within one long message, by its words and its headings."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from longtalk_server.domain.events import Message
from longtalk_server.domain.spans import Span
from longtalk_server.memory.search.bm25 import rarity
from longtalk_server.memory.search.chunks import Chunk, Pace, read_chunks
from longtalk_server.memory.search.query import Query
from longtalk_server.text.concepts import Concepts
from longtalk_server.text.headings import sections
from longtalk_server.text.sentences import is_question, sentences
from longtalk_server.text.terms import is_character, terms, width

_DOCUMENT_CHARS = 2_000
_HEADED_CHARS = 500_000
"""A turn looks for a heading only so far into a document. The rest is found chunk by chunk."""
_EDGE_CHARS = 600
_REQUEST_WIDTH = 400
"""A first or last line that is longer than this is the document's, apart from any question at its edge."""
_HEADING_WEIGHT = 2.0
_SECTION_WEIGHT = 0.5
"""A chunk gets this share of the best score in its section, so that a section tends to come whole."""
_NEEDED_SHARE = 0.4


def needed_first(
    message: Message, previous: str, concepts: Concepts, pace: Pace, most_chars: int
) -> list[Chunk]:
    """Returns the chunks that match the request, then each section's first, then each one's second and so on.

    `previous` is the user's message before it, which may have said what to do with it.
    """
    request, chunks = _request(message.text), read_chunks(message, pace, most_chars)
    asked = request if any(map(is_question, request)) else [*request, previous[-_EDGE_CHARS:]]
    query = Query.read("\n".join(asked), None, concepts, {})
    weights = {term: weight for phrase, weight in query.expansions.items() for term in phrase} | dict(
        query.weights
    )
    groups = list(_by_section(chunks, message.text[:most_chars]))
    held = {}
    for chunk in pace(chunks):
        own = chunk.text
        for line in request:
            own = own.replace(line, " ")
        held[chunk] = weights.keys() & terms(own)
    frequency = Counter(term for found in held.values() for term in found)

    def worth(found: set[str]) -> float:
        return sum(weights[term] * rarity(frequency[term], len(chunks)) ** 2 for term in sorted(found))

    scores, depths = {}, {}
    for title, members in groups:
        base = _HEADING_WEIGHT * worth(weights.keys() & terms(title))
        base += _SECTION_WEIGHT * max(worth(held[chunk]) for chunk in members) * bool(title)
        for depth, chunk in enumerate(members):
            scores[chunk], depths[chunk] = base + worth(held[chunk]), depth
    least = _NEEDED_SHARE * max(scores.values(), default=0)
    return sorted(chunks, key=lambda chunk: (-scores[chunk] * (scores[chunk] >= least), depths[chunk]))


def named_section(message: Message, asked: str, matches: Sequence[Span]) -> Span | None:
    """Returns the section whose title is asked for. Half a title will do if the section has a match."""
    if message.role == "assistant" or len(message.text) < _DOCUMENT_CHARS:
        return None
    text, words, shares = message.text[:_HEADED_CHARS], set(terms(asked)), dict[Span, float]()
    headed = sections(text)
    for section, end in zip(headed, [*(each.start for each in headed[1:]), len(text)], strict=False):
        span = Span(message.seq, section.start, end)
        title = {term for term in terms(section.titles[-1]) if not is_character(term)}
        share = len(title & words) / max(len(title), 1)
        if share > 0.5 or (share == 0.5 and any(map(span.overlaps, matches))):
            shares[span] = share
    return max(shares, key=shares.__getitem__, default=None)


def _request(text: str) -> list[str]:
    """People say what they want before a document or after it."""
    text, found = text.strip(), []
    for line, at in (
        (text[: _EDGE_CHARS + 1].partition("\n")[0], 0),
        (text[-_EDGE_CHARS - 1 :].rpartition("\n")[2], -1),
    ):
        if width(line) <= _REQUEST_WIDTH:
            found.append(line)
        else:
            found += [line[slice(*bounds)] for bounds in list(sentences(line))[at:][:1]]
    return [line.strip() for line in found if line.strip()]


def _by_section(chunks: Sequence[Chunk], text: str) -> Iterator[tuple[str, list[Chunk]]]:
    """Yields each section's title and chunks."""
    headed = sections(text)
    starts = [section.start for section in headed]
    for at, members in groupby(chunks, key=lambda chunk: bisect_left(starts, chunk.span.end)):
        yield headed[at - 1].titles[-1] if at else "", list(members)
