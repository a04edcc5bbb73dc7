"""The brokers' settings, and the topics, groups and users that the operations work on."""

from confluent_kafka import Producer

from bench.apis import members
from bench.apis.members import SESSION_MS, check
from bench.measure import PROMPT_DELETION
from support import delegation_tokens
from support.acls import CLUSTER, Acl, Operation, Type, create_acls
from support.configs import Resource, try_alter
from support.delegation_tokens import principal
from support.errors import Error
from support.records import Record, build_batch
from support.share_fetching import configure_group
from support.util import wait_until

USER, PASSWORD, LISTENERS = "ann", delegation_tokens.PASSWORD, delegation_tokens.LISTENERS
VALUE = bytes(100)

# No operation waits for a timer, and members stay in their groups without heartbeats.
CONFIG = (
    delegation_tokens.CONFIG
    | PROMPT_DELETION
    | {
        f"group.{kind}.{key}": value
        for kind in ("consumer", "share", "streams")
        for key, value in {
            "assignment.interval.ms": 0,
            "session.timeout.ms": SESSION_MS,
            "max.session.timeout.ms": SESSION_MS,
            "heartbeat.interval.ms": 200,
            "min.heartbeat.interval.ms": 200,
        }.items()
    }
    | {"group.streams.initial.rebalance.delay.ms": 0, "group.share.max.size": 1000}
    | {"log.retention.ms": -1}
)


class State:
    """Creates the state for one size N on one node. Every name starts with "nN-":

    wide            N partitions, each with 100 records whose timestamps are 1 to 100
    written, queue  N partitions each, for operations to write to. queue is a share group too.
    transactions    one partition with N committed transactions, each after an aborted one
    topic-I         N topics
    classic, consumer, share, streams    groups of N members, subscribed to wide
    offsets         a group with an offset for each partition of wide
    group-I         N groups with one offset each
    txn-I           N transactional ids
    user-I          N users, each with a quota and a SCRAM password
    owner           a user with N ACLs and N tokens"""

    def __init__(self, node, size):
        self.node, self.size = node, size
        self.bootstrap = f"{node.host}:{node.ports['SECURE']}"
        with node.connect() as client:
            self._create_topics(client)
            self._create_transactions(client)
            self._create_offsets(client)
            self._create_users(client)
            configure_group(client, self.name("queue"), {"share.auto.offset.reset": "earliest"})
            check(try_alter(client, Resource.CLIENT_METRICS, "all", {"metrics": "bench."}))
        self.groups = {
            kind: form(node, self.name(kind), self.name("wide"), size)
            for kind, form in members.TYPES.items()
        }

    def name(self, name):
        return f"n{self.size}-{name}"

    def names(self, name):
        return [self.name(f"{name}-{i}") for i in range(self.size)]

    def _create_topics(self, client):
        shape = {"num_partitions": 1, "replication_factor": 1}
        topics = [{"name": name} | shape for name in self.names("topic")]
        for created in client.call("create_topics", 7, topics=topics, timeout_ms=60_000).topics:
            check(created)
        client.create_topic(self.name("transactions"))
        for name in ("wide", "written", "queue"):
            client.create_topic(self.name(name), self.size)
        producer_id = client.new_producer_id()
        for first in range(0, 100, 20):
            records = [Record(VALUE, timestamp=first + i + 1) for i in range(20)]
            batch = build_batch(
                records, producer_id=producer_id, producer_epoch=0, base_sequence=first
            )
            data = [{"index": index, "records": batch} for index in range(self.size)]
            topic_data = [{"name": self.name("wide"), "partition_data": data}]
            reply = client.call("produce", 12, acks=-1, timeout_ms=60_000, topic_data=topic_data)
            for result in reply.responses[0].partition_responses:
                check(result)

    def _create_transactions(self, client):
        client.find_coordinator(self.name("txn"), key_type=1)
        for name in self.names("txn"):
            asked = {"transactional_id": name, "transaction_timeout_ms": 60_000}
            wait_until(
                lambda: client.call("init_producer_id", 4, asked).error_code == Error.NONE  # noqa: B023
            )
        config = {"transactional.id": self.name("txn"), "linger.ms": 0, "retry.backoff.ms": 1}
        config |= {"bootstrap.servers": self.node.bootstrap, "enable.metrics.push": False}
        producer = Producer(config)
        producer.init_transactions()
        for end in (producer.abort_transaction, producer.commit_transaction) * self.size:
            producer.begin_transaction()
            producer.produce(self.name("transactions"), VALUE)
            producer.flush()
            end()

    def _create_offsets(self, client):
        counts = dict.fromkeys(self.names("group"), 1) | {self.name("offsets"): self.size}
        for group, count in counts.items():
            client.wait_for_group_coordinator(group)
            partitions = [{"partition_index": i, "committed_offset": 1} for i in range(count)]
            topics = [{"name": self.name("wide"), "partitions": partitions}]
            reply = client.call("offset_commit", 8, group_id=group, topics=topics)
            for result in reply.topics[0].partitions:
                check(result)

    def _create_users(self, client):
        owner, users = self.name("owner"), self.names("user")
        kinds = (Type.TOPIC, Type.GROUP, Type.TRANSACTIONAL_ID, Type.DELEGATION_TOKEN)
        create_acls(
            client,
            Acl(f"User:{USER}", Operation.ALL, Type.CLUSTER, CLUSTER),
            *(Acl(f"User:{USER}", Operation.ALL, kind, "*") for kind in kinds),
            *(Acl(f"User:{owner}", Operation.READ, Type.TOPIC, t) for t in self.names("topic")),
        )
        ops = [{"key": "producer_byte_rate", "value": 1e6, "remove": False}]
        entities = [[{"entity_type": "user", "entity_name": user}] for user in users]
        entries = [{"entity": entity, "ops": ops} for entity in entities]
        for result in client.call("alter_client_quotas", 1, entries=entries).entries:
            check(result)
        self.set_passwords(client)
        create_acls(client, Acl(f"User:{USER}", Operation.ALL, Type.USER, f"User:{owner}"))
        with delegation_tokens.connect_as(self.node, USER) as logged_in:
            for _ in users:
                check(delegation_tokens.try_create(logged_in, owner=principal(owner)))

    def set_passwords(self, client):
        password = {"mechanism": 1, "iterations": 4096, "salt": b"s", "salted_password": bytes(32)}
        upsertions = [{"name": user} | password for user in self.names("user")]
        for result in client.call("alter_user_scram_credentials", 0, upsertions=upsertions).results:
            check(result)
