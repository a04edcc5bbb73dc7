"""Share groups in a cluster of Kafka and Klamm brokers, and under Kafka's tools."""

import itertools

import pytest

from support import configs
from support.admin import PREFERRED, elect
from support.client import EARLIEST
from support.configs import Resource
from support.errors import Error
from support.migration import kafka_cluster, wait_until_in_sync
from support.processes import kafka_tool
from support.share_fetching import Ack, ShareSession, deliveries
from support.share_groups import (
    FAST_HEARTBEATS,
    ShareMember,
    alter_offsets,
    delete_group,
    offsets_and_lags,
)
from support.share_state import STATE_TOPIC, ShareState, find_share_coordinator
from support.util import unique, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

CONFIG = FAST_HEARTBEATS | {
    "group.share.max.session.timeout.ms": 600_000,
    "group.share.session.timeout.ms": 600_000,
    "offsets.topic.num.partitions": 2,
    # With two, the hash of a group id would decide both of its coordinators.
    "share.coordinator.state.topic.num.partitions": 3,
    "share.coordinator.state.topic.replication.factor": 2,
    "share.coordinator.state.topic.min.isr": 1,
    "share.coordinator.state.topic.prune.interval.ms": 500,
    "share.coordinator.cold.partition.snapshot.interval.ms": 500,
}
JOBS_PER_ROUND = 3


class Queue:
    """A topic of one partition and a share group, with each role on the given broker."""

    def __init__(self, cluster, roles):
        self.cluster = cluster
        self.group_coordinator, self.share_coordinator, self.leader = roles
        self.topic = unique()
        replicas = [self.leader, 3 - self.leader]
        self.topic_id = cluster.create_topic(self.topic, assignment=[replicas])
        with cluster.connect() as client:
            self.group = next(name for name in iter(unique, None) if self._has_roles(client, name))
        for node in cluster.brokers:
            with node.connect() as client:
                earliest = {"share.auto.offset.reset": "earliest"}
                configs.alter(client, Resource.GROUP, self.group, earliest)
        self.member = ShareMember(self._connect(self.group_coordinator), self.group, "one")
        self.member.join(self.topic)
        self.end_offset = 0

    def _has_roles(self, client, group):
        found = client.find_coordinator(group), find_share_coordinator(client, group, self.topic_id)
        return found == (self.group_coordinator, self.share_coordinator)

    def _connect(self, node_id):
        return self.cluster[node_id].connect()

    def work(self):
        """Finishes a round of jobs, except for the middle one, which the next round finishes. So
        each round depends on state batches that the previous broker stored."""
        self.member.client = self._connect(self.group_coordinator)
        self.member.wait_for(1)
        client = self._connect(self.leader)
        client.wait_for_topic(self.topic)
        first = self.end_offset
        assert client.produce(self.topic, [b"job"] * JOBS_PER_ROUND).error_code == Error.NONE
        self.end_offset += JOBS_PER_ROUND
        expected = dict.fromkeys(range(first, self.end_offset), 1) | (
            {first - 2: 2} if first else {}
        )

        session, delivered = ShareSession(client, self.group, self.topic_id), {}
        while len(delivered) < len(expected):
            delivered |= deliveries(session.poll())
        assert delivered == expected
        for offset in sorted(delivered):
            outcome = Ack.RELEASE if offset == first + 1 else Ack.ACCEPT
            assert session.acknowledge(offset, offset, outcome) == Error.NONE
        client.close()

        def lag():
            return offsets_and_lags(self.member.client, self.group)[self.topic, 0][1]

        wait_until(lambda: lag() == 1, f"a lag of 1 in {self.group}")

    def reset_and_delete(self):
        client = self.member.client
        self.member.leave()
        reply = alter_offsets(client, self.group, self.topic, [(0, 1)])
        assert reply.responses[0].partitions[0].error_code == Error.NONE
        assert offsets_and_lags(client, self.group) == {(self.topic, 0): (1, self.end_offset - 1)}
        assert delete_group(client, self.group).error_code == Error.NONE
        state = ShareState(self._connect(self.share_coordinator), self.group, self.topic_id)
        assert state.read().error_code == Error.INVALID_REQUEST


def swap(cluster, node_id, topics):
    """Swaps the broker, and gives every partition back to its preferred leader."""
    cluster[node_id].swap()
    wait_until_in_sync(cluster)

    def is_preferred(topic, index):
        elect(cluster, topic, PREFERRED, index)
        views = [node.connect().describe_topic(topic).partitions[index] for node in cluster.brokers]
        return all(view.leader_id == view.replica_nodes[0] for view in views)

    internal = [(STATE_TOPIC, i) for i in range(3)] + [("__consumer_offsets", i) for i in range(2)]
    for topic, index in [*internal, *((topic, 0) for topic in topics)]:
        wait_until(lambda t=topic, i=index: is_preferred(t, i), f"the leader of {topic}")


def test_each_role_runs_on_either_broker_through_a_swap_and_back(lab):
    """There is a queue for each way to put the three roles on two brokers. Broker 2 is swapped for
    Klamm and back, so every combination of kinds is covered, for new groups and for older ones."""
    cluster = kafka_cluster(lab, 2, CONFIG, controllers=0)
    queues = [Queue(cluster, roles) for roles in itertools.product([1, 2], repeat=3)]
    topics = [queue.topic for queue in queues]

    def work():
        for queue in queues:
            queue.work()

    work()
    swap(cluster, 2, topics)
    assert not cluster[2].is_kafka
    work()
    newer = [Queue(cluster, roles) for roles in itertools.product([1, 2], repeat=3)]
    for queue in newer:
        queue.work()
        queue.reset_and_delete()

    def is_pruned(index):
        client = cluster.leader(STATE_TOPIC, index).connect()
        return client.list_offset(STATE_TOPIC, EARLIEST, index).offset > 0

    wait_until(lambda: all(map(is_pruned, range(3))), "both kinds of broker to prune")
    swap(cluster, 2, topics)
    work()
    for queue in queues:
        queue.reset_and_delete()


def test_kafkas_tools_consume_describe_reset_and_delete(new_broker, group, topic):
    node = new_broker()
    client = node.connect()
    client.create_topic(topic)
    client.produce(topic, [b"one", b"two", b"three"])
    server = ("--bootstrap-server", node.bootstrap)

    def share_groups(*words):
        return kafka_tool("share-groups", *server, *words).stdout

    reset = ("--reset-offsets", "--group", group, "--topic", topic, "--to-earliest", "--execute")
    share_groups(*reset)
    assert offsets_and_lags(client, group) == {(topic, 0): (0, 3)}
    consume = ("--topic", topic, "--group", group, "--max-messages", "3")
    printed = kafka_tool("console-share-consumer", *server, *consume).stdout
    assert printed.split() == ["one", "two", "three"]

    client.produce(topic, [b"four"])
    wait_until(lambda: offsets_and_lags(client, group)[topic, 0][1] == 1)
    assert [group, "Empty"] in [
        row.split() for row in share_groups("--list", "--state").splitlines()
    ]
    row = share_groups("--describe", "--group", group).split()
    assert (row[-5:-2], row[-1]) == ([group, topic, "0"], "1")
    share_groups("--delete-offsets", "--group", group, "--topic", topic)
    assert offsets_and_lags(client, group) == {}
    assert "was successful" in share_groups("--delete", "--group", group)
    assert client.call("list_groups", 5).groups == []
