"""Groups of each type whose members send raw requests. Each member subscribes to one topic with as
many partitions as there are members."""

import struct
import time

from support import codec
from support.errors import Error
from support.groups import ClassicMember, ConsumerMember, subscription, wait_for_state
from support.share_groups import ShareMember, settled
from support.streams import StreamsMember, topology_of
from support.util import WAIT_SECONDS, wait_until

SESSION_MS = 1_800_000


def check(reply):
    assert reply.error_code == Error.NONE, reply
    return reply


class ClassicGroup:
    def __init__(self, node, group, topic, size):
        fields = {"metadata": subscription(topic), "session_timeout_ms": SESSION_MS}
        self._members = [ClassicMember(node, group, **fields) for _ in range(size)]
        leader, *others = self._members
        leader.join()
        for member in others:
            member.start_join()
        if others:
            wait_for_state(leader.connection, group, "PreparingRebalance", size)
            leader.join()
        for member in others:
            check(member.receive_join())

        def assignment(index):
            fields = {"assigned_partitions": [{"topic": topic, "partitions": [index]}]}
            return struct.pack(">h", 0) + codec.encode("consumer_assignment", 0, fields)

        check(leader.sync({each.id: assignment(i) for i, each in enumerate(self._members)}))
        for member in others:
            assert check(member.sync()).assignment

    def heartbeat(self):
        for member in self._members:
            assert member.heartbeat() == Error.NONE

    def leave(self):
        for member in self._members:
            assert member.leave() == Error.NONE
            member.connection.close()


class _AssignedGroup:
    """A group in which the broker assigns the partitions. The members share one connection."""

    def __init__(self, node, group, topic, size):
        self._client = node.connect()
        self._members = [self._join(group, f"member-{i}", topic) for i in range(size)]
        deadline = time.monotonic() + WAIT_SECONDS
        while sum(map(self._has_assignment, self._members)) < size:
            assert time.monotonic() < deadline, f"{group} is not stable"

    def heartbeat(self):
        for member in self._members:
            check(member.heartbeat())

    def leave(self):
        for member in self._members:
            check(member.heartbeat(member_epoch=-1))
        self._client.close()


class ConsumerGroup(_AssignedGroup):
    def _join(self, group, name, topic):
        member = ConsumerMember(self._client, group, name)
        check(member.join(topic))
        return member

    def _has_assignment(self, member):
        member.acknowledge_assignment()
        return sum(map(len, member.assigned.values())) == 1


class ShareGroup(_AssignedGroup):
    def _join(self, group, name, topic):
        member = ShareMember(self._client, group, name)
        check(settled(lambda: member.heartbeat(subscribed_topic_names=[topic])))
        if name == "member-0":
            wait_until(lambda: self._has_assignment(member), "the share state to be initialised")
        return member

    def _has_assignment(self, member):
        check(member.heartbeat())
        return bool(member.assigned)


class StreamsGroup(_AssignedGroup):
    def _join(self, group, name, topic):
        member = StreamsMember(self._client, group, name, topology_of({"source_topics": [topic]}))
        check(member.join())
        return member

    def _has_assignment(self, member):
        check(member.heartbeat())
        return len(member.active) == 1


TYPES = {
    "classic": ClassicGroup,
    "consumer": ConsumerGroup,
    "share": ShareGroup,
    "streams": StreamsGroup,
}
