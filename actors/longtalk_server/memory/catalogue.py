"""Everything in a session that can be searched: chunks, facts and retired summaries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import reduce
from itertools import islice

import numpy as np

from longtalk_server.memory.archive import Archive, Passage
from longtalk_server.memory.chunks import Span, body
from longtalk_server.memory.compaction import Item
from longtalk_server.memory.concepts import Concepts, phrase
from longtalk_server.memory.facts import Fact, Ledger
from longtalk_server.memory.focus import Focus, Vectors
from longtalk_server.memory.history import History
from longtalk_server.memory.keywords import KeywordIndex
from longtalk_server.memory.log import Message
from longtalk_server.memory.policy import Policy
from longtalk_server.memory.quantities import QUANTITY, unit
from longtalk_server.memory.query import Query
from longtalk_server.memory.ranking import SHORTLIST, Candidate, Outsider, rank
from longtalk_server.memory.words import is_question, terms

MAX_SUMMARIES = 2_048
KEYS_LOOKED_UP = 6
SUMMARIES_LOOKED_UP = 3
RIVALS_READ = 8
RULES_FAVOURED = 24


@dataclass(frozen=True, slots=True)
class Distant:
    """A hit from the vector index: past what RAM holds, or in another of the user's sessions."""

    message: Message
    span: Span
    score: float
    """The cosine."""
    session: str = ""


