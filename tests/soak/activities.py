"""The client activities of the soak test. Most create a resource under a new name and then remove
it, so anything that a node leaks for such a resource accumulates."""

import contextlib
import random
import socket
import struct

from confluent_kafka import Consumer, Producer, TopicPartition

from support import acls, admin, configs
from support.configs import Resource
from support.errors import Error
from support.fetching import Session, wanted
from support.logins import jaas
from support.records import CODECS, Record, build_batch
from support.util import WAIT_SECONDS, unique, wait_until

LISTENERS = {"PLAINTEXT": "PLAINTEXT", "SECURE": "SASL_SSL"}
STREAM, TRANSACTIONAL, COMPACTED = "stream", "transactional", "compacted"
PARTITIONS = 6

# All retention and expiration periods are under a minute, so that the state of a node without leaks
# levels off.
CONFIG = acls.AUTHORIZER | {
    "super.users": "User:ANONYMOUS;User:soak",
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.secure.plain.sasl.jaas.config": jaas("PLAIN", user_soak="secret"),
    "auto.create.topics.enable": False,
    "klamm.fetch.session.idle.ms": 4000,
    "log.cleaner.backoff.ms": 2000,
    "log.cleaner.delete.retention.ms": 10000,
    "log.retention.check.interval.ms": 2000,
    "log.retention.ms": 45000,
    "log.roll.ms": 15000,
    "log.segment.delete.delay.ms": 2000,
    "metadata.log.max.record.bytes.between.snapshots": 100_000,
    "metadata.max.retention.bytes": 500_000,
    "producer.id.expiration.check.interval.ms": 5000,
    "producer.id.expiration.ms": 30000,
    "transactional.id.expiration.ms": 30000,
    "transaction.state.log.num.partitions": 4,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    # A busy machine must not look like a failed node.
    "broker.session.timeout.ms": 20000,
    "controller.quorum.election.timeout.ms": 3000,
}


