"""The real encoder."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from longtalk_server.domain.vectors import Gist, unit
from longtalk_server.errors import SetupError
from longtalk_server.memory.search.chunks import embeddable
from longtalk_server.offline.training.episodes import read_episodes
from longtalk_server.settings.sections import FULL, TrackerSettings
from longtalk_server.text.cues import may_ask_to_hide
from longtalk_server.tracker import passes
from longtalk_server.tracker.encoder import prepare
from longtalk_server.tracker.models.files import MODEL_FILE
from longtalk_server.tracker.models.networks import MeanPooled
from longtalk_server.tracker.models.packed import Lexicon, PackedEncoder
from longtalk_server.tracker.screener import INTENTS
from longtalk_server.tracker.tracker import Tracker
from memory.talk import message

VALIDATION = Path(__file__).parents[2] / "data/reader/validation"
TEXTS = [
    "The budget is thirty thousand.",
    "预算是三万。",
    "I like cats.",
    "Ｗｏｗ,  café 🙂\nok",
    "Is the pump ready?",
]


@pytest.fixture(scope="module")
def tracker():
    return Tracker.load(TrackerSettings())


def embed(tracker, *texts, by_user=True):
    return tracker.embed([Gist((text,), by_user) for text in texts])


@pytest.mark.parametrize("by_user", [True, False])
def test_meaning_crosses_languages(tracker, by_user):
    budget, translation, other = embed(tracker, *TEXTS[:3], by_user=by_user)
    assert budget @ translation > 0.8 > 0.3 > budget @ other


def test_the_packed_graph_is_the_hubs_encoder_and_the_archive_stays_in_its_space(tracker):
    folder, tokenizer, network = (
        prepare(TrackerSettings())[FULL],
        Tokenizer.from_pretrained(FULL),
        MeanPooled(FULL),
    )
    ids, packed = (
        [tokenizer.encode(text).ids for text in TEXTS],
        PackedEncoder(folder / MODEL_FILE, Lexicon(folder), 1),
    )
    with torch.no_grad():
        wanted = unit(np.array([network(torch.tensor([each]))[0].numpy() for each in ids]))
    assert [*map(packed.lexicon.ids, TEXTS)] == ids
    assert (unit(packed(TEXTS)) * wanted).sum(axis=1).min() > 0.995
    assert np.array_equal(packed(TEXTS), [packed([text])[0] for text in TEXTS])
    for by_user, least in (True, 0.85), (False, 0.75):
        assert (embed(tracker, *TEXTS, by_user=by_user) * wanted).sum(axis=1).mean() > least


def test_a_short_order_is_searched_for_with_the_default_encoders_own_vector(tracker):
    folder, order = prepare(TrackerSettings())[FULL], "Write the abstract for our paper."
    (exact,) = unit(PackedEncoder(folder / MODEL_FILE, Lexicon(folder), 1)([order]))
    tracked = tracker.track_all([TEXTS[0], order, TEXTS[-1]])
    assert np.allclose(tracked, [*embed(tracker, TEXTS[0]), exact, *embed(tracker, TEXTS[-1])], atol=1e-5)


def test_the_fast_encoder_searches_the_vectors_that_the_default_one_stored(tracker):
    fast = Tracker.load(TrackerSettings(encoder="fast"))
    stored = embed(tracker, "The budget is thirty thousand.", "I like cats.", "明天会下雨。")
    asked = ["How much money can we spend?", "我喜欢猫。", "Will it rain tomorrow?"]
    assert [(stored @ fast.track(text)).argmax() for text in asked] == [0, 1, 2]
    assert fast.version == tracker.version
    assert np.allclose(embed(fast, "I like cats.")[0], stored[1], atol=1e-5)


def test_batched_equals_alone(tracker):
    texts = [f"Is the {thing} ready?" for thing in ("centrifuge", "lab", "grant report", "very old pump")]
    texts += ["", "好了吗？", "We talked for a while. " * 20 + "Where is the key?", texts[0]]
    other = Tracker.load(TrackerSettings())
    assert np.allclose(tracker.track_all(texts), [*map(other.track, texts)], atol=1e-5)
    alone = [embed(other, text, by_user=False)[0] for text in texts]
    assert np.allclose(embed(tracker, *texts, by_user=False), alone, atol=1e-4)
    assert tracker.embed([]).shape == (0, tracker.dimensions)


def test_one_pass_serves_the_search_the_reading_and_the_archive(tracker, monkeypatch):
    encoded, states = [], PackedEncoder.states
    monkeypatch.setattr(PackedEncoder, "states", lambda own, ids: encoded.extend(ids) or states(own, ids))
    asked = message(0, "user", "The harbour was foggy this morning. Why does fog form over water?")
    reply = message(1, "assistant", "What a lovely harbour that is! Do you often walk there?")
    tracker.track(asked.text)
    assert len(encoded) == 2
    assert len(tracker.reader.read([(None, asked), (asked, reply)])[0].statements) == 2
    assert len(tracker.embed([gist for _, gist in embeddable([asked, reply])])) == 2
    assert len(encoded) == 2


def test_what_is_only_skimmed_would_have_had_no_intent_and_nothing_to_keep(tracker, monkeypatch):
    lines = [line for episode in read_episodes(VALIDATION) for line in episode]
    wanted = [line.sentence for line in lines if line.act in ("forget", "offer", "result")]
    said = [(None, message(0, "user" if each.by_user else "assistant", each.text)) for each in wanted]

    def found(reader):
        return {
            (at, each.intent, each.act == "forget")
            for at, reading in enumerate(reader.read(said))
            for each in reading.statements
        }

    skimming = found(tracker.reader)
    monkeypatch.setattr(passes, "SUSPECT", 1e-30)
    monkeypatch.setattr(passes, "NOTABLE", 0)
    thorough = found(Tracker.load(TrackerSettings()).reader)
    assert len(thorough) > 80
    assert len(thorough - skimming) <= 1
    assert not [each for each in thorough - skimming if any(each[1:])]


def test_the_skimmer_passes_over_nothing_that_the_screener_would_find(tracker):
    files = (VALIDATION.parent / "screening").glob("*.txt")
    sections = (each.splitlines() for file in files for each in file.read_text("utf-8").split("\n\n"))
    lines = (line for header, *own in sections if header.strip("[]") in INTENTS for line in own)
    texts = [line for line in lines if not may_ask_to_hide(line)]  # The others never rest on the skimmer.
    own = tracker.reader._passes
    anyway = ["secret" if each.tells_secret else "" for each in own.read(texts)]
    fully, skimming = (
        [each.intent or found for each, found in zip(screen(texts), anyway, strict=True)]
        for screen in (own.screen_fully, own.screen)
    )
    assert sum(map(bool, fully)) > 100
    assert skimming == fully


def test_a_guessed_context_does_not_decide_whether_a_sentence_lasts(tracker, monkeypatch):
    reply = message(0, "assistant", "A quiet walk by the lake sounds pleasant.")
    walks = product(("garden", "tram", "museum"), ("windy", "foggy", "lively"), ("orchard", "market"))
    said = [
        (reply, message(1, "user", "We strolled past the {} toward the {} {}.".format(*w))) for w in walks
    ]
    skimming = [each.statements[0].lasts for each in tracker.reader.read(said)]
    monkeypatch.setattr(passes, "NOTABLE", 0)
    assert skimming == [
        each.statements[0].lasts for each in Tracker.load(TrackerSettings()).reader.read(said)
    ]


@pytest.mark.parametrize("text", ["", "🙂", "mixed 文字 текст", "long " * 70_000, "a\ud800b"], ids=range(5))
def test_any_text_gets_a_unit_vector(tracker, text):
    for vector in tracker.track(text), embed(tracker, text, by_user=False)[0]:
        assert vector.dtype == np.float32
        assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-4)


def test_an_encoder_that_cannot_load_is_named_and_leaves_nothing(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    with pytest.raises(SetupError, match="empty"):
        prepare(TrackerSettings(encoder=str(empty), cache=tmp_path / "cache"))
    assert not [path for path in (tmp_path / "cache").iterdir() if path.is_dir()]
