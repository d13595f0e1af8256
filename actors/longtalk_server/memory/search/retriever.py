"""Searches all that a turn can reach, as one ranked list: chunks near and far, and facts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from longtalk_server.domain.spans import Tier
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.far import Corpus, Lead
from longtalk_server.memory.search.features import ExternalPassage, FeatureTable, Hints
from longtalk_server.memory.search.history import History
from longtalk_server.memory.search.overview import Overview
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import SHORTLIST, Candidate, rank
from longtalk_server.memory.search.standing import bearing_on
from longtalk_server.text.concepts import Concepts

KEYS_LOOKED_UP = 6
THREADS_FAVOURED = 48


@dataclass(frozen=True, slots=True)
class Retriever:
    """Reads the session's indexes, and changes none of them."""

    history: History
    corpus: Corpus
    knowledge: Knowledge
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
        externals = list(self._externals(keyed))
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
                opening=overview.opening * (self.history.holds_all_after(-1)),
            )
            table.fill(vector, hints)
        return _admitted(query, rank(tables, externals, limit))

    def standing(self, query: Query, vector: Vectors | None) -> list[Candidate]:
        """Returns the user's standing facts and rules that may bear on the query, the likeliest first."""
        if "slots" in self.without:
            return []
        return _admitted(query, bearing_on(query, vector, self.knowledge, self.corpus))

    def _externals(self, keyed: Sequence[tuple[Fact, float]]) -> Iterator[ExternalPassage]:
        """A fact stands in for its sources only when the archive does not hold them."""
        for fact, share in keyed:
            if fact.value and not (self._is_indexed(fact.span.seq) and len(fact.sources) == 1):
                passage = Passage(fact.span, fact.text, fact.speaker, fact.day, "triples", "", fact.sources)
                yield ExternalPassage(passage, key=share)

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
