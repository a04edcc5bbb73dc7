"""A Java broker and a Klamm take turns to coordinate the same groups, from each other's records."""

from pprint import pformat

import pytest

from support.admin import PREFERRED, elect, reassign, wait_for_partition
from support.cluster import FIRST_CONTROLLER_ID
from support.errors import Error
from support.groups import (
    QUICK_CONSUMER_GROUPS,
    ClassicMember,
    ConsumerMember,
    describe_consumer_group,
    describe_group,
    form_group,
    subscription,
)
from support.quorum import cluster_id
from support.util import unique

pytestmark = pytest.mark.full

OFFSETS = "__consumer_offsets"
CONFIG = QUICK_CONSUMER_GROUPS | {
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 2,
}


def coordinate_on(cluster, node, other):
    assert reassign(cluster, OFFSETS, [node.node_id, other.node_id]) == Error.NONE
    assert elect(cluster, OFFSETS, PREFERRED) in (Error.NONE, Error.ELECTION_NOT_NEEDED)
    client = node.connect()
    client.wait_for_group_coordinator("any")
    return client


def write_every_kind_of_record(node, topic):
    """Returns the groups that are left."""
    client = node.connect()
    classic, modern, mixed, deleted = (unique(name) for name in "cmxd")
    member = ClassicMember(node, classic, instance="one")
    form_group(member, ClassicMember(node, classic))
    assert member.commit(topic, 7, metadata="note") == Error.NONE

    one = ConsumerMember(client, modern, "one", instance_id="one", rack_id="east")
    one.join(subscribed_topic_regex=topic, server_assignor="range")
    one.wait_for(4)
    for name in ("two", "gone"):
        ConsumerMember(client, modern, name).join(topic)
    ConsumerMember(client, modern, "gone").heartbeat(member_epoch=-1)
    one.heartbeat()  # It is now in the middle of revoking.

    for group in (mixed, deleted):
        old = ClassicMember(node, group, metadata=subscription(topic))
        old.join()
        old.sync({})
        new = ConsumerMember(client, group, "new")
        assert new.join(topic).error_code == Error.NONE
    new.heartbeat(member_epoch=-1)
    old.leave()
    assert client.call("delete_groups", 2, groups_names=[deleted]).results[0].error_code == 0
    return [classic, modern, mixed]


def observe(client, groups):
    seen = {"all": sorted(g.group_id for g in client.call("list_groups", 5).groups)}
    for group in groups:
        classic, modern = describe_group(client, group), describe_consumer_group(client, group)
        modern["error_message"] = None
        for described in (classic, modern):
            described.members.sort(key=lambda member: member.member_id)
        for member in modern.members:
            for assignment in (member.assignment, member.target_assignment):
                for topic in assignment.topic_partitions:
                    topic.partitions.sort()
        offsets = client.call("offset_fetch", 7, group_id=group, topics=None).topics
        seen[group] = (classic, modern, offsets)
    return seen


def test_each_reads_what_the_other_wrote(new_cluster, topic):
    cluster = new_cluster(1, CONFIG, controllers=1)
    cluster.create_topic(topic, 4)
    klamm, java = cluster[1], cluster.add(2, kind="kafka")
    java.cluster_id = cluster_id(cluster[FIRST_CONTROLLER_ID])
    cluster.start()
    klamm.connect().find_coordinator("any")
    wait_for_partition(cluster, OFFSETS, isr={1, 2})

    for writer, reader in [(klamm, java), (java, klamm)]:
        client = coordinate_on(cluster, writer, reader)
        groups = write_every_kind_of_record(writer, topic)
        written = observe(client, groups)
        read = observe(coordinate_on(cluster, reader, writer), groups)
        assert pformat(read).splitlines() == pformat(written).splitlines()
