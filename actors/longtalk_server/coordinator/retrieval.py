"""Gathers what the tracker and the indexer can add in time, and builds a prompt from it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from longtalk_server.contracts.coordinator import Ask
from longtalk_server.contracts.peers import VectorHit, VectorQuery
from longtalk_server.coordinator.actor import Leaf, SessionActor
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.domain.events import Path
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.prompt.snapshot import Prompt, PromptRequest
from longtalk_server.memory.search.retriever import FAR_HITS, FarHit

log = logging.getLogger(__name__)

T = TypeVar("T")


class Retrieval:
    """Serves one request. A peer that is down or late is noted in `degraded`, and done without."""

    def __init__(self, actor: SessionActor, *, patience: float = 1) -> None:
        self._actor = actor
        self._services = actor.services
        self._deadline_s = patience * actor.services.settings.coordinator.deadline_ms / 1000
        self.vector: Vectors | None = None
        self.far_hits: list[FarHit] = []
        self.degraded: tuple[str, ...] = ()

    async def track(self, text: str) -> None:
        if text:
            self.vector = await self._in_time("tracker", self._services.tracker.track(text))

    async def catch_up(self, leaf: Leaf) -> None:
        """Brings the session up to date with the store. A request does this once."""
        self._session, self._path, self._leaf, self._held_from = await self._actor.ask(
            lambda working: (working.session, working.path, working.memory.leaf, working.held_from), leaf
        )

    async def ask(self, work: Callable[[WorkingSet], T]) -> T:
        """Runs `work` on the path that the request caught up with."""
        return await self._actor.ask(work, self._leaf, catch_up=False)

    async def search_far(self, across_sessions: bool) -> None:
        """Asks the indexer for what the coordinator does not hold, if there is any such thing."""
        session, before = self._session, self._held_from
        if self.vector is None or not (before or across_sessions):
            return
        scope = session.tenant, session.user_id, session.key
        query = VectorQuery(self.vector.tolist(), *scope, before, across_sessions, FAR_HITS)
        if hits := await self._in_time("indexer", self._services.indexer.search(query)):
            await asyncio.to_thread(self._verify, hits, session.key, self._path)

    async def prompt(self, ask: Ask, *, stored: bool) -> Prompt:
        """Returns the path's prompt, with the drafts at its end unless they are `stored` already.

        Only a turn, whose messages are stored, swaps in the snapshot that its prompt needs. For any other
        request nothing changes, and that snapshot bears the version that a turn would give it.
        """

        def build(working: WorkingSet) -> Prompt:
            pending, parent = [], working.memory.leaf
            for seq, draft in enumerate(() if stored else ask.drafts, working.session.version):
                pending.append(draft.placed(seq, parent, datetime.now(UTC)))
                parent = seq
            request = PromptRequest(ask.instructions, pending, ask.widen)
            prompt = working.memory.build(request, self.vector, self.far_hits, working.planned)
            if prompt.snapshot.version == working.memory.snapshot.version:
                return prompt
            if not stored:
                snapshot = replace(prompt.snapshot, version=working.session.snapshots + 1)
            elif prompt.snapshot.through in working.path:  # The hard limit forced the swap.
                snapshot = working.swap(prompt.snapshot)
            else:
                return prompt
            return replace(prompt, snapshot=snapshot, trace=replace(prompt.trace, snapshot=snapshot.version))

        return await self.ask(build)

    async def _in_time(self, peer: str, call: Awaitable[T]) -> T | None:
        try:
            return await asyncio.wait_for(call, self._deadline_s)
        except Exception as error:
            log.warning("Going on without the %s: %s", peer, type(error).__name__)
            self.degraded += (peer,)
            return None

    def _verify(self, hits: Sequence[VectorHit], own_key: str, own_path: Path) -> None:
        """Keeps the hits whose message the store still has, on a current branch of this user's."""
        store, scope = self._services.store, self._actor.scope
        for key in {hit.session for hit in hits}:
            session = store.sessions.by_key(key)
            if (session.tenant, session.user_id) != (scope.tenant, scope.user_id):
                continue
            if key != own_key:
                store.erase.borrow(own_key, key)
            path = own_path if key == own_key else store.log.path(key, session.head)
            leads = [hit for hit in hits if hit.session == key and hit.span.seq in path]
            messages = store.log.messages_at(key, [hit.span.seq for hit in leads])
            for hit in leads:
                if (message := messages.get(hit.span.seq)) and message.status != "erased":
                    self.far_hits.append(
                        FarHit(message, hit.span, hit.score, "" if key == own_key else session.session_id)
                    )
        self.far_hits.sort(key=lambda far_hits: -far_hits.score)
