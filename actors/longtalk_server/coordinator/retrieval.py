"""Builds a session's prompt from what it holds, and from what its peers and the store can add in time."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TypeVar

from longtalk_server.contracts.coordinator import Ask
from longtalk_server.coordinator.actor import Current, Leaf, SessionActor
from longtalk_server.coordinator.far_search import FarSearch
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import Message
from longtalk_server.domain.vectors import Vectors
from longtalk_server.errors import ConflictError
from longtalk_server.memory.agent.rounds import RecallRound
from longtalk_server.memory.building import Building, Querying
from longtalk_server.memory.prompt.editions import EditionWriter
from longtalk_server.memory.prompt.snapshot import Prompt, PromptRequest
from longtalk_server.memory.search.far import LEADS, Far
from longtalk_server.memory.views.recalling import Recalled, recalled
from longtalk_server.runtime.reading import heed, read_once
from longtalk_server.store.search.far import Reach
from longtalk_server.store.sessions import Session
from longtalk_server.text.cues import may_ask_to_hide

T = TypeVar("T")

HEEDING_S = 10.0
"""A turn waits so long for a suspected request to be resolved. After that, the indexer does it."""
MOST_HEEDED = 16


class Retrieval(FarSearch):
    """Serves one request of a session."""

    def __init__(self, actor: SessionActor, *, patience: float = 1, is_for_prompt: bool = True) -> None:
        super().__init__(actor.services, actor.scope.tenant, patience=patience, is_for_prompt=is_for_prompt)
        self._actor, self._has_adopted = actor, False
        self.recalled_at: int | None = None
        """The epoch at which the recall tool was first answered."""

    async def catch_up(self, leaf: Leaf, then: Callable[[WorkingSet], T]) -> T:
        """Brings the session up to date with the store, and `then` reads it."""

        def note(current: Current) -> T:
            if self._actor.scope.user_id and not self._has_adopted:
                self._services.store.adopt(self._actor.scope)
                self._has_adopted = True
            working = current(leaf)
            self._session, self._path, self._leaf = working.session, working.path, working.memory.leaf
            self._held_from, self._is_fresh = working.held_from, working.is_new
            self.editions = working.memory.editions
            return then(working)

        return await self._actor.visit(note)

    @property
    def session(self) -> Session:
        return self._session

    @property
    def epoch(self) -> int:
        return self._session.epoch

    @property
    def holder(self) -> str:
        return self._session.holder

    async def heed(self, leaf: Leaf, then: Callable[[WorkingSet], T]) -> T:
        """Catches up, and resolves any request to forget, so that not even its prompt holds what it names."""
        (unread, suspects), found = await self.catch_up(leaf, lambda now: (self._unheeded(now), then(now)))
        if not suspects:
            return found
        await self.in_time("reader", self._heed(unread, suspects), HEEDING_S)
        return await self.catch_up(self._leaf, then)

    def _unheeded(self, working: WorkingSet) -> tuple[list[Message], list[int]]:
        """Returns the path's unread messages, and the seqs of those that may ask for a hide."""
        unread = working.memory.history.after(working.memory.threads.through)
        self._actor.heeded.intersection_update(each.seq for each in unread)
        new = [each for each in unread if each.role == "user" and each.seq not in self._actor.heeded]
        suspects = [each.seq for each in new if may_ask_to_hide(each.text)]
        self._actor.heeded.update(each.seq for each in new if each.seq not in suspects)
        return unread, suspects

    async def _heed(self, unread: Sequence[Message], suspects: Sequence[int]) -> None:
        """Behind a long backlog, such as an import's, only the suspects are read."""
        store, tracker = self._services.store, self._services.tracker
        with suppress(ConflictError):  # That is how a hide shows.
            if len(unread) <= MOST_HEEDED:
                await read_once(store, tracker, self._session, unread)
            else:
                await heed(store, tracker, self._session, suspects[-MOST_HEEDED:], in_order=False)
        self._actor.heeded.update(suspects)

    async def ask(self, work: Callable[[WorkingSet], T]) -> T:
        """Runs `work` on the path that the request caught up with."""
        return await self._actor.ask(work, self._leaf, catch_up=False)

    async def recall(self, call: ToolCall, room: int) -> Recalled:
        def read(seq: int) -> Iterable[Message]:
            return self._services.store.log.messages(self._session.key, self._path, after=seq - 1)

        self.recalled_at = self.epoch if self.recalled_at is None else self.recalled_at
        return await self.ask(lambda working: recalled(call, room, working.memory, read))

    async def search_far(self, across_sessions: bool, query: Querying, count: int = LEADS) -> Far | None:
        """Fetches what the coordinator does not hold, if there is any such thing."""
        session, across = self._session, across_sessions and not self._session.private
        self.far, self.editions = None, self.editions if across else None
        reach = Reach(session.tenant, session.user_id, across, session, self._path, self._held_from)
        if across or reach.before:
            if self._is_fresh:
                await self.await_profile(reach)
            await self.gather(reach, await self.ask(lambda working: query(working.memory)), count)
        return self.far


