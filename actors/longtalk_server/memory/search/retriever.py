"""Searches all that a session holds, as one ranked list: chunks, facts, retired summaries and far hits."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.spans import Span, Tier
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.search.archive import Archive, Passage
from longtalk_server.memory.search.features import ExternalPassage, FeatureTable, Hints
from longtalk_server.memory.search.history import History
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import SHORTLIST, Candidate, rank
from longtalk_server.memory.search.summaries import SummaryIndex
from longtalk_server.text.concepts import Concepts

KEYS_LOOKED_UP = 6
RULES_FAVOURED = 24
FAR_HITS = 16
"""How many hits a search asks of the vector index."""


@dataclass(frozen=True, slots=True)
class FarHit:
    """A hit from the vector index, in a message that has left RAM or in another of the user's sessions."""

    message: Message
    span: Span
    score: float
    """The cosine."""
    session: str = ""


@dataclass(frozen=True, slots=True)
class Retriever:
    """Reads the session's indexes, and changes none of them."""

    history: History
    archive: Archive
    ledger: Ledger
    summaries: SummaryIndex
    concepts: Concepts
    without: Collection[Tier]

    def query(
        self, text: str, day: date | None, previous: str = "", meant: Mapping[str, float] | None = None
    ) -> Query:
        rarity = self.archive.keywords.selectivity
        return Query.read(text, day, self.concepts, self.archive.speakers, previous, meant, rarity)

    def search(
        self,
        query: Query,
        vector: Vectors | None,
        far_hits: Sequence[FarHit] = (),
        *,
        before_seq: int | None = None,
        attended: Mapping[int, float] | None = None,
        limit: int = SHORTLIST,
    ) -> list[Candidate]:
        """Returns the best passages first. Messages from `before_seq` on, such as the query, are left out."""
        rows = len(self.archive) if before_seq is None else self.archive.row_from(before_seq)
        table = FeatureTable(self.archive, query, 0 if "archive" in self.without else rows)
        keyed = [] if "triples" in self.without else list(self._keyed(query))
        if table.size:
            standing = [fact.span for fact in self.ledger.standing(RULES_FAVOURED)]
            table.fill(vector, Hints([(fact.span, share) for fact, share in keyed], standing, attended or {}))
        return rank(table, list(self._externals(query, far_hits, keyed)), limit)

    def _externals(
        self, query: Query, far_hits: Sequence[FarHit], keyed: Sequence[tuple[Fact, float]]
    ) -> Iterator[ExternalPassage]:
        """A fact or a summary stands in for its sources only when the archive does not hold them."""
        for hit in far_hits:
            if body(hit.message) and (hit.session or not self._is_indexed(hit.span.seq)):
                yield ExternalPassage(Passage.of(hit.message, hit.span, hit.session), hit.score)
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
        for key, share in self.ledger.find(words, KEYS_LOOKED_UP):
            history = self.ledger.history(key)
            yield from ((fact, share) for fact in dict.fromkeys((history[0], *history[-2:])))

    def _is_indexed(self, seq: int) -> bool:
        oldest = self.history.oldest
        in_run = oldest is not None and seq >= oldest.seq and self.history.get(seq) is not None
        return in_run and "archive" not in self.without
