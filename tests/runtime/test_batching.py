"""Batches give each caller what a call of its own would."""

import asyncio
import threading
from contextlib import aclosing

import pytest

from longtalk_server.runtime.batching import Batcher, in_bursts
from longtalk_server.runtime.fairness import Lanes


async def test_what_comes_during_a_call_goes_in_the_next_within_the_limit():
    calls = []

    async def shout(words):
        calls.append(words)
        await asyncio.sleep(0)
        return [word.upper() for word in words]

    batcher, words = Batcher(shout, 5, len), ["to", "be", "or", "nevertheless", "a", "b"]
    assert await asyncio.gather(*map(batcher, words)) == [word.upper() for word in words]
    assert calls == [["to", "be"], ["or"], ["nevertheless"], ["a", "b"]]


async def test_an_error_reaches_only_its_own_batch():
    async def invert(numbers):
        return [1 / number for number in numbers]

    found = await asyncio.gather(*map(Batcher(invert, 2), [1, 0, 2]), return_exceptions=True)
    assert [*map(type, found)] == [ZeroDivisionError, ZeroDivisionError, float]


async def test_a_hung_call_ends_once_all_its_callers_have_given_up():
    began = asyncio.Event()

    async def echo(words):
        if "hang" in words:
            began.set()
            await asyncio.Event().wait()
        return words

    batcher = Batcher(echo, 8)
    first, second = (asyncio.create_task(batcher("hang")) for _ in range(2))
    await began.wait()
    later = asyncio.create_task(batcher("later"))
    first.cancel()
    await asyncio.sleep(0.01)
    assert (second.done(), later.done()) == (False, False)
    second.cancel()
    assert await asyncio.wait_for(later, 60) == "later"


async def test_calls_that_share_a_thread_fail_alone():
    lanes = Lanes(1, computes=True)
    found = await asyncio.gather(*(lanes.run("", int, each) for each in "1x3"), return_exceptions=True)
    assert (found[0], type(found[1]), found[2]) == (1, ValueError, 3)


async def test_a_long_call_holds_up_neither_the_one_before_it_nor_the_one_after():
    lanes, release = Lanes(2, computes=True), threading.Event()
    calls = (int, "1"), (release.wait, 90), (int, "3")
    before, long, after = (asyncio.create_task(lanes.run("", *call)) for call in calls)
    assert (await asyncio.wait_for(asyncio.gather(before, after), 60), long.done()) == ([1, 3], False)
    release.set()
    assert await long


async def test_a_call_that_is_given_up_while_it_waits_never_runs():
    lanes, release, ran = Lanes(1), threading.Event(), []
    first = asyncio.create_task(lanes.run("", release.wait, 90))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(lanes.run("", ran.append, "given up"), 0.01)
    release.set()
    await asyncio.gather(first, lanes.run("", ran.append, "wanted"))
    assert ran == ["wanted"]


async def test_a_burst_holds_what_is_ready_and_comes_before_the_sources_error():
    async def source():
        yield 1
        yield 2
        await asyncio.sleep(0.01)
        yield 3
        raise KeyError

    bursts = in_bursts(source())
    assert [await anext(bursts), await anext(bursts)] == [[1, 2], [3]]
    with pytest.raises(KeyError):
        await anext(bursts)


async def test_a_reader_that_leaves_closes_the_source():
    closed = asyncio.Event()

    async def source():
        try:
            yield 1
            await asyncio.Event().wait()
        finally:
            closed.set()

    async with aclosing(in_bursts(source())) as bursts:
        assert await anext(bursts) == [1]
    assert await asyncio.wait_for(closed.wait(), 60)
