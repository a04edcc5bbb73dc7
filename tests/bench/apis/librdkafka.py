"""The operations as librdkafka's calls. Each checks its result."""

import itertools
import time

from confluent_kafka import (
    Consumer,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    ElectionType,
    KafkaError,
    Producer,
    ShareConsumer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from bench.apis.state import PASSWORD, USER, VALUE
from support.util import unique

WAIT_SECONDS = 20


def results(futures):
    return [future.result(WAIT_SECONDS) for future in futures.values()]


def expect(wanted, call):
    """Returns an operation that checks what call returns."""

    def once():
        got = call()
        assert got == wanted, (got, wanted)

    return once


def repeat_until(is_done, pause=0):
    deadline = time.monotonic() + WAIT_SECONDS
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(pause)


class LibrdkafkaOperations:
    def __init__(self, state, stack):
        self._stack, self._size = stack, state.size
        self._name, self._names, self._node_id = state.name, state.names, state.node.node_id
        self._config = {
            "bootstrap.servers": state.bootstrap,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": PASSWORD,
            "retry.backoff.ms": 5,
            "enable.metrics.push": False,
            "log_level": 3,
        }
        self._admin = AdminClient(self._config)

    def _partitions(self, topic, *offset):
        return [TopicPartition(self._name(topic), i, *offset) for i in range(self._size)]

    # Topics and settings

    def list_topics(self):
        return expect(True, lambda: self._name("wide") in self._admin.list_topics().topics)

    def _count_partitions(self, topics):
        described = results(self._admin.describe_topics(TopicCollection(topics)))
        return sum(len(topic.partitions) for topic in described)

    def describe_topics(self):
        return expect(self._size, lambda: self._count_partitions(self._names("topic")))

    def describe_partitions(self):
        return expect(self._size, lambda: self._count_partitions([self._name("wide")]))

    def _reach(self, partitions):
        """Waits until the broker serves the partitions, so that it has created their logs."""
        topics = TopicCollection(list({partition.topic for partition in partitions}))

        def are_served():
            # This refreshes the client's metadata, which may say that a topic is unknown.
            described = self._admin.describe_topics(topics).values()
            known = sum(len(f.result().partitions) for f in described if not f.exception())
            if known < len(partitions):
                return False
            futures = self._admin.list_offsets(dict.fromkeys(partitions, OffsetSpec.latest()))
            return not any(f.exception() for f in futures.values())

        repeat_until(are_served, pause=0.005)

    def create_topics(self):
        def once():
            names = [unique() for _ in range(self._size)]
            results(self._admin.create_topics([NewTopic(name, 1, 1) for name in names]))
            self._reach([TopicPartition(name, 0) for name in names])
            results(self._admin.delete_topics(names))

        return once

    def create_partitions(self):
        def once():
            name, count = unique(), 1 + self._size
            results(self._admin.create_topics([NewTopic(name, 1, 1)]))
            results(self._admin.create_partitions([NewPartitions(name, count)]))
            self._reach([TopicPartition(name, i) for i in range(count)])
            results(self._admin.delete_topics([name]))

        return once

    def _count_with(self, setting, resources):
        return sum(setting in each for each in results(self._admin.describe_configs(resources)))

    def describe_configs(self):
        resources = [ConfigResource("topic", name) for name in self._names("topic")]
        return expect(self._size, lambda: self._count_with("retention.ms", resources))

    def describe_broker(self):
        resources = [ConfigResource("broker", str(self._node_id))]
        return expect(1, lambda: self._count_with("log.dirs", resources))

    def alter_configs(self):
        values = itertools.count(10**9)

        def once():
            operation = {"incremental_operation": AlterConfigOpType.SET}
            change = {
                "incremental_configs": [ConfigEntry("retention.ms", str(next(values)), **operation)]
            }
            resources = [ConfigResource("topic", name, **change) for name in self._names("topic")]
            results(self._admin.incremental_alter_configs(resources))

        return once

    def replace_configs(self):
        values = itertools.count(10**9)

        def once():
            config = {"retention.ms": next(values)}
            resources = [ConfigResource("topic", name, config) for name in self._names("topic")]
            results(self._admin.alter_configs(resources))

        return once

    def describe_cluster(self):
        return expect(1, lambda: len(self._admin.describe_cluster().result().nodes))

    def elect(self):
        def count_unneeded():
            elected = self._admin.elect_leaders(ElectionType.PREFERRED, self._partitions("wide"))
            errors = elected.result().values()
            return sum(error.code() == KafkaError.ELECTION_NOT_NEEDED for error in errors)

        return expect(self._size, count_unneeded)

    # Security

    def _acls_of(self, user):
        return AclBindingFilter("any", None, "any", f"User:{user}", None, "any", "any")

    def create_acls(self):
        allowed = ("literal", "User:passing", "*", "read", "allow")
        acls = [AclBinding("topic", name, *allowed) for name in self._names("topic")]

        def count_deleted():
            results(self._admin.create_acls(acls))
            return len(results(self._admin.delete_acls([self._acls_of("passing")]))[0])

        return expect(self._size, count_deleted)

    def describe_acls(self):
        wanted = self._acls_of(self._name("owner"))
        return expect(self._size, lambda: len(self._admin.describe_acls(wanted).result()))

    def alter_scram(self):
        info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
        changes = [UserScramCredentialUpsertion(self._name("user-0"), info, b"secret")]
        return lambda: results(self._admin.alter_user_scram_credentials(changes))

    def describe_scram(self):
        users = self._names("user")
        return lambda: results(self._admin.describe_user_scram_credentials(users))

    # Records and transactions

    def _list_offsets(self, spec, offset):
        asked = dict.fromkeys(self._partitions("wide"), spec)
        return expect(
            {offset}, lambda: {r.offset for r in results(self._admin.list_offsets(asked))}
        )

    def latest_offsets(self):
        return self._list_offsets(OffsetSpec.latest(), 100)

    def offsets_by_time(self):
        return self._list_offsets(OffsetSpec.for_timestamp(71), 70)

    def _new_producer(self, config=None):
        return Producer(self._config | {"enable.idempotence": True} | (config or {}))

    def _send(self, producer, topic):
        errors = []
        for index in range(self._size):
            producer.produce(
                self._name(topic), VALUE, partition=index, callback=lambda e, _: errors.append(e)
            )
        producer.flush()
        assert errors == [None] * self._size, errors

    def produce(self):
        producer = self._new_producer()
        return lambda: self._send(producer, "written")

    def delete_records(self):
        produce, ends = self.produce(), self._partitions("written", -1)

        def once():
            produce()
            assert all(r.low_watermark > 0 for r in results(self._admin.delete_records(ends)))

        return once

    def _new_consumer(self, group, config=None):
        fixed = {"group.id": group, "enable.auto.commit": False}
        return Consumer(self._config | fixed | (config or {}))

    def _lasting_consumer(self, config=None):
        consumer = self._new_consumer(self._name("offsets"), config)
        self._stack.callback(consumer.close)
        return consumer

    def _transaction(self, end):
        producer = self._new_producer({"transactional.id": self._name("txn")})
        producer.init_transactions()

        def once():
            producer.begin_transaction()
            self._send(producer, "written")
            end(producer)

        return once

    def commit_transaction(self):
        group = self._lasting_consumer().consumer_group_metadata()

        def commit(producer):
            producer.send_offsets_to_transaction(self._partitions("wide", 1), group)
            producer.commit_transaction()

        return self._transaction(commit)

    def abort_transaction(self):
        return self._transaction(Producer.abort_transaction)

    def read_committed(self):
        consumer = self._lasting_consumer({"fetch.wait.max.ms": 5})
        start = TopicPartition(self._name("transactions"), 0, 0)

        def read_offsets():
            consumer.assign([start])
            offsets = [record.offset() for record in consumer.consume(self._size, WAIT_SECONDS)]
            consumer.unassign()
            return offsets

        return expect(list(range(2, 4 * self._size, 4)), read_offsets)

    # Groups

    def list_groups(self):
        return expect(
            True, lambda: len(self._admin.list_consumer_groups().result().valid) > self._size
        )

    def _count_members(self, group):
        (described,) = results(self._admin.describe_consumer_groups([self._name(group)]))
        return len(described.members)

    def describe_groups(self):
        def count_empty():
            groups = results(self._admin.describe_consumer_groups(self._names("group")))
            return sum(group.state == ConsumerGroupState.EMPTY for group in groups)

        return expect(self._size, count_empty)

    def describe_classic(self):
        return expect(self._size, lambda: self._count_members("classic"))

    def describe_consumer(self):
        return expect(self._size, lambda: self._count_members("consumer"))

    def commit_offsets(self):
        consumer, offsets = self._lasting_consumer(), self._partitions("wide", 1)
        return expect(
            {None}, lambda: {p.error for p in consumer.commit(offsets=offsets, asynchronous=False)}
        )

    def fetch_offsets(self):
        consumer, partitions = self._lasting_consumer(), self._partitions("wide")
        return expect({1}, lambda: {p.offset for p in consumer.committed(partitions)})

    def delete_groups(self):
        groups, offsets = self._names("passing"), self._partitions("wide", 1)[:1]

        def once():
            asked = [[ConsumerGroupTopicPartitions(group, offsets)] for group in groups]
            for futures in list(map(self._admin.alter_consumer_group_offsets, asked)):
                results(futures)
            results(self._admin.delete_consumer_groups(groups))

        return once

    def _join(self, protocol):
        def once():
            group = unique()
            consumer = self._new_consumer(group, {"group.protocol": protocol})
            consumer.subscribe([self._name("wide")])
            repeat_until(lambda: consumer.poll(0.001) or len(consumer.assignment()) == self._size)
            consumer.close()
            repeat_until(lambda: not self._admin.delete_consumer_groups([group])[group].exception())

        return once

    def join_classic(self):
        return self._join("classic")

    def join_consumer(self):
        return self._join("consumer")

    def share_consume(self):
        config = self._config | {"group.id": self._name("queue"), "fetch.wait.max.ms": 5}
        producer, consumer = self._new_producer(), self._stack.enter_context(ShareConsumer(config))
        consumer.subscribe([self._name("queue")])

        def once():
            self._send(producer, "queue")
            received = []
            repeat_until(lambda: received.extend(consumer.poll(1)) or len(received) >= self._size)
            assert len(received) == self._size
            assert not any(consumer.commit_sync(WAIT_SECONDS).values())

        return once
