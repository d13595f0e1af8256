"""Scores the archive against a query, as a weighted sum of named features.

Every row is scored on what its columns hold. The best few are then read, for phrases and for
leads to follow, and are scored again.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import mul

import numpy as np

from longtalk_server.memory.archive import Archive, Passage
from longtalk_server.memory.chunks import Span
from longtalk_server.memory.focus import Focus
from longtalk_server.memory.keywords import Rows, Scores, saturate
from longtalk_server.memory.query import Query
from longtalk_server.memory.words import is_character, terms

WEIGHTS = {
    "keywords": 1.0,  # BM25, as a share of the best row's.
    "meaning": 1.2,  # Cosine, once the session's mean vector is removed.
    "message": 0.3,  # The query's words anywhere in the row's message.
    "exchange": 0.5,  # The query's words in the row and the rows around it.
    "answer": 0.4,  # The match of the question that the row answers.
    "opening": 0.15,  # A message tends to begin with its point.
    "neighbour": 0.3,  # The best match among the rows around it.
    "speaker": 0.6,
    "date": 1.0,
    "form": 0.15,  # It holds the kind of thing that is asked for: a date or a figure.
    "substance": 0.2,
    "verbosity": -0.7,  # One of many chunks in a reply.
    "key": 0.3,  # It states a fact whose key the query names.
    "standing": 0.4,  # It states a rule or a preference that still holds, which bears on more than it names.
    "phrase": 0.3,
    "lead": 0.4,  # It shares rare words with the best rows, beyond the query's.
    "attention": 0.5,  # The tracker's weight for its message, when the query refers to something.
}
SHORTLIST = 48
RARITY_POWER = 1.2
LEADS = 3
LINK = 0.3
"""Sharing this much of a leader's rare words links a row to it fully."""


@dataclass(frozen=True, slots=True)
class Candidate:
    passage: Passage
    score: float
    features: Mapping[str, float]
    coverage: float
    """The share of the query, by rarity, that its message holds."""

    @property
    def reason(self) -> str:
        """The features that count most, with what each adds."""
        parts = sorted(((WEIGHTS[name] * value, name) for name, value in self.features.items()), reverse=True)
        return ", ".join(f"{name} {part:.2f}" for part, name in parts[:3] if part >= 0.005)


@dataclass(frozen=True, slots=True)
class Outsider:
    """A passage that is not a row: a summary, a fact past the cap, or a hit from the vector index."""

    passage: Passage
    cosine: float = 0.0
    key: float = 0.0


def rank(
    archive: Archive,
    query: Query,
    focus: Focus | None,
    quote: Callable[[Span], Passage],
    *,
    keyed: Iterable[tuple[Span, float]] = (),
    standing: Iterable[Span] = (),
    outsiders: Sequence[Outsider] = (),
    attended: Mapping[int, float] | None = None,
    before_seq: int | None = None,
    limit: int = SHORTLIST,
) -> list[Candidate]:
    """The best passages first. Rows from `before_seq` on, which hold the query itself, are left out."""
    size = len(archive) if before_seq is None else archive.row_from(before_seq)
    sheet = _Sheet(archive, query, size)
    candidates: list[Candidate] = []
    if size:
        sheet.score_rows(focus, keyed, standing)
        sheet.attend(attended or {})
        leaders = {int(row): quote(archive.span(row)) for row in sheet.best(LEADS)}
        sheet.follow(leaders)
        rows = sheet.best(max(limit, SHORTLIST))
        candidates += sheet.candidates(rows, map(quote, archive.spans(rows)))
    candidates += map(sheet.outsider, outsiders)
    return sorted(candidates, key=lambda candidate: (-candidate.score, -candidate.passage.span.seq))[:limit]


