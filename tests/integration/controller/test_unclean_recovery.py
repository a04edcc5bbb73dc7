"""Elections after every replica that was known to be complete has crashed."""

import shutil

import pytest

from support.admin import UNCLEAN, elect, set_config, wait_for_partition
from support.errors import Error
from support.records import parse_batches
from support.replicas import frozen, stored_values, wait_for_isr, wait_identical
from support.storage import files, value_of
from support.util import wait_until

ALL = [1, 2, 3]
TWO_IN_SYNC = {"min.insync.replicas": 2}
NO_CHECKPOINT = {"replica.high.watermark.checkpoint.interval.ms": 3_600_000}


def write(cluster, topic, count, first=0, index=0):
    """Each record is a batch of its own, and is acknowledged with acks=all."""
    sent = [value_of(number) for number in range(first, first + count)]
    with cluster.leader(topic, index).connect() as client:
        for value in sent:
            assert client.produce(topic, [value], index).error_code == Error.NONE
    return sent


def read(cluster, topic, count):
    with cluster.leader(topic).connect() as client:
        wait_until(lambda: client.list_offset(topic).offset >= count, f"{count} visible records")
        return [record.value for record in client.read_all(topic)]


def cut_in_half(node, topic):
    (segment,) = files(node, topic)
    data = segment.read_bytes()
    segment.write_bytes(data[: len(data) // 2])


def kept_values(node, topic):
    return [
        record.value
        for path in files(node, topic, ".truncated")
        for batch in parse_batches(path.read_bytes())
        for record in batch.records
    ]


def elections(cluster, kind):
    return sum(
        node.metrics().value("klamm_controller_elections_total", kind=kind)
        for node in cluster.voters
        if node.is_running
    )


def kill_all(cluster):
    """The controllers go first, so that they see no broker fail."""
    for node in reversed(cluster.stopping_order()):
        if node.is_running:
            node.kill()


def start_in_order(cluster, ids):
    """The brokers leave the ISR in this order, provided that none is fenced before it is back."""
    cluster[101].start()
    for node_id in ids:
        cluster[node_id].start()


@pytest.fixture
def three(new_cluster):
    """With a controller of their own, which fences a broker only once it registers again."""
    config = {"broker.session.timeout.ms": 600_000, "broker.heartbeat.interval.ms": 100_000}
    return new_cluster(3, config | NO_CHECKPOINT, controllers=1)


@pytest.mark.parametrize("damaged", ALL)
def test_a_cut_log_that_returns_last_does_not_lead(new_cluster, topic, damaged):
    cluster = new_cluster(3, voters=3)
    cluster.create_topic(topic, assignment=[ALL], config=TWO_IN_SYNC)
    sent = write(cluster, topic, 100)
    kill_all(cluster)
    cut_in_half(cluster[damaged], topic)

    others = [node for node in cluster.brokers if node.node_id != damaged]
    for node in others:
        node.start(wait=False)
    for node in others:
        node.wait_ready()
    cluster[damaged].start()
    wait_for_isr(cluster[1], topic, ALL)
    assert [stored_values(node, topic) for node in cluster.brokers] == [sent] * 3
    assert read(cluster, topic, 100) == sent
    assert elections(cluster, "unclean") == 0


@pytest.mark.parametrize("minimum", [1, 2])
@pytest.mark.parametrize("has_elr", [True, False], ids=["elr", "no elr"])
def test_the_last_member_of_the_isr_does_not_lead_with_a_cut_log(three, topic, minimum, has_elr):
    if not has_elr:
        update = {"feature": "eligible.leader.replicas.version", "upgrade_type": 2}
        with three.connect() as client:
            assert client.call("update_features", 2, feature_updates=[update]).error_code == 0
    three.create_topic(topic, assignment=[ALL], config={"min.insync.replicas": minimum})
    sent = write(three, topic, 20)
    kill_all(three)
    cut_in_half(three[3], topic)

    start_in_order(three, ALL)
    wait_for_isr(three[1], topic, ALL)
    assert [stored_values(node, topic) for node in three.brokers] == [sent] * 3
    assert (elections(three, "recovered"), elections(three, "unclean")) == (1, 0)


def test_an_operator_ends_the_wait_for_a_missing_disk_and_gets_the_longest_log(new_cluster, topic):
    cluster = new_cluster(3, {"klamm.unclean.recovery.wait.ms": 600_000}, controllers=1)
    cluster.create_topic(topic, assignment=[ALL], config=TWO_IN_SYNC)
    sent = write(cluster, topic, 20)
    cluster[1].stop()
    sent += write(cluster, topic, 20, first=20)
    kill_all(cluster)
    shutil.rmtree(cluster[3].data_dir)

    start_in_order(cluster, ALL)
    cluster[101].wait_for_log("the one on broker 3 may have the most records")
    wait_for_partition(cluster, topic, leader=-1)
    assert elect(cluster, topic, UNCLEAN) == Error.NONE
    wait_for_isr(cluster[1], topic, ALL)
    assert read(cluster, topic, 40) == sent


def test_the_only_intact_replica_is_waited_for_across_a_controller_restart(new_cluster, topic):
    cluster = new_cluster(3, controllers=1)
    cluster.create_topic(topic, assignment=[ALL], config=TWO_IN_SYNC)
    sent = write(cluster, topic, 20)
    cluster[1].stop()
    sent += write(cluster, topic, 20, first=20)
    kill_all(cluster)
    cut_in_half(cluster[2], topic)

    # Broker 3 comes back only to stop again, so that it is no longer known to be complete.
    start_in_order(cluster, [3])
    cluster[3].stop()
    cluster[1].start()
    cluster[2].start()
    cluster[101].wait_for_log("the one on broker 3 may have the most records")
    cluster[101].restart(kill=True)
    cluster[101].wait_for_log("the one on broker 3 may have the most records")
    wait_for_partition(cluster[1], topic, leader=-1, elr=set())

    cluster[3].start()
    wait_for_isr(cluster[1], topic, ALL)
    assert read(cluster, topic, 40) == sent


def test_a_replica_that_was_out_of_sync_is_not_waited_for_for_ever(new_cluster, topic):
    cluster = new_cluster(3, {"klamm.unclean.recovery.wait.ms": 1000}, controllers=1)
    cluster.create_topic(topic, assignment=[ALL], config=TWO_IN_SYNC)
    cluster[1].stop()
    sent = write(cluster, topic, 20)
    kill_all(cluster)
    cut_in_half(cluster[3], topic)

    start_in_order(cluster, [2, 3])
    wait_for_partition(cluster, topic, leader=2, isr={2, 3})
    assert read(cluster, topic, 20) == sent
    assert elections(cluster, "unclean") == 0


@pytest.mark.parametrize("count", [50, pytest.param(2500, marks=pytest.mark.full)])
def test_a_crash_from_which_everyone_returns_needs_no_unclean_election(three, topic, count):
    three.create_topic(topic, count, config=TWO_IN_SYNC)
    kill_all(three)
    start_in_order(three, ALL)

    def is_in_sync():
        with three.connect() as client:
            return all(len(p.isr_nodes) == 3 for p in client.describe_topic(topic).partitions)

    wait_until(is_in_sync, "every replica to be in sync")
    assert (elections(three, "recovered"), elections(three, "unclean")) == (count, 0)


def test_a_configured_unclean_election_takes_the_longer_log(new_cluster, topic):
    cluster = new_cluster(3, controllers=1)
    cluster.create_topic(topic, assignment=[ALL])
    sent = write(cluster, topic, 5)
    cluster[2].stop()
    sent += write(cluster, topic, 5, first=5)
    cluster[3].stop()
    write(cluster, topic, 5, first=10)
    cluster[1].stop()
    cluster[2].start()
    cluster[3].start()

    set_config(cluster, "unclean.leader.election.enable", True, topic=topic)
    wait_for_partition(cluster, topic, leader=3, isr={2, 3})
    assert read(cluster, topic, 10) == sent
    assert elections(cluster, "unclean") == 1


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_committed_records_that_an_unclean_election_drops_are_kept(new_cluster, topic, end):
    cluster = new_cluster(2, NO_CHECKPOINT, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]], config={"internal.segment.bytes": 1000})
    shared = write(cluster, topic, 7)
    cluster[2].stop()
    dropped = write(cluster, topic, 20, first=7)
    getattr(cluster[1], end)()
    cluster[2].start()
    wait_for_partition(cluster, topic, leader=-1)
    assert elect(cluster, topic, UNCLEAN) == Error.NONE
    later = write(cluster, topic, 1, first=100)

    cluster[1].start()
    wait_identical(cluster.brokers, topic)
    assert stored_values(cluster[1], topic) == shared + later
    assert kept_values(cluster[1], topic) == dropped
    kept_bytes = sum(path.stat().st_size for path in files(cluster[1], topic, ".truncated"))
    assert cluster[1].metrics().value("klamm_log_truncated_kept_bytes_total") == kept_bytes

    cluster[1].restart(kill=True)
    wait_for_isr(cluster[2], topic, [1, 2])
    assert kept_values(cluster[1], topic) == dropped


