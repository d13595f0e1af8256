import json
from datetime import datetime

import pytest

from longtalk.errors import InvalidRequestError
from longtalk.transfer.formats import read_conversations
from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.errors import InvalidError, NotFoundError
from longtalk_server.gateway.rpc import inbound
from longtalk_server.offline.replay import ReplayCase
from longtalk_server.settings import Settings
from stack import TENANT, chatter

BAD_CHATS = [
    ({"text": ""}, "is empty"),
    ({"text": " \n"}, "is empty"),
    ({"text": "x" * (5 << 20)}, "bytes"),
    ({"text": "Hi", "session_id": ""}, "session_id is required"),
    ({"text": "Hi", "session_id": "s" * 257}, "limit is 256"),
    ({"text": "Hi", "user_id": "a\0b"}, "control character"),
    ({"text": "Hi", "messages": [{"role": "user", "content": "Hi"}]}, "not both"),
    ({"messages": [{"role": "assistant", "content": "Hi"}]}, "last message"),
    ({"messages": [{"role": "wizard", "content": "Hi"}]}, "roles"),
    ({"messages": [{"role": "user", "content": "Hi", "time": "soon"}]}, "time must look like"),
    ({"text": "Hi", "sampling": {"max_tokens": 0}}, "max_tokens"),
    ({"text": "Hi", "sampling": {"temperature": float("nan")}}, "temperature"),
    ({"text": "Hi", "sampling": {"top_p": 1.5}}, "top_p"),
    ({"text": "Hi", "sampling": {"stop": [""]}}, "stop"),
    ({"text": "Hi", "options": {"system": "rule " * 2000}}, "system prompt"),
    ({"text": "Hi", "options": {"tools": [{"name": "f", "parameters": "[" * 100_000}]}}, "JSON object"),
]


async def test_a_bad_request_names_its_cause_and_stores_nothing(stack):
    for fields, cause in BAD_CHATS:
        with pytest.raises(InvalidError, match=cause):
            await stack.session().say(**fields)
    with pytest.raises(InvalidError, match=r"messages\[2\] is empty"):
        await stack.session().append(messages=[*chatter(1), pb.Message(role="user")])
    assert not stack.store.sessions.of_user("default", "")


async def test_unknown_sessions_and_parents_are_not_found(stack):
    session = stack.session()
    for call in (
        session.list_messages,
        session.list_events,
        session.get_memory,
        session.explain,
        session.cancel,
    ):
        with pytest.raises(NotFoundError, match="no session 'main'"):
            await call()
    with pytest.raises(NotFoundError):
        await session.search(query="anything")
    foreign = (await stack.session("other").say("Hello"))[0].started.parent_id
    await session.say("Hello")
    with pytest.raises(NotFoundError, match="no message"):
        await session.say("Hello", parent_id=foreign)
    assert len(await session.log()) == 2


async def test_pages_cover_everything_once(stack):
    session = stack.session()
    ids = (await session.append(messages=chatter(150))).message_ids
    listed, token = [], ""
    for _ in range(43):
        page = await session.list_messages(page_size=7, page_token=token)
        listed, token = listed + [message.id for message in page.messages], page.next_page_token
    assert (listed, token) == (ids, "")
    with pytest.raises(InvalidError, match="page_token"):
        await session.list_messages(page_token="²")
    await stack.session("zebra").say("Hello")
    first = await stack.service.list_sessions("default", pb.ListSessionsRequest(page_size=1))
    last = await stack.service.list_sessions(
        "default", pb.ListSessionsRequest(page_token=first.next_page_token)
    )
    assert [(s.session_id, s.message_count) for s in [*first.sessions, *last.sessions]] == [
        ("main", 300),
        ("zebra", 2),
    ]


def test_a_request_keeps_the_fingerprint_that_the_first_release_gave_it():
    call = pb.ToolCall(id="c", name="f", arguments="{}")
    messages = [
        pb.Message(role="assistant", tool_calls=[call]),
        pb.Message(role="user", content='"extra":"",'),
    ]
    request, settings = pb.ChatRequest(session_id="s", request_id="r", messages=messages), Settings()
    body = inbound.ask(request, settings), inbound.sampling(request.sampling, settings)
    assert inbound.repeatable("t", request, *body).fingerprint.startswith("239504792637235b")


