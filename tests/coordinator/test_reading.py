"""What the reader made of a session, through the store and across replicas."""

from unittest.mock import AsyncMock
from uuid import uuid4

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.coordinator import Ask
from longtalk_server.contracts.decode import Sampling
from longtalk_server.errors import UnavailableError
from longtalk_server.memory.search.archive import Archive
from longtalk_server.store.sessions import Scope
from memory.talk import said
from stack import TENANT, chatter, text_of

ALLERGY = "I'm allergic to penicillin."


async def aged(stack, *texts):
    session = stack.session()
    for text in texts:
        await session.say(text)
    await session.age()
    await stack.settle()
    return session


async def test_another_replica_has_the_same_notes_without_reading_again(stack, monkeypatch):
    await aged(stack, ALLERGY)
    monkeypatch.setattr(stack.tracker, "read", AsyncMock(side_effect=UnavailableError("It is down.")))
    assert ALLERGY in await stack.session(via=stack.replica()).prompt("Hello")


async def test_notes_slots_and_recall_work_with_the_summariser_down(make_stack, monkeypatch):
    stack = make_stack(budget=1000, memory={"slots": [{"name": "order", "pattern": r"\b(ORD-\d+)"}]})
    monkeypatch.setattr(stack.summariser, "compact", AsyncMock(side_effect=UnavailableError("It is down.")))
    session = stack.session()
    await session.say(ALLERGY)
    await session.say("This is about ORD-5512. What a lovely heron that was!")
    await session.age()
    await session.say("Hello again.")
    await stack.indexer.index(stack.store.sessions.require(Scope(TENANT, "", "main")).key)
    prompt = await session.prompt("Which bird was lovely?")
    assert (ALLERGY in prompt, "order: ORD-5512" in prompt, "heron" in prompt) == (True, True, True)
    assert stack.store.jobs.backlog()["compact"] == 1


async def test_what_is_forgotten_leaves_every_replicas_memory_and_stays_in_the_log(stack):
    session = await aged(stack, "My locker code is K7731.", "Forget my locker code.")
    for caller in session, stack.session(via=stack.replica()):
        seen = [
            await caller.prompt("What is my locker code?"),
            await caller.search(query="locker code"),
            await caller.get_memory(),
        ]
        assert "K7731" not in str(seen)
    assert ("user", "My locker code is K7731.") in await session.log()


async def test_a_slot_that_is_added_later_is_filled_from_the_old_messages(make_stack):
    first = make_stack()
    await aged(first, "Where has ORD-5512 got to?")
    first.indexer.close()
    stack = make_stack(memory={"slots": [{"name": "order", "pattern": r"\b(ORD-\d+)"}]})
    assert "order: ORD-5512" in await stack.session().prompt("Hello")


async def test_a_slot_that_was_corrected_and_then_emptied_is_recalled_as_withdrawn(stack):
    session = await aged(stack, "The budget is 4,000.", "no wait, make it 6,000")
    await session.set_slot(attribute="budget")
    await session.age()
    await stack.settle()
    lines = (await session.prompt("What was the budget?")).splitlines()
    quoted = [line for line in lines if "4,000" in line or "6,000" in line]
    assert len(quoted) == 2
    assert all("withdrawn" in line for line in quoted)


async def test_a_request_without_a_session_gets_notes_too(make_stack):
    stack = make_stack(coordinator={"deadline_ms": 20_000})
    past = (said(message.content, message.role) for message in chatter(40))
    ask = Ask((said(ALLERGY), said("Noted.", "assistant"), *past, said("Hello")))
    async for _ in stack.coordinators[0].complete(Scope(TENANT, "", ""), ask, Sampling(8)):
        pass
    assert ALLERGY in text_of(stack.decoder.prompt[:1])


async def test_a_known_history_gives_the_prompt_that_it_would_cold_and_is_not_indexed_again(
    make_stack, monkeypatch
):
    stack, caller, indexed = make_stack(coordinator={"deadline_ms": 20_000}), Scope(TENANT, "", "one"), []
    past = [said(ALLERGY), said("Noted.", "assistant"), *(said(m.content, m.role) for m in chatter(60))]
    add = Archive.add
    monkeypatch.setattr(Archive, "add", lambda *given: (indexed.append(given[1].seq), add(*given)))
    grown = [*past, said("The spare key hangs in the shed."), said("Noted.", "assistant")]
    edited = [
        *past[:100],
        said("The spare key hangs in the attic."),
        said("Noted.", "assistant"),
        *past[102:],
    ]
    for history, new in (past, 122), (grown, 2), (grown, 0), (edited, 22), (past[2:], 120):
        ask, prompts = Ask((*history, said("Where does the spare key hang?"))), []
        for asking in Scope(TENANT, "", uuid4().hex), caller:
            indexed.clear()
            _ = [event async for event in stack.coordinators[0].complete(asking, ask, Sampling(8))]
            prompts.append(stack.decoder.prompt)
        assert (prompts[0], len(indexed)) == (prompts[1], new)


async def test_erasing_a_revision_brings_back_what_it_withdrew(stack):
    rule, session = "Always answer in Italian.", stack.session()
    await session.say(rule)
    withdrawal = (await session.say("You can stop answering in Italian now."))[0].started.parent_id
    await session.age()
    await stack.settle()
    assert not (await session.get_memory()).constraints
    await session.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=withdrawal)
    assert [each.current.value for each in (await session.get_memory()).constraints] == [rule]
