"""Tenants that share the server's upstream key cannot reach what the provider keeps for each other."""

import pytest

from longtalk_server.gateway.rpc import access
from vendors import Chat, Messages, Responses

HELLO = [{"role": "user", "content": "Hello."}]
SCHEMA = {"type": "object", "properties": {"file_id": {"type": "string"}}}
USED = {"type": "tool_use", "id": "c1", "name": "open", "input": {"file_id": "mine"}}
ROUTES = {Chat: "chat/completions", Responses: "responses", Messages: "messages"}


def said(part):
    return [{"role": "user", "content": [part]}]


STORED = [
    (Chat, {"messages": said({"type": "file", "file": {"file_id": "f"}})}, "content.0.file.file_id"),
    (Chat, {"tools": [{"type": "library", "library_ids": ["l"]}]}, "tools.0.library_ids"),
    (Responses, {"input": said({"type": "input_file", "file_id": "f"})}, "input.0.content.0.file_id"),
    (Responses, {"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}, "tools.0.vector_store_ids"),
    (Responses, {"tools": [{"type": "code_interpreter", "container": "c"}]}, "tools.0.container"),
    (Responses, {"input": [{"type": "code_interpreter_call", "container_id": "c"}, *HELLO]}, "container_id"),
    (Messages, {"container": {"id": "c"}}, "container"),
    (Messages, {"messages": said({"type": "image", "source": {"type": "file", "file_id": "f"}})}, "file_id"),
]
STATELESS = [
    (Chat, {"tools": [{"type": "function", "function": {"name": "open", "parameters": SCHEMA}}]}),
    (Responses, {"tools": [{"type": "web_search"}], "metadata": {"file_id": "mine"}}),
    (Responses, {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}),
    (
        Messages,
        {
            "tools": [{"type": "web_search_20250305", "name": "web_search"}],
            "messages": [
                *HELLO,
                {"role": "assistant", "content": [USED]},
                *said({"type": "tool_result", "tool_use_id": "c1", "content": "Open."}),
            ],
        },
    ),
]


@pytest.fixture
def hosted(make_site, monkeypatch):
    monkeypatch.setattr(access, "REFRESH_S", -1)

    def make(api):
        site, keys = make_site(relayed=True, remote={"api": api.name, "kind": "openai", "key": "ours"}), {}
        site.upstream.answer = lambda _: api.stream([("text", "Noted.")])

        def post(tenant, fields):
            keys[tenant] = keys.get(tenant) or site.stack.store.keys.create(tenant)
            usual = {"input": HELLO, "store": False} if api is Responses else {"messages": HELLO}
            return site.http.post(
                f"/v1/{ROUTES[api]}", json=usual | fields, headers={"x-api-key": keys[tenant]}
            )

        return site, post

    return make


@pytest.mark.parametrize("api", ROUTES)
async def test_stored_state_is_refused_only_under_a_shared_key(hosted, monkeypatch, api):
    (site, post), cases = hosted(api), [case for kind, *case in STORED if kind is api]
    for fields, _ in cases:
        assert (await post("shop", fields)).status_code == 200
    for fields, place in cases:
        refusal = await post("bank", fields)
        assert (refusal.status_code, f"{place} names" in refusal.text) == (400, True)
        assert "remote.key_file" in (await post("shop", fields)).json()["error"]["message"]
    assert len(site.upstream.bodies) == len(cases)
    for fields in (fields for kind, fields in STATELESS if kind is api):
        assert (await post("bank", fields)).status_code == 200
        assert site.upstream.bodies[-1]["tools"] == fields["tools"]

    monkeypatch.setenv("BANK_KEY", "theirs")
    site.stack.configure("bank", remote={"key_variable": "BANK_KEY"})
    site.stack.configure("shop", system="Be brief.")
    assert [(await post(each, cases[0][0])).status_code for each in ("bank", "shop")] == [200, 400]


@pytest.mark.parametrize("fields", [{}, {"prompt_cache_key": "same"}])
async def test_no_two_tenants_have_the_same_cache_key(hosted, fields):
    site, post = hosted(Chat)
    for tenant in "shop", "bank", "shop", "bank":
        await post(tenant, fields)
    alone, bank, shop, again = (body.get("prompt_cache_key") for body in site.upstream.bodies)
    assert (alone, bank == again != shop) == (fields.get("prompt_cache_key"), True)
