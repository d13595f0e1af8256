import asyncio
import json
import runpy
from contextlib import aclosing, closing
from itertools import cycle, islice

import pytest

from launch import EXAMPLES
from longtalk import AsyncClient, Client, ExpiredCursorError
from longtalk_server.domain.chat import ToolCall


@pytest.fixture
async def floors(stack, client):
    for value in "1234":
        await client.session("shop", user_id="ada").set_slot("floor", value)
    await stack.settle()


@pytest.fixture(params=["breaks", "ends"])
def breaking(request, stack, floors, monkeypatch):
    """Every stream stops after one change."""
    monkeypatch.setattr("longtalk_server.gateway.rpc.watching._PAGE_CHANGES", 1)
    if request.param == "breaks":
        stack.service.is_stopping = cycle([False, True]).__next__
    else:
        monkeypatch.setattr("longtalk_server.gateway.rpc.watching.LIFE_S", 0)


@pytest.mark.usefixtures("breaking")
async def test_both_clients_go_on_where_a_stream_broke(address):
    def blocking():
        with Client(address, retry_s=0.1) as client, closing(client.watch()) as changes:
            return list(islice(changes, 4))

    changes = await asyncio.to_thread(blocking)
    assert [change.slot.current.value for change in changes] == list("1234")
    async with AsyncClient(address, retry_s=0.1) as client, aclosing(client.watch(changes[0].cursor)) as rest:
        assert [await anext(rest) for _ in range(3)] == changes[1:]


@pytest.mark.usefixtures("floors")
async def test_an_expired_cursor_has_an_error_of_its_own(stack, client):
    async with aclosing(client.watch()) as changes:
        cursor = (await anext(changes)).cursor
    stack.store.changes.expire(float("inf"))
    with pytest.raises(ExpiredCursorError, match="expired"):
        await anext(client.watch(cursor))


@pytest.mark.usefixtures("floors")
async def test_the_command_prints_a_line_a_change(client, command):
    cursor, *line = (await command("watch", "--count", 1)).out.rstrip("\n").split("\t")
    assert line == ["ada", "shop", "slot", '#0.1 floor = "1" (caller)']
    lines = (await command("watch", "--cursor", cursor, "--count", 3, "--json")).out.splitlines()
    assert [json.loads(each)["slot"]["current"]["value"] for each in lines] == list("234")
    await client.erase_user("ada")
    assert (await command("watch", "--count", 1)).out.endswith("\tada\t-\terasure\tuser\n")
    refused = await command("watch", "--cursor", "x")
    assert (refused.code, "malformed" in refused.err) == (1, True)


async def test_the_python_example_answers_a_models_tool_calls(stack, client):
    shop = runpy.run_path(str(EXAMPLES / "python/shop.py"))
    stack.decoder.words = [ToolCall("1", "create_order", '{"item": "kettle", "address": "9 Oak Avenue"}')]
    await shop["answer"](session := client.session("visit"), "Yes, order it.")
    results = [json.loads(each.content) async for each in session.messages() if each.role == "tool"]
    assert [each["order_id"][:4] for each in results] == ["ORD-"] * (shop["MOST_TOOL_ROUNDS"] - 1)
