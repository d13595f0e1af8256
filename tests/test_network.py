"""What leaves the machine, and what goes through a proxy. tests/e2e watches a whole server."""

import asyncio
import json
import subprocess
import sys

import httpx
import pytest

from launch import environment
from longtalk._channel import options_for
from longtalk_server.contracts.decode import Context, Generation, Sampling
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.errors import LongtalkError
from longtalk_server.llm.upstream.decoder import UpstreamDecoder
from longtalk_server.llm.upstream.discovery import discover, root_client
from longtalk_server.settings.sections import RemoteSettings
from outside import Proxy, Upstream

LOOPBACK = "localhost,127.0.0.1,::1"


def after_import(variables):
    script = "import json, os, longtalk_server; print(json.dumps(dict(os.environ)))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment(variables)))


def test_importing_the_server_turns_telemetry_off():
    wanted = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
    assert wanted.items() <= after_import(dict.fromkeys(wanted)).items()


@pytest.mark.parametrize(
    ("given", "for_http", "for_grpc"),
    [
        ({}, LOOPBACK, LOOPBACK),
        ({"NO_PROXY": "milvus"}, f"milvus,{LOOPBACK}", f"milvus,{LOOPBACK}"),
        ({"no_proxy": "*", "no_grpc_proxy": "milvus"}, "*", f"milvus,{LOOPBACK}"),
    ],
)
def test_loopback_joins_the_operators_exemptions(given, for_http, for_grpc):
    found = after_import(Proxy().variables | given)
    assert (found["no_proxy"], found["no_grpc_proxy"]) == (for_http, for_grpc)


async def test_a_local_upstream_is_reached_directly(proxy):
    with Upstream("small").start() as upstream:
        assert (await asyncio.to_thread(discover, upstream.url, RemoteSettings())).model == "small"
        with root_client(upstream.url, RemoteSettings()) as http:
            assert http.get("props").status_code == 404
        decoder = UpstreamDecoder(upstream.url, "small", RemoteSettings())
        generation = Generation(
            "one", Context("default", "talk", (ChatMessage("user", "Hello"),)), Sampling(4)
        )
        assert [output async for output in decoder.generate(generation)][-1].reason == "stop"
        await decoder.close()
    assert proxy.asked == []


def test_a_remote_upstream_is_reached_through_the_proxy(proxy):
    with pytest.raises(httpx.HTTPStatusError):
        discover("http://models.invalid/v1", RemoteSettings())
    assert proxy.asked == ["GET http://models.invalid/v1/models HTTP/1.1"]


async def test_so_are_its_replies(proxy):
    decoder = UpstreamDecoder("http://models.invalid/v1/?team=a", "small", RemoteSettings(warm=True))
    with pytest.raises(LongtalkError):
        await decoder.warm(Context("default", "talk", (ChatMessage("user", "Hello"),)))
    await decoder.close()
    assert proxy.asked == ["POST http://models.invalid/v1/chat/completions?team=a HTTP/1.1"]


@pytest.mark.parametrize(
    ("targets", "is_proxied"),
    [
        (["127.0.0.1:1", "127.8.0.1:1", "LocalHost:1", "[::1]:1", "0.0.0.0:1", "dns:///localhost:1"], False),
        (["chat.invalid", "localhost.invalid:1", "notlocalhost:1", "192.0.2.1:1"], True),
    ],
)
def test_the_client_leaves_only_other_machines_to_the_proxy(targets, is_proxied):
    assert {dict(options_for(target))["grpc.enable_http_proxy"] for target in targets} == {is_proxied}
