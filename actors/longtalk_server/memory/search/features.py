"""Measures how a query matches each passage, as named features. `scorer.py` weighs them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.search.archive import Archive, Passage
from longtalk_server.memory.search.bm25 import Rows, Scores, saturate
from longtalk_server.memory.search.far import Corpus
from longtalk_server.memory.search.query import Query
from longtalk_server.text.terms import is_character, terms

RARITY_POWER = 1.2
STANDING_GAIN = 1.5
"""A standing sentence gets the `standing` feature in proportion to its match, times this."""
LINK = 0.3
"""A row that shares this much of a top row's rare words gets the whole `lead` feature."""


@dataclass(frozen=True, slots=True)
class ExternalPassage:
    """A passage that is no row of the archive: a summary, or a fact whose message has left RAM."""

    passage: Passage
    key: float = 0.0
    """The share of its fact's key that the query names."""
    summary: float = 0.0


@dataclass(frozen=True, slots=True)
class Hints:
    """What the ledger and the tracker know about rows, beyond their text."""

    keyed: Sequence[tuple[Span, float]] = ()
    """The spans that state a fact, each with the share of its key that the query names."""
    standing: Sequence[Span] = ()
    """The spans that state a rule, a fact or a decision which still holds."""
    attended: Mapping[int, float] = field(default_factory=dict)
    """For each recent message, the probability that the query builds on it."""
    summed_up: Sequence[tuple[Span, float]] = ()
    """If the query asks for a summary, the spans that belong in one, each with its weight."""
    opening: float = 0
    """How strongly the query asks about the start of the conversation."""


