"""A reply outside any session. Its prompt is fitted from the request alone, and nothing is stored."""

import asyncio
import time
from collections.abc import AsyncGenerator
from uuid import uuid4

from longtalk_server.coordinator.api import Ask, Finished, Started, TurnEvent
from longtalk_server.coordinator.services import Services
from longtalk_server.decode.api import Done, Gap, Generation, Sampling, context_of
from longtalk_server.detached import detached
from longtalk_server.memory import Prompt
from longtalk_server.store.log import place


async def one_off(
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
    memory = services.new_memory(services.settings.budget)
    memory.check_fits(ask.drafts[-1], ask.instructions)
    for seq, draft in enumerate(ask.drafts):
        memory.append(place(draft, message_id="", seq=seq, parent=seq - 1 if seq else None))
    return memory.build(ask.instructions, None)
