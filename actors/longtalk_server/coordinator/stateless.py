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
from longtalk_server.coordinator.far_search import REBUILDS, FarSearch
from longtalk_server.coordinator.playbacks import PlayedHistory
from longtalk_server.coordinator.replying import as_sent, check_count, lacks, with_images
from longtalk_server.coordinator.services import Services
from longtalk_server.domain.chat import ChatMessage, Instructions, described
from longtalk_server.domain.events import as_chat
from longtalk_server.domain.hides import Mask, masked
from longtalk_server.errors import ConflictError, ContextOverflowError
from longtalk_server.memory.agent.pairing import paired, reasoning_in_loop
from longtalk_server.memory.prompt.budget import LEAST_BUDGET_TOKENS
from longtalk_server.memory.prompt.render import system_message
from longtalk_server.memory.prompt.snapshot import Prompt, PromptRequest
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
    """Plays the history as a new session. Returns its prompt, and the parts that it did without.

    Nothing is embedded or summarised, since the caller is waiting. If any of the user's text is withdrawn
    meanwhile, the prompt is built again.
    """
    run, owner = partial(services.threads.run, caller.tenant), owner_of(caller.tenant, caller.user_id)
    await run(services.memory.budget.check_fits, ask.instructions, ask.drafts[-1])
    if not caller.user_id:
        return await _build(services, caller, ask, {})
    _, epoch = await run(services.store.profiles.counters, owner)
    for _ in range(REBUILDS):
        copies = await run(services.store.hides.masks_for_copies, owner, ask.drafts)
        built = await _build(services, caller, ask, copies)
        seen, (_, epoch) = epoch, await run(services.store.profiles.counters, owner)
        if epoch == seen:
            return built
    raise ConflictError("Some of the user's text was erased or hidden meanwhile.")


async def _build(
    services: Services, caller: Scope, ask: Ask, copies: Mapping[int, Sequence[Mask]]
) -> tuple[Prompt, tuple[str, ...]]:
    run, search = partial(services.threads.run, caller.tenant), FarSearch(services, caller.tenant)
    config = replace(services.memory, pace=Pacer(lambda: services.gaps.outrank(caller)))
    played, seq = services.playbacks.take(caller, config), len(ask.drafts) - 1
    await run(played.follow, ask.drafts[:-1], copies, config)
    last = masked(
        ask.drafts[-1].placed(seq, seq - 1 if seq else None, datetime.now(UTC)), copies.get(seq, ())
    )
    if await asyncio.to_thread(_overflows, services, ask):
        patience_s = _READ_PATIENCE * services.settings.coordinator.deadline_ms / 1000
        # An old sentence must not become a note while a later one that may revise it is unread.
        if await search.in_time("reader", _read(services, played), patience_s):
            await run(played.use_readings, blocking_naming(services.tracker))
    memory = played.memory
    await run(_pause, memory, ask.instructions)
    if ask.across_sessions:
        asked, reach = last.text * (last.role == "user"), Reach(caller.tenant, caller.user_id, across=True)
        await asyncio.gather(search.track(asked), search.await_profile(reach))
        await search.gather(reach, memory.first_query(asked, last.when))
    prompt = await run(
        memory.build, PromptRequest(ask.instructions, [last], ask.widen), search.vector, search.far
    )
    services.playbacks.keep(caller, played)
    return prompt, search.degraded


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
