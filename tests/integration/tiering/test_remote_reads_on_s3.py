"""Consumers and new followers outlast the faults of a real S3 server."""

import pytest

from support.errors import Error
from support.remote_reads import close_and_tier, librdkafka_reader, list_offset, read_batches
from support.replicas import reassign, stored_batches, wait_for_isr
from support.s3 import FaultProxy
from support.storage import fill, value_of
from support.tiering import QUICK_TASKS, TIERED
from support.util import unique, wait_until

pytestmark = pytest.mark.full

CONFIG = QUICK_TASKS | {"min.insync.replicas": 1, "replica.fetch.backoff.ms": 100}


@pytest.fixture
def proxy(s3):
    with FaultProxy(s3) as running:
        yield running


def tiered_topic(cluster):
    """A topic on node 1 alone, with 40 remote records."""
    topic = unique("topic")
    cluster.create_topic(topic, config=TIERED, assignment=[[1]])
    fill(cluster[1].connect(), topic, 40)
    close_and_tier(cluster[1], topic)
    return topic


def test_a_consumer_gets_the_right_records_through_every_fault(new_cluster, s3, proxy):
    cluster = new_cluster(1, s3.bucket().settings(proxy) | CONFIG)
    for fault in ("unavailable", "cut request", "cut reply", "short body", "damaged reply"):
        topic = tiered_topic(cluster)
        rule = proxy.inject(fault, method="GET", target=rf"{topic}.*\.log", every=2)
        with librdkafka_reader(cluster.bootstrap, topic, {"fetch.error.backoff.ms": 50}) as poll:
            wait_until(lambda: len(poll()) == 41, f"every record despite {fault}")
            assert poll() == list(range(41))
        batches = read_batches(cluster[1].connect(), topic, 0, 40)
        assert [batch.records[0].value for batch in batches] == [value_of(n) for n in range(40)]
        assert rule.hits > 0
        proxy.heal()


def test_a_follower_that_waits_for_the_store_delays_no_other_and_stops(new_cluster, s3, proxy):
    cluster = new_cluster(2, s3.bucket().settings(proxy) | CONFIG)
    topic, local = tiered_topic(cluster), unique("local")
    cluster.create_topic(local, config={"min.insync.replicas": 2}, assignment=[[1, 2]])
    client = cluster[1].connect()
    rule = proxy.inject("stall", method="GET", target=topic)
    reassign(cluster[1], topic, [1, 2])
    wait_until(lambda: rule.hits, "the follower to read the store")

    fill(client, local, 20)
    assert client.list_offset(topic, 0, version=10, timeout_ms=50).error_code == (
        Error.REQUEST_TIMED_OUT
    )
    assert not client.fetch(topic, 0).records
    assert cluster.partition(topic).isr_nodes == [1]
    cluster.stop()

    proxy.heal()
    cluster.start()
    wait_for_isr(cluster[1], topic, [1, 2])
    assert [batch.base_offset for batch in stored_batches(cluster[2], topic)] == [40]
    assert list_offset(cluster.leader(topic).connect(), topic, 0).offset == 0
