"""A real kube-apiserver with KubeRay's CRD judges the manifests."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from launch import free_ports, wait_until
from longtalk_server.gateway.rpc.metrics import Metrics
from longtalk_server.settings import load_settings

ROOT = Path(__file__).parents[2]
OVERLAYS = ["cpu", "gpu", "vllm"]

# Stands in for the Prometheus operator's, so a PodMonitor's fields are not checked.
POD_MONITOR_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: PodMonitor, plural: podmonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory, public_data):
    if not all(map(shutil.which, ["etcd", "kube-apiserver", "kubectl", "openssl"])):
        pytest.skip("it needs etcd, kube-apiserver, kubectl and openssl")
    folder = tmp_path_factory.mktemp("kube")
    client, peer, port = free_ports(3)
    subprocess.run(["openssl", "genrsa", "-out", "key"], cwd=folder, check=True)
    (folder / "tokens").write_text("token,admin,1,system:masters\n")
    (folder / "kubeconfig").touch()
    etcd = f"http://127.0.0.1:{client}"
    commands = [
        f"etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls http://127.0.0.1:{peer}",
        f"kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {port} --cert-dir . "
        "--advertise-address 127.0.0.1 --endpoint-reconciler-type none --token-auth-file tokens "
        "--service-account-key-file key --service-account-signing-key-file key --service-account-issuer test "
        "--disable-admission-plugins ServiceAccount",
    ]

    def kubectl(arguments, manifests=None):
        connection = f"--kubeconfig kubeconfig --cache-dir cache -s https://127.0.0.1:{port} --token token"
        command = f"kubectl {connection} --insecure-skip-tls-verify {arguments}".split()
        return subprocess.run(
            command, input=manifests, cwd=folder, capture_output=True, text=True, check=False
        )

    with ExitStack() as stack:
        for command in commands:
            process = stack.enter_context(
                subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
        wait_until(lambda: kubectl("get namespace default").returncode == 0, 90)
        for crd in (public_data / "specs/ray.io_rayservices.yaml").read_text(), POD_MONITOR_CRD:
            kubectl("create -f -", crd).check_returncode()
        wait_until(lambda: kubectl("get rayservices,podmonitors").returncode == 0, 60)
        kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted").check_returncode()
        yield kubectl


def by_kind(manifests):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(manifests)}


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_api_server_accepts_the_overlay_and_its_pods(kubectl, kustomize, overlay):
    manifests = kustomize(overlay)
    cluster = by_kind(manifests)["RayService", "longtalk"]["spec"]["rayClusterConfig"]
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"pod-{number}"},
            "spec": group["template"]["spec"],
        }
        for number, group in enumerate([cluster["headGroupSpec"], *cluster["workerGroupSpecs"]])
    ]
    for text in manifests, yaml.safe_dump_all(pods), (ROOT / "k8s/secret.example.yaml").read_text():
        result = kubectl("create --dry-run=server --validate=strict -f -", text)
        assert (result.returncode, result.stderr) == (0, "")
    misspelt = manifests.replace("maxReplicas", "maxReplica")
    assert "unknown field" in kubectl("create --dry-run=server --validate=strict -f -", misspelt).stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_overlay_holds_the_one_serve_config_and_valid_settings(kustomize, overlay, monkeypatch):
    found = by_kind(kustomize(overlay))
    spec = found["RayService", "longtalk"]["spec"]
    assert spec["serveConfigV2"] == (ROOT / "deploy/cluster.yaml").read_text()
    groups = spec["rayClusterConfig"]["workerGroupSpecs"]
    offered = {
        name for group in groups for name in json.loads(json.loads(group["rayStartParams"]["resources"]))
    }
    deployments = yaml.safe_load(spec["serveConfigV2"])["applications"][0]["deployments"]
    assert {name for each in deployments for name in each["ray_actor_options"]["resources"]} == offered
    secret = yaml.safe_load((ROOT / "k8s/secret.example.yaml").read_text())["stringData"]
    for name, value in (found["ConfigMap", "longtalk"]["data"] | secret).items():
        monkeypatch.setenv(name, value)
    assert bool(load_settings().upstream) == (overlay == "vllm")


async def test_the_dashboard_asks_only_for_metrics_that_exist(stack):
    asked = set(re.findall(r"longtalk_\w+", (ROOT / "k8s/components/monitoring/dashboard.json").read_text()))
    offered = set(re.findall(r"# TYPE (\w+)", Metrics(stack.store).render().decode()))
    assert {name.removesuffix("_bucket") for name in asked} <= offered
