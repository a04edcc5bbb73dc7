"""Groups and offsets while their coordinator moves."""

import pytest

from support.admin import PREFERRED, elect, reassign, set_config, wait_for_partition
from support.errors import Error
from support.groups import (
    QUICK_CONSUMER_GROUPS,
    ClassicMember,
    ConsumerMember,
    describe_consumer_group,
    form_group,
    wait_for_state,
)
from support.replicas import frozen
from support.util import unique, wait_until

OFFSETS = "__consumer_offsets"
CONFIG = QUICK_CONSUMER_GROUPS | {
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 2,
    "broker.session.timeout.ms": 60000,
}


@pytest.fixture
def cluster(new_cluster, topic, group):
    """Broker 1 coordinates every group, and broker 2 follows it."""
    cluster = new_cluster(2, CONFIG, controllers=1)
    cluster.create_topic(topic, 4)
    cluster.connect().find_coordinator(group)
    wait_for_partition(cluster, OFFSETS, isr={1, 2})
    move_coordinator(cluster, [1, 2])
    return cluster


def move_coordinator(cluster, replicas):
    assert reassign(cluster, OFFSETS, replicas) == Error.NONE
    assert elect(cluster, OFFSETS, PREFERRED) in (Error.NONE, Error.ELECTION_NOT_NEEDED)
    cluster[replicas[0]].connect().wait_for_group_coordinator("any")


def listed(node):
    return {group.group_id for group in node.connect().call("list_groups", 5).groups}


@pytest.mark.parametrize("how", ["elected", "stopped", "killed"])
def test_offsets_and_members_of_both_protocols_survive(cluster, group, topic, how):
    old, new = cluster[1], cluster[2]
    classic, static = ClassicMember(old, group), ClassicMember(old, group, instance="one")
    form_group(classic, static)
    modern_group = unique("modern")
    modern = ConsumerMember(old.connect(), modern_group, "one")
    modern.join(subscribed_topic_regex=topic)
    before = describe_consumer_group(modern.client, modern_group)
    for offset in range(20):
        assert classic.commit(topic, offset) == Error.NONE
    assert (listed(old), listed(new)) == ({group, modern_group}, set())

    if how == "elected":
        move_coordinator(cluster, [2, 1])
    elif how == "stopped":
        old.stop()
    else:
        old.kill()
    modern.client = client = new.connect()
    client.wait_for_group_coordinator(group)
    assert client.committed_offset(group, topic).committed_offset == 19
    for member in (classic, static):
        member.connection = client
        assert member.heartbeat() == Error.NONE
        assert member.sync({}).assignment == member.id.encode()
    assert modern.heartbeat().error_code == Error.NONE
    assert describe_consumer_group(client, modern_group) == before
    assert classic.commit(topic, 20) == Error.NONE


def test_the_old_coordinator_lets_its_clients_go_and_can_take_over_again(cluster, group, topic):
    one, two = ClassicMember(cluster[1], group), ClassicMember(cluster[1], group)
    form_group(one)
    two.start_join()
    wait_for_state(one.connection, group, "PreparingRebalance")

    move_coordinator(cluster, [2, 1])
    assert two.receive_join().error_code == Error.NOT_COORDINATOR
    assert one.heartbeat() == Error.NOT_COORDINATOR
    assert one.commit(topic, 1) == Error.NOT_COORDINATOR
    topics = [{"name": topic, "partition_indexes": [0]}]
    reply = one.connection.call("offset_fetch", 1, group_id=group, topics=topics)
    assert reply.topics[0].partitions[0].error_code == Error.NOT_COORDINATOR
    assert listed(cluster[1]) == set()

    at_old, one.connection = one.connection, cluster[2].connect()
    assert one.commit(topic, 2) == Error.NONE
    move_coordinator(cluster, [1, 2])
    assert at_old.committed_offset(group, topic).committed_offset == 2


@pytest.mark.full
def test_nobody_sees_a_commit_that_a_replica_lacks(cluster, group, topic):
    writer, reader = cluster[1].connect(), cluster[1].connect()
    assert writer.commit_offset(group, topic, 1) == Error.NONE
    partitions = [{"partition_index": 0, "committed_offset": 2}]
    wanted = [{"name": topic, "partition_indexes": [0]}]
    commits = cluster[1].metrics().total("klamm_group_offset_commits_total")
    with frozen(cluster[2]):
        writer.send(
            "offset_commit", 8, group_id=group, topics=[{"name": topic, "partitions": partitions}]
        )
        wait_until(lambda: cluster[1].metrics().total("klamm_group_offset_commits_total") > commits)
        reader.send("offset_fetch", 7, group_id=group, topics=wanted)
        assert writer.receive().topics[0].partitions[0].error_code == (
            Error.COORDINATOR_NOT_AVAILABLE
        )
        fetched = reader.receive()
        assert fetched.error_code in (
            Error.COORDINATOR_NOT_AVAILABLE,
            Error.COORDINATOR_LOAD_IN_PROGRESS,
        )
    reader.wait_for_group_coordinator(group)
    assert reader.committed_offset(group, topic).committed_offset == 2


def test_below_min_isr_commits_are_refused_and_the_rest_goes_on(cluster, group, topic):
    member = ClassicMember(cluster[1], group)
    form_group(member)
    member.commit(topic, 1)
    set_config(cluster, "min.insync.replicas", 2, topic=OFFSETS)
    cluster[2].stop()
    wait_for_partition(cluster, OFFSETS, isr={1})

    assert member.commit(topic, 2) == Error.COORDINATOR_NOT_AVAILABLE
    assert member.heartbeat() == Error.NONE
    assert member.connection.committed_offset(group, topic).committed_offset == 1
    assert cluster[1].metrics().total("klamm_coordinator_failed_writes_total") == 0
    cluster[2].start()
    wait_until(lambda: member.commit(topic, 3) == Error.NONE)
