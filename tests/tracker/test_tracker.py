"""The real encoder, and replay on top of it."""

import json
import subprocess
import sys

import numpy as np
import pytest

from longtalk_server.errors import InvalidError, SetupError
from longtalk_server.memory import Policy
from longtalk_server.replay import replay
from longtalk_server.tracker.encoder import prepare
from longtalk_server.tracker.settings import TrackerSettings
from longtalk_server.tracker.tracker import Tracker

OPTIONS = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "tracker": TrackerSettings(), "budget_tokens": 400}


@pytest.fixture(scope="module")
def tracker():
    return Tracker.load(TrackerSettings())


def test_meaning_crosses_languages(tracker):
    budget, translation, other = tracker.embed(
        ["The budget is thirty thousand.", "预算是三万。", "I like cats."]
    )
    assert budget @ translation > 0.8 > 0.3 > budget @ other


def test_the_fast_encoder_searches_the_vectors_that_the_default_one_stored(tracker):
    fast = Tracker.load(TrackerSettings(encoder="fast"))
    stored = tracker.embed(["The budget is thirty thousand.", "I like cats.", "明天会下雨。"])
    asked = ["How much money can we spend?", "我喜欢猫。", "Will it rain tomorrow?"]
    assert [(stored @ fast.track(text).vector).argmax() for text in asked] == [0, 1, 2]
    assert fast.version == tracker.version
    assert np.array_equal(fast.embed(["I like cats."])[0], stored[1])


def test_batched_is_nearly_alone(tracker):
    texts = [f"Is the {thing} ready?" for thing in ("centrifuge", "lab", "grant report", "very old pump")]
    texts += ["", "好了吗？", "We talked for a while. " * 20 + "Where is the key?", texts[0]]
    for text, focus in zip(texts, tracker.track_all(texts), strict=True):
        assert focus.vector @ tracker.track(text).vector > 0.99


def test_a_stored_vector_does_not_depend_on_its_batch(tracker):
    assert np.array_equal(
        tracker.embed(["A short one.", "Another one."])[0], tracker.embed(["A short one."])[0]
    )
    assert tracker.embed([]).shape == (0, tracker.dimensions)


@pytest.mark.parametrize("text", ["", "🙂", "mixed 文字 текст", "long " * 70_000, "a\ud800b"], ids=range(5))
def test_any_text_gets_a_unit_vector(tracker, text):
    vector = tracker.track(text).vector
    assert vector.dtype == np.float32
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-4)


def test_an_encoder_that_cannot_load_is_named_and_leaves_nothing(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    with pytest.raises(SetupError, match="empty"):
        prepare(TrackerSettings(encoder=str(empty), cache=tmp_path / "cache"))
    assert not [path for path in (tmp_path / "cache").iterdir() if path.is_dir()]


def test_replay_imports_neither_torch_nor_ray():
    check = "import sys, longtalk_server.replay; print(sorted({'torch', 'ray'} & sys.modules.keys()))"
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

    (row,) = replay(path, policy=Policy(index_chars=index_chars), **OPTIONS)
    assert (row["conversation"], row["question"], row["ranked"][0]) == ("a", 0, 1)
    assert row["prompt"][0]["content"].startswith("Be brief.")
    assert "terrier" in row["prompt"][-1]["content"]
    assert row["prompt"][-1]["content"].endswith("狗咬坏了什么？")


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
        list(replay(path, policy=Policy(), **OPTIONS))
    assert "secret" not in str(raised.value)
