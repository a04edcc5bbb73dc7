"""The commands that balance a cluster, retire or drain a broker, and change replication factors."""

import json
import subprocess
from collections import Counter

import pytest

from support.balancer import fill, partitions
from support.cli import FAILED, NOT_FOUND, UNHEALTHY, USAGE, Cli
from support.load import Load, assert_replicas_identical, wait_for_full_isr
from support.paths import KLAMM_BINARY
from support.processes import spawn
from support.util import WAIT_SECONDS, wait_until

# Only the commands under test move leaders.
CONFIG = {"auto.leader.rebalance.enable": False, "offsets.topic.num.partitions": 4}
CRAWL = "1KiB"  # A throttle at which a copy of 1.8 MB takes longer than any test.


def wait_for_layout(cluster, topic, replicas, leaders=None):
    """Waits until every running broker counts these replicas and leaders for each broker id."""

    def matches(node):
        found = partitions(node, topic)
        return Counter(r for p in found for r in p.replica_nodes) == replicas and leaders in (
            None,
            Counter(p.leader_id for p in found),
        )

    wait_until(lambda: all(map(matches, cluster.running_brokers)), f"{replicas=}, {leaders=}")


def test_a_new_broker_gets_its_share_while_clients_run(new_cluster, topic):
    cluster = new_cluster(3, CONFIG)
    cluster.create_topic(topic, 8)
    with Load(cluster, topic) as load:
        cluster.add(4)
        cluster.start()
        cli = Cli(cluster.bootstrap)
        for name in (topic, "__consumer_offsets"):
            wait_for_full_isr(cluster, name)
        plan = cli.json("cluster", "balance")
        assert [broker["before"]["replicas"] for broker in plan["brokers"]] == [12, 12, 12, 0]
        assert [broker["after"]["replicas"] for broker in plan["brokers"]] == [9, 9, 9, 9]
        assert [broker["after"]["leaders"] for broker in plan["brokers"]] == [3, 3, 3, 3]
        assert sum(4 in move["new_replicas"] for move in plan["moves"]) == 9
        assert not plan["executed"]
        text = cli("cluster", "balance").stdout
        assert "0 -> 9" in text
        assert "Add --execute" in text
        assert cli.json("cluster", "progress") == {"moving": []}

        done = cli.json("cluster", "balance", "--execute", "--wait")
        assert (done["executed"], done["plan"]["state"]) == (True, "done")
        assert done["plan"]["done_moves"] == len(done["moves"])
        everyone = (1, 2, 3, 4)
        wait_for_layout(cluster, topic, dict.fromkeys(everyone, 6), dict.fromkeys(everyone, 2))
        load.wait_for_progress()
        assert "The plan has no moves." in cli("cluster", "balance", "--execute").stdout
    assert_replicas_identical(cluster, topic)


def test_a_live_broker_and_then_a_dead_one_are_retired(new_cluster, topic):
    cluster = new_cluster(4, CONFIG | {"offsets.topic.replication.factor": 2})
    cluster.create_topic(topic, 4, replicas=2, config={"min.insync.replicas": 1})
    cli = Cli(cluster[1].bootstrap)
    with Load(cluster, topic) as load:
        emptied = cli("cluster", "decommission", 4, "--execute", "--wait")
        assert "Broker 4 is empty. The controller unregisters it" in emptied.stdout
        (marked,) = cli.json("cluster", "progress")["marked_brokers"]
        assert (marked["broker"], marked["replicas"], marked["up"]) == (4, 0, True)
        load.wait_for_progress()
    cluster[4].stop()
    wait_until(lambda: "marked_brokers" not in cli.json("cluster", "progress"))

    cluster[3].kill()
    wait_until(lambda: len(cluster[1].connect().metadata().brokers) == 2)
    rebuilt = cli("cluster", "decommission", 3, "--execute", "--wait")
    assert "Broker 3 is empty and unregistered." in rebuilt.stdout
    wait_for_layout(cluster, topic, {1: 4, 2: 4})
    assert_replicas_identical(cluster, topic)
    wait_until(lambda: cli("cluster", "status", status=None).returncode == 0)


