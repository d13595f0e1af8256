import asyncio
import sqlite3
import threading
import time
from contextlib import closing
from unittest.mock import AsyncMock

import pytest
from sqlalchemy import Pool, event

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.coordinator.erasure import receipts
from longtalk_server.domain.vectors import as_stored
from longtalk_server.errors import ConflictError, ErasedError, InvalidError, NotFoundError, UnavailableError
from longtalk_server.gateway import retention
from longtalk_server.memory.policy import MemoryConfig
from longtalk_server.store import erasure, jobs
from longtalk_server.store.sessions import Scope
from stack import chatter, stored_bytes, text_of

SECRET = pb.Message(role="user", content="The codename is marzipan.")


def erase(session, message_id):
    return session.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=message_id)


async def everything(session):
    across = {"across_sessions": bool(session._scope["user_id"])}
    return str(
        [
            await session.prompt("What is the codename?", options=across),
            await session.search(query="codename", **across),
            await session.get_memory(),
            await session.list_events(),
        ]
    )


def on_disk(stack):
    files = (file.read_bytes() for file in stack.settings.data.rglob("*") if file.is_file())
    return b"".join(files) + stored_bytes(stack.store)


async def test_an_erased_message_leaves_every_tier_and_the_disk(stack):
    session, watching = stack.session(), stack.session(via=stack.replica())
    secret, *_ = (await session.append(messages=[SECRET, *chatter(40)])).message_ids
    await session.pin(message_id=secret)
    await session.say("What is the codename?")
    await stack.settle()
    assert "marzipan" in await everything(watching)
    assert b"marzipan" in on_disk(stack)
    assert (await erase(session, secret)).messages == 1
    assert b"marzipan" not in on_disk(stack)
    assert stack.decoder.dropped == [stack.decoder.generations[0].context.session]
    with pytest.raises(NotFoundError):
        await session.explain()
    await stack.settle()
    for caller in session, watching, stack.session(via=stack.replica()):
        assert "marzipan" not in await everything(caller)
    assert (await session.list_messages()).messages[0].status == pb.MESSAGE_STATUS_ERASED


async def test_the_receipt_lists_the_messages_that_echo_it(stack):
    session = stack.session()
    echo = pb.Message(role="assistant", content="Marzipan it is.")
    secret, echo_id, *_ = (await session.append(messages=[SECRET, echo, *chatter(20)])).message_ids
    for _ in "first try", "retry":
        assert (await erase(session, secret)).echoing_message_ids == [echo_id]


async def test_an_index_that_lags_never_returns_it(make_stack, monkeypatch):
    monkeypatch.setattr("longtalk_server.indexer.indexer.FEW_CHUNKS", 0)
    stack = make_stack(memory={"index_chars": 1500})
    session = stack.session()
    secret, *_ = (await session.append(messages=[SECRET, *chatter(60)])).message_ids
    await stack.settle()
    assert "marzipan" in str(await session.search(query="the codename is"))
    await erase(session, secret)  # Milvus keeps its row until the queued job runs.
    assert "marzipan" not in await everything(session)


async def test_a_paused_summariser_cannot_bring_it_back(stack, monkeypatch):
    paused, release, compact = threading.Event(), threading.Event(), MemoryConfig.compact

    def slow(*args):
        paused.set()
        release.wait(30)
        return compact(*args)

    monkeypatch.setattr(MemoryConfig, "compact", slow)
    session = stack.session()
    secret, *_ = (await session.append(messages=[SECRET, *chatter(20)])).message_ids
    await asyncio.to_thread(paused.wait, 30)
    await session.say("The room is now 5B.")
    await erase(session, secret)
    release.set()
    await session.age()
    await stack.settle()
    assert "marzipan" not in await everything(session)
    assert b"marzipan" not in on_disk(stack)
    assert "5B" in await session.prompt("Which room?")


async def test_an_erasure_stops_the_live_turn_and_its_reply_is_not_stored(stack):
    session = stack.session()
    (secret,) = (await session.append(messages=[SECRET])).message_ids
    stack.decoder.words = ["marzipan", "!"]
    stack.decoder.gate.clear()
    stream = session.chat(text="What is the codename?")
    await anext(stream), await anext(stream)
    await erase(session, secret)
    with pytest.raises(ConflictError):
        await anext(stream)
    assert "marzipan" not in await everything(session)


async def test_what_another_session_recalled_goes_too(stack):
    monday, friday = stack.session("monday", "ada"), stack.session("friday", "ada")
    (secret,) = (await monday.append(messages=[SECRET])).message_ids
    await stack.settle()
    await friday.say("What is the codename?", options={"across_sessions": True})
    assert "marzipan" in await friday.prompt("Thanks", options={"across_sessions": True})
    await erase(monday, secret)
    assert "marzipan" not in await everything(friday)
    assert b"marzipan" not in on_disk(stack)


