"""A quorum with much metadata, a short metadata log, or slow syncs."""

import shutil
import time

import pytest

from support.disk import SlowIO
from support.errors import Error
from support.quorum import metadata_dir, quorum_leader, snapshots, wait_for_vote
from support.replicas import freeze
from support.resource_usage import is_sanitized, status_bytes
from support.util import wait_until
from support.voters import CONFIG, wait_for_progress, writing

MIB = 1 << 20


def high_watermark(node):
    return node.metrics().value("klamm_quorum_high_watermark")


def add_metadata(leader, prefix, size):
    """Sets quotas for users with long names."""
    ops = [{"key": "producer_byte_rate", "value": 1000.0}]
    with leader.connect("CONTROLLER") as client:
        for request in range(size // (100 * 30000) + 1):
            names = (f"{prefix}-{request}-{n}".ljust(30000, "x") for n in range(100))
            quotas = [
                {"entity": [{"entity_type": "user", "entity_name": n}], "ops": ops} for n in names
            ]
            results = client.call("alter_client_quotas", 1, entries=quotas).entries
            assert {result.error_code for result in results} == {Error.NONE}


@pytest.mark.full
def test_voters_catch_up_with_more_metadata_than_fits_in_a_request(new_cluster):
    config = {
        "controller.quorum.election.timeout.ms": 3000,
        "klamm.max.metadata.bytes": 400 * MIB,
        "klamm.quorum.snapshot.entries": 4,
    }
    cluster = new_cluster(0, config, controllers=3)
    leader = quorum_leader(cluster.voters)
    emptied, laggard = (node for node in cluster.voters if node is not leader)
    wait_for_vote(laggard)
    laggard.stop()
    add_metadata(leader, "user", 140 * MIB)
    wait_until(lambda: snapshots(leader)[-1].stat().st_size > 110 * MIB, "a large snapshot")

    def catches_up(node):
        wait_for_vote(node.start())
        wait_until(lambda: high_watermark(node) == high_watermark(leader))
        assert "taking another voter's snapshot" in node.log
        assert (
            sum(path.stat().st_size for path in (metadata_dir(node) / "raft").glob("snap*")) < MIB
        )
        if not is_sanitized():
            # The image holds the metadata once, and nothing else may hold a second copy.
            assert status_bytes(node, "VmHWM") < 220 * MIB

    catches_up(laggard)
    emptied.kill()
    shutil.rmtree(emptied.data_dir)
    catches_up(emptied)

    leader.kill()
    add_metadata(quorum_leader([emptied, laggard]), "later", 0)


def test_a_voter_fetches_what_its_metadata_log_has_lost(new_cluster):
    """libraft's snapshot holds no metadata, and its entries no longer reach back that far."""
    config = CONFIG | {"metadata.log.max.record.bytes.between.snapshots": None}
    cluster = new_cluster(0, config, controllers=3)
    victim, other, _ = cluster.voters
    with writing(cluster.voters) as acknowledged:
        wait_for_progress(acknowledged, 150)
        wait_until(lambda: any((metadata_dir(victim) / "raft").glob("snapshot-*.meta")))
        victim.kill()
        (segment,) = metadata_dir(victim).glob("*.log")
        segment.write_bytes(segment.read_bytes()[:1000])

        victim.start().wait_for_log("has lost the records")
        wait_for_vote(victim)
        other.kill()
        wait_for_progress(acknowledged, 20)
    leader = quorum_leader([victim, cluster[103]])
    wait_until(lambda: high_watermark(victim) == high_watermark(leader))


@pytest.mark.parametrize("fault", ["kill", pytest.param("freeze", marks=pytest.mark.full)])
def test_an_election_ends_although_every_sync_is_slow(new_cluster, fault, record_property):
    """Four syncs of 400 ms take longer than any election timeout that the default allows."""
    cluster = new_cluster(0, controllers=3, start=False)
    disks = [SlowIO(node) for node in cluster.voters]
    leader = quorum_leader(cluster.start().voters)
    followers = [node for node in cluster.voters if node is not leader]
    for node in followers:
        wait_for_vote(node)
    rules = [disk.delay("sync", "*", 400) for disk in disks]

    began = time.monotonic()
    leader.kill() if fault == "kill" else freeze(leader)
    quorum_leader(followers)

    record_property("election_seconds", time.monotonic() - began)
    assert sum(rule.hits for rule in rules) >= 4
    for node in cluster.voters:
        if node.is_running:
            node.kill()
