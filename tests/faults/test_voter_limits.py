"""A quorum with much metadata, a short metadata log, or slow syncs."""

import math
import shutil
import time

import pytest

from support.disk import SlowIO
from support.errors import Error
from support.quorum import metadata_dir, quorum_leader, snapshots, wait_for_vote
from support.replicas import freeze
from support.resource_usage import status_bytes
from support.util import wait_until
from support.voters import CONFIG, wait_for_progress, writing

MIB = 1 << 20
NAME_BYTES = 30000
NO_BROKERS = {"offsets.topic.replication.factor": None}


def high_watermark(node):
    return node.metrics().value("klamm_quorum_high_watermark")


def add_metadata(voters, prefix, size):
    """Sets quotas for users with long names, through whichever voter leads."""
    ops = [{"key": "producer_byte_rate", "value": 1000.0}]

    def is_stored(quotas):
        with quorum_leader(voters).connect("CONTROLLER") as client:
            results = client.call("alter_client_quotas", 1, entries=quotas).entries
        return {result.error_code for result in results} == {Error.NONE}

    count = math.ceil(size / NAME_BYTES)
    for start in range(0, count, 100):
        names = (f"{prefix}-{n}".ljust(NAME_BYTES, "x") for n in range(count)[start : start + 100])
        quotas = [
            {"entity": [{"entity_type": "user", "entity_name": n}], "ops": ops} for n in names
        ]
        wait_until(lambda quotas=quotas: is_stored(quotas), "the quotas to be stored")


@pytest.mark.full
def test_an_emptied_voter_rejoins_with_more_metadata_than_a_request(new_cluster, record_property):
    config = {
        "controller.quorum.election.timeout.ms": 3000,
        "controller.quorum.request.timeout.ms": 20000,
        "klamm.max.metadata.bytes": 400 * MIB,
        "klamm.quorum.snapshot.entries": 4,
        "metadata.log.max.record.bytes.between.snapshots": 111 * MIB,
    }
    cluster = new_cluster(0, NO_BROKERS | config, controllers=3, start=False)
    first, second, emptied = cluster.voters
    first.voters = [first]  # Alone, it stores the metadata faster.
    add_metadata([first.start()], "user", 112 * MIB)
    wait_until(lambda: any(path.stat().st_size > 110 * MIB for path in snapshots(first)))
    first.stop()
    first.voters = cluster.voters
    cluster.start()
    for number in range(10):
        add_metadata(cluster.voters, f"compacted-{number}", 1)
    emptied.kill()
    shutil.rmtree(emptied.data_dir)

    emptied.env["ASAN_OPTIONS"] = "quarantine_size_mb=1"  # Freed memory must not count.
    wait_for_vote(emptied.start())

    assert "taking another voter's snapshot" in emptied.log
    assert sum(path.stat().st_size for path in (metadata_dir(emptied) / "raft").glob("snap*")) < MIB
    # The image holds the metadata once, and nothing else may hold a second copy.
    record_property("peak_mib", status_bytes(emptied, "VmHWM") // MIB)
    assert status_bytes(emptied, "VmHWM") < 2 * 112 * MIB
    first.kill()
    add_metadata([second, emptied], "later", 1)


def test_a_voter_fetches_what_its_metadata_log_has_lost(new_cluster):
    """libraft's snapshot holds no metadata, and its entries no longer reach back that far."""
    config = CONFIG | {"metadata.log.max.record.bytes.between.snapshots": None}
    cluster = new_cluster(0, NO_BROKERS | config, controllers=3)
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
    cluster = new_cluster(0, NO_BROKERS, controllers=3, start=False)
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
