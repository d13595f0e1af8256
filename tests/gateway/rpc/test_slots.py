"""Slots through the API: what `SetSlot` refuses, and the slots whose scope is the user."""

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.errors import InvalidError
from stack import stored_bytes

SCHEMA = {
    "slots": [
        {"name": "phone", "type": "phone", "scope": "user"},
        {"name": "plan", "values": ["Basic", "Premium"]},
        {"name": "delivery", "type": "date"},
    ]
}
OLD, NEW = "555-0161", "555-0172"


@pytest.fixture
def stack(make_stack):
    return make_stack(memory=SCHEMA)


async def slots(session):
    held = (each for each in (await session.get_memory()).slots if each.current.kind == "slot")
    return {each.current.attribute: (each.current.value, each.requested.value) for each in held}


async def prompt(session):
    return await session.prompt("Who should the driver ring?")


@pytest.mark.parametrize(
    ("name", "value", "cause"), [("plan", "Gold", "Basic, Premium"), ("Delivery", "soon", "date")]
)
async def test_a_value_that_does_not_fit_is_refused_unless_it_is_restored(stack, name, value, cause):
    session = stack.session()
    with pytest.raises(InvalidError, match=cause):
        await session.set_slot(attribute=name, value=value)
    await session.set_slot(attribute=name, value=value, restored=True)
    assert await slots(session) == {name: (value, "")}


async def test_a_value_has_its_source_and_its_resolved_form(stack):
    await stack.session().set_slot(attribute="delivery", value="March 9, 2031")
    (slot,) = (await stack.session().get_memory()).slots
    assert (slot.current.source, slot.current.resolved) == ("caller", "2031-03-09")


async def test_a_new_session_has_the_users_slots_and_not_the_sessions(make_stack, store_url):
    stack = make_stack(url=store_url, memory=SCHEMA)
    first, second, other = stack.session("a", "ada"), stack.session("b", "ada"), stack.session("b", "bob")
    await first.say(f"My phone number is {OLD}. I'll take Premium.")
    await stack.settle()
    await first.set_slot(attribute="phone", value=NEW)
    for session in second, other:
        await session.say("Hello.")
    assert (await slots(second), await slots(other)) == ({"phone": (NEW, "")}, {})
    assert (await second.get_memory()).slots[0].current.session_id == "a"
    assert [(await prompt(second)).count(each) for each in (OLD, NEW, "Premium")] == [0, 1, 0]
    assert NEW in str(await second.get_brief())
    assert NEW not in await prompt(other)


async def test_talk_in_one_session_only_asks_to_change_what_a_caller_set_in_another(stack):
    first, second, third = (stack.session(name, "ada") for name in "abc")
    await first.set_slot(attribute="phone", value=OLD)
    await second.say(f"My phone number is {NEW}.")
    await stack.settle()
    await third.say("Hello.")
    for session in first, second, third:
        assert await slots(session) == {"phone": (OLD, NEW)}
        assert f"{OLD} (asked for, not yet confirmed: {NEW})" in await prompt(session)


async def test_a_running_session_hears_of_each_change(stack):
    first, second = stack.session("a", "ada"), stack.session("b", "ada")
    for value in OLD, NEW, OLD, None:
        await first.set_slot(attribute="phone", value=value)
        await second.say("Anything new?")
        assert (await prompt(second)).rpartition("phone: ")[2].startswith(value or "(none)")


@pytest.mark.parametrize("withdrawal", ["message", "session", "user", "private", "hide"])
async def test_a_withdrawn_value_leaves_the_other_sessions(stack, withdrawal):
    first, second = stack.session("a", "ada"), stack.session("b", "ada")
    said = (await first.say(f"My phone number is {OLD}."))[0].started.parent_id
    await stack.settle()
    await second.say("Hello.")
    assert OLD in await prompt(second)
    if withdrawal == "private":
        await first.set_private(private=True)
    elif withdrawal == "hide":
        await first.say("Please forget my phone number.")
    elif withdrawal == "user":
        await stack.session("", "ada").erase(target=pb.ERASE_TARGET_USER)
        await (second := stack.session("c", "ada")).say("Hello.")
    else:
        message_id = said if withdrawal == "message" else ""
        await first.erase(target=f"ERASE_TARGET_{withdrawal.upper()}", message_id=message_id)
    assert (await slots(second), OLD in await prompt(second)) == ({}, False)
    assert (OLD.encode() in stored_bytes(stack.store)) == (withdrawal in ("private", "hide"))


async def test_a_private_session_has_no_slots_of_the_users(stack):
    await stack.session("a", "ada").set_slot(attribute="phone", value=OLD)
    await (private := stack.session("b", "ada")).set_private(private=True)
    assert OLD not in await prompt(private)
