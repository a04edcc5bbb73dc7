"""Klamm and Kafka take turns on one properties file and one data directory."""

import time

import pytest
from confluent_kafka import Producer

from support.cli import klamm
from support.client import EARLIEST
from support.errors import Error
from support.migration import kafka_cluster, read_committed, retrying
from support.quorum import topic_names
from support.records import Record, build_batch
from support.storage import delete_records
from support.util import WAIT_SECONDS, unique, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

CONFIG = {"log.cleaner.backoff.ms": 100}
COMPACTED = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}


class State:
    """What one broker leaves behind, for the next to find."""

    def __init__(self, node):
        self.node = node
        self.client_config = {"bootstrap.servers": node.bootstrap, "log_level": 2}
        self.plain, self.transacted, self.compacted, self.group = (unique() for _ in range(4))
        with node.connect() as client:
            client.create_topic(self.plain)
            client.create_topic(self.transacted)
            client.create_topic(self.compacted, config=COMPACTED)
            self._write_plain(client)
            self._write_compacted(client)
        self._write_transactions()

    def _write_plain(self, client):
        self.producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
        client.produce(self.plain, [b"deleted", b"kept"])
        self.batch = build_batch([b"once"], base_sequence=0, **self.producer)
        assert client.produce(self.plain, self.batch).base_offset == 2
        client.wait_for_group_coordinator(self.group)
        assert client.commit_offset(self.group, self.plain, 2) == Error.NONE
        delete_records(client, self.plain, 1)

    def _write_compacted(self, client):
        for value in (b"old", b"new"):
            client.produce(self.compacted, [Record(value, b"a"), Record(value, b"b")])

        def is_compacted():
            time.sleep(0.1)
            client.produce(self.compacted, [Record(b"", b"ends the segment")])
            return client.read_all(self.compacted)[0].offset == 2

        wait_until(is_compacted, "compaction")

    def _write_transactions(self):
        own = {"transactional.id": unique(), "transaction.timeout.ms": 900_000}
        self.open = producer = Producer(own | self.client_config)
        producer.init_transactions(WAIT_SECONDS)
        for value, end in (
            (b"committed", producer.commit_transaction),
            (b"aborted", producer.abort_transaction),
            (b"open", None),
        ):
            producer.begin_transaction()
            producer.produce(self.transacted, value)
            assert producer.flush(WAIT_SECONDS) == 0
            if end:
                end(WAIT_SECONDS)
        self.committed = [(0, b"committed")]

    def check(self):
        with self.node.connect() as client:
            for topic in (self.plain, self.transacted, self.compacted):
                client.wait_for_topic(topic)
            assert client.produce(self.plain, self.batch).base_offset == 2
            skipping = build_batch([b"gap"], base_sequence=5, **self.producer)
            refusal = client.produce(self.plain, skipping).error_code
            assert refusal == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
            assert contents(client, self.plain, 1) == [(1, b"kept"), (2, b"once")]
            assert contents(client, self.compacted)[:2] == [(2, b"new"), (3, b"new")]
            client.wait_for_group_coordinator(self.group)
            assert client.committed_offset(self.group, self.plain).committed_offset == 2
            assert client.list_offset(self.plain, EARLIEST).offset == 1
        assert read_committed(self.client_config, self.transacted) == self.committed

    def commit_what_is_open(self):
        self.open.produce(self.transacted, b"resumed")
        retrying(self.open.commit_transaction)
        self.committed += [(4, b"open"), (5, b"resumed")]
        wait_until(lambda: read_committed(self.client_config, self.transacted) == self.committed)


def contents(client, topic, offset=0):
    return [(record.offset, record.value) for record in client.read_all(topic, offset=offset)]


def wait_for_saved_start(node, topic):
    """Kafka saves the effect of DeleteRecords only now and then."""
    path = node.data_dir / "log-start-offset-checkpoint"
    wait_until(lambda: path.exists() and f"{topic} 0 1" in path.read_text())


@pytest.mark.parametrize(
    "layout",
    [{"controllers": 0}, {"controllers": 0, "dynamic": True}, {"controllers": 1}],
    ids=["combined-static", "combined-dynamic", "broker"],
)
def test_each_finds_what_the_other_left_however_it_stopped(lab, layout):
    config = CONFIG | {"log.flush.start.offset.checkpoint.interval.ms": 200}
    node = kafka_cluster(lab, 1, config, **layout)[1]
    properties = node.config_path.read_bytes()
    states = []
    # Kafka stops, Klamm is killed, Kafka is killed, Klamm stops.
    for kill in (False, True, True, False):
        states.append(State(node))
        wait_for_saved_start(node, states[-1].plain)
        node.swap(kill=kill)
        for state in states:
            state.check()
        states[-1].commit_what_is_open()
    assert node.config_path.read_bytes() == properties


@pytest.mark.parametrize("controllers", [0, 1], ids=["combined", "broker"])
def test_a_new_cluster_passes_the_check_and_is_swapped(lab, controllers):
    cluster = lab.cluster(1, controllers=controllers, kind="swappable")
    cluster.create_topic("kept")
    klamm("check", cluster[1].config_path)
    assert topic_names(cluster[1].swap(kill=True)) == {"kept"}