def test_a_deposed_leader_keeps_nothing_of_what_it_never_committed(new_cluster, topic):
    cluster = new_cluster(2, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]], config=TWO_IN_SYNC)
    sent = write(cluster, topic, 1)
    cluster[2].stop()
    with cluster[1].connect() as client:
        assert client.produce(topic, [b"uncommitted"], acks=1).error_code == Error.NONE
    with frozen(cluster[1]):
        cluster[2].start()
        wait_for_partition(cluster[2], topic, leader=2)

    wait_for_isr(cluster[2], topic, [1, 2])
    assert stored_values(cluster[1], topic) == sent
    assert not files(cluster[1], topic, ".truncated")


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_what_a_crashed_leader_kept_expires_with_the_topics_retention(new_cluster, topic, restarts):
    cluster = new_cluster(2, {"log.retention.check.interval.ms": 100}, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]], config=TWO_IN_SYNC)
    write(cluster, topic, 1)
    cluster[2].stop()
    with cluster[1].connect() as client:
        assert client.produce(topic, [b"uncommitted"], acks=1).error_code == Error.NONE
    cluster[1].kill()
    cluster[2].start()
    wait_for_partition(cluster[2], topic, leader=2)
    cluster[1].start()
    wait_for_isr(cluster[2], topic, [1, 2])
    if restarts:
        cluster[1].restart()
    assert kept_values(cluster[1], topic) == [b"uncommitted"]

    set_config(cluster, "retention.ms", 1, topic=topic)
    wait_until(lambda: not files(cluster[1], topic, ".truncated"), "the kept records to expire")
