"""Finds the words of a sentence that a request to forget names."""

from longtalk_server.text.clauses import between_joints, clauses
from longtalk_server.text.identifiers import may_give_figure, names_only_a_figure
from longtalk_server.text.terms import content_words
from longtalk_server.tracker.screener import EncodedTokens, Screener
from longtalk_server.tracker.segments import Bounds

NAMED = 0.7
"""The probability from which a request certainly names a sentence."""
DILUTED = 0.05
"""From here, a sentence's claims are tried one by one, since the others may have drowned the named one."""
GOES_ALONG = 0.4
"""In a sentence that is named, the probability from which a claim is."""


def named_ranges(screener: Screener, request: EncodedTokens, sentence: EncodedTokens) -> list[Bounds]:
    """Returns nothing, the whole sentence, or those of its claims that the request names."""
    ranges = _by_meaning(screener, request, sentence)
    is_for_figure = ranges and names_only_a_figure(request.text)
    return _figures_only(request.text, sentence.text, ranges) if is_for_figure else ranges


def _figures_only(request: str, text: str, ranges: list[Bounds]) -> list[Bounds]:
    """In meaning, a thing's number is too close to what else is said of the thing, so the form decides."""
    asked = content_words(request)
    giving = [(a, b) for a, b in between_joints(text) if may_give_figure(text[a:b])]
    within = ([(a, b) for a, b in giving if start <= a < end] for start, end in ranges)
    if found := [(each[0][0], each[-1][1]) for each in within if each]:
        return found
    if asked.isdisjoint(content_words(text)):
        return ranges  # No shared word misled the screener, so it has seen what the form does not show.
    # In "my card ends in June, the number is 40917", the claim with the figure does not name the thing.
    return [(a, b) for a, b in giving if set(filter(str.isalpha, content_words(text[a:b]))) <= asked]


def _by_meaning(screener: Screener, request: EncodedTokens, sentence: EncodedTokens) -> list[Bounds]:
    text = sentence.text
    whole, claims = screener.names(request, sentence), clauses(text, loosely=True)
    if len(claims) == 1 or whole < DILUTED:
        return [(0, len(text))] if whole >= NAMED else []
    encoded = screener.encode([text[start:end] for start, end in claims])
    chances = [screener.names(request, each) for each in encoded]
    if whole >= NAMED:
        named = [chance >= min(GOES_ALONG, max(chances) / 2) for chance in chances]
    else:
        # "Lives in Leeds" does not say who does, so alone it counts only where nobody else is spoken of.
        people = [screener.screen(each).about for each in encoded]
        own = set(people) <= {"", "self"}
        named = [chance >= NAMED and (own or bool(who)) for chance, who in zip(chances, people, strict=True)]
    return (
        [(0, len(text))]
        if all(named)
        else [at for at, is_named in zip(claims, named, strict=True) if is_named]
    )
