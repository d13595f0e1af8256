"""What a user's new session knows of the old ones, through the store, on SQLite and PostgreSQL."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from itertools import cycle

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.coordinator.erasure.receipts import erase_event
from longtalk_server.errors import ConflictError, InvalidError, NotFoundError, TooLargeError
from longtalk_server.memory.playback import PlayedUser
from longtalk_server.offline.replay import Player, ReplayCase
from longtalk_server.store.sessions import Scope
from longtalk_server.summariser import profiler
from stack import KEY, SMALL_CAP, TENANT, Caller, chatter, text_of, tracker

ALLERGY = "I'm allergic to hazelnuts."
HOME, MOVE = "My address is 4 Mill Lane, Leeds.", "I've moved, my address is now 9 Quay Street, Hull."
ON = {"across_sessions": True}


@pytest.fixture
def stack(make_stack):
    return make_stack(budget=1500, memory=ON)


def user(stack, user_id="ada", tenant=TENANT):
    return Caller(stack.service, tenant, {"user_id": user_id})


async def tell(stack, session_id, *texts, **who):
    session = stack.session(session_id, **{"user_id": "ada"} | who)
    ids = [(await session.say(text))[0].started.parent_id for text in texts]
    await stack.settle()
    return ids


async def seen(stack, text="Hello.", session_id="new", **who):
    await stack.session(session_id, **{"user_id": "ada"} | who).say(text)
    return text_of(stack.decoder.prompt)


async def profile(stack, **fields):
    return [[said.text for said in item.history] for item in (await user(stack).get_profile(**fields)).items]


async def test_a_task_in_a_new_session_gets_what_was_said_a_moment_ago(make_stack, store_url):
    stack = make_stack(url=store_url, budget=1500, memory=ON, coordinator={"deadline_ms": 10_000})
    await stack.session("monday", "ada").say(ALLERGY)
    assert ALLERGY in await seen(stack, "Order me a cake.")


async def test_the_profile_is_frozen_so_that_the_second_turn_extends_the_first(stack):
    await tell(stack, "monday", ALLERGY)
    await seen(stack)
    first = stack.decoder.generations[-1].context
    await tell(stack, "tuesday", "I quite like herons.")
    await seen(stack, "I keep bees.")
    await stack.settle()
    await stack.session("new", "ada", via=stack.replica()).say("Thanks.")
    last = stack.decoder.generations[-1].context
    assert (last.snapshot, last.messages[:2]) == (first.snapshot, first.messages)


async def test_an_erasure_reaches_an_edition_that_was_swapped_in_during_a_pause(stack):
    await tell(stack, "monday", ALLERGY)
    await seen(stack)
    await tell(stack, "tuesday", aside := "Who painted the ceiling at Würzburg?")
    await stack.summariser.profile(stack.store.sessions.require(Scope(TENANT, "ada", "tuesday")).key)
    assert aside not in await seen(stack)
    new = stack.session("new", "ada")
    await new.append(messages=chatter(120))
    await stack.settle()
    key = stack.store.sessions.require(Scope(TENANT, "ada", "new")).key

    def head():
        path = stack.store.log.path(key, stack.store.sessions.by_key(key).head)
        return stack.store.derived.newest_snapshot(key, path).profile.text

    assert aside in head()
    await stack.session("tuesday", "ada").erase(target=pb.ERASE_TARGET_SESSION)
    assert aside not in head()


async def test_the_stored_journal_gives_the_edition_that_replay_does(make_stack, store_url):
    stack, played = make_stack(url=store_url, budget=4000, memory=ON), PlayedUser()
    days = {
        "2031-03-03": [ALLERGY, "Noted.", "I'm in Turin until Friday.", "Enjoy it."],
        "2031-03-20": [HOME, "I'll send the parcel to you on Monday.", "Why do cats purr?", "Nobody knows."],
        "2031-04-02": [MOVE, "You could redirect your post for a year.", "Yes, do that", "Done."],
    }
    for day, texts in days.items():
        said = [
            {"role": role, "content": text, "time": f"{day}T10:00:0{at}Z"}
            for at, (role, text) in enumerate(zip(cycle(["user", "assistant"]), texts))
        ]
        for at in 0, 2:
            await stack.session(day, "ada").append(messages=said[at : at + 2])
            await stack.settle()
        case = ReplayCase.parse(json.dumps({"id": day, "messages": said}))
        Player(stack.memory, tracker(), session=day, user=played).play(case.messages)
    asked = {"role": "user", "content": "Hello.", "time": "2031-05-01T10:00:00Z"}
    await stack.session("new", "ada").say(messages=[asked])
    (question,) = ReplayCase.parse(json.dumps({"id": 0, "messages": [asked]})).messages
    replayed = Player(stack.memory, tracker(), session="new", user=played).ask(question)
    assert [each.content for each in stack.decoder.prompt] == [each.content for each in replayed.messages]
    assert all(words in replayed.messages[0].content for words in ("Friday. (lapsed)", "parcel", "redirect"))


async def test_it_is_off_unless_a_request_asks_for_it(make_stack):
    stack = make_stack(budget=1500)
    await tell(stack, "monday", ALLERGY)
    friday = stack.session("friday", "ada")
    assert ALLERGY in await friday.prompt("Hello.", options=ON)
    await friday.say("Hello.", options=ON)
    assert ALLERGY not in await friday.prompt("Am I allergic to anything?")


async def test_nothing_crosses_users_or_tenants_or_reaches_sessions_without_a_user(make_stack, store_url):
    stack = make_stack(url=store_url, budget=1500, memory=ON)
    await tell(stack, "monday", ALLERGY)
    await tell(stack, "monday", ALLERGY, user_id="")
    for who in {"user_id": "bob"}, {"tenant": "acme"}, {"user_id": ""}:
        assert "hazelnuts" not in await seen(stack, "What am I allergic to?", **who)
    await stack.session("new", "ada").say("What am I allergic to?", options={"this_session_only": True})
    assert len(stack.decoder.prompt) == 1
    assert "hazelnuts" not in text_of(stack.decoder.prompt)
    assert not (await user(stack, tenant="acme").search_user(query="hazelnuts")).hits


async def test_a_change_in_one_session_holds_in_the_next_and_in_the_first(stack):
    await tell(stack, "monday", HOME)
    await stack.session("monday", "ada").age()
    await tell(stack, "tuesday", MOVE)
    assert [item for item in await profile(stack) if "strolled" not in "".join(item)] == [[HOME, MOVE]]
    assert MOVE in (await seen(stack)).partition(HOME)[2]
    assert MOVE in await seen(stack, session_id="monday")
    old = next(hit for hit in (await user(stack).search_user(query="Mill Lane")).hits if hit.text == HOME)
    assert (old.session_id, list(old.revisions)) == ("monday", [MOVE])


async def test_a_value_of_one_project_does_not_revise_that_of_another(stack):
    await tell(stack, "vision", "The batch size is 64.", "Change the batch size to 128.")
    await tell(stack, "speech", "The batch size is 16.")
    assert sorted(map(len, await profile(stack, include_values=True))) == [1, 2]
    await stack.session("speech", "ada").set_slot(attribute="batch size", value="8")
    await stack.settle()
    recalled = await seen(stack, "Which batch size did we use?")
    assert all(value in recalled for value in ("is 64", "to 128", "is 16", "batch size: 8"))


async def test_a_task_gets_the_values_of_the_project_that_it_names_and_of_no_other(make_stack):
    stack = make_stack(budget=1500, memory=ON | {"journal_tokens": 0})
    await tell(stack, "gala", "The headcount for the gala dinner is 120.", "Change the headcount to 135.")
    assert "135" in await seen(stack, "Order name badges for the gala dinner.")
    assert "headcount" not in await seen(stack, "Write a limerick about otters.", "other")


async def test_a_day_leads_to_what_another_session_was_told_on_it(make_stack, store_url):
    stack, said = make_stack(url=store_url, budget=1500, memory=ON), "Kayaked round the lighthouse."
    message = pb.Message(role="user", content=said, time=(datetime.now(UTC) - timedelta(3)).isoformat())
    await stack.session("old", "ada").append(messages=[message])
    await stack.session("newer", "ada").append(messages=chatter(60))
    await stack.settle()
    assert said in await seen(stack, "What was I up to 3 days ago?")


async def test_a_new_session_can_ask_how_an_old_one_began(stack):
    opening = pb.Message(role="user", content="Why do cats knead blankets?")
    await stack.session("old", "ada").append(messages=[opening, *chatter(60)])
    await stack.settle()
    assert opening.content in await seen(stack, "What was my first question?")


async def test_two_sessions_at_once_on_two_replicas_lose_nothing(make_stack, store_url, monkeypatch):
    stack = make_stack(url=store_url, budget=1500, memory=ON)
    one, other = stack.session("one", "ada"), stack.session("other", "ada", via=stack.replica())
    await asyncio.gather(one.say(ALLERGY), other.say(HOME))
    await stack.settle()
    keys = [stack.store.sessions.require(Scope(TENANT, "ada", name)).key for name in ("one", "other")]
    for name in "one", "other", "one", "other":
        scope = Scope(TENANT, "ada", name)
        stack.store.profiles.set_private(scope, not stack.store.sessions.require(scope).private)
    join = profiler.join

    def overtaken(*given):
        monkeypatch.undo()
        profiler.update_profile(stack.store, keys[1], stack.memory.concepts)
        return join(*given)

    monkeypatch.setattr(profiler, "join", overtaken)
    with pytest.raises(ConflictError):
        profiler.update_profile(stack.store, keys[0], stack.memory.concepts)
    assert sorted(await profile(stack)) == [[ALLERGY], [HOME]]


async def test_a_private_session_neither_gives_nor_takes(stack):
    await tell(stack, "monday", ALLERGY)
    await tell(stack, "diary", HOME)
    assert HOME in await seen(stack)
    await stack.session("diary", "ada").set_private(private=True)
    assert "Mill Lane" not in await seen(stack, "What is my address?")
    assert "hazelnuts" not in await seen(stack, "What am I allergic to?", "diary")
    await stack.session("diary", "ada").set_private(private=False)
    assert [HOME] in await profile(stack)


async def test_an_edit_and_a_return_to_the_old_branch_change_the_profile(stack):
    (said,) = await tell(stack, "monday", ALLERGY)
    monday = stack.session("monday", "ada")
    await monday.say("Good morning.", parent_id="")
    assert await profile(stack) == []
    assert "hazelnuts" not in await seen(stack, "What am I allergic to?")
    await monday.move_head(message_id=said)
    assert await profile(stack) == [[ALLERGY]]


@pytest.mark.parametrize("target", ["message", "session", "user"])
@pytest.mark.parametrize("text", [ALLERGY, "Someone sketched a heron among the hazelnuts."])
async def test_erasure_reaches_the_profile_and_every_snapshot_and_kv(stack, target, text):
    (said,) = await tell(stack, "monday", text)
    assert text in await seen(stack, "What did I say about the heron, or my allergies?")
    key = stack.decoder.generations[-1].context.session
    named = {"message": {"message_id": said}, "session": {}, "user": {"session_id": ""}}[target]
    await stack.session("monday", "ada").erase(target=f"ERASE_TARGET_{target.upper()}", **named)
    assert key in stack.decoder.dropped
    assert b"hazelnuts" not in b"".join(
        file.read_bytes() for file in stack.settings.data.glob("longtalk.db*")
    )
    assert "hazelnuts" not in await seen(stack, "And the heron?", "new" if target != "user" else "later")


async def test_a_turn_that_read_text_just_before_its_erasure_builds_its_prompt_again(stack, monkeypatch):
    (said,) = await tell(stack, "monday", ALLERGY)
    borrow = stack.store.erase.borrow

    def too_late(*given):
        erase_event(stack.store, stack.store.sessions.require(Scope(TENANT, "ada", "monday")), said, iter)
        borrow(*given)

    monkeypatch.setattr(stack.store.erase, "borrow", too_late)
    assert "hazelnuts" not in await seen(stack)


async def test_an_item_is_added_corrected_and_forgotten(make_stack, store_url):
    stack = make_stack(url=store_url, budget=1500, memory=ON)
    ada = user(stack)
    item_id = (await ada.remember(text="Shoe size 41. Wide fit.", request_id="r1")).item_id
    assert (await ada.remember(text="Shoe size 41. Wide fit.", request_id="r1")).item_id == item_id
    assert "- Shoe size 41. Wide fit." in await seen(stack)
    await ada.remember(text="Shoe size 42.", item_id=item_id)
    prompt = await seen(stack)
    assert ("42" in prompt, "41" in prompt) == (True, False)
    assert await profile(stack) == [["Shoe size 41. Wide fit.", "Shoe size 42."]]
    await ada.forget(item_id=item_id)
    assert "size 4" not in await seen(stack, "What shoe size do I take?") + str(
        await ada.search_user(query="42")
    )
    assert await profile(stack) == []
    assert len((await ada.list_events(notes=True)).events) == 2
    assert [each.session_id for each in (await ada.list_sessions()).sessions] == ["new"]


async def test_an_erased_user_is_unknown_and_can_be_told_things_again(stack):
    ada = user(stack)
    await ada.remember(text=ALLERGY)
    await ada.erase(target=pb.ERASE_TARGET_USER)
    assert not (await stack.service.list_users(TENANT, pb.ListUsersRequest())).users
    await ada.remember(text=HOME)
    assert await profile(stack) == [[HOME]]


@pytest.mark.parametrize("by", ["caller", "user"])
async def test_what_is_forgotten_leaves_even_the_session_that_told_it(stack, by):
    await tell(stack, "monday", "My locker code is 7731.", ALLERGY)
    if by == "user":
        await tell(stack, "tuesday", "Please forget my locker code.")
    else:
        await user(stack).forget(item_id=(await user(stack).search_user(query="locker code")).hits[0].item_id)
    for session_id in "new", "monday":
        prompt = await seen(stack, "What is my locker code?", session_id)
        assert ("7731" in prompt, ALLERGY in prompt) == (False, True)
    await tell(stack, "friday", "My locker code is 7731.")
    assert "7731" in await seen(stack, "What is my locker code?", "saturday")


async def test_keywords_reach_the_whole_log(make_stack, store_url):
    stack = make_stack(url=store_url, memory=SMALL_CAP)
    code = pb.Message(role="assistant", content="```python\nretry_backoff_ceiling = 40\n```")
    await (session := stack.session()).append(
        messages=[pb.Message(role="user", content=KEY), code, *chatter(60)]
    )
    await stack.session("a stranger's").append(
        messages=[pb.Message(role="user", content="retry_backoff_ceiling")]
    )
    await stack.settle()
    hits = (await session.search(query="retry_backoff_ceiling", keywords_only=True)).hits
    assert (hits[0].text, {hit.session_id for hit in hits}) == (code.content, {"main"})


async def test_users_are_listed_in_pages(stack):
    for name in "ada", "bob", "", "陈":
        await tell(stack, "main", "Hello.", user_id=name)
    first = await stack.service.list_users(TENANT, pb.ListUsersRequest(page_size=2))
    rest = await stack.service.list_users(TENANT, pb.ListUsersRequest(page_token=first.next_page_token))
    assert [(each.user_id, each.session_count) for each in (*first.users, *rest.users)] == [
        ("ada", 1),
        ("bob", 1),
        ("陈", 1),
    ]


async def test_bad_input_is_named(stack):
    await tell(stack, "monday", ALLERGY)
    with pytest.raises(InvalidError, match="user_id is required"):
        await user(stack, "").remember(text="Tall.")
    with pytest.raises(NotFoundError, match="no user 'bob'"):
        await user(stack, "bob").get_profile()
    with pytest.raises(TooLargeError, match="limit is 2,000"):
        await user(stack).remember(text="x" * 2001)
    with pytest.raises(NotFoundError, match="no item 'nope'"):
        await user(stack).forget(item_id="nope")
    with pytest.raises(InvalidError, match="needs a user_id"):
        await stack.session().say("Hello.", options=ON)
