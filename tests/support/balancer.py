"""The balancer's requests. Each function takes a Cluster, or a single broker to send them to."""

import enum
from collections import Counter

from support.errors import Error
from support.util import wait_until

# So low a throttle lets one fetch through and then holds the copy, for as long as a test needs.
HOLD = 1
UNLIMITED = 0


class Kind(enum.IntEnum):
    BALANCE = 0
    DECOMMISSION = 1
    DRAIN = 2
    UNDRAIN = 3
    REPLICATE = 4
    REASSIGN = 5
    RESTORE = 6
    RELIEVE = 7


class State(enum.IntEnum):
    RUNNING = 0
    DONE = 1
    FAILED = 2
    CANCELLED = 3


class Mark(enum.IntEnum):
    NONE = 0
    DRAINED = 1
    DECOMMISSIONING = 2


def call(cluster, api, **fields):
    with cluster.connect() as client:
        return client.call(api, 0, **fields)


def try_plan(cluster, kind, **fields):
    """Returns the response that has the plan, or an error."""
    reply = call(cluster, "plan_moves", kind=kind, **fields)
    if reply.error_code != Error.NONE:
        return reply

    def finished():
        polled = call(cluster, "plan_moves", plan_id=reply.plan_id)
        return (polled.is_ready or polled.error_code != Error.NONE) and polled

    return wait_until(finished, "the plan")


def plan(cluster, kind, **fields):
    reply = try_plan(cluster, kind, **fields)
    assert reply.error_code == Error.NONE, reply
    return reply


def plan_reassignment(cluster, topic, *replica_lists):
    """Plans to give the topic's first partitions those replicas."""
    assignments = [
        {"topic": topic, "partition_index": index, "replicas": replicas}
        for index, replicas in enumerate(replica_lists)
    ]
    return plan(cluster, Kind.REASSIGN, assignments=assignments)


def start(cluster, shown, throttle=-1, **fields):
    """Starts a plan, or changes its limits if it is running. Returns the plan."""
    reply = call(
        cluster, "start_moves", plan_id=shown.plan_id, throttle_bytes_per_s=throttle, **fields
    )
    assert reply.error_code == Error.NONE, reply
    return shown


def cancel(cluster, broker_id=-1):
    """Returns the error code."""
    return call(cluster, "cancel_moves", broker_id=broker_id).error_code


def wait_for_status(cluster, condition, what):
    """Returns the first DescribeMoves response that meets the condition."""
    seen = []

    def matches():
        seen[:] = [call(cluster, "describe_moves")]
        return seen[0].error_code == Error.NONE and condition(seen[0])

    try:
        wait_until(matches, what)
    except TimeoutError as error:
        raise TimeoutError(f"{error}; the status was {seen}") from None
    return seen[0]


def status(cluster):
    return wait_for_status(cluster, lambda _: True, "the status")


def wait_for_end(cluster, shown):
    return wait_for_status(
        cluster,
        lambda s: s.plan_id == shown.plan_id and s.state != State.RUNNING,
        "the plan to end",
    )


def carry_out(cluster, shown, throttle=-1):
    """Starts a plan and waits until all its moves are done. Returns the final status."""
    ended = wait_for_end(cluster, start(cluster, shown, throttle))
    assert (ended.state, ended.done_moves) == (State.DONE, len(shown.moves)), ended
    return ended


def partitions(cluster, topic):
    with cluster.connect() as client:
        found = client.describe_topic(topic).partitions
    return sorted(found, key=lambda partition: partition.partition_index)


def replicas(cluster, topic):
    return [partition.replica_nodes for partition in partitions(cluster, topic)]


def leaders(cluster, topic):
    return [partition.leader_id for partition in partitions(cluster, topic)]


def replica_counts(cluster, topic):
    """A Counter by broker id."""
    return Counter(broker for assigned in replicas(cluster, topic) for broker in assigned)


def fill(cluster, topic, batch_count, batch_bytes=600_000):
    """Writes that many batches to each partition, and returns one partition's values. With the
    default size, a follower gets one batch in each fetch."""
    values = [bytes([number]) * batch_bytes for number in range(batch_count)]
    for partition in partitions(cluster, topic):
        index = partition.partition_index
        with cluster.leader(topic, index).connect() as client:
            for value in values:
                assert client.produce(topic, [value], index).error_code == Error.NONE
    return values