def test_a_decommission_that_cannot_finish_says_why_and_changes_nothing(new_cluster, topic):
    cluster = new_cluster(2, CONFIG)
    cluster.create_topic(topic, 1, replicas=2)
    cluster.create_topic("single", assignment=[[2]])
    cli = Cli(cluster.bootstrap)
    refused = cli("cluster", "decommission", 2, "--execute", status=UNHEALTHY)
    assert f"{topic}:0 cannot move off the leaving broker, because" in refused.stdout
    assert "too few brokers" in refused.stdout
    assert "--partial" in refused.stderr
    assert cli.json("cluster", "progress") == {"moving": []}

    cli("cluster", "decommission", 2, "--execute", "--wait", "--partial", status=UNHEALTHY)
    wait_for_layout(cluster, "single", {1: 1})
    assert cli.json("cluster", "decommission", 2, "--cancel") == {"cancelled": [2]}
    assert "marked_brokers" not in cli.json("cluster", "progress")
    cli.error(FAILED, "cluster", "decommission", 2, "--cancel")


def test_a_drained_broker_leads_nothing_across_a_restart(new_cluster, topic):
    cluster = new_cluster(3, CONFIG)
    cluster.create_topic(topic, 6)
    cli = Cli(cluster[1].bootstrap)
    order = [p.replica_nodes for p in partitions(cluster, topic)]
    replicas = {1: 6, 2: 6, 3: 6}
    drained = cli.json("cluster", "drain", 2, "--execute", "--wait")
    assert (len(drained["moves"]), drained["copy_bytes"]) == (2, 0)
    assert 2 not in {p.leader_id for p in partitions(cluster[2], topic)}

    cluster[2].restart()
    wait_for_full_isr(cluster, topic)
    cli("cluster", "elect", status=None)
    assert cli.json("cluster", "drain", 2)["brokers"][1]["before"]["leaders"] == 0

    cli("cluster", "undrain", 2, "--execute", "--wait")
    wait_for_layout(cluster, topic, replicas, {1: 2, 2: 2, 3: 2})
    assert [p.replica_nodes for p in partitions(cluster, topic)] == order

    cluster.create_topic("single", assignment=[[2]])
    stuck = cli("cluster", "drain", 2, "--execute", status=UNHEALTHY)
    assert "single:0 keeps its leader" in stuck.stdout
    assert "has to keep leading some partitions" in stuck.stderr

    # Broker 2 is down when the command starts, so it has to wait.
    cluster[2].stop()
    command = [KLAMM_BINARY, "cluster", "undrain", 2, "--execute", "--wait", *cli.shared]
    with spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as waiting:
        try:
            assert waiting.stderr.readline() == "Waiting for broker 2 to catch up\n"
            cluster[2].start()
            assert waiting.wait(WAIT_SECONDS) == 0
        finally:
            waiting.kill()
    wait_for_layout(cluster, topic, replicas, {1: 2, 2: 2, 3: 2})


def test_the_replication_factor_goes_up_and_down_with_internal_topics(new_cluster, topic):
    cluster = new_cluster(2, CONFIG | {"offsets.topic.replication.factor": 1})
    cluster.create_topic(topic, 4, replicas=1)
    cli = Cli(cluster.bootstrap)
    topics = (topic, "__consumer_offsets")
    with Load(cluster, topic) as load:
        cli("topic", "replicate", *topics, "--replicas", 2, "--execute", "--wait")
        for name in topics:
            wait_for_layout(cluster, name, {1: 4, 2: 4})
        load.wait_for_progress()
        lowered = cli.json("topic", "replicate", topic, "--replicas", 1, "--execute", "--wait")
        assert lowered["copy_bytes"] == 0
        wait_for_layout(cluster, topic, {1: 2, 2: 2})
        load.wait_for_progress()

    assert "between 1 and 2" in cli.error(FAILED, "topic", "replicate", topic, "--replicas", 3)
    cli("cluster", "drain", 2, "--execute", status=UNHEALTHY)
    refused = cli.json("topic", "replicate", topic, "--replicas", 2, "--execute", status=UNHEALTHY)
    assert (refused["executed"], len(refused["moves"])) == (False, 2)
    assert "drained" in refused["unmet"][0]["why"]


