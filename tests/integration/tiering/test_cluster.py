"""Tiered topics on several brokers."""

from support.acls import AUTHORIZER, CLUSTER, Acl, Operation, Type, create_acls
from support.configs import Resource, entries
from support.disk import SlowIO
from support.load import Load
from support.logins import jaas
from support.relay import Relay
from support.replicas import move_leader
from support.storage import delete_records, fill, numbers
from support.tiering import (
    METADATA_TOPIC,
    TIERED,
    stored_files,
    stored_starts,
    wait_until_remote,
    wait_until_tidy,
)
from support.util import wait_until


def metadata_leaders(cluster):
    return lambda partition: cluster.leader(METADATA_TOPIC, partition)


def test_clients_lose_nothing_while_leaders_are_killed(new_tiered_cluster, store, topic):
    config = {"offsets.topic.num.partitions": 1, "broker.session.timeout.ms": 2000}
    cluster = new_tiered_cluster(3, config, controllers=1)
    cluster.create_topic(topic, 1, 3, TIERED | {"min.insync.replicas": 2})
    with Load(cluster, topic, pause=0.02) as load:
        for _ in range(2):
            leader = cluster.leader(topic)
            count = len(stored_starts(store, topic))
            wait_until(lambda count=count: len(stored_starts(store, topic)) > count, "a copy")
            leader.kill()
            load.wait_for_progress()
            cluster.start()
            wait_until(lambda: len(cluster.partition(topic).isr_nodes) == 3, "the ISR")
        wait_until(lambda: cluster.leader(topic).connect().fetch(topic).records, "a remote read")
    for node in cluster.brokers:
        wait_until_remote(node, topic)
    assert wait_until_tidy(store, topic, metadata_leaders(cluster)) >= 2
    with cluster.connect() as client:
        assert entries(client, Resource.TOPIC, METADATA_TOPIC)["min.insync.replicas"].value == "2"
    assert len(cluster.partition(METADATA_TOPIC).replica_nodes) == 3


def test_a_replaced_leader_cleans_up_the_upload_that_it_finishes_late(
    new_tiered_cluster, store, topic
):
    cluster = new_tiered_cluster(2, start=False)
    slow = SlowIO(cluster[1])
    cluster.start()
    cluster.create_topic(topic, config=TIERED, assignment=[[1, 2]])
    with slow.hold("create", store) as rule:
        fill(cluster[1].connect(), topic, 30)
        rule.wait_for_callers()
        move_leader(cluster[1], topic, [2, 1])
        wait_until_remote(cluster[2], topic)
        count = wait_until_tidy(store, topic, metadata_leaders(cluster))
    wait_until_remote(cluster[1], topic)
    move_leader(cluster[1], topic, [1, 2])
    fill(cluster.leader(topic).connect(), topic, 30, first=30)
    wait_until(lambda: wait_until_remote(cluster[1], topic) > 30, "the first leader to copy again")
    assert wait_until_tidy(store, topic, metadata_leaders(cluster)) > count
    assert numbers(cluster[1].connect(), topic) == list(range(60))


def test_a_topic_is_deleted_while_its_only_replica_is_down(new_tiered_cluster, store, topic):
    cluster = new_tiered_cluster(3)
    other = f"{topic}.kept"
    for name in (topic, other):
        cluster.create_topic(name, config=TIERED, assignment=[[3]])
        fill(cluster[3].connect(), name, 30)
        wait_until_remote(cluster[3], name)
    kept = stored_files(store, other)
    cluster[3].stop()
    cluster[1].connect().delete_topic(topic)
    wait_until(lambda: not stored_files(store, topic), "the objects to be deleted")
    assert wait_until_tidy(store, topic, metadata_leaders(cluster)) == 0
    assert stored_files(store, other) == kept


def test_a_topic_that_is_only_missing_from_old_metadata_is_kept(new_tiered_cluster, store, topic):
    """Broker 1 leads __remote_log_metadata, and sees segments of a topic that it does not know."""
    cluster = new_tiered_cluster(
        2, {"broker.session.timeout.ms": 600000}, controllers=1, start=False
    )
    sweeper, leader, controller = cluster[1], cluster[2], cluster[101]
    del controller.config["klamm.tiered.url"]  # Only brokers need it.

    def indexed_count():
        return sweeper.metrics().value("klamm_tiered_index_segments")

    with Relay((controller.host, controller.ports["CONTROLLER"])) as relay:
        sweeper.config["controller.quorum.voters"] = f"101@{controller.host}:{relay.port}"
        cluster.start().create_topic(METADATA_TOPIC, assignment=[[1]])
        with relay.cut():
            client = leader.connect()
            client.create_topic(topic, config=TIERED, assignment=[[2]])
            fill(client, topic, 30)
            wait_until_remote(leader, topic)
            wait_until(lambda: indexed_count() == 2, "broker 1 to find the segments")
        wait_until(lambda: indexed_count() == 0, "broker 1 to forget them")
        assert wait_until_tidy(store, topic, lambda _: sweeper) == 2
        assert numbers(client, topic) == list(range(30))
        cluster.stop()


def test_the_list_of_segments_may_expire_from_its_start(new_tiered_cluster, topic):
    cluster = new_tiered_cluster(1, {"rlmm.config.remote.log.metadata.topic.num.partitions": 1})
    node, earlier = cluster[1], f"{topic}.earlier"
    client = node.connect()
    client.create_topic(earlier, config=TIERED)
    fill(client, earlier, 15)
    wait_until_remote(node, earlier)
    delete_records(client, METADATA_TOPIC, 2)

    client.create_topic(topic, config=TIERED)
    fill(client, topic, 15)
    wait_until_remote(node, topic)
    assert numbers(client, topic) == numbers(client, earlier) == list(range(15))


def test_brokers_need_only_cluster_action_over_a_secured_listener(new_tiered_cluster, topic):
    protocols = "OPEN:PLAINTEXT,PEERS:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
    config = AUTHORIZER | {
        "listener.security.protocol.map": protocols,
        "inter.broker.listener.name": "PEERS",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.jaas.config": jaas("PLAIN", username="node", password="secret", user_node="secret"),
        "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
    }
    listeners = {"OPEN": "PLAINTEXT", "PEERS": "SASL_PLAINTEXT"}
    cluster = new_tiered_cluster(2, config, listeners=listeners)
    create_acls(
        cluster.connect(), Acl("User:node", Operation.CLUSTER_ACTION, Type.CLUSTER, CLUSTER)
    )
    # One of the two leaders is not the leader of the metadata topic's only partition.
    cluster.create_topic(topic, config=TIERED, assignment=[[1], [2]])
    for partition, node in enumerate(cluster.brokers):
        client = node.connect()
        fill(client, topic, 30, partition)
        wait_until_remote(node, topic, partition)
        assert numbers(client, topic, partition) == list(range(30))
