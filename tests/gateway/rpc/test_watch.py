import asyncio
import threading
import time
from contextlib import aclosing
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from sqlalchemy import delete, update

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.errors import (
    ConflictError,
    ExpiredError,
    InvalidError,
    OverloadedError,
    UnauthenticatedError,
    UnavailableError,
)
from longtalk_server.gateway.retention import expire
from longtalk_server.gateway.rpc import access, limits, watching
from longtalk_server.store import erasure
from longtalk_server.store.schema import digests, readings, sessions
from longtalk_server.store.sessions import Scope
from longtalk_server.store.watching.feed import Change, ErasureChange, announce
from stack import SMALL_CAP, TENANT, stored_bytes

SCHEMA = {"slots": [{"name": "email", "type": "email"}, {"name": "phone", "type": "phone"}]}
RULE = "Never ring the doorbell, because the baby is asleep."


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(watching, "POLL_S", 0)
    monkeypatch.setattr(watching, "PROGRESS_S", 0)


@pytest.fixture
def stack(make_stack):
    return make_stack(memory=SCHEMA)


async def watched(stack, tenant=TENANT, **fields):
    """All that a watcher is sent, once background work is done."""
    await stack.settle()
    last, changes = f"-{stack.store.changes.bounds(tenant).newest}", []
    async with aclosing(stack.replica().watch(tenant, pb.WatchRequest(**fields))) as stream:
        async for response in stream:
            if response.progress.cursor.endswith(last):
                break
            changes += [response.change] if response.HasField("change") else []
    return changes


def values(changes):
    return [(c.slot.attribute, c.slot.current.value) for c in changes if c.HasField("slot")]


def copy_of(changes):
    """What a CRM holds of one session after those changes."""
    held = {}
    for change in changes:
        if change.WhichOneof("change") in ("slot", "constraint"):
            told = getattr(change, change.WhichOneof("change"))
            held[told.id] = told
    return sorted((each.attribute, each.current.value) for each in held.values() if each.HasField("current"))


async def memory_of(session):
    held = await session.get_memory()
    facts = (each.current for each in (*held.slots, *held.constraints))
    return sorted((fact.attribute, fact.value) for fact in facts if fact.kind in ("slot", "constraint"))


def email(name):
    return f"My email is {name}@example.org."


async def test_every_value_comes_once_in_order_and_from_any_cursor(make_stack, store_url):
    stack = make_stack(url=store_url, memory=SCHEMA)
    session = stack.session("shop", "ada")
    asked = (await session.say(email("one")))[0].started.parent_id
    for text in email("one"), "Thanks, that is all.", email("two"), RULE:
        await session.say(text)
    await stack.settle()
    for value in "A-1", "A-2", None:
        await session.set_slot(attribute="ticket", value=value)
    changes = await watched(stack)
    assert values(changes) == [
        ("email", "one@example.org"),
        ("email", "two@example.org"),
        *(("ticket", value) for value in ("A-1", "A-2", "")),
    ]
    first = changes[0]
    assert (first.user_id, first.session_id, first.slot.id) == ("ada", "shop", "email")
    assert first.slot.current.message_ids == [asked]
    assert "doorbell" in changes[2].constraint.current.value
    assert copy_of(changes) == await memory_of(session)
    assert await watched(stack, cursor=changes[1].cursor) == changes[2:]
    assert await watched(stack, from_now=True) == []


async def test_a_request_and_a_tools_confirmation_are_changes(stack):
    session, call = (
        stack.session(),
        pb.ToolCall(id="1", name="save", arguments='{"email": "one@example.org"}'),
    )
    await session.say(email("one"))
    saved = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "{}"},
    ]
    call_id, _ = (await session.append(messages=saved)).message_ids
    await session.say(email("two"))
    told = [change.slot for change in await watched(stack)]
    assert [(each.current.source, each.current.value, each.requested.value) for each in told] == [
        ("talk", "one@example.org", ""),
        ("tool", "one@example.org", ""),
        ("tool", "one@example.org", "two@example.org"),
    ]
    await session.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=call_id)
    assert {change.slot.current.source for change in await watched(stack)} == {"talk", ""}


async def test_a_turn_publishes_by_itself_and_leaves_no_job(stack):
    async with aclosing(stack.service.watch(TENANT, pb.WatchRequest())) as stream:
        await stack.session().say(email("one"))
        change = await anext(each.change async for each in stream if each.HasField("change"))
    assert (values([change]), "publish" in stack.store.jobs.backlog()) == (
        [("email", "one@example.org")],
        False,
    )


async def test_what_a_dead_coordinator_never_published_is_published_by_another(stack):
    for name in "one", "two":
        said = [pb.Message(role="user", content=email(name)), pb.Message(role="assistant", content="Noted.")]
        with stack.coordinators[0].pool.use(Scope(TENANT, "", "main")) as live:
            live.upkeep.wake = lambda: None
            await stack.session().append(messages=said)
    stack.coordinators.clear()
    stack.replica()
    await stack.indexer.index(stack.store.sessions.require(Scope(TENANT, "", "main")).key)
    assert values(await watched(stack)) == [("email", "one@example.org"), ("email", "two@example.org")]


