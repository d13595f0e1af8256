"""The rolling summary: a pyramid of cited lines, whose size does not grow with the conversation.

New lines join the lowest level. When a level outgrows its cap, its older half is retired to the
archive, and the most telling of those lines move up. So the top covers the longest time in the
least detail, and adding a turn costs the same at any length.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

from longtalk_server.domain.events import Message
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts import statements
from longtalk_server.memory.facts.rules import ruling
from longtalk_server.text.quantities import key_entities
from longtalk_server.text.sentences import is_negated, is_question, prose
from longtalk_server.text.terms import is_character, is_small_talk, terms, width

LEVELS = 4
MAX_LINE_WIDTH = 220
MIN_SALIENCE = 1.0

_INTENT = re.compile(
    r"\b(?:goal|aim|plan(?:ning)?|want|need|trying|working on|decided?|agreed?|chose|going to|confirmed"
    r"|concluded?"
    r"|found|result|started|finished|booked|cancell?ed)\b|目标|计划|打算|想|需要|决定|确认|结论|发现|将要"
    r"|希望|已经?",
    re.IGNORECASE,
)
_LEANS_ON_CONTEXT = re.compile(
    r"^\W*(?:it|that|this|they|those|these|he|she)\b|^[它这那#]|[:：]$", re.IGNORECASE
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SummaryLine:
    text: str
    speaker: str
    sources: tuple[int, ...]
    salience: float
    tokens: int
    span: Span | None = None
    """Where the text stands, if it is a quotation and not a model's words."""

    @property
    def bullet(self) -> str:
        return f"- {self.speaker}: {self.text}"


Pyramid = tuple[tuple[SummaryLine, ...], ...]


def salience(sentence: str) -> float:
    """Scores a sentence: high for a goal, decision, rule or exact fact that can be read by itself."""
    words = {word for word in terms(sentence) if not is_character(word)}
    if len(words) < 2 or is_small_talk(sentence):
        return 0.0
    return (
        min(len(words), 8) / 10
        + 0.3 * min(len(key_entities(sentence)), 3)
        + 0.8 * bool(_INTENT.search(sentence) or ruling(sentence))
        - 0.7 * is_question(sentence)
        - 0.5 * bool(_LEANS_ON_CONTEXT.search(sentence))
    )


def extract(message: Message, count: Callable[[str], int]) -> SummaryLine | None:
    """The message's most telling sentence, verbatim, if it has one."""
    if message.role not in ("user", "assistant") or message.status in ("erased", "failed"):
        return None
    text = message.text
    options = [
        (salience(text[start:end]) - 0.5 * (message.role == "assistant"), -start, end)
        for sentence in islice(prose(text[:8_000]), 12)
        for start, end in (
            [sentence] if _fits(text, *sentence) else islice(statements.clauses(text, *sentence), 1)
        )
        if _fits(text, start, end)
    ]
    score, start, end = max(options, default=(0.0, 0, 0))
    if score < MIN_SALIENCE:
        return None
    quoted = text[-start:end]
    return SummaryLine(
        text=quoted,
        speaker=message.name or message.role,
        sources=(message.seq,),
        salience=round(score, 2),
        tokens=count(quoted) + 4,
        span=Span(message.seq, -start, end),
    )


def _fits(text: str, start: int, end: int) -> bool:
    return width(text[start:end]) <= MAX_LINE_WIDTH


def merge(old: Sequence[SummaryLine], new: Iterable[SummaryLine]) -> list[SummaryLine]:
    """The old lines, then each new one that adds a key entity or mostly new words."""
    merged = list(old)
    for line in new:
        words, entities = set(terms(line.text)), key_entities(line.text)
        if not any(
            entities <= key_entities(known.text) and len(words & set(terms(known.text))) >= 0.8 * len(words)
            for known in merged[-12:]
            if is_negated(line.text) == is_negated(known.text)
        ):
            merged.append(line)
    return merged


def fold(
    levels: Sequence[Sequence[SummaryLine]], cap_tokens: int
) -> tuple[Pyramid, list[tuple[SummaryLine, ...]]]:
    """The pyramid with every level within the cap, and the groups of lines retired from it."""
    pyramid = [list(level) for level in levels] + [[] for _ in range(LEVELS - len(levels))]
    retired: list[tuple[SummaryLine, ...]] = []
    for height, level in enumerate(pyramid[:-1]):
        while sum(line.tokens for line in level) > cap_tokens and len(level) > 1:
            older = level[: min(len(level) // 2 + 1, 6)]
            del level[: len(older)]
            retired.append(tuple(older))
            pyramid[height + 1] += _most_telling(older, (len(older) + 2) // 3)
    while sum(line.tokens for line in pyramid[-1]) > cap_tokens and len(pyramid[-1]) > 1:
        pyramid[-1] = _most_telling(pyramid[-1], len(pyramid[-1]) - 1 - len(pyramid[-1]) // 8)
    return tuple(map(tuple, pyramid)), retired


def _most_telling(lines: Sequence[SummaryLine], count: int) -> list[SummaryLine]:
    return sorted(sorted(lines, key=lambda line: -line.salience)[:count], key=lambda line: line.sources)


def select(pyramid: Pyramid, cap_tokens: int, wanted: Callable[[SummaryLine], bool]) -> list[SummaryLine]:
    """The best of each level in turn, within the cap, in the conversation's order."""
    ranked = (sorted(filter(wanted, level), key=lambda line: -line.salience) for level in pyramid)
    chosen = []
    for line in (line for rank in zip_longest(*ranked) for line in rank if line):
        if line.tokens <= cap_tokens:
            cap_tokens -= line.tokens
            chosen.append(line)
    return sorted(chosen, key=lambda line: line.sources)
