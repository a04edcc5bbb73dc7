"""The lag metrics, for partitions that the group's coordinator has no replica of."""

import time

import pytest
from confluent_kafka import Producer

from support.records import Record, build_batch
from support.releases import RELEASES, release_binary
from support.replicas import frozen
from support.util import unique, wait_until

HOUR_MS = 3_600_000

# A frozen broker is not fenced, so it stays the leader of its partitions.
CONFIG = {"offsets.topic.num.partitions": 1, "broker.session.timeout.ms": 120_000}


@pytest.fixture(scope="module")
def cluster(module_lab):
    return module_lab.cluster(4, CONFIG)


def coordinator_and_others(cluster, group):
    coordinator = cluster[cluster.connect().find_coordinator(group)]
    coordinator.connect().wait_for_group_coordinator(group)
    return coordinator, [node for node in cluster.brokers if node is not coordinator]


def produce(cluster, topic, count, partition=0, age_ms=0):
    timestamp = int(time.time() * 1000) - age_ms
    batch = build_batch([Record(b"x", timestamp=timestamp)] * count)
    with cluster.leader(topic, partition).connect() as client:
        wait_until(lambda: not client.produce(topic, batch, partition).error_code)


def wait_for_metrics(node, group, **wanted):
    """Waits for a scrape in which each klamm_group_<name> has its value, and returns it."""

    def scrape():
        metrics = node.metrics()
        found = {name: metrics.values(f"klamm_group_{name}", group=group) for name in wanted}
        return found == {name: [value] for name, value in wanted.items()} and metrics

    return wait_until(scrape, f"{wanted}")


def test_lag_is_reported_wherever_the_replicas_are(cluster, topic, group):
    coordinator, others = coordinator_and_others(cluster, group)
    elsewhere = [node.node_id for node in others]
    cluster.create_topic(topic, assignment=[elsewhere, [coordinator.node_id, *elsewhere[:2]]])
    produce(cluster, topic, 500, age_ms=3 * HOUR_MS)
    produce(cluster, topic, 1478, age_ms=HOUR_MS)
    produce(cluster, topic, 30, partition=1)
    client = coordinator.connect()
    assert not client.commit_offset(group, topic, 500)
    assert not client.commit_offset(group, topic, 8, partition=1)

    wait_until(
        lambda: coordinator.metrics().values("klamm_group_lag", group=group, partition=0) == [1478]
    )
    metrics = wait_for_metrics(
        coordinator, group, total_lag=1500, lag_unknown_partitions=0, lag_undated_partitions=0
    )
    assert 3600 <= metrics.value("klamm_group_lag_seconds", group=group) < 2 * 3600

    assert not client.commit_offset(group, topic, 1978)
    assert not client.commit_offset(group, topic, 30, partition=1)
    wait_for_metrics(coordinator, group, total_lag=0, lag_seconds=0)


def test_a_leader_that_hangs_leaves_the_last_lag_and_says_so(cluster, topic, group):
    coordinator, others = coordinator_and_others(cluster, group)
    leader = next(node for node in others if node not in cluster.voters)
    cluster.create_topic(topic, assignment=[[leader.node_id]])
    produce(cluster, topic, 40, age_ms=HOUR_MS)
    client = coordinator.connect()
    assert not client.commit_offset(group, topic, 10)
    wait_for_metrics(coordinator, group, lag=30, lag_unknown_partitions=0, lag_undated_partitions=0)

    with frozen(leader):
        metrics = wait_for_metrics(coordinator, group, lag_unknown_partitions=1)
        assert metrics.value("klamm_group_lag", group=group) == 30
        assert metrics.value("klamm_group_lag_seconds", group=group) >= 3600

    produce(cluster, topic, 5)
    wait_for_metrics(coordinator, group, lag=35, lag_unknown_partitions=0)


def test_a_partition_that_was_never_measured_is_unknown_and_not_zero(cluster, topic, group):
    coordinator, others = coordinator_and_others(cluster, group)
    leader = next(node for node in others if node not in cluster.voters)
    cluster.create_topic(topic, assignment=[[leader.node_id]])
    produce(cluster, topic, 40)
    assert not coordinator.connect().commit_offset(group, topic, 10)
    with frozen(leader):
        metrics = wait_for_metrics(coordinator, group, lag_unknown_partitions=1)
        assert metrics.values("klamm_group_lag", group=group) == []
        assert metrics.values("klamm_group_lag_seconds", group=group) == []


def test_a_transaction_marker_is_not_an_unread_record(new_broker, topic, group):
    node = new_broker({"transaction.state.log.num.partitions": 1})
    client = node.connect()
    client.create_topic(topic)
    producer = Producer({"bootstrap.servers": node.bootstrap, "transactional.id": unique("txn")})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"x")
    producer.commit_transaction()
    wait_until(lambda: client.list_offset(topic).offset == 2)
    client.wait_for_group_coordinator(group)
    assert not client.commit_offset(group, topic, 1)
    wait_for_metrics(node, group, lag=1, lag_seconds=0)


def test_the_partitions_that_lag_keep_their_labels_among_too_many(new_broker, topic):
    node = new_broker({"offsets.topic.num.partitions": 1})
    client = node.connect()
    client.create_topic(topic, 101)
    client.produce(topic, [b"x"] * 7, 100)
    client.wait_for_group_coordinator("any")
    for number in range(101):
        ends = [0] * 100 + [2 if number == 50 else 7]
        offsets = [{"partition_index": i, "committed_offset": end} for i, end in enumerate(ends)]
        client.call(
            "offset_commit",
            8,
            group_id=f"group-{number}",
            generation_id_or_member_epoch=-1,
            topics=[{"name": topic, "partitions": offsets}],
        )
    metrics = node.metrics()
    assert len(metrics.values("klamm_group_lag")) == 10_001
    assert metrics.value("klamm_group_lag", group="group-50", partition=100) == 5
    assert metrics.value("klamm_group_lag", group="(other)") == 0


@pytest.mark.full
def test_a_leader_from_an_earlier_release_gives_its_offsets(new_cluster, topic, group):
    config = CONFIG | {"offsets.topic.replication.factor": 1}
    cluster = new_cluster(2, config, start=False)
    cluster[1].binary = release_binary(RELEASES[0])
    cluster.start().create_topic(topic, assignment=[[1]])
    cluster.create_topic("__consumer_offsets", assignment=[[2]])
    client = cluster[2].connect()
    client.wait_for_group_coordinator(group)
    produce(cluster, topic, 40)
    assert not client.commit_offset(group, topic, 10)
    wait_for_metrics(cluster[2], group, lag=30, lag_unknown_partitions=0, lag_undated_partitions=1)