async def test_set_slot_needs_no_coordinator_to_be_told(stack, monkeypatch):
    monkeypatch.setattr(stack.service.coordinator, "publish", AsyncMock(side_effect=UnavailableError))
    for value in "123":
        await stack.session().set_slot(attribute="floor", value=value)
    assert values(await watched(stack)) == [("floor", value) for value in "123"]


async def test_an_edit_and_a_move_of_the_head_are_changes(stack):
    session = stack.session()
    first = (await session.say(email("one")))[-1].finished.message_id
    await stack.settle()
    for text in email("two"), "Hello there!":
        await session.say(text, parent_id="")
        await stack.settle()
    await session.move_head(message_id=first)
    changes = await watched(stack)
    assert [value for _, value in values(changes)] == [
        "one@example.org",
        "two@example.org",
        "",
        "one@example.org",
    ]
    assert (changes[2].slot.attribute, changes[2].slot.HasField("current")) == ("email", False)


async def test_an_erased_message_leaves_the_changes_and_the_earlier_value_is_told_again(
    make_stack, store_url
):
    stack = make_stack(url=store_url, memory=SCHEMA)
    session = stack.session("shop", "ada")
    await session.say(email("one"))
    erased = (await session.say(f"{email('quokka')} {RULE}"))[0].started.parent_id
    await session.say("My phone number is 415 555 0134.")
    before = await watched(stack)
    await session.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=erased)
    assert [word for word in (b"quokka", b"doorbell") if word in stored_bytes(stack.store)] == []
    await stack.publish()  # Before the compaction that the erasure has queued.
    since = await watched(stack, cursor=before[-1].cursor)
    assert since[0].erasure == pb.ErasureChange(target=pb.ERASE_TARGET_MESSAGE, message_id=erased)
    expected = [("email", "one@example.org"), ("phone", "415 555 0134")]
    assert copy_of([*before, *since]) == copy_of(await watched(stack)) == expected
    assert values(since) == [("email", "one@example.org")]


async def test_an_erased_slot_event_takes_its_name_along(stack):
    event = await stack.session().set_slot(attribute="wombat", value="quokka")
    (told,) = await watched(stack)
    await stack.session().erase(target=pb.ERASE_TARGET_MESSAGE, message_id=event.event_id)
    _, gone = await watched(stack)
    assert gone.slot == pb.SlotChange(id=told.slot.id)
    assert [word for word in (b"quokka", b"wombat") if word in stored_bytes(stack.store)] == []


async def test_an_erased_session_or_user_leaves_one_change(stack):
    for name in "a", "b":
        await stack.session(name, "ada").set_slot(attribute="word", value="quokka")
    await stack.settle()
    await stack.session("a", "ada").erase(target=pb.ERASE_TARGET_SESSION)
    slot, session = await watched(stack)
    assert (slot.session_id, session.session_id, session.erasure.target) == (
        "b",
        "a",
        pb.ERASE_TARGET_SESSION,
    )
    for _ in "once", "again":
        await stack.session("", "ada").erase(target=pb.ERASE_TARGET_USER)
        (user,) = await watched(stack)
        assert (user.user_id, user.session_id, user.erasure.target) == ("ada", "", pb.ERASE_TARGET_USER)


async def test_what_an_older_server_erased_is_not_sent(stack, monkeypatch):
    events = [await stack.session(name).set_slot(attribute="word", value=name) for name in "abc"]
    await stack.settle()
    monkeypatch.setattr(erasure, "withdraw_changes", lambda *_: None)
    await stack.session("a").erase(target=pb.ERASE_TARGET_MESSAGE, message_id=events[0].event_id)
    with stack.store._engine.begin() as connection:
        connection.execute(update(sessions).filter_by(session_id="b").values(erased=True))
    stack.coordinators[0].pool.sessions.clear()
    assert values(await watched(stack)) == [("word", "c")]


async def test_a_hide_withdraws_its_text_until_it_is_undone(make_stack, store_url):
    stack = make_stack(url=store_url, memory=SCHEMA)
    session = stack.session("shop", "ada")
    await session.say(email("quokka"))
    before = await watched(stack)
    (hide_id,) = (await session.say("Please forget my email address."))[-1].finished.hide_ids
    hidden = await watched(stack)
    assert hidden[0].hide == pb.HideChange(hide_id=hide_id, kind="forget")
    assert ("quokka" in str(hidden), copy_of([*before, *hidden])) == (False, [])
    await session.unhide(session_id="", hide_id=hide_id)
    undone = await watched(stack, cursor=hidden[-1].cursor)
    assert (undone[0].hide.undone, values(undone)) == (True, [("email", "quokka@example.org")])


async def test_what_is_off_the_record_is_never_told(stack):
    session = stack.session("shop", "ada")
    await session.say(f"This is off the record. {email('quokka')}")
    changes = await watched(stack)
    assert [change.hide.kind for change in changes] == ["off_record"]
    assert await memory_of(session) == [("email", "quokka@example.org")]


