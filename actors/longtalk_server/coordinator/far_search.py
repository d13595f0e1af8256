"""Gathers what lies beyond a session's RAM: its far past, the user's other sessions, and their profile."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Sequence
from itertools import chain
from typing import TypeVar

from longtalk_server.contracts.peers import VectorQuery
from longtalk_server.coordinator.caches.journals import profile_at
from longtalk_server.coordinator.services import Services
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.prompt.editions import EditionWriter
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
from longtalk_server.store.journal.episodes import quoted_in
from longtalk_server.store.search.far import Reach
from longtalk_server.store.sessions import Scope

log = logging.getLogger(__name__)

T = TypeVar("T")

JUST_WRITTEN_S = 60.0
_CATCH_UP_DEADLINES = 5
_POLL_S = 0.05
_UNAWAITED_S = 60.0
"""How long a call to the tracker lasts if its request never comes to need the answer."""


class FarSearch:
    """Serves one request. A peer that is down or late is noted in `degraded`, and done without."""

    def __init__(
        self, services: Services, tenant: str, *, patience: float = 1, is_for_prompt: bool = True
    ) -> None:
        self._services, self._tenant, self._is_for_prompt = services, tenant, is_for_prompt
        self._deadline_s = patience * services.settings.coordinator.deadline_ms / 1000
        self.vector: Vectors | None = None
        self.far: Far | None = None
        self.editions: EditionWriter | None = None
        """The user's journal, which only a prompt needs. It is read again only if it has changed."""
        self.degraded: tuple[str, ...] = ()
        self._tracking: dict[str, asyncio.Task[Vectors | None]] = {}

    def start_tracking(self, text: str) -> None:
        """Has the text encoded while the request does other things."""

        async def encode() -> Vectors:
            async with self._services.tracking[self._tenant]:
                return await self._services.tracker.track(text)

        if text and text not in self._tracking:
            self._tracking[text] = asyncio.create_task(self.in_time("tracker", encode(), _UNAWAITED_S))

    async def track(self, text: str) -> Vectors | None:
        """The deadline counts from here, since the turn has lost no time to the tracker before."""
        self.start_tracking(text)
        task = self._tracking.get(text)
        self.vector = await self.in_time("tracker", task) if task and not task.cancelled() else None
        return self.vector

    async def await_profile(self, reach: Reach) -> None:
        """Gives the work on what the user has just said elsewhere a moment to finish."""
        if reach.across:
            since = time.time() - JUST_WRITTEN_S
            caught_up = catch_up_profile(self._services, reach, written_since=since)
            wait_s = _CATCH_UP_DEADLINES * self._services.settings.coordinator.deadline_ms / 1000
            await self.in_time("profile", caught_up, wait_s)

    async def gather(self, reach: Reach, query: Query, count: int = LEADS) -> None:
        """Searches, and reads the user's journal while it waits for the indexer."""
        if reach.across or reach.before:
            self.far, self.editions = await asyncio.gather(
                self._search(reach, query, count), self._read_journal(reach)
            )

    async def _search(self, reach: Reach, query: Query, count: int) -> Far:
        """Takes `count` leads from each index, and fetches the messages around them."""
        weights, store = wanted_terms(query), self._services.store
        (postings, size), nearest = await asyncio.gather(
            self._services.threads.run(self._tenant, store.far.postings, reach, weights),
            self._nearest(reach, count * bool(weights)),
        )
        rankings = best_leads(weights, postings, size, count), nearest
        return await self._services.threads.run(self._tenant, self._fetch, reach, rankings, postings, size)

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
        places = quoted_in(touched)
        for key, fetched in found.items():
            places[key].update(each.message.seq for each in fetched)
        episodes = [episode for _, episode in touched]
        return Far(named, messages, postings, size, profile_at(store, reach, places), episodes)

    async def _read_journal(self, reach: Reach) -> EditionWriter | None:
        if not (reach.across and self._is_for_prompt):
            return None
        services = self._services
        return await services.threads.run(
            self._tenant, services.journals.read, services.store, services.memory, reach, self.editions
        )

    async def in_time(self, peer: str, call: Awaitable[T], deadline_s: float | None = None) -> T | None:
        try:
            return await asyncio.wait_for(call, deadline_s or self._deadline_s)
        except Exception as error:
            log.warning("Going on without the %s: %s", peer, type(error).__name__)
            if peer not in self.degraded:
                self.degraded += (peer,)
            return None


async def catch_up_profile(services: Services, reach: Reach, *, written_since: float = 0) -> None:
    """Returns once the profile and the journal reflect the user's other sessions, however long that takes."""

    def unread() -> list[str]:
        keys = services.store.jobs.unread(
            reach.tenant, reach.user_id, written_since=written_since, but=reach.key, journal=True
        )
        if not keys:  # An older cluster may have done those jobs, and withdrawn something.
            services.store.adopt(Scope(reach.tenant, reach.user_id, ""))
        return keys

    keys = await asyncio.to_thread(unread)
    while keys:
        key = keys[0]
        if await asyncio.to_thread(services.store.jobs.awaits, key, "index", "reindex"):
            await services.indexer.index(key)
        if await asyncio.to_thread(services.store.jobs.awaits, key, "profile", "journal"):
            await services.summariser.profile(key)
        if key in (keys := await asyncio.to_thread(unread)):  # Another replica has the job.
            await asyncio.sleep(_POLL_S)
