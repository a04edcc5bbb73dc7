"""A lone node lives through one history, and is then started from what a power cut at each step of
it may have left. KLAMM_SEED repeats the choices."""

import bisect
import copy
import dataclasses

import pytest

from support.client import EARLIEST
from support.disk import FaultyDisk, seeded_random
from support.errors import Error
from support.quorum import metadata_dir, topic_names
from support.records import Record, build_batch
from support.storage import delete_records, files, produce_when_possible, reconnect_synced, value_of
from support.util import wait_until

CONFIG = {
    "log.flush.interval.messages": 1,
    "log.cleaner.backoff.ms": 20,
    "log.cleaner.dedupe.buffer.size": 1 << 20,
    "klamm.log.dir.reserved.bytes": 1 << 16,
    "offsets.topic.num.partitions": 1,
    "metadata.log.max.record.bytes.between.snapshots": 1500,
    "metadata.max.retention.bytes": 1,
}
PLAIN = {"internal.segment.bytes": 2000, "index.interval.bytes": 200}
COMPACTED = PLAIN | {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.01}


@dataclasses.dataclass
class Promises:
    """What the node has acknowledged, less what it has been asked to delete."""

    topics: set = dataclasses.field(default_factory=set)
    deleted_topics: set = dataclasses.field(default_factory=set)
    start: int = 0  # Of "plain", whose values are their offsets.
    kept_from: int = 0
    end: int = 0
    last_batch: bytes = b""
    newest: dict = dataclasses.field(default_factory=dict)  # Of each key in "compacted".
    committed: int = -1

    def check(self, node):
        names = topic_names(node)
        assert self.topics <= names
        assert not self.deleted_topics & names
        if "plain" in self.topics:
            self._check_plain(reconnect_synced(node, "plain"))
        if "compacted" in self.topics:
            records = reconnect_synced(node, "compacted").read_all("compacted")
            newest = {record.key: int(record.value) for record in records}
            assert all(newest.get(key, -1) >= value for key, value in self.newest.items())
        if self.committed >= 0:
            client = node.connect()
            client.wait_for_group_coordinator("group")
            assert client.committed_offset("group", "plain").committed_offset >= self.committed

    def _check_plain(self, client):
        start = client.list_offset("plain", EARLIEST).offset
        assert self.start <= start <= self.kept_from
        values = [int(record.value) for record in client.read_all("plain", offset=start)]
        assert values == list(range(start, max(start + len(values), self.end)))
        if self.last_batch:
            assert client.produce("plain", self.last_batch).base_offset == self.end - 2
        produce_when_possible(client, "plain", b"0")


class History:
    def __init__(self, disk):
        self.disk, self.node = disk, disk.node
        self.now = Promises()
        self.positions, self.promises = [0], [Promises()]
        self.client = self.node.start().connect()
        self.producer_id = self.client.new_producer_id()

    def promise(self, **changes):
        self.now = dataclasses.replace(self.now, **changes)
        self.positions.append(self.disk.position)
        self.promises.append(copy.deepcopy(self.now))

    def promised_before(self, record):
        """By the time that the step after this one began."""
        return self.promises[bisect.bisect_right(self.positions, record.end) - 1]

    def create(self, topic, config=None, partitions=1):
        self.client.create_topic(topic, partitions, config=config)
        self.promise(topics=self.now.topics | {topic})

    def delete(self, topic):
        self.promise(topics=self.now.topics - {topic})
        self.client.delete_topic(topic)
        self.promise(deleted_topics=self.now.deleted_topics | {topic})

    def append(self, batches):
        for _ in range(batches):
            end = self.now.end
            identity = {"producer_id": self.producer_id, "producer_epoch": 0, "base_sequence": end}
            batch = build_batch([value_of(end), value_of(end + 1)], **identity)
            assert self.client.produce("plain", batch, acks=1).base_offset == end
            self.promise(end=end + 2, last_batch=batch)

    def overwrite_keys(self, numbers):
        for number in numbers:
            record = Record(value_of(number), key=b"%d" % (number % 3))
            assert self.client.produce("compacted", [record]).error_code == Error.NONE
            self.promise(newest=self.now.newest | {record.key: number})

    def commit(self, offset):
        self.client.wait_for_group_coordinator("group")
        assert self.client.commit_offset("group", "plain", offset) == Error.NONE
        self.promise(committed=offset)

    def trim(self, offset):
        self.promise(kept_from=offset)
        delete_records(self.client, "plain", offset)
        self.promise(start=offset)

    def move(self):
        source, target = sorted(self.disk.dirs, key=lambda path: not (path / "plain-0").exists())
        dirs = [{"path": str(target), "topics": [{"name": "plain", "partitions": [0]}]}]
        self.client.call("alter_replica_log_dirs", 2, dirs=dirs)
        self.append(2)
        self.node.wait_for_log("moved plain-0")
        assert not (source / "plain-0").exists()

    def restart(self, stop):
        stop()
        self.client = reconnect_synced(self.node.start(), "plain")

    def live(self):
        self.create("plain", PLAIN)
        self.create("compacted", COMPACTED)
        self.append(22)
        self.commit(5)
        self.overwrite_keys(range(30))
        self.node.wait_for_log("compacted compacted-0")
        self.trim(29)
        self.restart(self.disk.kill)
        self.append(3)
        for topic in ("a", "b", "c", "d"):
            self.create(topic, partitions=3)
        self.delete("b")
        self.move()
        self.restart(self.node.stop)
        self.append(3)
        self.commit(9)
        first_segment = metadata_dir(self.node) / f"{0:020}.log"
        wait_until(lambda: not first_segment.exists(), "the metadata log to be pruned")
        assert files(self.node, "__cluster_metadata", ".checkpoint")
        self.disk.kill()


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("cuts", [20, pytest.param(None, marks=pytest.mark.full, id="every")])
def test_nothing_acknowledged_is_lost_at_any_step(new_broker, cuts):
    rng = seeded_random()
    history = History(FaultyDisk(new_broker(CONFIG, start=False), dir_count=2))
    history.live()
    steps = range(len(history.disk.records()))
    chosen = set(rng.sample(steps, cuts) if cuts else steps)

    survivor = FaultyDisk(new_broker(CONFIG, start=False), dir_count=2)
    for step, (record, model) in enumerate(history.disk.history()):
        if step in chosen:
            survivor.install(model.tree(rng))
            try:
                history.promised_before(record).check(survivor.node.start())
            except Exception as error:
                error.add_note(f"after step {step}: {record.step} {record.data[:200]}")
                raise
            survivor.kill()
            survivor.node.close_clients()
    print(f"cut the power at {len(chosen)} of {len(steps)} steps")
