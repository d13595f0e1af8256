from huggingface_hub import constants

from longtalk_server.llm.hub import fetch_tokenizer


def test_a_whole_revision_is_used_offline_when_a_newer_one_is_only_partly_cached(tmp_path, monkeypatch):
    repository, whole, partial = tmp_path / "models--acme--chat", "a" * 40, "b" * 40
    for revision in (whole, partial):
        (repository / "snapshots" / revision).mkdir(parents=True)
        (repository / "snapshots" / revision / "tokenizer.json").write_text("{}")
    (repository / "snapshots" / whole / "tokenizer_config.json").write_text('{"chat_template": "x"}')
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(partial)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch_tokenizer("acme/chat").name == whole
