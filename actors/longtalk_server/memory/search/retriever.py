"""Searches all that a turn can reach, as one ranked list: chunks near and far, facts and summaries."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from heapq import nlargest

from longtalk_server.domain.spans import Span, Tier
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.journal.compaction import Item
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.pyramid import SummaryLine
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.far import Corpus, Lead
from longtalk_server.memory.search.features import ExternalPassage, FeatureTable, Hints
from longtalk_server.memory.search.history import History
from longtalk_server.memory.search.overview import Overview
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import SHORTLIST, Candidate, rank
from longtalk_server.memory.search.standing import bearing_on, passage_of
from longtalk_server.memory.search.summaries import SummaryIndex
from longtalk_server.text.concepts import Concepts

KEYS_LOOKED_UP = 6
THREADS_FAVOURED = 48
SUMMED_UP_ELSEWHERE = 16


@dataclass(frozen=True, slots=True)
class Retriever:
    """Reads the session's indexes, and changes none of them."""

    history: History
    corpus: Corpus
    knowledge: Knowledge
    summaries: SummaryIndex
    concepts: Concepts
    without: Collection[Tier]

    def query(
        self, text: str, day: date | None, previous: str = "", meant: Mapping[str, float] | None = None
    ) -> Query:
        rarity = self.corpus.keywords.selectivity
        return Query.read(text, day, self.concepts, self.corpus.fetched.speakers, previous, meant, rarity)

    def search(
        self,
        query: Query,
        vector: Vectors | None,
        *,
        attended: Mapping[int, float] | None = None,
        overview: Overview | None = None,
        limit: int = SHORTLIST,
    ) -> list[Candidate]:
        """Returns the best passages first."""
        own, fetched, searched = self.corpus.own, self.corpus.fetched, "archive" not in self.without
        rows = self.corpus.keywords.size
        table = FeatureTable(own, self.corpus, query, rows * searched)
        far = [FeatureTable(fetched, self.corpus, query, len(fetched))] if searched and len(fetched) else []
        for each in (tables := [table, *far]):
            each.best_keywords = max(other.best_keywords for other in tables)
        keyed = [] if "triples" in self.without else list(self._keyed(query))
        overview, threads = overview or Overview(), self.knowledge.threads
        lines = [line for level in self.summaries.pyramid for line in level] if overview.summary else []
        externals = [*self._externals(query, keyed), *self._lines(lines, overview.summary)]
        externals += self._last_worked_on(overview.summary)
        favoured = [
            *threads.standing()[:THREADS_FAVOURED],
            *self.knowledge.profile.standing(values_too=True)[:THREADS_FAVOURED],
        ]
        standing = [Lead(said.session, said.span) for thread, _ in favoured for said in thread.quoted]
        # A session that has only just begun has no start to ask about, so the question means the others.
        opened = [(span, overview.opening) for span in fetched.openings()] if not rows else []
        for each in far:
            each.fill(vector, Hints(standing=fetched.local(standing), summed_up=opened))
        if table.size:
            hints = Hints(
                keyed=[(fact.span, share) for fact, share in keyed],
                standing=[span for session, span in standing if not session],
                attended=attended or {},
                summed_up=list(self._summed_up(lines, overview.summary)),
                opening=overview.opening * (self.history.holds_all_after(-1)),
            )
            table.fill(vector, hints)
        return _admitted(query, rank(tables, externals, limit))

    def standing(self, query: Query, vector: Vectors | None) -> list[Candidate]:
        """Returns the user's standing facts and rules that may bear on the query, the likeliest first."""
        if "slots" in self.without:
            return []
        return _admitted(query, bearing_on(query, vector, self.knowledge, self.corpus))

    def _summed_up(self, lines: Sequence[SummaryLine], strength: float) -> Iterator[tuple[Span, float]]:
        """Yields the goals, results and decisions, of which those that the pyramid has kept count most."""
        threads = self.knowledge.threads
        for said in threads.between(-1, threads.through) if strength else ():
            if said.surely("goal", "result"):
                yield said.span, strength * said.confidence * (said.importance + 1) / 4
        yield from ((line.span, strength * (line.salience + 1) / 4) for line in lines if line.span)

    def _lines(self, lines: Sequence[SummaryLine], strength: float) -> Iterator[ExternalPassage]:
        """Yields the pyramid's lines that are no row of the archive: a model's, and those of the far past."""
        for line in lines:
            if not (line.span and self._is_indexed(line.span.seq)):
                span = line.span or Item("summary", line.text, line.sources, line.day).span
                passage = Passage(span, line.text, line.speaker, line.day, "summary", "", line.sources)
                yield ExternalPassage(passage, summary=strength * (line.salience + 1) / 4)

    def _last_worked_on(self, strength: float) -> Iterator[ExternalPassage]:
        """Yields the newest goals, results and decisions of other sessions, if this one has none."""
        if strength and not any(self.summaries.pyramid):
            said = (each for item in self.knowledge.profile.items.values() for each in item.quoted)
            work = (each for each in said if each.session and each.surely("goal", "result", "value"))
            for each in nlargest(SUMMED_UP_ELSEWHERE, work, key=lambda each: each.when):
                yield ExternalPassage(passage_of(each), summary=strength * (each.importance + 1) / 4)

    def _externals(self, query: Query, keyed: Sequence[tuple[Fact, float]]) -> Iterator[ExternalPassage]:
        """A fact or a summary stands in for its sources only when the archive does not hold them."""
        for fact, share in keyed:
            if fact.value and not (self._is_indexed(fact.span.seq) and len(fact.sources) == 1):
                passage = Passage(fact.span, fact.text, fact.speaker, fact.day, "triples", "", fact.sources)
                yield ExternalPassage(passage, key=share)
        for passage in () if "summary" in self.without else self.summaries.find(query):
            if not self._is_indexed(passage.sources[0]):
                yield ExternalPassage(passage)

    def _keyed(self, query: Query) -> Iterator[tuple[Fact, float]]:
        """The first and the latest values under each key that the query names."""
        words = {term for term, weight in query.weights.items() if weight > 0.2}
        words.update(self.concepts.canonical(tuple(word for word in query.sequence if "-" not in word)))
        for key, share in self.knowledge.ledger.find(words, KEYS_LOOKED_UP):
            history = self.knowledge.ledger.history(key)
            yield from ((fact, share) for fact in dict.fromkeys((history[0], *history[-2:])))

    def _is_indexed(self, seq: int) -> bool:
        oldest = self.history.oldest
        in_run = oldest is not None and seq >= oldest.seq and self.history.get(seq) is not None
        return in_run and "archive" not in self.without


def _admitted(query: Query, candidates: Sequence[Candidate]) -> list[Candidate]:
    return [each for each in candidates if query.admits(each.passage.text, each.features.get("meaning", 0))]
