"""Starting, dying and stopping. These run last, since they take the shared server down."""

import contextlib
import ipaddress
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from launch import COMMAND, MODEL, free_ports, jobs_waiting, longtalk, still_running, wait_until
from longtalk import Reply, TextDelta, UnavailableError
from longtalk.v1 import longtalk_pb2 as pb


def is_loopback(address):
    ip = ipaddress.ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def statuses_until_closed(url, patience_s=90):
    seen, deadline = set(), time.monotonic() + patience_s
    with httpx.Client() as http, contextlib.suppress(httpx.TransportError):
        while time.monotonic() < deadline:
            seen.add(http.get(url).status_code)
            time.sleep(0.02)
    return seen


def test_it_stays_on_loopback_and_under_5_gb(server, session):
    session.ask("Hello", max_tokens=2)
    sockets = [connection for process in server.processes() for connection in process.net_connections()]
    assert {server.grpc_port, server.http_port} <= {connection.laddr.port for connection in sockets}
    assert [c for c in sockets if not all(map(is_loopback, filter(None, (c.laddr, c.raddr))))] == []
    assert sum(process.memory_full_info().pss for process in server.processes()) < 3.5e9


def test_with_cached_models_a_proxy_is_asked_for_nothing(server, servers_proxy, session):
    assert session.ask("I keep bees on the roof.", max_tokens=2).text
    wait_until(lambda: not jobs_waiting(server.url))
    assert server.run("sessions", env=servers_proxy.variables).returncode == 0
    assert servers_proxy.asked == []


def test_serves_proxy_blames_the_caller_for_a_header_that_is_not_utf_8(server):
    for name in "X-Session-Id", "X-Request-Id", "traceparent":
        assert httpx.get(f"{server.url}/v1/models", headers={name: b"caf\xe9"}).status_code == 400
    assert httpx.get(f"{server.url}/v1/nothing").status_code == 404


def test_no_message_text_is_logged(server, session):
    session.ask("The passphrase is quokkaberry.", max_tokens=2)
    with contextlib.suppress(Exception):
        session.ask("quokkaberry " * 3000)
    logs = [server.output, *server.data.glob("*.log"), *(server.data / "ray/session_latest/logs").rglob("*")]
    assert len(logs) > 10
    assert [log for log in logs if log.is_file() and b"quokkaberry" in log.read_bytes()] == []


def test_a_second_server_is_refused_the_folder_and_the_ports(server, tmp_path):
    grpc_port, http_port = free_ports(2)
    for data, port, cause in (
        (server.data, grpc_port, "Another server"),
        (tmp_path, server.grpc_port, "--grpc-port"),
    ):
        result = longtalk("serve", "--data", data, "--grpc-port", port, "--http-port", http_port)
        assert result.returncode == 1
        assert cause in result.stderr
        assert "Traceback" not in result.stderr


def test_the_start_told_which_actors_it_waited_for(server):
    assert re.search(r"[1-5] of 6 are up after \d+ s\. Waiting for .*decode", server.output.read_text())


def test_turns_go_on_without_the_tracker_summariser_and_indexer(server, session):
    session.append([{"role": "user", "content": "The spare key hangs behind the walnut cabinet."}])
    for replica in [server.replica(name) for name in ("tracker", "summariser", "indexer")]:
        replica.kill()
    assert session.ask("Where is the key?", max_tokens=3).finished.degraded == ["tracker"]


@pytest.mark.parametrize("deployment", ["decode", "coordinator"])
def test_a_reply_whose_actor_dies_is_completed_once_by_the_retry(server, deployment):
    with server.client(retry_s=200) as client:
        session, events = client.session(f"killed {deployment}"), []
        for event in session.chat("Count from 1 to 900, with every number on its own line.", max_tokens=40):
            if isinstance(event, TextDelta) and len(events) == 1:
                server.replica(deployment).kill()
            events.append(event)
        question, answer = session.messages()
        assert (question.role, answer.content, answer.status) == (
            "user",
            Reply.of(events).text,
            pb.MESSAGE_STATUS_COMPLETE,
        )


def test_a_watch_outlives_the_gateway_and_the_coordinator(server):
    with server.client(retry_s=200) as client, contextlib.closing(client.watch()) as changes:
        session = client.session("watched")
        floors = (change.slot.current.value for change in changes if change.session_id == session.id)
        session.set_slot("floor", "1")
        assert next(floors) == "1"
        replicas = [server.replica(name) for name in ("coordinator", "gateway")]
        session.set_slot("floor", "2")
        for replica in replicas:
            replica.kill()
        session.set_slot("floor", "3")
        assert [next(floors), next(floors)] == ["2", "3"]


def test_kill_9_loses_nothing_acknowledged_and_a_stop_leaves_nothing(server, servers_proxy):
    with server.client(retry_s=0) as client:
        session = client.session("durable")
        acknowledged = [
            *session.append([{"role": "user", "content": f"Note {n}."} for n in range(20)]).message_ids
        ]
        reply = session.ask("Hello", max_tokens=3)
        stream = session.chat("Count from 1 to 900.", max_tokens=900, request_id="cut off")
        acknowledged += reply.started.parent_id, reply.finished.message_id, next(stream).parent_id
        server.kill()
        with pytest.raises(UnavailableError):
            list(stream)
    server.start()
    with server.client() as client:
        session = client.session("durable")
        assert [message.id for message in session.messages()] == acknowledged
        assert session.ask("Are you there?", max_tokens=2).text
    scratch = (server.data / "ray").resolve()
    with ThreadPoolExecutor(1) as meanwhile, server.client(retry_s=0) as client:
        next(changes := client.watch())
        statuses = meanwhile.submit(statuses_until_closed, f"{server.url}/v1/models")
        assert server.stop() == (0, [])
        with pytest.raises(UnavailableError, match="gateway is stopping"):
            list(changes)
    assert statuses.result() - {200} == {503}
    assert not scratch.exists()
    assert servers_proxy.asked == []  # Some libraries report only as they exit.
    assert "Traceback" not in server.output.read_text()


def test_chat_starts_a_server_of_its_own_and_takes_it_down(tmp_path):
    env = {"LONGTALK_DATA": str(tmp_path), "LONGTALK_MODEL": MODEL, "LONGTALK_GRPC_PORT": str(*free_ports(1))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [COMMAND, "chat", "--max-tokens", "3"], env=os.environ | env, cwd=tmp_path, **pipes
    ) as chat:
        print("Hello", file=chat.stdin, flush=True)
        assert chat.stdout.readline().strip()
        started = psutil.Process(chat.pid).children(recursive=True)
        chat.communicate(timeout=90)
    assert (chat.returncode, len(started) > 6, still_running(started)) == (0, True, [])
