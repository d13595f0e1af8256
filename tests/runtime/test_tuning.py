"""The defaults that follow the engine."""

import json

import pytest

from longtalk_server.runtime.tuning import NARROW_RECALL_TOKENS, SMALL_MODEL_SYSTEM, tuned
from longtalk_server.settings import load_settings
from stack import MODEL


def defaults(**flags):
    settings = tuned(load_settings(**{"model": MODEL, "decode": {"device": "cpu"}} | flags))
    return settings.memory.recall_tokens, settings.memory.quote_window, settings.system


def test_a_small_model_on_a_cpu_recalls_little_and_is_reminded():
    assert defaults() == (NARROW_RECALL_TOKENS, True, SMALL_MODEL_SYSTEM)


def test_an_upstream_and_a_large_model_on_a_gpu_get_none_of_that(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"num_hidden_layers": 36, "hidden_size": 4096}))
    assert defaults(upstream="http://127.0.0.1:1/v1") == (1200, False, "")
    assert defaults(model=str(tmp_path), decode={"device": "cuda"}) == (1200, False, "")


@pytest.mark.parametrize("system", ["", "Be brief."])
def test_what_the_operator_sets_wins_even_if_it_is_the_usual_default(monkeypatch, system):
    monkeypatch.setenv("LONGTALK_MEMORY__RECALL_TOKENS", "1200")
    assert defaults(system=system, memory={"quote_window": False}) == (1200, False, system)
