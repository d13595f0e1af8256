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
from longtalk_server.memory.focus.gate import is_lookup
from longtalk_server.memory.focus.guarding import Guard
from longtalk_server.memory.focus.lookup import Findings
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.prompt.coverage import InPrompt
from longtalk_server.memory.prompt.quotes import write_quotes
from longtalk_server.memory.prompt.reminding import FIRST_CHAT_TOKENS, Reminder
from longtalk_server.memory.prompt.selection import Quoted, Selection
from longtalk_server.memory.prompt.snapshot import ALONG, Considered, LeftOut
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.chunks import CHUNK_WIDTH, chunk
from longtalk_server.memory.search.cutting import cut_down
from longtalk_server.memory.search.far import Far
from longtalk_server.memory.search.history import History
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import Candidate
from longtalk_server.memory.search.standing import passage_of
from longtalk_server.text.sentences import is_question, sentences
from longtalk_server.text.terms import width

MIN_ODDS_PER_TOKEN = 2.5e-5
"""The price of a token. A passage is quoted if its chance of being needed, per token, is higher."""
EDITION_PRICE = 2.0
"""Beside an edition the price is so many times as high, and up to twice that if the prompt has the answer."""
DECIDING_CHANCE = 0.1
"""An edition's line that is so likely to be needed is quoted again, or worse matches would stand alone."""
WIDE_TEMPERATURE = 2.0
"""Scores are divided by this for a recap or a count, which many passages answer together."""
MIN_EMPTY_CHANCE = 0.3
"""A passage that only asks or chats is quoted only if it is this likely to be what is asked about."""
LOOSE_RELEVANCE, DOUBTED_RELEVANCE = 1.2, 2.0
"""Unrelated texts have cosines above 0. So a passage that shares no word with the query, and states no
standing fact, needs the first of these, and as much of the second as the gate is in doubt."""
SAME_MESSAGE = 0.15
"""What a passage's odds are multiplied by for each better one from its message."""
SECTION_SHARE = 0.7
"""A section that is asked for by its heading goes first, and may take this share of the allowance."""
CANDIDATES_KEPT = 16
_MOST_CHARS_PER_TOKEN = 6
_LABEL_TOKENS = 6
_ATTENTION_SHARE = 0.036
"""A quote costs its text, its labels, and this share of the allowance for the model's attention."""
_MISFITS = 4
_WIDENED = 8
"""This many of the best quotes are given context, if they are short parts of longer messages."""
_CUT_DOWN = 4
_NARROW_TOKENS = 400
"""Within an allowance this narrow, so many of the best quotes are shortened to fit. Otherwise only one is."""
_DATED = 2
"""This many of the best quotes have their relative dates spelled out."""


@dataclass(frozen=True, slots=True)
class Recall:
    text: str = ""
    kept: str = ""
    """The standing facts among the text, which bear on the turns that follow too."""
    recalled: tuple[Considered, ...] = ()
    left_out: tuple[Considered, ...] = ()


