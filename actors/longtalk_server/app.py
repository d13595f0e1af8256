"""The Serve graph: six deployments, each of which scales by itself."""

import logging
from typing import Any

from ray import serve

from longtalk_server.coordinator.deployment import CoordinatorReplica
from longtalk_server.decode.deployment import DecodeReplica
from longtalk_server.gateway.deployment import Ingress
from longtalk_server.indexer.deployment import IndexerReplica
from longtalk_server.runtime.startup import migrated
from longtalk_server.runtime.tuning import tuned
from longtalk_server.settings import Settings, load_settings
from longtalk_server.summariser.deployment import SummariserReplica
from longtalk_server.tracker.deployment import TrackerReplica

log = logging.getLogger(__name__)

GRPC_SERVICERS = [
    "longtalk.v1.longtalk_pb2_grpc.add_LongtalkServicer_to_server",
    "grpc_health.v1.health_pb2_grpc.add_HealthServicer_to_server",
]


def build(args: dict[str, Any]) -> serve.Application:
    """What a Serve config imports. Its `args` are settings, over the head node's LONGTALK_* variables."""
    # Serve's gRPC proxy listens on every interface, so calls need a key unless anonymous ones are allowed.
    settings = load_settings(None, **args | {"host": "0.0.0.0"})
    return graph(migrated(settings, log.warning))


def graph(settings: Settings) -> serve.Application:
    settings = tuned(settings)
    tracker = _deployment("tracker", TrackerReplica).bind(settings)
    decode = _deployment("decode", DecodeReplica, sticky=True).bind(settings)
    summariser = _deployment("summariser", SummariserReplica).bind(settings, tracker, decode)
    indexer = _deployment("indexer", IndexerReplica).bind(settings, tracker)
    coordinator = _deployment("coordinator", CoordinatorReplica, sticky=True)
    gateway = _deployment("gateway", Ingress)
    return gateway.bind(settings, coordinator.bind(settings, tracker, decode, summariser, indexer))


def _deployment(name: str, replica: type[Any], *, sticky: bool = False) -> serve.Deployment:
    deployment = serve.deployment(
        name=name,
        # A replica limits its own work and says so. Behind Serve's default of 5, a Cancel would queue.
        max_ongoing_requests=4096,
        ray_actor_options={"num_cpus": 0},
        graceful_shutdown_timeout_s=120,
        graceful_shutdown_wait_loop_s=0.2,
        logging_config={"enable_access_log": False},
    )(replica)
    if not sticky:
        return deployment
    return deployment.options(
        request_router_config={
            "request_router_class": "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter",
            "request_router_kwargs": {"num_fallback_replicas": 0},
        }
    )
