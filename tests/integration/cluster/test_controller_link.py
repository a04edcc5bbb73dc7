"""Brokers under a controller that is another process."""

import contextlib
import shutil
import signal

import pytest

from support.errors import Error
from support.quorum import (
    assert_refuses,
    cluster_id,
    describe_quorum,
    files_under,
    metadata_dir,
    snapshots,
    topic_names,
)
from support.replicas import freeze
from support.util import unique, wait_until

PRUNED = {
    "metadata.log.max.record.bytes.between.snapshots": 600,
    "metadata.max.retention.bytes": 0,
}


@pytest.fixture(scope="module")
def cluster(module_lab):
    return module_lab.cluster(2, controllers=1)


def create(client, topic):
    wanted = {"name": topic, "num_partitions": 1, "replication_factor": 1}
    return client.call("create_topics", 7, topics=[wanted])


def broker_ids(node):
    with node.connect() as client:
        return {broker.node_id for broker in client.metadata().brokers}


def test_empty_brokers_take_the_controllers_cluster_id(cluster):
    assert cluster_id(cluster[1]) == cluster_id(cluster[2]) == cluster_id(cluster[101])
    with cluster.connect() as client:
        assert [observer.replica_id for observer in describe_quorum(client).observers] == [1, 2]


def test_a_client_reads_its_own_write_at_once(cluster):
    with cluster[2].connect() as client:
        for _ in range(30):
            topic = unique()
            assert create(client, topic).topics[0].error_code == Error.NONE
            assert client.describe_topic(topic).error_code == Error.NONE
            client.call("delete_topics", 5, topic_names=[topic], timeout_ms=60000)
            assert client.describe_topic(topic).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_producer_ids_are_distinct_across_blocks_and_brokers(cluster):
    ids = []
    for node in cluster.brokers:
        with node.connect() as client:
            for _ in range(1100):
                client.send("init_producer_id", 4, transactional_id=None)
            ids += [client.receive().producer_id for _ in range(1100)]
    assert min(ids) >= 0
    assert len(set(ids)) == len(ids)


def test_clients_that_ask_together_create_one_topic(cluster, topic):
    clients = [node.connect() for node in cluster.brokers for _ in range(5)]
    for client in clients:
        client.send("metadata", 12, topics=[{"name": topic}], allow_auto_topic_creation=True)
    for client in clients:
        client.receive()
        client.wait_for_topic(topic)
    assert len({client.describe_topic(topic).topic_id for client in clients}) == 1


def test_orders_for_the_same_topics_do_not_pile_up(new_cluster):
    cluster = new_cluster(1, controllers=1)
    cluster[101].kill()
    topics = [{"name": f"t{n}"} for n in range(1000)]
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            client = stack.enter_context(cluster[1].connect())
            client.send("metadata", 12, topics=topics, allow_auto_topic_creation=True)
        cluster[1].wait_for_log("10000 topic creations are already pending")


def test_topics_too_large_for_one_request_are_sent_in_several(new_cluster):
    """The replication factor then fails them, which spares the test 80,000 partitions."""
    cluster = new_cluster(1, controllers=1, start=False)
    cluster[101].config |= {"num.partitions": 4000, "default.replication.factor": 2}
    with cluster.start().connect() as client:
        topics = [{"name": f"t{n}"} for n in range(20)]
        client.call("metadata", 12, topics=topics, allow_auto_topic_creation=True)
    cluster[1].wait_for_log("cannot create the topic .*: INVALID_REPLICATION_FACTOR")
    assert "POLICY_VIOLATION" not in cluster[1].log


def test_a_late_broker_starts_from_a_snapshot(new_cluster):
    cluster = new_cluster(1, PRUNED, controllers=1)
    topics = {f"t{n}" for n in range(8)}
    for topic in topics:
        cluster.create_topic(topic)
    wait_until(lambda: snapshots(cluster[101]))

    late = cluster.add(2).start()

    assert topic_names(late) == topics
    assert late.metrics().value("klamm_cluster_snapshots_loaded_total") >= 1


def test_a_frozen_broker_is_fenced_and_catches_up_past_the_pruned_log(new_cluster):
    cluster = new_cluster(2, PRUNED | {"broker.session.timeout.ms": 1500}, controllers=1)
    loaded = cluster[2].metrics().total("klamm_cluster_snapshots_loaded_total")
    freeze(cluster[2])
    wait_until(lambda: broker_ids(cluster[1]) == {1}, "broker 2 to be fenced")
    topics = {f"t{n}" for n in range(20)}
    with cluster[1].connect() as client:
        for topic in topics:
            client.create_topic(topic)

    cluster[2].signal(signal.SIGCONT)

    wait_until(lambda: broker_ids(cluster[1]) == {1, 2}, "broker 2 to be unfenced")
    wait_until(lambda: topic_names(cluster[2]) == topics, "broker 2 to catch up")
    assert cluster[2].metrics().total("klamm_cluster_snapshots_loaded_total") > loaded


