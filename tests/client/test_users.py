"""The memory of a user, through the SDK and the commands."""

import json
import os

import pytest
from mcp import Client, StdioServerParameters

from launch import COMMAND
from longtalk import _calls as calls
from longtalk import _user_calls as user_calls
from longtalk.cli import server, stdio
from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.gateway.rpc import access
from longtalk_server.local import server as local_server

ALLERGY = "I am severely allergic to peanuts."
ADA = "--user", "ada"


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({}, (False, False)),
        ({"across_sessions": None}, (False, False)),
        ({"across_sessions": True}, (True, False)),
        ({"across_sessions": False}, (False, True)),
    ],
)
def test_across_sessions_says_yes_or_no_or_leaves_it_to_the_server(options, fields):
    scope = {"session_id": "s"}
    sent = [
        calls.chat_request(scope, "Hi", options).options,
        calls.prepare(scope, **options).request.options,
        calls.build_context(scope, "Hi", **options).request.options,
        calls.search(scope, "Hi", **options).request,
    ]
    assert {(each.across_sessions, each.this_session_only) for each in sent} == {fields}


def test_the_pages_of_a_profile_are_joined_without_repeats():
    pages = [
        pb.GetProfileResponse(items=[{"id": i} for i in ids], pending_sessions=1) for ids in ("ab", "bc")
    ]
    whole = user_calls.whole_profile(pages)
    assert ([item.id for item in whole.items], whole.pending_sessions) == (["a", "b", "c"], 1)


def test_the_flag_of_serve_leaves_the_other_memory_settings_alone(monkeypatch, tmp_path):
    seen = []

    def running(settings, report):
        seen.append((settings.memory.across_sessions, settings.memory.index_chars))
        raise KeyboardInterrupt

    monkeypatch.setattr(local_server, "running", running)
    (config := tmp_path / "longtalk.toml").write_text("[memory]\nindex_chars = 4321")
    for flag in True, None:
        server.serve(data=tmp_path, config=config, across_sessions=flag)
    assert seen == [(True, 4321), (False, 4321)]


async def test_the_async_client_remembers_corrects_and_forgets(client):
    ada = client.user("ada")
    item_id = await ada.remember("I live at 4 Elm Street.", request_id="r1")
    assert await ada.remember("I live at 4 Elm Street.", request_id="r1") == item_id
    await ada.remember("I live at 9 Oak Avenue.", corrects=item_id)
    (item,) = (await ada.profile()).items
    assert [said.text for said in item.history] == ["I live at 4 Elm Street.", "I live at 9 Oak Avenue."]
    assert "Oak" in (await ada.search("Oak Avenue"))[0].text
    answer = await ada.forget(item.id)
    assert not (await ada.profile()).items
    assert len([event async for event in ada.notes()]) == 2
    await ada.unhide(answer.hide_id)
    assert [(hide.id, bool(hide.undo_time)) for hide in await ada.hides()] == [(answer.hide_id, True)]
    assert [user.user_id async for user in client.users()] == ["ada"]


async def test_the_commands_show_and_change_a_profile(stack, client, command):
    await client.session("monday", user_id="ada").ask(ALLERGY)
    await stack.settle()
    first = (await command("remember", "I live at 4 Elm Street.", *ADA)).out.strip()
    item_id = (await command("remember", "I live at 9 Oak Avenue.", "--corrects", first, *ADA)).out.strip()
    assert (await command("users")).out.split("\t")[:2] == ["ada", "1"]
    shown = (await command("profile", *ADA)).out
    assert [part for part in (ALLERGY, "'monday'", item_id, "a note: I live at 4") if part not in shown] == []
    assert (await command("search", "peanuts", *ADA)).out.startswith(ALLERGY)
    assert (await command("forget", "--item", item_id, *ADA)).code == 0
    items = json.loads((await command("profile", "--json", *ADA)).out)["items"]
    assert [item["text"] for item in items] == [ALLERGY]


