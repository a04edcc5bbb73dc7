"""A share consumer's requests to a partition leader, on a raw connection."""

import enum

from support import configs
from support.codec import Fields
from support.errors import Error
from support.records import parse_records
from support.share_state import ShareState
from support.util import unique, wait_until

Ack = enum.IntEnum("Ack", "GAP ACCEPT RELEASE REJECT RENEW", start=0)
FINAL_EPOCH = -1
RECORD_LIMIT = {"share_acquire_mode": 1}

# For one node of either kind, with locks that may be as short as a second.
ONE_NODE = {
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "group.share.min.record.lock.duration.ms": 1000,
}


def configure_group(client, group, settings):
    """Sets group configs, and waits until the client's broker applies them."""
    result = configs.try_alter(client, configs.Resource.GROUP, group, settings)
    assert result.error_code == Error.NONE, result

    def is_applied():
        now = configs.entries(client, configs.Resource.GROUP, group)
        return all(
            value is None or now[key].value == configs.text_of(value)
            for key, value in settings.items()
        )

    wait_until(is_applied, f"{settings} to apply")


def batch(first, last, *types):
    return {"first_offset": first, "last_offset": last, "acknowledge_types": list(map(int, types))}


def deliveries(result):
    """{offset: delivery count} for one partition of a ShareFetch response."""
    return {
        offset: acquired.delivery_count
        for acquired in result.acquired_records
        for offset in range(acquired.first_offset, acquired.last_offset + 1)
    }


def acquired_values(result):
    offsets = deliveries(result)
    return [record.value for record in parse_records(result.records) if record.offset in offsets]


class ShareSession:
    """One member's session for some partitions of a topic. The member does not join the group,
    which a partition leader does not check."""

    def __init__(self, client, group, topic_id, partitions=(0,), *, version=2):
        self.client, self.group, self.topic_id = client, group, topic_id
        self.partitions, self.version = partitions, version
        self.member_id = unique("member")
        self.epoch = 0

    def _send(self, api, acks, listed, fields):
        """acks maps partitions to lists of acknowledgement batches."""
        partitions = [
            {"partition_index": index, "acknowledgement_batches": acks.get(index, [])}
            for index in sorted({*acks, *listed})
        ]
        body = {
            "group_id": self.group,
            "member_id": self.member_id,
            "share_session_epoch": self.epoch,
            "topics": [{"topic_id": self.topic_id, "partitions": partitions}] if partitions else [],
        }
        self.client.send(api, self.version, body | fields)

    def receive(self):
        reply = self.client.receive()
        self.epoch += reply.error_code == Error.NONE
        return reply

    def send_fetch(self, acks=None, **fields):
        fields = {"max_records": 500, "batch_size": 500, "min_bytes": 1, "max_wait_ms": 0, **fields}
        self._send("share_fetch", acks or {}, self.partitions if self.epoch == 0 else (), fields)

    def call_fetch(self, acks=None, **fields):
        self.send_fetch(acks, **fields)
        return self.receive()

    def call_acknowledge(self, acks, **fields):
        self._send("share_acknowledge", acks, (), fields)
        return self.receive()

    def result_of(self, reply):
        """The first partition's part of a ShareFetch response, which may have left it out."""
        assert reply.error_code == Error.NONE, reply
        listed = (result for topic in reply.responses for result in topic.partitions)
        empty = Fields(error_code=Error.NONE, acquired_records=[], records=b"")
        return next((r for r in listed if r.partition_index == self.partitions[0]), empty)

    def fetch(self, *acks, **fields):
        """Fetches once, with acknowledgements for the first partition, and returns its result."""
        return self.result_of(self.call_fetch({self.partitions[0]: list(acks)}, **fields))

    def poll(self, **fields):
        """Fetches until the first partition has records, and returns its result."""

        def delivered():
            result = self.fetch(**{"max_wait_ms": 500, **fields})
            assert result.error_code == Error.NONE, result
            return result.acquired_records and result

        return wait_until(delivered, "records")

    def acknowledge(self, first, last, *types):
        """Returns the error code."""
        renews = {"is_renew_ack": True} if Ack.RENEW in types and self.version >= 2 else {}
        reply = self.call_acknowledge({self.partitions[0]: [batch(first, last, *types)]}, **renews)
        assert reply.error_code == Error.NONE, reply
        return reply.responses[0].partitions[0].error_code

    def settle(self, first, last, *types):
        error = self.acknowledge(first, last, *types)
        assert error == Error.NONE, error


class Queue:
    """A new topic and a new share group for it on one broker, with their state initialized."""

    def __init__(self, node, settings=None, *, partitions=1, start_offset=0, topic_config=None):
        self.node, self.client = node, node.connect()
        self.topic, self.group = unique("topic"), unique("group")
        self.topic_id = self.client.create_topic(self.topic, partitions, config=topic_config)
        if settings:
            configure_group(self.client, self.group, settings)
        for index in range(partitions):
            assert self.state(index).initialize(1, start_offset).error_code == Error.NONE

    def produce(self, records, partition=0):
        """records is a count, or anything that Client.produce takes."""
        records = [b"%d" % n for n in range(records)] if isinstance(records, int) else records
        assert self.client.produce(self.topic, records, partition).error_code == Error.NONE

    def member(self, partitions=(0,), **options):
        return ShareSession(self.node.connect(), self.group, self.topic_id, partitions, **options)

    def state(self, partition=0):
        return ShareState(self.client, self.group, self.topic_id, partition)

    def start_offset(self, partition=0):
        """As the share coordinator has stored it."""
        return self.state(partition).summary().start_offset

    def wait_for_start_offset(self, offset, partition=0):
        wait_until(lambda: self.start_offset(partition) == offset, f"the start offset {offset}")
