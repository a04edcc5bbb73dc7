"""Damage in the middle of a log, and recovery after a crash."""

import re

import pytest

from support.admin import set_config, wait_for_partition
from support.disk import FaultyDisk
from support.errors import Error
from support.load import Load, assert_replicas_identical
from support.records import Record
from support.replicas import reassign
from support.storage import SMALL_SEGMENTS, files, fill, numbers, reconnect, value_of
from support.util import wait_until

BATCH_BYTES = 170
MAGIC, VALUE = 16, 100  # Places in a batch.


def spoil(node, topic, segment, batch, place):
    """Returns what the error must say, and the bytes from the damaged batch on."""
    paths = files(node, topic)[segment:]
    position = batch * BATCH_BYTES
    with paths[0].open("r+b") as file:
        file.seek(position + place)
        file.write(b"\x7f")
    rest = b"".join(path.read_bytes() for path in paths)[position:]
    return rf"ERROR.*{paths[0].name} is damaged at position {position}", rest


def kept_aside(node, topic):
    return b"".join(path.read_bytes() for path in files(node, topic, ".damaged"))


@pytest.fixture
def cluster(new_cluster, topic):
    """Brokers 1 and 2 have segments at 0, 11, 22 and 33, and 1 leads."""
    cluster = new_cluster(3, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]], config=SMALL_SEGMENTS)
    fill(cluster[1].connect(), topic, 40)
    return cluster


def assert_mended(cluster, node, topic, complaint, rest):
    node.wait_for_log(complaint)
    wait_until(lambda: rest in kept_aside(node, topic), "the rest to be kept aside")
    assert_replicas_identical(cluster, topic)
    assert numbers(cluster.leader(topic).connect(), topic) == list(range(40))


def test_what_a_start_finds_damaged_is_kept_and_fetched_again(cluster, topic):
    cluster[1].kill()
    damage = spoil(cluster[1], topic, 3, 2, VALUE)
    assert_mended(cluster, cluster[1].start(), topic, *damage)


@pytest.mark.parametrize(
    ("segment", "batch"), [(0, 0), pytest.param(1, 0, marks=pytest.mark.full), (1, 4)]
)
def test_a_leader_that_meets_damage_gives_way_and_fetches_again(cluster, topic, segment, batch):
    # The leader stays while it is needed for the minimum. Otherwise it might give way before it has
    # answered the fetch, and then answer that it does not lead.
    set_config(cluster[1], "min.insync.replicas", 2, topic=topic)
    damage = spoil(cluster[1], topic, segment, batch, MAGIC)
    fetched = cluster[1].connect().fetch(topic, 11 * segment + batch)
    assert fetched.error_code == Error.CORRUPT_MESSAGE
    set_config(cluster[1], "min.insync.replicas", 1, topic=topic)
    assert_mended(cluster, cluster[1], topic, *damage)


def test_a_follower_that_cannot_get_past_a_batch_has_it_checked(cluster, topic):
    damage = spoil(cluster[1], topic, 1, 4, VALUE)
    reassign(cluster[1], topic, [1, 2, 3])
    wait_for_partition(cluster, topic, isr={1, 2, 3})
    assert_mended(cluster, cluster[1], topic, *damage)


def test_scrubbing_finds_what_nobody_reads(cluster, topic):
    damage = spoil(cluster[2], topic, 2, 4, VALUE)
    set_config(cluster, "klamm.log.scrub.interval.ms", 1)
    assert_mended(cluster, cluster[2], topic, *damage)


@pytest.mark.full
def test_a_slow_scrub_gets_through_the_whole_log(new_broker, topic):
    broker = new_broker({"klamm.log.scrub.max.bytes.per.second": 30_000})
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    fill(client, topic, 40)
    complaint, _ = spoil(broker, topic, 3, 4, VALUE)
    set_config(broker, "klamm.log.scrub.interval.ms", 1)
    broker.wait_for_log(complaint)
    assert broker.metrics().value("klamm_log_damaged_segments_total") == 1


@pytest.mark.full
def test_clients_go_on_while_a_replica_is_mended(new_cluster, topic):
    cluster = new_cluster(3, {"min.insync.replicas": 2, "klamm.log.scrub.interval.ms": 1})
    cluster.create_topic(topic, assignment=[[2, 3, 1]], config={"internal.segment.bytes": 500})
    with Load(cluster, topic, {"batch.size": 400}) as load:
        wait_until(lambda: len(files(cluster[2], topic)) > 3, "segments")
        load.wait_for_progress()
        complaint, _ = spoil(cluster[2], topic, 1, 0, 62)
        cluster[2].wait_for_log(complaint)
        wait_until(lambda: kept_aside(cluster[2], topic), "the cut")
        wait_for_partition(cluster, topic, isr={1, 2, 3})
        load.wait_for_progress()
    assert_replicas_identical(cluster, topic)


@pytest.mark.full
def test_of_two_damaged_replicas_one_stays_whole(cluster, topic):
    complaints = [spoil(cluster[n], topic, n, 4, VALUE)[0] for n in (1, 2)]
    set_config(cluster, "klamm.log.scrub.interval.ms", 1)
    for node, complaint in zip(cluster.brokers, complaints, strict=False):
        node.wait_for_log(complaint)
    wait_until(lambda: kept_aside(cluster[1], topic) or kept_aside(cluster[2], topic), "a cut")
    leader = cluster.leader(topic)
    assert not kept_aside(leader, topic)
    assert numbers(leader.connect(), topic, offset=33) == list(range(33, 40))


def test_an_only_replica_names_what_compaction_meets_and_serves_the_rest(new_broker, topic):
    broker = new_broker({"log.cleaner.backoff.ms": 20})
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    for number in range(40):
        client.produce(topic, [Record(value_of(number)[1:], key=b"k")])
    complaint, _ = spoil(broker, topic, 1, 4, VALUE)
    set_config(broker, "cleanup.policy", "compact", topic=topic)
    broker.wait_for_log(complaint)
    assert numbers(client, topic, offset=16) == list(range(16, 40))
    assert not kept_aside(broker, topic)


def test_recovery_is_parallel_reads_only_the_unsynced_and_shows_its_progress(new_broker, topic):
    config = {"replica.high.watermark.checkpoint.interval.ms": 20}
    disk = FaultyDisk(new_broker(config, start=False))
    broker = disk.node.start()
    client = broker.connect()
    client.create_topic(topic, 8, config=SMALL_SEGMENTS)
    for partition in range(8):
        fill(client, topic, 25, partition)
    checkpoint = broker.data_dir / "recovery-point-offset-checkpoint"
    wait_until(lambda: checkpoint.read_text().count(" 22\n") == 8, "the recovery points")
    disk.kill()
    metadata_bytes = sum(path.stat().st_size for path in files(broker, "__cluster_metadata"))

    disk.hold("read", f"*/{topic}-[012]/*")
    broker.start(wait=False)
    broker.wait_for_log(r"loaded 5 of 8 partitions")
    assert broker.http("/readyz")[0] == 503
    disk.clear_rules()
    client = reconnect(broker.wait_ready(), topic)
    assert all(numbers(client, topic, partition) == list(range(25)) for partition in range(8))
    scanned = broker.metrics().value("klamm_log_recovery_bytes_total")
    assert scanned == metadata_bytes + 8 * 3 * BATCH_BYTES
    assert re.search(r"loaded 8 partitions", broker.log)