async def test_a_retry_reaches_the_kv_of_a_session_that_only_prepared_with_the_text(stack, monkeypatch):
    monday, friday = stack.session("monday", "ada"), stack.session("friday", "ada")
    (secret,) = (await monday.append(messages=[SECRET])).message_ids
    await friday.say("Hello")
    await stack.settle()
    await friday.prepare(draft="What is the codename?", options={"across_sessions": True})
    warmed = stack.decoder.warmed[-1]
    assert "marzipan" in text_of(warmed.messages)
    with monkeypatch.context() as outage:
        outage.setattr(stack.decoder, "drop", AsyncMock(side_effect=UnavailableError("down")))
        with pytest.raises(UnavailableError):
            await erase(monday, secret)
    assert b"marzipan" not in on_disk(stack)
    await erase(monday, secret)
    assert warmed.session in stack.decoder.dropped


async def test_kv_that_is_warmed_behind_an_erasure_is_dropped_again(stack, monkeypatch):
    session = stack.session()
    (secret,) = (await session.append(messages=[SECRET])).message_ids
    await stack.settle()

    async def overtaken(context, urgent):
        await erase(stack.session(via=stack.replica()), secret)
        stack.decoder.dropped.clear()

    monkeypatch.setattr(stack.decoder, "warm", overtaken)
    await session.prepare()
    assert len(stack.decoder.dropped) == 1


async def test_an_erasure_fails_while_a_reader_keeps_the_text_in_the_journal(stack):
    session = stack.session()
    (secret,) = (await session.append(messages=[SECRET])).message_ids
    await stack.settle()
    event.listen(
        Pool, "checkout", impatient := lambda connection, *_: connection.execute("PRAGMA busy_timeout=300")
    )
    try:
        with closing(sqlite3.connect(stack.settings.data / "longtalk.db")) as backup:
            backup.execute("BEGIN").execute("SELECT * FROM events").fetchall()
            with pytest.raises(UnavailableError, match="journal"):
                await erase(session, secret)
    finally:
        event.remove(Pool, "checkout", impatient)
    await erase(session, secret)
    assert b"marzipan" not in on_disk(stack)


async def test_an_erased_user_has_no_sessions_and_they_refuse_writes(stack):
    for name, user in ("one", "ada"), ("two", "ada"), ("one", "bob"):
        await stack.session(name, user).say("Hello")
    receipt = await stack.session("", "ada").erase(target=pb.ERASE_TARGET_USER)
    assert (receipt.sessions, receipt.messages) == (2, 4)
    with pytest.raises(ErasedError):
        await stack.session("one", "ada").say("Hello")
    with pytest.raises(NotFoundError):
        await stack.session("one", "ada").list_events()
    await stack.settle()
    assert len(await stack.session("one", "bob").log()) == 2


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"target": pb.ERASE_TARGET_MESSAGE},
        {"target": pb.ERASE_TARGET_SESSION, "session_id": ""},
        {"target": pb.ERASE_TARGET_SESSION, "message_id": "m"},
        {"target": pb.ERASE_TARGET_USER, "session_id": ""},
        {"target": pb.ERASE_TARGET_USER, "user_id": "ada"},
    ],
)
async def test_an_empty_or_stray_id_erases_nothing(stack, fields):
    await stack.session().say("Hello")
    with pytest.raises(InvalidError):
        await stack.session().erase(**fields)
    assert len(await stack.session().log()) == 2


async def test_its_vector_leaves_milvus_lites_files_at_the_purge(stack, monkeypatch):
    monkeypatch.setattr(erasure, "PURGE_S", 0)
    session = stack.session("main", "ada")
    kept = pb.Message(role="user", content="The spare key hangs in the shed.")
    secret, _ = (await session.append(messages=[SECRET, kept])).message_ids
    await stack.settle()
    vector = as_stored(stack.tracker.vector(SECRET.content)).tobytes()
    assert any(
        vector in file.read_bytes() for file in stack.settings.data.glob("milvus.db/**/*") if file.is_file()
    )
    await erase(session, secret)
    await stack.settle()
    assert vector not in on_disk(stack)
    await (other := stack.session("other", "ada")).say("Hello")
    assert (await other.search(query="spare key shed", across_sessions=True)).hits[0].text == kept.content


async def test_retention_erases_only_sessions_that_have_lain_unused(make_stack, monkeypatch):
    stack = make_stack(retention_days=30)
    await stack.session("old").say("Hello")
    later = time.time() + 31 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    await stack.session("new").say("Hello")
    await retention.expire(stack.service)
    assert [session.session_id for session in stack.store.sessions.of_user("default", "")] == ["new"]


async def test_retention_spares_a_session_that_is_written_after_it_was_listed(stack):
    listed = time.time()
    await stack.session().say("Hello")
    erased = await stack.coordinators[0].erase(Scope("default", "", "main"), None, unused_since=listed)
    assert (erased.sessions, len(await stack.session().log())) == (0, 2)


