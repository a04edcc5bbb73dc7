"""The few requests that nearly every test needs, on top of a raw connection."""

from support.errors import Error
from support.records import build_batch, parse_batches
from support.util import wait_until
from support.wire import Connection

LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3


class Client(Connection):
    """Talks to one broker, and neither routes nor retries unless a method says so. A method that
    takes one partition returns that partition's part of the response, whatever its error_code."""

    def __init__(self, host, port, node_id=None, **options):
        super().__init__(host, port, **options)
        self.node_id = node_id

    def api_versions(self):
        """{API key: range of versions}"""
        keys = self.call("api_versions", 0).api_keys
        return {key.api_key: range(key.min_version, key.max_version + 1) for key in keys}

    def metadata(self, *topics):
        """Returns the Metadata response for those topics, or for all. Never creates a topic."""
        names = [{"name": topic} for topic in topics] or None
        return self.call("metadata", 12, topics=names, allow_auto_topic_creation=False)

    def describe_topic(self, topic):
        described = self.metadata(topic).topics[0]
        described.partitions.sort(key=lambda partition: partition.partition_index)
        return described

    def create_topic(self, topic, partitions=1, replicas=1, config=None, *, assignment=None):
        """Returns the topic's id once this broker knows it and serves the partitions it leads.
        assignment is a list of broker ids for each partition."""
        wanted = {
            "name": topic,
            "num_partitions": -1 if assignment else partitions,
            "replication_factor": -1 if assignment else replicas,
            "assignments": [
                {"partition_index": index, "broker_ids": ids}
                for index, ids in enumerate(assignment or ())
            ],
            "configs": [{"name": k, "value": text_of(v)} for k, v in (config or {}).items()],
        }
        created = self.call("create_topics", 7, topics=[wanted]).topics[0]
        assert created.error_code == Error.NONE, created
        self.wait_for_topic(topic)
        return created.topic_id

    def wait_for_topic(self, topic):
        def is_ready():
            described = self.describe_topic(topic)
            if not described.partitions or any(p.error_code for p in described.partitions):
                return False
            indexes = [{"partition_index": p.partition_index} for p in described.partitions]
            asked = [{"name": topic, "partitions": [p | {"timestamp": EARLIEST} for p in indexes]}]
            reply = self.call("list_offsets", 7, replica_id=-1, topics=asked)
            served = {p.partition_index for p in reply.topics[0].partitions if not p.error_code}
            led = {p.partition_index for p in described.partitions if p.leader_id == self.node_id}
            return led <= served

        wait_until(is_ready, f"topic {topic}")

    def delete_topic(self, topic):
        deleted = self.call("delete_topics", 5, topic_names=[topic], timeout_ms=60000).responses[0]
        assert deleted.error_code == Error.NONE, deleted
        wait_until(lambda: self.describe_topic(topic).error_code, f"{topic} to go")

    def produce(self, topic, records, partition=0, *, acks=-1, version=12, **fields):
        """records is an encoded batch, or a list for build_batch. From version 13, topic is a topic
        id."""
        batch = build_batch(records) if isinstance(records, list) else records
        data = _topic_key("name", topic) | {
            "partition_data": [{"index": partition, "records": batch}]
        }
        self.send("produce", version, {"timeout_ms": 30000, **fields}, acks=acks, topic_data=[data])
        return self.receive().responses[0].partition_responses[0] if acks else None

    def fetch(self, topic, offset=0, partition=0, *, version=12, limit=1 << 20, **fields):
        """limit is partition_max_bytes. From version 13, topic is an id."""
        wanted = {"partition": partition, "fetch_offset": offset, "partition_max_bytes": limit}
        topics = [_topic_key("topic", topic) | {"partitions": [wanted]}]
        reply = self.call("fetch", version, fields, topics=topics)
        assert reply.error_code == Error.NONE, reply
        return reply.responses[0].partitions[0]

    def read_all(self, topic, partition=0, offset=0):
        """The Records from offset up to the high watermark."""
        records = []
        while True:
            fetched = self.fetch(topic, offset, partition)
            assert fetched.error_code == Error.NONE, fetched
            batches = parse_batches(fetched.records)
            if not batches:
                assert offset >= fetched.high_watermark, fetched
                return records
            data = [batch for batch in batches if not batch.is_control]
            records += [r for batch in data for r in batch.records if r.offset >= offset]
            offset = batches[-1].last_offset + 1

    def list_offset(self, topic, timestamp=LATEST, partition=0, *, version=7, **fields):
        wanted = {"partition_index": partition, "timestamp": timestamp}
        topics = [{"name": topic, "partitions": [wanted]}]
        reply = self.call("list_offsets", version, {"replica_id": -1, **fields}, topics=topics)
        return reply.topics[0].partitions[0]

    def new_producer_id(self):
        """Returns an id for an idempotent producer. Retries while the broker is allocating a
        producer id block."""

        def granted():
            reply = self.call("init_producer_id", 4, transactional_id=None)
            return reply.error_code == Error.NONE and reply

        return wait_until(granted, "a producer id").producer_id

    def find_coordinator(self, key, key_type=0):
        """Retries until the key has a coordinator, and returns its node id."""

        def found():
            reply = self.call("find_coordinator", 3, key=key, key_type=key_type)
            return reply.error_code == Error.NONE and reply

        return wait_until(found, f"the coordinator of {key}").node_id

    def wait_for_group_coordinator(self, group):
        """Waits until this broker coordinates the group and has loaded its state."""
        self.find_coordinator(group)

        def is_loaded():
            return self.call("offset_fetch", 7, group_id=group).error_code == Error.NONE

        wait_until(is_loaded, f"the coordinator of {group} to load")

    def commit_offset(self, group, topic, offset, partition=0, *, metadata="", **fields):
        """Returns the error code."""
        committed = {
            "partition_index": partition,
            "committed_offset": offset,
            "committed_metadata": metadata,
        }
        topics = [{"name": topic, "partitions": [committed]}]
        reply = self.call("offset_commit", 8, fields, group_id=group, topics=topics)
        return reply.topics[0].partitions[0].error_code

    def committed_offset(self, group, topic, partition=0):
        topics = [{"name": topic, "partition_indexes": [partition]}]
        reply = self.call("offset_fetch", 7, group_id=group, topics=topics)
        assert reply.error_code == Error.NONE, reply
        return reply.topics[0].partitions[0]


def text_of(value):
    """A setting's value as Kafka writes it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _topic_key(name_field, topic):
    return {"topic_id" if isinstance(topic, bytes) else name_field: topic}