@dataclass(frozen=True, slots=True)
class Quoter:
    """Turns the candidates of a search into the text that a turn recalls."""

    history: History
    far: Far
    knowledge: Knowledge
    count: Callable[[str], int]
    reminder: Reminder | None = None

    def choose(self, findings: Findings, shown: InPrompt, most_tokens: int, cap_tokens: int) -> Recall:
        """Returns the quotations that are worth most, as a text that is never longer than the cap.

        `most_tokens` is what any turn may recall, and `cap_tokens` what this one has room for.
        """
        candidates, verdicts, misfits = findings.candidates, dict[int, LeftOut](), 0
        by_worth = self._by_worth(findings, most_tokens)
        likely = (candidates[at].passage for at, chance, _ in by_worth if chance >= DECIDING_CHANCE)
        deciding = [passage for passage in likely if shown.in_edition(passage)]
        in_prompt = shown.has
        is_near = self.reminder.loosened(in_prompt) if self.reminder else in_prompt

        def is_shown(passage: Passage) -> bool:
            return is_near(passage) and not any(
                each.session == passage.session and each.span.overlaps(passage.span) for each in deciding
            )

        guard = Guard(findings.query, candidates, self.knowledge, self.far)
        taken = Selection(self.knowledge, self.count, is_shown, guard.quotable)

        allowed = min(int(most_tokens * findings.recall_share), cap_tokens)
        cuts = _CUT_DOWN if most_tokens <= _NARROW_TOKENS else 1
        if findings.section:
            self._add_section(taken, findings.section, int(allowed * SECTION_SHARE))
        held = (chance for at, chance, _ in by_worth[:CANDIDATES_KEPT] if in_prompt(candidates[at].passage))
        price = MIN_ODDS_PER_TOKEN * (EDITION_PRICE * (1 + sum(held)) if shown.snapshot.profile.text else 1)
        for at, chance, odds_per_token in by_worth:
            candidate = candidates[at]
            options = self._options(findings.query, candidate.passage, at, cuts) if misfits < _MISFITS else ()
            # The gate speaks of what the prompt lacks, and a reminder repeats what it holds.
            tokens = (
                min(most_tokens, cap_tokens) if self.reminder and in_prompt(candidate.passage) else allowed
            )
            if is_shown(candidate.passage):
                verdicts[at] = LeftOut.SHOWN
            elif not tokens:
                verdicts[at] = LeftOut.NO_ROOM if findings.recall_share else LeftOut.NOT_NEEDED
            elif not _bears_on(findings, candidate, chance) and not in_prompt(candidate.passage):
                verdicts[at] = LeftOut.UNRELATED
            elif odds_per_token < price:
                verdicts[at] = LeftOut.OUTRANKED
            elif not guard.quotable(candidate.passage):
                verdicts[at] = LeftOut.NOT_ASKED_FOR
            elif not taken.is_new(candidate.passage):
                verdicts[at] = LeftOut.REPEATED
            elif not any(taken.add(candidate, self._whole(o), tokens, dated=at < _DATED) for o in options):
                verdicts[at], misfits = LeftOut.NO_ROOM, misfits + 1

        for candidate in self.reminder.lines(candidates) if self.reminder else ():
            if taken.is_new(candidate.passage):
                taken.add(candidate, self._whole([candidate.passage]), min(cap_tokens, FIRST_CHAT_TOKENS))
        cue = f"\n{self.reminder.cue}" if self.reminder and self.reminder.cue else ""
        text = taken.text(cap_tokens - self.count(cue))
        left_out = ((candidates[at], verdicts[at]) for at in sorted(verdicts)[:CANDIDATES_KEPT])
        kept = [] if is_lookup(findings.query, candidates) else _standing_among(taken.quoted, in_prompt)
        return Recall(
            text and text + cue,
            write_quotes((each.passage, each.line) for each in kept) if kept else "",
            tuple(
                replace(_record(each.candidate, each.passage), is_kept=each in kept) for each in taken.quoted
            ),
            tuple(_record(each, each.passage, cause) for each, cause in left_out),
        )

    def _add_section(self, taken: Selection, section: Passage, cap_tokens: int) -> None:
        """Quotes as much of the section as fits, from its heading on, and in whole sentences."""
        ends = [end for _, end in sentences(section.text[: _MOST_CHARS_PER_TOKEN * cap_tokens])]
        while ends:
            end, span = ends[-1], section.span
            text = section.text[:end] + " […]" * (end < len(section.text))
            part = replace(section, text=text, span=replace(span, end=span.start + end))
            if taken.is_new(part) and taken.add(
                Candidate(part, 0, {}, (("heading", 0),)), self._whole([part]), cap_tokens
            ):
                return
            ends = [each for each in ends if each <= end * 0.85]

    def _whole(self, passages: Sequence[Passage]) -> list[Passage]:
        """Returns the passages with the later sentences that revise them."""
        knowledge = self.knowledge
        later = (
            passage_of(said) for each in passages for said in knowledge.revising(each.span, each.session)
        )
        return list(dict.fromkeys((*passages, *later)))

    def _by_worth(self, findings: Findings, most_tokens: int) -> list[tuple[int, float, float]]:
        """Returns places with their chances and odds per token, by the latter. The best match leads."""
        candidates, overview = findings.candidates, findings.overview
        temperature = WIDE_TEMPERATURE if overview.summary or overview.gathers else 1
        seen: Counter[tuple[str, int]] = Counter()
        odds = []
        for candidate in candidates:
            message = (candidate.passage.session, self._origin(candidate.passage))
            odds.append(
                math.exp((candidate.score - candidates[0].score) / temperature)
                * SAME_MESSAGE ** seen[message]
            )
            seen[message] += 1
        # Most candidates are not taken, so their tokens are estimated from a sample.
        sample = " ".join(candidate.passage.text[:200] for candidate in candidates[:3])
        density, whole = self.count(sample) / max(width(sample), 1), sum(odds)
        line_tokens = _LABEL_TOKENS + _ATTENTION_SHARE * most_tokens
        costs = (density * width(candidate.passage.text) + line_tokens for candidate in candidates)
        worth = [(at, odds[at] / whole, odds[at] / whole / cost) for at, cost in enumerate(costs)]
        return [*worth[:1], *sorted(worth[1:], key=lambda each: -each[2])]

    def _origin(self, passage: Passage) -> int:
        """A long reply goes over its question again, so the two count as one message."""
        message = self._source(passage)
        if (
            message
            and message.role == "assistant"
            and message.parent is not None
            and len(message.text) > 2 * CHUNK_WIDTH
        ):
            return message.parent
        return passage.span.seq

    def _options(self, query: Query, passage: Passage, place: int, cuts: int) -> Iterator[list[Passage]]:
        """Ways to quote a passage, the fullest first. The best `cuts` are cut down rather than lost."""
        if outcome := self._outcome(passage):
            yield [passage, outcome]
        if place < _WIDENED and (wider := self._with_context(passage)):
            yield [wider]
        yield [passage]
        if place < cuts and passage.tier == "archive":
            yield from ([part] for part in cut_down(passage, query, to_one_sentence=place == 0))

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
        wider = Passage.of(message, replace(span, end=end), passage.session)
        return replace(wider, text=f"{wider.text} […]") if text[end:].strip() else wider

    def _outcome(self, passage: Passage) -> Passage | None:
        """The result of the tool call, or the "yes" or "no" to the proposal, that the passage ends with."""
        message = self._source(passage)
        if not message or message.role != "assistant" or passage.span.end < len(body(message).rstrip()):
            return None
        fetched = self.far.message(passage.session, message.seq + 1)
        answer = fetched if fetched or passage.session else self.history.following(message.seq)
        if not answer or not (text := body(answer)).strip():
            return None
        reading = self.knowledge.threads.readings.get(answer.seq)
        settles = reading and any(said.surely("agree", "refuse") for said in reading.statements)
        if passage.session:  # Its reading is not at hand, so any short answer may settle the matter.
            settles = not is_question(text)
        if (answer.role == "tool" and width(text) <= CHUNK_WIDTH) or (settles and width(text) <= 120):
            return Passage.of(answer, chunk(answer)[0], passage.session)
        return None

    def _source(self, passage: Passage) -> Message | None:
        if passage.tier != "archive":
            return None
        held = None if passage.session else self.history.get(passage.span.seq)
        return held or self.far.message(passage.session, passage.span.seq)


