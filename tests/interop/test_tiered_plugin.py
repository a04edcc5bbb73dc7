"""Klamm and Kafka with Aiven's plug-in use each other's remote segments, with the same settings."""

import json
import time

import pytest
from confluent_kafka import Producer

from support.admin import reassign, wait_for_partition
from support.client import EARLIEST
from support.errors import Error
from support.migration import read_committed
from support.quorum import cluster_id
from support.records import build_batch, varint
from support.storage import delete_records, files, fill, numbers, reconnect
from support.tiered_plugin import encryption_config, plugin_config
from support.tiering import (
    QUICK_TASKS,
    TIERED,
    metadata_records,
    stored_files,
    wait_until_remote,
)
from support.util import WAIT_SECONDS, unique, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

PREFIX = "cluster/one-"
COMPRESSED = {"rsm.config.compression.enabled": True}
CUSTOM = {"rsm.config.custom.metadata.fields.include": "REMOTE_SIZE,OBJECT_PREFIX,OBJECT_KEY"}

# A segment has several chunks, whose ends fall inside batches.
TOPIC_CONFIG = TIERED | {"internal.segment.bytes": 4000}


@pytest.fixture
def config(tmp_path):
    own = {
        "log.initial.task.delay.ms": 0,
        "rsm.config.chunk.size": 1100,
        "rsm.config.key.prefix": PREFIX,
    }
    return plugin_config(tmp_path) | QUICK_TASKS | own


def objects_of(config, topic):
    directory, _, start = PREFIX.partition("/")
    return stored_files(config["rsm.config.storage.root"] / directory, start + topic)


def wait_for_remote_reads(client, topic):
    """Kafka answers with errors until it has replayed __remote_log_metadata."""
    start = client.list_offset(topic, EARLIEST).offset
    wait_until(lambda: client.fetch(topic, start).records, f"remote reads of {topic}")


class History:
    """A tiered topic that each broker checks and extends in turn."""

    def __init__(self, node):
        self.node, self.topic = node, unique()
        self.client_config = {"bootstrap.servers": node.bootstrap, "log_level": 2}
        self.records = []  # The offset, timestamp and value of each.
        self.committed = []
        # Later than the transactions' markers, which a search by time would otherwise find.
        self.timestamp = int(time.time() * 1000) + 1_800_000
        with node.connect() as client:
            client.create_topic(self.topic, config=TOPIC_CONFIG)

    def _transact(self, producer, is_committed):
        sent = []
        producer.begin_transaction()
        for _ in range(16):
            self.timestamp += 10
            value = b"%s %d " % (self.node.kind.encode(), self.timestamp) * 15
            producer.produce(
                self.topic, value, timestamp=self.timestamp, on_delivery=lambda _, m: sent.append(m)
            )
            assert producer.flush(WAIT_SECONDS) == 0
        (producer.commit_transaction if is_committed else producer.abort_transaction)(WAIT_SECONDS)
        self.records += [(m.offset(), m.timestamp()[1], m.value()) for m in sent]
        self.committed += [(m.offset(), m.value()) for m in sent if is_committed]

    def extend(self):
        """Each transaction spans segments. Returns the manifests that the broker has uploaded."""
        before = set(objects_of(self.node.config, self.topic))
        producer = Producer({"transactional.id": unique(), "linger.ms": 0} | self.client_config)
        producer.init_transactions(WAIT_SECONDS)
        for is_committed in (True, False, True):
            self._transact(producer, is_committed)
        with self.node.connect() as client:
            end = self.records[-1][0] + 2
            wait_until(
                lambda: client.list_offset(self.topic, isolation_level=1).offset == end,
                "the last marker",
            )
        wait_until_remote(self.node, self.topic)
        added = set(objects_of(self.node.config, self.topic)) - before
        return sorted(path for path in added if path.suffix == ".rsm-manifest")

    def check(self):
        with reconnect(self.node, self.topic) as client:
            assert int(files(self.node, self.topic)[0].stem) > self.records[-16][0]
            wait_for_remote_reads(client, self.topic)
            found = [(r.offset, r.timestamp, r.value) for r in client.read_all(self.topic)]
            assert found == self.records
            for offset, timestamp, _ in self.records[3::11]:
                assert client.read_all(self.topic, offset=offset)[0].offset == offset
                by_time = client.list_offset(self.topic, timestamp - 1)
                assert (by_time.offset, by_time.timestamp) == (offset, timestamp)
        assert read_committed(self.client_config, self.topic) == self.committed

    def delete_until(self, offset):
        with self.node.connect() as client:
            delete_records(client, self.topic, offset)

        def is_deleted():
            paths = objects_of(self.node.config, self.topic)
            return len([path for path in paths if int(path.name[:20]) < offset]) <= 3

        assert not is_deleted()
        wait_until(is_deleted, f"{self.node} to delete the segments below {offset}")


