"""The commands that are typed in a chat."""

import getpass

import pytest

from longtalk.cli.slash import is_command
from longtalk_server.gateway.inspector.views import prompts
from longtalk_server.gateway.inspector.views.where import Where
from stack import KEY, TENANT, chatter

ALLERGY = "I am severely allergic to peanuts."
CHAT = "chat", "--across-sessions", "--user", "ada"


@pytest.mark.parametrize("line", ["/help", "/Help\n", "/forget my address", "/memroy", "/frobnicate now"])
def test_a_slash_and_a_word_is_a_command(line):
    assert is_command(line)


@pytest.mark.parametrize(
    "line",
    ["/etc/hosts is empty", "/tmp is full", "/app.py fails", "// a comment", " /help", "/", "a /new one"],
)
def test_other_text_is_a_message(line):
    assert not is_command(line)


async def test_no_command_reaches_the_model(stack, command):
    lines = [
        "/help",
        "/memroy",
        "/new idea",
        "/memory",
        "/why",
        "/forget 1",
        "/etc/hosts is empty",
        "/exit",
        "Hi",
    ]
    result = await command("chat", lines=lines)
    assert [text for role, text in await stack.session("default").log() if role == "user"] == [lines[-3]]
    assert (result.code, "/forget" in result.out, "no notes yet" in result.out) == (0, True, True)
    hints = "Did you mean /memory?", "/new takes no argument", "no reply to explain", "--across-sessions"
    assert [hint for hint in hints if hint not in result.err] == []


async def test_a_new_session_of_the_default_user_knows_them_and_says_why(stack, client, command):
    await command("chat", "--across-sessions", ALLERGY)
    await stack.settle()
    result = await command("chat", "--across-sessions", lines=["/new", "Order me a cake.", "/why"])
    assert "peanuts" in result.out
    assert len([session async for session in client.sessions(user_id=getpass.getuser())]) == 2


async def test_why_gives_the_inspectors_words(stack, command):
    session = stack.session("default")
    await session.append(messages=[{"role": "assistant", "content": KEY}, *chatter(40)])
    await stack.settle()
    result = await command("chat", "--user", "", lines=["Where is the spare key?", "/why"])
    grounds = (await prompts.why(stack.service, Where(tenant=TENANT, session="default")))["recalled"][0][
        "grounds"
    ]
    printed = "".join(result.out.split())
    assert (grounds[:3], "".join(grounds.split()[:3]) in printed) == ("It ", True)
    assert ("instructions" in printed, "keywords" in printed) == (True, False)


@pytest.mark.parametrize(
    "lines",
    [
        [
            "My boat is called Petrel.",
            "Rain again today.",
            "Tulips suit the porch.",
            "What is my boat called?",
        ],
        ["我的船叫海燕。", "今天又下雨了。", "门口适合种郁金香。", "我的船叫什么？"],
    ],
)
async def test_why_has_a_reason_for_every_quoted_line(stack, client, command, lines):
    stack.configure(memory={"quote_window": True})
    result = await command("chat", "--user", "", lines=[*lines, "/why"])
    quoted = [each for each in (await client.session("default").explain()).candidates if each.recalled]
    assert {each.text for each in quoted} == set(lines[:-1])
    assert [each.text for each in quoted if not each.explanation.startswith("It ")] == []
    assert "repeated" in result.out


async def test_a_private_chat_leaves_the_default_session_alone_and_stays_private(client, command):
    await command(*CHAT, "--private", lines=["Hello", "/new", "Hello"])
    sessions = [(each.session_id == "default", each.private) async for each in client.sessions(user_id="ada")]
    assert sessions == [(False, True)] * 2


async def test_an_item_is_forgotten_by_its_number_or_after_a_question(client, command):
    ada = client.user("ada")
    for text in ALLERGY, "My dog is called Biscuit.", "My sister has a dog too.", "I play the oboe.":
        await ada.remember(text)

    async def left_after(*lines):
        assert (await command(*CHAT, lines=lines)).code == 0
        return [item.text for item in (await ada.profile()).items]

    assert len(await left_after("/forget", "/forget 9", "/forget 1", "", "/forget oboe", "n")) == 4
    assert "I play the oboe." not in await left_after("/forget OBOE", "y")
    before = await left_after("/forget dog", "2")
    assert (len(before), ALLERGY in before) == (2, True)
    assert await left_after("/memory", "/forget 1") == before[1:]
