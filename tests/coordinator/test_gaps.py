"""Background jobs wait while a user awaits a first token, and start while the reply streams."""

import asyncio

import pytest

from longtalk_server.coordinator import gaps
from longtalk_server.store.sessions import Scope
from stack import chatter


@pytest.fixture
async def prefilling(stack, monkeypatch):
    """A turn awaits its first token, and another session's compaction has fallen due meanwhile."""
    generate, compact = stack.decoder.generate, stack.summariser.compact
    asked, prefilled, compacting = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def slowly(generation):
        asked.set()
        await prefilled.wait()
        async for output in generate(generation):
            yield output

    async def noted(key):
        compacting.set()
        await compact(key)

    monkeypatch.setattr(gaps, "MAX_HOLD_S", 200)
    monkeypatch.setattr(stack.decoder, "generate", slowly)
    monkeypatch.setattr(stack.summariser, "compact", noted)
    stack.decoder.gate.clear()
    turn = asyncio.create_task(stack.session().say("Tell me a long story."))
    await asked.wait()
    await stack.session("other").append(messages=chatter(40))
    yield prefilled, compacting, turn
    prefilled.set()
    stack.decoder.gate.set()
    await turn


async def stays_clear(event):
    await asyncio.sleep(0.5)
    return not event.is_set()


async def test_a_compaction_is_held_for_the_first_token_and_starts_while_the_reply_streams(prefilling):
    prefilled, compacting, turn = prefilling
    assert await stays_clear(compacting)
    prefilled.set()
    await asyncio.wait_for(compacting.wait(), 60)
    assert not turn.done()


async def test_it_waits_for_the_end_of_a_reply_that_is_forecast_to_be_short(stack, prefilling):
    prefilled, compacting, _ = prefilling
    stack.decoder.forecast = 3
    prefilled.set()
    assert await stays_clear(compacting)
    stack.decoder.gate.set()
    await asyncio.wait_for(compacting.wait(), 60)


async def test_no_job_is_held_for_good(monkeypatch):
    monkeypatch.setattr(gaps, "MAX_HOLD_S", 0.01)
    with (busy := gaps.Gaps()).hold(Scope("acme", "", "main")):
        done, _ = await asyncio.wait([asyncio.create_task(busy.wait())], timeout=60)
    assert done
