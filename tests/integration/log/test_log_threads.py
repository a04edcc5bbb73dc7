"""Compaction, loading and the flush at shutdown work on several partitions at once. The tests hold
a file operation, and count the calls that wait in it."""

import random
import re
import signal
import time

from support.admin import set_config
from support.disk.slow import SlowIO
from support.errors import Error
from support.records import CODECS, Record, build_batch, parse_batches
from support.util import wait_until

# With segment.ms, a batch with a later timestamp closes the segment before it.
COMPACTED = {"cleanup.policy": "compact", "internal.segment.bytes": 20_000, "segment.ms": 1}
PAUSED = {"log.cleaner.backoff.ms": 10, "log.cleaner.threads": 0}
CLEANED = "*.log.cleaned"
KEY_SLOT_BYTES = 16


def start(new_broker, config, dir_count=1):
    broker = new_broker(config, start=False)
    dirs = [broker.directory.resolve() / f"data{number}" for number in range(dir_count)]
    broker.config["log.dirs"] = ",".join(map(str, dirs))
    slow = SlowIO(broker)
    return broker.start(), slow, dirs


def make_dirty(broker, topic, partitions, keys=1, records=2, value=b"v"):
    """Gives each partition one closed segment, whose records cycle through that many keys."""
    client = broker.connect()
    client.create_topic(topic, partitions, config=COMPACTED)
    now = int(time.time() * 1000)
    dirty = [Record(value, b"%d" % (number % keys), now - 1000) for number in range(records)]
    for partition in range(partitions):
        for batch in (dirty, [Record(b"v", b"last", now)]):
            assert client.produce(topic, batch, partition).error_code == Error.NONE


def wait_for_rounds(broker, count):
    wait_until(
        lambda: broker.metrics().value("klamm_log_compactions_total") == count, f"{count} rounds"
    )


def active_rounds(broker):
    return broker.metrics().value("klamm_log_compactions_active")


def test_as_many_logs_are_compacted_at_once_as_there_are_threads(new_broker, topic):
    broker, slow, _ = start(new_broker, PAUSED)
    make_dirty(broker, topic, 8)
    assert broker.metrics().value("klamm_log_compactions_total") == 0
    with slow.hold("sync", CLEANED) as held:
        for threads in (3, 5):
            set_config(broker, "log.cleaner.threads", threads)
            held.wait_for_callers(threads)
            assert (active_rounds(broker), held.waiting) == (threads, threads)
    wait_for_rounds(broker, 8)
    client = broker.connect()
    for partition in range(8):
        assert [record.offset for record in client.read_all(topic, partition)] == [1, 2]
    wait_until(lambda: active_rounds(broker) == 0, "the threads to be released")


def test_a_disk_that_hangs_leaves_a_thread_for_the_other_disk(new_broker, topic):
    broker, slow, dirs = start(new_broker, PAUSED, dir_count=2)
    make_dirty(broker, topic, 8)
    with slow.hold("sync", f"{dirs[0]}/{CLEANED}") as held:
        set_config(broker, "log.cleaner.threads", 3)
        wait_for_rounds(broker, 4)
        held.wait_for_callers(2)
        wait_until(lambda: active_rounds(broker) == 2, "the other disk's rounds to end")
        make_dirty(broker, "later", 2)
        wait_for_rounds(broker, 5)
        assert held.waiting == 2
    wait_for_rounds(broker, 10)


def test_logs_with_many_keys_take_turns_with_the_whole_buffer(new_broker, topic):
    """The keys need over half the buffer, and three times one thread's share."""
    buffer = {"log.cleaner.dedupe.buffer.size": 1000 * KEY_SLOT_BYTES}
    broker, slow, _ = start(new_broker, PAUSED | buffer)
    make_dirty(broker, topic, 4, keys=600, records=1200)
    with slow.hold("sync", CLEANED) as held:
        set_config(broker, "log.cleaner.threads", 4)
        held.wait_for_callers()
        wait_until(lambda: active_rounds(broker) == 4, "a round for each partition")
        assert held.waiting == 1
    wait_for_rounds(broker, 4)
    ends = re.findall(rf"compacted {topic}-\d below offset (\d+)", broker.log)
    assert set(ends) == {"1200"}
    assert len(broker.connect().read_all(topic)) == 601


