"""klamm cluster status, /readyz, the status page's data and the alerts' metric say the same."""

import json
import re
import shutil

import pytest

from support.cli import UNHEALTHY, Cli, klamm
from support.disk import FaultyDisk, SmallDisk
from support.errors import Error
from support.paths import ROOT
from support.quorum import METADATA_TOPIC, metadata_dir, quorum_leader
from support.replicas import frozen
from support.util import wait_until
from support.voters import assert_nothing_lost, wait_for_progress, writing


def problems_in(document):
    assert document["healthy"] == (document["problems"] == [])
    return {(row["problem"], row["node"]) for row in document["problems"]}


def status(node, timeout=60):
    """The problems that one run of the command finds."""
    words = ("--bootstrap-server", node.bootstrap, "--timeout", timeout, "--json")
    result = klamm("cluster", "status", *words, status=None)
    problems = problems_in(json.loads(result.stdout))
    assert result.returncode == (UNHEALTHY if problems else 0)
    return problems


def page(node):
    return problems_in(json.loads(node.http("/cluster")[1]))


def counted(node):
    """{kind: count} for every kind in the metric."""
    found = re.findall(r'klamm_health_problems\{kind="(\w+)"\} (\d+)', node.http("/metrics")[1])
    return {kind: int(count) for kind, count in found}


def is_ready(node):
    return node.http("/readyz")[0] == 200


def assert_all_agree(cluster, expected, unready=()):
    nodes = [node for node in cluster.nodes.values() if node.is_running and node.kind == "klamm"]
    kinds = {kind for kind, _ in expected}
    for node in nodes:
        wait_until(lambda n=node: page(n) == expected, f"{node} to show {expected}")
        wait_until(lambda n=node: {k for k, count in counted(n).items() if count} == kinds)
        wait_until(lambda n=node: is_ready(n) == (n not in unready), f"the readiness of {node}")
        assert node.http("/readyz?serving")[0] == 200
    assert status(cluster.running_brokers[0]) == expected


def a_standby(cluster):
    leader = quorum_leader(cluster.voters)
    return next(node for node in cluster.voters if node is not leader)


@pytest.fixture
def disk(tmp_path):
    with SmallDisk(tmp_path / "disk") as disk:
        yield disk


def test_every_kind_of_problem_has_an_alert_and_a_line_in_the_manual(broker):
    rules = (ROOT / "config/monitoring/alerts.yml").read_text()
    patterns = re.findall(r'klamm_health_problems\{kind=~?"(.*?)"', rules)
    kinds = counted(broker)
    assert kinds
    for kind in kinds:
        assert any(re.fullmatch(pattern, kind) for pattern in patterns), kind
        assert f"`{kind}`" in (ROOT / "docs/reference/monitoring.md").read_text()


@pytest.mark.parametrize("role", ["standby", "active"])
def test_a_voter_that_has_just_died_is_noticed_and_the_rest_stay_ready(new_cluster, role):
    cluster = new_cluster(1, controllers=3)
    assert_all_agree(cluster, set())
    victim = a_standby(cluster) if role == "standby" else quorum_leader(cluster.voters)
    others = [node for node in cluster.nodes.values() if node is not victim]
    expected = {("voter_unreachable", victim.node_id)}

    def shown_everywhere():
        assert all(is_ready(node) for node in others)
        return all(page(node) == expected for node in others)

    victim.kill()
    if role == "standby":
        assert status(cluster[1]) == expected
    wait_until(shown_everywhere)
    assert_all_agree(cluster, expected)
    victim.start()
    assert_all_agree(cluster, set())


def test_a_frozen_voter_is_noticed_at_once(new_cluster):
    cluster = new_cluster(1, controllers=3)
    wait_until(lambda: not status(cluster[1]))
    victim = a_standby(cluster)
    with frozen(victim):
        assert status(cluster[1]) == {("voter_unreachable", victim.node_id)}


def test_a_dead_broker_is_noticed_before_it_is_fenced(new_cluster):
    cluster = new_cluster(2, {"broker.session.timeout.ms": 60_000})
    with frozen(cluster[2]):
        assert status(cluster[1], timeout=3) == {("broker_down", 2)}
    cluster[2].kill()
    assert status(cluster[1]) == {("broker_down", 2)}
    assert_all_agree(cluster, {("broker_down", 2)})


def test_a_retired_broker_is_a_problem_until_it_is_unregistered(new_cluster):
    cluster = new_cluster(2)
    cluster[2].stop()
    assert_all_agree(cluster, {("broker_down", 2)})
    assert cluster[1].connect().call("unregister_broker", 0, broker_id=2).error_code == Error.NONE
    assert_all_agree(cluster, set())


def test_without_a_quorum_the_cluster_is_unhealthy_and_its_broker_ready(new_cluster):
    cluster = new_cluster(1, controllers=1)
    assert_all_agree(cluster, set())
    cluster.voters[0].kill()
    assert status(cluster[1], timeout=2) == {("no_active_controller", None)}
    wait_until(lambda: page(cluster[1]) == {("no_active_controller", None)})
    assert is_ready(cluster[1])
    cluster.voters[0].start()
    assert_all_agree(cluster, set())


