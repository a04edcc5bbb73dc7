"""Adding, removing and replacing voters while the quorum runs, and recovering a lost majority."""

import json
import shutil
import struct

import pytest

from support import codec
from support.cli import FAILED, NOT_FOUND, UNHEALTHY, Cli, klamm
from support.configs import Resource, entries
from support.errors import Error
from support.load import Load
from support.processes import kafka_tool
from support.quorum import (
    add_controller,
    append_record,
    assert_refuses,
    cluster_id,
    controller_address,
    describe_quorum,
    metadata_dir,
    quorum_leader,
    stored_batches,
    topic_names,
    voter_ids,
    wait_for_vote,
)
from support.records import CONTROL, Record
from support.replicas import frozen
from support.util import wait_until
from support.voters import CONFIG, assert_has_changes, wait_for_progress, writing

OWN_DEFAULTS = {"offsets.topic.replication.factor": None}


@pytest.fixture
def cluster(new_cluster):
    """Voters 101 to 103, and broker 1."""
    return new_cluster(1, CONFIG, controllers=3)


def quorum(cluster, *words, **options):
    return Cli(cluster.running_brokers[0].bootstrap)("quorum", *words, **options)


def roles(cluster, **options):
    status = Cli(cluster.running_brokers[0].bootstrap).json("quorum", "status", **options)
    return {row["controller"]: row["role"] for row in status["controllers"]}


def add_raft_voter(client, node_id, port, **fields):
    listeners = [{"name": "CONTROLLER", "host": "127.0.0.1", "port": port}]
    fields = {"cluster_id": None, "timeout_ms": 20000, "listeners": listeners} | fields
    return client.call("add_raft_voter", 1, voter_id=node_id, **fields)


def default_of(cluster, name):
    with cluster.connect() as client:
        return entries(client, Resource.BROKER, "1")[name].value


def test_every_voter_is_replaced_and_no_file_is_edited(cluster):
    founders = list(cluster.voters)
    added = [add_controller(cluster, node_id, founders).start() for node_id in (104, 105, 106)]
    wait_until(lambda: roles(cluster).get(106) == "observer")

    with writing([*founders, *added]) as acknowledged:
        for old, new in zip(founders, added, strict=True):
            quorum(cluster, "add", new.node_id)
            wait_for_progress(acknowledged, 20)
            quorum(cluster, "remove", old.node_id)
            old.kill()
        quorum_leader(added).kill()
        wait_for_progress(acknowledged, 20)

    assert_has_changes(cluster[1], acknowledged)
    for node in added:
        if node.is_running:
            node.kill()
        node.start(wait=False)
    assert voter_ids(quorum_leader(added)) == [104, 105, 106]
    cluster.create_topic("after")


def test_the_leader_is_removed_and_can_be_added_again(cluster):
    leader = quorum_leader(cluster.voters)
    assert "2 voters, and stops if either fails" in quorum(cluster, "remove", leader.node_id).stdout
    wait_until(lambda: roles(cluster).get(leader.node_id) == "observer")
    assert not (metadata_dir(leader) / "raft").exists()

    leader.restart()
    cluster.create_topic("meanwhile")
    assert leader.node_id not in voter_ids(cluster[1])

    quorum(cluster, "add", leader.node_id)
    next(node for node in cluster.voters if node is not leader).kill()
    cluster.create_topic("after")


def test_a_change_that_would_cost_the_majority_is_refused(cluster):
    cluster[103].kill()
    error = quorum(cluster, "remove", 102, status=FAILED).stderr
    assert "without a majority" in error
    assert ": 103." in error
    quorum(cluster, "status", status=UNHEALTHY)
    quorum(cluster, "remove", 7, status=NOT_FOUND)
    assert voter_ids(cluster[1]) == [101, 102, 103]

    quorum(cluster, "remove", 103)
    cluster[103].start().wait_for_log("no longer a voter")
    assert voter_ids(cluster[1]) == [101, 102]