def test_several_threads_with_a_small_buffer_keep_exactly_the_newest_records(new_broker, topic):
    """The batches are of every codec, and of sizes around the 32 keys that the cleaner looks up
    together. The offset map fills in the middle of them."""
    buffer = {"log.cleaner.dedupe.buffer.size": 100 * KEY_SLOT_BYTES}
    broker, _, _ = start(new_broker, PAUSED | buffer)
    client = broker.connect()
    client.create_topic(topic, 4, config=COMPACTED | {"min.cleanable.dirty.ratio": 0})
    now, rng = int(time.time() * 1000), random.Random(1)
    expected = []
    for partition, key_count in enumerate((10, 60, 100, 200)):
        newest = {}
        for codec in CODECS:
            for size in (1, 31, 32, 33, 64, 65):
                keys = [b"%d" % rng.randrange(key_count) for _ in range(size)]
                records = [Record(rng.choice([None, b"", key]), key, now - 1000) for key in keys]
                reply = client.produce(topic, build_batch(records, codec=codec), partition)
                assert reply.error_code == Error.NONE
                for offset, record in enumerate(records, reply.base_offset):
                    newest[record.key] = (offset, record.key, record.value)
        reply = client.produce(topic, [Record(b"v", b"last", now)], partition)
        expected.append([*sorted(newest.values()), (reply.base_offset, b"last", b"v")])

    def stored():
        logs = [client.read_all(topic, partition) for partition in range(4)]
        return [[(record.offset, record.key, record.value) for record in log] for log in logs]

    set_config(broker, "log.cleaner.threads", 4)
    wait_until(lambda: stored() == expected, "only the newest records to be left")


def test_waiting_for_the_buffer_does_not_shorten_a_tombstones_retention(new_broker, topic):
    retention_ms = 3_600_000
    config = {
        "log.cleaner.dedupe.buffer.size": 1000 * KEY_SLOT_BYTES,
        "log.cleaner.delete.retention.ms": retention_ms,
    }
    broker, slow, _ = start(new_broker, PAUSED | config)
    make_dirty(broker, topic, 2, keys=600, records=1200, value=None)
    with slow.hold("sync", CLEANED) as held:
        set_config(broker, "log.cleaner.threads", 2)
        held.wait_for_callers()
        wait_until(lambda: active_rounds(broker) == 2, "a round for each partition")
        both_began_ms = int(time.time() * 1000)
        wait_until(lambda: time.time() * 1000 >= both_began_ms + 1, "the next millisecond")
    wait_for_rounds(broker, 2)
    client = broker.connect()
    batches = [parse_batches(client.fetch(topic, 0, partition).records)[0] for partition in (0, 1)]
    assert max(batch.base_timestamp for batch in batches) > both_began_ms + retention_ms


def test_the_threads_share_the_rate_limit(new_broker, topic):
    rate = 100_000
    limit = {"log.cleaner.io.max.bytes.per.second": rate}
    broker, _, _ = start(new_broker, PAUSED | limit)
    make_dirty(broker, topic, 4, records=1500)
    began = time.monotonic()
    set_config(broker, "log.cleaner.threads", 4)
    wait_for_rounds(broker, 4)
    seconds = time.monotonic() - began
    read_bytes = broker.metrics().value("klamm_log_compaction_read_bytes_total")
    assert read_bytes > rate
    assert seconds >= read_bytes / rate


def test_a_broker_stops_while_rounds_wait_for_threads_and_for_the_rate_limit(new_broker, topic):
    config = PAUSED | {"log.cleaner.threads": 2, "log.cleaner.io.max.bytes.per.second": 1}
    broker, _, _ = start(new_broker, config)
    make_dirty(broker, topic, 4, records=1000)
    wait_until(lambda: active_rounds(broker) == 2, "two rounds")
    broker.stop()


def test_every_directory_flushes_and_loads_several_partitions_at_once(new_broker, topic):
    config = {"num.recovery.threads.per.data.dir": 3, "log.cleaner.enable": False}
    broker, slow, _ = start(new_broker, config, dir_count=2)
    client = broker.connect()
    client.create_topic(topic, 8)
    for partition in range(8):
        assert client.produce(topic, [b"one"], partition).error_code == Error.NONE
    with slow.hold("create", f"*/{topic}-*.snapshot") as held:
        broker.signal(signal.SIGTERM)
        held.wait_for_callers(6)
        assert held.waiting == 6
    assert broker.wait_exit() == 0
    with slow.hold("late_read", f"*/{topic}-*") as held:
        broker.start(wait=False)
        held.wait_for_callers(6)
        assert held.waiting == 6
    broker.wait_ready()