class Activities:
    def __init__(self, cluster, identity):
        self.cluster = cluster
        self.tls = identity.client_context()
        self.client_config = {"bootstrap.servers": cluster.bootstrap, "log_level": 2}
        self.held = []
        cluster.create_topic(STREAM, PARTITIONS)
        cluster.create_topic(TRANSACTIONAL, 3)
        cluster.create_topic(COMPACTED, 1, config={"cleanup.policy": "compact"})

    def schedule(self, leaks):
        """Returns {activity: the pause between two of its rounds, in seconds}."""
        usual = {
            self.open_a_connection: 0.05,
            self.log_in: 0.2,
            self.change_settings: 1,
            self.change_access: 2,
            self.use_a_topic: 1.5,
            self.use_a_group: 1.5,
            self.transact: 1.5,
            self.update_compacted_topic: 0.25,
            self.scrape: 2,
        }
        return usual | ({self.simulate_leak: 0.1} if leaks else {})

    def _any_node(self):
        return random.choice(self.cluster.brokers)

    def open_a_connection(self):
        """Opens a connection, and ends it in a randomly chosen way."""
        with self._any_node().connect(client_id=unique("visitor")) as client:
            assert client.metadata(STREAM).topics[0].error_code == Error.NONE
            ending = random.choice(["close", "reset", "torn", "garbage", "parked", "session"])
            if ending == "reset":
                client.send("metadata", 12, topics=None)
                linger = struct.pack("ii", 1, 0)
                client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            elif ending == "torn":
                client.send_bytes(struct.pack(">i", 1_000_000) + bytes(random.randrange(100_000)))
            elif ending == "garbage":
                client.send_bytes(b"GET / HTTP/1.1\r\n\r\n")
                client.wait_closed()
            elif ending == "parked":
                end = max(client.list_offset(TRANSACTIONAL).offset, 0)
                topics = wanted(TRANSACTIONAL, {0: end})
                client.send("fetch", 12, max_wait_ms=600_000, min_bytes=1 << 20, topics=topics)
            elif ending == "session":
                assert Session(client, TRANSACTIONAL, dict.fromkeys(range(3), 0)).id

    def log_in(self):
        ending = random.choice(["accepted", "accepted", "refused", "mid-handshake"])
        if ending == "mid-handshake":
            with self._any_node().connect("SECURE") as client:
                client.send_bytes(b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc")
            return
        with self._any_node().connect("SECURE", tls=self.tls) as client:
            client.call("sasl_handshake", 1, mechanism="PLAIN")
            password = b"secret" if ending == "accepted" else b"guess"
            reply = client.call("sasl_authenticate", 2, auth_bytes=b"\0soak\0" + password)
            assert (reply.error_code == Error.NONE) == (ending == "accepted")
            if ending == "accepted":
                assert client.metadata().brokers

    def change_settings(self):
        key, choices = random.choice(
            [
                ("max.connections", range(1000, 2000)),
                ("max.connections.per.ip.overrides", [f"127.0.0.{n}:900" for n in range(1, 9)]),
                ("connections.max.idle.ms", range(300_000, 600_000)),
                ("message.max.bytes", range(1_000_000, 2_000_000)),
                ("num.io.threads", range(6, 9)),
                ("num.replica.fetchers", [1, 2]),
            ]
        )
        with self._any_node().connect() as client:
            configs.alter(client, Resource.BROKER, "", {key: random.choice(choices)})
            codec = random.choice(["producer", "lz4", "gzip"])
            configs.alter(client, Resource.TOPIC, STREAM, {"compression.type": codec})

    def change_access(self):
        user = unique("user")
        acl = acls.Acl(f"User:{user}", acls.Operation.READ, acls.Type.TOPIC, unique("guarded"))
        with self._any_node().connect() as client:
            acls.create_acls(client, acl)
            configs.set_quotas(client, {"user": user}, {"producer_byte_rate": 1e6})
            configs.set_quotas(client, {"user": user}, {"producer_byte_rate": None})
            reply = client.call("delete_acls", 3, filters=[acl.as_filter()])
            assert len(reply.filter_results[0].matching_acls) == 1

    def use_a_topic(self):
        topic = unique("brief")
        try:
            self.cluster.create_topic(topic, random.randint(1, 4), 2, {"retention.ms": 600_000})
            with self.cluster.leader(topic).connect() as client:
                batch = build_batch([b"brief" * 100] * 20, random.choice(CODECS))
                assert client.produce(topic, batch).error_code == Error.NONE
                assert len(client.read_all(topic)) == 20
            replicas = random.sample([node.node_id for node in self.cluster.brokers], 2)
            assert admin.reassign(self.cluster, topic, replicas) == Error.NONE
            admin.wait_for_partition(self.cluster, topic, isr=set(replicas))
        finally:
            with self._any_node().connect() as client:
                client.delete_topic(topic)

    def _coordinator_of(self, group):
        with self.cluster.connect() as client:
            return self.cluster[client.find_coordinator(group)].connect()

    def _delete_group(self, group):
        with self._coordinator_of(group) as client:

            def is_deleted():
                reply = client.call("delete_groups", 2, groups_names=[group])
                return reply.results[0].error_code in (Error.NONE, Error.GROUP_ID_NOT_FOUND)

            wait_until(is_deleted, f"{group} to be deleted")

    def use_a_group(self):
        group = unique("group")
        own = {"group.id": group, "group.protocol": random.choice(["classic", "consumer"])}
        try:
            with contextlib.closing(Consumer(self.client_config | own)) as consumer:
                consumer.subscribe([STREAM])
                wait_until(lambda: (m := consumer.poll(0.2)) and not m.error(), "a record")
                consumer.commit(asynchronous=False)
        finally:
            self._delete_group(group)

    def transact(self):
        producer = Producer(self.client_config | {"transactional.id": unique("transactor")})
        producer.init_transactions(WAIT_SECONDS)
        with contextlib.closing(
            Consumer(self.client_config | {"group.id": TRANSACTIONAL})
        ) as reader:
            for end in (producer.commit_transaction, producer.abort_transaction) * 2:
                producer.begin_transaction()
                for partition in range(3):
                    producer.produce(TRANSACTIONAL, b"entry", partition=partition)
                position = [TopicPartition(STREAM, 0, random.randrange(1000))]
                metadata = reader.consumer_group_metadata()
                producer.send_offsets_to_transaction(position, metadata, WAIT_SECONDS)
                producer.flush(WAIT_SECONDS)
                end(WAIT_SECONDS)

    def update_compacted_topic(self):
        values = [None, b"row" * 50]
        rows = [Record(random.choice(values), b"%d" % random.randrange(500)) for _ in range(20)]
        with self.cluster.leader(COMPACTED).connect() as client:
            batch = build_batch(rows, random.choice(CODECS))
            assert client.produce(COMPACTED, batch).error_code == Error.NONE
            assert client.list_offset(COMPACTED, timestamp=0).error_code == Error.NONE

    def scrape(self):
        node = self._any_node()
        for path in ("/metrics", "/connections", "/"):
            assert node.http(path)[0] == 200

    def simulate_leak(self):
        """Simulates a leak: leaves a connection open, and commits offsets for a new group."""
        group = unique("left")
        client = self._coordinator_of(group)
        self.held.append(client)
        for partition in range(PARTITIONS):
            assert client.commit_offset(group, STREAM, 0, partition, metadata="x" * 4000) == 0
