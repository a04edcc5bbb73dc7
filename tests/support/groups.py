"""Group members for tests: ones that send raw requests, and librdkafka consumers on threads."""

import contextlib
import struct
import threading

from confluent_kafka import Consumer, KafkaException

from support import codec
from support.errors import Error
from support.util import wait_until

# Broker settings that make the members of a KIP-848 consumer group react quickly.
QUICK_CONSUMER_GROUPS = {
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.heartbeat.interval.ms": 100,
    "group.consumer.min.heartbeat.interval.ms": 50,
    "group.consumer.min.session.timeout.ms": 200,
}


def subscription(*topics, version=3, **fields):
    body = codec.encode("consumer_subscription", version, {"topics": list(topics), **fields})
    return struct.pack(">h", version) + body


def describe_group(client, group, version=5):
    return client.call("describe_groups", version, groups=[group]).groups[0]


def wait_for_state(client, group, state, member_count=None):
    def reached():
        described = describe_group(client, group)
        has_members = member_count in (None, len(described.members))
        return described.group_state == state and has_members and described

    return wait_until(reached, f"{group} to be {state}")


class ClassicMember:
    """A classic-protocol member with its own connection. fields are added to each JoinGroup."""

    def __init__(self, node, group, *, instance=None, version=9, metadata=b"metadata", **fields):
        self.connection = node.connect()
        self.group = group
        self.instance = instance
        self.version = version
        self.id = ""
        self.generation = -1
        self.joined = None
        self.fields = {
            "session_timeout_ms": 60000,
            "rebalance_timeout_ms": 60000,
            "protocol_type": "consumer",
            "protocols": [{"name": "range", "metadata": metadata}],
            **fields,
        }

    @property
    def identity(self):
        return {"group_id": self.group, "member_id": self.id, "group_instance_id": self.instance}

    def send_join(self):
        self.connection.send("join_group", self.version, self.identity | self.fields)

    def receive_join(self):
        self.joined = self.connection.receive()
        if self.joined.error_code in (Error.NONE, Error.MEMBER_ID_REQUIRED):
            self.id, self.generation = self.joined.member_id, self.joined.generation_id
        return self.joined

    def try_join(self):
        self.send_join()
        return self.receive_join()

    def start_join(self):
        """Obtains a member id if one is required (KIP-394), then sends JoinGroup without waiting
        for the response."""
        if not self.id and self.version >= 4 and not self.instance:
            assert self.try_join().error_code == Error.MEMBER_ID_REQUIRED
        self.send_join()

    def join(self):
        self.start_join()
        assert self.receive_join().error_code == Error.NONE, self.joined
        return self.joined

    def send_sync(self, assignments=None, version=5, **fields):
        """By default, the leader gives each member its member id as its assignment."""
        if assignments is None:
            assignments = {m.member_id: m.member_id.encode() for m in self.joined.members}
        request = {
            "generation_id": self.generation,
            "protocol_type": self.fields["protocol_type"],
            "protocol_name": self.joined.protocol_name,
            "assignments": [{"member_id": k, "assignment": v} for k, v in assignments.items()],
        }
        self.connection.send("sync_group", version, self.identity | request | fields)

    def sync(self, assignments=None, version=5, **fields):
        self.send_sync(assignments, version, **fields)
        return self.connection.receive()

    def heartbeat(self, version=4, **fields):
        request = self.identity | {"generation_id": self.generation} | fields
        return self.connection.call("heartbeat", version, request).error_code

    def commit(self, topic, offset, partition=0, **fields):
        identity = {
            "member_id": self.id,
            "group_instance_id": self.instance,
            "generation_id_or_member_epoch": self.generation,
        }
        return self.connection.commit_offset(
            self.group, topic, offset, partition, **(identity | fields)
        )

    def leave(self):
        members = [{"member_id": self.id, "group_instance_id": self.instance}]
        reply = self.connection.call("leave_group", 5, group_id=self.group, members=members)
        return reply.error_code or reply.members[0].error_code


def form_group(leader, *others):
    """Joins and syncs new members until the group is Stable."""
    leader.connection.wait_for_group_coordinator(leader.group)
    leader.join()
    if others:
        for member in others:
            member.start_join()
        with_all = len(others) + 1
        wait_for_state(leader.connection, leader.group, "PreparingRebalance", with_all)
        leader.join()
        for member in others:
            assert member.receive_join().error_code == Error.NONE
    for member in (leader, *others):
        assert member.sync().assignment == member.id.encode()


