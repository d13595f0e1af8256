"""Shortens a passage to the sentences that answer a query, for when the whole does not fit."""

from collections.abc import Iterator
from dataclasses import replace

from longtalk_server.domain.spans import Span
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.query import Query
from longtalk_server.text.sentences import is_question, sentences
from longtalk_server.text.terms import drop_small_talk, terms


def cut_down(passage: Passage, query: Query, *, to_one_sentence: bool) -> Iterator[Passage]:
    """Yields ever shorter runs of the passage's sentences.

    The first lacks only the pleasantries and questions at either end. The next runs from the best match
    to the sentence after it, which often holds the answer. The last is the best match alone.
    """
    bounds = list(sentences(passage.text))
    texts = [passage.text[start:end] for start, end in bounds]
    matches = [sum(query.weights.get(term, 0) for term in dict.fromkeys(terms(text))) for text in texts]
    if len(bounds) < 2:
        return
    best = matches.index(max(matches))
    telling = [at for at, text in enumerate(texts) if at == best or tells(text, least_terms=2)]
    runs = [(telling[0], telling[-1])]
    if matches[best] or to_one_sentence:
        runs += [(best, min(best + 1, telling[-1])), (best, best)]
    for first, last in dict.fromkeys(runs):
        start, end, span = bounds[first][0], bounds[last][1], passage.span
        yield replace(
            passage, text=passage.text[start:end], span=Span(span.seq, span.start + start, span.start + end)
        )


def tells(sentence: str, least_terms: int = 1) -> bool:
    """Whether the sentence is neither a question nor a pleasantry."""
    return not is_question(sentence) and len(terms(drop_small_talk(sentence))) >= least_terms
