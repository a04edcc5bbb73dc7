"""The cluster and the input files on which commands.py runs its commands."""

import itertools
import json
import os

from bench import traffic
from bench.measure import PROMPT_DELETION
from support.acls import AUTHORIZER, Acl, Operation, Type, try_create_acls
from support.cli import Cli
from support.configs import Resource, alter
from support.errors import Error
from support.groups import ConsumerMember
from support.util import unique, wait_until

PARTITIONS_PER_TOPIC, REPLICAS, LINES_PER_UNIT = 4, 2, 600
HOUR_MS = 3_600_000
CONFIG = (
    AUTHORIZER
    | PROMPT_DELETION
    | {
        "super.users": "User:ANONYMOUS",
        "default.replication.factor": REPLICAS,
        "offsets.topic.replication.factor": REPLICAS,
        "transaction.state.log.replication.factor": REPLICAS,
        "group.consumer.session.timeout.ms": HOUR_MS,
        "group.consumer.max.session.timeout.ms": HOUR_MS,
    }
)


class LoadedCluster:
    """Three brokers with `size` each of topics, groups, transactional ids, users, quotas and ACLs.

    The topic "wide" has size / 2 partitions, in which the group "idle" has offsets, and which the
    size / 10 members of the group "busy" share. The topic "records" has the lines of a file."""

    def __init__(self, manager, size):
        self._cluster = manager.cluster(3, CONFIG)
        self._size = size
        self._marks = itertools.count(1)
        self.node = self._cluster[1]
        self.directory = self._cluster.directory
        self._clients = {node.node_id: node.connect() for node in self._cluster.brokers}
        self._cli = Cli(self.node.bootstrap)
        self._add_topics()
        self._add_groups()
        self._add_transactional_ids()
        self._add_users()
        self._add_files()

    def names(self):
        """What a command may refer to. `new` is a different, unused name at each call."""
        last = self._size - 1
        return {
            "new": unique("new"),
            "tenth": self._size // 10,
            "records": self._size * LINES_PER_UNIT,
            "last_offset": self._size * LINES_PER_UNIT - 1,
            "last_partition": self._size // 2 - 1,
            "last_member": f"member-{self._size // 10 - 1}",
            **{f"last_{kind}": f"{kind}-{last}" for kind in ("topic", "group", "txn", "user")},
            **{
                name: self.directory / name
                for name in ("lines", "keyed_lines", "password", "trim_file", "plan_file")
            },
            "config": self.node.config_path,
            "segment": self.node.data_dir / "records-0" / f"{0:020}.log",
        }

    def settle(self):
        """Waits until every broker has applied the metadata so far, and the disk is idle."""
        mark = {"delete.retention.ms": next(self._marks)}
        for client in self._clients.values():
            alter(client, Resource.TOPIC, "records", mark)
        os.sync()

    def open_transaction(self):
        """Gives the transactional id "open" a new transaction."""
        ((_, client),) = self._coordinators(["open"], 1)
        producer = self._init_producer_id(client, "open")
        request = {
            "v3_and_below_transactional_id": "open",
            "v3_and_below_producer_id": producer.producer_id,
            "v3_and_below_producer_epoch": producer.producer_epoch,
            "v3_and_below_topics": [{"name": "wide", "partitions": [0]}],
        }
        (topic,) = client.call("add_partitions_to_txn", 3, request).results_by_topic_v3_and_below
        assert topic.results_by_partition[0].partition_error_code == Error.NONE, topic

    def _each(self, kind):
        return [f"{kind}-{number}" for number in range(self._size)]

    def _call_all(self, api, version, results, **fields):
        reply = self._clients[1].call(api, version, **fields)
        assert not any(result.error_code for result in reply[results]), reply

    def _coordinators(self, keys, key_type):
        """Yields each key, with a connection to its coordinator."""
        self._clients[1].find_coordinator(keys[0], key_type)
        reply = self._clients[1].call(
            "find_coordinator", 4, key_type=key_type, coordinator_keys=keys
        )
        return ((found.key, self._clients[found.node_id]) for found in reply.coordinators)

    def _add_topics(self):
        shape = {"num_partitions": PARTITIONS_PER_TOPIC, "replication_factor": REPLICAS}
        topics = [{"name": name, **shape} for name in self._each("topic")]
        self._call_all("create_topics", 7, "topics", topics=topics, timeout_ms=60000)
        self._cluster.create_topic("records", assignment=[[1, 2]])
        self._cluster.create_topic("wide", self._size // 2, REPLICAS)

    def _add_groups(self):
        each = [{"partition_index": p, "committed_offset": 0} for p in range(PARTITIONS_PER_TOPIC)]

        def commit(client, group):
            topics = [{"name": group.replace("group", "topic"), "partitions": each}]
            reply = client.call("offset_commit", 8, group_id=group, topics=topics)
            return reply.topics[0].partitions[0].error_code == Error.NONE

        for group, client in self._coordinators(self._each("group"), 0):
            wait_until(lambda c=client, g=group: commit(c, g), f"{group} to commit")
        self._cli("group", "reset", "idle", "--topic", "wide", "--to", "earliest", "--execute")
        ((_, client),) = self._coordinators(["busy"], 0)
        for number in range(self._size // 10):
            joined = ConsumerMember(client, "busy", f"member-{number}").join("wide")
            assert joined.error_code == Error.NONE, joined

    @staticmethod
    def _init_producer_id(client, name):
        def granted():
            request = {"transactional_id": name, "transaction_timeout_ms": 600_000}
            reply = client.call("init_producer_id", 4, request)
            return reply.error_code == Error.NONE and reply

        return wait_until(granted, f"a producer id for {name}")

    def _add_transactional_ids(self):
        for name, client in self._coordinators(self._each("txn"), 1):
            self._init_producer_id(client, name)

    def _add_users(self):
        users = self._each("user")
        secret = {"mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": bytes(32)}
        upsertions = [{"name": user, **secret} for user in users]
        self._call_all("alter_user_scram_credentials", 0, "results", upsertions=upsertions)
        limit = [{"key": "producer_byte_rate", "value": 1e9}]
        entities = ([{"entity_type": "client-id", "entity_name": user}] for user in users)
        quotas = [{"entity": entity, "ops": limit} for entity in entities]
        self._call_all("alter_client_quotas", 1, "entries", entries=quotas)
        pairs = zip(users, self._each("topic"), strict=True)
        acls = [Acl(f"User:{user}", Operation.READ, Type.TOPIC, topic) for user, topic in pairs]
        assert not any(try_create_acls(self._clients[1], *acls))

    def _add_files(self):
        events = itertools.cycle(traffic.json_events(10_000))
        lines = [*itertools.islice(events, self._size * LINES_PER_UNIT - 1), b"the-last-line\n"]
        (self.directory / "lines").write_bytes(b"\n".join(lines))
        self._cli.binary("topic", "produce", "records", stdin=b"\n".join(lines))
        keyed_lines = (f"{number}:value\n" for number in range(10 * self._size))
        (self.directory / "keyed_lines").write_text("".join(keyed_lines))
        (self.directory / "password").write_text("secret\n")
        # The plan gives each partition the replicas that it has, so that nothing is copied.
        wide = self._clients[1].describe_topic("wide").partitions
        for name, fields in (
            ("trim_file", lambda _: {"offset": -1}),
            ("plan_file", lambda partition: {"replicas": partition.replica_nodes}),
        ):
            listed = [{"topic": "wide", "partition": p.partition_index, **fields(p)} for p in wide]
            (self.directory / name).write_text(json.dumps({"version": 1, "partitions": listed}))
