"""What KubeRay 1.7 makes of a RayService, as far as the fields that Longtalk's manifests set."""

import copy

import yaml
from pydantic import ByteSize, TypeAdapter

CLUSTER = "longtalk-abcde"
TOKEN_SECRET = CLUSTER
HEAD_GROUP = "headgroup"
_UNDERSTOOD = {
    *("authOptions", "autoscalerOptions", "enableInTreeAutoscaling"),
    *("headGroupSpec", "rayVersion", "workerGroupSpecs"),
}
_HEAD_SELECTOR = {
    "ray.io/cluster": CLUSTER,
    "ray.io/node-type": "head",
    "app.kubernetes.io/name": "kuberay",
    "app.kubernetes.io/created-by": "kuberay-operator",
}


def by_kind(manifests):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(manifests)}


def groups(spec):
    cluster = spec["rayClusterConfig"]
    assert cluster.keys() <= _UNDERSTOOD, "Teach this module what KubeRay does with the new field."
    workers = {group["groupName"]: group for group in cluster["workerGroupSpecs"]}
    return {HEAD_GROUP: cluster["headGroupSpec"], **workers}


def pod(spec, group_name, name, head_address="head:6379", start_params=None):
    """Returns the group's Pod. `start_params` are laid over the parameters of `ray start`."""
    cluster, group = spec["rayClusterConfig"], copy.deepcopy(groups(spec)[group_name])
    is_head, template = group_name == HEAD_GROUP, group["template"]
    ray = template["spec"]["containers"][0]
    env = ray.setdefault("env", [])
    token = _token_variables(cluster)
    params = _default_params(ray["resources"]) | (
        {"dashboard-host": "0.0.0.0"} if is_head else {"address": head_address}
    )
    if not is_head:
        wait = f"until ray health-check --address {head_address}; do sleep 5; done"
        inherited = {key: ray[key] for key in ("image", "securityContext", "volumeMounts") if key in ray}
        template["spec"]["initContainers"] = [
            {"name": "wait-gcs-ready", **inherited, **_shell(wait), "env": env + token}
        ]
    elif cluster.get("enableInTreeAutoscaling"):
        params["no-monitor"] = "true"
        options = cluster.get("autoscalerOptions", {})
        template["spec"]["containers"].append(
            {"name": "autoscaler", "image": ray["image"], **_shell("ray kuberay-autoscaler"), "env": token}
            | {key: options[key] for key in options.keys() & {"securityContext", "resources"}}
        )
    params |= group["rayStartParams"] | {"block": "true"} | (start_params or {})
    flags = [f"--{key}" if value == "true" else f"--{key}={value}" for key, value in sorted(params.items())]
    ray |= _shell(f"ulimit -n 65536; ray start {'--head ' * is_head}{' '.join(flags)}")
    injected = {
        "RAY_ADDRESS": head_address,
        "RAY_CLUSTER_NAME": CLUSTER,
        "RAY_CLOUD_INSTANCE_ID": name,
        "RAY_NODE_TYPE_NAME": group_name,
        "RAY_USAGE_STATS_KUBERAY_IN_USE": "1",
        "RAY_timeout_ms_task_wait_for_death_info": "0",
        "RAY_gcs_server_request_timeout_seconds": "5",
        "RAY_SERVE_KV_TIMEOUT_S": "5",
    }
    ray["env"] = env + token + [{"name": name, "value": value} for name, value in injected.items()]
    labels = _HEAD_SELECTOR | template["metadata"]["labels"]
    labels |= {
        "ray.io/node-type": "head" if is_head else "worker",
        "ray.io/serve": "false" if is_head and spec.get("excludeHeadPodFromServeSvc") else "true",
    }
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def services(spec):
    """Returns longtalk-head-svc and longtalk-serve-svc."""
    declared = groups(spec)[HEAD_GROUP]["template"]["spec"]["containers"][0]["ports"]
    ports = [{"name": port["name"], "port": port["containerPort"]} for port in declared]
    # The head's own port named serve wins over one of that name in serveService.
    given = spec.get("serveService", {}).get("spec", {}).get("ports", [])
    own = {port["name"]: port for port in given if port["name"] != "serve"}
    serving = [own.get(port["name"], port) for port in ports if port["name"].partition("-")[0] == "serve"]
    return [
        _service("longtalk-head-svc", _HEAD_SELECTOR, ports),
        _service("longtalk-serve-svc", {"ray.io/cluster": CLUSTER, "ray.io/serve": "true"}, serving),
    ]


def _service(name, selector, ports):
    spec = {"selector": selector, "ports": ports}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def _shell(script):
    return {"command": ["/bin/bash", "-c", "--"], "args": [script]}


def _token_variables(cluster):
    if cluster.get("authOptions", {}).get("mode") != "token":
        return []
    source = {"secretKeyRef": {"name": TOKEN_SECRET, "key": "auth_token"}}
    return [{"name": "RAY_AUTH_MODE", "value": "token"}, {"name": "RAY_AUTH_TOKEN", "valueFrom": source}]


def _default_params(resources):
    limits = resources["limits"]
    params = {
        "num-cpus": limits.get("cpu", resources["requests"]["cpu"]),
        "memory": int(TypeAdapter(ByteSize).validate_python(limits["memory"] + "B")),
        "metrics-export-port": 8080,
        "dashboard-agent-listen-port": 52365,
    }
    return params | ({"num-gpus": limits["nvidia.com/gpu"]} if "nvidia.com/gpu" in limits else {})
