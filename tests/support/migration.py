"""Kafka clusters whose nodes can be swapped for Klamm, and the clients to run on them."""

import contextlib
import threading
from collections import defaultdict
from types import SimpleNamespace

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from support.admin import PREFERRED, elect
from support.load import Load, assert_replicas_identical, first_mismatch, wait_for_full_isr
from support.logins import AUTHORIZER, Login, jaas
from support.node import new_cluster_id
from support.pki import new_authority
from support.util import WAIT_SECONDS, unique, wait_until

# See "Clients" in docs/reference/compatibility.md.
FINDS_A_MOVED_COORDINATOR = {"connections.max.idle.ms": 5000}

PARTITIONS = 3
TOPICS = ("classic", "consumer", "transactions")

# Replicated internal topics, with few partitions.
CONFIG = {
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": PARTITIONS,
    "transaction.state.log.num.partitions": PARTITIONS,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
}


def kafka_cluster(manager, brokers, config=None, *, controllers=1, dynamic=False, **options):
    """Returns a running cluster of Swappable nodes, at the newest feature levels of the Kafka
    release. With controllers=0, node 1 has both roles. dynamic selects a dynamic quorum (KIP-853),
    and requires a single voter."""
    cluster = manager.cluster(
        brokers, config, controllers=controllers, kind="swappable", start=False, **options
    )
    first = cluster.voters[0]
    for node in cluster.nodes.values():
        if dynamic:
            address = f"{first.host}:{first.ports['CONTROLLER']}"
            node.config["controller.quorum.voters"] = None
            node.config["controller.quorum.bootstrap.servers"] = address
        if node in cluster.voters:
            node.format_arguments = ["--standalone"] if dynamic else []
        else:
            # A broker needs only meta.properties. Writing it here saves running the format tool's
            # JVM.
            node.data_dir.mkdir()
            (node.data_dir / "meta.properties").write_text(
                f"version=1\ncluster.id={node.cluster_id}\nnode.id={node.node_id}\n"
            )
    return cluster.start()


def combined_kafka_cluster(manager, config=None, *, dynamic=False, **options):
    """Returns a running cluster of three Swappable combined nodes. With dynamic, their files have
    only controller.quorum.bootstrap.servers, as Kafka's stock files do."""
    cluster = manager.cluster(3, config, voters=3, kind="swappable", start=False, **options)
    addresses = {n.node_id: f"{n.host}:{n.ports['CONTROLLER']}" for n in cluster.voters}
    voters = ",".join(f"{id_}@{address}:{new_cluster_id()}" for id_, address in addresses.items())
    for node in cluster.voters if dynamic else ():
        node.config["controller.quorum.voters"] = None
        node.config["controller.quorum.bootstrap.servers"] = ",".join(addresses.values())
        node.format_arguments = ["--initial-controllers", voters]
    return cluster.start()


def sasl_ssl(directory):
    """The config and the listeners of a cluster with SASL_SSL and ACLs everywhere, and a function
    that gives a client's Login to it. Only the test's own probes come in through OPEN."""
    authority = new_authority(directory)
    secret = jaas("PLAIN", username="node", password="secret", user_node="secret")
    config = {
        "listener.security.protocol.map": "OPEN:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:SASL_SSL",
        "inter.broker.listener.name": "SECURE",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": secret,
        "listener.name.controller.plain.sasl.jaas.config": secret,
        "super.users": "User:node;User:ANONYMOUS",
    }

    def login(cluster):
        address = ",".join(f"{node.host}:{node.ports['SECURE']}" for node in cluster.brokers)
        return Login(address, authority, mechanism="PLAIN", user="node", secret="secret")

    return SimpleNamespace(
        config=AUTHORIZER | config | authority.issue("CN=node").broker_config(),
        listeners={"OPEN": "PLAINTEXT", "SECURE": "SASL_SSL"},
        login=login,
    )


@contextlib.contextmanager
def traffic(cluster, client_config=None):
    """Runs idempotent producers, groups of both protocols and a transactional producer, and checks
    afterwards that every record is at its offset. Gives a function that waits for every client to
    get further."""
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


