"""Chooses the passages that give a turn the most for the tokens that it may spend on recall.

Every recalled token delays the reply. So scores are read as odds of being the passage that is
needed, and passages are taken by their odds per token until those fall too low. One clear match
is then recalled nearly alone, and a vague question gets a wide net.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts.ledger import Ledger
from longtalk_server.memory.facts.statements import is_agreement
from longtalk_server.memory.focus.lookup import Findings
from longtalk_server.memory.prompt.quotes import CLOSING, OPENING, quote, write_quotes
from longtalk_server.memory.prompt.snapshot import Considered
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.chunks import CHUNK_WIDTH, chunk
from longtalk_server.memory.search.history import History
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import Candidate
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import terms, width

TEMPERATURE = 0.35
"""A score higher by this much makes a passage e times as likely to be needed."""
MIN_ODDS_PER_TOKEN = 3.6e-5
SAME_MESSAGE = 0.3
"""What a passage's odds are multiplied by for each better one from its message."""
CANDIDATES_KEPT = 16
_LINE_TOKENS = 36
"""What a quote costs besides its text: its speaker and date, and a share of the model's attention."""
_DAY_TOKENS = 5
_MISFITS = 4
_WIDENED = 4
"""This many of the best quotes are given context, if they are short parts of longer messages."""
_DATED = 2
"""This many of the best quotes have their relative dates spelled out."""


@dataclass(frozen=True, slots=True)
class Recall:
    text: str = ""
    recalled: tuple[Considered, ...] = ()
    left_out: tuple[Considered, ...] = ()


