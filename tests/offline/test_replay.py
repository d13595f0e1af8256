"""`longtalk replay`, with the real encoder and the shipped heads."""

import json
import subprocess
import sys

import pytest

from longtalk.messages import to_openai, to_tool
from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.domain.chat import ToolCall
from longtalk_server.errors import InvalidError
from longtalk_server.offline.replay import Player, ReplayCase, replay
from longtalk_server.settings import Settings
from stack import KEY, MODEL, chatter, text_of, tracker

ZONE = "Asia/Shanghai"
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "The forecast for a city."}}]
ASKED = {
    1: KEY,
    3: "A terrier chewed through our cable.",
    12: "Never quote prices in dollars.",
    20: "Which glue holds on slate?",
    21: "And how long does it take to set?",
    26: "Where is the spare key?",
    31: "狗咬坏了什么？",
    38: "Did the forecast for Oslo mention sleet?",
}


def replay_file(path, **settings):
    return [each.as_json() for each in replay(path, Settings(model=MODEL, **{"budget": 400} | settings))]


@pytest.mark.parametrize("index_chars", [2_500, 100_000])
async def test_replayed_equals_served(make_stack, index_chars):
    stack = make_stack(real_tracker=True, budget=900, memory={"index_chars": index_chars}, timezone=ZONE)
    session, options = stack.session(), pb.PromptOptions(system="Be brief.", tools=map(to_tool, TOOLS))

    async def turn(reply, **sent):
        stack.decoder.words = [reply]
        assert not (await session.say(**sent, options=options))[-1].finished.degraded
        await stack.settle()

    walks = [message.content for message in chatter(42)]
    for number in range(42):
        if number in (8, 16, 34):
            await turn(ToolCall("c", "weather", "{}"), text="Check the weather in Oslo.")
            for last in False, False, True:
                result = {"role": "tool", "tool_call_id": "c", "content": f"Sleet at gate K{number}. " * 12}
                await turn("It is wet." if last else ToolCall("c", "weather", "{}"), messages=[result])
        else:
            await turn(walks[2 * number + 1], text=ASKED.get(number, walks[2 * number]))

    stored = (await session.list_messages(page_size=1000)).messages
    log = [
        {"role": "system", "content": "Be brief."},
        *(to_openai(m) | {"time": m.receive_time} for m in stored),
    ]
    case = ReplayCase.parse(json.dumps({"id": 1, "messages": log, "tools": TOOLS}), ZONE)
    prompts = Player(stack.memory, tracker(), case.tools).play(case.messages)
    assert [p.messages for p in prompts] == [g.context.messages for g in stack.decoder.generations]

    assert prompts[-1].snapshot.version > 3
    assert any(prompt.trace.shifted is not None for prompt in prompts)
    (chinese,) = [prompt for prompt in prompts if prompt.messages[-1].content.endswith(ASKED[31])]
    assert any("terrier" in case.messages[seq].text for seq in chinese.ranked[:3])
    assert "terrier" in text_of(chinese.messages)
    keywords = (await session.search(query="terrier", keywords_only=True)).hits
    assert ASKED[3] in [hit.text for hit in keywords]


def test_replay_imports_neither_torch_nor_ray():
    check = "import sys, longtalk_server.offline.replay; print(sorted({'torch', 'ray'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"


@pytest.mark.parametrize("index_chars", [1_000, 100_000])
def test_replay_recalls_by_meaning_within_the_cap_and_past_it(tmp_path, index_chars):
    call = {"id": "c", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "A terrier chewed through our cable."}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "Rain.", "tool_call_id": "c", "time": "2024-01-01T10:00:00"},
    ]
    for n in range(30):
        messages += [
            {"role": "assistant", "content": "Go on."},
            {"role": "user", "content": f"Invoice {n} is paid."},
        ]
    line = json.dumps({"id": "a", "messages": messages, "questions": [{"text": "狗咬坏了什么？"}]})
    (path := tmp_path / "log.jsonl").write_bytes(f"\ufeff{line}\r\n\r\n".encode())

    (row,) = replay_file(path, memory={"index_chars": index_chars})
    assert (row["conversation"], row["question"], row["ranked"][0]) == ("a", 0, 1)
    assert row["prompt"][0]["content"].startswith("Be brief.")
    assert "terrier" in row["prompt"][-1]["content"]
    assert row["prompt"][-1]["content"].endswith("狗咬坏了什么？")


@pytest.mark.parametrize("split", ["day", 3])
def test_replay_asks_in_a_new_session_of_the_same_user(tmp_path, split):
    told = ["I'm allergic to hazelnuts.", "A terrier chewed through our cable.", "Invoice 7 is paid."]
    messages = [
        {"role": role, "content": content, "time": f"2024-01-0{day}T10:00:00"}
        for day, text in enumerate(told, 1)
        for role, content in (("user", text), ("assistant", "Go on."))
    ]
    line = {"id": "a", "messages": messages, "questions": [{"text": "What did the dog damage?"}]}
    (path := tmp_path / "log.jsonl").write_text(json.dumps(line))

    (row,) = (each.as_json() for each in replay(path, Settings(model=MODEL), split))
    system, question = (message["content"] for message in row["prompt"])
    assert told[0] in system
    assert (system + question).count(told[1]) == 1
    assert row["ranked"][0] == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{secret", "Invalid JSON"),
        (b"\xff\xfe", "Invalid JSON"),
        (b'{"id": "a"}', "messages: Field required"),
        (b'{"id": "a", "messages": [{"role": "secret"}]}', "messages.0.role"),
        (b'{"id": "a", "messages": [{"role": "user", "time": "secret"}]}', "messages.0.time"),
    ],
)
def test_replay_names_a_bad_line_without_quoting_it(tmp_path, line, cause):
    (path := tmp_path / "log.jsonl").write_bytes(b'{"id": 1, "messages": []}\n\n' + line)
    with pytest.raises(InvalidError, match=f"line 3: {cause}") as raised:
        replay_file(path)
    assert "secret" not in str(raised.value)
