"""A user who is exported and imported has the same memory."""

import asyncio
import json
import shutil
from itertools import islice
from pathlib import Path

import pytest

from longtalk import Client
from longtalk.errors import InvalidRequestError
from longtalk.transfer import hides as hide_transfer
from longtalk.transfer.user_folder import read_user_folder
from longtalk.transfer.user_import import UserImport
from stack import TENANT

RELEASED = Path(__file__).parents[1] / "fixtures/export-0006"
QUESTIONS = "What do you know about my health?", "Where do I live, and which instrument do I play?"


@pytest.fixture
def stack(make_stack, request):
    store = {"url": request.getfixturevalue("store_url")} if "store_url" in request.fixturenames else {}
    return make_stack(budget=2000, memory={"across_sessions": True}, **store)


async def live_a_life(stack, client):
    """Leaves the user `ada` with some of everything."""
    ada = client.user("ada")

    async def tell(session_id, text, **options):
        reply = await client.session(session_id, user_id="ada").ask(text, **options)
        await stack.settle()
        return reply

    async def item(word):
        return next(each.id for each in (await ada.profile()).items if word in each.text)

    await client.session("diary", user_id="ada").set_private()
    await tell("diary", "I am afraid of moths.")
    await client.session("empty", user_id="ada").set_private(False)
    week = client.session("week", user_id="ada")
    first = await tell("week", "I suffer from asthma.")
    await tell("week", "A false start.")
    await tell("week", "I live in Ghent.", parent_id=first.started.message_id)
    await week.erase_message((await tell("week", "A slip of the tongue.")).started.parent_id)
    await week.pin("I suffer from asthma.")
    await week.unpin(await week.pin("No longer wanted."))
    await week.set_slot("condition", "I suffer from asthma.")
    await week.set_slot("room", "5B")
    await tell("week", "I am allergic to kiwis.")
    tuba = await ada.remember("I play the tuba.")
    await tell("diary", "I play the tuba.")
    await ada.remember("I live in Leuven.", corrects=await item("Ghent"))
    await ada.erase_note((await ada.remember("A note in error.")).partition(":")[0])
    await ada.forget(tuba)
    await ada.remember("I play the oboe.")
    await ada.unhide(*(await tell("asks", "Please forget that I am allergic to kiwis.")).hide_ids)
    await tell("asks", "Please forget my blood type.")
    await tell("asks", "Off the record, I am interviewing at Halvard.")
    await tell("gone", "Please forget that I suffer from asthma.")
    await client.session("gone", user_id="ada").erase()
    await stack.settle()


async def memory(stack, client, user_id):
    """All that can be seen of the user, without ids."""
    await stack.settle()
    user, found = client.user(user_id), {}
    found["profile"] = [[(s.text, s.time) for s in item.history] for item in (await user.profile()).items]
    found["hides"] = [
        (h.kind, h.create_time, h.undo_time, sorted((s.session_id, s.text) for s in h.spans))
        for h in await user.hides()
    ]
    found["notes"] = [note.message.content async for note in user.notes() if note.message.content]
    async for info in client.sessions(user_id=user_id):
        session = client.session(info.session_id, user_id=user_id)
        log = [(e.WhichOneof("event"), e.message.content) async for e in session.events()]
        found[session.id] = info.private, [each for each in log if each[0] != "erased"]
    for name in "new", "week", "diary":
        for question in QUESTIONS:
            found[name, question] = await stack.session(name, user_id).prompt(question)
    return found


async def test_a_user_comes_back_whole_however_often_the_import_is_run_or_cut_off(
    stack, client, command, address, tmp_path, monkeypatch
):
    monkeypatch.setattr(hide_transfer, "_REQUEST_SPANS", 2)
    await live_a_life(stack, client)
    folder, before = tmp_path / "ada", await memory(stack, client, "ada")
    prompt = before["new", QUESTIONS[1]]
    assert [word in prompt for word in ("Leuven", "kiwis", "asthma", "tuba")] == [True, True, False, False]
    await command("export", "--user", "ada", "--out", folder)
    assert "Notes: 3. Hides: 5." in (await command("import", folder, "--user", "bea", "--dry-run")).out
    assert [user.user_id async for user in client.users()] == ["ada"]

    def cut_off(steps):
        with Client(address) as blocking:
            list(islice(UserImport(read_user_folder(folder), blocking, "cy", print).run(), steps))

    await asyncio.to_thread(cut_off, 3)
    for user_id in "bea", "bea", "cy", "ada":
        result = await command("import", folder, "--user", user_id)
        assert (result.code, result.err) == (0, "")
        assert await memory(stack, client, user_id) == before, user_id

    await client.erase_user("bea")
    refused = await command("import", folder, "--user", "bea")
    assert (refused.code, "Name another user" in refused.err) == (1, True)


