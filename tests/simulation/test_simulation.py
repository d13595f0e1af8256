"""The seed fixes the faults and their order. Threads still interleave freely, so runs differ."""

import asyncio
import logging
import random
from dataclasses import replace
from uuid import uuid4

import pytest

from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.domain.hides import Place
from longtalk_server.domain.spans import Span
from longtalk_server.gateway.rpc import inbound
from longtalk_server.store.requests import Request
from longtalk_server.store.withdrawal import hides
from simulation.checker import problems
from simulation.clients import Clients
from simulation.world import FAULTS, World, hurry


@pytest.fixture
def simulate(tmp_path, monkeypatch, caplog):
    hurry(monkeypatch)
    caplog.set_level(logging.ERROR, "longtalk_server")

    async def befall(world, clients, kinds, count, rng, least_hides):
        """Two faults may overlap. Some call gets through between one pair and the next."""
        order = [kind for _ in range(count) for kind in rng.sample(kinds, len(kinds))][:count]
        while order:
            clients.progress.clear()
            await clients.progress.wait()
            await asyncio.sleep(rng.uniform(0, 0.2))
            together = [order.pop() for _ in range(min(rng.randint(1, 2), len(order)))]
            await asyncio.gather(*(world.inject(kind, random.Random(rng.random())) for kind in together))
        while len(clients.history.hides) < least_hides:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        clients.stopping = True

    async def simulate(count, url="", kinds=FAULTS, seed=0, least_hides=0):
        """The clients go on after the last fault, until they have made so many hides."""
        world = World(tmp_path, url)
        clients = Clients(world, random.Random(seed))
        try:
            await asyncio.gather(
                clients.run(), befall(world, clients, kinds, count, random.Random(seed), least_hides)
            )
            async with asyncio.timeout(60):
                for _ in range(2):  # Upkeep may queue a job just after the queue has emptied.
                    await asyncio.sleep(0.3)
                    while world.store.jobs.backlog().keys() - {"purge"}:  # noqa: ASYNC110
                        await asyncio.sleep(0.1)
            history = clients.history
            erased = sum(write.erasing for write in history.writes)
            print(f"{count} faults, {history.calls} calls, {erased} erasures, {history.retries} retries")
            print(f"{len(history.hides)} hides, {len(history.private)} private spells")
            return [*problems(history, world), *world.store.jobs.backlog("set_aside")]
        finally:
            await world.close()

    return simulate


async def test_each_kind_of_fault_twice(simulate):
    assert await simulate(2 * len(FAULTS)) == []


@pytest.mark.soak
@pytest.mark.timeout(1500)
async def test_a_thousand_faults(simulate, store_url):
    assert await simulate(1000, store_url) == []


async def test_the_checker_finds_a_retry_that_stores_twice(simulate, monkeypatch):
    monkeypatch.setattr(
        inbound, "repeatable", lambda tenant, given, *_: Request.of(inbound.scope(tenant, given), uuid4().hex)
    )
    assert any(problem.startswith("doubled") for problem in await simulate(8, kinds=["lost_reply"]))


@pytest.mark.soak
async def test_the_checker_finds_erasures_and_hides_that_a_coordinator_never_hears_of(simulate, monkeypatch):
    monkeypatch.setattr(WorkingSet, "follow", following_past_the_epoch(WorkingSet.follow))
    found = await simulate(60)
    assert all(
        any(each.startswith(f"{kind}, but in a later prompt") for each in found)
        for kind in ("erased", "hidden")
    )


async def test_the_checker_finds_a_hide_that_takes_too_much(simulate, monkeypatch):
    store_spans = hides._store_spans

    def with_all_before(fence, resolution):
        more = [Place(key, Span(seq, 0, 99)) for key, span in resolution.places for seq in range(span.seq)]
        store_spans(fence, replace(resolution, places=(*resolution.places, *more)))

    monkeypatch.setattr(hides, "_store_spans", with_all_before)
    assert any(
        "not asked for" in problem for problem in await simulate(2, kinds=["lost_reply"], least_hides=3)
    )


def following_past_the_epoch(follow):
    def planted(working, session, leaf):
        working.session = replace(working.session, epoch=session.epoch)
        return follow(working, session, leaf)

    return planted