def test_a_rolling_restart_by_the_manual_keeps_the_quorum(new_cluster):
    """Metadata changes all the while, and each voter comes back with an empty disk."""
    cluster = new_cluster(1, controllers=3)
    with writing(cluster.voters) as acknowledged:
        for node in cluster.voters:
            wait_until(lambda: not status(cluster[1]), "a healthy cluster")
            assert [v.metrics().total("klamm_quorum_has_vote") for v in cluster.voters] == [1] * 3
            node.stop()
            wait_for_progress(acknowledged, 5)
            assert ("voter_unreachable", node.node_id) in status(cluster[1])
            shutil.rmtree(node.data_dir)
            node.start(wait=False)
            node.wait_for_log("serving HTTP")
        wait_until(lambda: is_ready(node), "the last voter")
        assert node.metrics().total("klamm_quorum_has_vote") == 1
    assert_nothing_lost(cluster, acknowledged)


def test_a_voter_that_cannot_be_admitted_has_no_vote(new_cluster):
    cluster = new_cluster(1, controllers=3, start=False)
    victim = cluster.voters[2]
    disk = FaultyDisk(victim)
    assert_all_agree(cluster.start(), set())
    victim.stop()
    shutil.rmtree(metadata_dir(victim))
    disk.hold("write", "*/raft/open-*")
    victim.start(wait=False)
    try:
        expected = {("voter_without_vote", victim.node_id)}
        wait_until(lambda: status(cluster[1]) == expected, "the voter to run")
        for node in cluster.nodes.values():
            assert is_ready(node) == (node is not victim)
        wait_until(lambda: page(cluster[1]) == expected)
    finally:
        disk.clear_rules()
    assert_all_agree(cluster, set())


def test_only_a_node_can_report_a_log_directory(new_broker):
    node = new_broker(
        {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": True,
        }
    )

    def listed_after_reporting(path):
        reply = node.connect().call(
            "describe_quorum",
            2,
            topics=[{"topic_name": METADATA_TOPIC, "partitions": [{"partition_index": 0}]}],
            klamm_node_id=7,
            klamm_bad_log_dirs=[{"path": path, "is_online": True}],
        )
        assert reply.error_code == Error.NONE
        return [row.path for row in reply.klamm_bad_log_dirs]

    assert listed_after_reporting("/first") == ["/first"]
    Cli(node.bootstrap)(
        "acl", "add", "--principal", "ANONYMOUS", "--allow", "describe", "--cluster"
    )
    assert "/second" not in listed_after_reporting("/second")
    wait_until(lambda: not status(node), "the first report to expire")


def test_the_command_does_not_call_topics_healthy_that_it_cannot_see(new_broker, topic):
    node = new_broker(
        {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": True,
        }
    )
    node.connect().create_topic(topic)
    assert status(node) == set()
    grant = ("acl", "add", "--allow", "describe", "--topic", topic, "--principal")
    Cli(node.bootstrap)(*grant, "someone-else")
    assert status(node) == {("not_checked", None)}
    Cli(node.bootstrap)(*grant, "ANONYMOUS")
    assert status(node) == set()


def test_a_full_disk_on_a_broker(disk, new_cluster):
    cluster = new_cluster(2, controllers=1, start=False)
    disk.attach(cluster[2])
    assert_all_agree(cluster.start(), set())
    disk.fill()
    assert_all_agree(cluster, {("log_dir_full", 2)}, unready=[cluster[2]])
    assert cluster[2].http("/readyz")[1].endswith("disk on node 2 is full.\n")
    disk.free()
    assert_all_agree(cluster, set())


def test_a_voter_on_a_full_disk_falls_behind(disk, new_cluster):
    cluster = new_cluster(1, controllers=3, start=False)
    victim = disk.attach(cluster.voters[2])
    # As the leader it would resign in the middle of the CreateTopics, which is then sent twice.
    victim.config["controller.quorum.election.timeout.ms"] = 60_000
    assert_all_agree(cluster.start(), set())
    disk.fill()
    cluster.create_topic("many", 200)
    expected = {("log_dir_full", victim.node_id), ("voter_behind", victim.node_id)}
    assert_all_agree(cluster, expected, unready=[victim])
    disk.free()
    assert_all_agree(cluster, set())


def test_a_failed_directory_that_holds_no_partition(new_cluster, tmp_path):
    cluster = new_cluster(2, start=False)
    cluster[2].config["log.dirs"] = f"{cluster[2].data_dir},{tmp_path / 'second'}"
    assert_all_agree(cluster.start(), set())
    (tmp_path / "second").rename(tmp_path / "gone")
    assert_all_agree(cluster, {("log_dir_failed", 2)}, unready=[cluster[2]])
    assert (
        "second on node 2 has failed"
        in Cli(cluster.bootstrap)("cluster", "status", status=UNHEALTHY).stdout
    )


def test_a_restarted_broker_is_ready_once_its_replicas_are_in_sync(new_cluster, topic):
    cluster = new_cluster(2, {"broker.session.timeout.ms": 60_000}, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    cluster[2].stop()
    with frozen(cluster[1]):
        cluster[2].start()
        assert cluster[2].http("/readyz") == (503, "Replicas still to catch up: 1.\n")
    assert_all_agree(cluster, set())


@pytest.mark.full
def test_under_kafkas_controllers(disk, new_cluster):
    cluster = new_cluster(
        1, controllers=3, kind=lambda node_id: "klamm" if node_id == 1 else "kafka", start=False
    )
    disk.attach(cluster[1])
    assert_all_agree(cluster.start(), set())
    disk.fill()
    assert_all_agree(cluster, {("log_dir_full", 1)}, unready=[cluster[1]])
    disk.free()
    assert_all_agree(cluster, set())

    victim = a_standby(cluster)
    victim.kill()
    assert status(cluster[1]) == {("voter_unreachable", victim.node_id)}
    assert_all_agree(cluster, {("voter_unreachable", victim.node_id)})
