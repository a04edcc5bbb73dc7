"""Segments, retention and log directories, as a client and an operator see them."""

import fcntl
import re
import time

import pytest

from support.client import EARLIEST
from support.configs import Resource, alter
from support.errors import Error
from support.storage import SMALL_SEGMENTS, delete_records, files, fill, numbers, reconnect
from support.util import wait_until

BROKER_CONFIG = {"log.retention.check.interval.ms": 50, "log.segment.delete.delay.ms": 0}

HOUR_MS = 3_600_000


def start_of(client, topic):
    return client.list_offset(topic, EARLIEST).offset


def test_segments_roll_and_read_as_one_log(broker, topic):
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    fill(client, topic, 40)
    assert [int(path.stem) for path in files(broker, topic)] == [0, 11, 22, 33]
    assert numbers(client, topic) == list(range(40))
    assert numbers(client, topic, offset=22) == list(range(22, 40))


def test_retention_by_size_follows_a_config_change(broker, topic):
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    fill(client, topic, 40)
    alter(client, Resource.TOPIC, topic, {"retention.bytes": 2000})
    wait_until(lambda: start_of(client, topic) == 22, "retention")
    assert client.fetch(topic, 21).error_code == Error.OFFSET_OUT_OF_RANGE
    assert numbers(client, topic, offset=22) == list(range(22, 40))
    wait_until(lambda: not files(broker, topic, ".deleted"), "the files to go")
    assert len(files(broker, topic)) == 2


def test_retention_by_time_can_empty_a_log_without_moving_its_end(broker, topic):
    client = broker.connect()
    client.create_topic(topic, config={"retention.ms": HOUR_MS})
    fill(client, topic, 3, timestamp=int(time.time() * 1000) - 2 * HOUR_MS)
    wait_until(lambda: start_of(client, topic) == 3, "retention")
    fill(client, topic, 1, first=3)
    assert numbers(client, topic, offset=3) == [3]


def test_a_deleted_topic_leaves_no_files(broker, topic):
    client = broker.connect()
    client.create_topic(topic, partitions=3)
    fill(client, topic, 2)
    client.delete_topic(topic)
    wait_until(lambda: not list(broker.data_dir.glob(f"{topic}-*")), "the directories to go")


def test_flush_messages_syncs_before_each_acknowledgement(broker, topic):
    client = broker.connect()
    client.create_topic(topic, config={"flush.messages": 1})
    for _ in range(5):
        before = broker.metrics().value("klamm_log_sync_seconds_count")
        fill(client, topic, 1)
        assert broker.metrics().value("klamm_log_sync_seconds_count") > before


def test_a_preallocated_segment_keeps_its_true_size(broker, topic):
    client = broker.connect()
    client.create_topic(topic, config={"preallocate": True, "segment.bytes": 4 << 20})
    fill(client, topic, 1)
    info = files(broker, topic)[0].stat()
    assert info.st_size == 170
    assert info.st_blocks * 512 >= 4 << 20


def test_a_recreated_topic_inherits_nothing_even_after_a_crash(new_broker, topic):
    broker = new_broker()
    client = broker.connect()
    client.create_topic(topic)
    fill(client, topic, 5)
    delete_records(client, topic, 4)
    client.delete_topic(topic)
    client.create_topic(topic)
    fill(client, topic, 2, first=100)
    broker.restart(kill=True)
    assert numbers(reconnect(broker, topic), topic) == [100, 101]


def test_partitions_spread_over_the_directories_and_stay_there(new_broker, topic):
    broker = new_broker(start=False)
    dirs = [broker.directory / name for name in ("one", "two")]
    broker.config["log.dirs"] = ",".join(map(str, dirs))
    broker.start()
    client = broker.connect()
    client.create_topic(topic, partitions=4)
    for partition in range(4):
        fill(client, topic, 1, partition, first=partition)
    homes = [sorted(path.glob(f"{topic}-*")) for path in dirs]
    assert [len(home) for home in homes] == [2, 2]

    broker.restart(kill=True)
    client = reconnect(broker, topic)
    assert [numbers(client, topic, partition) for partition in range(4)] == [[0], [1], [2], [3]]
    assert [sorted(path.glob(f"{topic}-*")) for path in dirs] == homes


def test_a_second_process_is_locked_out(broker, new_broker):
    second = new_broker({"log.dirs": broker.data_dir}, start=False)
    second.start(wait=False)
    assert second.wait_exit() != 0
    assert f"{broker.data_dir} is locked by another process" in second.log

    # The kind of lock that Java takes.
    with (broker.data_dir / ".lock").open("w") as file, pytest.raises(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_another_nodes_directory_is_refused_untouched(new_broker, topic):
    owner = new_broker()
    owner.connect().create_topic(topic)
    owner.stop()

    def contents():
        return {path: path.read_bytes() for path in owner.data_dir.rglob("*") if path.is_file()}

    before = contents()
    intruder = new_broker({"log.dirs": owner.data_dir}, start=False, node_id=2)
    intruder.start(wait=False)
    assert intruder.wait_exit() != 0
    assert "belongs to node 1, but node.id is 2" in intruder.log
    assert contents() == before


@pytest.mark.parametrize("partitions", [300, pytest.param(20_000, marks=pytest.mark.full)])
def test_far_more_partitions_than_descriptors(new_broker, topic, partitions):
    limit = 4096 if partitions > 4096 else 256
    broker = new_broker(wrapper=["prlimit", f"--nofile={limit}"])
    client = broker.connect()
    names = [f"{topic}{first}" for first in range(0, partitions, 5000)]
    each = partitions // len(names)
    for name in names:
        client.create_topic(name, partitions=each)
        for partition in range(each):
            fill(client, name, 1, partition, first=partition)

    broker.restart()
    assert re.search(rf"loaded {partitions} partitions", broker.log)
    for name in names:
        client = reconnect(broker, name)
        assert all(numbers(client, name, partition) == [partition] for partition in range(each))
    assert broker.metrics().value("klamm_log_open_files") <= limit // 4