async def test_changes_worked_out_before_an_erasure_or_another_replicas_are_refused(stack, monkeypatch):
    monkeypatch.setattr(stack.service.coordinator, "publish", AsyncMock())
    await stack.session().set_slot(attribute="floor", value="1")
    session = stack.store.sessions.require(Scope(TENANT, "", "main"))
    due = stack.store.publications.due(session.key)
    await stack.settle()
    with pytest.raises(ConflictError):
        stack.store.publications.publish(session, due, [], due.published)


async def test_slots_that_wait_to_be_read_again_are_not_told_to_be_gone(stack):
    await stack.session().say(email("one"))
    (told,) = await watched(stack)
    with stack.store._engine.begin() as connection:  # As an upgrade of the reader leaves it.
        connection.execute(update(readings).values(reader=0))
        connection.execute(update(sessions).values(encoder="older"))
    stack.coordinators[0].pool.sessions.clear()
    await stack.session().set_slot(attribute="floor", value="1")
    assert values(await watched(stack, cursor=told.cursor)) == [("floor", "1")]


async def test_nor_are_those_of_the_far_past_that_wait_to_be_digested_again(make_stack):
    stack = make_stack(memory=SCHEMA | SMALL_CAP)
    await stack.session().say(email("one"))
    await stack.session().age(20)
    stack.coordinators[0].pool.sessions[Scope(TENANT, "", "main")].upkeep.wake()
    (told,) = await watched(stack)
    with stack.store._engine.begin() as connection:
        connection.execute(delete(digests))
    stack.coordinators[0].pool.sessions.clear()
    await stack.session().set_slot(attribute="floor", value="1")
    assert values(await watched(stack, cursor=told.cursor)) == [("floor", "1")]


def test_a_later_writer_cannot_commit_a_higher_number_first(make_stack, postgres_url):
    store = make_stack(url=postgres_url, database={"connections": 4}).store

    def write(connection, name):
        announce(connection, TENANT, [Change("", name, erasure=ErasureChange("session"))], name)

    def overtake():
        with store._engine.begin() as connection:
            write(connection, "fast")

    store.changes.bounds(TENANT)
    with store._engine.begin() as slow:
        write(slow, "slow")
        (fast := threading.Thread(target=overtake)).start()
        fast.join(0.3)
        assert (store.changes.bounds(TENANT).newest, store.changes.between(TENANT, 0, 9)) == (0, [])
    fast.join()
    assert [each.change.session_id for each in store.changes.between(TENANT, 0, 9)] == ["slow", "fast"]


async def test_a_tenant_sees_only_its_own_and_bad_cursors_are_named(stack):
    for tenant in "acme", "other":
        await stack.session(tenant=tenant).set_slot(attribute="owner", value=tenant)
    (own,), (others,) = await watched(stack, "acme"), await watched(stack, "other")
    assert values([own, others]) == [("owner", "acme"), ("owner", "other")]
    for fields, error, cause in (
        ({"cursor": others.cursor}, InvalidError, "another tenant"),
        ({"cursor": "yesterday"}, InvalidError, "malformed"),
        ({"cursor": own.cursor, "from_now": True}, InvalidError, "not both"),
        ({"cursor": f"{own.cursor}0"}, ExpiredError, "ahead of the store"),
    ):
        with pytest.raises(error, match=cause):
            await watched(stack, "acme", **fields)


async def test_a_cursor_expires_only_with_a_change_that_it_has_not_passed(make_stack, store_url, monkeypatch):
    stack = make_stack(url=store_url)
    for value in "12":
        await stack.session().set_slot(attribute="floor", value=value)
    first, last = await watched(stack)
    await expire(stack.service)
    assert await watched(stack) == [first, last]
    later = SimpleNamespace(time=lambda: time.time() + 8 * 86_400)
    monkeypatch.setattr("longtalk_server.gateway.retention.time", later)
    await expire(stack.service)
    with pytest.raises(ExpiredError, match="watch_days"):
        await watched(stack, cursor=first.cursor)
    await stack.session().set_slot(attribute="floor", value="3")
    assert (
        values(await watched(stack)) == values(await watched(stack, cursor=last.cursor)) == [("floor", "3")]
    )


async def test_a_stream_ends_when_its_key_is_revoked_or_the_gateway_stops(stack, monkeypatch):
    monkeypatch.setattr(access, "REFRESH_S", -1)
    monkeypatch.setattr(limits, "MAX_WATCHES", 1)
    headers = {"authorization": f"Bearer {stack.store.keys.create('acme')}"}
    keyed, other = (stack.service.watch(t, pb.WatchRequest(), h) for t, h in (("acme", headers), ("b", None)))
    await asyncio.gather(anext(keyed), anext(other))
    with pytest.raises(OverloadedError, match="1 watches"):
        await anext(stack.service.watch("acme", pb.WatchRequest()))
    stack.store.keys.revoke(stack.store.keys.all()[0].id)
    with pytest.raises(UnauthenticatedError):
        await anext(keyed)
    stack.service.is_stopping = lambda: True
    with pytest.raises(UnavailableError, match="stopping"):
        await anext(other)