def test_a_dead_voter_is_replaced_under_its_id_at_another_address(cluster):
    """The other files, and the broker's, still have the old address."""
    for node in cluster.nodes.values():
        node.config["controller.quorum.voters"] = node.settings()["controller.quorum.voters"]
    moved = cluster[103]
    moved.kill()
    quorum(cluster, "remove", 103)
    shutil.rmtree(moved.data_dir)
    moved.ports["CONTROLLER"] = moved.spare_port()
    moved.config["controller.quorum.voters"] = None
    moved.config["controller.quorum.bootstrap.servers"] = controller_address(cluster[101])
    moved.start()
    quorum(cluster, "add", 103)

    quorum(cluster, "remove", 101, 102)
    cluster[101].restart()
    cluster[1].restart()
    assert quorum_leader(cluster.voters) is moved
    cluster.create_topic("after")


def test_bad_requests_change_nothing(cluster):
    other = add_controller(cluster, 104, cluster.voters).start()
    port = other.ports["CONTROLLER"]
    with cluster.connect() as client:
        for expected, node_id, fields in [
            (Error.DUPLICATE_VOTER, 101, {}),
            (Error.INVALID_REQUEST, -1, {}),
            (Error.INVALID_REQUEST, 105, {}),
            (Error.INVALID_REQUEST, 104, {"listeners": []}),
            (Error.INCONSISTENT_CLUSTER_ID, 104, {"cluster_id": "other"}),
            (Error.INVALID_VOTER_KEY, 104, {"voter_directory_id": b"x" * 16}),
        ]:
            assert add_raft_voter(client, node_id, port, **fields).error_code == expected
        absent = add_raft_voter(client, 104, other.spare_port(), timeout_ms=300)
        assert absent.error_code == Error.REQUEST_TIMED_OUT
        wrong_disk = {"cluster_id": None, "voter_id": 102, "voter_directory_id": b"x" * 16}
        wait_until(
            lambda: all(any(v.replica_directory_id) for v in describe_quorum(client).current_voters)
        )
        assert client.call("remove_raft_voter", 0, **wrong_disk).error_code == Error.VOTER_NOT_FOUND
        assert voter_ids(cluster[1]) == [101, 102, 103]

        assert add_raft_voter(client, 104, port, ack_when_committed=False).error_code == Error.NONE
    wait_for_vote(other)


def test_a_repeat_of_the_change_in_progress_shares_its_result(cluster):
    late = add_controller(cluster, 104, cluster.voters)
    leader = quorum_leader(cluster.voters)
    listeners = [{"name": "CONTROLLER", "host": "127.0.0.1", "port": late.ports["CONTROLLER"]}]
    addition = {"cluster_id": None, "timeout_ms": 20000, "voter_id": 104, "listeners": listeners}
    with leader.connect() as first, leader.connect() as second, leader.connect() as other:
        for client in (first, second):
            client.send("add_raft_voter", 1, **addition)

        def remove_stranger():
            return other.call("remove_raft_voter", 0, cluster_id=None, voter_id=7)

        wait_until(lambda: remove_stranger().error_code == Error.REQUEST_TIMED_OUT)
        late.start()
        assert [first.receive().error_code, second.receive().error_code] == [Error.NONE] * 2
    assert voter_ids(leader) == [101, 102, 103, 104]


def test_the_leader_is_removed_although_its_first_successor_hangs(cluster):
    """The newest voter is tried first. When that transfer fails, the broker finds the same leader
    again and repeats its request."""
    newest = add_controller(cluster, 104, cluster.voters).start()
    wait_until(lambda: roles(cluster).get(104) == "observer")
    quorum(cluster, "add", 104)
    leader = quorum_leader([*cluster.voters, newest])
    with frozen(newest):
        quorum(cluster, "remove", leader.node_id)
    wait_until(lambda: leader.node_id not in voter_ids(cluster[1]))


def test_files_that_list_fewer_voters_do_not_hide_the_others(cluster):
    founders = list(cluster.voters)
    added = [cluster.add(node_id, "controller") for node_id in (104, 105)]
    for node in founders:
        node.restart()
    for node in added:
        wait_for_vote(node.start())
    cluster.create_topic("settled")
    for node in founders:
        node.voters = founders
        wait_for_vote(node.restart())

    assert voter_ids(cluster[1]) == [101, 102, 103, 104, 105]
    with cluster[101].connect("CONTROLLER") as client:
        assert len(client.call("describe_cluster", 1, endpoint_type=2).brokers) == 5
    for node in founders[:2]:
        node.kill()
    cluster[1].restart()
    cluster.create_topic("after")


