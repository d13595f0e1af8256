"""Reads a message as a search: which words matter, whose words, from when, and is it asking at all."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from longtalk_server.memory.chunks import prose
from longtalk_server.memory.concepts import Concepts, Phrase
from longtalk_server.memory.dates import Period, mentions
from longtalk_server.memory.words import is_character, is_question, is_small_talk, terms

MAX_CHARS = 2_000
"""A longer message is read at both ends."""
CHARACTER_WEIGHT = 0.5
ASIDE_WEIGHT = 0.35
"""For what a message says before it comes to its question."""
CARRIED_WEIGHT = 0.5
"""For the previous message's words, when this one is a follow-up such as "and that one?"."""

_ASKING_WORDS = frozenset(
    terms(
        "kind type sort tell say mention remind remember recall give many earlier figure value exactly 记得 告诉 提到 到底 具体"
    )
)
_REQUEST = re.compile(
    r"\b(?:remind me|tell me|recall|look up|summari[sz]e|list)\b|告诉我|提醒我|回顾|总结", re.I
)
_FOLLOW_UP = re.compile(
    r"\b(?:it|that|this|those|them|one|first|originally|before)\b|[它那这呢]|最开始|最初|原来|之前", re.I
)
_WANTS_TIME = re.compile(
    r"\bwhen\b|\bhow long\b|\b(?:what|which) (?:date|day|month|year|time)\b|时候|哪天|几[号点月]|时间", re.I
)
_WANTS_FIGURE = re.compile(r"\bhow (?:many|much)\b|\b(?:figure|value|number)\b|多少|多大|几", re.I)


@dataclass(frozen=True, slots=True)
class Query:
    weights: Mapping[str, float]
    """Of each term. The question's own words have 1."""
    sequence: tuple[str, ...]
    """The terms in their order, for matching phrases."""
    expansions: Mapping[Phrase, float]
    speakers: frozenset[int]
    periods: tuple[Period, ...]
    wants_time: bool
    wants_figure: bool
    asking: float
    """From 0 for a statement to 1 for a message that comes down to a question."""
    small_talk: bool

    @classmethod
    def read(
        cls, text: str, day: date | None, concepts: Concepts, speakers: Mapping[str, int], previous: str = ""
    ) -> "Query":
        if len(text) > MAX_CHARS:
            text = f"{text[: MAX_CHARS // 2]}\n{text[-MAX_CHARS // 2 :]}"
        said = [text[start:end] for start, end in prose(text)]
        questions = [sentence for sentence in said if is_question(sentence) or _REQUEST.search(sentence)]
        asked = " ".join(questions)
        words = terms(text)
        weights = dict.fromkeys(words, ASIDE_WEIGHT if terms(asked) else 1.0) | dict.fromkeys(
            terms(asked), 1.0
        )
        if questions and len(set(weights) - _ASKING_WORDS) <= (8 if not text.isascii() else 2):
            carried = terms(previous[:300]) if _FOLLOW_UP.search(text) else []
            weights = dict.fromkeys(carried, CARRIED_WEIGHT) | weights

        named = {name: number for name, number in speakers.items() if set(terms(name)) & weights.keys()}
        periods = mentions(text, day) if day else []
        # A name or a date is matched by who spoke and when. As a word it mostly finds greetings.
        muted = _ASKING_WORDS | {term for name in named for term in terms(name)}
        for term in weights:
            weights[term] *= (CHARACTER_WEIGHT if is_character(term) else 1.0) * (
                0.2 if term in muted else 1.0
            )
        closes_with_question = bool(questions) and questions[-1] == said[-1]
        return cls(
            weights=weights,
            sequence=tuple(word for word in words if not is_character(word)),
            expansions=concepts.expand(asked or text),
            speakers=frozenset(named.values()),
            periods=tuple(mention.period for mention in periods),
            wants_time=bool(_WANTS_TIME.search(asked)),
            wants_figure=bool(_WANTS_FIGURE.search(asked)),
            asking=0.0 if is_small_talk(asked) else 1.0 if closes_with_question else 0.5,
            small_talk=is_small_talk(text),
        )
