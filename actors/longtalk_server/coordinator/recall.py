"""Gathers what the tracker and the indexer can add in time, and builds a prompt from it."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.api import Ask
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.memory import Distant, Focus, Prompt
from longtalk_server.memory.log import Path
from longtalk_server.peers import VectorHit, VectorQuery
from longtalk_server.store.log import place

log = logging.getLogger(__name__)

T = TypeVar("T")

_DISTANT_HITS = 16


class Recall:
    """One request's recall. A peer that is down or late is noted in `degraded`, and done without."""

    def __init__(self, actor: SessionActor, *, patience: float = 1) -> None:
        self._actor = actor
        self._services = actor.services
        self._deadline_s = patience * actor.services.settings.coordinator.deadline_ms / 1000
        self.focus: Focus | None = None
        self.distant: list[Distant] = []
        self.degraded: tuple[str, ...] = ()

    async def track(self, text: str) -> None:
        if text:
            self.focus = await self._in_time("tracker", self._services.tracker.track(text))

    async def reach(self, working: WorkingSet, across_sessions: bool) -> None:
        """Looks past what the coordinator holds, if there is anything there."""
        session, before = working.session, working.held_from
        if self.focus is None or not (before or across_sessions):
            return
        query = VectorQuery(
            self.focus.vector.tolist(),
            session.tenant,
            session.user_id,
            session.key,
            before,
            across_sessions,
            _DISTANT_HITS,
        )
        if hits := await self._in_time("indexer", self._services.indexer.search(query)):
            await asyncio.to_thread(self._verify, hits, session.key, working.path)

    async def prompt(self, ask: Ask, leaf: int | Literal["head"] | None, *, stored: bool) -> Prompt:
        """The prompt after `leaf`, with the drafts behind it unless they are `stored` already."""

        def build(working: WorkingSet) -> Prompt:
            pending, parent = [], working.memory.head
            for seq, draft in enumerate(() if stored else ask.drafts, working.session.version):
                pending.append(place(draft, message_id="", seq=seq, parent=parent))
                parent = seq
            prompt = working.memory.build(
                ask.instructions,
                self.focus,
                pending=pending,
                distant=self.distant,
                widen=ask.widen,
                planned=working.planned,
            )
            is_new = prompt.snapshot.version != working.memory.snapshot.version
            if is_new and prompt.snapshot.through in working.path:  # The hard limit forced the swap.
                snapshot = working.swap(prompt.snapshot)
                return replace(
                    prompt, snapshot=snapshot, trace=replace(prompt.trace, snapshot=snapshot.version)
                )
            return prompt

        return await self._actor.ask(build, leaf)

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
            leads = [
                hit for hit in hits if hit.session == key and hit.span.seq in path and hit.span.start >= 0
            ]
            messages = store.log.messages_at(key, [hit.span.seq for hit in leads])
            for hit in leads:
                if (message := messages.get(hit.span.seq)) and message.status != "erased":
                    self.distant.append(
                        Distant(message, hit.span, hit.score, "" if key == own_key else session.session_id)
                    )
        self.distant.sort(key=lambda distant: -distant.score)
