"""The OpenAI package in front, and a real llama-server behind."""

import os
import shutil
import subprocess

import httpx
import pytest
from openai import AuthenticationError, OpenAI

from launch import Server, free_ports, longtalk, wait_until
from longtalk import UnauthenticatedError


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not (shutil.which("llama-server") and (gguf := os.environ.get("LONGTALK_TEST_GGUF"))):
        pytest.skip("it needs llama-server, and a model file named by LONGTALK_TEST_GGUF")
    (port,) = free_ports(1)
    command = [
        "llama-server",
        "-m",
        gguf,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "-t",
        "1",
        "-c",
        "1024",
    ]
    with subprocess.Popen(
        [*command, "-np", "1", "--api-key", "sesame"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def relay(llama, tmp_path_factory):
    server = Server(
        tmp_path_factory.mktemp("relay"), "--upstream", llama, env={"LONGTALK_REMOTE__KEY": "sesame"}
    )
    server.key = longtalk("keys", "create", "--data", server.data).stdout.strip()
    try:
        server.start()
        yield server
    finally:
        server.close()


def test_llama_cpp_reuses_the_prefix(relay):
    client = OpenAI(base_url=f"{relay.url}/v1", api_key=relay.key, default_headers={"X-Session-Id": "main"})
    (model,) = client.models.list()
    history, usages = [], []
    for text in "Name a river.", "Name a mountain.", "Name a lake.":
        history.append({"role": "user", "content": text})
        with client.chat.completions.stream(
            model=model.id,
            messages=history,
            max_tokens=8,
            temperature=0,
            stream_options={"include_usage": True},
        ) as stream:
            chunks = [event.chunk for event in stream if event.type == "chunk"]
        history.append(
            {
                "role": "assistant",
                "content": "".join(c.delta.content or "" for k in chunks for c in k.choices),
            }
        )
        usages.append(chunks[-1].usage)
    assert all(message["content"] for message in history)
    assert (
        usages[-1].prompt_tokens_details.cached_tokens >= usages[-2].prompt_tokens > usages[0].prompt_tokens
    )
    with relay.client(api_key=relay.key) as grpc:
        assert [message.content for message in grpc.session("main").messages()] == [
            m["content"] for m in history
        ]
    assert "libtorch" not in str(relay.replica("decode").memory_maps())


def test_a_prompt_past_its_context_is_shrunk(relay):
    with relay.client(api_key=relay.key) as client:
        session = client.session("long")
        session.append(
            [
                {"role": role, "content": "We walked along the river and then came home again before dark."}
                for role in ("user", "assistant") * 36
            ]
        )
        assert 0 < session.ask("Where did we walk?", max_tokens=4).finished.prompt_tokens < 1024


def test_both_ports_want_the_key(relay):
    with relay.client() as client, pytest.raises(UnauthenticatedError):
        client.session("main").ask("Hello")
    with pytest.raises(AuthenticationError):
        OpenAI(base_url=f"{relay.url}/v1", api_key="wrong").models.list()
    assert "main" in relay.run("sessions", env={"LONGTALK_API_KEY": relay.key}).stdout
