"""Each store-* is a database as one version wrote it, beside its export. Never change one."""

import gzip
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from longtalk.transfer.export import export_line
from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.errors import ErasedError
from stack import TENANT, Caller

FIXTURES = Path(__file__).parents[1] / "fixtures"
DUMPS = sorted(FIXTURES.glob("store-*.sql"))


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
async def test_it_opens_whole_and_the_conversation_goes_on(dump, tmp_path, make_stack):
    with closing(sqlite3.connect(tmp_path / "longtalk.db")) as database:
        database.executescript(dump.read_text(encoding="utf-8"))
    stack = make_stack()
    session = stack.session("lab", "ada", "acme")
    exported = [json.loads(export_line(event)) for event in (await session.list_events()).events]
    expected = map(json.loads, dump.with_suffix(".jsonl").read_bytes().splitlines())
    assert all(then.items() <= now.items() for then, now in zip(expected, exported, strict=True))
    assert (await session.say("Hello", request_id="r1"))[1].delta.text == "Cold."
    prompt = await session.prompt("Which rate, and which room?")
    assert ("48 kHz" in prompt, "5B" in prompt, "An edit" in prompt) == (True, True, False)
    await stack.settle()
    items = (
        await stack.service.get_profile("acme", pb.GetProfileRequest(user_id="ada", include_values=True))
    ).items
    assert any("48 kHz" in item.text for item in items)
    with pytest.raises(ErasedError):
        await stack.session("gone", "ada", "acme").say("Hello")


async def test_what_schema_0006_forgot_stays_forgotten_and_a_wrong_guess_can_be_undone(tmp_path, make_stack):
    (tmp_path / "longtalk.db").write_bytes(gzip.decompress((FIXTURES / "store-0006.db.gz").read_bytes()))
    stack = make_stack(budget=1500, memory={"across_sessions": True})
    ines = Caller(stack.service, TENANT, {"user_id": "ines"})
    question = "Remind me of my illness, town, lock, locker, sister and fears."

    async def prompts():
        own = [await stack.session(name, "ines").prompt(question) for name in ("home", "later", "new")]
        return "\n".join([*own, await stack.session("kiosk").prompt(question)])

    for _ in "as it opens", "once the new reader has read it":
        shown = await prompts()
        assert [
            word for word in ("narcolepsy", "60417", "Porto", "Odile", "2958", "water") if word in shown
        ] == []
        assert all(word in shown for word in ("sesame", "size 38", "side door", "Thursday", "aisle"))
        await stack.service.reindex(TENANT, pb.ReindexRequest())
        await stack.settle()
    assert "deep water" in await stack.session("diary", "ines").prompt(question)
    logged = [json.loads(export_line(each)) for each in (await ines.list_events(session_id="home")).events]
    then = next((FIXTURES / "export-0006/sessions").glob("*home*")).read_bytes().splitlines()
    assert logged == list(map(json.loads, then))

    hides = (await ines.list_hides()).hides
    (guess,) = (hide for hide in hides if any("bakery" in span.text for span in hide.spans))
    await ines.unhide(hide_id=guess.id)
    await stack.settle()
    shown = await prompts()
    assert ("Lumen bakery" in shown, "Porto" in shown) == (True, False)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_backup_taken_while_serving_restores(kind, request, tmp_path, make_stack):
    url = request.getfixturevalue("postgres_url") if kind == "postgres" else ""
    if url and not shutil.which("pg_dump"):
        pytest.skip("pg_dump is not installed")
    stack = make_stack(url=url)
    await (session := stack.session("main", "ada")).say("The spare key hangs in the shed.")
    await stack.settle()
    before, folder = await session.list_events(), tmp_path / "restored"
    folder.mkdir()
    if url:
        libpq_url = url.replace("+psycopg", "")
        run("pg_dump", "-Fc", "-f", folder / "backup", libpq_url)
        await session.say("This comes after the backup.")
        await stack.settle()
        run("pg_restore", "--clean", "-d", libpq_url, folder / "backup")
    else:
        with (
            closing(sqlite3.connect(tmp_path / "longtalk.db")) as live,
            closing(sqlite3.connect(folder / "longtalk.db")) as copy,
        ):
            live.backup(copy)
    restored = make_stack(folder=folder, url=url)
    assert await restored.session("main", "ada").list_events() == before
    await restored.session("other", "ada").say("Hello")
    await restored.settle()
    assert (
        "shed"
        in (await restored.session("other", "ada").search(query="spare key", across_sessions=True))
        .hits[0]
        .text
    )


def run(*command):
    subprocess.run(command, check=True)
