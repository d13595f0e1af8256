"""Gathers what lies beyond a session's RAM: its far past, the user's other sessions, and their profile."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from longtalk_server.contracts.peers import VectorQuery
from longtalk_server.coordinator.services import Services
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.journal.episodes import Episode
from longtalk_server.memory.journal.journal import UserJournal
from longtalk_server.memory.journal.profile import Profile
from longtalk_server.memory.search.far import (
    LEADS,
    WITH_EPISODES,
    Far,
    Lead,
    Postings,
    around,
    best_leads,
    wanted_terms,
)
from longtalk_server.memory.search.query import Query
from longtalk_server.store.search.far import Places, Reach

log = logging.getLogger(__name__)

T = TypeVar("T")

JUST_WRITTEN_S = 60.0
_CATCH_UP_DEADLINES = 5
_POLL_S = 0.05


class FarSearch:
    """Serves one request. A peer that is down or late is noted in `degraded`, and done without."""

    def __init__(self, services: Services, tenant: str, *, patience: float = 1) -> None:
        self._services, self._tenant = services, tenant
        self._deadline_s = patience * services.settings.coordinator.deadline_ms / 1000
        self.vector: Vectors | None = None
        self.far: Far | None = None
        self.known_journal: UserJournal | None = None
        """What the session holds of its user's journal, which is read again only if it has changed."""
        self.degraded: tuple[str, ...] = ()
        self._tracking: dict[str, asyncio.Task[Vectors | None]] = {}

    def start_tracking(self, text: str) -> None:
        """Has the text encoded while the request does other things."""

        async def encode() -> Vectors:
            async with self._services.tracking.of(self._tenant):
                return await self._services.tracker.track(text)

        if text and text not in self._tracking:
            self._tracking[text] = asyncio.create_task(self.in_time("tracker", encode()))

    async def track(self, text: str) -> Vectors | None:
        self.start_tracking(text)
        self.vector = await self._tracking[text] if text else None
        return self.vector

    async def await_profile(self, reach: Reach) -> None:
        """Gives the work on what the user has just said elsewhere a moment to finish."""
        if reach.across:
            since = time.time() - JUST_WRITTEN_S
            caught_up = catch_up_profile(self._services, reach, written_since=since)
            wait_s = _CATCH_UP_DEADLINES * self._services.settings.coordinator.deadline_ms / 1000
            await self.in_time("profile", caught_up, wait_s)

    async def gather(self, reach: Reach, query: Query, count: int = LEADS) -> None:
        """Takes `count` leads from each index, and fetches the messages around them."""
        if not (reach.across or reach.before):
            return
        weights, store = wanted_terms(query), self._services.store
        (postings, size), nearest = await asyncio.gather(
            self._services.threads.run(self._tenant, store.far.postings, reach, weights),
            self._nearest(reach, count * bool(weights)),
        )
        rankings = best_leads(weights, postings, size, count), nearest
        self.far = await self._services.threads.run(
            self._tenant, self._fetch, reach, rankings, postings, size
        )

    async def _nearest(self, reach: Reach, count: int) -> list[Lead]:
        if self.vector is None or not count:
            return []
        scope = reach.tenant, reach.user_id, reach.key
        query = VectorQuery(self.vector.tolist(), *scope, reach.before, reach.across, count)
        hits = await self.in_time("indexer", self._services.indexer.search(query))
        return [Lead(hit.session, hit.span) for hit in hits or ()]

    def _fetch(self, reach: Reach, rankings: Sequence[list[Lead]], postings: Postings, size: int) -> Far:
        """Leads name sessions by their keys, and the result by their ids. The store has the last word."""
        store = self._services.store
        found = store.far.messages(reach, around(*rankings))
        named = [Lead(found[key][0].session, span) for key, span in chain(*rankings) if key in found]
        messages = {(each.session, each.message.seq): each for fetched in found.values() for each in fetched}
        if not reach.across:
            return Far(named, messages, postings, size)
        best = (lead for leads in rankings for lead in leads[:WITH_EPISODES])
        touched = store.episodes.holding(
            [lead for lead in best if lead.session in found.keys() - {reach.key}]
        )
        places = _places(touched)
        for key, fetched in found.items():
            places[key].update(each.message.seq for each in fetched)
        episodes = [each for held in touched.values() for each in held]
        return Far(
            named, messages, postings, size, self._profile(reach, places), self._journal(reach), episodes
        )

    def _journal(self, reach: Reach) -> UserJournal:
        """The revision is read first, so that a write which comes between makes the next turn read again."""
        stored, known = self._services.store.episodes, self.known_journal
        revision = stored.revision(reach.owner, but=reach.key)
        if known and known.revision == revision:
            return known
        read = stored.for_edition(reach.owner, reach.key, self._services.memory.episodes_read)
        episodes = [each for key in sorted(read) for each in read[key]]
        return UserJournal(revision, episodes, self._profile(reach, _places(read)))

    def _profile(self, reach: Reach, places: Places) -> Profile:
        own = reach.session.session_id if reach.session else None
        return Profile(self._services.store.profiles.for_turn(reach.owner, reach.key, places), own)

    async def in_time(self, peer: str, call: Awaitable[T], deadline_s: float | None = None) -> T | None:
        try:
            return await asyncio.wait_for(call, deadline_s or self._deadline_s)
        except Exception as error:
            log.warning("Going on without the %s: %s", peer, type(error).__name__)
            if peer not in self.degraded:
                self.degraded += (peer,)
            return None


def _places(episodes: Mapping[str, Sequence[Episode]]) -> defaultdict[str, set[int]]:
    """Returns the messages from which the episodes quote the user."""
    places = defaultdict[str, set[int]](set)
    for key, held in episodes.items():
        lines = (line for each in held for line in (*each.lines, *each.ending))
        places[key].update(line.span.seq for line in lines if line.kind != "reply")
    return places


async def catch_up_profile(services: Services, reach: Reach, *, written_since: float = 0) -> None:
    """Returns once the profile and the journal reflect the user's other sessions, however long that takes."""

    def unread() -> list[str]:
        return services.store.jobs.unread(
            reach.tenant, reach.user_id, written_since=written_since, but=reach.key, journal=True
        )

    keys = await asyncio.to_thread(unread)
    while keys:
        key = keys[0]
        if await asyncio.to_thread(services.store.jobs.awaits, key, "index", "reindex"):
            await services.indexer.index(key)
        if await asyncio.to_thread(services.store.jobs.awaits, key, "profile", "journal"):
            await services.summariser.profile(key)
        if key in (keys := await asyncio.to_thread(unread)):  # Another replica has the job.
            await asyncio.sleep(_POLL_S)
