"""deploy/single.yaml starts under `serve run`, with only its addresses changed."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from deploy.image import ROOT
from launch import free_ports, longtalk, wait_until
from longtalk import Client
from longtalk_server.local import loopback
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.encoder import prepare

pytestmark = [pytest.mark.soak, pytest.mark.timeout(600)]


def test_the_one_machine_config_starts(standin, tmp_path):
    prepare(TrackerSettings())
    grpc_port, http_port = free_ports(2)
    config = yaml.safe_load((ROOT / "deploy/single.yaml").read_text())
    config["http_options"] = {"host": loopback.HOST, "port": http_port}
    config["grpc_options"]["port"] = grpc_port
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    variables = {"LONGTALK_UPSTREAM": standin, "LONGTALK_DATA": str(tmp_path / "data")}
    key, url = longtalk("keys", "create", env=variables).stdout, f"http://127.0.0.1:{http_port}"
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        env = os.environ | variables | loopback.confinement(Path(scratch, "home"))
        env |= {"RAY_ADDRESS": "local", "RAY_TMPDIR": scratch}
        env["__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"] = f"{loopback.__name__}.bind_grpc"
        serve = psutil.Popen(
            [Path(sys.executable).with_name("serve"), "run", "config.yaml"], cwd=tmp_path, env=env
        )
        try:
            wait_until(
                lambda: serve.poll() is not None or httpx.get(f"{url}/healthz", timeout=30).is_success, 280
            )
            with Client(f"127.0.0.1:{grpc_port}", api_key=key) as client:
                assert client.session("main").ask("Hello").text == "word word "
            assert httpx.get(f"{url}/v1/models").status_code == 401
        finally:
            started = serve.children(recursive=True)
            serve.terminate()
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                serve.wait(10)
            for process in [serve, *started]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
