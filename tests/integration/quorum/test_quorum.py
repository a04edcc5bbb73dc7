"""A quorum of several voters."""

import shutil
import signal

import pytest

from support.errors import Error
from support.quorum import (
    assert_refuses,
    cluster_id,
    describe_quorum,
    metadata_dir,
    quorum_leader,
    stored_batches,
    topic_names,
    voter_ids,
    wait_for_vote,
)
from support.replicas import freeze, frozen
from support.util import wait_until

QUICK = {"controller.quorum.election.timeout.ms": 200, "controller.quorum.request.timeout.ms": 1000}


@pytest.fixture
def new_quorum(new_cluster):
    """Voters 101 and up, and broker 1."""
    return lambda voters=3, config=None, **options: new_cluster(
        1, QUICK | (config or {}), controllers=voters, **options
    )


def others(cluster, node):
    return [voter for voter in cluster.voters if voter is not node]


def create(cluster, *topics):
    """A request that is sent again after a change of leader may find its own work."""
    with cluster.connect() as client:
        for topic in topics:
            wanted = {"name": topic, "num_partitions": 1, "replication_factor": 1}

            def is_created(wanted=wanted):
                code = client.call("create_topics", 7, topics=[wanted]).topics[0].error_code
                return code in (Error.NONE, Error.TOPIC_ALREADY_EXISTS)

            wait_until(is_created, f"{topic} to be created")


def wait_for_agreement(voters):
    def ends():
        return {node.metrics().value("klamm_quorum_high_watermark") for node in voters}

    wait_until(lambda: len(ends()) == 1, "the voters' logs to end alike")


@pytest.mark.parametrize("count", [3, pytest.param(5, marks=pytest.mark.full)])
def test_empty_voters_found_one_cluster_with_equal_logs(new_cluster, count):
    cluster = new_cluster(count, QUICK, voters=count)
    cluster.create_topic("first", partitions=3)
    wait_for_agreement(cluster.voters)

    assert len({cluster_id(node) for node in cluster.voters}) == 1
    with cluster.connect() as client:
        state = describe_quorum(client)
    assert [voter.replica_id for voter in state.current_voters] == list(range(1, count + 1))
    logs = [stored_batches(node) for node in cluster.voters]
    shared = set.intersection(*map(set, logs))
    assert len({tuple(log[offset] for offset in shared) for log in logs}) == 1
    assert any(b"first" in logs[0][offset] for offset in shared)


def test_a_majority_of_empty_voters_founds_nothing(new_quorum):
    cluster = new_quorum(start=False)
    for node_id in (101, 102):
        cluster[node_id].start(wait=False)
    cluster[101].wait_for_log("voter 103 is missing")
    assert not (cluster[101].data_dir / "meta.properties").exists()

    cluster[103].start()
    assert quorum_leader(cluster.voters)


@pytest.mark.parametrize(
    "fault",
    [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.full)],
    ids=["kill", "freeze"],
)
def test_the_quorum_outlives_its_leader(new_quorum, fault):
    cluster = new_quorum()
    create(cluster, "before")
    leader = quorum_leader(cluster.voters)
    leader.kill() if fault == signal.SIGKILL else freeze(leader)

    create(cluster, "during")
    leader.start() if fault == signal.SIGKILL else leader.signal(signal.SIGCONT)
    create(cluster, "after")

    wait_for_agreement(cluster.voters)
    wait_until(lambda: topic_names(cluster[1]) == {"before", "during", "after"})
    assert b"during" in b"".join(stored_batches(leader).values())


@pytest.mark.full
def test_a_broker_hears_of_an_election_from_its_own_voter(new_cluster):
    """Its request to the frozen leader would not time out for ten minutes."""
    cluster = new_cluster(3, QUICK | {"controller.quorum.request.timeout.ms": 600000}, voters=3)
    leader = quorum_leader(cluster.voters)
    with frozen(leader), others(cluster, leader)[0].connect() as client:
        wait_until(lambda: len(client.metadata().brokers) == 2, "the old leader to be fenced")
    for node in cluster.voters:
        node.kill()