class _Sheet:
    """The features of one search, a column each."""

    def __init__(self, archive: Archive, query: Query, size: int) -> None:
        self.archive, self.query, self.size = archive, query, size
        self.traits = archive.traits[:size]
        self.worth = {
            term: weight * archive.keywords.rarity(term) ** RARITY_POWER
            for term, weight in query.weights.items()
        }
        # A word that was never said is as likely to be the asker's own wording as a sign of no match.
        known = (
            worth * (1 if archive.keywords.frequency(term) else 0.4) for term, worth in self.worth.items()
        )
        self.ideal = sum(known) or 1.0
        pairs = {pair: min(self.worth[pair[0]], self.worth[pair[1]]) for pair in pairwise(query.sequence)}
        self.pairs = {pair: worth / sum(pairs.values()) for pair, worth in pairs.items()}
        self.best_keywords = self.ideal / 2
        self.mean_length = float(self.traits["length"].mean()) + 1 if size else 20.0
        self.typical_cosine = 0.2
        self.columns: dict[str, Scores] = {}
        self.total = self._zeros()
        self.matched = np.zeros(size, np.bool_)
        self.terms_held = self._zeros()

    def score_rows(
        self, focus: Focus | None, keyed: Iterable[tuple[Span, float]], standing: Iterable[Span]
    ) -> None:
        traits, query = self.traits, self.query
        keywords, message, exchange = self._match_words()
        self.best_keywords = max(float(keywords.max()), self.ideal / 2)
        keywords /= self.best_keywords
        meaning = self._match_meaning(focus)
        match = keywords + np.maximum(meaning, 0)
        answer, neighbour, key = self._zeros(), self._zeros(), self._zeros()
        answer[1:] = match[:-1] * (traits["asks"][:-1] & (traits["seq"][:-1] != traits["seq"][1:]))
        for step in (1, 2):
            np.maximum(neighbour[step:], match[:-step], out=neighbour[step:])
            np.maximum(neighbour[:-step], match[step:], out=neighbour[:-step])
        for span, share in keyed:
            rows = self.archive.rows_of(span)
            key[rows[rows < self.size]] = share
        binding = self._zeros()
        for span in standing:
            rows = self.archive.rows_of(span)
            binding[rows[rows < self.size]] = 1
        date = self._match_dates()
        self.matched = (match + answer + message + date + key) > 0
        self._add(keywords=keywords, meaning=meaning, message=message, exchange=exchange, date=date)
        self._add(answer=answer, neighbour=neighbour, key=key, standing=binding)
        self._add(
            speaker=traits["by_user"]
            if query.about_user
            else np.isin(traits["speaker"], list(query.speakers)),
            form=(query.wants_time & (traits["first_day"] > 0)) | (query.wants_figure & traits["has_figure"]),
            opening=traits["start"] == 0,
            substance=np.minimum(traits["length"] / self.mean_length, 1),
            verbosity=~(traits["by_user"] | query.about_assistant) * (1 - 1 / traits["siblings"]),
        )

    def _match_words(self) -> tuple[Scores, Scores, Scores]:
        keywords, message, exchange = self._zeros(), self._zeros(), np.zeros(self.size + 4, np.float32)
        owners = self.traits["message"] - self.traits["message"][0]
        lengths = self.traits["length"] / self.mean_length
        for term, worth in self.worth.items():
            rows, counts = self._lookup(term)
            keywords[rows] += worth * saturate(counts, lengths[rows])
            self.terms_held[rows] += counts
            message[owners[rows]] += worth
            exchange[(rows[:, None] + np.arange(1, 5)).ravel()] += worth
        for words, weight in self.query.expansions.items():
            rows = self._lookup(words[0])[0]
            for word in words[1:]:
                rows = np.intersect1d(rows, self._lookup(word)[0], assume_unique=True)
            worth = self._phrase_worth(words, weight)
            keywords[rows] += worth
            message[owners[rows]] += worth
        return keywords, np.minimum(message[owners] / self.ideal, 1), exchange[2:-2] / self.ideal

    def _phrase_worth(self, words: Sequence[str], weight: float) -> float:
        return weight * max(map(self.archive.keywords.rarity, words)) * min(len(words), 2)

    def _match_meaning(self, focus: Focus | None) -> Scores:
        meaning, vectors = self._zeros(), self.archive.vectors[: self.size]
        if focus is None or vectors.shape[1] != len(focus.vector):
            return meaning
        mean = self.archive.mean_vector
        self.typical_cosine = float(mean @ focus.vector)
        wanted = focus.vector - mean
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

    def attend(self, weights: Mapping[int, float]) -> None:
        attention = self._zeros()
        if weights:
            first = self.archive.row_from(min(weights))
            attention[first:] = [weights.get(seq, 0) for seq in self.traits["seq"][first:].tolist()]
        self._add(attention=attention)

    def follow(self, leaders: Mapping[int, Passage]) -> None:
        """A second hop: "the event in Shenzhen" leads to the event's name, and that to its time."""
        index, lead = self.archive.keywords, self._zeros()
        for place, (row, leader) in enumerate(leaders.items()):
            words = dict.fromkeys(terms(leader.text))
            novel = [term for term in words if term not in self.worth and not is_character(term)]
            linked, whole = self._zeros(), 0.0
            for term in sorted(novel, key=index.frequency)[:24]:
                whole += (worth := index.rarity(term) ** 2)
                if 1 < index.frequency(term) <= 64:
                    linked[self._lookup(term)[0]] += worth
            rows = np.flatnonzero(linked)
            # What is said of a thing tends to be said together.
            strength = np.minimum(linked[rows] / max(whole * LINK, 0.3), 1) * (
                0.5 + 0.5 * (abs(rows - row) <= 24)
            )
            lead[rows] = np.maximum(lead[rows], strength * (1 - 0.2 * place))
        lead[list(leaders)] = np.minimum(lead[list(leaders)], 0.7)
        self.matched |= lead > 0
        self._add(lead=lead)

    def best(self, count: int) -> Rows:
        total = np.where(self.matched, self.total, -np.inf)
        rows = np.argpartition(-total, count)[:count] if count < self.size else np.arange(self.size)
        rows = rows[self.matched[rows]]
        return rows[np.lexsort((-rows, -total[rows]))]

    def candidates(self, rows: Rows, passages: Iterable[Passage]) -> Iterator[Candidate]:
        table = np.array([column[rows] for column in self.columns.values()], np.float32).T.tolist()
        for passage, values, held in zip(passages, table, self.terms_held[rows].tolist(), strict=True):
            words = terms(passage.text) if held > 1 else ()  # A phrase takes two of the query's terms.
            yield self._finish(passage, words, dict(zip(self.columns, values, strict=True)))

    def outsider(self, outsider: Outsider) -> Candidate:
        words = terms(outsider.passage.text)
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
        day = outsider.passage.day
        features = {
            "keywords": min(keywords / self.best_keywords, 1.2),
            "meaning": max(outsider.cosine - self.typical_cosine, 0) / (1 - self.typical_cosine),
            "message": coverage,
            "exchange": coverage,
            "key": outsider.key,
            "opening": outsider.passage.span.start == 0,
            "speaker": self.archive.speakers.get(outsider.passage.speaker) in self.query.speakers,
            "date": any(period.first <= day <= period.last for period in self.query.periods) / 2,
            "substance": min(len(words) / self.mean_length, 1),
        }
        return self._finish(outsider.passage, words, features)

    def _finish(self, passage: Passage, words: Iterable[str], features: dict[str, float]) -> Candidate:
        said = set(pairwise(word for word in words if len(word) > 1 or not is_character(word)))
        features["phrase"] = sum(share for pair, share in self.pairs.items() if pair in said)
        score = sum(map(mul, map(WEIGHTS.__getitem__, features), features.values()))
        return Candidate(passage, round(score, 4), features, features["message"])

    def _lookup(self, term: str) -> tuple[Rows, Scores]:
        rows, counts = self.archive.keywords.lookup(term)
        end = np.searchsorted(rows, self.size)
        return rows[:end], counts[:end]

    def _add(self, **columns: np.ndarray) -> None:
        for name, column in columns.items():
            self.columns[name] = column
            self.total += WEIGHTS[name] * column

    def _zeros(self) -> Scores:
        return np.zeros(self.size, np.float32)