def _bears_on(findings: Findings, candidate: Candidate, chance: float) -> bool:
    """Ranking only compares passages with each other, so even the best may be a chance match."""
    if candidate.is_empty and not candidate.features.get("position"):
        return findings.query.looks_back and chance >= MIN_EMPTY_CHANCE
    if candidate.coverage or candidate.features.get("standing"):
        return candidate.relevance >= 0
    return candidate.relevance >= LOOSE_RELEVANCE + DOUBTED_RELEVANCE * (1 - findings.recall_share)


def _record(candidate: Candidate, passage: Passage, cause: LeftOut | None = None) -> Considered:
    """`passage` is what is quoted for the candidate's sake, which may be another message."""
    found = candidate.passage
    if (passage.session, passage.span.seq) == (found.session, found.span.seq):
        matches = tuple((name, _coarse(added)) for name, added in candidate.matches)
    else:
        matches = ((ALONG, 0.0),)
    return Considered(
        passage.span,
        passage.tier,
        _coarse(candidate.score),
        passage.session,
        passage.sources,
        cause=cause,
        matches=matches,
    )


def _coarse(score: float) -> float:
    """People read two decimals. The digits beyond would be most of a stored record."""
    return round(score * 256) / 256


def _standing_among(quoted: Sequence[Quoted], in_prompt: Callable[[Passage], bool]) -> list[Quoted]:
    """Returns the quotations of standing facts that the prompt lacks otherwise, with what revises them."""
    standing = (each for each in quoted if each.candidate.features.get("standing"))
    return [each for each in standing if not in_prompt(each.candidate.passage)]