def wait_until_in_sync(cluster):
    """Waits for a full ISR on every topic, including the internal topics."""
    with cluster.connect() as client:
        topics = [topic.name for topic in client.metadata().topics]
    for topic in topics:
        wait_for_full_isr(cluster, topic)


def read_committed(client_config, topic, partition=0):
    """The (offset, value) of each record that a read_committed consumer gets, up to the end."""
    own = {"group.id": unique("reader"), "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer(own | {"log_level": 2} | client_config)
    consumer.assign([TopicPartition(topic, partition, 0)])
    records = []
    try:
        while True:
            message = consumer.poll(WAIT_SECONDS)
            assert message is not None, f"{topic}-{partition} stalled after {records[-1:]}"
            if not message.error():
                records.append((message.offset(), message.value()))
            elif message.error().code() == KafkaError._PARTITION_EOF:
                return records
            else:
                raise KafkaException(message.error())
    finally:
        consumer.close()


def retrying(step, *arguments):
    """Calls a transactional producer's method, and retries while its error is retriable."""
    while True:
        try:
            return step(*arguments)
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise


class TransactionLoad:
    """Like load.Load, for one transactional producer. Each transaction writes to every partition
    and commits a group's offset, and every third is aborted.

    Leaving the block fails unless a read_committed consumer gets exactly the committed records, at
    the offsets that the producer was told, and the group's offset is that of the last commit.
    """

    def __init__(self, cluster, topic, client_config=None):
        self.topic = topic
        with cluster.connect() as client:
            self.partitions = range(len(client.describe_topic(topic).partitions))
        self._config = {"bootstrap.servers": cluster.bootstrap, **(client_config or {})}
        own = {"transactional.id": unique(), "log_level": 2, **FINDS_A_MOVED_COORDINATOR}
        self._producer = Producer(own | self._config)
        self._group_config = {"group.id": unique(), "log_level": 2, **self._config}
        self._group = Consumer(self._group_config)
        self._committed = defaultdict(list)
        self._last_committed = 0
        self._fault = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, error_type, *_):
        self._stop.set()
        try:
            if not error_type:
                self._finish()
        finally:
            self._group.close()

    def wait_for_progress(self):
        """Waits until a transaction that has not yet begun is committed."""
        wanted = self._last_committed + 3
        wait_until(lambda: self._fault or self._last_committed >= wanted, "a transaction")
        assert not self._fault, self._fault

    def _finish(self):
        self._thread.join(WAIT_SECONDS)
        assert not self._thread.is_alive()
        assert not self._fault, self._fault
        # EndTxn is answered before the markers are written, and fetching the offset waits for them.
        # The consumer is new, because an idle one keeps asking the old coordinator after a move.
        with contextlib.closing(Consumer(self._group_config)) as asker:
            (kept,) = asker.committed([TopicPartition(self.topic, 0)], WAIT_SECONDS)
        assert kept.offset == self._last_committed
        for partition in self.partitions:
            wait_until(
                lambda p=partition: not self._mismatch(p),
                f"exactly the committed records of {self.topic}-{partition}",
            )

    def _mismatch(self, partition):
        found = read_committed(self._config, self.topic, partition)
        return first_mismatch(self._committed[partition], found)

    def _run(self):
        try:
            retrying(self._producer.init_transactions)
            number = 0
            while not self._stop.wait(0.05):
                number += 1
                self._attempt(number)
        except KafkaException as failure:
            self._fault = failure

    def _attempt(self, number):
        try:
            self._transact(number)
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
            retrying(self._producer.abort_transaction)

    def _transact(self, number):
        producer, delivered = self._producer, []
        producer.begin_transaction()
        for partition in self.partitions:
            producer.produce(
                self.topic, str(number), None, partition, lambda _, sent: delivered.append(sent)
            )
        offsets = [TopicPartition(self.topic, 0, number)]
        group = self._group.consumer_group_metadata()
        retrying(producer.send_offsets_to_transaction, offsets, group)
        producer.flush()
        if number % 3 == 0:
            retrying(producer.abort_transaction)
            return
        retrying(producer.commit_transaction)
        assert len(delivered) == len(self.partitions)
        for message in delivered:
            self._committed[message.partition()].append((message.offset(), message.value()))
        self._last_committed = number
