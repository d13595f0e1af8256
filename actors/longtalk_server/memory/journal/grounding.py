"""Decides whether messages support a claim that a model made about them."""

from collections.abc import Sequence

from longtalk_server.text.amounts import amounts
from longtalk_server.text.quantities import figures, key_entities
from longtalk_server.text.sentences import is_negated, sentences
from longtalk_server.text.terms import is_character, squeeze, terms

_REPORTING = frozenset(
    terms("user assistant said says asked wants mentioned stated noted goal decision 用户 助手 表示 提到")
)


def _content(text: str) -> set[str]:
    words = set(terms(text)) - _REPORTING
    # Rewording Chinese makes new pairs out of the same characters.
    return {word for word in words if word.isascii() or is_character(word) or not word.isalpha()}


def supports(sources: Sequence[str], claim: str) -> bool:
    """The claim adds no amount, name or negation to its sources, and few words.

    An amount is a number with its sign and unit. Amounts are checked against the sentences that bear
    on the claim, not the whole source, so a number cannot be borrowed from one statement for the
    subject of another.
    """
    spoken = [text[start:end] for text in sources for start, end in sentences(text)]
    if same := [sentence for sentence in spoken if squeeze(sentence) == squeeze(claim)]:
        return _keeps_amounts(same, claim)
    words = _content(claim)
    said = [(sentence, words & _content(sentence)) for sentence in spoken]
    if not words or not said or len(set().union(*(shared for _, shared in said))) < 0.75 * len(words):
        return False
    whole = squeeze(" ".join(sources))
    if any(entity not in whole for entity in key_entities(claim) - figures(claim)):
        return False
    subject = {word for word in words if not figures(word)}
    closest = max(len(shared & subject) for _, shared in said)
    bearing = [sentence for sentence, shared in said if len(shared & subject) * 2 > closest or not subject]
    best = max(said, key=lambda pair: len(pair[1]))[0]
    return _keeps_amounts(bearing, claim) and is_negated(claim) == is_negated(best)


def _keeps_amounts(sources: Sequence[str], claim: str) -> bool:
    stated = [amount for source in sources for amount in amounts(source)]
    return all(any(map(amount.restates, stated)) for amount in amounts(claim))