@dataclass(frozen=True, slots=True)
class Quoter:
    """Turns the candidates of a search into the text that a turn recalls."""

    history: History
    ledger: Ledger
    count: Callable[[str], int]

    def choose(self, findings: Findings, is_shown: Callable[[Passage], bool], cap_tokens: int) -> Recall:
        """Returns the quotations that are worth most, as a text that is never longer than the cap."""
        query, candidates, count = findings.query, findings.candidates, self.count
        taken: list[tuple[Candidate, Passage, str]] = []
        verdicts: dict[int, str] = {}
        room, misfits = cap_tokens - count(f"{OPENING}\n{CLOSING}"), 0

        def is_new(passage: Passage) -> bool:
            return not is_shown(passage) and not any(_repeats(passage, other) for _, other, _ in taken)

        for at, odds_per_token in self._by_worth(candidates):
            candidate = candidates[at]
            if is_shown(candidate.passage):
                verdicts[at] = "already in the prompt"
            elif not cap_tokens:
                verdicts[at] = "the turn needed no recall, or had no room for any"
            elif odds_per_token < MIN_ODDS_PER_TOKEN:
                verdicts[at] = "too far below the best match for its length"
            elif not is_new(candidate.passage):
                verdicts[at] = "says the same as a better match"
            else:
                for option in self._options(query, candidate.passage, place=at) if misfits < _MISFITS else ():
                    lines = {p: quote(p, self.ledger, resolve_dates=at < _DATED) for p in option if is_new(p)}
                    new_day = all(other.day != candidate.passage.day for _, other, _ in taken)
                    if (
                        cost := sum(count(line) + 1 for line in lines.values()) + _DAY_TOKENS * new_day
                    ) <= room:
                        room -= cost
                        taken += ((candidate, passage, line) for passage, line in lines.items())
                        break
                else:
                    verdicts[at], misfits = "no room left", misfits + 1

        while (
            taken and count(text := write_quotes((passage, line) for _, passage, line in taken)) > cap_tokens
        ):
            verdicts[candidates.index(taken.pop()[0])] = "no room left"
        left_out = ((candidates[at], verdicts[at]) for at in sorted(verdicts)[:CANDIDATES_KEPT])
        return Recall(
            text if taken else "",
            tuple(_record(candidate, passage, candidate.reason) for candidate, passage, _ in taken),
            tuple(_record(c, c.passage, f"{verdict}; {c.reason}") for c, verdict in left_out),
        )

    def _by_worth(self, candidates: Sequence[Candidate]) -> list[tuple[int, float]]:
        """Places in the list with their odds per token, highest first. The best match always leads."""
        seen: Counter[tuple[str, int]] = Counter()
        odds = []
        for candidate in candidates:
            message = (candidate.passage.session, self._origin(candidate.passage))
            odds.append(
                math.exp((candidate.score - candidates[0].score) / TEMPERATURE)
                * SAME_MESSAGE ** seen[message]
            )
            seen[message] += 1
        # Most candidates are not taken, so their tokens are estimated from a sample.
        sample = " ".join(candidate.passage.text[:200] for candidate in candidates[:3])
        density, whole = self.count(sample) / max(width(sample), 1), sum(odds)
        costs = (density * width(candidate.passage.text) + _LINE_TOKENS for candidate in candidates)
        worth = [chance / whole / cost for chance, cost in zip(odds, costs, strict=True)]
        return sorted(enumerate(worth), key=lambda pair: (pair[0] > 0, -pair[1]))

    def _origin(self, passage: Passage) -> int:
        """A long reply goes over its question again, so the two count as one message."""
        message = None if passage.session else self.history.get(passage.span.seq)
        if (
            message
            and message.role == "assistant"
            and message.parent is not None
            and len(message.text) > 2 * CHUNK_WIDTH
        ):
            return message.parent
        return passage.span.seq

    def _options(self, query: Query, passage: Passage, *, place: int) -> Iterator[list[Passage]]:
        """Ways to quote a passage, the fullest first. The best match is cut down rather than lost."""
        if outcome := self._outcome(passage):
            yield [passage, outcome]
        if place < _WIDENED and (wider := self._with_context(passage)):
            yield [wider]
        yield [passage]
        if place == 0 and passage.tier == "archive":
            text, (seq, offset) = passage.text, (passage.span.seq, passage.span.start)

            def match(bounds: tuple[int, int]) -> float:
                return sum(query.weights.get(term, 0) for term in dict.fromkeys(terms(text[slice(*bounds)])))

            start, end = max(sentences(text), key=match)
            yield [replace(passage, text=text[start:end], span=Span(seq, offset + start, offset + end))]

    def _with_context(self, passage: Passage) -> Passage | None:
        """The passage with the whole lines or sentences that it leads into, up to a chunk's usual width."""
        message = self._source(passage)
        if not message:
            return None
        text, span = body(message), passage.span
        ends = [end for _, end in sentences(text[: span.start + 2 * CHUNK_WIDTH], span.end)]
        end = max((end for end in ends if width(text[span.start : end]) <= CHUNK_WIDTH), default=None)
        if end is None:
            return None
        wider = Passage.of(message, replace(span, end=end))
        return replace(wider, text=f"{wider.text} […]") if text[end:].strip() else wider

    def _outcome(self, passage: Passage) -> Passage | None:
        """The result of the tool call, or the "yes" to the proposal, that the passage ends with."""
        message = self._source(passage)
        if not message or message.role != "assistant" or passage.span.end < len(body(message).rstrip()):
            return None
        answer = self.history.following(message.seq)
        if not answer or not (text := body(answer)).strip():
            return None
        if (answer.role == "tool" and width(text) <= CHUNK_WIDTH) or (
            width(text) <= 40 and is_agreement(text)
        ):
            return Passage.of(answer, chunk(answer)[0])
        return None

    def _source(self, passage: Passage) -> Message | None:
        return None if passage.session or passage.tier != "archive" else self.history.get(passage.span.seq)


def _record(candidate: Candidate, passage: Passage, reason: str) -> Considered:
    return Considered(passage.span, passage.tier, candidate.score, reason, passage.session, passage.sources)


def _repeats(passage: Passage, other: Passage) -> bool:
    if passage.session == other.session and other.span.overlaps(passage.span):
        return True
    return passage.speaker == other.speaker and passage.text == other.text
