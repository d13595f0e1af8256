"""Search of what is not in RAM: the session's far past, and the user's other sessions.

The keyword index and the vector index give leads. The messages around the best leads are fetched, and
become a small archive of their own. The ranker then treats its rows as it treats the session's.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.hides import Mask, masked, says_anything
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.journal.episodes import Episode
from longtalk_server.memory.journal.profile import Profile
from longtalk_server.memory.search.archive import Archive, Passage
from longtalk_server.memory.search.bm25 import KeywordIndex, Rows, rarity
from longtalk_server.memory.search.chunks import OPENING_TERM, Chunk, day_term, month_term
from longtalk_server.memory.search.history import History
from longtalk_server.memory.search.overview import Overview
from longtalk_server.memory.search.query import Query
from longtalk_server.text.dates import Period
from longtalk_server.text.terms import is_character, unescape

LEADS = 32
"""How many leads a turn takes from each of the two indexes."""
BESIDE = 2
"""How many messages are fetched on each side of a lead. Two reach the same speaker's next message."""
WITH_NEIGHBOURS = 12
"""Only so many of each index's best leads are fetched with the messages beside them."""
WITH_EPISODES = 4
"""Only so many are fetched with their episodes."""
MAX_TERMS = 24
MAX_DATES = 12
FIRST_SESSIONS = 6
"""A question about the start gets the openings of so many of the oldest sessions as leads."""
MAX_POSTINGS = 128
"""Of a term's chunks, only so many of the newest are looked at. One with more is too common to lead far."""
COMMON_SHARE = 0.05
"""Such a term is taken to be in at least this share of all chunks."""


class Lead(NamedTuple):
    session: str
    """The session's id, or empty for the session at hand."""
    span: Span


Postings = Mapping[str, Sequence[Lead]]


@dataclass(frozen=True, slots=True)
class FarMessage:
    session: str
    message: Message
    chunks: Sequence[Span]
    vectors: Mapping[Span, Vectors]
    reading: Reading | None = None
    """It is fetched only if it holds a secret or fiction."""

    def under(self, masks: Sequence[Mask]) -> "FarMessage":
        """Returns it masked, without the chunks that then say nothing."""
        if not masks:
            return self
        message = masked(self.message, masks, outside=bool(self.session))
        text = body(message)
        chunks = [each for each in self.chunks if says_anything(text[each.start : each.end])]
        return replace(self, message=message, chunks=chunks)


@dataclass(frozen=True, slots=True)
class Far:
    """What was fetched for one search."""

    leads: Sequence[Lead] = ()
    messages: Mapping[tuple[str, int], FarMessage] = field(default_factory=dict)
    """By session and seq."""
    postings: Postings = field(default_factory=dict)
    size: int = 0
    """How many chunks there are in the sessions that were searched."""
    profile: Profile | None = None
    """None unless the turn uses the memory of its user."""
    episodes: Sequence[Episode] = ()
    """The episodes of other sessions that hold the best leads."""

    def message(self, session: str, seq: int) -> Message | None:
        return found.message if (found := self.messages.get((session, seq))) else None

    def frequency(self, term: str) -> int:
        return _frequency(self.postings.get(term, ()), self.size)


def wanted_terms(query: Query) -> dict[str, float]:
    """Returns the terms to look up in the keyword index, each with its weight."""
    related = {word: weight / len(words) for words, weight in query.expansions.items() for word in words}
    weights = {} if query.small_talk else related | dict(query.weights)
    best = sorted(weights, key=lambda term: (is_character(term), -weights[term]))[:MAX_TERMS]
    marks = [term for period in query.periods for term in _date_terms(period)][:MAX_DATES]
    marks += [OPENING_TERM] * bool(Overview.of(query.question).opening)
    return {term: weights[term] for term in best} | dict.fromkeys(marks, 1.0)


def _date_terms(period: Period) -> list[str]:
    """A short period is looked up by its days and the day after, and a longer one by its months."""
    count = (period.last - period.first).days + 1
    if count > 3 * 31:
        return []
    days = [period.first + timedelta(step) for step in range(count + (period.last < date.max))]
    return list(map(day_term, days) if count < MAX_DATES else dict.fromkeys(map(month_term, days[:count])))


