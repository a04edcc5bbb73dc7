"""Admin requests about partitions, and waits for their effect. Each function takes a Cluster, or a
single broker to send the request to."""

from support.configs import Resource, alter
from support.errors import Error
from support.util import wait_until

PREFERRED, UNCLEAN = 0, 1


def set_config(cluster, key, value, *, topic=None):
    """Sets a topic config, or without `topic` the cluster-wide default. None deletes the key."""
    with cluster.connect() as client:
        alter(client, Resource.TOPIC if topic else Resource.BROKER, topic or "", {key: value})


def elect(cluster, topic, election_type, partition=0):
    """Sends ElectLeaders for one partition, and returns the error code."""
    wanted = [{"topic": topic, "partitions": [partition]}]
    with cluster.connect() as client:
        reply = client.call(
            "elect_leaders", 2, election_type=election_type, topic_partitions=wanted
        )
    return reply.replica_election_results[0].partition_result[0].error_code


def reassign(cluster, topic, replicas, partition=0, *, version=1, **fields):
    """Starts a reassignment, or cancels it if replicas is None. Returns the error code."""
    wanted = [{"name": topic, "partitions": [{"partition_index": partition, "replicas": replicas}]}]
    with cluster.connect() as client:
        reply = client.call("alter_partition_reassignments", version, topics=wanted, **fields)
    return reply.responses[0].partitions[0].error_code


def reassignments(cluster):
    """{(topic, partition): (replicas, adding, removing)}"""
    with cluster.connect() as client:
        reply = client.call("list_partition_reassignments", 0, topics=None)
    assert reply.error_code == Error.NONE, reply
    return {
        (topic.name, p.partition_index): (p.replicas, p.adding_replicas, p.removing_replicas)
        for topic in reply.topics
        for p in topic.partitions
    }


def wait_for_partition(cluster, topic, partition=0, **expected):
    """Waits until the partition matches `expected`: any of leader, isr and elr (both sets)."""
    seen = {}

    def matches():
        with cluster.connect() as client:
            reply = client.call("describe_topic_partitions", 0, topics=[{"name": topic}])
        found = reply.topics[0].partitions[partition]
        seen.update(
            leader=found.leader_id,
            isr=set(found.isr_nodes),
            elr=set(found.eligible_leader_replicas or ()),
        )
        return all(seen[key] == value for key, value in expected.items())

    try:
        wait_until(matches)
    except TimeoutError:
        raise TimeoutError(f"{topic}-{partition} has {seen} instead of {expected}") from None
