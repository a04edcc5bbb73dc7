"""Members of a share group on the wire, and the admin requests for such a group."""

from support.errors import Error
from support.share_state import RETRIABLE
from support.util import wait_until

FAST_HEARTBEATS = {
    "group.share.heartbeat.interval.ms": 100,
    "group.share.min.heartbeat.interval.ms": 100,
    "group.share.min.session.timeout.ms": 200,
    "group.share.assignment.interval.ms": 0,
}


class ShareMember:
    """Keeps its epoch, and its assignment as a set of (topic id, partition)."""

    def __init__(self, client, group, member_id):
        self.client, self.group, self.member_id = client, group, member_id
        self.epoch = 0
        self.assigned = set()

    def heartbeat(self, **fields):
        identity = {"group_id": self.group, "member_id": self.member_id, "member_epoch": self.epoch}
        reply = self.client.call("share_group_heartbeat", 1, **(identity | fields))
        if reply.error_code == Error.NONE:
            self.epoch = reply.member_epoch
            if reply.assignment is not None:
                topics = reply.assignment.topic_partitions
                self.assigned = {(t.topic_id, index) for t in topics for index in t.partitions}
        return reply

    def join(self, *topics, **fields):
        self.client.find_coordinator(self.group)
        self.epoch = 0
        reply = settled(lambda: self.heartbeat(subscribed_topic_names=list(topics), **fields))
        assert reply.error_code == Error.NONE, reply
        return self

    def wait_for(self, count):
        """Sends heartbeats until the member has that many partitions."""

        def has_them():
            error = self.heartbeat().error_code
            assert error == Error.NONE or error in RETRIABLE, error
            return len(self.assigned) == count

        wait_until(has_them, f"{self.member_id} to have {count} partitions")
        return self

    def leave(self):
        assert self.heartbeat(member_epoch=-1).error_code == Error.NONE


def settled(call):
    """Repeats call until its result has no error that a client would retry."""
    return wait_until(lambda: (result := call()).error_code not in RETRIABLE and result)


def describe_share_group(client, group, **fields):
    return settled(
        lambda: client.call("share_group_describe", 1, group_ids=[group], **fields).groups[0]
    )


def describe_offsets(client, group, topics=None, version=1):
    """topics maps names to partitions. Returns the group's result."""
    asked = topics and [{"topic_name": t, "partitions": list(p)} for t, p in topics.items()]
    groups = [{"group_id": group, "topics": asked}]
    return settled(
        lambda: client.call("describe_share_group_offsets", version, groups=groups).groups[0]
    )


def offsets_and_lags(client, group, topics=None):
    """{(topic, partition): (start offset, lag)}"""
    result = describe_offsets(client, group, topics)
    assert result.error_code == Error.NONE, result
    return {
        (topic.topic_name, partition.partition_index): (partition.start_offset, partition.lag)
        for topic in result.topics
        for partition in topic.partitions
    }


def alter_offsets(client, group, topic, offsets):
    """offsets is a list of (partition, start offset)."""
    client.find_coordinator(group)
    partitions = [{"partition_index": index, "start_offset": offset} for index, offset in offsets]
    topics = [{"topic_name": topic, "partitions": partitions}]
    return settled(
        lambda: client.call("alter_share_group_offsets", 0, group_id=group, topics=topics)
    )


def delete_offsets(client, group, *topics):
    names = [{"topic_name": topic} for topic in topics]
    return settled(
        lambda: client.call("delete_share_group_offsets", 0, group_id=group, topics=names)
    )


def delete_group(client, group):
    return settled(lambda: client.call("delete_groups", 2, groups_names=[group]).results[0])
