"""Gathers what lies beyond a session's RAM: its far past, the user's other sessions, and their profile."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from longtalk_server.contracts.peers import VectorQuery
from longtalk_server.coordinator.services import Services
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.journal.profile import Profile
from longtalk_server.memory.search.far import LEADS, Far, Lead, Postings, around, best_leads, wanted_terms
from longtalk_server.memory.search.query import Query
from longtalk_server.store.search.far import Reach

log = logging.getLogger(__name__)

T = TypeVar("T")

JUST_WRITTEN_S = 60.0
REBUILDS = 4
"""How often a request builds its prompt, if the user's epoch keeps changing under it."""
_CATCH_UP_DEADLINES = 5
_POLL_S = 0.05


class FarSearch:
    """Serves one request. A peer that is down or late is noted in `degraded`, and done without."""

    def __init__(self, services: Services, tenant: str, *, patience: float = 1) -> None:
        self._services, self._tenant = services, tenant
        self._deadline_s = patience * services.settings.coordinator.deadline_ms / 1000
        self.vector: Vectors | None = None
        self.far: Far | None = None
        self.degraded: tuple[str, ...] = ()

    async def track(self, text: str) -> None:
        async def encode() -> Vectors:
            async with self._services.tracking.of(self._tenant):
                return await self._services.tracker.track(text)

        if text:
            self.vector = await self.in_time("tracker", encode())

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
        store, profile = self._services.store, None
        found = store.far.messages(reach, around(*rankings))
        if reach.across:
            places: Mapping[str, list[int]] = {
                key: [each.message.seq for each in fetched] for key, fetched in found.items()
            }
            own = reach.session.session_id if reach.session else None
            profile = Profile(store.profiles.for_turn(reach.owner, reach.key, places), own)
        named = [Lead(found[key][0].session, span) for key, span in chain(*rankings) if key in found]
        messages = {(each.session, each.message.seq): each for fetched in found.values() for each in fetched}
        return Far(named, messages, postings, size, profile)

    async def in_time(self, peer: str, call: Awaitable[T], deadline_s: float | None = None) -> T | None:
        try:
            return await asyncio.wait_for(call, deadline_s or self._deadline_s)
        except Exception as error:
            log.warning("Going on without the %s: %s", peer, type(error).__name__)
            self.degraded += (peer,)
            return None


async def catch_up_profile(services: Services, reach: Reach, *, written_since: float = 0) -> None:
    """Returns once the profile reflects the user's other sessions. The caller sets the time limit."""

    def unread() -> list[str]:
        return services.store.jobs.unread(
            reach.tenant, reach.user_id, written_since=written_since, but=reach.key
        )

    keys = await asyncio.to_thread(unread)
    while keys:
        await services.indexer.index(key := keys[0])
        if await asyncio.to_thread(services.store.jobs.awaits, key, "profile"):
            await services.summariser.profile(key)
        if key in (keys := await asyncio.to_thread(unread)):  # Another replica has the job.
            await asyncio.sleep(_POLL_S)
