"""A reply outside any session. Its prompt is fitted from the request alone, and nothing is stored."""

import asyncio
import time
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from uuid import uuid4

from longtalk_server.contracts.coordinator import Ask, Finished, Started, TurnEvent
from longtalk_server.contracts.decode import Done, Gap, Generation, Sampling, context_of
from longtalk_server.coordinator.services import Services
from longtalk_server.memory.playback import Playback
from longtalk_server.memory.prompt.snapshot import Prompt
from longtalk_server.runtime.worker import detached


async def answer_stateless(
    services: Services, tenant: str, ask: Ask, sampling: Sampling
) -> AsyncGenerator[TurnEvent, None]:
    began, key = time.perf_counter(), uuid4().hex
    prompt = await asyncio.to_thread(_fit, services, ask)
    yield Started(key, key, "")
    timings_ms: dict[str, float] = {}
    try:
        context = context_of(tenant, key, ask.instructions, prompt.messages)
        async for output in services.decoder.generate(Generation(key, context, sampling)):
            elapsed_ms = 1000 * (time.perf_counter() - began)
            if isinstance(output, Done):
                yield Finished(key, output, 0, timings_ms | {"total": elapsed_ms}, ())
            elif not isinstance(output, Gap):
                timings_ms.setdefault("first_token", elapsed_ms)
                yield output
    finally:
        await asyncio.shield(detached(services.decoder.drop(key, scrub=False)))


def _fit(services: Services, ask: Ask) -> Prompt:
    """Plays the history as a new session. Nothing is embedded or summarised, since the caller is waiting."""
    services.memory.budget.check_fits(ask.instructions, ask.drafts[-1])
    playback, now = Playback(services.memory, summarises=False), datetime.now(UTC)
    *history, asked = (
        draft.placed(seq, seq - 1 if seq else None, now) for seq, draft in enumerate(ask.drafts)
    )
    playback.instructions = ask.instructions
    for message in history:
        playback.append(message)
    playback.pause()
    return playback.prompt([asked])