def test_a_voter_that_was_down_while_its_peers_were_replaced_catches_up(cluster):
    first, second, sleeper = cluster.voters
    added = [add_controller(cluster, node_id, [first, second]).start() for node_id in (104, 105)]
    sleeper.stop()
    quorum(cluster, "add", 104, 105)
    quorum(cluster, "remove", 101, 102)
    first.kill()
    second.kill()

    wait_for_vote(sleeper.start())
    added[0].kill()
    cluster.create_topic("after")


def test_a_quorum_shrinks_to_one_voter_and_grows_again(cluster):
    with writing(cluster.voters) as acknowledged:
        quorum(cluster, "remove", 102, 103)
        assert "is the only voter" in quorum(cluster, "remove", 101, status=FAILED).stderr
        for node_id in (102, 103):
            cluster[node_id].kill()
        wait_for_progress(acknowledged, 20)
        cluster[101].restart(kill=True)
        wait_for_progress(acknowledged, 20)

        cluster.start()
        quorum(cluster, "add", 102, 103)
        cluster[101].kill()
        wait_for_progress(acknowledged, 20)
    assert_has_changes(cluster[1].restart(), acknowledged)


def test_controllers_that_list_each_other_as_bootstrap_servers_form_a_quorum(new_cluster):
    cluster = new_cluster(3, CONFIG, voters=3, start=False)
    for node in cluster.voters:
        node.config["controller.quorum.voters"] = None
        node.config["controller.quorum.bootstrap.servers"] = controller_address(*cluster.voters)
    cluster.start().create_topic("kept")
    assert default_of(cluster, "min.insync.replicas") == "2"

    cluster[2].kill()
    shutil.rmtree(cluster[2].data_dir)
    wait_for_vote(cluster[2].start())
    for node in cluster.voters:
        node.kill()
    cluster.start()
    assert voter_ids(cluster[2]) == [1, 2, 3]
    assert topic_names(cluster[2]) == {"kept"}


def test_one_node_grows_to_three_while_it_serves(new_cluster):
    """The procedure of docs/guides/grow-the-quorum.md. Earlier releases gave a single node's
    __transaction_state a minimum ISR of 1."""
    config = CONFIG | OWN_DEFAULTS | {"transaction.state.log.num.partitions": 3}
    cluster = new_cluster(1, config)
    first = cluster[1]
    cluster.create_topic("data", partitions=3)
    with first.connect() as client:
        client.find_coordinator("any", 1)
        client.wait_for_group_coordinator("readers")
        assert client.commit_offset("readers", "data", 1) == Error.NONE
    cli = Cli(first.bootstrap)
    cli("config", "set", "--topic", "__transaction_state", "min.insync.replicas=1")

    with Load(cluster, "data") as load:
        for node_id in (2, 3):
            add_controller(cluster, node_id, [first], "broker,controller").start()
        quorum(cluster, "add", 2, 3)
        cli("cluster", "replicate", "--replicas", 3, "--wait", "data")
        load.wait_for_progress()

    with first.connect() as client:
        wait_until(
            lambda: (
                {len(p.isr_nodes) for t in client.metadata().topics for p in t.partitions} == {3}
            )
        )
        for topic in ("data", "__consumer_offsets", "__transaction_state"):
            assert entries(client, Resource.TOPIC, topic)["min.insync.replicas"].value == "2"
            assert {p.replica_nodes[0] for p in client.describe_topic(topic).partitions} == {
                1,
                2,
                3,
            }
        client.create_topic("new", 1, -1)
        assert len(client.describe_topic("new").partitions[0].replica_nodes) == 3
    assert "fenced broker 1" not in first.log.replace("unfenced", "")

    first.restart(kill=True)
    assert voter_ids(first) == [1, 2, 3]
    first.kill()
    with cluster.connect() as client:
        wait_until(lambda: client.find_coordinator("readers") != 1)
        coordinator = cluster[client.find_coordinator("readers")]
    with coordinator.connect() as client:
        client.wait_for_group_coordinator("readers")
        assert client.committed_offset("readers", "data").committed_offset == 1


