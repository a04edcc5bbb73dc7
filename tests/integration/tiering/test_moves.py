"""The balancer moves a tiered partition."""

from support import balancer
from support.cli import Cli
from support.storage import files, fill, numbers, reconnect
from support.tiering import TIERED, stored_files, wait_until_remote
from support.util import wait_until


def test_a_decommission_copies_only_the_local_records(new_tiered_cluster, store, topic):
    cluster = new_tiered_cluster(2, {"min.insync.replicas": 1})
    new, old = cluster[1], cluster[2]
    cluster.create_topic("__remote_log_metadata", assignment=[[2]])
    cluster.create_topic(topic, config=TIERED, assignment=[[2]])
    fill(old.connect(), topic, 50)
    local_start = wait_until_remote(old, topic)
    stored = stored_files(store, topic)

    Cli(new.bootstrap)("cluster", "decommission", 2, "--execute", "--wait")
    wait_until(lambda: balancer.replicas(new, topic) == [[1]], "the move")
    old.stop()
    assert int(files(new, topic)[0].stem) == local_start
    client = reconnect(new, topic)
    fill(client, topic, 30, first=50)
    assert wait_until_remote(new, topic) > local_start
    wait_until(lambda: client.fetch(topic).records, "the remote records")
    assert numbers(client, topic) == list(range(80))
    assert set(stored) < set(stored_files(store, topic))
