"""A reply outside any session, from the request and its user's memory alone. Nothing is stored."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from longtalk_server.contracts.coordinator import Ask, Finished, Started, TurnEvent
from longtalk_server.contracts.decode import Done, Gap, Generation, Sampling, SharedBy, context_of
from longtalk_server.coordinator.caches.playbacks import PlayedHistory
from longtalk_server.coordinator.far_search import FarSearch
from longtalk_server.coordinator.replying import as_sent, check_count, lacks, with_images
from longtalk_server.coordinator.services import Services
from longtalk_server.domain.chat import ChatMessage, Instructions, described
from longtalk_server.domain.events import Message, as_chat
from longtalk_server.domain.hides import Mask, masked
from longtalk_server.domain.vectors import Vectors
from longtalk_server.errors import ConflictError, ContextOverflowError
from longtalk_server.memory.agent.pairing import paired, reasoning_in_loop
from longtalk_server.memory.building import Building, Querying, build_prompt
from longtalk_server.memory.prompt.budget import LEAST_BUDGET_TOKENS
from longtalk_server.memory.prompt.editions import EditionWriter
from longtalk_server.memory.prompt.render import system_message
from longtalk_server.memory.prompt.snapshot import Prompt, PromptRequest
from longtalk_server.memory.search.far import Far
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.upkeep import plan_upkeep
from longtalk_server.runtime.fairness import Pacer
from longtalk_server.runtime.reading import blocking_naming
from longtalk_server.runtime.worker import detached
from longtalk_server.store.search.far import Reach
from longtalk_server.store.sessions import Scope, owner_of

_READ_BATCH = 16
_READ_PATIENCE = 3
"""How many of the coordinator's deadlines a request waits for its history to be read."""


async def answer_stateless(
    services: Services, caller: Scope, ask: Ask, sampling: Sampling
) -> AsyncGenerator[TurnEvent, None]:
    """If an upstream finds the prompt too long, a shorter one is tried once."""
    began, key = time.perf_counter(), uuid4().hex
    timings_ms: dict[str, float] = {}
    sharing = await sharing_of(services, caller) if ask.across_sessions else None

    async def answer(
        services: Services, prompt: Prompt, degraded: tuple[str, ...]
    ) -> AsyncGenerator[TurnEvent]:
        messages = await with_images(services, caller.tenant, prompt.messages, ask)
        context = replace(
            context_of(caller.tenant, key, ask.instructions, messages, sharing=sharing), recurs=False
        )
        sent = await as_sent(services, ask, context, sampling, services.memory.budget_tokens - prompt.tokens)
        async for output in services.decoder.generate(Generation(key, context, sent)):
            elapsed_ms = 1000 * (time.perf_counter() - began)
            if isinstance(output, Done):
                degraded += lacks(ask, prompt) + check_count(services, context, output)
                yield Finished(key, output, 0, timings_ms | {"total": elapsed_ms}, degraded)
            elif isinstance(output, Gap):
                report_gap(output)
            else:
                timings_ms.setdefault("first_token", elapsed_ms)
                yield output

    with services.gaps.hold(caller) as report_gap:
        prompt, degraded = await stateless_prompt(services, caller, ask)
        yield Started(key, key, "")
        try:
            async for event in answer(services, prompt, degraded):
                yield event
        except ContextOverflowError as overflow:
            if timings_ms:
                raise
            budget = max(overflow.smaller_budget(prompt.tokens), LEAST_BUDGET_TOKENS)
            services = replace(services, memory=replace(services.memory, budget_tokens=budget))
            async for event in answer(services, *await stateless_prompt(services, caller, ask)):
                yield event
        finally:
            user = sharing.user if sharing else ""
            await asyncio.shield(detached(services.decoder.drop(key, scrub=False, user=user)))


async def sharing_of(services: Services, caller: Scope) -> SharedBy:
    owner = owner_of(caller.tenant, caller.user_id)
    _, epoch = await services.threads.run(caller.tenant, services.store.profiles.counters, owner)
    return SharedBy(owner, epoch)


async def stateless_prompt(services: Services, caller: Scope, ask: Ask) -> tuple[Prompt, tuple[str, ...]]:
    """Plays the history as a new session. Returns its prompt, and the parts that it did without."""
    check = services.memory.budget.check_fits
    await services.threads.run(caller.tenant, check, ask.instructions, ask.drafts[-1])
    source = _HistorySource(services, caller, ask)
    return await build_prompt(source), source.search.degraded


