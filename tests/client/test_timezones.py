"""Time zones in the command, and through an export."""

from longtalk.cli import chat
from longtalk_server.store.sessions import Scope
from stack import TENANT


def clocks(stack, user_id):
    sessions = stack.store.sessions.of_user(TENANT, user_id, everything=True)
    messages = (message for session in sessions for message in stack.store.log.messages(session.key))
    return sorted((each.when.isoformat(), each.has_zone) for each in messages)


async def test_chat_gives_the_machines_zone_unless_told_another(stack, command, monkeypatch):
    monkeypatch.delenv("LONGTALK_TIMEZONE", raising=False)
    monkeypatch.setattr(chat, "local_zone", lambda: "Asia/Tokyo")
    await command("chat", "Hello.")
    await command("chat", "Hello.", "--timezone", "America/Lima")
    key = stack.store.sessions.require(Scope(TENANT, "", "default")).key
    zones = [each.timezone for each in stack.store.log.messages(key)]
    assert zones == ["Asia/Tokyo"] * 2 + ["America/Lima"] * 2


async def test_an_export_keeps_each_clock_and_whether_it_is_known(stack, client, command, tmp_path):
    week, ada = client.session("week", user_id="ada"), client.user("ada")
    await week.ask("One.", timezone="Asia/Shanghai")
    await week.ask("Two.")
    await week.append([{"role": "user", "content": "Three.", "time": "2026-03-01T09:30:00-03:00"}])
    await ada.remember("I play the tuba.", timezone="America/Lima")
    await ada.remember("I play the oboe.")
    await command("export", "--user", "ada", "--out", tmp_path / "ada")
    assert (await command("import", tmp_path / "ada", "--user", "bo")).code == 0
    assert clocks(stack, "bo") == clocks(stack, "ada")
    assert sum(has_zone for _, has_zone in clocks(stack, "bo")) == 4
