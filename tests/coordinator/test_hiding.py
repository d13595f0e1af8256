"""Hides through the whole server, with the real reader, on SQLite and PostgreSQL."""

import asyncio
import re
from datetime import UTC, datetime, timedelta, timezone

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.coordinator import Ask
from longtalk_server.coordinator.stateless import stateless_prompt
from longtalk_server.domain.chat import ToolCall
from longtalk_server.errors import InvalidError, NotFoundError, ReusedIdError
from longtalk_server.gateway.rpc import hides as hide_calls
from longtalk_server.gateway.rpc import inbound
from longtalk_server.store.sessions import Scope
from stack import TENANT, Caller, chatter, stored_bytes, text_of

MIGRAINE, NUTS = "I suffer from migraines.", "My nephew is allergic to cashews."
FORGET = "Please forget that I suffer from migraines."


@pytest.fixture
def stack(make_stack):
    return make_stack(budget=1500, memory={"across_sessions": True})


@pytest.fixture
def on_both(make_stack, store_url):
    return make_stack(url=store_url, budget=1500, memory={"across_sessions": True})


def ada(stack):
    return Caller(stack.service, TENANT, {"user_id": "ada"})


async def tell(stack, session_id, text, reply="Noted.", user_id="ada"):
    """Returns the turn's events."""
    stack.decoder.words = [reply]
    events = await stack.session(session_id, user_id).say(text)
    await stack.settle()
    stack.decoder.words = ["Noted."]
    return events


async def seen(stack, session_id="new", text="What do you know about my health?", user_id="ada"):
    return await stack.session(session_id, user_id).prompt(text)


async def items(stack):
    return {item.text: item.id for item in (await ada(stack).get_profile()).items}


async def hidden(caller):
    return [
        sorted(span.text for span in hide.spans if span.text) for hide in (await caller.list_hides()).hides
    ]


def user(text, **fields):
    return pb.Message(role="user", content=text, **fields)


def assistant(text, **fields):
    return pb.Message(role="assistant", content=text, **fields)


async def test_a_request_is_resolved_before_its_own_prompt_and_can_be_listed_and_undone(on_both):
    stack = on_both
    await tell(stack, "monday", MIGRAINE, "Migraines are miserable. Rest well.")
    await tell(stack, "friday", NUTS)
    finished = (await tell(stack, "friday", FORGET, "No more about migraines."))[-1].finished
    assert "igraine" not in text_of(stack.decoder.prompt)
    (hide,) = (await ada(stack).list_hides()).hides
    assert (list(finished.hide_ids), hide.kind, hide.request_session_id) == ([hide.id], "forget", "friday")
    assert await hidden(ada(stack)) == [
        [MIGRAINE, "Migraines are miserable.", "No more about migraines.", "suffer from migraines"]
    ]
    for session_id in "new", "monday", "friday":
        prompt = await seen(stack, session_id)
        assert ("igraine" in prompt, NUTS in prompt) == (False, True)
    assert "igraine" not in str(await ada(stack).search_user(query="migraines"))
    assert (await stack.session("monday", "ada").log())[0] == ("user", MIGRAINE)

    await ada(stack).unhide(hide_id=hide.id)
    await stack.settle()
    assert list(await items(stack)) in ([MIGRAINE, NUTS], [NUTS, MIGRAINE])
    assert (await ada(stack).search_user(query="migraines")).hits[0].session_id in ("monday", "friday")
    assert (await ada(stack).list_hides()).hides[0].undo_time
    assert "forget" not in await seen(stack, text="Hello.")


async def test_a_hide_outlives_its_request_a_source_and_a_private_spell(on_both):
    stack = on_both
    first = (await tell(stack, "monday", MIGRAINE))[0].started.parent_id
    await tell(stack, "tuesday", MIGRAINE)
    await tell(stack, "friday", FORGET)
    await stack.session("monday", "ada").erase(target=pb.ERASE_TARGET_MESSAGE, message_id=first)
    await stack.session("friday", "ada").erase(target=pb.ERASE_TARGET_SESSION)
    for private in True, False:
        await stack.session("tuesday", "ada").set_private(private=private)
        await stack.settle()
        assert "igraine" not in await seen(stack) + await seen(stack, "tuesday")
    assert (await hidden(ada(stack)), await items(stack)) == ([[MIGRAINE]], {})


