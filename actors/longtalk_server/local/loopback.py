"""Keeps Ray on this machine. Its defaults listen on every interface and call out to the network."""

import os
import re
import secrets
from pathlib import Path

from huggingface_hub import constants as hub

HOST = "127.0.0.1"


def confine(home: Path) -> None:
    """Sets the environment for Ray's processes. Call it before Ray is imported."""
    # Unless this file is in HOME, Ray asks cloud metadata addresses where it runs, statistics or not.
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(
        HOME=str(home),
        HF_HOME=hub.HF_HOME,
        HF_HUB_CACHE=hub.HF_HUB_CACHE,
        HF_HUB_OFFLINE="1",  # Everything was fetched before.
        RAY_AUTH_TOKEN=secrets.token_hex(),
        RAY_USAGE_STATS_ENABLED="0",
        # Otherwise Ray swaps 127.0.0.1 for the machine's LAN address.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # A proxy for the outside world must not get Ray's and Milvus Lite's calls.
        no_grpc_proxy=f"{HOST},localhost",
    )


def bind_grpc_to_loopback() -> None:
    """Serve has no setting for the address of its gRPC servers, so each worker calls this first."""
    from grpc.aio._server import Server

    add_port = Server.add_insecure_port

    def add_loopback_port(self: Server, address: str) -> int:
        return add_port(self, re.sub(r"^(\[::\]|0\.0\.0\.0):", f"{HOST}:", address))

    Server.add_insecure_port = add_loopback_port  # type: ignore[method-assign]