def test_a_grown_node_that_lost_its_disk_does_not_run_a_second_cluster(new_cluster):
    cluster = new_cluster(1, CONFIG, controllers=1)
    first = cluster[101]
    others = [add_controller(cluster, node_id, [first]).start() for node_id in (102, 103)]
    quorum(cluster, "add", 102, 103)
    first.kill()
    shutil.rmtree(first.data_dir)

    assert_refuses(first, "counts it as a voter of a larger quorum")

    shutil.rmtree(first.data_dir)
    first.config["controller.quorum.voters"] = None
    first.config["controller.quorum.bootstrap.servers"] = controller_address(*others)
    wait_for_vote(first.start())


def test_a_backup_from_when_a_voter_was_alone_does_not_run_a_second_quorum(cluster):
    first = cluster[101]
    quorum(cluster, "remove", 102, 103)
    first.stop()
    backup = shutil.copytree(first.data_dir, first.directory / "backup")
    first.start()
    quorum(cluster, "add", 102, 103)
    first.kill()
    shutil.rmtree(first.data_dir)
    backup.rename(first.data_dir)

    assert_refuses(first, "counts it as a voter of a larger quorum")


def test_a_voter_of_kafkas_dynamic_quorum_does_not_lead_alone(new_broker):
    """Kafka ignores controller.quorum.voters once its log has a VotersRecord."""
    node = new_broker()
    with node.connect() as client:
        epoch = describe_quorum(client).leader_epoch
    node.stop()
    voters = [{"voter_id": node_id} for node_id in (node.node_id, 8, 9)]
    value = codec.encode("voters_record", 0, {"voters": voters})
    append_record(metadata_dir(node), Record(value, key=struct.pack(">hh", 0, 6)), CONTROL)
    state = {"leaderId": 8, "leaderEpoch": epoch, "votedId": -1, "data_version": 1}
    (metadata_dir(node) / "quorum-state").write_text(json.dumps(state))
    before = stored_batches(node)

    assert_refuses(node, "records a quorum of several voters")
    assert stored_batches(node) == before


def test_a_node_without_a_controller_listener_says_that_it_needs_one(new_broker):
    unset = ["process.roles", "controller.listener.names", "controller.quorum.voters"]
    node = new_broker(dict.fromkeys(unset), start=False)
    node.config["listeners"] = f"PLAINTEXT://{node.bootstrap}"
    with node.start().connect() as client:
        assert (
            "no controller listener" in add_raft_voter(client, 2, node.spare_port()).error_message
        )


def test_dedicated_controllers_give_three_brokers_safe_defaults(new_cluster):
    cluster = new_cluster(2, CONFIG | OWN_DEFAULTS, controllers=1)
    assert default_of(cluster, "min.insync.replicas") == "1"

    cluster.add(3)
    cluster.start()

    wait_until(lambda: default_of(cluster, "min.insync.replicas") == "2")
    with cluster.connect() as client:
        client.create_topic("new", 1, -1)
        assert len(client.describe_topic("new").partitions[0].replica_nodes) == 3


def has_stored(node, text):
    return any(text in batch for batch in stored_batches(node).values())


def recover(node, *words, **options):
    return klamm("quorum", "recover", node.config_path, *words, **options)


def test_recovery_is_refused_while_the_quorum_can_do_without_it(cluster):
    node = cluster[101]
    assert "is running" in recover(node, "--force", status=FAILED).stderr
    node.stop()
    cluster.create_topic("newer")
    before = stored_batches(node)
    assert "has a leader" in recover(node, "--force", status=FAILED).stderr

    cluster[102].kill()
    wait_until(lambda: cluster[103].metrics().value("klamm_quorum_leader_id") == -1)
    assert "which is a majority" in recover(node, "--force", status=FAILED).stderr
    with frozen(cluster[103]):
        assert "nothing was changed" in recover(node, status=FAILED).stderr
    assert stored_batches(node) == before

    node.start()
    assert voter_ids(quorum_leader([node, cluster[103]])) == [101, 102, 103]