async def test_a_session_without_a_user_has_hides_of_its_own(stack):
    for session_id in "one", "other":
        await tell(stack, session_id, MIGRAINE, user_id="")
    await tell(stack, "one", FORGET, user_id="")
    assert [MIGRAINE in await seen(stack, each, user_id="") for each in ("one", "other")] == [False, True]
    assert [len(await hidden(stack.session(each))) for each in ("one", "other")] == [1, 0]


async def test_forgetting_an_item_takes_that_item_and_its_pin_and_offers_what_is_like_it(stack):
    alike, hers = "I have epilepsy, so keep strobe lights out of any plans.", "My mum has epilepsy."
    for session_id, text in enumerate(["I have epilepsy.", hers, alike]):
        await tell(stack, str(session_id), text)
    await stack.session("0", "ada").pin(text="I have epilepsy.")
    known = await items(stack)
    answer = await ada(stack).forget(item_id=known["I have epilepsy."], request_id="r1")
    left = set(await items(stack))
    assert hers in left
    assert [each.text for each in answer.similar] == sorted(left - {hers})
    assert "I have epilepsy." not in await seen(stack, "0")
    assert not (await stack.session("0", "ada").get_memory()).pins
    assert (await ada(stack).forget(item_id=known["I have epilepsy."])).hide_id == answer.hide_id
    with pytest.raises(ReusedIdError):
        await ada(stack).forget(item_id=known[hers], request_id="r1")


async def test_forgetting_an_item_only_offers_what_a_wrong_link_joined_to_it(stack, monkeypatch):
    monkeypatch.setattr("longtalk_server.memory.journal.threads.LINKED", 0.01)  # So that any change joins.
    locker, parcel = "My locker code is zq20x.", "I put the parcel zq24x in the hall."
    for text in locker, parcel:
        await tell(stack, "monday", text)
    (item,) = (await ada(stack).get_profile()).items
    assert [each.text for each in item.history] == [locker, parcel]
    await ada(stack).forget(item_id=item.id)
    await stack.settle()
    assert await hidden(ada(stack)) == [[parcel]]
    await ada(stack).forget(item_id=(await items(stack))[locker])
    assert sorted(await hidden(ada(stack))) == [[parcel], [locker]]


async def test_a_reply_in_flight_is_stored_and_masked_and_its_turn_goes_on(on_both):
    stack = on_both
    await tell(stack, "monday", MIGRAINE)
    item_id = (await items(stack))[MIGRAINE]
    stack.decoder.words = ["You suffer from migraines. ", "Take the train."]
    stack.decoder.gate.clear()
    turn = stack.session("friday", "ada").chat(text="How should I travel?")
    await anext(turn), await anext(turn)
    await ada(stack).forget(item_id=item_id)
    stack.decoder.gate.set()
    assert [each async for each in turn][-1].finished.reason == pb.FINISH_REASON_STOP
    await stack.settle()
    prompt = await seen(stack, "friday")
    assert ("igraine" in prompt, "Take the train." in prompt) == (False, True)


async def test_a_history_that_is_sent_again_stays_masked_and_what_is_told_again_does_not(on_both):
    stack, history = on_both, [user(MIGRAINE), assistant("Migraines hurt."), user("Plan my week.")]
    await stack.session("monday", "ada").append(messages=history)
    await tell(stack, "monday", FORGET)
    await stack.session("fork", "ada").say(messages=history)
    assert "igraine" not in text_of(stack.decoder.prompt)
    ask = Ask(inbound.drafts(history))
    prompt, _ = await stateless_prompt(stack.coordinators[0]._services, Scope(TENANT, "ada", "any"), ask)
    assert text_of(prompt.messages) == "Plan my week."
    await tell(stack, "later", MIGRAINE)
    assert MIGRAINE in await seen(stack)


