"""The rolling summary: a pyramid of cited lines, whose size does not grow with the conversation.

New lines join the lowest level. When a level outgrows its cap, its older half is retired to the
archive, and the most telling of those lines move up. So the top covers the longest time in the
least detail, and adding a turn costs the same at any length.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import zip_longest

from longtalk_server.domain.readings import Act, Reading
from longtalk_server.domain.spans import Span
from longtalk_server.text.quantities import key_entities
from longtalk_server.text.sentences import is_negated
from longtalk_server.text.terms import terms, width

LEVELS = 4
MAX_LINE_WIDTH = 320
LINES_A_MESSAGE = 2
_SALIENCE: dict[Act, float] = {"goal": 1.0, "result": 1.0, "value": 0.7}


@dataclass(frozen=True, slots=True, kw_only=True)
class SummaryLine:
    text: str
    speaker: str
    day: date
    sources: tuple[int, ...]
    salience: float
    tokens: int
    span: Span | None = None
    """Where the text stands, if it is a quotation and not a model's words."""


Pyramid = tuple[tuple[SummaryLine, ...], ...]


def extract(reading: Reading, count: Callable[[str], int]) -> list[SummaryLine]:
    """Returns the message's weightiest goals, decisions and results, verbatim."""
    lines = [
        SummaryLine(
            text=said.text,
            speaker=said.speaker,
            day=said.when.date(),
            sources=(reading.seq,),
            salience=round(_SALIENCE[said.act] * said.importance * said.confidence, 2),
            tokens=count(said.text) + 4,
            span=said.span,
        )
        for said in reading.statements
        if said.surely(*_SALIENCE) and width(said.text) <= MAX_LINE_WIDTH
    ]
    return _most_telling(lines, LINES_A_MESSAGE)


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
    best = sorted(lines, key=lambda line: -line.salience)[:count]
    return [line for line in lines if line in best]


def select(pyramid: Pyramid, cap_tokens: int, wanted: Callable[[SummaryLine], bool]) -> list[SummaryLine]:
    """The best of each level in turn, within the cap, in the conversation's order."""
    ranked = (sorted(filter(wanted, level), key=lambda line: -line.salience) for level in pyramid)
    chosen: list[SummaryLine] = []
    for line in (line for rank in zip_longest(*ranked) for line in rank if line):
        if line.tokens <= cap_tokens and all(line.text != each.text for each in chosen):
            cap_tokens -= line.tokens
            chosen.append(line)
    return sorted(chosen, key=lambda line: (line.day, line.sources, line.span.start if line.span else 0))