@pytest.mark.parametrize("is_whole_user", [True, False])
async def test_no_call_of_an_import_leaves_hidden_text_in_the_clear(
    stack, client, command, tmp_path, monkeypatch, store_url, is_whole_user
):
    """Each call is a point at which the import may be cut off."""
    monkeypatch.setattr(hide_transfer, "_REQUEST_SPANS", 2)
    week, told = client.session("week", user_id="ada"), "I suffer from asthma."
    await client.user("ada").remember(told)
    await week.ask("I live in Ghent.")
    await week.ask(told)
    await week.pin(told)
    await week.set_slot("condition", told)
    await stack.settle()
    await client.session("asks", user_id="ada").ask("Please forget that I suffer from asthma.")
    await command("export", "--user", "ada", "--out", folder := tmp_path / "ada")
    exported = await command("export", "--session", "week", "--user", "ada")
    (file := tmp_path / "week.jsonl").write_text(exported.out)
    call, usable = Client._call, []

    def checked(self, asked):
        result = call(self, asked)
        sessions = stack.store.sessions.of_user(TENANT, "bea", everything=True)
        usable.append(str([list(stack.store.log.told(each.key)) for each in sessions]))
        return result

    monkeypatch.setattr(Client, "_call", checked)
    source = [folder] if is_whole_user else [file, "--session", "week"]
    assert (await command("import", *source, "--user", "bea")).code == 0
    assert ("Ghent" in usable[-1], [at for at, each in enumerate(usable) if "asthma" in each]) == (True, [])
    (hide,) = await client.user("bea").hides()
    await client.user("bea").unhide(hide.id)
    assert told in await stack.session("week", "bea").prompt("What did I say?")


async def test_a_sessions_own_export_keeps_what_is_hidden(stack, client, command, tmp_path):
    await client.session("week", user_id="ada").ask("I suffer from asthma.")
    await stack.settle()
    await client.user("ada").forget((await client.user("ada").profile()).items[0].id)
    (file := tmp_path / "week.jsonl").write_text(
        (await command("export", "--session", "week", "--user", "ada")).out
    )
    for user_id in "bea", "bea", "", "ada":
        assert (await command("import", file, "--session", "week", "--user", user_id)).code == 0
        assert "asthma" not in await stack.session("week", user_id).prompt(QUESTIONS[0])
        assert len(await client.session("week", user_id=user_id).hides()) == 1


@pytest.mark.parametrize("is_home_private", [False, True])
async def test_what_the_first_release_forgot_stays_forgotten(
    stack, client, command, tmp_path, is_home_private
):
    folder = shutil.copytree(RELEASED, tmp_path / "ines")
    index = json.loads((folder / "user.json").read_bytes())
    index["sessions"][1]["private"] = is_home_private
    index["sessions"].reverse()  # The request about Porto now comes before what it names.
    (folder / "user.json").write_text(json.dumps(index))
    for _ in range(2):
        assert (await command("import", folder, "--user", "ines")).code == 0
        await stack.settle()
    prompt = await stack.session("home", "ines").prompt("What do you know about me?")
    gone = ["I have narcolepsy", "60417", "Odile", "deep water", *["Porto"] * (not is_home_private)]
    assert ([each for each in gone if each in prompt], "sesame" in prompt) == ([], True)
    assert len(await client.user("ines").hides()) == 4


async def test_a_sillytavern_chat_is_fiction_also_after_a_round_trip(stack, client, command, tmp_path):
    line = {"name": "Ada", "is_user": True, "mes": "I am allergic to silver."}
    (file := tmp_path / "tale.jsonl").write_text(json.dumps(line))
    await command("import", file, "--session", "tale", "--user", "ada")
    await command("export", "--user", "ada", "--out", tmp_path / "ada")
    await command("import", tmp_path / "ada", "--user", "bea")
    await stack.settle()
    for user_id in "ada", "bea":
        assert [each.fiction async for each in client.session("tale", user_id=user_id).messages()] == [True]
        assert not (await client.user(user_id).profile()).items


HOME = "sessions/0002-home.jsonl"
HIDE = {"id": "a" * 32, "kind": "forget", "create_time": "2027-01-02T13:00:00+00:00"}


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("user.json", None, "has no user.json"),
        ("user.json", lambda text: text[:-9], "user.json is not valid JSON"),
        ("user.json", lambda text: text.replace("true", '"yes"'), "user.json: sessions.0.private"),
        ("user.json", lambda text: text.replace("later", "home", 1), "user.json: .* listed twice"),
        ("user.json", lambda text: text.replace(HOME, "../home.jsonl"), "user.json: .* outside the folder"),
        ("profile.json", lambda text: "", "profile.json: it does not hold"),
        (HOME, None, "home.jsonl: the file is missing"),
        (HOME, lambda text: text[:-9], "home.jsonl is not valid JSON at line 12"),
        (HOME, lambda text: text.splitlines()[0], "home.jsonl: it is cut off, with 1 of the 10"),
        (HOME, lambda text: text.replace("01-02", "02-30"), "home.jsonl, line 1: receive_time"),
        (HOME, lambda text: text.replace('"user"', '"owl"'), "home.jsonl, line 1: role"),
        ("notes.jsonl", lambda text: text.replace("2027", "0001"), "notes.jsonl, line 1: receive_time"),
        ("notes.jsonl", lambda text: text.replace(':0"', '"'), "notes.jsonl, line 3: .* id of an item"),
        ("hides.jsonl", HIDE | {"undo_time": "2027-13-01"}, "hides.jsonl, line 1: undo_time"),
        ("hides.jsonl", HIDE | {"spans": [{"session_id": "home", "event_id": "x"}]}, "line 1: .* event 'x'"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_file_and_the_cause(tmp_path, name, damage, cause):
    file = shutil.copytree(RELEASED, tmp_path / "ines") / name
    if damage is None:
        file.unlink()
    else:
        file.write_text(json.dumps(damage) if isinstance(damage, dict) else damage(file.read_text()))
    with pytest.raises(InvalidRequestError, match=f"{cause}.*Nothing was stored"):
        read_user_folder(tmp_path / "ines")
