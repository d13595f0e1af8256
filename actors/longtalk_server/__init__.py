"""The Longtalk server: six Ray Serve deployments around a durable log and pure memory logic.

Importing it changes the environment. Dependencies read these variables as they are imported, and this is the
one place that every process, whether a replica, a converter or a trainer, passes before it imports them.
"""

import os

_NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",  # transformers and hf-xet follow it too.
    "RAY_USAGE_STATS_ENABLED": "0",
}
_PROXY_VARIABLES = {"http_proxy", "https_proxy", "all_proxy", "grpc_proxy"}
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def _exempt_loopback_from_proxy() -> None:
    """Covers the connections that dependencies make: Ray's, Milvus's, the span exporter's and the hub's."""
    for name in "no_grpc_proxy", "no_proxy":
        listed = next(filter(None, map(os.environ.get, (name, "no_proxy", "NO_PROXY"))), "")
        if (name, listed) != ("no_proxy", "*"):  # Python knows the star only alone, and gRPC not at all.
            os.environ[name] = ",".join(dict.fromkeys([*filter(None, listed.split(",")), *_LOOPBACK_HOSTS]))


os.environ.update(_NO_TELEMETRY)
if _PROXY_VARIABLES & {name.lower() for name in os.environ}:
    _exempt_loopback_from_proxy()
