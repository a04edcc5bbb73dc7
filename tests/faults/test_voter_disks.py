"""Power cuts and disk errors under libraft. KLAMM_SEED repeats the choices, and KLAMM_ROUNDS sets
how many cuts the long run makes."""

import errno
import os
import re
import signal

import pytest

from support.disk import FaultyDisk, seeded_random
from support.quorum import metadata_dir, quorum_leader, wait_for_vote
from support.replicas import freeze
from support.util import wait_until
from support.voters import CONFIG, assert_nothing_lost, wait_for_progress, writing

ROUNDS = int(os.environ.get("KLAMM_ROUNDS", "30"))


@pytest.fixture
def cluster(new_cluster):
    cluster = new_cluster(1, CONFIG, controllers=3, start=False)
    cluster.disks = {node: FaultyDisk(node) for node in cluster.voters}
    return cluster.start()


def cut_recovery_short(disk, rng):
    """At the latest, where libraft has tidied its files and is about to make new ones."""
    disk.kill_before("*", "*/raft*", one_in=30)
    disk.kill_before("create", "*/raft/open-*")
    disk.node.start(wait=False)
    disk.wait_for_death()
    disk.cut_power(rng)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("rounds", [3, pytest.param(ROUNDS, marks=pytest.mark.full)])
def test_power_cuts_on_any_number_of_voters_lose_nothing(cluster, rounds):
    rng = seeded_random()
    with writing(cluster.voters) as acknowledged:
        for round_number in range(rounds):
            wait_for_progress(acknowledged, rng.choice([1, 10, 40]))
            count = 3 - round_number % 3
            first, *others = rng.sample(list(cluster.disks.values()), count)
            first.kill_before(one_in=rng.choice([3, 30]))
            first.wait_for_death()
            for disk in others:
                disk.kill()
            for disk in (first, *others):
                disk.cut_power(rng)
            if count == 1:
                # Far enough, at times, for the voter to need a snapshot.
                wait_for_progress(acknowledged, rng.choice([1, 60]))
            for disk in (first, *others):
                if rng.random() < 0.3:
                    cut_recovery_short(disk, rng)
                disk.node.start(wait=False)
            for node in cluster.voters:
                node.wait_ready()
        wait_for_progress(acknowledged, 1)
    print(f"{len(acknowledged())} changes were acknowledged")
    assert_nothing_lost(cluster, acknowledged)
    # A voter that had to recover would have needed more than a majority.
    assert not any("until it has recovered" in node.log_path.read_text() for node in cluster.voters)


@pytest.mark.parametrize(
    ("step", "files", "part"),
    [
        ("write", "open-*", "log"),
        ("sync", "metadata?", "term"),
        ("create", "snapshot-*", "snapshot"),
    ],
)
def test_a_voter_stops_when_its_disk_fails_and_the_others_go_on(cluster, step, files, part):
    with writing(cluster.voters) as acknowledged:
        wait_for_progress(acknowledged, 5)
        leader = quorum_leader(cluster.voters)
        victim = next(node for node in cluster.voters if node is not leader)
        cluster.disks[victim].fail(step, f"*/raft/{files}", errno.EIO)
        leader.kill()
        leader.start(wait=False)
        assert victim.wait_exit() == 1
        assert f"libraft cannot store its {part}" in victim.log
        wait_for_progress(acknowledged, 5)

        cluster.disks[victim].clear_rules()
        cluster.disks[victim].cut_power()
        victim.start()
        wait_for_progress(acknowledged, 5)
    assert_nothing_lost(cluster, acknowledged)


@pytest.mark.full
def test_a_voter_that_has_failed_exits_though_its_disk_holds_up_the_stop(cluster):
    with writing(cluster.voters) as acknowledged:
        wait_for_progress(acknowledged, 5)
        leader = quorum_leader(cluster.voters)
        victim = next(node for node in cluster.voters if node is not leader)
        cluster.disks[victim].hold("sync", "*.log")
        cluster.disks[victim].fail("sync", "*/raft/metadata?", errno.EIO)
        leader.kill()
        assert victim.wait_exit() == 1
    assert "libraft cannot store its term" in victim.log
    assert "gave up stopping" in victim.log


def users_in_log(node):
    data = b"".join(path.read_bytes() for path in metadata_dir(node).glob("raft/open-*"))
    return set(re.findall(rb"writer\d-\d+", data))


def has_more_entries(leader, others):
    return users_in_log(leader).difference(*map(users_in_log, others))


@pytest.mark.full
def test_a_voter_that_dies_while_dropping_uncommitted_entries_starts_again(new_cluster):
    config = CONFIG | {"klamm.quorum.snapshot.entries": 10_000}
    cluster = new_cluster(1, config, controllers=3, start=False)
    disks = {node: FaultyDisk(node) for node in cluster.voters}
    for node in cluster.start().voters:
        node.restart()  # Each start begins a segment.
    with writing(cluster.voters) as acknowledged:
        wait_for_progress(acknowledged, 5)
        leader = quorum_leader(cluster.voters)
        others = [node for node in cluster.voters if node is not leader]
        for node in others:
            disks[node].hold("write", "*/raft/open-*")
        disks[leader].kill_before("remove", "*/raft/0*")
        wait_until(lambda: has_more_entries(leader, others), "entries that only the leader has")
        freeze(leader)
        for node in others:
            disks[node].kill()
            disks[node].clear_rules()
            node.start(wait=False)
        wait_for_progress(acknowledged, 5)
        leader.signal(signal.SIGCONT)
        disks[leader].wait_for_death()

        for _ in range(2):
            leader.start()
            wait_for_progress(acknowledged, 5)
            others[0].kill()
            wait_for_progress(acknowledged, 5)
            others[0].start()
            leader.stop()
        leader.start()
    assert_nothing_lost(cluster, acknowledged)


def test_damage_in_a_voters_newest_entries_is_named_kept_and_fetched_again(new_cluster):
    cluster = new_cluster(1, CONFIG | {"klamm.quorum.snapshot.entries": 10_000}, controllers=3)
    with writing(cluster.voters) as acknowledged:
        wait_for_progress(acknowledged, 20)
        leader = quorum_leader(cluster.voters)
        victim = next(node for node in cluster.voters if node is not leader)
        wait_until(lambda: len(users_in_log(victim)) > 10, "the voter to store them")
        victim.kill()
        wait_for_progress(acknowledged, 5)
        segment = metadata_dir(victim) / "raft" / "open-1"
        data = segment.read_bytes()
        first, *_, last_but_one, _ = re.finditer(rb"writer\d-\d+", data)
        segment.write_bytes(data[: first.start()] + b"!" + data[first.start() + 1 :])

        victim.start().wait_for_log(r"open-1 is torn or damaged at position \d+")
        (kept,) = segment.parent.glob("*.damaged")
        assert last_but_one.group() in kept.read_bytes()
        wait_for_vote(victim.wait_ready())
        leader.kill()  # The next majority needs this voter.
        wait_for_progress(acknowledged, 5)
        leader.start()
    assert_nothing_lost(cluster, acknowledged)