def test_a_broker_serves_without_its_controller_and_requests_wait_for_it(new_cluster, topic):
    cluster = new_cluster(1, controllers=1)
    cluster.create_topic(topic)
    cluster[101].kill()
    with cluster[1].connect() as admin, cluster[1].connect() as producer:
        wanted = {"name": "later", "num_partitions": 1, "replication_factor": 1}
        admin.send("create_topics", 7, topics=[wanted])
        assert producer.produce(topic, [b"meanwhile"]).error_code == Error.NONE
        assert not admin.is_readable()

        cluster[101].start()

        assert admin.receive().topics[0].error_code == Error.NONE
        assert [record.value for record in producer.read_all(topic)] == [b"meanwhile"]


@pytest.mark.full
def test_a_broker_waits_for_a_controller_and_can_be_stopped_meanwhile(new_cluster):
    cluster = new_cluster(1, controllers=1, start=False)
    cluster[1].start(wait=False).wait_for_log("waiting for an active controller")
    cluster[1].stop()
    assert not (cluster[1].data_dir / "meta.properties").exists()

    cluster[1].start(wait=False)
    cluster[101].start()
    assert broker_ids(cluster[1].wait_ready()) == {1}


def test_a_broker_of_another_cluster_is_refused_untouched(new_cluster, topic):
    cluster = new_cluster(1, controllers=1)
    cluster.create_topic(topic)
    cluster.stop()
    shutil.rmtree(cluster[101].data_dir)
    cluster[101].start()
    before = files_under(cluster[1].data_dir)

    assert_refuses(cluster[1], f"belong to cluster {cluster_id(cluster[1])}")
    assert files_under(cluster[1].data_dir) == before


def test_a_second_broker_with_the_same_id_gives_up(cluster, new_broker):
    config = {"initial.broker.registration.timeout.ms": 200}
    twin = new_broker(config, node_id=2, roles="broker", start=False)
    twin.voters = cluster.voters

    assert_refuses(twin, "another process with this node.id")
    assert broker_ids(cluster[2]) == {1, 2}


def test_an_unregistered_broker_says_so_and_stops(new_cluster):
    cluster = new_cluster(2, controllers=1)
    with cluster[1].connect() as client:
        assert client.call("unregister_broker", 0, broker_id=2).error_code == Error.NONE
    assert cluster[2].wait_exit() != 0
    assert "was unregistered" in cluster[2].log
    assert broker_ids(cluster[2].start()) == {1, 2}


def test_a_broker_finds_its_controller_through_bootstrap_servers(cluster, new_broker):
    node = new_broker(node_id=7, roles="broker", start=False)
    live = f"{cluster[101].host}:{cluster[101].ports['CONTROLLER']}"
    node.config = {
        "controller.quorum.voters": None,
        "controller.quorum.bootstrap.servers": f"{node.host}:{node.spare_port()},{live}",
    }
    assert 7 in broker_ids(node.start())


def test_a_broker_stops_if_its_controller_goes_back_in_time(new_cluster, tmp_path):
    cluster = new_cluster(1, controllers=1)
    controller = cluster[101]
    cluster.create_topic("kept")
    shutil.copytree(controller.data_dir, tmp_path / "backup")
    cluster.create_topic("lost")
    controller.kill()
    shutil.rmtree(controller.data_dir)
    (tmp_path / "backup").rename(controller.data_dir)

    controller.start()

    assert cluster[1].wait_exit() != 0
    assert "has lost metadata that it had committed" in cluster[1].log
    assert topic_names(cluster[1].start()) == {"kept"}


def test_a_broker_takes_no_snapshot_from_before_what_it_has_seen(new_cluster, tmp_path):
    cluster = new_cluster(1, controllers=1)
    controller = cluster[101]
    shutil.copytree(controller.data_dir, tmp_path / "backup")
    with cluster.connect() as client:
        client.create_topic("lost", partitions=30)
    freeze(cluster[1])
    controller.kill()
    shutil.rmtree(controller.data_dir)
    (tmp_path / "backup").rename(controller.data_dir)
    controller.config |= PRUNED | {"metadata.log.max.record.bytes.between.snapshots": 1}
    controller.start()
    first_segment = metadata_dir(controller) / f"{0:020}.log"
    wait_until(lambda: not first_segment.exists(), "the log to be pruned")

    cluster[1].signal(signal.SIGCONT)

    assert cluster[1].wait_exit() != 0
    assert "has lost metadata that it had committed" in cluster[1].log


def test_a_brokers_copy_of_the_log_does_not_make_it_a_controller(new_cluster, new_broker):
    cluster = new_cluster(1, controllers=1)
    cluster.stop()
    shutil.copytree(metadata_dir(cluster[101]), metadata_dir(cluster[1]))
    alone = new_broker({"log.dirs": cluster[1].data_dir}, start=False)
    assert_refuses(alone, "a broker's copy of the log of other controllers, such as node 101")
