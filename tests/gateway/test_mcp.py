"""/mcp, called by the MCP package's own client."""

import json
import logging
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.gateway.rpc import access

ALLERGY = "I am severely allergic to peanuts."
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture(autouse=True)
def _keys_take_effect_at_once(monkeypatch):
    monkeypatch.setattr(access, "REFRESH_S", 0)


@asynccontextmanager
async def connected(site, query="", headers=None, **options):
    async with (
        httpx2.AsyncClient(headers=headers) as http,
        Client(streamable_http_client(f"{site.url}/mcp{query}", http_client=http), **options) as host,
    ):
        yield host


async def result(host, tool, **arguments):
    answer = await host.call_tool(tool, arguments)
    assert not answer.is_error, answer.content
    assert json.loads(answer.content[0].text) == answer.structured_content
    return answer.structured_content


async def refusal(host, tool, **arguments):
    answer = await host.call_tool(tool, arguments)
    assert answer.is_error
    return answer.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_item_is_remembered_corrected_found_and_forgotten(site, mode):
    async with connected(site, "?user=ada", mode=mode) as host:
        stored = await result(host, "remember", text="I live at 4 Elm Street.", item_id=None)
        await result(host, "remember", text="I live at 9 Oak Avenue.", **stored)
        (item,) = (await result(host, "profile"))["items"]
        assert (item["text"], len(item["history"])) == ("I live at 9 Oak Avenue.", 2)
        hit = (await result(host, "search", query="Oak Avenue"))["hits"][0]
        await result(host, "forget", item_id=hit["item_id"])
        assert (await result(host, "profile"))["items"] == []


async def test_a_brief_is_given_of_the_users_own_sessions_unless_they_are_private(site):
    session = site.stack.session("shop", "ada")
    said = [{"role": "user", "content": "I want to return the kettle that I bought last week."}]
    (asked,) = (await session.append(messages=said)).message_ids
    await site.stack.settle()
    async with connected(site, "?user=ada") as host, connected(site, "?user=bob") as other:
        wanted = (await result(host, "brief", session_id="shop"))["wanted"]
        assert wanted == [{"text": said[0]["content"], "speaker": "user", "message_ids": [asked]}]
        assert "There is no session" in await refusal(other, "brief", session_id="shop")
        await session.set_private(private=True)
        assert "private" in await refusal(host, "brief", session_id="shop")


async def test_a_secret_is_given_only_to_a_search_that_asks_for_it(site):
    told = [
        ("user", "My bank card PIN is 5826."),
        ("assistant", "I will keep 5826 in mind."),
        ("user", ALLERGY),
    ]
    await site.stack.session("main", "ada").append(messages=[{"role": r, "content": c} for r, c in told])
    await site.stack.settle()
    async with connected(site, "?user=ada") as host:
        assert [item["text"] for item in (await result(host, "profile"))["items"]] == [ALLERGY]
        unasked = str(await result(host, "search", query="peanuts, the bank holiday and things to keep"))
        assert ("peanuts" in unasked, "5826" in unasked) == (True, False)
        assert "5826" in str(await result(host, "search", query="What is my PIN?"))


async def test_forget_passes_on_the_similar_items_but_no_secret(site, monkeypatch):
    async def forget(tenant, request):
        return pb.ForgetResponse(
            similar=[{"id": "a", "text": ALLERGY}, {"id": "b", "text": "58", "secret": True}]
        )

    monkeypatch.setattr(site.stack.service, "forget", forget)
    async with connected(site, "?user=ada") as host:
        plain, secret = (await result(host, "forget", item_id="c"))["similar"]
    assert (plain, secret["item_id"], "58" in secret["text"]) == (
        {"item_id": "a", "text": ALLERGY},
        "b",
        False,
    )


async def test_a_call_names_its_user_only_if_the_connection_does_not(make_site):
    site = make_site(mcp_any_user=True)
    async with (
        connected(site) as free,
        connected(site, headers={"X-Longtalk-User": "艾达".encode()}) as fixed,
    ):
        for host in free, fixed:
            tools = (await host.list_tools()).tools
            assert [tool.name for tool in tools] == ["remember", "search", "profile", "forget", "brief"]
            assert {"user_id" in tool.input_schema["properties"] for tool in tools} == {host is free}
        assert "user_id is required" in await refusal(free, "profile")
        await result(free, "remember", text="My locker code is K4471.", user_id="bob")
        await result(fixed, "remember", text=ALLERGY)
        assert "fixed to one user" in await refusal(fixed, "profile", user_id="bob")
        assert "K4471" not in str(await result(fixed, "search", query="locker code"))
        assert await result(free, "profile", user_id="艾达") == await result(fixed, "profile")
    for query, headers in ("?user=", {}), ("?user=ada", {"X-Longtalk-User": "bob"}):
        assert (await site.http.post(f"/mcp{query}", json=PING, headers=headers)).status_code == 400


async def test_a_connection_must_name_its_user_unless_the_operator_says_otherwise(site):
    answer = await site.http.post("/mcp", json=PING)
    assert (answer.status_code, "mcp_any_user" in answer.text) == (400, True)


async def test_errors_reach_the_model_and_no_text_reaches_the_log(site, caplog, monkeypatch):
    async def broken(tenant, request):
        raise ValueError(request.query)

    caplog.set_level(logging.INFO)
    async with connected(site, "?user=ada") as host:
        assert "'ada'" in await refusal(host, "profile")
        assert "the limit is 2,000" in await refusal(host, "remember", text="quokka " * 300)
        assert "text: Field required" in await refusal(host, "remember", note="quokka")
        assert "limit:" in await refusal(host, "search", query="quokka", limit=2**40)
        assert "no such tool" in await refusal(host, "recall")
        monkeypatch.setattr(site.stack.service, "search_user", broken)
        assert "failed with ValueError" in await refusal(host, "search", query="quokka")
    assert "ValueError" in caplog.text
    assert "quokka" not in caplog.text


async def test_it_needs_a_key_and_keeps_tenants_apart(site):
    acme, rival = (
        {"Authorization": f"Bearer {site.stack.store.keys.create(name)}"} for name in ("acme", "rival")
    )
    assert (await site.http.post("/mcp", json=PING)).status_code == 401
    async with connected(site, "?user=ada", acme) as owner, connected(site, "?user=ada", rival) as other:
        stored = await result(owner, "remember", text=ALLERGY)
        for tool, arguments in ("profile", {}), ("search", {"query": "peanuts"}), ("forget", stored):
            assert "There is no" in await refusal(other, tool, **arguments)
        assert len((await result(owner, "profile"))["items"]) == 1


async def test_it_is_guarded_like_the_other_routes(make_site):
    site = make_site(limits={"request_bytes": 1024})

    async def of_unstated_length():
        yield b" " * 2000

    assert "over 1,024 bytes" in (await site.http.post("/mcp?user=ada", content=of_unstated_length())).text
    rebound = {"Origin": "http://elsewhere.example", "Host": "elsewhere.example"}
    assert (await site.http.post("/mcp?user=ada", json=PING, headers=rebound)).status_code == 400
    assert (await site.http.get("/mcp")).status_code == 405


async def test_a_tenant_past_its_rate_is_refused(make_site):
    site = make_site(limits={"calls_per_s": 0.001})
    answers = [await site.http.post("/mcp?user=ada", json=PING) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 429]
    assert "mcp-session-id" not in answers[0].headers
