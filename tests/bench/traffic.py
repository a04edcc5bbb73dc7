"""The records, requests and topics that several benchmarks use."""

import contextlib
import json
import random
import struct
from concurrent.futures import ThreadPoolExecutor

from bench import generator
from bench.measure import cpu_during
from support.errors import Error
from support.records import build_batch
from support.util import unique, wait_until
from support.wire import encode_request, frame

SMALL = [bytes(100)]
BULK = [bytes(1000)] * 16
API_VERSIONS = frame(encode_request("api_versions", 0, {}))
GB = 1e9
OFFSETS_TOPIC = "__consumer_offsets"

# The loads that go to the brokers and to the floor.
SMALL_SHAPE = {"partitions": 16, "connections": 16, "turns": 2500}
BULK_SHAPE = {"partitions": 8, "connections": 8, "turns": 2000}
REPLICATED_PARTITIONS, REPLICATED_TURNS, COPIED_BATCHES = 8, 1000, 16384
DELIVERY_SHAPE = {"turns": 2000, "pause": 0.0005}
CACHED_BATCHES, BATCHES_PER_FETCH, FETCHES = 8192, 64, 2048
CONNECTS = 5000
WIDE_PARTITIONS, WIDE_TURNS = 200, 1000

# Placeholder values that are searched for and replaced in an encoded request.
_OFFSET_MARK, _EPOCH_MARK = 0x0123456789ABCDEF, 0x7EDCBA98


def json_events(count):
    """Returns JSON events of about 190 bytes each, which gzip compresses fourfold."""
    choose = random.Random(1)
    events = (
        {
            "id": choose.getrandbits(60),
            "time": 1_700_000_000_000 + number * 37,
            "user": f"user-{choose.randrange(100_000)}",
            "kind": choose.choice(["view", "click", "search", "purchase"]),
            "page": f"/shop/{choose.choice(['books', 'tools', 'garden'])}/{choose.randrange(9999)}",
            "country": choose.choice(["DE", "US", "BR", "IN", "JP"]),
            "price": choose.randrange(10_000) / 100,
            "returning": choose.random() < 0.5,
        }
        for number in range(count)
    )
    return [json.dumps(event).encode() for event in events]


def produce_frame(topic, partition, batch, acks=1):
    return wide_produce_frame(topic, [partition], batch, acks)


def wide_produce_frame(topic, partitions, batch, acks=1):
    data = [{"name": topic, "partition_data": [{"index": p, "records": batch} for p in partitions]}]
    body = {"acks": acks, "timeout_ms": 30000, "topic_data": data}
    return frame(encode_request("produce", 9, body))


def commit_frame(group, topic, partitions, offset=1):
    each = [{"partition_index": p, "committed_offset": offset} for p in partitions]
    body = {"group_id": group, "topics": [{"name": topic, "partitions": each}]}
    return frame(encode_request("offset_commit", 8, body))


def _fetch_frame(topic, partition, limit, **fields):
    wanted = {"partition": partition, "fetch_offset": _OFFSET_MARK, "partition_max_bytes": limit}
    body = {"min_bytes": 1, "topics": [{"topic": topic, "partitions": [wanted]}], **fields}
    return frame(encode_request("fetch", 12, body))


def _at(template, offset):
    return template.replace(struct.pack(">q", _OFFSET_MARK), struct.pack(">q", offset))


def fetch_frames(topic, offsets, limit, wait_ms=0):
    """Returns a sessionless Fetch frame for partition 0 at each offset, concatenated."""
    template = _fetch_frame(topic, 0, limit, max_wait_ms=wait_ms)
    return b"".join(_at(template, offset) for offset in offsets)


class Session:
    """A fetch session over several partitions. Only the first is produced to and fetched from."""

    _LIMIT = 9000

    def __init__(self, client, topic, partitions):
        self._client, self._topic, self._partition = client, topic, partitions[0]
        wanted = [{"partition": p, "partition_max_bytes": self._LIMIT} for p in partitions]
        topics = [{"topic": topic, "partitions": wanted}]
        self._id = client.call("fetch", 12, session_epoch=0, topics=topics).session_id
        assert self._id, "the broker gave no fetch session"
        self._offset, self._epoch = 0, 1

    def script(self, batch, turns):
        """Each turn is two requests: a produce of one record, and the fetch that returns it."""
        produce = produce_frame(self._topic, self._partition, batch)
        session = {"session_id": self._id, "session_epoch": _EPOCH_MARK}
        fetch = _fetch_frame(self._topic, self._partition, self._LIMIT, **session)
        mark = struct.pack(">i", _EPOCH_MARK)
        frames = (
            produce
            + _at(fetch, self._offset + turn).replace(mark, struct.pack(">i", self._epoch + turn))
            for turn in range(turns)
        )
        script = self._client, b"".join(frames)
        self._offset += turns
        self._epoch += turns
        return script

    def check(self):
        """Fails unless the broker has accepted every request."""
        assert stored(self._client, self._topic, [self._partition]) == self._offset
        reply = self._client.call("fetch", 12, session_id=self._id, session_epoch=self._epoch)
        self._epoch += 1
        assert reply.error_code == Error.NONE, reply


def new_topic(node, partitions=1, config=None):
    topic = unique("bench")
    with node.connect() as client:
        client.create_topic(topic, partitions, config=config)
    return topic


def stored(client, topic, partitions=(0,)):
    """How many records those partitions hold."""
    ends = [client.list_offset(topic, partition=partition) for partition in partitions]
    assert all(end.error_code == Error.NONE for end in ends), ends
    return sum(end.offset for end in ends)


@contextlib.contextmanager
def expecting_commits(node, count):
    """Fails unless the block writes a record for each of that many offsets. The node must be the
    only broker, and have __consumer_offsets already."""

    def records():
        with node.connect() as client:
            client.wait_for_topic(OFFSETS_TOPIC)
            partitions = range(len(client.describe_topic(OFFSETS_TOPIC).partitions))
            return stored(client, OFFSETS_TOPIC, partitions)

    before = records()
    yield
    assert records() - before >= count


def fill(node, topic, batch, count):
    with node.connect() as client:
        generator.saturate([(client, produce_frame(topic, 0, batch))], count)


def fan_out_cost(node, topic, consumers=100, turns=500):
    """Sends records one at a time to an empty topic, for which the consumers wait. Returns the
    node's CPU seconds for each record that a consumer receives."""
    batch = build_batch(SMALL)
    fetches = fetch_frames(topic, range(turns), len(batch), wait_ms=9000)
    scripts = [(node.connect(), fetches) for _ in range(consumers)]
    producer = node.connect(), produce_frame(topic, 0, batch)
    with ThreadPoolExecutor(1) as pool:
        producing = pool.submit(generator.probe, [producer], turns, 0.004)
        seconds, size = cpu_during(lambda: generator.saturate(scripts, turns), node)
        producing.result()
    assert size > consumers * turns * len(batch)
    return seconds / (consumers * turns)


def discard(topic, *nodes):
    """Deletes the topic, and waits until its files are removed, so that the removal is not measured
    in a later round."""
    with nodes[0].connect() as client:
        client.delete_topic(topic)
    for node in nodes:
        wait_until(lambda n=node: not any(n.data_dir.glob(f"{topic}-*")), f"{topic}'s files to go")
