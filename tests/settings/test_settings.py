from pathlib import Path

import pytest

from longtalk_server.errors import SetupError
from longtalk_server.settings import load_settings
from longtalk_server.settings.loading import names


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "longtalk.toml").write_bytes(text.encode())
        return tmp_path / "longtalk.toml"

    return write


def test_flags_win_over_variables_which_win_over_the_file(config, monkeypatch):
    file = config(
        "\ufeffbudget = 300\r\nmax_tokens = 3\r\ngrpc_port = 3\r\n[decode]\r\nthreads = 3\r\nmax_batch = 3"
    )
    for name in "BUDGET", "MAX_TOKENS", "DECODE__THREADS":
        monkeypatch.setenv(f"LONGTALK_{name}", "400")
    settings = load_settings(file, budget=500, model=None)
    assert (settings.budget, settings.max_tokens, settings.grpc_port) == (500, 400, 3)
    assert (settings.decode.threads, settings.decode.max_batch) == (400, 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[decode]\nthread = 2", r"no setting decode\.thread\. Did you mean decode\.threads\?"),
        ("[memory]\nwindow_turns = 'many'", r"memory\.window_turns is bad"),
        ("budget = ", "cannot be read"),
    ],
)
def test_a_bad_file_is_named(config, text, cause):
    with pytest.raises(SetupError, match=cause):
        load_settings(config(text))


def test_secrets_are_not_shown():
    assert "hunter2" not in repr(load_settings(store="postgresql://me:hunter2@db/x"))


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")
    assert [name for name in names() if f"| `{name}` |" not in page] == []
