"""The Serve configs start under `serve run`, with only their addresses and delays changed."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from launch import free_ports, jobs_waiting, longtalk, wait_until
from longtalk import Client
from longtalk_server.local import loopback
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.encoder import prepare
from stack import chatter

pytestmark = [pytest.mark.soak, pytest.mark.timeout(600)]

DECISION = {"role": "user", "content": "We decided to move the launch to 4 May."}
RESOURCES = {"gateway": 2, "coordinator": 2, "tracker": 1, "indexer": 1, "decode": 1, "summariser": 2}


@contextmanager
def serve_run(config, folder, variables):
    """Yields a client, the HTTP URL, and a function that counts each deployment's replicas."""
    prepare(TrackerSettings())
    grpc_port, http_port = free_ports(2)
    config["http_options"], config["grpc_options"]["port"] = (
        {"host": loopback.HOST, "port": http_port},
        grpc_port,
    )
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    variables = variables | {"LONGTALK_DATA": str(folder / "data"), "LONGTALK_MODEL": "standin"}
    key = longtalk("keys", "create", env=variables).stdout
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        env = os.environ | variables | loopback.confinement(Path(scratch, "home"))
        env |= {
            "RAY_ADDRESS": "local",
            "RAY_TMPDIR": scratch,
            "RAY_OVERRIDE_RESOURCES": json.dumps(RESOURCES),
        }
        env["__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"] = f"{loopback.__name__}.bind_grpc"
        serve = psutil.Popen(
            [Path(sys.executable).with_name("serve"), "run", "config.yaml"], cwd=folder, env=env
        )

        names = {}

        def replicas():
            """A replica's title comes and goes with its calls, so one sighting names it for good."""
            processes = serve.children(recursive=True)
            for process in processes:
                if title := re.search(r"Replica:longtalk:(\w+)", str(process.as_dict(["cmdline"]))):
                    names[process.pid] = title[1]
            return Counter(names[process.pid] for process in processes if process.pid in names)

        try:
            url = f"http://127.0.0.1:{http_port}"
            wait_until(
                lambda: serve.poll() is not None or httpx.get(f"{url}/healthz", timeout=30).is_success, 280
            )
            with Client(f"127.0.0.1:{grpc_port}", api_key=key) as client:
                yield client, url, replicas
        finally:
            started = serve.children(recursive=True)
            serve.send_signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                serve.wait(10)
            for process in [serve, *started]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_a_bulk_import_takes_summarisers_from_zero_and_back(kustomize, standin, postgres_url, tmp_path):
    found = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(kustomize("cpu"))}
    config = yaml.safe_load(found["RayService", "longtalk"]["spec"]["serveConfigV2"])
    config["applications"][0]["deployments"][-1]["autoscaling_config"]["downscale_delay_s"] = 8
    variables = found["ConfigMap", "longtalk"]["data"] | {
        "LONGTALK_UPSTREAM": standin,
        "LONGTALK_STORE": postgres_url,
        # Rules alone would clear this backlog before a second summariser had started.
        "LONGTALK_SUMMARISER__UPSTREAM": standin,
        "LONGTALK_SUMMARISER__MODEL": "summariser",
    }
    with serve_run(config, tmp_path, variables) as (client, url, replicas):
        wait_until(lambda: replicas().total() == 7)
        before, seen = replicas(), []
        assert before["summariser"] == 0
        for number in range(50):
            client.session(f"import {number}").append([DECISION, *chatter(12)])

        def chat_until(condition):
            def chatted():
                assert client.session(f"chat {len(seen)}").ask("Hello").text == "word word "
                seen.append(replicas())
                return condition(seen[-1]["summariser"])

            wait_until(chatted)

        chat_until(lambda summarisers: summarisers >= 2)
        chat_until(lambda summarisers: summarisers == 0)
        assert [counts for counts in seen if counts - Counter(summariser=9) != before] == []
        wait_until(lambda: not jobs_waiting(url))
        memory = client.session("import 0").memory()
        assert [line.text for line in memory.summary] == ["We strolled past the garden."]
        assert "4 May" in str(memory.slots)


def test_the_one_machine_config_starts(standin, tmp_path):
    config = yaml.safe_load((Path(__file__).parents[2] / "deploy/single.yaml").read_text())
    with serve_run(config, tmp_path, {"LONGTALK_UPSTREAM": standin}) as (client, url, _):
        assert client.session("main").ask("Hello").text == "word word "
        assert httpx.get(f"{url}/v1/models").status_code == 401