def describe_consumer_group(client, group, version=1):
    return client.call("consumer_group_describe", version, group_ids=[group]).groups[0]


class ConsumerMember:
    """Sends KIP-848 heartbeats when told to, and remembers its epoch and its partitions."""

    def __init__(self, client, group, member_id, version=1, **fields):
        self.client = client
        self.version = version
        self.identity = {"group_id": group, "member_id": member_id, **fields}
        self.epoch = 0
        self.assigned = {}

    def heartbeat(self, **fields):
        request = self.identity | {"member_epoch": self.epoch} | fields
        reply = self.client.call("consumer_group_heartbeat", self.version, request)
        if reply.error_code == Error.NONE:
            self.identity["member_id"], self.epoch = reply.member_id, reply.member_epoch
            if reply.assignment is not None:
                topics = reply.assignment.topic_partitions
                self.assigned = {t.topic_id: sorted(t.partitions) for t in topics}
        return reply

    def join(self, *topics, **fields):
        joining = {
            "rebalance_timeout_ms": 60000,
            "subscribed_topic_names": list(topics),
            "topic_partitions": [],
        }
        return self.heartbeat(**(joining | fields))

    def acknowledge_assignment(self):
        owned = [{"topic_id": t, "partitions": p} for t, p in self.assigned.items()]
        reply = self.heartbeat(topic_partitions=owned)
        assert reply.error_code == Error.NONE, reply
        return reply

    def wait_for(self, count):
        """Heartbeats, acknowledging each assignment, until this member has `count` partitions."""
        wait_until(
            lambda: self.acknowledge_assignment() and sum(map(len, self.assigned.values())) == count
        )


class RunningConsumer:
    """A librdkafka consumer that polls until it is closed, and records what happens to it."""

    def __init__(self, bootstrap, group, topics, config=None):
        self.owned = set()  # Of (topic, partition).
        self.revoked = []
        self.values = []
        self.errors = []
        self._consumer = Consumer(
            {
                "bootstrap.servers": bootstrap,
                "group.id": group,
                "auto.offset.reset": "earliest",
                "fetch.wait.max.ms": 100,
                "reconnect.backoff.max.ms": 200,
                "log_level": 2,
                **(config or {}),
            }
        )
        self._consumer.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke)
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _on_assign(self, _, partitions):
        self.owned = self.owned | {(p.topic, p.partition) for p in partitions}

    def _on_revoke(self, _, partitions):
        revoked = {(p.topic, p.partition) for p in partitions}
        self.revoked += sorted(revoked)
        self.owned = self.owned - revoked

    def _run(self):
        while not self._is_closing.is_set():
            try:
                message = self._consumer.poll(0.05)
            except KafkaException as error:
                self.errors.append(error.args[0])
                continue
            if message is not None and message.error():
                self.errors.append(message.error())
            elif message is not None:
                self.values.append(message.value())
        with contextlib.suppress(KafkaException):  # close() raises a fatal error again.
            self._consumer.close()

    def close(self):
        self._is_closing.set()
        self._thread.join()


def wait_for_shares(consumers, sizes):
    """Waits until the consumers' partition counts equal `sizes`, in any order, and no partition has
    two owners."""

    def is_shared_out():
        shares = [consumer.owned for consumer in consumers]
        distinct = len(set().union(*shares))
        return sorted(map(len, shares)) == sorted(sizes) and distinct == sum(sizes)

    wait_until(is_shared_out, f"shares of {sizes}")


def produce_round(client, topic, label):
    """Writes one record to each of four partitions, and returns their values."""
    values = [f"{label}-{partition}".encode() for partition in range(4)]
    for partition, value in enumerate(values):
        client.produce(topic, [value], partition)
    return values


def wait_for_values(consumers, values):
    """Waits until the consumers have read the values between them, each exactly once."""

    def seen():
        return sorted(value for consumer in consumers for value in consumer.values)

    wait_until(lambda: set(seen()) >= set(values), "every record to be consumed")
    assert seen() == sorted(values)
