"""The faults in which the controller's balancer moves replicas and leaders, while other faults hit
the same cluster. Each request is repeated until it succeeds, because those faults end by
themselves."""

import contextlib

from faults.chaos.deployment import (
    PARTITIONS,
    REPLICAS,
    SHORT_TIMEOUT,
    partitions_of,
    split_partition,
)
from faults.chaos.slowdown import slowed
from support.balancer import Kind, State
from support.configs import Resource, resource
from support.errors import Error
from support.util import wait_until

_ENABLE = "klamm.balancer.enable"
_TIMES = {
    "klamm.balancer.interval.ms": str(round(slowed(200))),
    "klamm.balancer.broker.timeout.ms": str(round(slowed(1000))),
}
_WAITS_FOR_HEALTH = ("is down", "no leader", "not in sync", "being reassigned", "not reported")
_UNSETTLED = ("first check", "starting", "confirm", *_WAITS_FOR_HEALTH)


def _try_call(deployment, rng, api, version=0, **fields):
    """Returns None if the broker that was picked does not answer."""
    with (
        contextlib.suppress(OSError),
        rng.choice(deployment.brokers).connect(**SHORT_TIMEOUT) as client,
    ):
        return client.call(api, version, **fields)
    return None


def _repeat(deployment, rng, api, is_final, version=0, **fields):
    def attempt():
        reply = _try_call(deployment, rng, api, version, **fields)
        return reply is not None and is_final(reply) and reply

    return wait_until(attempt, f"{api} to succeed")


def _wait_for_status(deployment, rng, condition):
    _repeat(
        deployment, rng, "describe_moves", lambda s: s.error_code == Error.NONE and condition(s)
    )


def _start(deployment, rng, kind, broker_id, throttle=-1):
    plan_id = 0

    def step():
        nonlocal plan_id
        fields = {"plan_id": plan_id, "kind": kind, "broker_id": broker_id}
        shown = _try_call(deployment, rng, "plan_moves", **fields)
        plan_id = shown.plan_id if shown else plan_id
        if not shown or not shown.is_ready:
            return False
        fields = {"plan_id": plan_id, "throttle_bytes_per_s": throttle}
        started = _try_call(deployment, rng, "start_moves", **fields)
        if started and started.error_code == Error.RESOURCE_NOT_FOUND:
            plan_id = 0
        return started and started.error_code == Error.NONE

    wait_until(step, f"a plan to {kind.name.lower()} broker {broker_id} to start")


def _set_enabled(deployment, rng, value):
    resources = [resource(Resource.BROKER, "", {_ENABLE: value} | _TIMES)]

    def is_set(reply):
        return reply.responses[0].error_code == Error.NONE

    _repeat(deployment, rng, "incremental_alter_configs", is_set, 1, resources=resources)


@contextlib.contextmanager
def balance(deployment, victim, rng):
    """Moves most replicas off the victim by hand, and turns on klamm.balancer.enable until it has
    nothing more to do. It also replaces the replicas of brokers that other faults stop."""
    others = [node.node_id for node in deployment.brokers if node is not victim]
    for topic_partition in rng.sample(partitions_of(*PARTITIONS), 8):
        topic, index = split_partition(topic_partition)
        wanted = [{"partition_index": index, "replicas": rng.sample(others, REPLICAS)}]
        topics = [{"name": topic, "partitions": wanted}]
        _try_call(deployment, rng, "alter_partition_reassignments", 1, topics=topics)
    _set_enabled(deployment, rng, "true")
    yield
    _wait_for_status(
        deployment, rng, lambda s: not any(text in (s.balancer_status or "") for text in _UNSETTLED)
    )
    _set_enabled(deployment, rng, None)
    _wait_for_status(deployment, rng, lambda s: s.plan_id == 0 or s.state != State.RUNNING)


@contextlib.contextmanager
def decommission(deployment, victim, rng):
    """Starts to decommission the victim, with a low throttle or none, and cancels that."""
    _start(deployment, rng, Kind.DECOMMISSION, victim.node_id, rng.choice([0, 20_000]))
    yield
    is_over = (Error.NONE, Error.NO_REASSIGNMENT_IN_PROGRESS)
    _repeat(
        deployment, rng, "cancel_moves", lambda r: r.error_code in is_over, broker_id=victim.node_id
    )


@contextlib.contextmanager
def drain(deployment, victim, rng):
    _start(deployment, rng, Kind.DRAIN, victim.node_id)
    yield
    _start(deployment, rng, Kind.UNDRAIN, victim.node_id)
