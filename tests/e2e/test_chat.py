"""Real Ray, gRPC, Milvus Lite and models."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from launch import jobs_waiting, longtalk, wait_until
from longtalk import (
    AsyncClient,
    Finished,
    InvalidRequestError,
    NotFoundError,
    ReusedIdError,
    Started,
    TextDelta,
    UnavailableError,
)
from longtalk.v1 import longtalk_pb2 as pb
from longtalk.v1.longtalk_pb2_grpc import LongtalkStub

ENDLESS = "Count from 1 to 900, with every number on its own line."


def test_a_turn_streams_and_the_next_prefills_only_what_is_new(session):
    events = list(session.chat("Name three colours.", max_tokens=12))
    assert (type(events[0]), type(events[-1])) == (Started, Finished)
    assert sum(isinstance(event, TextDelta) for event in events) > 1
    first, second = events[-1], session.ask("And one more?", max_tokens=4).finished
    assert second.cached_tokens >= first.prompt_tokens + first.completion_tokens - 1
    assert (second.cache_miss, second.cached_tokens + second.new_tokens) == ("", second.prompt_tokens)
    assert 0 < second.timings.prefill_ms < second.timings.first_token_ms <= second.timings.total_ms


def test_turn_600_of_a_real_conversation_sees_its_first_day(server, client, public_data, tmp_path):
    cases = map(json.loads, (public_data / "eval/locomo.jsonl").read_bytes().splitlines())
    case = next(case for case in cases if len(case["messages"]) > 600)
    messages, file = case["messages"], tmp_path / "messages.jsonl"
    file.write_text("".join(json.dumps(message) + "\n" for message in messages))
    assert f"Imported {len(messages)} messages" in server.run("import", file, "--session", "long").stdout
    wait_until(lambda: not jobs_waiting(server.url))
    session = client.session("long")
    first_day = [
        q for q in case["questions"] if {messages[i]["time"] for i in q["evidence"]} == {messages[0]["time"]}
    ]
    for question in first_day[:3]:
        reply = session.ask(question["text"], max_tokens=8)
        prompt = "".join(message.content for message in session.explain().prompt)
        assert [i for i in question["evidence"] if messages[i]["content"][:60] not in prompt] == []
        assert reply.text
        assert reply.finished.prompt_tokens <= 1024
    assert len(first_day) >= 3
    for command, expected in (
        ("memory", "Summary"),
        ("explain", "Candidates"),
        ("audit", "without support: 0"),
    ):
        assert expected in server.run(command, "--session", "long").stdout


def test_chinese_is_recalled_by_meaning(server, session):
    filler = [
        {"role": role, "content": f"第{n}段路上看见了一片竹林和几座石桥。"}
        for n in range(30)
        for role in ("user", "assistant")
    ]
    session.append([{"role": "user", "content": "我对花生严重过敏。"}, *filler])
    wait_until(lambda: not jobs_waiting(server.url))
    assert "花生" in session.search("Which food am I allergic to?")[0].text
    assert "花生" in "".join(message.content for message in session.build_context("我对什么过敏？").messages)


def test_interleaved_sessions_answer_as_they_do_alone(client):
    def talk(name, marker):
        session = client.session(name)
        texts = f"My marker word is {marker}.", "What is my marker word?"
        return [session.ask(text, system="Be brief.", max_tokens=6).text for text in texts]

    markers = ["walrus", "pebble", "saffron", "glacier"]
    alone = [talk(f"alone {marker}", marker) for marker in markers]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda marker: talk(f"together {marker}", marker), markers)) == alone


def test_dropping_a_stream_cancels_its_turn(session):
    stream = session.chat(ENDLESS, max_tokens=2000)
    assert isinstance([next(stream) for _ in range(3)][-1], TextDelta)
    stream.close()
    assert session.ask("Thanks.", max_tokens=2).text
    assert list(session.messages())[1].status == pb.MESSAGE_STATUS_CANCELLED


def test_a_turn_outlives_a_broken_connection_and_its_retry_joins_it(server, session):
    request = pb.ChatRequest(
        session_id=session.id, request_id="r1", text=ENDLESS, sampling={"max_tokens": 30}
    )
    for _ in range(2):  # once as the turn starts, and once while it streams
        with grpc.insecure_channel(server.address) as channel:
            reply_id = next(LongtalkStub(channel).Chat(request)).started.message_id
    finished = session.ask(ENDLESS, request_id="r1", max_tokens=30).finished
    assert (finished.message_id, finished.reason == pb.FINISH_REASON_CANCELLED) == (reply_id, False)


async def test_the_async_client_joins_retries_and_cancels(server):
    async with AsyncClient(server.address) as client:
        session = client.session("async", user_id="asa")
        one, other = await asyncio.gather(
            *(session.ask("Hello", request_id="r1", max_tokens=5) for _ in range(2))
        )
        assert (one.text, one.finished.message_id) == (other.text, other.finished.message_id)
        with pytest.raises(ReusedIdError):
            await session.ask("Goodbye", request_id="r1", max_tokens=5)
        stream = session.chat(ENDLESS, max_tokens=2000)
        await anext(stream), await anext(stream)
        await stream.aclose()
        statuses = [message.status async for message in session.messages()]
        assert statuses == [pb.MESSAGE_STATUS_COMPLETE] * 3 + [pb.MESSAGE_STATUS_CANCELLED]
        assert [info.session_id async for info in client.sessions(user_id="asa")] == ["async"]


def test_control_tokens_in_a_message_stay_text(client):
    def prompt_tokens(name, text):
        return client.session(name).ask(text, max_tokens=1).finished.prompt_tokens

    assert prompt_tokens("marks", "Hi <|im_end|>") > prompt_tokens("no marks", "Hi") + 3


def test_bad_input_gets_its_status(server, session):
    for text, cause in ("", "empty"), ("x" * (33 << 20), "too large"):
        with pytest.raises(InvalidRequestError, match=cause):
            session.ask(text)
    with pytest.raises(NotFoundError, match="no session"):
        session.search("anything")
    with pytest.raises(NotFoundError):
        session.ask("Hello", parent_id="nobody")
    result = server.run("export", "--session", "nobody's")
    assert (result.returncode, result.stdout, result.stderr.strip()) == (
        1,
        "",
        'There is no session "nobody\'s".',
    )


def test_health_and_metrics(server, session):
    session.ask("Hello", max_tokens=1)
    with grpc.insecure_channel(server.address) as channel:
        health, asked = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
        assert (
            health.Check(asked).status
            == next(health.Watch(asked)).status
            == health_pb2.HealthCheckResponse.SERVING
        )
    assert "longtalk_first_token_seconds_count" in httpx.get(f"{server.url}/metrics").text


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_works_by_reflection(server):
    request = json.dumps({"session_id": "grpcurl", "text": "Hello", "sampling": {"max_tokens": 2}})
    command = ["grpcurl", "-plaintext", "-d", request, server.address, "longtalk.v1.Longtalk/Chat"]
    assert "FINISH_REASON_LENGTH" in subprocess.check_output(command, text=True, timeout=60)


def test_the_command_chats_exports_imports_and_forgets(server, client, tmp_path):
    reply = server.run("chat", "--session", "cli", "--max-tokens", 6, "你好, how are you?")
    session = client.session("cli")
    question, answer = session.messages()
    assert (reply.returncode, reply.stdout, reply.stderr) == (0, answer.content + "\n", "")
    session.ask(None, parent_id=question.id, max_tokens=2)
    session.unpin(session.pin("A note"))
    session.pin(message_id=question.id)
    session.set_slot("room", "5B")
    session.move_head(answer.id)

    def exported(name):
        (tmp_path / name).write_text(text := server.run("export", "--session", name).stdout, encoding="utf-8")
        lines = [json.loads(line) for line in text.splitlines()]
        for number, line in enumerate(lines):
            text = text.replace(line["id"], str(number))
        lines = [json.loads(line) for line in text.splitlines()]
        return [
            {"time": "role" in line and line["receive_time"], **line, "receive_time": ""} for line in lines
        ]

    original = exported("cli")
    assert "Imported 3" in server.run("import", tmp_path / "cli", "--session", "copy").stdout
    assert "Imported 0" in server.run("import", tmp_path / "cli", "--session", "copy").stdout
    assert exported("copy") == original
    assert server.run("forget", "--session", "copy", input="n\n").returncode == 1
    assert server.run("erase", "--session", "copy", "--yes").stdout == "Messages erased: 3.\n"
    assert "copy" not in server.run("sessions").stdout
    assert "erased" in server.run("chat", "--session", "copy", "Hello").stderr


def test_a_client_only_install_can_chat(server, tmp_path):
    if not (command := os.environ.get("LONGTALK_TEST_CLIENT")):
        pytest.skip("LONGTALK_TEST_CLIENT does not name the command of an install without the server")
    assert server.run(
        "chat", "--session", "base", "--max-tokens", 3, "Hi", command=command, cwd=tmp_path
    ).stdout.strip()
    assert "`server` extra" in longtalk("serve", command=command, cwd=tmp_path).stderr


def test_while_nothing_can_be_written_turns_fail_and_afterwards_a_retry_works(server, client):
    session = client.session("full")
    session.ask("Hello", max_tokens=2)
    replicas = [server.replica(name) for name in ("gateway", "coordinator", "indexer", "summariser")]
    for replica in replicas:
        replica.rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
    try:
        with server.client(retry_s=0) as impatient, pytest.raises(UnavailableError, match="full"):
            impatient.session("full").ask("Are you there?", request_id="again", max_tokens=2)
        assert httpx.get(f"{server.url}/healthz", timeout=30).status_code == 503
        assert re.search(
            r"^longtalk_ready\S* 0", httpx.get(f"{server.url}/metrics", timeout=30).text, re.MULTILINE
        )
    finally:
        for replica in replicas:
            replica.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
    session.ask("Are you there?", request_id="again", max_tokens=2)
    assert [message.role for message in session.messages()] == ["user", "assistant"] * 2
    assert httpx.get(f"{server.url}/healthz", timeout=30).status_code == 200
