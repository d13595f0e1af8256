"""The Serve graph: six deployments, each of which scales by itself."""

import logging
from typing import Any

from ray import serve
from tenacity import Retrying

from longtalk_server.coordinator.deployment import CoordinatorReplica
from longtalk_server.decode.deployment import DecodeReplica
from longtalk_server.gateway.deployment import Ingress
from longtalk_server.indexer.deployment import IndexerReplica
from longtalk_server.llm.hub import failing_only_if_away, fetch_config
from longtalk_server.runtime.logs import configure_logs
from longtalk_server.runtime.startup import check_upstream_is_up, migrated
from longtalk_server.runtime.tuning import tuned
from longtalk_server.runtime.waiting import PATIENCE, logging_failure, waiting_replica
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
    configure_logs(settings)
    with logging_failure("application"):
        Retrying(**PATIENCE)(_reach_model, settings)
        return graph(Retrying(**PATIENCE)(migrated, settings, log.warning), patient=True)


def _reach_model(settings: Settings) -> None:
    """Some defaults follow the model, so a start without word of it would keep the wrong ones for good."""
    if settings.upstream:
        check_upstream_is_up(settings)
    else:
        # The model may be a folder that only other nodes have. If decode lacks it too, it says so.
        with failing_only_if_away():
            fetch_config(settings.model)


def graph(settings: Settings, *, patient: bool = False) -> serve.Application:
    """If `patient`, a replica that starts waits for PostgreSQL and the model hub."""

    def deployment(name: str, replica: type[Any], *, sticky: bool = False) -> serve.Deployment:
        return _deployment(name, waiting_replica(name, replica) if patient else replica, sticky=sticky)

    settings = tuned(settings)
    tracker = deployment("tracker", TrackerReplica).bind(settings)
    decode = deployment("decode", DecodeReplica, sticky=True).bind(settings)
    summariser = deployment("summariser", SummariserReplica).bind(settings, tracker, decode)
    indexer = deployment("indexer", IndexerReplica).bind(settings, tracker)
    coordinator = deployment("coordinator", CoordinatorReplica, sticky=True)
    gateway = deployment("gateway", Ingress)
    return gateway.bind(settings, coordinator.bind(settings, tracker, decode, summariser, indexer))


def _deployment(name: str, replica: type[Any], *, sticky: bool) -> serve.Deployment:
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