async def test_bad_input_is_named(command, tmp_path):
    folder = tmp_path / "out"
    for arguments in ["profile"], ["search", "cake"], ["forget", "--item", "x"], ["export", "--out", folder]:
        missing, unknown = await command(*arguments), await command(*arguments, "--user", "nobody")
        assert (missing.code, "--user ID" in missing.err) == (2, True)
        assert (unknown.code, unknown.out, "There is no" in unknown.err) == (1, "", True)
    assert not folder.exists()
    oversized = await command("remember", "x" * 2001, *ADA)
    assert (oversized.code, "the limit is 2,000" in oversized.err) == (1, True)
    for arguments in ["forget", "--yes"], ["forget", "--session", "s", "--item", "x"], ["export"]:
        assert "Give either" in (await command(*arguments, *ADA)).err


async def test_a_users_export_has_safe_names_and_can_be_imported(client, command, tmp_path):
    names = ["../up", "CON", "Lab", "lab", "周一", "x" * 256]
    for name in names:
        await client.session(name, user_id="ada").append([{"role": "user", "content": f"This is {name}."}])
    await client.session("lab", user_id="ada").set_private()
    await client.session("lab", user_id="bob").append([{"role": "user", "content": "Bob's secret."}])
    await client.user("ada").remember(ALLERGY)
    folder = tmp_path / "ada"
    assert (await command("export", "--out", folder, *ADA)).code == 0
    sessions = json.loads((folder / "user.json").read_bytes())["sessions"]
    assert {each["session_id"]: each["private"] for each in sessions} == {n: n == "lab" for n in names}
    assert {each["file"] for each in sessions} == {
        f"sessions/{f.name}" for f in (folder / "sessions").iterdir()
    }
    assert len({each["file"].lower() for each in sessions}) == len(names)
    assert all(ALLERGY.encode() in (folder / name).read_bytes() for name in ("notes.jsonl", "profile.json"))
    (file,) = [folder / each["file"] for each in sessions if each["private"]]
    assert file.read_text() == (await command("export", "--session", "lab", *ADA)).out
    assert "Imported 1" in (await command("import", file, "--session", "copy", "--private")).out
    assert (await command("sessions")).out.split()[::3] == ["copy", "private"]
    assert "not empty" in (await command("export", "--out", folder, *ADA)).err


async def test_the_mcp_tools_work_over_stdio_for_the_keys_tenant(stack, address, monkeypatch):
    monkeypatch.setattr(access, "REFRESH_S", 0)
    key = stack.store.keys.create("acme")
    env = os.environ | {"LONGTALK_API_KEY": key}
    program = StdioServerParameters(command=COMMAND, args=["mcp", "--address", address, *ADA], env=env)
    async with Client(program) as host:
        stored = (await host.call_tool("remember", {"text": ALLERGY})).structured_content
        (item,) = (await host.call_tool("profile")).structured_content["items"]
        assert (item["item_id"], item["text"]) == (stored["item_id"], ALLERGY)
        assert (await host.call_tool("profile", {"user_id": "bob"})).is_error
        assert (await stack.service.list_users("acme", pb.ListUsersRequest())).users[0].user_id == "ada"
        stack.store.keys.revoke(key[:11])
        refusal = await host.call_tool("search", {"query": "peanuts"})
        assert (refusal.is_error, "API key" in refusal.content[0].text) == (True, True)


async def test_mcp_reaches_every_user_only_if_told_to(command):
    for flags in [], ["--any-user", *ADA]:
        result = await command("mcp", *flags)
        assert (result.code, "--any-user" in result.err) == (1, True)


async def test_mcp_without_its_extra_says_what_to_install(command, monkeypatch):
    monkeypatch.setattr(stdio, "find_spec", lambda name: None)
    result = await command("mcp", "--any-user")
    assert (result.code, "pip install '.[mcp]'" in result.err) == (1, True)


async def test_forget_lists_what_is_left_with_the_flags_that_erase_it(client, command):
    session = client.session("main", user_id="ada")
    (said,) = (await session.append([{"role": "user", "content": "The gate code is K73915."}])).message_ids
    await session.pin("Gate: K73915")
    await client.user("ada").remember("My gate opens with K73915.")
    listed = (await command("forget", "--session", "main", "--message", said, "--yes", *ADA)).out
    offers = [line.split() for line in listed.splitlines() if line.startswith("  --")]
    assert sorted(flags[0] for flags in offers) == ["--note", "--session"]
    for flags in offers:
        assert (await command("forget", *flags, "--yes", *ADA)).code == 0
    assert "K73915" not in str(
        [event async for event in session.events()] + [event async for event in client.user("ada").notes()]
    )
