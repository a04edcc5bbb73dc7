"""Leaders and ISRs while some of a partition's replicas are on full disks."""

import contextlib
import shutil

import pytest

from support import admin
from support.client import EARLIEST
from support.disk import SmallDisk
from support.errors import Error
from support.records import build_batch
from support.replicas import described, frozen, stored_values, wait_for_isr, wait_identical
from support.storage import delete_records, fill, numbers, produce_when_possible
from support.util import wait_until

# No follower leaves an ISR for lagging while a test runs.
CONFIG = {"min.insync.replicas": 2, "replica.lag.time.max.ms": 600_000}


@pytest.fixture
def disks(tmp_path):
    with contextlib.ExitStack() as stack:
        yield {n: stack.enter_context(SmallDisk(tmp_path / f"disk{n}")) for n in (1, 2, 3)}


@pytest.fixture
def on_small_disks(disks, new_cluster):
    def start(config=None, **options):
        cluster = new_cluster(3, CONFIG | (config or {}), start=False, **options)
        for node_id, disk in disks.items():
            disk.attach(cluster[node_id])
        return cluster.start()

    return start


def is_full(node):
    return node.metrics().value("klamm_log_dir_full") == 1


def reserve_everything(cluster, *ids):
    """Makes the disks full as records would: with the reserved space still free."""
    for node_id in ids:
        usable = shutil.disk_usage(cluster[node_id].data_dir).free
        with (cluster[node_id].data_dir / "filler").open("ab") as filler:
            filler.write(bytes(usable - 600_000))
    wait_until(lambda: all(is_full(cluster[node_id]) for node_id in ids), "full disks")


@pytest.mark.parametrize(
    "layout",
    [
        {"voters": 3},
        pytest.param(
            {"controllers": 1, "kind": lambda node_id: "kafka" if node_id > 100 else "klamm"},
            marks=pytest.mark.full,
        ),
    ],
    ids=["combined", "under Kafka's controller"],
)
def test_a_full_leader_hands_over_until_it_has_room(disks, on_small_disks, topic, layout):
    cluster = on_small_disks(**layout)
    cluster.create_topic(topic, assignment=[[1, 2, 3]])
    fill(cluster[1].connect(), topic, 10)
    disks[1].fill()
    admin.wait_for_partition(cluster[2], topic, leader=2, isr={2, 3})
    epoch = described(cluster[2], topic).leader_epoch

    # It has every record, so only its disk keeps it from being elected.
    assert admin.elect(cluster[2], topic, admin.PREFERRED) == Error.PREFERRED_LEADER_NOT_AVAILABLE
    fill(cluster[2].connect(), topic, 10, first=10)
    assert described(cluster[2], topic).leader_epoch == epoch

    disks[1].free()
    wait_for_isr(cluster[2], topic, [1, 2, 3])
    assert admin.elect(cluster[2], topic, admin.PREFERRED) == Error.NONE
    admin.wait_for_partition(cluster[1], topic, leader=1)
    produce_when_possible(cluster[1].connect(), topic, b"20")
    assert numbers(cluster[1].connect(), topic) == list(range(21))
    wait_identical(cluster.brokers, topic)


def test_a_full_follower_holds_up_no_write_and_is_not_elected(on_small_disks, topic):
    cluster = on_small_disks({"min.insync.replicas": 1}, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2, 3]])
    reserve_everything(cluster, 2)
    wait_for_isr(cluster[1], topic, [1, 3])
    fill(cluster[1].connect(), topic, 5)

    cluster[2].restart()
    reserve_everything(cluster, 1)
    admin.wait_for_partition(cluster[3], topic, leader=3, isr={3})
    fill(cluster[3].connect(), topic, 5, first=5)
    assert numbers(cluster[3].connect(), topic) == list(range(10))

    cluster[1].restart(kill=True)
    (cluster[1].data_dir / "filler").unlink()
    wait_for_isr(cluster[3], topic, [1, 3])
    assert stored_values(cluster[1], topic) == stored_values(cluster[3], topic)
    assert described(cluster[3], topic).leader_epoch == 1


