"""Voters that come back with less than they had, and second processes on a copy of a voter."""

import contextlib
import os
import shutil
import struct
import subprocess

import pytest

from support.errors import Error
from support.node import Klamm
from support.quorum import describe_quorum, metadata_dir, quorum_leader, wait_for_vote
from support.relay import Relay
from support.replicas import frozen
from support.util import wait_until
from support.voters import CONFIG, Writer

WITHOUT_SNAPSHOTS = CONFIG | {"klamm.quorum.snapshot.entries": 10_000}
RECOVERING = "has no vote until it has recovered"


class Quorum:
    """Voters without brokers, and the changes that they have acknowledged."""

    def __init__(self, cluster):
        self.voters = cluster.voters
        self.cluster = cluster
        self.writer = Writer("user", self.voters)
        self.wait_for_votes()

    def running(self):
        return [node for node in self.voters if node.is_running]

    def roles(self):
        """The leader, and then the other running voters."""
        leader = quorum_leader(self.running())
        return [leader, *(node for node in self.running() if node is not leader)]

    def wait_for_votes(self):
        for node in self.running():
            wait_for_vote(node)

    def write(self, count=5):
        def write_one():
            with quorum_leader(self.running()).connect("CONTROLLER") as client:
                return self.writer.write(client)

        for _ in range(count):
            wait_until(write_one, "a change to be committed")

    def describe(self):
        def answer():
            with quorum_leader(self.running()).connect("CONTROLLER") as client:
                state = describe_quorum(client)
            return state.error_code == Error.NONE and state

        return wait_until(answer, "the leader's description")

    def wait_until_level(self):
        def is_level():
            state = self.describe()
            ends = {voter.log_end_offset for voter in state.current_voters}
            return ends == {state.high_watermark}

        wait_until(is_level, "every voter to have a vote and the whole log")

    def assert_nothing_lost(self):
        with self.cluster.add(1).start().connect() as client:
            entries = client.call("describe_client_quotas", 1, components=[]).entries
        assert self.writer.acknowledged <= {entry.entity[0].entity_name for entry in entries}


@pytest.fixture
def new_quorum(new_cluster):
    def new(count=3, config=WITHOUT_SNAPSHOTS):
        config = config | {"offsets.topic.replication.factor": 1}
        return Quorum(new_cluster(0, config, controllers=count))

    return new


def back_up(node):
    """The node is frozen meanwhile, as a file system's snapshot would show it."""
    with frozen(node):
        subprocess.run(["cp", "-a", node.data_dir, node.directory / "backup"], check=True)


def restore_copy(node):
    shutil.rmtree(node.data_dir)
    subprocess.run(["cp", "-a", node.directory / "backup", node.data_dir], check=True)


def roll_back(node):
    """Like the rollback of a disk's snapshot, which leaves no trace on the node: the progress
    file is the same file as before, with its old contents."""
    progress, kept = metadata_dir(node) / "raft" / "progress", node.directory / "progress"
    progress.touch()
    progress.rename(kept)
    restore_copy(node)
    progress.touch()
    kept.write_bytes(progress.read_bytes())
    kept.replace(progress)


def newest_segment(node):
    segments = [*(metadata_dir(node) / "raft").glob("[0o]*")]
    return max(path for path in segments if b"user-" in path.read_bytes())


def change_a_byte(node):
    segment = newest_segment(node)
    data = segment.read_bytes()
    at = data.index(b"user-5")
    segment.write_bytes(data[:at] + b"!" + data[at + 1 :])


def cut_the_end(node):
    segment = newest_segment(node)
    os.truncate(segment, segment.read_bytes().index(b"user-5"))


def damage_the_first_entry(node):
    """That entry lists the voters."""
    segment = min((metadata_dir(node) / "raft").glob("0*"))
    data = bytearray(segment.read_bytes())
    data[-16] ^= 1
    segment.write_bytes(data)


def remove_a_segment(node):
    newest_segment(node).unlink()


def remembered_index(node, peer):
    """The committed index that the node's progress file holds for the peer."""
    peers = (metadata_dir(node) / "raft" / "progress").read_bytes()[40:-8]
    rows = struct.iter_unpack(">iiqq", peers)
    return max((index for _, node_id, _, index in rows if node_id == peer.node_id), default=0)


def last_index(progress):
    return struct.unpack_from(">q", progress.read_bytes(), 24)[0]


