"""Voters of this release and of each earlier one catch each other up, and change only once all are
upgraded."""

import shutil

import pytest

from support.cli import FAILED, Cli
from support.paths import KLAMM_BINARY
from support.quorum import metadata_dir, quorum_leader, voter_ids
from support.releases import RELEASES, release_binary
from support.util import wait_until
from support.voters import CONFIG, assert_has_changes, wait_for_progress, writing


@pytest.mark.full
@pytest.mark.parametrize("release", RELEASES, ids=lambda commit: commit[:7])
def test_snapshots_pass_between_releases(new_cluster, release):
    cluster = new_cluster(1, CONFIG, controllers=3, start=False)
    first, second, old = cluster.voters
    for node in cluster.voters:
        node.binary = release_binary(release)
    cli = Cli(cluster.start().bootstrap)

    def restart_far_behind(node, *, empty=False):
        """The other two go on for longer than libraft keeps its entries."""
        node.stop()
        if empty:
            shutil.rmtree(node.data_dir)
        wait_for_progress(acknowledged, 100)
        target = quorum_leader(cluster.voters).metrics().value("klamm_quorum_high_watermark")
        node.start()
        wait_until(lambda: node.metrics().total("klamm_quorum_has_vote") == 1, f"{node} to vote")
        wait_until(lambda: node.metrics().total("klamm_quorum_high_watermark") >= target)

    with writing(cluster.voters) as acknowledged:
        wait_until(lambda: any((metadata_dir(first) / "raft").glob("snapshot-*.meta")))
        first.binary = KLAMM_BINARY
        restart_far_behind(first)  # On its old files, from an earlier release's leader.
        second.binary = KLAMM_BINARY
        restart_far_behind(second, empty=True)
        restart_far_behind(old)  # From this release's leader.
        restart_far_behind(old, empty=True)
        if quorum_leader(cluster.voters) is old:
            restart_far_behind(old)
        assert "earlier release" in cli.error(FAILED, "quorum", "remove", first.node_id)

        old.binary = KLAMM_BINARY
        restart_far_behind(old)
        cli("quorum", "remove", first.node_id)
        first.kill()
        wait_for_progress(acknowledged, 20)

    assert voter_ids(cluster[1]) == [102, 103]
    assert_has_changes(cluster[1].restart(), acknowledged)
