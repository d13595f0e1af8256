"""The training of the head for secrets, on a few sentences."""

import re
from functools import partial
from pathlib import Path

import torch

from longtalk_server.offline import secrets
from longtalk_server.offline.training.episodes import read_episodes
from longtalk_server.settings.sections import FULL, TrackerSettings
from longtalk_server.tracker.encoder import prepare
from longtalk_server.tracker.models.files import READER_FILE
from longtalk_server.tracker.models.packed import Lexicon, PackedEncoder
from longtalk_server.tracker.secrets import SecretsHead

DATA = Path(__file__).parents[2] / "data/reader"


def test_the_head_serves_what_it_was_taught(tmp_path, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    for name, value in {"DRAWS": {"tells": 4, "resembles": 4}, "LESSON_BATCHES": 0, "EPOCHS": 20}.items():
        monkeypatch.setattr(secrets, name, value)
    episodes = read_episodes(DATA / "train")
    labelled = secrets.labelled_secrets(DATA, [episodes[0], episodes[-1]], ["green tea", "绿茶"])
    assert [text for text in labelled if re.search(r"[{}|]|\$[a-z]", text)] == []
    folder = prepare(TrackerSettings())[FULL]
    reader = PackedEncoder(folder / READER_FILE, Lexicon(folder), 1)
    secrets.train_secrets(labelled, reader, tmp_path / "head")

    states = reader.states([*map(reader.lexicon.ids, labelled)])
    assert [*map(SecretsHead(tmp_path / "head").finds_one, states)] == [*labelled.values()]