def last_index_in_backup(node):
    (progress,) = node.directory.glob("backup/*/raft/progress")
    return last_index(progress)


def has_vote(node):
    return node.metrics().value("klamm_quorum_has_vote")


def misdirect(node, voters, ports):
    """At its next start, the node looks for some of the voters at other ports."""
    node.config["controller.quorum.voters"] = ",".join(
        f"{voter.node_id}@{voter.host}:{ports.get(voter, voter.port)}" for voter in voters
    )


def assert_no_leader_is_elected(candidate, voter):
    """A recovering voter logs that it is waiting only after six election timeouts."""
    voter.wait_for_log("recovery is waiting to hear from|is the active controller")
    for node in (candidate, voter):
        assert node.metrics().value("klamm_quorum_leader_id") == -1
    assert has_vote(voter) == 0


@pytest.mark.parametrize(
    ("ending", "lose", "config"),
    [
        ("stop", restore_copy, WITHOUT_SNAPSHOTS),
        ("kill", restore_copy, CONFIG | {"klamm.quorum.snapshot.entries": 2}),
        ("kill", roll_back, WITHOUT_SNAPSHOTS),
        ("kill", change_a_byte, WITHOUT_SNAPSHOTS),
        ("stop", change_a_byte, WITHOUT_SNAPSHOTS),
        ("stop", cut_the_end, WITHOUT_SNAPSHOTS),
        ("kill", remove_a_segment, WITHOUT_SNAPSHOTS),
        ("kill", damage_the_first_entry, WITHOUT_SNAPSHOTS),
    ],
)
def test_a_voter_that_lost_entries_catches_up_unaided(new_quorum, ending, lose, config):
    quorum = new_quorum(config=config)
    quorum.write()
    _, victim, other = quorum.roles()
    back_up(victim)
    quorum.write()
    quorum.wait_until_level()
    getattr(victim, ending)()
    lose(victim)

    victim.start(wait=False)
    quorum.write()

    victim.wait_ready()
    quorum.wait_until_level()
    wait_for_vote(victim)
    assert RECOVERING in victim.log
    other.kill()
    quorum.write()
    quorum.assert_nothing_lost()


@pytest.mark.parametrize("lose", [restore_copy, change_a_byte, remove_a_segment])
def test_a_voter_that_lost_entries_does_not_elect_one_that_never_had_them(new_quorum, lose):
    """Every voter is killed, and the only one that still has the changes comes back last."""
    quorum = new_quorum()
    quorum.write()
    leader, victim, laggard = quorum.roles()
    back_up(victim)
    laggard.kill()
    quorum.write()
    leader.kill()
    victim.kill()
    lose(victim)

    laggard.start(wait=False)
    victim.start(wait=False)
    assert_no_leader_is_elected(laggard, victim)

    # A restart does not make it trust its files.
    victim.kill()
    victim.start(wait=False)
    assert_no_leader_is_elected(laggard, victim)

    leader.start(wait=False)
    quorum.write()
    quorum.wait_until_level()
    quorum.assert_nothing_lost()


def test_a_follower_remembers_through_a_restart_how_far_another_had_come(new_quorum):
    """The rolled-back voter's own files look sound, and the leader that knew better is down."""
    quorum = new_quorum()
    leader, victim, laggard = quorum.roles()
    back_up(victim)
    quorum.write()
    wait_until(
        lambda: remembered_index(laggard, victim) > last_index_in_backup(victim),
        "the follower to record the other's progress",
    )
    laggard.kill()
    quorum.write()
    leader.kill()
    victim.kill()
    roll_back(victim)

    laggard.start(wait=False)
    victim.start(wait=False)
    assert_no_leader_is_elected(laggard, victim)
    assert f"voter {laggard.node_id} knows of a term or entries" in victim.log

    leader.start(wait=False)
    quorum.write()
    quorum.assert_nothing_lost()


def test_one_of_five_voters_recovers_while_another_is_down(new_quorum):
    quorum = new_quorum(5)
    _, victim, absent, other, _ = quorum.roles()
    back_up(victim)
    quorum.write()
    absent.kill()
    victim.kill()
    restore_copy(victim)

    wait_for_vote(victim.start())

    other.kill()
    quorum.write()
    quorum.assert_nothing_lost()