async def test_a_long_history_without_a_session_heeds_its_own_request_or_says_that_it_could_not(
    stack, monkeypatch
):
    services = stack.coordinators[0]._services
    history = [user(MIGRAINE), assistant("I see."), *chatter(60), user(FORGET), assistant("Done.")]
    ask = Ask(inbound.drafts([*history, user("Do I suffer from anything?")]))
    with monkeypatch.context() as patch:
        patch.setattr(stack.tracker, "read", None)
        assert (await stateless_prompt(services, Scope(TENANT, "", "a"), ask))[1] == ("reader",)
    await stack.tracker.read([(None, m.placed(0, None, datetime.now(UTC))) for m in ask.drafts])
    prompt, degraded = await stateless_prompt(services, Scope(TENANT, "", "b"), ask)
    assert ("igraine" in text_of(prompt.messages), degraded) == (False, ())


async def test_a_request_in_a_history_that_is_sent_again_takes_nothing_told_since(stack):
    history = [
        user(MIGRAINE),
        assistant("I see."),
        user("Forget everything you know about me."),
        assistant("Done."),
    ]
    await stack.session("monday", "ada").append(messages=history)
    await stack.settle()
    await tell(stack, "tuesday", NUTS)
    unseen = [
        user("I row."),
        assistant("Good."),
        user("Erase all that you know about me."),
        assistant("Done."),
    ]
    for name, old in ("fork", history), ("transcript", unseen):
        await stack.session(name, "ada").say(messages=[*old, user("Hello.")])
        await stack.settle()
    assert (list(await items(stack)), len(await hidden(ada(stack)))) == ([NUTS], 2)


async def test_an_open_task_keeps_its_steps_until_it_is_over_and_its_last_reply_is_masked(on_both):
    stack, call = on_both, ToolCall("c1", "save", '{"phone": "2025550188"}')
    session, stack.decoder.words = stack.session("desk", "ada"), [call]
    await session.say("My phone number is 2025550188.")
    stack.decoder.words = [ToolCall("c2", "wait", "{}")]
    await session.say(
        messages=[pb.Message(role="tool", tool_call_id="c1"), user("Please forget my phone number.")]
    )
    await stack.settle()
    assert stack.decoder.prompt[1].tool_calls == (call,)
    assert "0188" not in await seen(stack, text="Which phone did you save?")
    stack.decoder.words = ["I have dropped 202 555 0188."]
    await session.say(messages=[pb.Message(role="tool", tool_call_id="c2", content="ok")])
    await stack.settle()
    assert not re.search(r"555 ?0188", str(await session.build_context(text="Which phone did you save?")))


async def test_talk_off_the_record_goes_on_when_a_client_sends_only_its_newest_messages(stack):
    session = stack.session("monday", "ada")
    history = [
        user("From now on, everything is off the record."),
        assistant("OK."),
        user("Hi."),
        assistant("Hi."),
    ]
    await session.append(messages=history)
    await stack.settle()
    await session.say(messages=[*history[2:], user(MIGRAINE)], parent_id="")
    await stack.settle()
    assert await items(stack) == {}


async def test_a_request_behind_an_unread_import_does_not_wait_for_it(stack):
    session = stack.session("main", "ada")
    drafts = inbound.drafts([user(MIGRAINE), *chatter(20)])
    stack.store.requests.append(
        inbound.repeatable(TENANT, pb.AppendRequest(session_id="main", user_id="ada")), drafts, None
    )
    assert (await session.say(FORGET))[-1].finished.hide_ids
    assert "igraine" not in text_of(stack.decoder.prompt)


async def test_with_the_reader_away_a_turn_says_so_and_the_request_is_resolved_later(stack, monkeypatch):
    await tell(stack, "monday", MIGRAINE)
    with monkeypatch.context() as patch:
        patch.setattr(stack.tracker, "read", None)
        assert "reader" in (await stack.session("monday", "ada").say(FORGET))[-1].finished.degraded
    await stack.settle()
    assert "igraine" not in await seen(stack, "monday")