def test_a_full_leader_first_waits_for_its_followers_to_have_everything(on_small_disks, topic):
    cluster = on_small_disks({"broker.session.timeout.ms": 60_000}, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2, 3]])
    cluster.create_topic("idle", assignment=[[1, 2, 3]])
    client = cluster[1].connect()
    fill(client, topic, 1)
    fill(client, "idle", 1)
    with frozen(cluster[2], cluster[3]):
        for value in (b"1", b"2", b"3"):
            assert client.produce(topic, [value], acks=1).error_code == Error.NONE
        reserve_everything(cluster, 1)
        admin.wait_for_partition(cluster[1], "idle", leader=2)
        assert described(cluster[1], topic).leader_id == 1
    admin.wait_for_partition(cluster[2], topic, leader=2, isr={2, 3})
    wait_until(lambda: numbers(cluster[2].connect(), topic) == [0, 1, 2, 3], "every record")


def test_with_no_room_anywhere_reads_commits_and_deletes_go_on(on_small_disks, topic, group):
    cluster = on_small_disks({"offsets.topic.num.partitions": 1}, controllers=1)
    cluster.create_topic(topic, config={"segment.bytes": 1 << 20}, assignment=[[1, 2, 3]])
    client = cluster[1].connect()
    client.find_coordinator(group)
    for _ in range(30):
        assert client.produce(topic, [b"0" * 100_000]).error_code == Error.NONE
    reserve_everything(cluster, 3)
    wait_for_isr(cluster[1], topic, [1, 2])
    reserve_everything(cluster, 2, 1)

    assert client.produce(topic, [b"0"]).error_code == Error.KAFKA_STORAGE_ERROR
    assert len(client.read_all(topic)) == 30
    coordinator = cluster.leader("__consumer_offsets").connect()
    coordinator.wait_for_group_coordinator(group)
    assert coordinator.commit_offset(group, topic, 7) == Error.NONE

    admin.set_config(cluster, "retention.bytes", 1, topic=topic)
    wait_until(lambda: client.list_offset(topic, EARLIEST).offset >= 20, "retention")
    produce_when_possible(client, topic, b"0")
    wait_for_isr(cluster[1], topic, [1, 2, 3])


def test_deleting_records_frees_a_full_follower_that_is_behind(on_small_disks, topic):
    cluster = on_small_disks(controllers=1)
    cluster.create_topic(topic, config={"segment.bytes": 1 << 20}, assignment=[[1, 2, 3]])
    client = cluster[1].connect()
    batch = build_batch([b"0" * 100_000])
    for _ in range(30):
        assert client.produce(topic, batch).error_code == Error.NONE
    reserve_everything(cluster, 3)
    assert client.produce(topic, [b"last"]).error_code == Error.NONE
    assert b"last" not in stored_values(cluster[3], topic)

    delete_records(client, topic, 25)
    wait_for_isr(cluster[1], topic, [1, 2, 3])
    assert stored_values(cluster[3], topic)[-1] == b"last"


@pytest.mark.full
def test_a_full_leader_hands_over_to_a_kafka_broker(disks, new_cluster, topic):
    config = {"replica.lag.time.max.ms": 3000}
    cluster = new_cluster(
        2, config, kind=lambda node_id: "klamm" if node_id == 2 else "kafka", start=False
    )
    disks[2].attach(cluster[2])
    cluster.start().create_topic(topic, assignment=[[2, 1]])
    fill(cluster[2].connect(), topic, 5)
    disks[2].fill()
    admin.wait_for_partition(cluster[1], topic, leader=1)
    # Kafka takes the full replica back into the ISR until it has records that the replica lacks.
    fill(cluster.leader(topic).connect(), topic, 5, first=5)
    admin.wait_for_partition(cluster[1], topic, leader=1, isr={1})
    assert admin.elect(cluster[1], topic, admin.PREFERRED) == Error.PREFERRED_LEADER_NOT_AVAILABLE
    disks[2].free()
    wait_for_isr(cluster[1], topic, [1, 2])
    wait_identical(cluster.brokers, topic)