def test_a_recovery_stops_waiting_for_an_uncommitted_entry_that_no_voter_has_any_more(new_quorum):
    """The leader reports a log with an uncommitted entry at its end, and then loses its disk."""
    quorum = new_quorum(config=WITHOUT_SNAPSHOTS | {"controller.quorum.election.timeout.ms": 500})
    quorum.write()
    quorum.wait_until_level()
    leader, victim, other = quorum.roles()

    def leaders_last_index():
        return last_index(metadata_dir(leader) / "raft" / "progress")

    committed_index = leaders_last_index()
    with leader.connect("CONTROLLER", timeout=0.2) as client:
        victim.kill()
        other.kill()
        with contextlib.suppress(OSError):
            quorum.writer.write(client)
    wait_until(lambda: leaders_last_index() > committed_index, "the leader to store the entry")
    shutil.copytree(victim.data_dir, victim.directory / "backup")
    restore_copy(victim)
    victim.start(wait=False)
    victim.wait_for_log(f"waiting to hear from these voters: {other.node_id}\n")
    leader.kill()
    other.start(wait=False)
    victim.wait_for_log(f"waiting for a leader that has entry {leaders_last_index()}")

    shutil.rmtree(leader.data_dir)
    leader.start(wait=False)

    quorum.write()
    quorum.wait_until_level()
    quorum.assert_nothing_lost()


def test_a_recovering_voter_is_described_as_an_observer(new_quorum):
    quorum = new_quorum()
    leader, victim, *others = quorum.roles()
    back_up(victim)
    quorum.write()
    victim.kill()
    restore_copy(victim)
    # With wrong addresses for the other followers, it accepts only the leader's report.
    misdirect(victim, quorum.voters, {node: victim.spare_port() for node in others})

    victim.start(wait=False)

    victim.wait_for_log("recovery is waiting to hear from")
    state = quorum.describe()
    (observer,) = state.observers
    (voter,) = (each for each in state.current_voters if each.replica_id == victim.node_id)
    assert observer.replica_id == victim.node_id
    assert 0 < observer.log_end_offset < state.high_watermark
    assert (voter.log_end_offset, voter.last_caught_up_timestamp) == (-1, -1)
    assert (has_vote(victim), has_vote(leader)) == (0, 1)

    victim.kill()
    del victim.config["controller.quorum.voters"]
    wait_for_vote(victim.start())
    wait_until(lambda: not quorum.describe().observers, "it to be described as a voter")


def test_a_quorum_that_is_moved_to_other_disks_starts_unaided(new_quorum):
    quorum = new_quorum()
    quorum.write()
    for node in quorum.voters:
        back_up(node)
        node.kill()
        restore_copy(node)

    quorum.cluster.start()

    quorum.write()
    quorum.wait_until_level()
    quorum.assert_nothing_lost()


def test_voters_that_have_all_lost_a_committed_entry_say_so_and_elect_nobody(new_quorum):
    quorum = new_quorum()
    quorum.write(10)
    quorum.wait_until_level()
    for node in quorum.voters:
        node.kill()
    for node in quorum.voters:
        change_a_byte(node)
        node.start(wait=False)

    for node in quorum.voters:
        node.wait_for_log("was committed, but the most complete log")
        assert has_vote(node) == 0

    for node in quorum.voters:
        node.kill()
        shutil.rmtree(metadata_dir(node) / "raft")
    quorum.cluster.start()
    quorum.assert_nothing_lost()


def test_a_majority_is_enough_after_every_voter_was_killed(new_quorum):
    quorum = new_quorum()
    quorum.write()
    _, *followers = quorum.roles()
    for node in quorum.voters:
        node.kill()

    for node in followers:
        node.start(wait=False)

    quorum.write()
    assert not any(RECOVERING in node.log for node in followers)
    quorum.assert_nothing_lost()


def registered_ports(node):
    with node.connect("CONTROLLER") as client:
        reply = client.call("describe_cluster", 1, endpoint_type=2)
    return {controller.broker_id: controller.port for controller in reply.brokers}