async def test_a_fact_told_far_east_of_utc_is_hidden_an_hour_later(stack):
    told = datetime(2026, 3, 2, 2, tzinfo=timezone(timedelta(hours=8)))
    await stack.session("night", "ada").append(messages=[user(MIGRAINE, time=told.isoformat())])
    await stack.settle()
    assert "2026-03-02" in await seen(stack)
    await stack.session("later", "ada").append(
        messages=[user(FORGET, time=(told + timedelta(hours=1)).isoformat())]
    )
    await stack.settle()
    assert MIGRAINE not in await seen(stack, text="Do I get migraines?")


@pytest.mark.parametrize("request_", ["hmm no, undo that please", "get rid of that", "这个删了吧"])
async def test_a_request_about_the_work_hides_nothing(stack, request_):
    session = stack.session("work", "ada")
    stack.decoder.words = [ToolCall("c1", "run", '{"command": "mv notes.md docs/"}')]
    await session.say("move notes.md into docs")
    stack.decoder.words = ["Moved."]
    await session.say(messages=[pb.Message(role="tool", tool_call_id="c1", content="moved 1 file")])
    await tell(stack, "work", request_)
    assert await hidden(ada(stack)) == []


async def test_going_private_takes_back_what_others_recalled_and_spares_the_rest(on_both):
    stack = on_both
    await tell(stack, "diary", "Someone sketched a heron at the boathouse.")
    await tell(stack, "asker", "Where did someone sketch a heron?", "It was somewhere by the water. " * 9)
    assert "boathouse" in await seen(stack, "asker", "Thanks.")
    apart = stack.session("apart", "ada")
    await apart.age(80)
    version = (await apart.say("Hello.", options={"this_session_only": True}))[-1].finished.snapshot_version
    await stack.session("diary", "ada").set_private(private=True)
    assert "boathouse" not in await seen(stack, "asker", "Thanks.")
    assert (await apart.explain()).snapshot_version == version > 0


async def test_what_is_off_the_record_is_a_hide_that_only_other_sessions_feel(on_both):
    stack = on_both
    await tell(stack, "monday", "Off the record, I'm interviewing at Halvard.", "Good luck at Halvard.")
    await tell(stack, "monday", NUTS)
    question = "Where am I interviewing?"
    assert ["Halvard" in await seen(stack, each, question) for each in ("monday", "new")] == [True, False]
    assert list(await items(stack)) == [NUTS]
    (hide,) = (await ada(stack).list_hides()).hides
    await ada(stack).unhide(hide_id=hide.id)
    await stack.settle()
    assert (hide.kind, "Halvard" in await seen(stack, text=question)) == ("off_record", True)


async def test_fiction_and_secrets_stay_out_of_other_sessions_until_they_are_asked_for(on_both):
    stack = on_both
    await stack.session("tale", "ada").append(messages=[user("I have a wooden leg.", fiction=True)])
    await stack.session("tale", "ada").append(
        messages=[user("I have a glass eye."), user(NUTS, fiction=False)]
    )
    await tell(stack, "bank", "My debit card PIN is 7204.", "Got it, 7204. Banks close early today.")
    prompt = await seen(stack, text="Did you say that banks close early?")
    assert ("Banks close early" in prompt, "7204" in prompt) == (True, False)
    known = {item.text: item.secret for item in (await ada(stack).get_profile()).items}
    assert known == {"My debit card PIN is 7204.": True, NUTS: False}
    prompt = await seen(stack, text="Write me a limerick.")
    assert not any(word in prompt for word in ("7204", "leg", "eye"))
    assert "7204" in await seen(stack, text="What is my PIN?")
    assert "in a role-play: I have a wooden leg." in await seen(stack, text="Who had a wooden leg?")
    assert (await ada(stack).search_user(query="wooden leg")).hits[0].fiction