def best_leads(weights: Mapping[str, float], postings: Postings, size: int, count: int) -> list[Lead]:
    scores = defaultdict[Lead, float](float)
    for term, leads in postings.items():
        worth = weights[term] * rarity(_frequency(leads, size), size)
        for lead in leads:
            scores[lead] += worth
    scores.update(dict.fromkeys(postings.get(OPENING_TERM, ())[-FIRST_SESSIONS:], np.inf))
    return nlargest(count, scores, key=scores.__getitem__)


def around(*rankings: Iterable[Lead]) -> dict[str, set[int]]:
    """Returns the seqs to fetch from each session: those of the leads, and of the messages beside them."""
    wanted = defaultdict[str, set[int]](set)
    for leads in rankings:
        for place, (session, span) in enumerate(leads):
            beside = BESIDE if place < WITH_NEIGHBOURS else 0
            wanted[session].update(range(max(span.seq - beside, 0), span.seq + beside + 1))
    return wanted


def _frequency(leads: Sequence[Lead], size: int) -> int:
    return len(leads) if len(leads) < MAX_POSTINGS else max(MAX_POSTINGS, int(COMMON_SHARE * size))


class FarArchive(Archive):
    """Its messages are numbered afresh, and its passages name their true sessions and seqs."""

    def __init__(self, far: Far, speakers: Mapping[str, int]) -> None:
        super().__init__(History())
        self.speakers = dict(speakers)
        self._fetched = [far.messages[place] for place in sorted(far.messages)]
        self._numbers = {(each.session, each.message.seq): at for at, each in enumerate(self._fetched)}
        leads, vectors = defaultdict[int | None, list[Span]](list), dict[Span, Vectors]()
        for session, span in far.leads:
            leads[self._numbers.get((session, span.seq))].append(span)
        for at, each in enumerate(self._fetched):
            text, spans = body(each.message), _near_leads(each.chunks, leads[at])
            chunks = [Chunk(Span(at, s.start, s.end), unescape(text[s.start : s.end]), "") for s in spans]
            self._add_rows(each.message, chunks)
            vectors |= {Span(at, s.start, s.end): each.vectors[s] for s in spans if s in each.vectors}
        if widths := {len(vector) for vector in vectors.values()}:
            alike = {span: vector for span, vector in vectors.items() if len(vector) == max(widths)}
            self.add_vectors(list(alike), np.array(list(alike.values())))

    def passages(self, rows: Rows) -> list[Passage]:
        found = ((self._fetched[span.seq], span) for span in map(self.span, rows))
        return [Passage.of(each.message, replace(s, seq=each.message.seq), each.session) for each, s in found]

    def local(self, places: Iterable[Lead]) -> list[Span]:
        """Returns those of the spans that are here, under this archive's numbers."""
        numbered = ((self._numbers.get((session, span.seq)), span) for session, span in places)
        return [replace(span, seq=at) for at, span in numbered if at is not None]


def _near_leads(chunks: Sequence[Span], leads: Sequence[Span]) -> list[Span]:
    """A long message gives only its first two chunks, and those at or beside a lead."""
    if len(chunks) <= 2:
        return list(chunks)
    led = [at for at, chunk in enumerate(chunks) if any(map(chunk.overlaps, leads))]
    wanted = {0, 1, *(at + step for at in led for step in (-1, 0, 1))}
    return [chunk for at, chunk in enumerate(chunks) if at in wanted]


@dataclass(frozen=True, slots=True)
class Corpus:
    """All that one search covers. Its statistics put the scores of both archives on one scale."""

    own: Archive
    keywords: KeywordIndex
    """The rows of `own` that are searched. The query is not among them, whether or not it is stored yet."""
    far: Far
    fetched: FarArchive

    def frequency(self, term: str) -> int:
        elsewhere = max(self.far.frequency(term), self.fetched.keywords.frequency(term))
        return self.keywords.frequency(term) + elsewhere

    def rarity(self, term: str) -> float:
        return rarity(self.frequency(term), max(self.far.size, self.keywords.size + len(self.fetched)))

    def mean_vector(self, archive: Archive) -> Vectors:
        return archive.mean_vector(self.fetched if archive is self.own else self.own)
