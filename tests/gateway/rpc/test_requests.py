import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.errors import InvalidError, NotFoundError
from longtalk_server.gateway.rpc import inbound
from longtalk_server.settings import Settings
from stack import chatter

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


async def test_extra_cannot_rewrite_a_message(stack):
    for extra in '{"content": "More"}', '{"reasoning": "More"}', "[]", "{":
        with pytest.raises(InvalidError, match="extra"):
            await stack.session().append(messages=[pb.Message(role="assistant", content="Hi", extra=extra)])
