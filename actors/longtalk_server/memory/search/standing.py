"""Finds the standing facts and rules that bear on a message, even one that asks nothing about the past."""

from collections.abc import Iterable

import numpy as np

from longtalk_server.domain.readings import STANDING, Reading, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.profile import ProfileThread
from longtalk_server.memory.journal.threads import Thread
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.far import Corpus
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import Candidate
from longtalk_server.text.terms import terms

MEANING, KEYWORDS, WORTH = 1.0, 0.4, 0.05
MIN_SCORE = 0.2
"""A thread needs this sum of its cosine, its share of the message's words and its worth, so weighted."""
MIN_FOREIGN_SCORE = 0.45
"""The same for another session's value, which may belong to a different piece of work."""
SHORTLIST = 24


def embeddable_statements(readings: Iterable[Reading]) -> dict[Span, str]:
    """Returns the sentences that get a vector of their own, since their chunk may be about something else."""
    said = (statement for reading in readings for statement in reading.statements)
    return {each.span: each.text for each in said if each.by_user and each.surely(*STANDING)}


def passage_of(statement: Statement) -> Passage:
    span, text, when = statement.span, statement.text, statement.when
    return Passage(span, text, statement.speaker, when.date(), "slots", statement.session, (span.seq,), when)


def bearing_on(query: Query, vector: Vectors | None, knowledge: Knowledge, corpus: Corpus) -> list[Candidate]:
    """Returns the first sentence of each thread that may bear on the query, the likeliest first."""
    threads, profile = knowledge.threads, knowledge.profile
    told = [*threads.standing(), *profile.standing(values_too=True)]
    said = [(member.statement, thread, worth) for thread, worth in told for member in thread.joined]
    if not (said := [each for each in said if threads.may_stand(each[0])]):
        return []
    cosines = np.zeros(len(said))
    if vector is not None:
        rows = (profile.vector(s) if s.session else threads.vectors.get(s.span) for s, _, _ in said)
        cosines[:] = [row @ vector if row is not None and len(row) == len(vector) else 0 for row in rows]
    rarities = {term: weight * corpus.rarity(term) for term, weight in query.weights.items()}
    whole, best = sum(rarities.values()) + 0.5, dict[Thread, Candidate]()
    for at in np.argsort(-cosines, kind="stable")[: 4 * SHORTLIST].tolist():
        statement, thread, worth = said[at]
        shared = sum(rarities.get(term, 0) for term in dict.fromkeys(terms(statement.text))) / whole
        score = round(MEANING * cosines[at] + KEYWORDS * shared + WORTH * worth, 4)
        is_foreign = isinstance(thread, ProfileThread) and not thread.personal
        needed = MIN_FOREIGN_SCORE if is_foreign else MIN_SCORE
        if score >= needed and (thread not in best or score > best[thread].score) and thread.current:
            features = {"meaning": float(cosines[at]), "keywords": shared, "standing": 1.0}
            best[thread] = Candidate(passage_of(thread.current[0]), float(score), features)
    return sorted(best.values(), key=lambda candidate: -candidate.score)[:SHORTLIST]
