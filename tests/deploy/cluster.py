"""Plays kubelet, KubeRay and Ray's autoscaler for one rendered overlay, on loopback."""

import json
import math
import secrets
import shutil
import socket
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import yaml

from deploy import kuberay
from launch import free_ports, still_running, wait_until

_ROOM = {"serving": 3, "decode": 2, "summariser": 2}
"""The most pods of each group that the machine is asked to run."""


class Pod:
    """Each pod has its own processes, /tmp, home and volumes, and a loopback address for Serve's ports."""

    def __init__(self, cluster, group):
        self.group, self._cluster, number = group, cluster, len(cluster.pods) + 1
        self.name, self.address = f"{group}-{number}", f"{cluster.subnet}.{number}"
        self._folder = cluster.folder / self.name
        self._agent_port, metrics_port, client_port = free_ports(3)
        ports = {"dashboard-agent-listen-port": self._agent_port, "metrics-export-port": metrics_port}
        ports |= {"node-ip-address": "127.0.0.1", "min-worker-port": 0, "max-worker-port": 0}
        if group == kuberay.HEAD_GROUP:
            ports |= {"port": cluster.gcs_port, "ray-client-server-port": client_port}
            ports |= {"dashboard-host": "127.0.0.1", "dashboard-port": cluster.dashboard_port}
        self._spec = kuberay.pod(cluster.spec, group, self.name, f"127.0.0.1:{cluster.gcs_port}", ports)[
            "spec"
        ]
        self._ray, self.uid = self._spec["containers"][0], self._spec["securityContext"]["runAsUser"]
        self._lay_out()
        self._output = self._folder / "output"
        with self._open(self._output) as output:
            for container in self._spec.get("initContainers", []):
                assert self._start(container, output).wait(120) == 0, self.logs()
            self.process = self._start(self._ray, output)

    def logs(self):
        """What `kubectl logs` shows."""
        return self._output.read_text()

    def run(self, *command):
        """Like `kubectl exec`. Returns the exit status and the output."""
        container = self._ray | {"command": command, "args": []}
        with self._open(file := self._folder / f"exec-{secrets.token_hex(4)}") as output:
            return self._start(container, output).wait(120), file.read_text()

    def passes(self, probe):
        request = self._ray[probe]["httpGet"]
        named = {port["name"]: port["containerPort"] for port in self._ray.get("ports", [])}
        port = named.get(request["port"], request["port"])
        target = f"127.0.0.1:{self._agent_port}" if port == 52365 else f"{self.address}:{port}"
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{target}{request['path']}", timeout=30).is_success
        return False

    def processes(self):
        return self.process.children(recursive=True) if self.process.poll() is None else []

    def _lay_out(self):
        image, home = self._cluster.image, self._cluster.image.home(self.uid)
        assert all("emptyDir" in volume for volume in self._spec["volumes"]), "A claim may stay Pending."
        self._folder.mkdir()
        subprocess.run(["cp", "-a", f"{image.root}{home}", self._folder / "home"], check=True)
        # Unless this file is in HOME, Ray asks cloud metadata addresses where it runs.
        (self._folder / "home/ray_bootstrap_config.yaml").write_text("{}\n")
        (self._folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        for name in "tmp", *(volume["name"] for volume in self._spec["volumes"]):
            (self._folder / name).mkdir()
            (self._folder / name).chmod(0o1777)
        shutil.copytree(Path(__file__).with_name("pod"), self._folder / "tmp/pod")
        for encoder in self._cluster.encoders if self.group == "serving" else ():
            shutil.copytree(encoder, self._folder / "models/longtalk" / encoder.name)
        subprocess.run(["chown", "-R", str(self.uid), self._folder / "models"], check=True)

    def _open(self, file):
        """A container's output belongs to its user."""
        file.touch()
        shutil.chown(file, self.uid)
        return file.open("a")

    def _start(self, container, output):
        cluster, image = self._cluster, self._cluster.image
        paths = {"home": image.home(self.uid), "tmp": "/tmp", "hosts": "/etc/hosts"}
        paths |= {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        mounts = [flag for name, path in paths.items() for flag in ("--bind", self._folder / name, path)]
        env = (
            image.config["env"] | {"HOME": paths["home"]} | cluster.variables(container) | self._confinement()
        )
        command = image.command([*container["command"], *container["args"]], self.uid, mounts)
        return psutil.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def _confinement(self):
        """The only variables that a real pod lacks. They keep Ray on loopback."""
        return {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{self._cluster.dashboard_port}/nowhere",
            "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "sitecustomize.bind",
            "PYTHONPATH": "/tmp/pod",
            "POD_IP": self.address,
            "POD_GRPC_PORT": str(self._cluster.config["grpc_options"]["port"]),
        }


class Cluster:
    def __init__(self, manifests, secret, image, folder, encoders=()):
        """`encoders` are folders of converted encoders for the serving pods' caches, which saves minutes."""
        found = kuberay.by_kind(manifests)
        self.image, self.folder, self.encoders, self.pods = image, folder, encoders, []
        self.spec = found["RayService", "longtalk"]["spec"]
        self.config = yaml.safe_load(self.spec["serveConfigV2"])
        self.subnet = f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}"
        self.gcs_port, self.dashboard_port = free_ports(2)
        self._maps = {name: each["data"] for (kind, name), each in found.items() if kind == "ConfigMap"}
        self._secrets = {
            "longtalk": secret,
            kuberay.TOKEN_SECRET: {"auth_token": (token := secrets.token_hex())},
        }
        self._serve = httpx.Client(
            base_url=f"http://127.0.0.1:{self.dashboard_port}/api/serve/",
            headers={"Authorization": f"Bearer {token}"},
            timeout=120,
        )

    def variables(self, container):
        found = {}
        for source in container.get("envFrom", []):
            ((kind, reference),) = source.items()
            found |= (self._maps if kind == "configMapRef" else self._secrets)[reference["name"]]
        for variable in container["env"]:
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                found[variable["name"]] = self._secrets[reference["name"]][reference["key"]]
            else:
                found[variable["name"]] = variable["value"]
        return found

    def add_pod(self, group):
        self.pods.append(pod := Pod(self, group))
        return pod

    def start(self):
        """Starts the head, sends it the Serve config, and starts each group's first pods."""
        head = self.add_pod(kuberay.HEAD_GROUP)
        self.wait_for(lambda: head.passes("readinessProbe") and self._serve.get("applications/").is_success)
        self._serve.put("applications/", json=self.config).raise_for_status()
        for name, group in kuberay.groups(self.spec).items():
            for _ in range(group.get("replicas", 0)):
                self.add_pod(name)

    def application(self):
        return self._serve.get("applications/").raise_for_status().json()["applications"]["longtalk"]

    def replicas(self):
        """Counts the running replicas of each deployment."""
        return Counter(
            name
            for name, deployment in self.application()["deployments"].items()
            for replica in deployment["replicas"]
            if replica["state"] == "RUNNING"
        )

    def autoscale(self):
        """Adds a pod to each group that offers a resource of which the replicas need more."""
        needed = Counter()
        for deployment in self.application()["deployments"].values():
            for resource, amount in deployment["deployment_config"]["ray_actor_options"]["resources"].items():
                needed[resource] += amount * deployment["target_num_replicas"]
        for group in self.spec["rayClusterConfig"]["workerGroupSpecs"]:
            offered = json.loads(json.loads(group["rayStartParams"]["resources"]))
            wanted = max(math.ceil(needed[resource] / amount) for resource, amount in offered.items())
            if len(self.of(name := group["groupName"])) < min(wanted, group["maxReplicas"], _ROOM[name]):
                self.add_pod(name)

    def of(self, group):
        return [pod for pod in self.pods if pod.group == group]

    def wait_for(self, condition, patience_s=300):
        def holds():
            for pod in self.pods:
                assert pod.process.poll() is None, f"{pod.name} ended:\n{pod.logs()}"
            return condition()

        wait_until(lambda: holds() or time.sleep(0.5), patience_s)  # Asking often would slow the pods.

    def close(self):
        processes = [process for pod in self.pods for process in (*pod.processes(), pod.process)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        still_running(processes)
        for pod in self.pods:
            pod.process.wait()
            print(f"== {pod.name}\n{pod.logs()}")  # pytest shows it after a failure.
            shutil.rmtree(self.folder / pod.name / "models")
        self._serve.close()
