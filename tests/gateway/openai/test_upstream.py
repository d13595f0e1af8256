import openai
import pytest
from fastapi.responses import HTMLResponse, JSONResponse

from longtalk import to_openai
from stack import chatter

HELLO = [{"role": "user", "content": "Hello"}]


def refusal(status, message):
    return JSONResponse({"error": {"message": message}}, status)


async def test_only_what_was_given_is_forwarded(make_site):
    site = make_site(relayed=True, remote={"key": "sk-1", "cache_salt": "pepper"})
    reply = await site.create(HELLO, response_format={"type": "json_object"}, seed=7, extra_body={"top_k": 5})
    (body,) = site.upstream.bodies
    assert (body["response_format"], body["seed"], body["top_k"]) == ({"type": "json_object"}, 7, 5)
    assert not {"max_tokens", "temperature", "tools"} & body.keys()
    assert site.upstream.headers[0]["authorization"] == "Bearer sk-1"
    assert reply.usage.prompt_tokens_details.cached_tokens == 3
    await site.stack.session(tenant="other").say("Hello", sampling={"max_tokens": 9})
    other = site.upstream.bodies[-1]
    assert (other["max_tokens"], other["cache_salt"] != body["cache_salt"]) == (9, True)


async def test_text_and_pieces_of_tool_calls_arrive_whole(relay):
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"x"'}},
        {"index": 1, "id": "b", "function": {"name": "g", "arguments": "{}"}},
        {"index": 0, "function": {"arguments": ": 1}"}},
    ]
    relay.upstream.script = [
        [{"content": "一\u2028二"}, *({"tool_calls": [piece]} for piece in pieces), "tool_calls"]
    ]
    (choice,) = (await relay.create(HELLO)).choices
    calls = [(call.id, call.function.arguments) for call in choice.message.tool_calls]
    assert (choice.message.content, calls, choice.finish_reason) == (
        "一\u2028二",
        [("a", '{"x": 1}'), ("b", "{}")],
        "tool_calls",
    )


@pytest.mark.parametrize(
    ("script", "status", "cause"),
    [
        ([refusal(429, "Slow down")] * 3, 429, "429: Slow down"),
        ([refusal(500, "On fire")] * 3, 503, "500: On fire"),
        ([refusal(400, "Bad grammar")], 400, "Bad grammar"),
        ([refusal(401, "Wrong key sk-1")], 502, "remote.key"),
        ([HTMLResponse("<h1>Welcome</h1>")], 502, "not an event stream"),
        ([[b"data: {garbage\n\n"]], 502, "not a chat completion chunk"),
        ([[{"content": "Half a"}]], 503, "stopped before"),
        ([[None]], 502, "silent"),
    ],
)
async def test_a_failing_upstream_is_named_and_the_session_goes_on(make_site, script, status, cause):
    site = make_site(relayed=True, remote={"timeout_s": 2})
    site.upstream.script = list(script)
    with pytest.raises(openai.APIStatusError, match=cause) as failure:
        await site.create(HELLO)
    assert (failure.value.status_code, len(site.upstream.bodies)) == (status, len(script))
    assert (await site.stack.session().log())[0] == ("user", "Hello")
    await site.stack.session().say("Again")
    assert [message["content"] for message in site.upstream.bodies[-1]["messages"]] == ["Hello", "Again"]


async def test_a_stream_that_breaks_ends_in_an_error_event(relay):
    relay.upstream.script = [refusal(503, "Loading"), [{"content": "Half a"}]]
    stream = await relay.create(HELLO, stream=True)
    with pytest.raises(openai.APIError, match="stopped before"):
        _ = [chunk async for chunk in stream]
    assert len(relay.upstream.bodies) == 2


async def test_an_overflow_shrinks_the_prompt_and_tries_once_more(relay):
    overflow = refusal(400, "This model's maximum context length is 400 tokens.")
    history = [*map(to_openai, chatter(11)), *HELLO]
    relay.upstream.script = [overflow]
    assert (await relay.create(history)).choices[0].message.content == "Noted, thanks."
    first, second = map(relay.upstream.tokens, relay.upstream.bodies)
    assert second < 0.8 * first
    relay.upstream.script = [overflow] * 2
    with pytest.raises(openai.BadRequestError, match="maximum context"):
        await relay.create(history, "other")


async def test_warming_is_opt_in_and_asks_for_one_token(make_site):
    site = make_site(relayed=True, remote={"warm": True})
    await site.create(HELLO)
    await site.stack.settle()
    turn, warming = site.upstream.bodies
    assert (warming["max_tokens"], warming["messages"][:1]) == (1, turn["messages"])