def test_a_throttled_plan_is_followed_cancelled_and_sped_up(new_cluster, topic):
    cluster = new_cluster(2, CONFIG)
    cluster.create_topic(topic, assignment=[[1], [1]])
    fill(cluster, topic, 3)
    cli = Cli(cluster.bootstrap)
    replicate = ("topic", "replicate", topic, "--replicas", 2, "--throttle", CRAWL)
    plan = cli.json(*replicate)
    assert 3_600_000 < plan["copy_bytes"] < 3_601_000
    assert plan["estimated_ms"] == plan["copy_bytes"] * 1000 // 1024
    assert "at up to 1.0 KiB/s for each broker. That takes about 59 min." in cli(*replicate).stdout

    command = [KLAMM_BINARY, *replicate, "--execute", "--wait", *cli.shared]
    with spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as waiting:
        try:
            assert waiting.stderr.readline().startswith("0 of 2 moves done; copied ")
            assert "REASSIGNMENT_IN_PROGRESS" in cli.error(
                FAILED, "cluster", "decommission", 2, "--execute", "--partial"
            )
            assert cli.json("cluster", "cancel") == {"cancelled": ["plan"]}
            assert "the plan was cancelled" in waiting.communicate(timeout=WAIT_SECONDS)[1]
            assert waiting.returncode == FAILED
        finally:
            waiting.kill()
    wait_for_layout(cluster, topic, {1: 2})

    started = cli.json("cluster", "reassign", f"{topic}=2", "--throttle", CRAWL, "--max-moves", 1)
    assert started["started"] == [f"{topic}:0", f"{topic}:1"]
    assert started["plan"]["throttle_bytes_per_s"] == 1024
    wait_until(lambda: len(cli.json("cluster", "progress")["moving"]) == 1)
    faster = cli.json("cluster", "throttle", 0)["plan"]
    assert (faster["throttle_bytes_per_s"], faster["max_moves"]) == (0, 1)
    assert cli.json("cluster", "progress", "--wait")["plan"]["state"] == "done"
    wait_for_layout(cluster, topic, {2: 2})
    assert "no plan is running" in cli.error(NOT_FOUND, "cluster", "throttle", "1MiB")


def test_waiting_outlasts_the_controller_that_it_was_talking_to(new_cluster, topic):
    cluster = new_cluster(3, CONFIG, voters=3)
    controllers = Cli(cluster.bootstrap).json("cluster", "status", status=None)["controllers"]
    (active,) = [row["controller"] for row in controllers if row["role"] == "active"]
    source, target = sorted({1, 2, 3} - {active})
    cluster.create_topic(topic, assignment=[[source]])
    fill(cluster, topic, 3)
    command = [KLAMM_BINARY, "cluster", "reassign", f"{topic}={target}", "--throttle", CRAWL]
    command += ["--wait", "--json", *Cli(cluster[active].bootstrap).shared]
    with spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as waiting:
        try:
            assert waiting.stderr.readline().startswith("0 of 1 move done")
            cluster[active].kill()
            Cli(cluster[source].bootstrap)("cluster", "throttle", 0)
            output, errors = waiting.communicate(timeout=WAIT_SECONDS)
        finally:
            waiting.kill()
    assert waiting.returncode == 0, errors
    assert json.loads(output)["plan"]["state"] == "done"
    wait_for_layout(cluster, topic, {target: 1})


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("cluster balance --wait", USAGE, "--wait needs --execute"),
        ("cluster balance --throttle fast", USAGE, "not 'fast'"),
        ("cluster balance --throttle=-1", USAGE, "not '-1'"),
        ("cluster balance --throttle 0.5", USAGE, "not '0.5'"),
        ("cluster balance --max-moves 0", USAGE, "--max-moves must be"),
        ("cluster drain one", USAGE, "a broker's id must be"),
        ("cluster decommission 1 --cancel --execute", USAGE, "exclude each other"),
        ("cluster drain 9 --execute", NOT_FOUND, "9"),
        ("cluster decommission 9 --execute", NOT_FOUND, "9"),
        ("topic replicate absent --replicas 1", NOT_FOUND, "absent"),
        ("topic replicate absent --replicas 0", USAGE, "--replicas must be"),
    ],
)
def test_a_mistake_is_named(broker, words, status, message):
    assert message in Cli(broker.bootstrap).error(status, *words.split())


@pytest.mark.full
def test_kafka_has_no_balancer(kafka):
    for words in ("cluster balance", "cluster drain 1 --execute", "cluster throttle 0"):
        assert "needs Klamm's balancer" in Cli(kafka.bootstrap).error(FAILED, *words.split())


@pytest.mark.full
def test_kafkas_controller_has_no_balancer_but_still_reassigns(new_cluster, topic):
    cluster = new_cluster(1, controllers=1, kind=lambda node: "kafka" if node > 100 else "klamm")
    cli = Cli(cluster.bootstrap)
    assert "controller" in cli.error(FAILED, "cluster", "balance")
    assert cli.json("cluster", "progress") == {"moving": []}
    assert "no such move" in cli("cluster", "cancel").stdout