class Shelf:
    """The newest retired summaries, by keyword and vector."""

    def __init__(self) -> None:
        self._items: dict[Span, Item] = {}
        self._order: list[Span] = []
        self._vectors: dict[Span, Vectors] = {}
        self._stacked: Vectors | None = None
        self._keywords = KeywordIndex()

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items.values())

    def add(self, item: Item) -> None:
        if item.span in self._items:
            return
        self._items[item.span] = item
        self._order.append(item.span)
        self._keywords.add(terms(item.text))
        if len(self._order) > MAX_SUMMARIES:
            self._keywords.keep(MAX_SUMMARIES // 8, len(self._order))
            for span in self._order[: MAX_SUMMARIES // 8]:
                del self._items[span]
                self._vectors.pop(span, None)
            del self._order[: MAX_SUMMARIES // 8]
            self._stacked = None

    def add_vector(self, span: Span, vector: Vectors) -> None:
        if span in self._items:
            self._vectors[span] = vector.copy()
            self._stacked = None

    def find(self, query: Query, focus: Focus | None) -> list[Outsider]:
        scores = np.zeros(len(self._order), np.float32)
        for term, weight in query.weights.items():
            scores[self._keywords.lookup(term)[0]] += weight * self._keywords.rarity(term)
        found = {self._order[row]: 0.0 for row in np.argsort(-scores)[:SUMMARIES_LOOKED_UP] if scores[row]}
        if focus and self._vectors:
            if self._stacked is None:
                self._stacked = np.stack(list(self._vectors.values()))
            found = {
                span: float(self._vectors[span] @ focus.vector) if span in self._vectors else 0
                for span in found
            }
            cosines = self._stacked @ focus.vector
            found[next(islice(self._vectors, int(cosines.argmax()), None))] = float(cosines.max())
        items = ((self._items[span], cosine) for span, cosine in found.items())
        return [
            Outsider(
                Passage(item.span, item.text, "summary", item.day, "summary", sources=item.sources), cosine
            )
            for item, cosine in items
        ]


class Catalogue:
    def __init__(self, policy: Policy, concepts: Concepts) -> None:
        self._policy, self._concepts = policy, concepts
        self.history = History()
        self.archive = Archive()
        self.ledger = Ledger()
        self.shelf = Shelf()

    def add_items(self, items: Iterable[Item]) -> None:
        for item in items:
            if item.fact:
                self.ledger.add(item.fact)
            else:
                self.shelf.add(item)

    def add_vectors(self, spans: Sequence[Span], vectors: Vectors) -> None:
        if not spans:
            return
        self.archive.add_vectors(spans, vectors)
        for span, vector in zip(spans, vectors, strict=True):
            if span.start < 0:
                self.shelf.add_vector(span, vector)

    def query(
        self, text: str, day: date | None, previous: str = "", meant: Mapping[str, float] | None = None
    ) -> Query:
        return Query.read(text, day, self._concepts, self.archive.speakers, previous, meant)

    def search(
        self,
        query: Query,
        focus: Focus | None,
        distant: Sequence[Distant] = (),
        *,
        before_seq: int | None = None,
        attended: Mapping[int, float] | None = None,
        limit: int = SHORTLIST,
    ) -> list[Candidate]:
        """A fact or summary stands in for its sources only when they are not at hand."""
        without = self._policy.without
        outsiders = [
            Outsider(Passage.of(hit.message, hit.span, hit.session), hit.score)
            for hit in distant
            if hit.span.start >= 0
            and body(hit.message)
            and (hit.session or not self._is_indexed(hit.span.seq))
        ]
        keyed = list(self._keyed(query)) if "triples" not in without else []
        outsiders += (
            Outsider(
                Passage(fact.span, fact.text, fact.speaker, fact.day, "triples", "", fact.sources), key=share
            )
            for fact, share in keyed
            if fact.value and not (self._is_indexed(fact.span.seq) and len(fact.sources) == 1)
        )
        if "summary" not in without:
            summaries = self.shelf.find(query, focus)
            outsiders += (found for found in summaries if not self._is_indexed(found.passage.sources[0]))
        return rank(
            self.archive,
            query,
            focus,
            self.quote,
            keyed=[(fact.span, share) for fact, share in keyed],
            standing=[fact.span for fact in self.ledger.standing(RULES_FAVOURED)],
            outsiders=outsiders,
            attended=attended,
            before_seq=0 if "archive" in without else before_seq,
            limit=limit,
        )

    def quote(self, span: Span) -> Passage:
        message = self.history.get(span.seq)
        if message is None:
            raise LookupError(f"Message {span.seq} is not in RAM.")
        return Passage.of(message, span)

    def rival(self, fact: Fact) -> tuple[int, str] | None:
        """A later message of the user's that names the same thing with another quantity of its unit.

        The rules miss many ways of changing a value, and a stale slot should not pass for certain.
        """
        named = phrase(f"{fact.entity} {fact.attribute}")
        if not fact.attribute or not named or not QUANTITY.fullmatch(fact.value):
            return None
        rows = reduce(np.intersect1d, (self.archive.keywords.lookup(term)[0] for term in named))
        later = rows[
            (rows >= self.archive.row_from(fact.span.seq + 1)) & self.archive.traits["by_user"][rows]
        ]
        for row in later[::-1][:RIVALS_READ]:
            passage = self.quote(self.archive.span(row))
            alike = [found for found in QUANTITY.findall(passage.text) if unit(found) == unit(fact.value)]
            if fact.value in alike:
                return None
            # A value that the rules did read there belongs to something else.
            taken = {known.value for known in self.ledger.stated_in(passage.span.seq) if known.is_slot}
            if len(alike) == 1 and alike[0] not in taken and not is_question(passage.text):
                return passage.span.seq, alike[0]
        return None

    def _keyed(self, query: Query) -> Iterator[tuple[Fact, float]]:
        """The first and the latest values under each key that the query names."""
        words = {term for term, weight in query.weights.items() if weight > 0.2}
        words.update(self._concepts.canonical(tuple(word for word in query.sequence if "-" not in word)))
        for key, share in self.ledger.find(words, KEYS_LOOKED_UP):
            history = self.ledger.history(key)
            yield from ((fact, share) for fact in dict.fromkeys((history[0], *history[-2:])))

    def _is_indexed(self, seq: int) -> bool:
        oldest = self.history.oldest
        in_run = oldest is not None and seq >= oldest.seq and self.history.get(seq) is not None
        return in_run and "archive" not in self._policy.without
