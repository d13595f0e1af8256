"""Stands in for the store's keyword index, Milvus and the stored profile, where a user is only played."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from heapq import nlargest
from itertools import islice

import numpy as np

from longtalk_server.domain.events import Message
from longtalk_server.domain.hides import Mask
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.journal.episodes import Episode
from longtalk_server.memory.journal.journal import MOST_AHEAD, UserJournal, last_day_ahead
from longtalk_server.memory.journal.lines import KEPT
from longtalk_server.memory.journal.profile import Entry, Profile
from longtalk_server.memory.search import far
from longtalk_server.memory.search.chunks import keywords_of
from longtalk_server.memory.search.far import Far, FarMessage, Lead
from longtalk_server.memory.search.query import Query


class ListIndex:
    """Holds all the sessions of one user."""

    def __init__(self, masks: Callable[[str, int], Sequence[Mask]]) -> None:
        self._masks = masks
        self.entries: list[Entry] = []
        self._messages: dict[tuple[str, int], FarMessage] = {}
        self._postings = defaultdict[str, list[Lead]](list)
        self._unsearched: list[FarMessage] = []
        self._revisions: dict[str, int] = {}
        self._episodes: dict[str, Callable[[], list[Episode]]] = {}

    def add(self, session: str, message: Message, vectors: Mapping[Span, Vectors], reading: Reading) -> None:
        self._unsearched.append(FarMessage(session, message, (), vectors, reading))

    def outdate(self, session: str, cut: Callable[[], list[Episode]]) -> None:
        """Notes that the session has grown. Its episodes are cut when another session wants them."""
        self._revisions[session] = max(self._revisions.values(), default=0) + 1
        self._episodes[session] = cache(cut)

    def journal(self, own: str, most: int, known: UserJournal | None) -> UserJournal:
        """Reads what the store would: the newest episodes, the worthiest, and those that look ahead."""
        revision = max((each for session, each in self._revisions.items() if session != own), default=0)
        if known and known.revision == revision:
            return known
        newest = sorted(self._elsewhere(own), key=lambda each: (each.when, each.first), reverse=True)
        told = [each for each in newest if each.worth >= KEPT]
        ahead = [each for each in told if last_day_ahead(each) >= newest[0].when.date()]
        read = (
            *newest[:1],
            *told[:most],
            *nlargest(most, told, key=lambda each: each.worth),
            *ahead[:MOST_AHEAD],
        )
        episodes = {(each.session, each.first): each for each in read}
        return UserJournal(revision, list(episodes.values()), Profile(self.entries, own))

    def _elsewhere(self, own: str) -> list[Episode]:
        return [each for session, cut in self._episodes.items() if session != own for each in cut()]

    def drop(self, session: str) -> None:
        self._unsearched = [each for each in self._unsearched if each.session != session]
        self._messages = {place: each for place, each in self._messages.items() if each.session != session}
        for leads in self._postings.values():
            leads[:] = [lead for lead in leads if lead.session != session]

    def fetch(self, query: Query, vector: Vectors | None, own: str, before: int, *, across: bool) -> Far:
        """Searches the session `own` below the seq `before`, and the others too if `across`."""

        def is_wanted(lead: Lead) -> bool:
            return lead.span.seq < before if lead.session == own else across

        def renamed(leads: Sequence[Lead]) -> list[Lead]:
            return [Lead("" if session == own else session, span) for session, span in leads]

        self._index()
        weights = far.wanted_terms(query)
        size = sum(len(each.chunks) for each in self._messages.values() if across or each.session == own)
        newest = {term: filter(is_wanted, reversed(self._postings[term])) for term in weights}
        postings = {term: renamed(list(islice(leads, far.MAX_POSTINGS))) for term, leads in newest.items()}
        leads = far.best_leads(weights, postings, size, far.LEADS)
        nearest = renamed(self._nearest(vector, is_wanted)) if vector is not None and weights else []
        messages = {
            (session, seq): replace(found, session=session).under(self._masks(session, seq))
            for session, seqs in far.around(leads, nearest).items()
            for seq in seqs
            if (found := self._messages.get((session or own, seq))) and (session or seq < before)
        }
        profile = Profile(self.entries, own) if across else None
        best = (*leads[: far.WITH_EPISODES], *nearest[: far.WITH_EPISODES])
        episodes = [each for each in self._elsewhere(own) if across and any(map(each.holds, best))]
        return Far([*leads, *nearest], messages, postings, size, profile, episodes=episodes)

    def _index(self) -> None:
        for each in self._unsearched:
            chunks = keywords_of([each.message])
            self._messages[each.session, each.message.seq] = replace(each, chunks=list(chunks))
            for span, words in chunks.items():
                for word in words:
                    self._postings[word].append(Lead(each.session, span))
        self._unsearched = []

    def _nearest(self, vector: Vectors, is_wanted: Callable[[Lead], bool]) -> list[Lead]:
        rows = {
            lead: row
            for each in self._messages.values()
            for span, row in each.vectors.items()
            if is_wanted(lead := Lead(each.session, span))
        }
        leads, cosines = list(rows), np.array(list(rows.values())).reshape(-1, len(vector)) @ vector
        return [leads[at] for at in np.argsort(-cosines, kind="stable")[: far.LEADS]]