async def test_a_pinned_note_a_slot_and_another_branchs_copy_are_listed_and_can_be_erased(
    make_stack, store_url
):
    stack = make_stack(url=store_url)
    session, ada = (
        stack.session("main", "ada"),
        pb.RememberRequest(user_id="ada", text="Gate code 739150286."),
    )
    await session.age(20)
    first = (await session.say("The gate code is 739150286, I think."))[0].started
    above = (await session.list_messages()).messages[-3].id
    edit = (await session.say("I have checked, and the gate opens with 739150286.", parent_id=above))[
        0
    ].started
    await session.unpin(pin_id=(await session.pin(text="Never tell anyone 739150286")).pin_id)
    await session.set_slot(attribute="gate code", value="739150286")
    await stack.service.remember("default", ada)
    await stack.settle()
    receipt = await erase(session, edit.parent_id)
    assert sorted(echo.kind for echo in receipt.echoes) == ["message", "note", "pin", "slot"]
    assert receipt.echoing_message_ids == [first.parent_id]
    for echo in receipt.echoes:
        assert "739150286" in echo.excerpt
        await session.erase(
            target=pb.ERASE_TARGET_MESSAGE,
            session_id=echo.session_id,
            notes=echo.kind == "note",
            message_id=echo.id,
        )
    assert not (await erase(session, edit.parent_id)).echoes
    await stack.settle()
    assert b"739150286" not in stored_bytes(stack.store)
    assert "739150286" not in await session.prompt(
        "What is the gate code?", options={"across_sessions": True}
    )
    assert not any(event.HasField("unpinned") for event in (await session.list_events()).events)


@pytest.mark.parametrize(
    ("secret", "echo", "unrelated"),
    [
        ("By the way, my safe word is quokka.", "You told me it was quokka.", "Is the word for that safe?"),
        (
            "I see Dr Okonkwo about my liver on Fridays.",
            "Shall I write to Okonkwo?",
            "We should see about that.",
        ),
        ("我的银行卡密码是 480213。", "你的密码是 480213，请保管好。", "我今天去了银行。"),
        ("我其实一直在偷偷吃抗抑郁的药。", "你说过你在吃抗抑郁的药。", "我其实一直想去海边。"),
    ],
)
async def test_an_echo_in_another_session_is_listed_and_mere_shared_words_are_not(
    stack, secret, echo, unrelated
):
    monday, friday = stack.session("monday", "ada"), stack.session("friday", "ada")
    await friday.append(messages=[pb.Message(role="user", content=unrelated), *chatter(10)])
    (said,) = (await monday.append(messages=[pb.Message(role="user", content=secret)])).message_ids
    for caller in friday, stack.session("friday", "bob"):
        await caller.append(messages=[pb.Message(role="assistant", content=echo)])
    assert [(each.session_id, each.excerpt) for each in (await erase(monday, said)).echoes] == [
        ("friday", echo)
    ]


async def test_a_receipt_says_how_many_sessions_were_too_much_to_search(stack, monkeypatch):
    monkeypatch.setattr(receipts, "MOST_SEARCHED_CHARS", 1000)
    await stack.session("long", "ada").age()
    (secret,) = (await stack.session("short", "ada").append(messages=[SECRET])).message_ids
    assert (await erase(stack.session("short", "ada"), secret)).unsearched_sessions == 1


async def test_a_sessions_receipt_names_the_sessions_that_recalled_from_it(stack):
    await stack.session("monday", "ada").append(messages=[SECRET])
    await stack.settle()
    await stack.session("friday", "ada").say("What is the codename?", options={"across_sessions": True})
    receipt = await stack.session("monday", "ada").erase(target=pb.ERASE_TARGET_SESSION)
    assert receipt.quoting_session_ids == ["friday"]


async def test_kv_is_dropped_however_long_decode_was_away(make_stack, monkeypatch):
    monkeypatch.setattr(jobs, "GRACE_S", 0)
    monkeypatch.setattr(jobs, "LONGEST_BACKOFF_S", 0)
    stack = make_stack(retention_days=1e-9)
    for name in "one", "two":
        await stack.session(name).say("Hello")
    await stack.settle()
    drop = AsyncMock(side_effect=[*[UnavailableError("down"), OSError()] * 20, None, None])
    monkeypatch.setattr(stack.decoder, "drop", drop)
    await retention.expire(stack.service)
    assert stack.store.jobs.backlog()["scrub"] == 2
    await stack.coordinators[0].scrubber.worker.drain()
    assert (drop.await_count, "scrub" in stack.store.jobs.backlog()) == (42, False)
    assert stack.store.jobs.backlog("set_aside") == {}


async def test_a_user_leaves_the_store_whole_though_decode_is_away(stack, monkeypatch):
    for name in "one", "two", "three":
        await stack.session(name, "ada").append(messages=[SECRET])
    monkeypatch.setattr(stack.decoder, "drop", AsyncMock(side_effect=UnavailableError("down")))
    with pytest.raises(UnavailableError, match="erased from the store"):
        await stack.session("", "ada").erase(target=pb.ERASE_TARGET_USER)
    assert b"marzipan" not in on_disk(stack)
