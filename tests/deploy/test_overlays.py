"""Each rendered overlay starts as its pods would, from the Dockerfile's image, with its services late."""

import ipaddress
import json
import os
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml

from deploy.cluster import Cluster
from deploy.image import ROOT, Image
from launch import MODEL, free_ports, jobs_waiting
from longtalk import Client
from longtalk_server.llm.hub import fetch_weights
from longtalk_server.settings import Settings
from longtalk_server.tracker.encoder import prepare
from outside import Hub, Postgres, Upstream
from stack import chatter

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900)]

DECISION = {"role": "user", "content": "We decided to move the launch to 4 May."}
LARGE_MODEL = "Qwen/Qwen3-8B"
SERVES_TRIES = 4


@pytest.fixture
def outside():
    """The services, none of them started. The hub offers one small model under the overlays' names."""
    models = dict.fromkeys([Settings().model, Settings().tracker.encoder, LARGE_MODEL], fetch_weights(MODEL))
    with Postgres() as postgres, Hub(models) as hub, Upstream(LARGE_MODEL) as upstream:
        yield SimpleNamespace(postgres=postgres, hub=hub, upstream=upstream)


@pytest.fixture
def make_cluster(kustomize, outside, tmp_path):
    if not (image := os.environ.get("LONGTALK_TEST_IMAGE")):
        pytest.skip("LONGTALK_TEST_IMAGE does not name a folder that tests/deploy/image.py made")
    if os.geteuid() != 0 or not all(map(shutil.which, ["bwrap", "initdb"])):
        pytest.skip("it needs root, bubblewrap and PostgreSQL's initdb")
    secret = yaml.safe_load((ROOT / "k8s/secret.example.yaml").read_text())["stringData"]
    secret |= {"LONGTALK_STORE": outside.postgres.url, "HF_ENDPOINT": outside.hub.url}
    secret |= {"LONGTALK_INDEXER__URI": "", "LONGTALK_INDEXER__TOKEN": ""}
    encoders = set(prepare(Settings().tracker).values())

    def make(overlay, **variables):
        cluster = Cluster(kustomize(overlay), secret | variables, Image(Path(image)), tmp_path, encoders)
        return clusters.enter_context(closing(cluster))

    with ExitStack() as clusters:
        yield make


def start_late(cluster, pod, name, service, tries=SERVES_TRIES):
    """Starts the service once the pod has logged so many failed tries."""
    cluster.wait_for(lambda: pod.logs().count(f"Waiting for {name}.") >= tries)
    service.start()


def connect(cluster):
    """Waits as KubeRay does, and makes a key as the docs say. Returns a client and the HTTP URL."""

    def is_running():
        application = cluster.application()
        assert application["status"] != "DEPLOY_FAILED", application["message"]
        return application["status"] == "RUNNING"

    cluster.wait_for(is_running)
    for probe in "livenessProbe", "readinessProbe":
        cluster.wait_for(lambda probe=probe: all(pod.passes(probe) for pod in cluster.pods), 60)
    status, key = cluster.pods[0].run("longtalk", "keys", "create", "--tenant", "acme")
    assert status == 0, key
    first, second = cluster.of("serving")
    url, headers = f"http://{second.address}:8000", {"Authorization": f"Bearer {key.strip()}"}
    assert httpx.get(f"{url}/v1/models", timeout=30).status_code == 401
    time.sleep(2)  # A new key takes this long to reach every gateway.
    assert httpx.get(f"{url}/v1/models", headers=headers, timeout=30).status_code == 200
    return Client(f"{first.address}:50051", api_key=key.strip()), url


def assert_confined(cluster):
    processes, addresses = [process for pod in cluster.pods for process in pod.processes()], set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            assert 0 not in process.uids() or process.name() == "bwrap"
            addresses |= {
                end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end
            }
    ips = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses]
    assert len(processes) > 20
    assert [ip for ip in ips if not ip.is_loopback] == []


def test_without_auth_options_the_head_aborts(make_cluster):
    cluster = make_cluster("cpu")
    del cluster.spec["rayClusterConfig"]["authOptions"]
    with pytest.raises(AssertionError, match=r"(?s)ended.*no authentication token"):
        cluster.start()