def test_recovery_counts_no_observer_as_a_voter_but_heeds_its_log(cluster):
    node = cluster[101]
    observer = add_controller(cluster, 104, cluster.voters).start()
    address = struct.pack(">H", observer.ports["CONTROLLER"])
    wait_until(lambda: has_stored(node, observer.host.encode() + address), "its registration")
    node.stop()
    cluster.create_topic("newer")
    wait_until(lambda: has_stored(observer, b"newer"))

    cluster[102].kill()
    wait_until(lambda: cluster[103].metrics().value("klamm_quorum_leader_id") == -1)
    assert "2 of the 3 voters are left" in recover(node, "--force", status=FAILED).stderr
    cluster[103].kill()
    assert "node 104 has newer metadata" in recover(node, "--force", status=FAILED).stderr


def test_recovery_does_not_take_a_failed_login_for_a_lost_voter(cluster):
    node = cluster[101]
    node.stop()
    before = stored_batches(node)
    with node.config_path.open("a") as file:
        file.write(
            "listener.security.protocol.map=CONTROLLER:SASL_PLAINTEXT\n"
            "sasl.mechanism.controller.protocol=PLAIN\n"
            "sasl.enabled.mechanisms=PLAIN\n"
            "listener.name.controller.plain.sasl.jaas.config="
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            'username="node" password="wrong" user_node="wrong";\n'
        )
    assert "refuses this node" in recover(node, "--force", status=FAILED).stderr
    assert (metadata_dir(node) / "raft").is_dir()
    assert stored_batches(node) == before


def test_one_survivor_recovers_the_quorum(cluster):
    """One former voter comes back empty, and the other with a change that the survivor lacks."""
    survivor, emptied, returned = cluster.voters
    with writing(cluster.voters) as acknowledged:
        wait_for_progress(acknowledged, 40)
    cluster.create_topic("kept")
    wait_until(lambda: has_stored(survivor, b"kept"))
    survivor.kill()
    cluster.create_topic("lost")
    wait_until(lambda: has_stored(returned, b"lost"))
    emptied.kill()
    returned.kill()
    shutil.rmtree(emptied.data_dir)

    for _ in range(2):
        assert "is the only voter" in recover(survivor, "--force").stdout
    survivor.start()
    cluster[1].restart(kill=True)
    cluster.create_topic("after")

    cluster.start()
    quorum(cluster, "add", 102, 103)
    assert cluster_id(emptied) == cluster_id(survivor)
    assert any(
        b"lost" in path.read_bytes() for path in (metadata_dir(returned) / "replaced").iterdir()
    )
    survivor.kill()
    assert topic_names(cluster[1].restart()) == {"kept", "after"}
    assert_has_changes(cluster[1], acknowledged)


@pytest.mark.full
def test_kafkas_tool_adds_and_removes_controllers_and_kafkas_broker_follows(new_cluster):
    cluster = new_cluster(1, controllers=3)
    java = cluster.add(2, kind="kafka")
    java.cluster_id = cluster_id(cluster[1])
    java.start()
    founders = list(cluster.voters)
    new = add_controller(cluster, 104, founders).start()
    tool = ("metadata-quorum", "--bootstrap-server", cluster[1].bootstrap)

    kafka_tool(*tool, "--command-config", new.config_path, "add-controller")
    assert voter_ids(cluster[1]) == [101, 102, 103, 104]

    leader = quorum_leader([*founders, new])
    by_controller = ("metadata-quorum", "--bootstrap-controller", controller_address(new))
    properties = (leader.data_dir / "meta.properties").read_text()
    directory_id = properties.split("directory.id=")[1].split()[0]
    kafka_tool(
        *by_controller,
        "remove-controller",
        "-i",
        leader.node_id,
        f"--controller-directory-id={directory_id}",
    )
    assert leader.node_id not in voter_ids(cluster[1])

    quorum(cluster, "remove", *(set(voter_ids(cluster[1])) - {104}))
    for node in founders:
        node.kill()
    with cluster[2].connect() as client:
        client.create_topic("through-kafka", 1, 2)
    cluster[2].stop()