class FeatureTable:
    """The features of one search: a column for each, over the first `size` rows of the archive."""

    def __init__(self, archive: Archive, corpus: Corpus, query: Query, size: int) -> None:
        self.archive, self.corpus, self.query, self.size = archive, corpus, query, size
        self.traits, self._index = archive.traits[:size], archive.keywords.head(size)
        self.worth = {
            term: weight * corpus.rarity(term) ** RARITY_POWER for term, weight in query.weights.items()
        }
        # A word that was never said is as likely to be the asker's own wording as a sign of no match.
        known = (worth * (1 if corpus.frequency(term) else 0.4) for term, worth in self.worth.items())
        self.ideal = sum(known) or 1.0
        pairs = {pair: min(self.worth[pair[0]], self.worth[pair[1]]) for pair in pairwise(query.sequence)}
        self.pairs = {pair: worth / sum(pairs.values()) for pair, worth in pairs.items()}
        self.mean_length = float(self.traits["length"].mean()) + 1 if size else 20.0
        self.columns: dict[str, np.ndarray] = {}
        self.matched = np.zeros(size, np.bool_)
        self.terms_held = self._zeros()
        self._words = self._match_words() if size else (self._zeros(),) * 3
        self.best_keywords = max(float(self._words[0].max(initial=0)), self.ideal / 2)
        """The BM25 score that counts as 1. Tables whose rows compete must be given the same."""

    def fill(self, vector: Vectors | None, hints: Hints) -> None:
        """Computes every column that needs no passage's text. There must be at least one row."""
        traits, query = self.traits, self.query
        keywords, message, exchange = self._words
        keywords /= self.best_keywords
        meaning = self._match_meaning(vector)
        match = keywords + np.maximum(meaning, 0)
        answer, neighbour = self._zeros(), self._zeros()
        answer[1:] = match[:-1] * (traits["asks"][:-1] & (traits["seq"][:-1] != traits["seq"][1:]))
        for step in (1, 2):
            np.maximum(neighbour[step:], match[:-step], out=neighbour[step:])
            np.maximum(neighbour[:-step], match[step:], out=neighbour[:-step])
        key = self._column(hints.keyed)
        standing = self._column((span, 1) for span in hints.standing) * np.minimum(STANDING_GAIN * match, 1)
        summary = self._column(hints.summed_up)
        position = hints.opening * np.maximum(1 - (traits["message"] - traits["message"][0]) / 8, 0) ** 2
        date = self._match_dates()
        self.matched = (match + answer + message + date + key + summary + position) > 0
        self.columns.update(keywords=keywords, meaning=meaning, message=message, exchange=exchange, date=date)
        self.columns.update(answer=answer, neighbour=neighbour, key=key, standing=standing)
        self.columns.update(summary=summary, position=position)
        self.columns.update(
            speaker=traits["by_user"]
            if query.about_user
            else np.isin(traits["speaker"], list(query.speakers)),
            form=(query.wants_time & (traits["first_day"] > 0)) | (query.wants_figure & traits["has_figure"]),
            opening=traits["start"] == 0,
            substance=np.minimum(traits["length"] / self.mean_length, 1),
            verbosity=~(traits["by_user"] | query.about_assistant) * (1 - 1 / traits["siblings"]),
            attention=self._attention(hints.attended),
        )

    def _column(self, marked: Iterable[tuple[Span, float]]) -> Scores:
        """Returns for each row the highest value among the spans that it overlaps."""
        column = self._zeros()
        for span, value in marked:
            for row in self.archive.rows_of(span):
                if row < self.size:
                    column[row] = max(column[row], value)
        return column

    def _match_words(self) -> tuple[Scores, Scores, Scores]:
        keywords, message, exchange = self._zeros(), self._zeros(), np.zeros(self.size + 4, np.float32)
        owners = self.traits["message"] - self.traits["message"][0]
        lengths = self.traits["length"] / self.mean_length
        for term, worth in self.worth.items():
            rows, counts = self._index.lookup(term)
            keywords[rows] += worth * saturate(counts, lengths[rows])
            self.terms_held[rows] += counts
            message[owners[rows]] += worth
            exchange[(rows[:, None] + np.arange(1, 5)).ravel()] += worth
        for words, weight in self.query.expansions.items():
            rows = self._index.lookup(words[0])[0]
            for word in words[1:]:
                rows = np.intersect1d(rows, self._index.lookup(word)[0], assume_unique=True)
            worth = self._phrase_worth(words, weight)
            keywords[rows] += worth
            message[owners[rows]] += worth
        return keywords, np.minimum(message[owners] / self.ideal, 1), exchange[2:-2] / self.ideal

    def _phrase_worth(self, words: Sequence[str], weight: float) -> float:
        return weight * max(map(self.corpus.rarity, words)) * min(len(words), 2)

    def _match_meaning(self, vector: Vectors | None) -> Scores:
        meaning, vectors = self._zeros(), self.archive.vectors[: self.size]
        if vector is None or vectors.shape[1] != len(vector):
            return meaning
        mean = self.corpus.mean_vector(self.archive)
        wanted = vector - mean
        spread = np.linalg.norm(wanted) * np.sqrt(1 - mean @ mean)
        meaning[: len(vectors)] = (vectors @ wanted - mean @ wanted) / spread
        meaning *= self.traits["has_vector"]
        return meaning

    def _match_dates(self) -> Scores:
        """People tell of a day on that day, in the week after it, or by naming it."""
        match, day = self._zeros(), self.traits["day"]
        for period in self.query.periods:
            first, last = period.first.toordinal(), period.last.toordinal()
            names = (self.traits["first_day"] <= last) & (first <= self.traits["last_day"])
            names &= self.traits["last_day"] - self.traits["first_day"] <= max(last - first, 31)
            near = np.maximum(
                names | ((first <= day) & (day <= last)), 0.5 * ((last < day) & (day <= last + 7))
            )
            np.maximum(match, near * (1 - near.mean()), out=match)
        return match

    def _attention(self, weights: Mapping[int, float]) -> Scores:
        attention = self._zeros()
        if weights:
            first = self.archive.row_from(min(weights))
            attention[first:] = [weights.get(seq, 0) for seq in self.traits["seq"][first:].tolist()]
        return attention

    def add_leads(self, leaders: Rows) -> None:
        """Adds a second hop from the best rows: one names an event, and so leads to the event's time."""
        index, lead = self._index, self._zeros()
        for place, (row, leader) in enumerate(zip(leaders, self.archive.passages(leaders), strict=True)):
            words = dict.fromkeys(terms(leader.text))
            novel = [term for term in words if term not in self.worth and not is_character(term)]
            linked, whole = self._zeros(), 0.0
            for term in sorted(novel, key=index.frequency)[:24]:
                whole += (worth := index.rarity(term) ** 2)
                if 1 < index.frequency(term) <= 64:
                    linked[self._index.lookup(term)[0]] += worth
            rows = np.flatnonzero(linked)
            # What is said of a thing tends to be said together.
            strength = np.minimum(linked[rows] / max(whole * LINK, 0.3), 1) * (
                0.5 + 0.5 * (abs(rows - row) <= 24)
            )
            lead[rows] = np.maximum(lead[rows], strength * (1 - 0.2 * place))
        lead[leaders] = np.minimum(lead[leaders], 0.7)
        self.matched |= lead > 0
        self.columns.update(lead=lead)

    def of_rows(self, rows: Rows) -> Iterator[tuple[Passage, dict[str, float]]]:
        """Yields each row's passage with all of its features."""
        table = np.array([column[rows] for column in self.columns.values()], np.float32).T.tolist()
        passages = self.archive.passages(rows)
        for passage, values, held in zip(passages, table, self.terms_held[rows].tolist(), strict=True):
            words = terms(passage.text) if held > 1 else ()  # A phrase takes two of the query's terms.
            yield passage, dict(zip(self.columns, values, strict=True), phrase=self._match_phrases(words))

    def of_external(self, external: ExternalPassage) -> dict[str, float]:
        """Returns the features that a passage has without neighbours, on the same scale as the rows'."""
        words = terms(external.passage.text)
        counts = Counter(words)
        worth = np.array([self.worth[term] for term in counts if term in self.worth], np.float32)
        uses = np.array([counts[term] for term in counts if term in self.worth], np.float32)
        related = sum(
            self._phrase_worth(*pair)
            for pair in self.query.expansions.items()
            if counts.keys() >= set(pair[0])
        )
        keywords = float(worth @ saturate(uses, np.full_like(uses, len(words) / self.mean_length))) + related
        coverage = min((float(worth.sum()) + related) / self.ideal, 1)
        day = external.passage.day
        return {
            "keywords": min(keywords / self.best_keywords, 1.2),
            "message": coverage,
            "exchange": coverage,
            "key": external.key,
            "summary": external.summary,
            "opening": external.passage.span.start == 0,
            "speaker": self.archive.speakers.get(external.passage.speaker) in self.query.speakers,
            "date": any(period.first <= day <= period.last for period in self.query.periods) / 2,
            "substance": min(len(words) / self.mean_length, 1),
            "phrase": self._match_phrases(words),
        }

    def _match_phrases(self, words: Iterable[str]) -> float:
        said = set(pairwise(word for word in words if len(word) > 1 or not is_character(word)))
        return sum(share for pair, share in self.pairs.items() if pair in said)

    def _zeros(self) -> Scores:
        return np.zeros(self.size, np.float32)
