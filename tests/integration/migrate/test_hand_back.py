"""`klamm migrate hand-back`, judged by the files that it leaves. Kafka starts on such files in
tests/interop/test_migration_combined.py."""

import json
import shutil

import pytest

from support.cli import FAILED, Cli, klamm
from support.errors import Error
from support.quorum import (
    METADATA_TOPIC,
    controller_address,
    describe_quorum,
    files_under,
    metadata_dir,
    quorum_leader,
    stored_batches,
    topic_names,
    wait_for_vote,
)
from support.util import wait_until


@pytest.fixture
def cluster(new_cluster):
    cluster = new_cluster(3, voters=3)
    cluster.create_topic("kept")
    for node in cluster.voters:
        wait_for_vote(node)
    return cluster


def hand_back(node, status=0):
    result = klamm("migrate", "hand-back", node.config_path, status=status)
    return result.stdout + result.stderr


def quorum_state(node):
    return json.loads((metadata_dir(node) / "quorum-state").read_text())


def kill_all(cluster):
    for node in cluster.voters:
        node.kill()


def test_entries_that_are_only_in_raft_reach_the_metadata_log(cluster):
    with quorum_leader(cluster.voters).connect("CONTROLLER") as client:
        epoch = describe_quorum(client).leader_epoch
    kill_all(cluster)
    for node in cluster.voters:
        assert "data_version" not in quorum_state(node)
        committed = stored_batches(node)
        # As after a power cut, because only raft/ is synced before a commit.
        (segment,) = metadata_dir(node).glob("*.log")
        segment.write_bytes(segment.read_bytes()[: segment.stat().st_size // 2])

        assert "is ready for Kafka" in hand_back(node)
        assert committed.items() <= stored_batches(node).items()
        assert not list(metadata_dir(node).glob("raft*"))
        state = quorum_state(node)
        assert (state["data_version"], state["leaderId"]) == (0, -1)
        assert state["leaderEpoch"] >= epoch
        assert state["votedId"] not in (-1, 1, 2, 3)

        before = files_under(node.data_dir)
        assert "was already ready for Kafka" in hand_back(node)
        assert files_under(node.data_dir) == before


@pytest.mark.parametrize("count", [1, 3])
def test_klamm_can_start_again_instead_of_kafka(cluster, count):
    for node in cluster.voters[:count]:
        node.kill()
    for node in cluster.voters[:count]:
        hand_back(node)
    cluster.start().create_topic("afterwards")
    for node in cluster.voters:
        wait_for_vote(node)
        assert topic_names(node) == {"kept", "afterwards"}
        assert "data_version" not in quorum_state(node)


def test_a_voter_that_was_not_handed_back_does_not_overwrite_newer_logs(cluster):
    stale, others = cluster[3], cluster.voters[:2]
    stale.stop()
    cluster.create_topic("missed", replicas=2)
    for node in others:
        node.kill()
    for node in others:
        hand_back(node)
    for node in cluster.voters:
        node.start(wait=False)
    for node in others:
        node.wait_for_log("its log is older than this node's")

    stale.stop()
    hand_back(stale)
    stale.start()
    for node in cluster.voters:
        assert topic_names(node.wait_ready()) == {"kept", "missed"}


def test_a_running_voter_is_refused(cluster):
    assert "node 1 is running" in hand_back(cluster[1], FAILED)
    assert (metadata_dir(cluster[1]) / "raft").is_dir()
    assert "data_version" not in quorum_state(cluster[1])


def test_a_voter_without_its_raft_directory_is_refused(cluster):
    node = cluster[1]
    node.stop()
    shutil.rmtree(metadata_dir(node) / "raft")
    before = files_under(node.data_dir)
    assert "may lack committed changes" in hand_back(node, FAILED)
    assert files_under(node.data_dir) == before


def test_a_voter_that_has_not_recovered_is_refused_and_can_still_recover(cluster):
    node = cluster[1]
    kill_all(cluster)
    (metadata_dir(node) / "raft" / "progress").write_bytes(b"damaged")
    node.start(wait=False).wait_for_log("has no vote until it has recovered")
    node.stop()
    batches = stored_batches(node)
    assert "may lack committed changes" in hand_back(node, FAILED)
    assert stored_batches(node) == batches

    cluster.start()
    wait_for_vote(node)
    node.stop()
    assert "is ready for Kafka" in hand_back(node)


def test_a_file_that_lists_too_few_voters_is_refused(new_cluster):
    """Kafka would elect a leader among the three, which may all lack a committed change."""
    cluster = new_cluster(1, controllers=5)
    for voter in cluster.voters:
        wait_for_vote(voter)
    node = quorum_leader(cluster.voters)
    node.stop()
    whole = node.config_path.read_text()
    listed = [node, *(voter for voter in cluster.voters if voter is not node)][:3]
    three = ",".join(f"{voter.node_id}@{controller_address(voter)}" for voter in listed)
    node.config_path.write_text(f"{whole}controller.quorum.voters={three}\n")
    assert "controller.quorum.voters does not list it" in hand_back(node, FAILED)
    assert (metadata_dir(node) / "raft").is_dir()

    node.config_path.write_text(whole)
    assert "is ready for Kafka" in hand_back(node)


def test_removed_voters_can_return_to_kafka(cluster):
    """One has become an observer. The other was down, and is now only a broker."""
    observer, broker = cluster[2], cluster[3]
    broker.stop()
    Cli(cluster[1].bootstrap)("quorum", "remove", 3, 2)
    observer.wait_for_log("this controller is not a voter")
    observer.stop()
    with broker.config_path.open("a") as file:
        file.write(
            "process.roles=broker\n"
            f"listeners=PLAINTEXT://{broker.bootstrap}\n"
            f"advertised.listeners=PLAINTEXT://{broker.bootstrap}\n"
            f"controller.quorum.voters=1@{controller_address(cluster[1])}\n"
        )
    for node in (observer, broker):
        assert "is ready for Kafka" in hand_back(node)
        assert quorum_state(node)["data_version"] == 0
        assert not list(metadata_dir(node).glob("raft*"))


def test_a_sole_voter_needs_nothing(new_broker):
    node = new_broker()
    node.stop()
    before = files_under(node.data_dir)
    assert "was already ready for Kafka" in hand_back(node)
    assert files_under(node.data_dir) == before


def test_a_vote_is_refused_and_changes_no_epoch(cluster):
    leader = quorum_leader(cluster.voters)
    with leader.connect("CONTROLLER") as client:
        epoch = describe_quorum(client).leader_epoch
        candidate = {"replica_epoch": epoch + 50, "replica_id": 2, "last_offset": 1 << 40}
        topics = [{"topic_name": METADATA_TOPIC, "partitions": [candidate]}]
        for version in range(3):
            (answer,) = client.call("vote", version, topics=topics).topics[0].partitions
            assert (answer.error_code, answer.vote_granted) == (Error.NONE, False)
            assert (answer.leader_id, answer.leader_epoch) == (-1, epoch + 50)
        assert client.call("vote", 2, topics=[]).error_code == Error.INVALID_REQUEST
        assert describe_quorum(client).leader_epoch == epoch
    wait_until(lambda: "node 2 is a Kafka controller" in leader.log, "the warning")
