"""The first chat's question, and the check of a model before its download."""

import json

import pytest

from longtalk_server.errors import SetupError
from longtalk_server.local import choosing, room
from longtalk_server.settings import Settings
from longtalk_server.settings.model import BILINGUAL_MODEL, DEFAULT_MODEL
from longtalk_server.settings.sections import DecodeSettings


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "check_room", lambda *_: None)

    def choose(*answers, can_ask=True, anew=False, **settings):
        waiting = list(answers)
        monkeypatch.setattr("builtins.input", lambda: waiting.pop(0))
        flags = choosing.chat_flags(Settings(data=tmp_path / "data", **settings), can_ask=can_ask, anew=anew)
        assert not waiting
        return flags

    return choose


def test_it_asks_once_and_enter_takes_the_quick_model(choose, capsys):
    assert choose(can_ask=False) == []
    assert choose("") == choose() == choose(can_ask=False) == [f"--model={DEFAULT_MODEL}"]
    assert "English and Chinese" in capsys.readouterr().err
    assert choose("7", "2", anew=True) == choose() == [f"--model={BILINGUAL_MODEL}"]


def test_the_users_own_server_needs_a_url_and_the_settings_go_first(choose):
    assert choose(model="mine") == []
    assert choose("3", "localhost", "3", " http://127.0.0.1:9/v1") == ["--upstream=http://127.0.0.1:9/v1"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "mamba"}, "full or sliding attention"),
        ({"model_type": "llama", "hidden_size": 1 << 20, "num_hidden_layers": 99}, r"download of [\d,.]+ GB"),
        ({"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 1}, "at least 2.0 GB of memory"),
    ],
)
def test_a_model_is_refused_from_its_configuration_alone(tmp_path, monkeypatch, config, cause):
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(room, "local_files", lambda *_, **__: None)
    monkeypatch.setattr(room, "memory_bytes", lambda: 1 << 30)
    with pytest.raises(SetupError, match=cause):
        room.check_room(str(tmp_path), DecodeSettings(device="cpu"))