@pytest.mark.parametrize("voters", [3, pytest.param(5, marks=pytest.mark.full)])
def test_a_broker_asks_past_frozen_controllers_for_the_new_leader(new_quorum, voters):
    """Its request to the frozen leader would not time out for ten minutes."""
    cluster = new_quorum(voters, {"controller.quorum.request.timeout.ms": 600000})
    leader = quorum_leader(cluster.voters)
    first = cluster.voters.index(leader)
    for node in (2 * cluster.voters)[first : first + voters // 2]:
        freeze(node)

    create(cluster, "after")

    for node in cluster.nodes.values():
        node.kill()


@pytest.mark.full
def test_followers_of_a_dead_leader_do_not_wait_for_their_timeout(new_quorum):
    cluster = new_quorum(start=False)
    cluster[101].config["controller.quorum.election.timeout.ms"] = 2000
    followers = others(cluster, cluster[101])
    for node in followers:
        node.config["controller.quorum.election.timeout.ms"] = 15000
    cluster.start()
    assert quorum_leader(cluster.voters) is cluster[101]

    cluster[101].kill()

    quorum_leader(followers)
    assert all("standing for election, since node 101 is down" in node.log for node in followers)


def test_the_last_voter_waits_for_no_hand_over(new_cluster):
    cluster = new_cluster(3, QUICK | {"controller.quorum.request.timeout.ms": 600000}, voters=3)
    last = quorum_leader(cluster.voters)
    for node in others(cluster, last):
        node.kill()
    last.stop()
    assert "too many controllers are down" in last.log


@pytest.mark.full
def test_a_leader_that_is_stopped_hands_over(new_quorum):
    """The other two would not stand for election by themselves for ten minutes."""
    cluster = new_quorum(start=False)
    cluster[101].config["controller.quorum.election.timeout.ms"] = 5000
    for node in others(cluster, cluster[101]):
        node.config["controller.quorum.election.timeout.ms"] = 600000
    cluster.start()
    assert quorum_leader(cluster.voters) is cluster[101]

    cluster[101].stop()

    create(cluster, "after")


def test_brokers_serve_while_there_is_no_quorum(new_quorum):
    cluster = new_quorum()
    cluster.create_topic("kept")
    survivor = quorum_leader(cluster.voters)
    for node in others(cluster, survivor):
        node.kill()
    wait_until(lambda: survivor.metrics().value("klamm_quorum_leader_id") == -1, "it to step down")

    with cluster[1].connect() as client:
        assert client.produce("kept", [b"meanwhile"]).error_code == Error.NONE
        assert [record.value for record in client.read_all("kept")] == [b"meanwhile"]

    others(cluster, survivor)[0].start()
    create(cluster, "later")


@pytest.mark.parametrize(
    "lost",
    ["", pytest.param("__cluster_metadata-0/raft", marks=pytest.mark.full)],
    ids=["disk", "raft-files"],
)
def test_a_voter_that_lost_its_files_rejoins_under_a_new_id(new_quorum, lost):
    cluster = new_quorum()
    create(cluster, "before")
    victim = cluster[101]
    old_id = (metadata_dir(victim) / "raft" / "id").read_text()
    victim.kill()
    shutil.rmtree(victim.data_dir / lost)

    wait_for_vote(victim.start())

    assert (metadata_dir(victim) / "raft" / "id").read_text() != old_id
    assert cluster_id(victim) == cluster_id(cluster[102])
    create(cluster, "settled")
    wait_for_agreement(cluster.voters)
    cluster[102].kill()
    create(cluster, "after")
    assert topic_names(cluster[1].restart()) == {"before", "settled", "after"}


def test_a_snapshot_taken_while_replaying_changes_of_voters_holds_the_last(new_quorum):
    def replace_disk(node):
        node.kill()
        shutil.rmtree(node.data_dir)
        wait_for_vote(node.start())

    def has_raft_snapshot(node):
        return any((metadata_dir(node) / "raft").glob("snapshot-*.meta"))

    def restart_voters():
        for node in cluster.voters:
            node.kill()
        cluster.start()

    cluster = new_quorum()
    for number in range(20):
        create(cluster, f"t{number}")
    replace_disk(cluster[101])
    create(cluster, "settled")
    wait_for_agreement(cluster.voters)
    for node in cluster.voters:
        node.config["klamm.quorum.snapshot.entries"] = 20
    restart_voters()
    wait_until(lambda: all(map(has_raft_snapshot, cluster.voters)), "a snapshot on every voter")
    restart_voters()
    create(cluster, "later")

    replace_disk(others(cluster, quorum_leader(cluster.voters))[0])


@pytest.mark.full
def test_two_emptied_voters_start_no_second_cluster_and_the_third_can_found_anew(new_quorum):
    cluster = new_quorum()
    create(cluster, "kept")
    wait_for_agreement(cluster.voters)
    survivor = cluster[103]
    for node in cluster.voters:
        node.kill()
    for node in others(cluster, survivor):
        shutil.rmtree(node.data_dir)
        node.start(wait=False)
    cluster[101].wait_for_log("voter 103 is missing")
    assert not (cluster[101].data_dir / "meta.properties").exists()

    shutil.rmtree(metadata_dir(survivor) / "raft")
    survivor.start()

    create(cluster, "after")
    assert topic_names(cluster[1].restart()) == {"kept", "after"}


def test_a_voter_far_behind_is_sent_a_snapshot(new_quorum):
    cluster = new_quorum(config={"klamm.quorum.snapshot.entries": 4})
    wait_for_agreement(cluster.voters)
    laggard = others(cluster, quorum_leader(cluster.voters))[0]
    laggard.stop()
    topics = {f"t{n}" for n in range(30)}
    create(cluster, *topics)

    laggard.start().wait_for_log("for the snapshot of voter")
    wait_for_agreement(cluster.voters)

    for node in cluster.voters:
        node.kill()
    for node in others(cluster, laggard):
        shutil.rmtree(node.data_dir)
    shutil.rmtree(metadata_dir(laggard) / "raft")
    cluster[1].kill()
    assert topic_names(cluster.start()[1]) == topics


@pytest.mark.full
def test_everything_survives_killing_every_voter(new_quorum):
    cluster = new_quorum(config={"klamm.quorum.snapshot.entries": 4})
    topics = {f"t{n}" for n in range(10)}
    create(cluster, *topics)
    for node in cluster.nodes.values():
        node.kill()
    assert topic_names(cluster.start()[1]) == topics


@pytest.mark.full
def test_a_batch_larger_than_a_raft_segment_is_committed(new_quorum):
    cluster = new_quorum()
    padded = [{"name": "retention.ms", "value": "0" * 30000 + "1000"}]
    topics = [
        {"name": f"t{n}", "num_partitions": 1, "replication_factor": 1, "configs": padded}
        for n in range(100)
    ]
    with cluster.connect() as client:
        client.call("create_topics", 7, topics=topics)
    for node in cluster.voters:
        wait_until(lambda n=node: max(map(len, stored_batches(n).values())) > 3000000)
        node.restart(kill=True)
    create(cluster, "after")


def test_one_node_grows_into_three(new_cluster):
    """By listing all three in controller.quorum.voters, which needs a restart."""
    cluster = new_cluster(1, QUICK)
    cluster.create_topic("data")
    with cluster.connect() as client:
        client.produce("data", [b"old"])
        client.wait_for_group_coordinator("readers")
        assert client.commit_offset("readers", "data", 1) == Error.NONE
        epoch = describe_quorum(client).leader_epoch
    cluster[1].stop()

    cluster.add(2, "broker,controller")
    cluster.add(3, "broker,controller")
    cluster.start()

    with cluster.connect() as client:
        assert describe_quorum(client).leader_epoch > epoch
        counts = {topic.name: len(topic.partitions) for topic in client.metadata().topics}
        moves = [
            {
                "name": name,
                "partitions": [{"partition_index": i, "replicas": [1, 2, 3]} for i in range(count)],
            }
            for name, count in counts.items()
        ]
        assert client.call("alter_partition_reassignments", 0, topics=moves).error_code == 0

        def isr_sizes():
            return {len(p.isr_nodes) for t in client.metadata().topics for p in t.partitions}

        wait_until(lambda: isr_sizes() == {3}, "three replicas of everything")
    assert set(counts) == {"data", "__consumer_offsets"}

    cluster[1].kill()
    shutil.rmtree(cluster[1].data_dir)
    with cluster.leader("data").connect() as client:
        assert [record.value for record in client.read_all("data")] == [b"old"]
        wait_until(lambda: client.find_coordinator("readers") != 1)
        coordinator = cluster[client.find_coordinator("readers")]
    with coordinator.connect() as client:
        client.wait_for_group_coordinator("readers")
        assert client.committed_offset("readers", "data").committed_offset == 1


@pytest.mark.full
def test_three_voters_grow_into_five(new_quorum):
    cluster = new_quorum()
    founders = list(cluster.voters)
    added = [cluster.add(node_id, "controller") for node_id in (104, 105)]
    for node in [*founders, cluster[1]]:
        node.restart()
    for node in added:
        wait_for_vote(node.start())
    create(cluster, "settled")
    wait_for_agreement(cluster.voters)

    for node in founders[:2]:
        node.kill()
    create(cluster, "after")


def test_a_voter_whose_file_names_no_other_does_not_lead_alone(new_quorum):
    cluster = new_quorum()
    node = cluster[101]
    wait_until(lambda: b"CONTROLLER" in b"".join(stored_batches(node).values()), "registrations")
    cluster.stop()
    node.voters = [node]
    node.start(wait=False).wait_for_log("voter 10[23] is (out of reach|unknown)")
    assert node.metrics().value("klamm_quorum_leader_id") == -1

    assert voter_ids(quorum_leader([node, cluster[102].start()])) == [101, 102, 103]


def test_two_voters_start_no_quorum(new_quorum):
    assert_refuses(new_quorum(2, start=False)[101], "use one, or from three")


@pytest.mark.full
def test_a_voter_of_another_cluster_is_refused(new_quorum):
    cluster = new_quorum()
    stranger = cluster[103]
    stranger.stop()
    shutil.rmtree(stranger.data_dir)
    stranger.voters = [stranger]
    stranger.start().stop()
    before = stored_batches(stranger)

    stranger.voters = cluster.voters
    assert_refuses(stranger, f"is a member of cluster {cluster_id(cluster[101])}")
    assert stored_batches(stranger) == before


def test_controllers_register_themselves(new_quorum):
    cluster = new_quorum()
    expected = {(node.node_id, node.ports["CONTROLLER"]) for node in cluster.voters}
    with cluster[101].connect("CONTROLLER") as client:

        def listed():
            reply = client.call("describe_cluster", 1, endpoint_type=2)
            return {(node.broker_id, node.port) for node in reply.brokers}

        wait_until(lambda: listed() == expected, "every controller to be listed")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [("metadata", "no voter has the metadata log"), ("cluster", "and those of voter 2 to cluster")],
)
def test_voters_found_nothing_on_directories_that_do_not_fit(new_cluster, spoil, cause):
    cluster = new_cluster(3, QUICK, voters=3, start=False)
    for node in cluster.voters[: 2 if spoil == "cluster" else 1]:
        node.voters = [node]
        with node.start().connect() as client:
            client.create_topic("data")
        node.stop()
        node.voters = cluster.voters
    if spoil == "metadata":
        shutil.rmtree(metadata_dir(cluster[1]))

    for node in cluster.voters:
        node.start(wait=False)
    wait_until(lambda: any(cause in node.log for node in cluster.voters), "a refusal")
    for node in cluster.voters:
        node.signal(signal.SIGKILL)
        node.wait_exit()

    assert not any((metadata_dir(node) / "raft").exists() for node in cluster.voters)
    assert (cluster[1].data_dir / "data-0").is_dir()