async def test_a_bad_arriving_span_stores_nothing(stack):
    good, said = {"stand_in_id": "a" * 32, "kind": "forget", "end": 3}, pb.Message(role="user", content="Hi.")
    for bad in {"stand_in_id": "a"}, {"kind": "gone"}, {"index": 1}, {"index": -1}, {"start": 4}:
        with pytest.raises(InvalidError, match=r"hidden\[0\]"):
            await stack.service.append(
                TENANT, pb.AppendRequest(session_id="s", messages=[said], hidden=[good | bad])
            )
    assert not (await stack.service.list_sessions(TENANT, pb.ListSessionsRequest())).sessions


async def test_extra_cannot_rewrite_a_message(stack):
    for extra in '{"content": "More"}', '{"reasoning": "More"}', "[]", "{":
        with pytest.raises(InvalidError, match="extra"):
            await stack.session().append(messages=[pb.Message(role="assistant", content="Hi", extra=extra)])


async def test_sessions_without_a_user_cannot_recall_from_each_other(stack):
    session, across = stack.session(), {"across_sessions": True}
    await session.say("Hello")
    for call in (
        lambda: session.say("Who else was here?", options=across),
        lambda: session.build_context(text="Who else was here?", options=across),
        lambda: session.prepare(draft="Who else", options=across),
        lambda: session.search(query="anyone", **across),
    ):
        with pytest.raises(InvalidError, match="across_sessions needs a user_id"):
            await call()


@pytest.mark.parametrize(
    "time", ["0001-01-01T03:00:00+09:00", "9999-12-31T22:00:00-05:00", "2020-05-05T00:00+23:59:59"]
)
def test_a_time_that_no_calendar_holds_is_refused_on_every_way_in(time, tmp_path):
    fields = {"role": "user", "content": "Hello", "time": time}
    (file := tmp_path / "log.jsonl").write_text(json.dumps(fields))
    for way_in in (
        lambda: inbound.drafts([pb.Message(**fields)]),
        lambda: inbound.openai_draft(fields, "messages[0]", may_be_empty=False),
        lambda: ReplayCase.parse(json.dumps({"id": 1, "messages": [fields]})),
        lambda: ReplayCase.parse(
            json.dumps({"id": 1, "messages": [], "questions": [{"text": "?", "time": time}]})
        ),
        lambda: read_conversations(file),
    ):
        with pytest.raises((InvalidError, InvalidRequestError), match="time: "):
            way_in()


async def test_the_earliest_and_the_latest_time_are_indexed_and_recalled(stack):
    text = "My kiln was fired last year, and is due again in 900 years."
    times = "1000-01-01T00:00:00+23:59", "8999-12-31T23:59:59-23:59"
    session = stack.session("main", "ada")
    await session.append(
        messages=[*(pb.Message(role="user", content=text, time=t) for t in times), *chatter(40)]
    )
    await stack.settle()
    assert not stack.store.jobs.backlog()
    for caller in session, stack.session("next", "ada"):
        assert "900" in await caller.prompt("When was my kiln fired?", options={"across_sessions": True})


async def test_a_tenants_sessions_are_paged_by_their_last_write(make_stack, store_url):
    stack = make_stack(url=store_url)
    for name, user_id, tenant in (
        ("a", "ada", TENANT),
        ("x", "", "rival"),
        ("b", "", TENANT),
        ("c", "bob", TENANT),
    ):
        await stack.session(name, user_id, tenant).pin(text="Hello")
    await stack.session("a", "ada").pin(text="Again")

    async def listed(**fields):
        return await stack.service.list_sessions(
            TENANT, pb.ListSessionsRequest(**{"all_users": True} | fields)
        )

    first = await listed(page_size=2)
    last = await listed(page_size=2, page_token=first.next_page_token)
    b, c, a = (*first.sessions, *last.sessions)
    assert ([each.user_id for each in (b, c, a)], last.next_page_token) == (["", "bob", "ada"], "")
    times = (datetime.fromisoformat(time) for time in (b.update_time, c.create_time))
    between = (earlier := next(times)) + (next(times) - earlier) / 2
    assert (await listed(start_time=between.isoformat())).sessions == [c, a]
    assert (await listed(end_time=between.isoformat())).sessions == [b, a]
    assert (await listed(all_users=False, user_id="bob", start_time=between.isoformat())).sessions == [c]
    for fields, cause in (
        ({"user_id": "ada"}, "not both"),
        ({"page_token": "a"}, "page_token"),
        ({"start_time": "Monday"}, "start_time must look like"),
        ({"start_time": "2024-03-02", "end_time": "2024-03-01"}, "lies before"),
    ):
        with pytest.raises(InvalidError, match=cause):
            await listed(**fields)
