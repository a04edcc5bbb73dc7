"""Klamm and Kafka on either side of the controller protocol, and on one metadata directory."""

import re
import shutil

import pytest

from support import cli
from support.errors import Error
from support.paths import ROOT
from support.processes import kafka_tool
from support.quorum import (
    assert_refuses,
    cluster_id,
    metadata_dir,
    quorum_leader,
    snapshots,
    topic_names,
)
from support.replicas import wait_for_isr
from support.util import wait_until

pytestmark = pytest.mark.full

OFTEN = {"metadata.log.max.record.bytes.between.snapshots": 2000}
RELEASE = ["--release-version", "4.2"]
UNUSED = ["share", "streams", "group", "transaction"]
PLAIN = RELEASE + [word for name in UNUSED for word in ("--feature", f"{name}.version=0")]


def controller_address(node):
    return f"{node.host}:{node.ports['CONTROLLER']}"


def use_dynamic_quorum(node, controller):
    node.config["controller.quorum.voters"] = None
    node.config["controller.quorum.bootstrap.servers"] = controller_address(controller)


def twin_of(lab, node, kind):
    """A node of the other kind with the same id, ports and directory."""
    twin = lab.broker(
        node.config, kind=kind, node_id=node.node_id, roles=",".join(node.roles), start=False
    )
    twin.ports, twin.data_dir = node.ports, node.data_dir
    return twin


def check_replication_both_ways(cluster):
    for ids in ([1, 2], [2, 1]):
        topic = f"led-by-{ids[0]}"
        with cluster[ids[0]].connect() as client:
            client.create_topic(topic, config={"min.insync.replicas": 2}, assignment=[ids])
            client.new_producer_id()
            assert client.produce(topic, [b"both"]).error_code == Error.NONE
            assert [record.value for record in client.read_all(topic)] == [b"both"]


@pytest.mark.parametrize("quorum", ["static", "dynamic"])
def test_a_klamm_broker_joins_kafka_from_a_snapshot(new_cluster, quorum):
    cluster = new_cluster(2, OFTEN, kind=lambda id_: "kafka" if id_ == 1 else "klamm", start=False)
    java, klamm = cluster[1], cluster[2]
    java.format_arguments = RELEASE + (["--standalone"] if quorum == "dynamic" else [])
    if quorum == "dynamic":
        use_dynamic_quorum(java, java)
        use_dynamic_quorum(klamm, java)
    java.start()
    wait_until(lambda: any(not path.name.startswith("0" * 20) for path in snapshots(java)))
    cluster.start()

    assert cluster_id(klamm) == java.cluster_id
    assert klamm.metrics().value("klamm_cluster_snapshots_loaded_total") >= 1
    check_replication_both_ways(cluster)

    klamm.stop()
    assert "without a controlled shutdown" not in klamm.log
    assert cluster.partition("led-by-2").leader_id == 1
    wait_for_isr(klamm.start(), "led-by-2", [1, 2])


def test_a_newer_metadata_version_is_refused(new_cluster):
    cluster = new_cluster(
        1, controllers=1, kind=lambda id_: "klamm" if id_ == 1 else "kafka", start=False
    )
    cluster[101].config["unstable.feature.versions.enable"] = True
    cluster[101].start()
    assert_refuses(cluster[1], "metadata.version 34")
    assert not (cluster[1].data_dir / "meta.properties").exists()


def test_a_java_broker_joins_klamms_quorum_and_follows_a_new_leader(new_cluster):
    cluster = new_cluster(1, OFTEN, controllers=3)
    for n in range(15):
        cluster.create_topic(f"t{n}")
    wait_until(lambda: snapshots(quorum_leader(cluster.voters)))
    java = cluster.add(2, kind="kafka")
    java.cluster_id = cluster_id(cluster[101])
    cluster.start()

    assert topic_names(java) == {f"t{n}" for n in range(15)}
    quorum_leader(cluster.voters).kill()
    check_replication_both_ways(cluster)

    java.stop()
    assert cluster.partition("led-by-2").leader_id == 1


