import asyncio
import threading
import time

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.decode import Done, Text
from longtalk_server.coordinator.gaps import Gaps
from longtalk_server.llm.outbox import Outbox
from longtalk_server.memory.search.archive import Archive
from longtalk_server.runtime.fairness import Pacer
from longtalk_server.store.sessions import Scope
from stack import KEY, chatter


async def test_a_tenant_whose_calls_all_block_holds_up_no_other(stack, monkeypatch):
    begin, release = stack.store.requests.begin, threading.Event()

    def slow(request, *given, **options):
        if request.scope.tenant == "busy":
            release.wait(60)
        return begin(request, *given, **options)

    monkeypatch.setattr(stack.store.requests, "begin", slow)
    flood = asyncio.gather(*(stack.session(str(n), tenant="busy").say("Hello") for n in range(40)))
    await asyncio.sleep(0.1)
    try:
        assert (await asyncio.wait_for(stack.session().say("Hello"), 30))[-1].HasField("finished")
    finally:
        release.set()
        await flood


async def test_a_coordinator_indexes_no_more_of_an_append_than_its_cap(make_stack, monkeypatch):
    stack, indexed, add = make_stack(memory={"index_chars": 5000}), [], Archive._add_rows

    def counting(archive, message, chunks, *given):
        indexed.extend(len(chunk.text) for chunk in chunks)
        add(archive, message, chunks, *given)

    session, prose = stack.session(), " ".join(message.content for message in chatter(150))
    await session.say("Hello")
    await stack.settle()
    with monkeypatch.context() as counted:
        counted.setattr(Archive, "_add_rows", counting)
        await session.append(
            messages=[pb.Message(role="assistant", content=f"{prose} {end}") for end in ("", KEY)]
        )
        await stack.settle()
    assert 0 < sum(indexed) <= 5000 < len(prose)
    await session.say("Thanks.")
    assert "walnut" in await session.prompt("Where does the spare key hang?")


def test_long_work_rests_only_while_others_wait(monkeypatch):
    clock, rests, waiting = iter(range(1000)), [], []
    monkeypatch.setattr(time, "thread_time", lambda: next(clock) / 100)
    monkeypatch.setattr(time, "sleep", rests.append)
    pace = Pacer(lambda: bool(waiting))
    assert (list(pace(range(50))), rests) == (list(range(50)), [])
    waiting.append("a turn")
    pace.restart()
    assert (list(pace("abc")), rests) == (["a", "b", "c"], [])
    assert len(list(pace(range(50)))) >= len(rests) > 40


def test_work_that_a_user_waits_for_gives_way_only_to_other_tenants():
    gaps, own = Gaps(), Scope("acme", "", "own")
    assert not gaps.outrank(own)
    with gaps.hold(Scope("acme", "", "other")):
        assert gaps.outrank(own)
        with gaps.hold(own):
            assert not gaps.outrank(own)
            with gaps.hold(Scope("globex", "", "own")):
                assert gaps.outrank(own)


async def test_among_many_streams_text_is_sent_in_fewer_pieces_but_never_the_first():
    outbox = Outbox()
    outbox.put(Text("One"))
    assert await outbox.get(streams=50) == Text("One")
    getting = asyncio.create_task(outbox.get(streams=50))
    for output in Text(" two"), Text(" three"), Done("stop", 1, 0, 3):
        outbox.put(output)
        await asyncio.sleep(0)
    assert (await getting, (await outbox.get(streams=50)).reason) == (Text(" two three"), "stop")
