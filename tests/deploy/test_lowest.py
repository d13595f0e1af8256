"""The server works on the lowest versions that pyproject.toml allows."""

import os
from contextlib import closing

import httpx
import pytest

import launch
from launch import MODEL, Server, jobs_waiting, wait_until

pytestmark = [pytest.mark.soak, pytest.mark.timeout(600)]

NOTES = ["The spare key hangs behind the walnut cabinet.", "我们决定把发布会改到五月四日。"]


def test_a_turn_runs_and_its_messages_are_indexed(postgres_url, tmp_path, monkeypatch):
    if not (command := os.environ.get("LONGTALK_TEST_LOWEST")):
        pytest.skip("LONGTALK_TEST_LOWEST does not name the command of such an install")
    monkeypatch.setattr(launch, "COMMAND", command)
    ontology = tmp_path / "furniture.ttl"
    ontology.write_text('<urn:cabinet> <http://www.w3.org/2004/02/skos/core#prefLabel> "cabinet" .')
    env = {
        "LONGTALK_MODEL": MODEL,
        "LONGTALK_STORE": postgres_url,
        "LONGTALK_MEMORY__ONTOLOGIES": f'["{ontology}"]',
        "LONGTALK_TRACKER__CACHE": str(tmp_path / "encoders"),  # So that these versions convert the encoder.
    }
    with closing(Server(tmp_path, env=env)) as server:
        server.start()
        with server.client() as client:
            session = client.session("main", user_id="ann")
            session.append([{"role": "user", "content": note} for note in NOTES])
            assert "Paris" in session.ask("What is the capital of France?", max_tokens=12).text
        body = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}
        answer = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=60).raise_for_status()
        assert answer.json()["choices"][0]["message"]["content"]
        wait_until(lambda: not jobs_waiting(server.url), 60)
        assert "walnut" in server.run("search", "Where is the key?", "--user", "ann", command=command).stdout
        doctor = launch.longtalk("doctor", "--data", server.data, command=command, env=env)
        assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    log = server.data / "longtalk.log"
    assert not log.exists() or log.read_text() == ""
