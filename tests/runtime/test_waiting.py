"""What a cluster's start waits for, and what it does not."""

import asyncio
import logging

import pytest
from huggingface_hub import constants, hf_api
from tenacity import wait_none

from longtalk_server.errors import SetupError
from longtalk_server.llm import hub
from longtalk_server.runtime import waiting
from longtalk_server.runtime.startup import check_upstream_is_up, open_store
from longtalk_server.settings import Settings
from outside import Hub, Postgres, Upstream


@pytest.fixture
def late_hub(tmp_path, monkeypatch):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")
    (model / "tokenizer.json").write_text("{}")
    (model / "tokenizer_config.json").write_text('{"chat_template": "x"}')
    with Hub({"acme/chat": model}) as server:
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(
            constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            f"{server.url}/{{repo_id}}/resolve/{{revision}}/{{filename}}",
        )
        yield server


def awaited(action, *arguments):
    with pytest.raises(SetupError) as raised:
        action(*arguments)
    return waiting.awaited_service(raised.value)


def test_a_hub_that_is_away_is_awaited_even_if_part_of_the_model_is_cached(late_hub):
    assert awaited(hub.fetch_config, "acme/chat") == "the model hub"
    late_hub.start()
    hub.fetch_config("acme/chat")
    for late_hub.status in 429, 503:
        assert awaited(hub.fetch_tokenizer, "acme/chat") == "the model hub"
    late_hub.status = 200
    assert (hub.fetch_tokenizer("acme/chat") / "tokenizer.json").exists()


def test_a_wrong_model_a_cache_that_cannot_be_written_and_offline_mode_are_not_awaited(
    late_hub, monkeypatch, tmp_path
):
    late_hub.start()
    assert awaited(hub.fetch_tokenizer, "acme/misspelt") == ""
    assert awaited(hub.fetch_weights, "acme/chat") == ""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "model/config.json/cache"))
    assert awaited(hub.fetch_tokenizer, "acme/chat") == ""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert awaited(hub.fetch_tokenizer, "acme/chat") == ""


def test_postgresql_is_awaited_but_not_a_bad_url_or_a_bad_file(tmp_path):
    assert awaited(open_store, Settings(store=Postgres().url)) == "PostgreSQL"
    for url in "nonsense", f"sqlite:///{tmp_path}/no/such/folder.db":
        assert awaited(open_store, Settings(store=url)) == ""


def test_an_upstream_is_awaited_until_it_gives_any_answer_of_its_own():
    with Upstream("chat") as upstream:
        settings = Settings(upstream=upstream.url)
        assert awaited(check_upstream_is_up, settings) == "the upstream"
        upstream.start().status = 503
        assert awaited(check_upstream_is_up, settings) == "the upstream"
        for upstream.status in 404, 200:
            assert check_upstream_is_up(settings) is None


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_replica_outwaits_the_hub_and_logs_each_try_and_a_final_cause(monkeypatch, caplog, is_async):
    monkeypatch.setitem(waiting.PATIENCE, "wait", wait_none())
    monkeypatch.setattr(waiting, "configure_logs", lambda _: None)

    def start(self, settings, failures):
        if failures:
            raise failures.pop()
        self.settings = settings

    async def start_later(*arguments):
        await asyncio.sleep(0)
        start(*arguments)

    patient = waiting.waiting_replica(
        "decode", type("Replica", (), {"__init__": start_later if is_async else start})
    )
    replica = patient.__new__(patient)
    with caplog.at_level(logging.WARNING):
        await replica.__init__("settings", [hub.HubAwayError("No answer.")] * 30)
        with pytest.raises(SetupError):
            await replica.__init__("others", [SetupError("No GPU.")])
    assert replica.settings == "settings"
    waits = ["Waiting for the model hub. No answer."] * 30
    assert caplog.messages == [*waits, "The decode replica did not start. SetupError: No GPU."]