@pytest.mark.parametrize("role", [0, 1], ids=["leader", "follower"])
@pytest.mark.parametrize("names_itself", [False, True])
def test_a_second_process_on_a_copy_of_a_voter_is_refused(new_quorum, role, names_itself):
    """names_itself: the copy's controller.quorum.voters gives its own address for the voter."""
    quorum = new_quorum()
    original = quorum.roles()[role]
    expected = {node.node_id: node.port for node in quorum.voters}
    wait_until(lambda: registered_ports(original) == expected, "every controller to register")
    back_up(original)
    quorum.write()
    copy = Klamm(
        original.directory / "copy", original.config, node_id=original.node_id, roles="controller"
    )
    (original.directory / "backup").rename(copy.data_dir)
    copy.voters = [copy if node is original and names_itself else node for node in quorum.voters]

    try:
        copy.start(wait=False)
        assert copy.wait_exit() == 1
    finally:
        copy.close()

    assert f"another process is running as voter {original.node_id}" in copy.log
    quorum.write()
    quorum.wait_until_level()
    assert RECOVERING not in original.log
    assert registered_ports(quorum.roles()[0]) == expected
    next(node for node in quorum.voters if node is not original).kill()
    quorum.write()


def test_a_voter_whose_address_led_to_another_voter_is_not_taken_for_a_second_process(new_quorum):
    """As when a pod is given the IP address that another had, and a name is resolved too early.
    The moved voter starts on a copy, so it has to hear from both of the others."""
    quorum = new_quorum()
    leader, misled, moved = quorum.roles()
    with Relay((leader.host, leader.port)) as relay:
        back_up(moved)
        moved.kill()
        restore_copy(moved)
        misled.kill()
        misdirect(misled, quorum.voters, {moved: relay.port})
        wait_for_vote(misled.start())
        quorum.write()

        relay.target = (moved.host, moved.port)
        wait_for_vote(moved.start())

        assert "second process" not in misled.log
        quorum.write()


def test_bootstrap_goes_on_once_a_voters_address_no_longer_leads_to_another_voter(new_quorum):
    quorum = new_quorum()
    quorum.write()
    quorum.wait_until_level()
    founder, moved, other = quorum.voters
    for node in quorum.voters:
        node.kill()
        shutil.rmtree(metadata_dir(node) / "raft")
    with Relay((other.host, other.port)) as relay:
        misdirect(founder, quorum.voters, {moved: relay.port})
        other.start(wait=False)
        other.wait_for_log("is missing")
        founder.start(wait=False)
        founder.wait_for_log(f"node {other.node_id} answers at its address")

        relay.target = (moved.host, moved.port)
        moved.start(wait=False)

        quorum.write()
        quorum.assert_nothing_lost()


def test_only_the_process_at_a_voters_address_can_register_as_it(new_quorum):
    quorum = new_quorum()
    expected = {node.node_id: node.port for node in quorum.voters}
    leader = quorum.roles()[0]
    wait_until(lambda: registered_ports(leader) == expected, "every controller to register")
    listeners = [{"name": "CONTROLLER", "host": "127.0.0.1", "port": leader.spare_port()}]

    with leader.connect("CONTROLLER") as client:
        for node in quorum.voters:
            reply = client.call(
                "controller_registration",
                0,
                controller_id=node.node_id,
                incarnation_id=os.urandom(16),
                listeners=listeners,
            )
            assert reply.error_code == Error.INVALID_REGISTRATION
            assert f"Voter {node.node_id} is another process" in reply.error_message

    assert registered_ports(leader) == expected


def test_a_broker_notices_that_a_refounded_quorum_has_lost_what_it_saw(new_quorum):
    """The lost voters reach the epoch that would follow the survivor's in a new quorum, and the new
    log grows past the broker's offset before the broker asks again."""
    quorum = new_quorum()
    broker = quorum.cluster.add(1).start()
    leader, survivor, other = quorum.roles()
    quorum.wait_until_level()
    survivor_epoch = quorum.describe().leader_epoch
    survivor.kill()
    while quorum.describe().leader_epoch < survivor_epoch + 2:
        quorum.roles()[0].restart(kill=True)
    quorum.write()
    seen = quorum.describe()
    wait_until(
        lambda: broker.metrics().value("klamm_cluster_metadata_offset") >= seen.high_watermark - 1,
        "the broker to see the changes",
    )

    with frozen(broker):
        for node in (leader, other):
            node.kill()
            shutil.rmtree(node.data_dir)
        shutil.rmtree(metadata_dir(survivor) / "raft")
        for node in quorum.voters:
            node.start(wait=False)
        quorum.write(20)

    assert broker.wait_exit() != 0
    assert "the controller has lost metadata that it had committed" in broker.log