class _HistorySource:
    """The `PromptSource` of a request's history. Nothing is embedded or summarised: the caller waits."""

    def __init__(self, services: Services, caller: Scope, ask: Ask) -> None:
        self._services, self._caller, self._ask = services, caller, ask
        self._run = partial(services.threads.run, caller.tenant)
        self.search = FarSearch(services, caller.tenant)
        self._played: PlayedHistory
        self._read_at: SharedBy | None = None

    async def current(self) -> tuple[PromptRequest, Message | None]:
        services, caller, ask = self._services, self._caller, self._ask
        copies: Mapping[int, Sequence[Mask]] = {}
        self.search.editions = None  # An earlier try may have read what was withdrawn since.
        if caller.user_id:
            self._read_at = await sharing_of(services, caller)
            copies = await self._run(services.store.hides.masks_for_copies, self._read_at.user, ask.drafts)
        config = replace(services.memory, pace=Pacer(lambda: services.gaps.outrank(caller)))
        self._played = played = services.playbacks.take(caller, config)
        await self._run(played.follow, ask.drafts[:-1], copies, config)
        if await asyncio.to_thread(_overflows, services, ask):
            patience_s = _READ_PATIENCE * services.settings.coordinator.deadline_ms / 1000
            # An old sentence must not become a note while a later one that may revise it is unread.
            if await self.search.in_time("reader", _read(services, played), patience_s):
                await self._run(played.use_readings, blocking_naming(services.tracker))
        await self._run(_pause, played.memory, ask.instructions)
        seq = len(ask.drafts) - 1
        last = ask.drafts[-1].placed(seq, seq - 1 if seq else None, datetime.now(UTC))
        request = PromptRequest(ask.instructions, [masked(last, copies.get(seq, ()))], ask.widen)
        return request, played.memory.history.newest

    async def encode(self, text: str) -> Vectors | None:
        return await self.search.track(text if self._ask.across_sessions else "")

    async def fetch(self, query: Querying, vector: Vectors | None) -> Far | None:
        reach = Reach(self._caller.tenant, self._caller.user_id, self._ask.across_sessions)
        if reach.across:
            await self.search.await_profile(reach)
            await self.search.gather(reach, await self._run(query, self._played.memory))
        return self.search.far

    def editions(self) -> EditionWriter | None:
        return self.search.editions

    async def build(self, building: Building) -> Prompt:
        prompt: Prompt = await self._run(building, self._played.memory, None)
        if self._read_at and self._read_at != await sharing_of(self._services, self._caller):
            raise ConflictError("Some of the user's text was erased or hidden meanwhile.")
        self._services.playbacks.keep(self._caller, self._played)
        return prompt


def prompt_size(services: Services, ask: Ask) -> int:
    """Blocks. Returns the size of the request as a prompt, or the budget if it would be shortened to fit."""
    budget, instructions = services.memory.budget, ask.instructions
    system = system_message(instructions.system)
    said = [*system, *paired(reasoning_in_loop([as_chat(draft) for draft in ask.drafts]))]
    if budget.size(instructions, said) > budget.tokens:
        return budget.tokens
    size = services.counter.count_prompt(list(map(described, said)), instructions.tools)
    size += budget.sees * sum(image.tokens for message in said for image in message.images)
    if instructions.prefill:  # It has no marks of its own, so those of a one-token message are taken off.
        begun, letter = (
            budget.measure(ChatMessage("assistant", text)) for text in (instructions.prefill, "x")
        )
        size += begun - letter + 1
    return size


def _overflows(services: Services, ask: Ask) -> bool:
    budget = services.memory.budget
    return budget.size(ask.instructions, map(as_chat, ask.drafts)) > budget.tokens


async def _read(services: Services, played: PlayedHistory) -> bool:
    """Has the user's side of the history read. If time runs out, the conversation's next request goes on."""
    said = [(None, message) for message in played.messages[played.read :] if message.role == "user"]
    for at in range(0, len(said), _READ_BATCH):
        played.unused += await services.tracker.read(said[at : at + _READ_BATCH])
        played.read = played.unused[-1].seq + 1
    return True


def _pause(memory: SessionMemory, instructions: Instructions) -> None:
    """Does the part of the plan that needs no peer."""
    if plan_upkeep(memory, instructions).swap:
        memory.swap(memory.next_snapshot(instructions))
