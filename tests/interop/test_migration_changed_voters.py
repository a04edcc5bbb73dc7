"""Kafka takes back a quorum whose voters Klamm has changed."""

import pytest

from support.cli import Cli, klamm
from support.migration_steps import start_all_as
from support.quorum import add_controller, quorum_leader, topic_names, voter_ids, wait_for_vote
from support.util import wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]


def test_kafka_starts_with_the_current_voters_and_not_those_in_the_files(lab):
    cluster = lab.cluster(1, controllers=3, kind="swappable", start=False)
    for node in cluster.nodes.values():
        node.kind = "klamm"
    cluster.start().create_topic("before")
    added = add_controller(cluster, 104, cluster.voters)
    added.kind = "klamm"
    added.start()
    cli = Cli(cluster.bootstrap)
    wait_until(lambda: cli("quorum", "add", 104, status=None).returncode == 0, "a fourth voter")
    wait_for_vote(added)
    cli("quorum", "remove", 101)
    cluster.create_topic("after-the-change")

    # These two are a majority of the current voters, but not of those in the files.
    majority = [cluster[103], added]
    for node in (*cluster.voters, added):
        node.kill()
    for node in majority:
        klamm("migrate", "hand-back", node.config_path)
    start_all_as(majority, "kafka")
    voters = wait_until(lambda: voter_ids(quorum_leader(majority)), "a leader's voters")
    assert sorted(voters) == [102, 103, 104]
    cluster.create_topic("under-kafka")
    assert topic_names(cluster[1].restart()) == {"before", "after-the-change", "under-kafka"}