def shape_of(value):
    """The field names and the types of a manifest, without the parts that vary."""
    if not isinstance(value, dict):
        return type(value)
    varying = ("transaction", "segmentLeaderEpochs", "klammIndexCrcs")
    return [(key, shape_of(item)) for key, item in value.items() if key not in varying]


def assert_custom_metadata(node, topic, manifest):
    """Both brokers are held to the same bytes."""
    paths = [manifest.with_suffix(suffix) for suffix in (".log", ".indexes", ".rsm-manifest")]
    key = str(paths[0].relative_to(node.config["rsm.config.storage.root"]).with_suffix(""))
    texts = [text.encode() for text in (PREFIX, key.removeprefix(PREFIX))]
    size = varint(sum(path.stat().st_size for path in paths))
    fields = [size, *(bytes([len(text) + 1]) + text for text in texts)]
    expected = b"\3" + b"".join(bytes([tag, len(f)]) + f for tag, f in enumerate(fields))
    assert expected in [r.custom_metadata for r in metadata_records(lambda _: node, topic)]


def test_a_swapped_broker_reads_what_the_other_uploaded(new_broker, config, tmp_path):
    encrypted = encryption_config(tmp_path)
    node = new_broker(config, kind="swappable")
    history = History(node)
    for settings in ({}, COMPRESSED, encrypted, encrypted | COMPRESSED | CUSTOM):
        if settings:
            node.stop()
            node.kind, node.config = "kafka", config | settings
            node.start()
            history.check()
        theirs = history.extend()
        node.swap()
        history.check()
        ours = history.extend()

        assert len(theirs) >= 3
        assert len(ours) >= 3
        manifests = [json.loads(path.read_text()) for path in (*theirs, *ours)]
        for each in manifests:
            assert shape_of(each) == shape_of(manifests[0])
            assert each["segmentIndexes"]["leaderEpoch"]["size"] > 0
        assert manifests[-1]["compression"] == (COMPRESSED.items() <= settings.items())
        assert ("encryption" in manifests[-1]) == (encrypted.items() <= settings.items())
        assert all("klammIndexCrcs" in path.read_text() for path in ours)
    for manifest in (theirs[0], ours[0]):
        assert_custom_metadata(node, history.topic, manifest)

    node.swap()
    history.check()
    history.delete_until(history.records[len(history.records) // 2][0])
    node.swap()
    with reconnect(node, history.topic) as client:
        wait_for_remote_reads(client, history.topic)
    history.delete_until(history.records[-1][0])


def test_a_new_replica_starts_from_the_other_brokers_segments(new_cluster, config, tmp_path):
    replicated = {"rlmm.config.remote.log.metadata.topic.replication.factor": 2}
    settings = config | encryption_config(tmp_path) | COMPRESSED | replicated
    cluster = new_cluster(1, settings)
    java = cluster.add(2, kind="kafka")
    java.cluster_id = cluster_id(cluster[1])
    cluster.start()
    for old, new in ((cluster[1], cluster[2]), (cluster[2], cluster[1])):
        topic = unique()
        # This makes Klamm write a barrier, which Kafka's replay must pass over.
        purgeable = TOPIC_CONFIG | {"remote.log.delete.on.disable": True}
        cluster.create_topic(topic, config=purgeable, assignment=[[old.node_id]])
        with old.connect() as client:
            producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
            batch = build_batch([b"0"], base_sequence=0, **producer)
            assert client.produce(topic, batch).base_offset == 0
            fill(client, topic, 99, first=1)
        local_start = wait_until_remote(old, topic)

        assert reassign(cluster, topic, [new.node_id]) == Error.NONE
        wait_for_partition(cluster, topic, leader=new.node_id, isr={new.node_id})
        with reconnect(new, topic) as client:
            assert int(files(new, topic)[0].stem) == local_start
            # This needs the leader epochs, which the new replica has from the store alone.
            wait_for_remote_reads(client, topic)
            assert numbers(client, topic) == list(range(100))
            # Only the producer snapshot in the store knows of this batch. Kafka downloads the
            # snapshot, but then deletes it in place of the empty one that it wrote at that offset.
            if not new.is_kafka:
                assert client.produce(topic, batch).base_offset == 0
