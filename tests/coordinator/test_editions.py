"""The head of a user's next session is warmed in the pause, and leaves with whatever is withdrawn."""

import asyncio

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.coordinator import editions
from longtalk_server.store.sessions import owner_of
from stack import TENANT, Caller

ALLERGY = "I'm allergic to hazelnuts."
ADA = owner_of(TENANT, "ada")


@pytest.fixture
def stack(make_stack, monkeypatch):
    monkeypatch.setattr(editions, "QUIET_S", 0)
    return make_stack(budget=1500, memory={"across_sessions": True})


async def warmed(stack):
    """The editions that were warmed since the last call."""
    await stack.coordinators[0].editions.settle()
    await stack.settle()
    found, stack.decoder.warmed = [each for each in stack.decoder.warmed if each.is_edition], []
    return found


async def test_the_head_that_is_warmed_is_the_one_that_a_new_session_gets(stack):
    options = pb.PromptOptions(system="Be brief.", tools=[pb.Tool(name="look")])
    await stack.session("monday", "ada").say(ALLERGY, options=options)
    *_, edition = await warmed(stack)
    await stack.session("tuesday", "ada").say("Order me a cake.", options=options)
    turn = stack.decoder.generations[-1].context
    assert ALLERGY in edition.messages[0].added
    assert (edition.messages, edition.tools, edition.sharing) == (turn.messages[:1], turn.tools, turn.sharing)
    await stack.settle()
    assert {each.sharing for each in stack.decoder.warmed} == {turn.sharing}


async def test_turns_that_follow_each_other_are_warmed_for_once(stack, monkeypatch):
    monkeypatch.setattr(editions, "QUIET_S", 3600)
    for text in ALLERGY, "I live in Ghent.":
        await stack.session("monday", "ada").say(text)
        await stack.settle()
    monkeypatch.setattr(editions, "QUIET_S", 0)
    await stack.session("monday", "ada").say("I play the oboe.")
    assert len(await warmed(stack)) == 1


async def test_an_import_and_a_draft_warm_it_too(stack):
    await stack.session("old", "ada").append(messages=[pb.Message(role="user", content=ALLERGY)])
    imported = await warmed(stack)
    await stack.session("new", "ada").prepare(draft="Order me")
    assert imported == await warmed(stack) != []


async def test_a_private_session_shares_nothing(stack):
    await stack.session("monday", "ada").say(ALLERGY)
    await stack.session("diary", "ada").set_private(private=True)
    await stack.session("diary", "ada").say("Hello.", options=pb.PromptOptions(system="A secret."))
    await stack.coordinators[0].editions.settle()
    assert stack.decoder.generations[-1].context.sharing is None
    assert not any(each.sharing for each in stack.decoder.warmed if "A secret." in each.messages[0].content)


@pytest.mark.parametrize("way", ["message", "session", "user", "forget", "private"])
async def test_whatever_is_withdrawn_retires_an_edition_that_is_on_its_way(stack, monkeypatch, way):
    monday, ada = stack.session("monday", "ada"), Caller(stack.service, TENANT, {"user_id": "ada"})
    on_its_way = asyncio.Queue()

    async def warm(context, **_):
        if context.is_edition:
            on_its_way.put_nowait(context)
            await asyncio.Event().wait()

    monkeypatch.setattr(stack.decoder, "warm", warm)
    told = (await monday.say(ALLERGY))[0].started.parent_id
    sharing = (await on_its_way.get()).sharing
    match way:
        case "message":
            await monday.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=told)
        case "session":
            await monday.erase(target=pb.ERASE_TARGET_SESSION)
        case "user":
            await ada.erase(target=pb.ERASE_TARGET_USER)
        case "forget":
            await ada.forget(item_id=(await ada.get_profile()).items[0].id)
            await stack.settle()
        case "private":
            await monday.set_private(private=True)
            await stack.settle()
    assert set(stack.decoder.retired) == {(ADA, sharing.epoch + 1)}
