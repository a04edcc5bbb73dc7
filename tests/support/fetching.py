"""Fetches over several partitions of one topic, with or without a session."""

from support.errors import Error
from support.records import parse_records

FOREVER_MS = 600_000


def wanted(topic, offsets, **fields):
    """Builds a Fetch request's topics from {partition: offset}. topic is a name or an id."""
    partitions = [
        {"partition": index, "fetch_offset": offset, "partition_max_bytes": 1 << 20, **fields}
        for index, offset in offsets.items()
    ]
    return [{_topic_field(topic): topic, "partitions": partitions}] if partitions else []


def by_partition(reply):
    return {p.partition_index: p for topic in reply.responses for p in topic.partitions}


def values(partition):
    assert partition.error_code == Error.NONE, partition
    return [record.value for record in parse_records(partition.records)]


def park(client, topic, offset=0, partition=0, *, version=12, **fields):
    """Sends a Fetch with a long max_wait_ms, and checks that the broker delays the response."""
    fields = {"max_wait_ms": FOREVER_MS, "min_bytes": 1, **fields}
    client.send("fetch", version, fields, topics=wanted(topic, {partition: offset}))
    assert not client.is_readable(within=0.15)


def unpark(client):
    """Receives the response to the Fetch that park sent, and returns its one partition."""
    (partition,) = by_partition(client.receive()).values()
    return partition


def _topic_field(topic):
    return "topic_id" if isinstance(topic, bytes) else "topic"


class Session:
    """Opens a fetch session (KIP-227) with a full fetch, whose response is `first`. id is 0 if the
    broker did not create a session."""

    def __init__(self, client, topic, offsets, **fields):
        self.client, self.topic = client, topic
        self.version = 16 if isinstance(topic, bytes) else 12
        self.id = self.epoch = 0
        self.first = self.fetch(offsets, **fields)
        self.id = self.first.session_id

    def send(self, offsets=None, forget=(), **fields):
        forgotten = [{_topic_field(self.topic): self.topic, "partitions": list(forget)}]
        body = {
            "session_id": self.id,
            "session_epoch": self.epoch,
            "topics": wanted(self.topic, offsets or {}),
            "forgotten_topics_data": forgotten if forget else [],
        }
        self.epoch += 1
        self.client.send("fetch", self.version, body | fields)

    def fetch(self, offsets=None, forget=(), **fields):
        self.send(offsets, forget, **fields)
        return self.client.receive()

    def fetch_incremental(self, offsets=None, forget=(), **fields):
        """Sends an incremental fetch, checks that it succeeds, and returns its partitions."""
        reply = self.fetch(offsets, forget, **fields)
        assert (reply.error_code, reply.session_id) == (Error.NONE, self.id), reply
        return by_partition(reply)
