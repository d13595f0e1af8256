import json

import pytest

from longtalk import InvalidRequestError
from longtalk.transfer.formats import read_conversations

LINES = [
    {"role": "user", "content": "昨天校准了天平。\u2028Next line", "time": "2024-03-01T00:30:00+08:00"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"a": 1}}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "ok"},
]
CLEAN = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in LINES)


@pytest.fixture
def read(tmp_path):
    def read(content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "file").write_bytes(text.encode())
        return read_conversations(tmp_path / "file")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n", " \n\n").rstrip(),
        json.dumps(LINES, indent=2),
        json.dumps({"messages": LINES}),
        CLEAN.replace("T00:30:00+08:00", " 00:30+08:00").replace('"user"', '"User"'),
        CLEAN.replace("2024-03-01T00:30:00+08:00", "Fri, 1 Mar 2024 00:30:00 +0800"),
        CLEAN.replace("2024-03-01T00:30:00+08:00", "2024/03/01 00:30 +08:00").replace(
            '"time"', '"timestamp"'
        ),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, saved):
    (clean,), (other,) = read(CLEAN), read(saved)
    assert (other.events, other.skipped) == (clean.events, [])
    assert [event.message.role for event in clean.events] == ["user", "assistant", "tool"]
    assert clean.events[0].message.time == "2024-03-01T00:30:00+08:00"


def test_a_truncated_file_names_the_place(read):
    with pytest.raises(InvalidRequestError, match="line 3, column"):
        read(CLEAN[:-8])
    with pytest.raises(InvalidRequestError, match="nested too deeply"):
        read("[" * 100_000)
    with pytest.raises(InvalidRequestError, match="holds no message"):
        read("\n")


def test_each_skipped_record_is_reported_and_the_chain_closes_over_it(read):
    bad = [
        {"role": "user", "content": " "},
        {"role": "wizard"},
        7,
        {"role": "user", "content": "x", "time": "01/02/2024"},
    ]
    (conversation,) = read("\n".join(map(json.dumps, [LINES[0], *bad, LINES[1]])))
    assert [cause.split(": ")[0] for cause in conversation.skipped] == [
        "line 2",
        "line 3",
        "line 4",
        "line 5",
    ]
    assert "not one clear time" in conversation.skipped[-1]
    first, last = conversation.events
    assert last.message.parent_id == first.id


def test_sharegpt_calls_are_paired_with_their_results(read):
    turns = [
        ("human", "Hi"),
        ("function_call", '{"name": "f", "arguments": {"城": "北京"}}'),
        ("observation", "ok"),
        ("gpt", "Done"),
    ]
    (conversation,) = read(
        [{"conversations": [{"from": speaker, "value": value} for speaker, value in turns]}]
    )
    _, call, result, reply = [event.message for event in conversation.events]
    assert (call.tool_calls[0].arguments, result.tool_call_id, reply.role) == (
        '{"城": "北京"}',
        call.tool_calls[0].id,
        "assistant",
    )


def test_chatgpt_branches_times_and_the_current_node_are_kept(read):
    def node(parent, role, text):
        message = {"author": {"role": role}, "create_time": 1709224200.0, "content": {"parts": [text]}}
        return {"parent": parent, "message": message}

    mapping = {
        "a": node("q", "assistant", "One"),
        "b": node("q", "assistant", "Two"),
        "q": node("s", "user", "Hi"),
    }
    mapping |= {"s": node("root", "system", ""), "root": {"parent": None, "message": None}}
    (conversation,) = read([{"id": "c1", "mapping": mapping, "current_node": "a"}])
    *messages, moved = conversation.events
    assert [(event.id, event.message.parent_id) for event in messages] == [("q", ""), ("a", "q"), ("b", "q")]
    assert (messages[0].message.time, moved.head_moved.message_id) == ("2024-02-29T16:30:00+00:00", "a")


@pytest.mark.parametrize(
    ("name", "conversations"),
    [("chatgpt-export", 2), ("chatgpt-tree", 1), ("glaive_toolcall_zh_demo", 300), ("gpt-4o-airline", 200)],
)
def test_public_exports_lose_only_empty_messages(public_data, name, conversations):
    found = read_conversations(public_data / "exports" / f"{name}.json")
    assert len(found) == conversations
    assert all(cause.endswith("the message is empty") for each in found for cause in each.skipped)
