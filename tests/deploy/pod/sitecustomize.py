"""Keeps the tests' pods on loopback. Python imports it first in each of their processes."""

import os
import socket
import sys


def bind():
    """Puts Serve's listeners on the pod's own loopback address. Each of Ray's workers calls it."""
    from longtalk_server.local.loopback import bind_grpc

    address, bind_socket = os.environ["POD_IP"], socket.socket.bind

    def bind_to_pod(self, target):
        bind_socket(self, (address, target[1]) if target[0] == "0.0.0.0" else target)

    socket.socket.bind = bind_to_pod
    bind_grpc({int(os.environ["POD_GRPC_PORT"]): address})


if sys.orig_argv[1:3] == ["/venv/bin/ray", "start"]:
    # One switch of Ray's both allows worker nodes and makes it look for the LAN's address.
    from ray._private import ray_constants, services

    ray_constants.ENABLE_RAY_CLUSTER = True
    services.get_node_ip_address = lambda address=None: "127.0.0.1"
