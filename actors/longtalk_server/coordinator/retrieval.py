"""Builds a session's prompt from what it holds, and from what its peers and the store can add in time."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from longtalk_server.contracts.coordinator import Ask
from longtalk_server.coordinator.actor import Leaf, SessionActor
from longtalk_server.coordinator.far_search import FarSearch
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.memory.prompt.snapshot import Prompt, PromptRequest
from longtalk_server.memory.search.far import LEADS
from longtalk_server.store.search.far import Reach

T = TypeVar("T")


class Retrieval(FarSearch):
    """Serves one request of a session."""

    def __init__(self, actor: SessionActor, *, patience: float = 1) -> None:
        super().__init__(actor.services, actor.scope.tenant, patience=patience)
        self._actor = actor
        self._asked = ""

    async def track(self, text: str, *, by_meaning: bool = True) -> None:
        self._asked = text
        await super().track(text if by_meaning else "")

    async def catch_up(self, leaf: Leaf) -> None:
        """Brings the session up to date with the store. A request does this once."""
        self._session, self._path, self._leaf, self._held_from, self._is_fresh = await self._actor.ask(
            lambda w: (w.session, w.path, w.memory.leaf, w.held_from, w.is_new), leaf
        )

    async def ask(self, work: Callable[[WorkingSet], T]) -> T:
        """Runs `work` on the path that the request caught up with."""
        return await self._actor.ask(work, self._leaf, catch_up=False)

    async def search_far(
        self, across_sessions: bool, count: int = LEADS, written: datetime | None = None
    ) -> None:
        """Fetches what the coordinator does not hold, if there is any such thing.

        `written` is the time of a message that is not in the log.
        """
        session, across = self._session, across_sessions and not self._session.private
        reach = Reach(session.tenant, session.user_id, across, session, self._path, self._held_from)
        if across or reach.before:
            if self._is_fresh:
                await self.await_profile(reach)
            query = await self.ask(lambda w: w.memory.first_query(self._asked, written))
            await self.gather(reach, query, count)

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
            prompt = working.memory.build(request, self.vector, self.far, working.planned)
            across = ask.across_sessions and not working.session.private
            prompt = replace(prompt, trace=replace(prompt.trace, across=across))
            working.borrow(prompt.lenders, self.epoch)
            if prompt.snapshot.version == working.memory.snapshot.version:
                return prompt
            if not stored:
                snapshot = replace(prompt.snapshot, version=working.session.snapshots + 1)
            elif prompt.snapshot.through < 0 or prompt.snapshot.through in working.path:
                snapshot = working.swap(prompt.snapshot)
            else:
                return prompt
            return replace(prompt, snapshot=snapshot, trace=replace(prompt.trace, snapshot=snapshot.version))

        return await self.ask(build)
