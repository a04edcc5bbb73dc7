"""A cluster is upgraded from each earlier release, one node at a time, while its clients carry
on."""

import pytest

from support.migration import CONFIG, restore_preferred_leaders, traffic, wait_until_in_sync
from support.migration_steps import quota_users, set_quota
from support.paths import KLAMM_BINARY
from support.quorum import quorum_leader, wait_for_vote
from support.releases import RELEASES, release_binary
from support.util import wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

# Frequent snapshots, so that a voter that was down gets one from a node of the other version.
SNAPSHOTS = {"klamm.quorum.snapshot.entries": 16}
LAYOUTS = {"combined": {"voters": 3}, "separate": {"controllers": 3}}


class Upgrade:
    def __init__(self, cluster, wait_for_progress):
        self.cluster = cluster
        self.changes = set()
        self._wait_for_progress = wait_for_progress

    def change_metadata(self, count):
        with self.cluster.connect() as client:
            for _ in range(count):
                self.changes.add(wait_until(lambda: set_quota(client), "a metadata change"))

    def restart(self, node, binary, *, kill=False):
        node.kill() if kill else node.stop()
        self.change_metadata(40)
        node.binary = binary
        node.start()
        if node in self.cluster.voters:
            wait_for_vote(node)
        wait_until_in_sync(self.cluster)
        restore_preferred_leaders(self.cluster)
        self._wait_for_progress()

    def lose_the_active_controller(self):
        leader = quorum_leader(self.cluster.voters)
        self.restart(leader, leader.binary, kill=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("release", RELEASES, ids=lambda commit: commit[:7])
def test_every_node_is_upgraded_under_load(lab, release, layout):
    cluster = lab.cluster(3, CONFIG | SNAPSHOTS, start=False, **LAYOUTS[layout])
    for node in cluster.nodes.values():
        node.binary = release_binary(release)
    with traffic(cluster.start()) as wait_for_progress:
        upgrade = Upgrade(cluster, wait_for_progress)
        for node in cluster.stopping_order():  # Brokers before controllers.
            upgrade.restart(node, KLAMM_BINARY)
            if node in cluster.voters:
                upgrade.lose_the_active_controller()
            cluster.create_topic(f"after-{node.node_id}")
    for node in cluster.brokers:
        wait_until(lambda n=node: upgrade.changes <= quota_users(n), "every committed change")