@dataclass(frozen=True, slots=True)
class SessionSource:
    """The `PromptSource` of a stored session, on the path down to `leaf`."""

    retrieval: Retrieval
    ask: Ask
    leaf: Leaf
    is_turn: bool = False
    """A turn has stored its drafts already. Another request's follow the path in its prompt alone."""
    on_encoded: Callable[[], None] = lambda: None
    rounds: tuple[RecallRound, ...] = ()

    async def current(self) -> tuple[PromptRequest, Message | None]:
        def read(working: WorkingSet) -> tuple[PromptRequest, Message | None]:
            pending, parent = [], working.memory.leaf
            for seq, draft in enumerate(() if self.is_turn else self.ask.drafts, working.session.version):
                pending.append(draft.placed(seq, parent, datetime.now(UTC)))
                parent = seq
            # A hide since the first round may cover what was fetched, so the model must ask again.
            rounds = self.rounds if working.session.epoch == self.retrieval.recalled_at else ()
            request = PromptRequest(self.ask.instructions, pending, self.ask.widen, working.carried(), rounds)
            return request, working.memory.history.newest

        return await self.retrieval.heed(self.leaf, read)

    async def encode(self, text: str) -> Vectors | None:
        vector = await self.retrieval.track(text)
        self.on_encoded()
        return vector

    async def fetch(self, query: Querying, vector: Vectors | None) -> Far | None:
        return await self.retrieval.search_far(self.ask.across_sessions, query)

    def editions(self) -> EditionWriter | None:
        return self.retrieval.editions

    async def build(self, building: Building) -> Prompt:
        """Only a turn swaps in the snapshot that its prompt needs. For any other request nothing changes, and
        that snapshot bears the version that a turn would give it.
        """

        def build(working: WorkingSet) -> Prompt:
            if working.session.epoch != self.retrieval.epoch:  # Another call has woken the session anew.
                raise ConflictError("Some of the user's text was erased or hidden meanwhile.")
            prompt = building(working.memory, working.planned)
            across = self.ask.across_sessions and not working.session.private
            prompt = replace(prompt, trace=replace(prompt.trace, across=across))
            working.borrow(prompt.lenders)
            if prompt.snapshot.version == working.memory.snapshot.version:
                return prompt
            if not self.is_turn:
                snapshot = replace(prompt.snapshot, version=working.session.snapshots + 1)
            elif prompt.snapshot.through < 0 or prompt.snapshot.through in working.path:
                snapshot = working.swap(prompt.snapshot)
            else:
                return prompt
            return replace(prompt, snapshot=snapshot, trace=replace(prompt.trace, snapshot=snapshot.version))

        return await self.retrieval.ask(build)
