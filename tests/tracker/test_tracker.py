"""The real encoder."""

import numpy as np
import pytest

from longtalk_server.errors import SetupError
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.encoder import prepare
from longtalk_server.tracker.tracker import Tracker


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
    assert [(stored @ fast.track(text)).argmax() for text in asked] == [0, 1, 2]
    assert fast.version == tracker.version
    assert np.array_equal(fast.embed(["I like cats."])[0], stored[1])


def test_batched_is_nearly_alone(tracker):
    texts = [f"Is the {thing} ready?" for thing in ("centrifuge", "lab", "grant report", "very old pump")]
    texts += ["", "好了吗？", "We talked for a while. " * 20 + "Where is the key?", texts[0]]
    for text, vector in zip(texts, tracker.track_all(texts), strict=True):
        assert vector @ tracker.track(text) > 0.99


def test_a_stored_vector_does_not_depend_on_its_batch(tracker):
    assert np.array_equal(
        tracker.embed(["A short one.", "Another one."])[0], tracker.embed(["A short one."])[0]
    )
    assert tracker.embed([]).shape == (0, tracker.dimensions)


@pytest.mark.parametrize("text", ["", "🙂", "mixed 文字 текст", "long " * 70_000, "a\ud800b"], ids=range(5))
def test_any_text_gets_a_unit_vector(tracker, text):
    vector = tracker.track(text)
    assert vector.dtype == np.float32
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-4)


def test_an_encoder_that_cannot_load_is_named_and_leaves_nothing(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    with pytest.raises(SetupError, match="empty"):
        prepare(TrackerSettings(encoder=str(empty), cache=tmp_path / "cache"))
    assert not [path for path in (tmp_path / "cache").iterdir() if path.is_dir()]