def test_the_cpu_overlay_waits_for_postgresql_but_not_milvus_then_chats_and_logs(make_cluster, outside):
    cluster = make_cluster(
        "cpu",
        LONGTALK_DECODE__THREADS="1",  # The machine may lack a pod's four cores.
        LONGTALK_INDEXER__URI=f"http://127.0.0.1:{free_ports(1)[0]}",
    )
    outside.hub.start()
    cluster.start()
    start_late(cluster, cluster.pods[0], "PostgreSQL", outside.postgres, SERVES_TRIES + 1)
    client, _ = connect(cluster)
    with client:
        assert "Paris" in client.session("main").ask("What is the capital of France?", max_tokens=12).text
    logs = "".join(pod.logs() for pod in cluster.of("serving"))
    lines = [json.loads(line) for line in logs.splitlines() if line.startswith("{")]
    assert any(line.get("session_id") == "main" for line in lines)
    assert "France" not in logs
    status, report = cluster.of("decode")[0].run("longtalk", "doctor")
    assert (status, "is up to date" in report, "warning index" in report) == (0, True, True), report
    assert_confined(cluster)


def test_the_gpu_overlay_fails_without_a_gpu_and_names_the_cause(make_cluster, outside):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine has a GPU")
    cluster = make_cluster("gpu")
    cluster.spec["rayClusterConfig"]["workerGroupSpecs"][0]["replicas"] = 0  # Decode fails by itself.
    outside.hub.start()
    outside.postgres.start()
    cluster.start()
    cluster.wait_for(lambda: cluster.application()["status"] == "DEPLOY_FAILED")
    (decode,) = cluster.of("decode")
    for text in cluster.application()["deployments"]["decode"]["message"], decode.logs():
        assert "decode.device is cuda, but torch sees no such GPU. No NVIDIA driver" in text


def test_the_vllm_overlay_waits_for_its_services_and_scales(make_cluster, outside, standin):
    cluster = make_cluster(
        "vllm",
        LONGTALK_UPSTREAM=outside.upstream.url,
        # Rules alone would clear the backlog before a second summariser had started.
        LONGTALK_SUMMARISER__UPSTREAM=standin,
        LONGTALK_SUMMARISER__MODEL="summariser",
    )
    for deployment in cluster.config["applications"][0]["deployments"]:
        if scaling := deployment.get("autoscaling_config"):
            scaling |= {"upscale_delay_s": 2, "look_back_period_s": 4, "metrics_interval_s": 1}
            scaling |= {"downscale_delay_s": 8} if deployment["name"] == "summariser" else {}
    cluster.start()
    start_late(cluster, cluster.pods[0], "the upstream", outside.upstream, 1)
    start_late(cluster, cluster.pods[0], "PostgreSQL", outside.postgres, 1)
    start_late(cluster, cluster.of("serving")[0], "the model hub", outside.hub)
    client, url = connect(cluster)
    chats = []

    def chat_until(condition):
        def chatted():
            cluster.autoscale()
            chats.append(client.session(f"chat {len(chats)}").ask("Hello").text)
            time.sleep(1)
            return condition()

        cluster.wait_for(chatted)

    with client, ThreadPoolExecutor(80) as callers, ExitStack() as finally_:
        finally_.callback(outside.upstream.release.set)
        before = cluster.replicas()
        assert before == {"gateway": 2, "coordinator": 2, "tracker": 1, "indexer": 1, "decode": 1}

        for number in range(50):
            client.session(f"import {number}").append([DECISION, *chatter(12)])
        chat_until(lambda: cluster.replicas()["summariser"] >= 2)
        assert [len(cluster.of(group)) for group in ("serving", "decode")] == [2, 1]

        held = [callers.submit(client.session(f"held {n}").ask, "Hold on") for n in range(80)]
        chat_until(lambda: cluster.replicas() >= Counter(coordinator=3, decode=2))
        assert_confined(cluster)
        outside.upstream.release.set()
        assert {word for reply in held for word in reply.result(120).text.split()} == {"word"}
        for number in range(20):  # Some of these sessions have moved to the new replicas.
            session = client.session(f"held {number}")
            session.ask("Thanks")
            assert len(list(session.messages())) == 4
        session.erase()  # Its jobs end only once each decode replica has dropped the session.

        cluster.wait_for(lambda: not cluster.replicas()["summariser"] and not jobs_waiting(url))
        memory = client.session("import 0").memory()
    assert set(chats) == {"word "}
    assert [line.text for line in memory.summary].count("A walk sounds pleasant.") == 1
    assert "4 May" in str(memory.slots)
