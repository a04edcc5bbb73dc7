"""A Kafka cluster becomes a Klamm cluster, and goes back, while its clients carry on."""

import contextlib

import pytest

from support.admin import PREFERRED, elect
from support.load import Load, assert_replicas_identical
from support.logins import AUTHORIZER, Login, jaas
from support.migration import TransactionLoad, kafka_cluster, wait_until_in_sync
from support.pki import new_authority
from support.quorum import cluster_id, quorum_leader
from support.util import wait_until

pytestmark = pytest.mark.timeout(1200)

OLDER_KAFKA = "4.1.1"
PARTITIONS = 3
TOPICS = ("classic", "consumer", "transactions")
CONFIG = {
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": PARTITIONS,
    "transaction.state.log.num.partitions": PARTITIONS,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
}

# Each is a broker to swap, and whether to kill it.
THERE_AND_BACK = [(1, False), (2, True), (3, False), (1, True), (2, False), (3, False)]
THERE_AND_ONE_BACK = [(1, False), (2, False), (3, False), (1, False)]


@contextlib.contextmanager
def traffic(cluster, client_config=None):
    """Gives a function that waits for every client to get further."""
    # A Kafka broker that has just become leader may reject one batch and find the next out of
    # sequence. librdkafka then bumps its epoch and resends what is in flight, which no broker can
    # recognise as a retry. That cannot happen with one request in flight.
    config = {"max.in.flight": 1, **(client_config or {})}
    for topic in TOPICS:
        cluster.create_topic(topic, PARTITIONS)
    with (
        TransactionLoad(cluster, "transactions", config) as transactions,
        Load(cluster, "classic", config | {"group.protocol": "classic"}, pause=0.05) as classic,
        Load(cluster, "consumer", config | {"group.protocol": "consumer"}, pause=0.05) as consumer,
    ):

        def wait_for_progress():
            for load in (transactions, classic, consumer):
                load.wait_for_progress()

        wait_for_progress()
        yield wait_for_progress
        wait_for_progress()
    for topic in TOPICS:
        assert_replicas_identical(cluster, topic)


def restore_preferred_leaders(cluster):
    """So that each broker leads and coordinates, and is not merely a follower."""

    def is_balanced():
        with cluster.connect() as client:
            topics = client.metadata().topics
        displaced = [
            (topic.name, partition.partition_index)
            for topic in topics
            for partition in topic.partitions
            if partition.leader_id != partition.replica_nodes[0]
        ]
        for topic, index in displaced:
            elect(cluster, topic, PREFERRED, index)
        return not displaced

    wait_until(is_balanced, "the preferred leaders")


def swap_brokers(cluster, steps, wait_for_progress):
    for node_id, kill in steps:
        cluster[node_id].swap(kill=kill)
        wait_until_in_sync(cluster)
        restore_preferred_leaders(cluster)
        wait_for_progress()


def migrate(cluster, steps, client_config=None):
    with traffic(cluster, client_config) as wait_for_progress:
        swap_brokers(cluster, steps, wait_for_progress)


def test_every_broker_is_replaced_and_one_put_back(lab):
    migrate(kafka_cluster(lab, 3, CONFIG), THERE_AND_ONE_BACK)


@pytest.mark.full
@pytest.mark.parametrize("env", [{}, {"KAFKA_VERSION": OLDER_KAFKA}], ids=["newest", "older"])
def test_every_broker_is_replaced_and_put_back(lab, env):
    migrate(kafka_cluster(lab, 3, CONFIG, dynamic=bool(env), env=env), THERE_AND_BACK)


@pytest.mark.full
def test_the_same_over_sasl_ssl(lab, tmp_path):
    """Only the test's own probes come in through OPEN."""
    authority = new_authority(tmp_path)
    login = jaas("PLAIN", username="node", password="secret", user_node="secret")
    security = {
        "listener.security.protocol.map": "OPEN:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:SASL_SSL",
        "inter.broker.listener.name": "SECURE",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": login,
        "listener.name.controller.plain.sasl.jaas.config": login,
        "super.users": "User:node;User:ANONYMOUS",
    }
    config = CONFIG | AUTHORIZER | security | authority.issue("CN=node").broker_config()
    cluster = kafka_cluster(lab, 3, config, listeners={"OPEN": "PLAINTEXT", "SECURE": "SASL_SSL"})
    address = ",".join(f"{node.host}:{node.ports['SECURE']}" for node in cluster.brokers)
    client = Login(address, authority, mechanism="PLAIN", user="node", secret="secret")
    migrate(cluster, THERE_AND_BACK, client.librdkafka_config())


@pytest.mark.full
def test_the_last_jvm_leaves_while_brokers_serve(lab):
    """The procedure of docs/guides/migrate-from-kafka.md."""
    cluster = kafka_cluster(lab, 3, CONFIG, controllers=3)
    with traffic(cluster) as wait_for_progress:
        swap_brokers(cluster, THERE_AND_BACK[:3], wait_for_progress)
        leader = quorum_leader(cluster.voters)
        for voter in sorted(cluster.voters, key=lambda voter: voter is leader):
            voter.stop()
        wait_for_progress()

        for voter in cluster.voters:
            voter.swap(wait=False)
        for voter in cluster.voters:
            voter.wait_ready()
        assert not any(node.is_kafka for node in cluster.nodes.values())
        assert cluster_id(quorum_leader(cluster.voters)) == cluster[1].cluster_id
        cluster.create_topic("afterwards")

        # The new quorum survives its leader, and handles the loss of a broker.
        quorum_leader(cluster.voters).restart(kill=True)
        cluster[1].restart(kill=True)
        wait_until_in_sync(cluster)
