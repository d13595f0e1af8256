"""A profile job reads a bounded part of the profile, and leaves what a reading of the whole would."""

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.store.journal import profiles
from longtalk_server.store.sessions import Scope, owner_of
from longtalk_server.summariser import profiler
from stack import TENANT, chatter

OWNER = owner_of(TENANT, "ada")
HOME, MOVE = "My address is 4 Mill Lane, Leeds.", "I've moved, my address is now 9 Quay Street, Hull."
RULE = "Always answer in French."


@pytest.fixture
def stack(make_stack, store_url, monkeypatch):
    monkeypatch.setattr(profiler._Job, "rebuild", lambda _: pytest.fail("The whole profile was read."))
    return make_stack(url=store_url, budget=1500)


async def tell(stack, session_id, *texts, **fields):
    messages = [pb.Message(role="user", content=text, **fields) for text in texts]
    await stack.session(session_id, "ada").append(messages=messages)
    await stack.settle()


def thread_of(stack, text):
    whole = sorted(stack.store.profiles.whole(OWNER), key=lambda entry: entry.order)
    (thread,) = {entry.thread for entry in whole if entry.statement.text == text}
    return [entry.statement.text for entry in whole if entry.thread == thread]


async def test_a_correction_finds_an_old_and_minor_fact_by_its_words(stack, monkeypatch):
    monkeypatch.setattr(profiles, "COMPARED_WORTHIEST", 1)
    monkeypatch.setattr(profiles, "COMPARED_NEWEST", 1)
    old, new = "My gym locker is number 12.", "My gym locker is now number 40."
    await tell(stack, "monday", old)
    await tell(stack, "tuesday", "Penicillin gives me anaphylaxis.", RULE)
    await tell(stack, "friday", new)
    assert thread_of(stack, old) == [old, new]


async def test_a_correction_finds_a_value_far_back_in_its_own_session(stack):
    old, new = "The batch size is 64.", "Change the batch size to 128."
    await tell(stack, "long", old)
    await stack.session("long", "ada").append(messages=chatter(70))
    await stack.settle()
    await tell(stack, "long", new)
    assert thread_of(stack, old) == [old, new]


async def test_a_long_thread_is_read_abridged_but_moves_whole(stack, monkeypatch):
    rents = [f"My rent is now {900 + 10 * month} a month." for month in range(8)]
    for month, text in enumerate(rents):
        await tell(stack, f"s{month}", text, time=f"2024-0{month + 1}-01T00:00:00Z")
    read = sorted(stack.store.profiles.for_turn(OWNER, "", {}), key=lambda entry: entry.order)
    assert [entry.statement.text for entry in read] == [rents[0], *rents[-profiles.LAST_ENTRIES :]]

    await tell(stack, "import", "My rent is 850 a month.", time="2023-01-01T00:00:00Z")
    assert thread_of(stack, rents[2]) == ["My rent is 850 a month.", *rents]

    before = stack.store.profiles.all_rows(OWNER).entries
    monkeypatch.undo()
    profiler.update_profile(
        stack.store, stack.store.sessions.require(Scope(TENANT, "ada", "s3")).key, stack.memory.concepts
    )
    assert set(stack.store.profiles.whole(OWNER)) == set(before)


async def test_an_edit_takes_its_sentence_out_of_a_thread_of_several_sessions(stack):
    await tell(stack, "monday", HOME)
    await tell(stack, "tuesday", MOVE)
    await stack.session("monday", "ada").say("Good morning.", parent_id="")
    await stack.settle()
    (entry,) = stack.store.profiles.whole(OWNER)
    assert (entry.statement.text, entry.thread, entry.follows) == (MOVE, entry.id, "")