async def test_hides_are_listed_in_pages_and_restored_all_or_none(stack, monkeypatch):
    monkeypatch.setattr(hide_calls, "PAGE_SPANS", 2)
    await tell(stack, "monday", MIGRAINE, "Migraines hurt.")
    await tell(stack, "monday", FORGET)
    first = await ada(stack).list_hides()
    rest = await ada(stack).list_hides(page_token=first.next_page_token)
    assert ([len(each.hides[0].spans) for each in (first, rest)], rest.next_page_token) == ([2, 1], "")

    await ada(stack).unhide(hide_id=first.hides[0].id)
    whole = [
        pb.Hide(id="0" * 32, kind="forget", create_time="2026-05-01T10:00:00Z", spans=page.hides[0].spans)
        for page in (first, rest)
    ]
    damaged = pb.Hide(
        id="1" * 32,
        kind="forget",
        create_time="2026-05-01T10:00:00Z",
        spans=[{"session_id": "monday", "event_id": "nope"}],
    )
    with pytest.raises(NotFoundError, match="nope"):
        await ada(stack).restore_hides(hides=[*whole, damaged])
    assert MIGRAINE in await seen(stack, "monday")
    await ada(stack).restore_hides(hides=whole)
    assert "igraine" not in await seen(stack, "monday")


async def test_a_restored_hide_gives_back_what_the_one_that_it_replaces_covered(on_both):
    stack = on_both
    await tell(stack, "monday", MIGRAINE)
    await tell(stack, "friday", FORGET)
    (hide,) = (await ada(stack).list_hides()).hides
    hide.create_time = "2026-05-01T10:00:00Z"
    del hide.spans[:]
    await ada(stack).restore_hides(hides=[hide])
    await stack.settle()
    assert MIGRAINE in [hit.text for hit in (await ada(stack).search_user(query="migraines")).hits]


async def test_bad_input_is_named_and_changes_nothing(stack):
    await tell(stack, "monday", MIGRAINE)
    epoch = stack.store.sessions.require(Scope(TENANT, "ada", "monday")).epoch
    hide = {"id": "0" * 32, "kind": "forget", "create_time": "2026-05-01T10:00:00Z"}
    for call, error, cause in [
        (ada(stack).unhide(hide_id="nope"), NotFoundError, "no hide 'nope'"),
        (ada(stack).list_hides(user_id="bob"), NotFoundError, "no user 'bob'"),
        (ada(stack).list_hides(session_id="monday"), InvalidError, "not both"),
        (ada(stack).list_hides(page_token="x"), InvalidError, "page_token"),
        (ada(stack).restore_hides(hides=[hide | {"kind": "blur"}]), InvalidError, "kinds"),
        (ada(stack).restore_hides(hides=[hide | {"create_time": "2026-02-30"}]), InvalidError, "create_time"),
    ]:
        with pytest.raises(error, match=cause):
            await call
    assert stack.store.sessions.require(Scope(TENANT, "ada", "monday")).epoch == epoch


async def test_a_user_is_erased_at_once_with_a_true_receipt_while_they_chat(on_both):
    stack = on_both
    for number in range(12):
        await tell(stack, str(number), MIGRAINE if number else NUTS)
    await tell(stack, "0", FORGET)
    await ada(stack).remember(text="I row.")
    stack.decoder.gate.clear()
    turn = stack.session("1", "ada").chat(text="And my nephew?")
    await anext(turn), await anext(turn)
    receipt = await ada(stack).erase(target=pb.ERASE_TARGET_USER)
    assert (receipt.sessions, receipt.messages) == (12, 28)
    assert len(set(stack.decoder.dropped)) == 13
    assert not any(word in stored_bytes(stack.store) for word in (b"igraine", b"nephew", b"forget"))


async def test_sessions_that_quoted_each_other_are_erased_and_hidden_in_at_once(make_stack, postgres_url):
    stack = make_stack(url=postgres_url, budget=1500, memory={"across_sessions": True}, database={})
    names = [str(number) for number in range(6)]
    for text in (NUTS, MIGRAINE, "Hello again."):
        for name in names:
            await tell(stack, name, text)
    erasures = (
        stack.session(name, "ada", via=stack.replica()).erase(target=pb.ERASE_TARGET_SESSION)
        for name in names[1:]
    )
    private = stack.session("0", "ada").set_private(private=True)
    *receipts, _ = await asyncio.gather(*erasures, private)
    assert [each.messages for each in receipts] == [6] * 5