def test_kafkas_tool_describes_the_quorum(new_cluster):
    cluster = new_cluster(4, voters=3)
    leader = quorum_leader(cluster.voters)

    def describe(*target, view):
        return kafka_tool("metadata-quorum", *target, "describe", view).stdout

    status = describe("--bootstrap-server", cluster[4].bootstrap, view="--status")
    assert re.search(rf"ClusterId:\s+{cluster_id(leader)}", status)
    assert re.search(rf"LeaderId:\s+{leader.node_id}\b", status)
    assert all(f"CONTROLLER://{controller_address(node)}" in status for node in cluster.voters)

    table = describe("--bootstrap-controller", controller_address(cluster[1]), view="--replication")
    rows = [line.split() for line in table.splitlines()[1:]]
    expected = dict.fromkeys("123", "Follower") | {
        "4": "Observer",
        str(leader.node_id): "Leader",
    }
    assert {row[0]: row[-1] for row in rows} == expected


def test_kafkas_tool_reads_the_log_and_a_snapshot(new_broker):
    node = new_broker(OFTEN)
    with node.connect() as client:
        for n in range(15):
            client.create_topic(f"t{n}")
    files = min(metadata_dir(node).glob("*.log")), wait_until(lambda: snapshots(node))[0]
    node.stop()

    dump = kafka_tool(
        "dump-log", "--cluster-metadata-decoder", "--files", ",".join(map(str, files))
    )
    for expected in ("LeaderChange", "SnapshotHeader", "SnapshotFooter"):
        assert expected in dump.stdout
    assert dump.stdout.count('"name":"t0"') == 2
    assert "Error" not in dump.stdout + dump.stderr


@pytest.mark.parametrize("quorum", ["static", "dynamic"])
def test_a_combined_node_goes_to_klamm_and_back(lab, quorum):
    java = lab.broker(kind="kafka", start=False, format_arguments=list(PLAIN))
    if quorum == "dynamic":
        java.format_arguments.append("--standalone")
        use_dynamic_quorum(java, java)
    with java.start().connect() as client:
        client.create_topic("from-kafka")
    java.stop()

    klamm = twin_of(lab, java, "klamm")
    klamm.config |= OFTEN | {"metadata.max.retention.bytes": 0}
    topics = {f"t{n}" for n in range(40)}
    with klamm.start().connect() as client:
        for topic in topics:
            client.create_topic(topic)
    wait_until(lambda: int(min(metadata_dir(klamm).glob("*.log")).stem) > 0, "a pruned log")
    klamm.kill()

    assert topic_names(java.start()) == topics | {"from-kafka"}


def test_klamms_voters_take_over_from_kafkas_while_brokers_serve(lab):
    cluster = lab.cluster(
        2, controllers=3, kind=lambda id_: "klamm" if id_ == 2 else "kafka", start=False
    )
    for node in cluster.voters:
        node.format_arguments = PLAIN
    cluster.start().create_topic("kept")
    for node in cluster.voters:
        node.kill()
    with cluster.leader("kept").connect() as client:
        assert client.produce("kept", [b"meanwhile"]).error_code == Error.NONE

    twins = [twin_of(lab, node, "klamm") for node in cluster.voters]
    for twin in twins:
        twin.voters = twins
        twin.start(wait=False)

    assert cluster_id(quorum_leader(twins)) == cluster[1].cluster_id
    check_replication_both_ways(cluster)
    assert topic_names(cluster[1]) == {"kept", "led-by-1", "led-by-2"}
    cluster.stop()


def test_kafka_starts_on_the_directory_of_one_of_three_voters(lab):
    cluster = lab.cluster(3, voters=3)
    cluster.create_topic("kept", assignment=[[1]])
    wait_until(lambda: cluster[1].metrics().value("klamm_quorum_has_vote"))
    cluster.stop()
    for node in cluster.voters[1:]:
        shutil.rmtree(node.data_dir)
    cli.klamm("migrate", "hand-back", cluster[1].config_path)
    assert topic_names(twin_of(lab, cluster[1], "kafka").start()) == {"kept"}


def test_the_manuals_commands_give_a_grown_cluster_three_replicas(new_cluster):
    cluster = new_cluster(1)
    cluster.create_topic("data", partitions=2)
    with cluster.connect() as client:
        client.wait_for_group_coordinator("readers")
    cluster[1].stop()
    for node_id in (2, 3):
        cluster.add(node_id, "broker,controller")
    cluster.start()

    manual = (ROOT / "docs/guides/grow-the-quorum.md").read_text()
    command = re.search(r"klamm (cluster replicate .*)", manual)[1]
    cli.klamm(*command.replace("one:9092", cluster[1].bootstrap).split())

    with cluster.connect() as client:

        def isr_sizes():
            return {
                t.name: {len(p.isr_nodes) for p in t.partitions} for t in client.metadata().topics
            }

        wait_until(lambda: isr_sizes() == {"data": {3}, "__consumer_offsets": {3}})
