"""Searches all that a turn can reach, as one ranked list: chunks near and far, and facts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from longtalk_server.domain.spans import Span, Tier
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.far import Corpus, Lead
from longtalk_server.memory.search.features import ExternalPassage, FeatureTable, Hints
from longtalk_server.memory.search.history import History
from longtalk_server.memory.search.overview import Overview
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import Candidate, rank
from longtalk_server.memory.search.standing import bearing_on
from longtalk_server.text.concepts import Concepts

KEYS_LOOKED_UP = 6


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
        limit: int | None = None,
    ) -> list[Candidate]:
        """Returns the best passages first."""
        own, fetched, searched = self.corpus.own, self.corpus.fetched, "archive" not in self.without
        rows = self.corpus.keywords.size
        if not (own.traits["has_vector"].any() or fetched.traits["has_vector"].any()):
            vector = None
        table = FeatureTable(own, self.corpus, query, rows * searched)
        far = [FeatureTable(fetched, self.corpus, query, len(fetched))] if searched and len(fetched) else []
        for each in (tables := [table, *far]):
            each.best_keywords = max(other.best_keywords for other in tables)
        keyed = [] if "triples" in self.without else list(self._keyed(query))
        standing = {} if "slots" in self.without else bearing_on(vector, self.knowledge)
        placed = self._placed(overview) if overview and overview.opening else {}
        for each in far:
            each.fill(vector, Hints(standing=self._fetched(standing), placed=self._fetched(placed)))
        if table.size:
            keys = [(fact.span, share) for fact, share in keyed]
            table.fill(vector, Hints(keys, _own(standing), attended or {}, _own(placed)))
        return rank(tables, list(self._externals(keyed)), limit)

    def _fetched(self, marked: Mapping[Lead, float]) -> list[tuple[Span, float]]:
        return [(span, value) for lead, value in marked.items() for span in self.corpus.fetched.local([lead])]

    def _placed(self, overview: Overview) -> dict[Lead, float]:
        rows, own = self.corpus.keywords.size, self.corpus.own
        held = [("", each) for each in self.history if own.row_from(each.seq) < rows]
        fetched = [(each.session, each.message) for each in self.corpus.far.messages.values()]
        meant = overview.messages_meant(held, fetched)
        return {Lead(session, Span(each.seq, 0, len(each.text))): weight for (session, each), weight in meant}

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


def _own(marked: Mapping[Lead, float]) -> list[tuple[Span, float]]:
    return [(span, value) for (session, span), value in marked.items() if not session]
