"""A user's new sessions share one journal in RAM, which never gives what the store would not."""

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.coordinator import editions
from longtalk_server.coordinator.caches import journals
from longtalk_server.memory.prompt.editions import EditionWriter
from longtalk_server.store.journal import profiles
from longtalk_server.store.sessions import owner_of
from stack import TENANT, Caller, text_of

ALLERGY, HOME = "I'm allergic to hazelnuts.", "I live in Ghent."
ADA = owner_of(TENANT, "ada")
WAYS = "message", "session", "user", "forget", "private"


@pytest.fixture
def stack(make_stack, store_url, monkeypatch):
    monkeypatch.setattr(editions, "QUIET_S", 3600)
    return make_stack(url=store_url, budget=1500, memory={"across_sessions": True})


@pytest.fixture
def drafts(monkeypatch):
    """The caps of the editions that were written."""
    caps, draft = [], EditionWriter._draft
    monkeypatch.setattr(
        EditionWriter, "_draft", lambda self, cap, today: caps.append(cap) or draft(self, cap, today)
    )
    return caps


async def tell(stack, session_id, text, user="ada"):
    await stack.session(session_id, user).append(messages=[pb.Message(role="user", content=text)])
    await stack.settle()


def kept(stack):
    return stack.coordinators[0]._services.journals._kept


async def withdraw(stack, way, service):
    monday, ada = stack.session("monday", "ada", via=service), Caller(service, TENANT, {"user_id": "ada"})
    match way:
        case "message":
            (told,) = (await monday.list_messages()).messages
            await monday.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=told.id)
        case "session":
            await monday.erase(target=pb.ERASE_TARGET_SESSION)
        case "user":
            await ada.erase(target=pb.ERASE_TARGET_USER)
        case "forget":
            (item,) = (each for each in (await ada.get_profile()).items if "hazelnuts" in str(each))
            await ada.forget(item_id=item.id)
        case "private":
            await monday.set_private(private=True)


async def test_a_new_session_takes_the_edition_that_the_pause_wrote(stack, drafts, monkeypatch):
    monkeypatch.setattr(editions, "QUIET_S", 0)
    await tell(stack, "monday", ALLERGY)
    await stack.coordinators[0].editions.settle()
    monkeypatch.setattr(editions, "QUIET_S", 3600)
    assert len(drafts) == 1
    await stack.session("tuesday", "ada").say("Order me a cake.")
    assert ALLERGY in text_of(stack.decoder.prompt)
    assert len(drafts) == 1


async def test_a_kept_journal_gives_the_prompt_that_a_fresh_replica_builds(stack):
    for day, text in enumerate((ALLERGY, HOME, "I've moved, I now live in Hull.")):
        await tell(stack, f"day {day}", text)
        for session_id in "new", "day 0", "new":
            here, fresh = (stack.session(session_id, "ada", via=via) for via in (None, stack.replica()))
            prompt = await here.prompt("Plan my weekend.")
            assert text in prompt
            assert prompt == await fresh.prompt("Plan my weekend.")


async def test_a_session_that_has_told_something_keeps_its_view_to_itself(stack):
    await tell(stack, "monday", ALLERGY)
    await tell(stack, "tuesday", HOME)
    assert (await stack.session("monday", "ada").prompt("Hello.")).count(ALLERGY) == 1
    assert ADA not in kept(stack)
    assert ALLERGY in await stack.session("new", "ada").prompt("Hello.")
    assert (await stack.session("monday", "ada").prompt("Hello.")).count(ALLERGY) == 1


async def test_no_other_user_or_tenant_gets_it(stack):
    await tell(stack, "monday", ALLERGY)
    assert ALLERGY in await stack.session("new", "ada").prompt("Hello.")
    for other in stack.session("new", "bob"), stack.session("new", "ada", tenant="other"):
        assert ALLERGY not in await other.prompt("Hello.")


@pytest.mark.parametrize("way", WAYS)
async def test_what_another_replica_withdraws_never_comes_back(stack, way):
    await tell(stack, "monday", ALLERGY)
    await tell(stack, "tuesday", HOME)  # So the newest revision of the journal outlasts most withdrawals.
    assert ALLERGY in await stack.session("new", "ada").prompt("Hello.")
    await withdraw(stack, way, stack.replica())
    assert ADA in kept(stack)
    await stack.session("new", "ada").say("Am I allergic to anything?")
    assert "hazelnuts" not in text_of(stack.decoder.prompt)
    assert "hazelnuts" not in await stack.session("newer", "ada").prompt("Hello.")


@pytest.mark.parametrize("way", WAYS)
async def test_a_withdrawal_drops_it_from_ram(stack, way):
    await tell(stack, "monday", ALLERGY)
    await stack.session("new", "ada").prompt("Hello.")
    assert ADA in kept(stack)
    await withdraw(stack, way, stack.service)
    await stack.coordinators[0].scrubber.worker.drain()
    assert ADA not in kept(stack)


async def test_the_least_used_leave_and_one_that_is_too_large_is_not_kept(make_stack, monkeypatch):
    monkeypatch.setattr(editions, "QUIET_S", 3600)
    monkeypatch.setattr(journals, "KEPT_SENTENCES", 5)
    stack = make_stack(budget=1500, memory={"across_sessions": True})
    for user in "bob", "ada":
        await tell(stack, "monday", ALLERGY, user)
        await stack.session("new", user).prompt("Hello.")
    assert list(kept(stack)) == [ADA]
    await tell(stack, "monday", f"{ALLERGY} {HOME} I play the oboe.", "eve")
    assert HOME in await stack.session("new", "eve").prompt("Hello.")
    assert list(kept(stack)) == [ADA]


async def test_a_turn_reads_the_threads_of_more_sessions_than_one_query_can_name(stack, monkeypatch):
    monkeypatch.setattr(profiles, "_foremost", lambda *_: profiles._BODIES.limit(0))
    await tell(stack, "monday", ALLERGY)
    (monday,) = stack.store.sessions.of_user(TENANT, "ada", everything=True)
    places = {f"{number:032x}": [0] for number in range(1_500)} | {monday.key: [0]}
    assert [each.statement.text for each in stack.store.profiles.for_turn(ADA, "", places)] == [ALLERGY]
