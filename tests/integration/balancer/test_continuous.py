"""klamm.balancer.enable."""

import pytest

from support import balancer
from support.admin import set_config
from support.balancer import Kind, State
from support.disk import SmallDisk
from support.load import assert_replicas_identical
from support.util import wait_until

CONFIG = {"klamm.balancer.interval.ms": 100, "min.insync.replicas": 1}


def wait_for_decision(cluster, text):
    return balancer.wait_for_status(cluster, lambda s: text in (s.balancer_status or ""), text)


def wait_for_checks(node, result, count):
    def checks():
        return node.metrics().value("klamm_balancer_checks_total", result=result)

    before = checks()
    wait_until(lambda: checks() >= before + count, f"{count} more checks")


def test_it_waits_for_health_fills_a_new_broker_and_replaces_one_that_is_gone(new_cluster, topic):
    cluster = new_cluster(3, CONFIG)
    cluster.create_topic(topic, assignment=[[1, 2], [2, 1]] * 3)
    balancer.fill(cluster, topic, 1, 100)
    assert balancer.status(cluster).balancer_status is None

    cluster[2].stop()
    set_config(cluster, "klamm.balancer.enable", "true")
    assert wait_for_decision(cluster, "a broker that has replicas is down").plan_id == 0

    cluster.start()
    wait_until(lambda: balancer.replica_counts(cluster, topic) == {1: 4, 2: 4, 3: 4}, "balance")
    filled = wait_for_decision(cluster, "nothing to move")
    assert (filled.kind, filled.state, filled.is_automatic) == (Kind.BALANCE, State.DONE, True)
    cluster[1].wait_for_log(r"balancer: starting \d+ moves to balance, because the goal")
    wait_for_checks(cluster[1], "balanced", 2)
    assert balancer.status(cluster).plan_id == filled.plan_id

    cluster[3].kill()
    set_config(cluster, "klamm.balancer.broker.timeout.ms", "1000")
    wait_until(lambda: balancer.replica_counts(cluster, topic) == {1: 6, 2: 6}, "the rebuild")
    assert_replicas_identical(cluster, topic)
    cluster[1].wait_for_log("moves to restore, because broker 3 is gone")
    assert cluster[1].metrics().value("klamm_balancer_plans_total", kind="restore") == 1


@pytest.fixture
def disk(tmp_path):
    with SmallDisk(tmp_path / "small", 16) as disk:
        yield disk


def test_it_relieves_a_disk_that_is_filling(disk, new_cluster, topic):
    cluster = new_cluster(1, CONFIG)
    disk.attach(cluster.add(2, config={"klamm.log.dir.reserved.bytes": 0}))
    cluster.start()
    cluster.create_topic(topic, assignment=[[2], [2]])
    values = balancer.fill(cluster, topic, 12)
    cluster.create_topic(f"{topic}-empty", assignment=[[1], [1]])
    (disk.host_path / "other").write_bytes(bytes(800_000))

    set_config(cluster, "klamm.balancer.enable", "true")
    cluster[1].wait_for_log("moves to relieve, because a log directory is nearly full")
    wait_until(lambda: [1] in balancer.replicas(cluster, topic), "a replica to leave")
    for index in range(2):
        with cluster.leader(topic, index).connect() as client:
            assert [record.value for record in client.read_all(topic, index)] == values
