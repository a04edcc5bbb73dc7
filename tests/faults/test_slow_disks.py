"""A disk that hangs harms only the clients of its own partitions. Each test holds the disk's calls,
and checks what still makes progress meanwhile."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import admin
from support.cli import klamm
from support.client import EARLIEST, LATEST
from support.configs import Resource, alter, set_quotas
from support.disk import SlowIO
from support.disk.slow import CHANGES
from support.errors import Error
from support.fetching import by_partition, values, wanted
from support.pki import new_authority
from support.records import build_batch
from support.replicas import frozen, wait_for_isr
from support.storage import SMALL_SEGMENTS, files, fill, numbers, produce_when_possible, value_of
from support.util import WAIT_SECONDS, unique, wait_until

# All connections, coordinator shards and fetchers share the loop that a hung call would take.
ONE_LOOP = {"num.network.threads": 1}
NEVER_STALLED = {"klamm.log.dir.stall.timeout.ms": 3_600_000}
LARGE = bytes(200_000)


class TwoDisks:
    """A node that has not started yet, with the metadata log on its healthy disk."""

    def __init__(self, node):
        self.node = node
        self.healthy, self.slow = node.data_dir, node.directory / "slow"
        node.config["log.dirs"] = f"{self.healthy},{self.slow}"
        self.io = SlowIO(node)

    def place(self, topic, disk, partition=0):
        dirs = [{"path": str(disk), "topics": [{"name": topic, "partitions": [partition]}]}]
        with self.node.connect() as client:

            def is_placed():
                client.call("alter_replica_log_dirs", 2, dirs=dirs)
                return (disk / f"{topic}-{partition}").exists()

            wait_until(is_placed, f"{topic} to be in {disk}")

    def topic_on(self, disk, config=None, partitions=1):
        topic = unique()
        with self.node.connect() as client:
            client.create_topic(topic, partitions, config=config)
        for partition in range(partitions):
            self.place(topic, disk, partition)
        return topic


@pytest.fixture
def two_disks(new_broker):
    started = []

    def start(config=None, **options):
        config = ONE_LOOP | NEVER_STALLED | (config or {})
        disks = TwoDisks(new_broker(config, start=False, **options))
        started.append(disks)
        disks.node.start()
        return disks

    yield start
    for disks in started:
        disks.io.clear_rules()


@pytest.fixture
def two_disk_cluster(new_cluster):
    """Returns a function that starts three brokers, and gives the cluster and their disks by id."""
    disks = {}

    def start(config):
        cluster = new_cluster(3, ONE_LOOP | config, controllers=1, start=False)
        disks.update({node.node_id: TwoDisks(node) for node in cluster.brokers})
        return cluster.start(), disks

    yield start
    for node_disks in disks.values():
        node_disks.io.clear_rules()


def send_produce(client, topic, value, partition=0, acks=-1):
    data = {
        "name": topic,
        "partition_data": [{"index": partition, "records": build_batch([value])}],
    }
    client.send("produce", 12, acks=acks, timeout_ms=600_000, topic_data=[data])


def receive_produce(client):
    return client.receive().responses[0].partition_responses[0]


def assert_serves(node, topic):
    """Writes to the topic, and reads the records back."""
    with node.connect() as client:
        first = client.list_offset(topic, LATEST).offset
        fill(client, topic, 30, first=first)
        assert numbers(client, topic, offset=first) == list(range(first, first + 30))


def test_a_write_that_hangs_holds_up_only_its_own_disk(two_disks, group):
    disks = two_disks({"offsets.topic.num.partitions": 1, "broker.heartbeat.interval.ms": 50})
    node = disks.node
    client = node.connect()
    client.wait_for_group_coordinator(group)
    disks.place("__consumer_offsets", disks.healthy)
    healthy = disks.topic_on(disks.healthy, SMALL_SEGMENTS)
    slow = disks.topic_on(disks.slow, partitions=12)
    for partition in range(12):
        fill(client, slow, 1, partition)

    def heartbeat_count():
        return node.metrics().total("klamm_requests_total", api="BrokerHeartbeat")

    with disks.io.hold(CHANGES, disks.slow) as rule:
        producers = [node.connect() for _ in range(12)]
        for partition, producer in enumerate(producers):
            for number in (1, 2, 3):
                send_produce(producer, slow, value_of(number), partition)
        rule.wait_for_callers(2)

        assert_serves(node, healthy)
        assert client.commit_offset(group, healthy, 7) == Error.NONE
        assert client.committed_offset(group, healthy).committed_offset == 7
        before = heartbeat_count()
        wait_until(lambda: heartbeat_count() > before + 2, "heartbeats")
        # The hung partition's own earlier records can still be read.
        assert numbers(client, slow) == [0]

        def is_old():
            labels = {"executor": "disk-writes", "dir": str(disks.slow)}
            return node.metrics().value("klamm_executor_oldest_job_seconds", **labels) > 0.3

        wait_until(is_old, "the hung write to show")
        client.create_topic("new", 4)
        assert_serves(node, "new")
        client.delete_topic("new")
        wait_until(lambda: not (disks.healthy / "new-0").exists(), "the deletion")
        assert not any(producer.is_readable() for producer in producers)

    for partition, producer in enumerate(producers):
        assert [receive_produce(producer).base_offset for _ in range(3)] == [1, 2, 3]
        assert numbers(client, slow, partition) == [0, 1, 2, 3]
    assert node.metrics().value("klamm_log_dir_blocked_loops_total", dir=str(disks.slow)) >= 1


def test_the_time_of_a_write_counts_against_the_request_quota(two_disks):
    disks = two_disks()
    topic = disks.topic_on(disks.slow)
    client = disks.node.connect()
    fill(client, topic, 1)
    set_quotas(client, {"user": "ANONYMOUS"}, {"request_percentage": 2})

    def is_throttled():
        send_produce(client, topic, b"slow")
        return client.receive().throttle_time_ms > 0

    with disks.io.delay("write", disks.slow, 300):
        wait_until(is_throttled, "a throttle time")


def test_syncs_that_hang_hold_up_no_roll_and_no_change(two_disks):
    disks = two_disks({"replica.high.watermark.checkpoint.interval.ms": 20})
    client = disks.node.connect()
    healthy = disks.topic_on(disks.healthy, SMALL_SEGMENTS | {"flush.messages": 1})
    slow = disks.topic_on(disks.slow, SMALL_SEGMENTS, partitions=16)
    with disks.io.hold("sync", disks.slow) as rule:
        for partition in range(16):
            fill(client, slow, 30, partition)
        rule.wait_for_callers()
        labels = {"executor": "disk-flushes", "dir": str(disks.slow)}
        assert disks.node.metrics().value("klamm_executor_jobs", **labels) >= 16

        assert_serves(disks.node, healthy)
        assert len(files(disks.node, healthy)) > 1
        alter(client, Resource.TOPIC, healthy, {"retention.ms": 123_456_789})
        client.create_topic("new", 40)
        assert list(disks.slow.glob("new-*")), "creating a log needs no fsync"
        assert_serves(disks.node, "new")


def test_hung_writes_leave_the_memory_budget_to_the_healthy_disk(two_disks):
    disks = two_disks({"queued.max.request.bytes": 4 << 20})
    healthy, slow = disks.topic_on(disks.healthy), disks.topic_on(disks.slow)
    client = disks.node.connect()
    fill(client, slow, 1)
    with disks.io.hold("write", disks.slow) as rule:
        first = disks.node.connect()
        send_produce(first, slow, LARGE)
        rule.wait_for_callers()
        labels = {"executor": "disk-writes", "dir": str(disks.slow)}
        wait_until(
            lambda: disks.node.metrics().value("klamm_executor_oldest_job_seconds", **labels) > 0.3
        )
        producers = [disks.node.connect() for _ in range(60)]
        for producer in producers:
            send_produce(producer, slow, LARGE)
        for _ in range(20):
            assert client.produce(healthy, [LARGE]).error_code == Error.NONE

    errors = [receive_produce(producer).error_code for producer in [first, *producers]]
    assert set(errors) == {Error.NONE, Error.KAFKA_STORAGE_ERROR}
    assert client.list_offset(slow, LATEST).offset == 1 + errors.count(Error.NONE)


@pytest.mark.parametrize("size", [3000, 8000])
def test_small_writes_of_producers_that_reconnect_stay_within_the_budget(two_disks, size):
    disks = two_disks({"queued.max.request.bytes": 1 << 20})
    healthy, slow = disks.topic_on(disks.healthy), disks.topic_on(disks.slow)
    client = disks.node.connect()
    fill(client, slow, 1)
    with disks.io.hold("write", disks.slow) as rule:
        send_produce(disks.node.connect(), slow, b"first")
        rule.wait_for_callers()
        labels = {"executor": "disk-writes", "dir": str(disks.slow)}
        wait_until(
            lambda: disks.node.metrics().value("klamm_executor_oldest_job_seconds", **labels) > 0.3
        )
        for _ in range(400):
            with disks.node.connect() as producer:
                send_produce(producer, slow, bytes(size))
                fill(client, healthy, 1)
        assert client.produce(healthy, [LARGE]).error_code == Error.NONE

    produce_when_possible(client, slow, b"last")
    kept_count = client.list_offset(slow, LATEST).offset - 3
    assert 0 < kept_count * size < 1 << 20


def test_cold_reads_that_hang_keep_no_other_disks_cold_read_from_starting(two_disks):
    disks = two_disks()
    client = disks.node.connect()
    topic = disks.topic_on(disks.slow, partitions=3)
    disks.place(topic, disks.healthy, 2)
    for partition in range(3):
        assert client.produce(topic, [LARGE], partition).error_code == Error.NONE

    with disks.io.hold("read", disks.slow), disks.io.delay("read", disks.healthy, 1):
        topics = wanted(topic, {0: 0, 1: 0, 2: 0})
        reply = by_partition(client.call("fetch", 12, max_bytes=2 << 20, topics=topics))
        assert [values(reply[partition]) for partition in range(3)] == [[], [], [LARGE]]


def test_cold_reads_that_hang_hold_up_no_other_read(two_disks):
    disks = two_disks()
    client = disks.node.connect()
    topic = disks.topic_on(disks.slow, partitions=2)
    disks.place(topic, disks.healthy, 1)
    for partition in (0, 1):
        assert client.produce(topic, [LARGE], partition).error_code == Error.NONE

    with disks.io.hold("read", disks.slow) as rule, disks.io.delay("read", disks.healthy, 1):
        readers = [disks.node.connect() for _ in range(32)]
        for reader in readers:
            reader.send("fetch", 12, max_wait_ms=600_000, min_bytes=1, topics=wanted(topic, {0: 0}))
        rule.wait_for_callers(8)

        client.create_topic("new")
        assert_serves(disks.node, "new")
        assert client.list_offset(topic, 0, partition=1).offset == 0
        both = wanted(topic, {0: 0, 1: 0})
        reply = by_partition(
            client.call("fetch", 12, max_wait_ms=600_000, min_bytes=1, topics=both)
        )
        assert (values(reply[0]), values(reply[1])) == ([], [LARGE])
        assert not any(reader.is_readable() for reader in readers)

    for reader in readers:
        assert values(by_partition(reader.receive())[0]) == [LARGE]


def test_a_sendfile_that_hangs_after_the_cache_check_holds_up_no_other_connection(two_disks):
    disks = two_disks()
    client = disks.node.connect()
    healthy, slow = disks.topic_on(disks.healthy), disks.topic_on(disks.slow)
    assert client.produce(slow, [LARGE]).error_code == Error.NONE
    with disks.io.hold("late_read", disks.slow) as rule:
        readers = [disks.node.connect() for _ in range(12)]
        for reader in readers:
            reader.send("fetch", 12, topics=wanted(slow, {0: 0}))
        rule.wait_for_callers(8)
        for reader in readers[:4] + readers[9:]:
            reader.close()
        assert_serves(disks.node, healthy)
    for reader in readers[4:9]:
        assert values(by_partition(reader.receive())[0]) == [LARGE]


def test_records_that_leave_the_cache_under_a_queued_reply_hold_up_no_other_connection(two_disks):
    disks = two_disks()
    client, reader = disks.node.connect(), disks.node.connect()
    healthy, slow = disks.topic_on(disks.healthy), disks.topic_on(disks.slow)
    for _ in range(150):  # More than the sockets can buffer.
        assert client.produce(healthy, [LARGE]).error_code == Error.NONE
    assert client.produce(slow, [b"small"]).error_code == Error.NONE
    both = wanted(healthy, {0: 0}, partition_max_bytes=40 << 20) + wanted(slow, {0: 0})
    reader.send("fetch", 12, topics=both)
    assert reader.is_readable(within=WAIT_SECONDS)

    with ThreadPoolExecutor() as pool, disks.io.hold("read", disks.slow) as rule:
        reply = pool.submit(reader.receive)
        rule.wait_for_callers()
        assert_serves(disks.node, healthy)
    assert values(reply.result().responses[1].partitions[0]) == [b"small"]


def test_a_tls_connection_sends_all_that_precedes_the_records_on_a_hung_disk(two_disks, tmp_path):
    authority = new_authority(tmp_path)
    listeners = {"OPEN": "PLAINTEXT", "SECURE": "SSL"}
    disks = two_disks(authority.issue().broker_config(), listeners=listeners)
    client = disks.node.connect()
    reader = disks.node.connect("SECURE", tls=authority.client_context())
    healthy, slow = disks.topic_on(disks.healthy), disks.topic_on(disks.slow)
    for _ in range(150):  # More than the sockets can buffer.
        assert client.produce(healthy, [LARGE]).error_code == Error.NONE
    assert client.produce(slow, [b"small"]).error_code == Error.NONE
    both = wanted(healthy, {0: 0}, partition_max_bytes=40 << 20) + wanted(slow, {0: 0})
    reader.send("fetch", 12, topics=both)
    size = int.from_bytes(reader.receive_bytes(4), "big")
    tail_size = 100  # Covers the small batch and the fields after it.

    with disks.io.hold("read", disks.slow) as rule:
        reader.receive_bytes(size - tail_size)
        rule.wait_for_callers()
    assert b"small" in reader.receive_bytes(tail_size)


def test_flush_ms_and_the_other_disks_retention_do_not_wait_for_a_hung_retention(two_disks):
    disks = two_disks({"log.retention.check.interval.ms": 20})
    client = disks.node.connect()
    stuck, expiring = (disks.topic_on(disk, SMALL_SEGMENTS) for disk in (disks.slow, disks.healthy))
    flushed = disks.topic_on(disks.slow, {"flush.ms": 50})
    fill(client, stuck, 30)
    fill(client, expiring, 30)
    with disks.io.hold("rename remove", disks.slow / f"{stuck}-0") as retention:
        alter(client, Resource.TOPIC, stuck, {"retention.bytes": 1})
        retention.wait_for_callers()

        alter(client, Resource.TOPIC, expiring, {"retention.bytes": 1})
        wait_until(lambda: client.list_offset(expiring, EARLIEST).offset > 0, "retention")
        with disks.io.delay("sync", f"*/{flushed}-0/*.log", 1) as syncs:
            fill(client, flushed, 1)
            wait_until(lambda: syncs.hits, "flush.ms")


def test_compaction_waits_for_no_throttled_move_and_no_other_disk(two_disks):
    disks = two_disks({"log.cleaner.backoff.ms": 20})
    client = disks.node.connect()
    compacted = SMALL_SEGMENTS | {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.01}
    stuck, topic = (disks.topic_on(disk, compacted) for disk in (disks.slow, disks.healthy))
    moving = disks.topic_on(disks.healthy)
    assert client.produce(moving, [LARGE]).error_code == Error.NONE
    alter(client, Resource.BROKER, 1, {"replica.alter.log.dirs.io.max.bytes.per.second": 1})
    dirs = [{"path": str(disks.slow), "topics": [{"name": moving, "partitions": [0]}]}]
    client.call("alter_replica_log_dirs", 2, dirs=dirs)
    wait_until(lambda: list(disks.slow.glob("*-future")), "the move to begin")

    with disks.io.hold("create", f"*/{stuck}-0/*.cleaned") as rule:
        fill(client, stuck, 40, key=b"k")
        rule.wait_for_callers()
        fill(client, topic, 40, key=b"k")
        wait_until(lambda: len(client.read_all(topic)) < 20, "compaction")
    assert (disks.healthy / f"{moving}-0").exists()


def create_on_both_disks(cluster, disks):
    """Partition 0 is on each broker's slow disk, and partition 1 on its healthy one."""
    topic = unique()
    cluster.create_topic(topic, assignment=[[1, 2, 3], [1, 2, 3]])
    for node_disks in disks.values():
        node_disks.place(topic, node_disks.slow, 0)
        node_disks.place(topic, node_disks.healthy, 1)
    with cluster[1].connect() as client:
        for partition in (0, 1):
            fill(client, topic, 1, partition)
    return topic


def test_a_followers_hung_disk_stops_no_replication_to_its_other_disk(two_disk_cluster):
    cluster, disks = two_disk_cluster(NEVER_STALLED | {"replica.lag.time.max.ms": 600_000})
    topic = create_on_both_disks(cluster, disks)
    waiting, client = cluster[1].connect(), cluster[1].connect()
    with disks[2].io.hold(CHANGES, disks[2].slow) as rule:
        send_produce(waiting, topic, value_of(1))
        rule.wait_for_callers()
        fill(client, topic, 20, 1, first=1)
        assert not waiting.is_readable()
    assert receive_produce(waiting).error_code == Error.NONE
    wait_for_isr(cluster[1], topic, [1, 2, 3], 1)


def test_a_leaders_hung_reads_stop_no_replication_from_its_other_disk(two_disk_cluster):
    cluster, disks = two_disk_cluster(NEVER_STALLED)
    topic = create_on_both_disks(cluster, disks)
    client = cluster[1].connect()
    cluster[2].stop()
    assert client.produce(topic, [LARGE]).error_code == Error.NONE
    with disks[1].io.hold("read", disks[1].slow) as rule:
        cluster[2].start()
        rule.wait_for_callers()
        wait_for_isr(cluster[1], topic, [1, 2, 3], 1)
        fill(client, topic, 20, 1, first=1)
        assert rule.waiting <= 2, "the follower's session keeps its read"
    wait_for_isr(cluster[1], topic, [1, 2, 3])


def test_transactional_commits_that_waited_for_a_write_do_not_wait_for_replication(
    two_disk_cluster, group
):
    cluster, disks = two_disk_cluster(
        NEVER_STALLED
        | {"offsets.topic.num.partitions": 1, "offsets.topic.replication.factor": 3}
        | {"replica.lag.time.max.ms": 600_000, "broker.session.timeout.ms": 600_000}
        | {"transaction.partition.verification.enable": "false"}
    )
    topic = unique()
    cluster.create_topic(topic, assignment=[[1, 2, 3]])
    leader_id = cluster[1].connect().find_coordinator(group)
    client = cluster[leader_id].connect()
    wait_until(lambda: client.commit_offset(group, topic, 0) == Error.NONE, "the coordinator")
    producers = [cluster[leader_id].connect() for _ in range(5)]

    def log_end():
        return client.list_offset("__consumer_offsets", LATEST, replica_id=-2).offset

    end = log_end() + len(producers)
    with frozen(cluster[leader_id % 3 + 1]):
        with disks[leader_id].io.hold("write", "*/__consumer_offsets-0/*.log") as rule:
            for number, producer in enumerate(producers):
                producer.send(
                    "txn_offset_commit",
                    3,
                    transactional_id=f"id-{number}",
                    group_id=group,
                    producer_id=number,
                    topics=[{"name": topic, "partitions": [{"committed_offset": 1}]}],
                )
            rule.wait_for_callers()
        wait_until(lambda: log_end() == end, "every commit to be in the log")
    for producer in producers:
        assert producer.receive().topics[0].partitions[0].error_code == Error.NONE


def problems(node):
    result = klamm("cluster", "status", "--json", "-b", node.bootstrap, status=None)
    return {(row["problem"], row["node"]) for row in json.loads(result.stdout)["problems"]}


def test_a_stalled_disk_gives_up_its_leaderships_and_takes_them_back(two_disk_cluster):
    config = {"klamm.log.dir.stall.timeout.ms": 600, "replica.lag.time.max.ms": 600_000}
    cluster, disks = two_disk_cluster(config | {"leader.imbalance.check.interval.seconds": 1})
    topic = create_on_both_disks(cluster, disks)
    slow_dir = str(disks[1].slow)
    hung, queued = cluster[1].connect(), cluster[1].connect()

    with disks[1].io.hold(CHANGES, disks[1].slow) as rule:
        send_produce(hung, topic, value_of(666))
        rule.wait_for_callers()
        send_produce(queued, topic, value_of(667))
        admin.wait_for_partition(cluster[2], topic, leader=2, isr={2, 3})
        assert receive_produce(queued).error_code == Error.NOT_LEADER_OR_FOLLOWER
        produce_when_possible(cluster[2].connect(), topic, value_of(1))

        fill(queued, topic, 5, 1, first=1)
        admin.wait_for_partition(cluster[2], topic, 1, leader=1, isr={1, 2, 3})
        cluster[1].wait_for_log(f"the log directory {slow_dir} has stalled")
        assert cluster[1].metrics().value("klamm_log_dir_stalled", dir=slow_dir) == 1
        assert ("log_dir_stalled", 1) in problems(cluster[3])
        wait_until(
            lambda: cluster[3].metrics().value("klamm_health_problems", kind="log_dir_stalled") == 1
        )

    # The hung write reached the old leader's log after its epoch had ended.
    assert receive_produce(hung).error_code == Error.NOT_LEADER_OR_FOLLOWER
    admin.wait_for_partition(cluster[1], topic, leader=1, isr={1, 2, 3})
    produce_when_possible(hung, topic, value_of(2))
    assert numbers(hung, topic) == [0, 1, 2]
    wait_until(lambda: not problems(cluster[3]), "a healthy cluster")


def test_a_stalled_follower_leaves_the_isr_and_rejoins(two_disk_cluster):
    config = {"klamm.log.dir.stall.timeout.ms": 600, "replica.lag.time.max.ms": 600_000}
    cluster, disks = two_disk_cluster(config)
    topic = create_on_both_disks(cluster, disks)
    with disks[3].io.hold(CHANGES, disks[3].slow):
        fill(cluster[1].connect(), topic, 5, first=1)
        wait_for_isr(cluster[1], topic, [1, 2])
    wait_for_isr(cluster[1], topic, [1, 2, 3])
    cluster[1].stop()
    cluster[2].stop()
    admin.wait_for_partition(cluster[3], topic, leader=3)
    assert numbers(cluster[3].connect(), topic) == list(range(6))


def test_a_stalled_disk_keeps_a_partition_that_has_no_other_replica(two_disk_cluster):
    cluster, disks = two_disk_cluster({"klamm.log.dir.stall.timeout.ms": 200})
    topic = unique()
    cluster.create_topic(topic, assignment=[[1]], config={"min.insync.replicas": 1})
    disks[1].place(topic, disks[1].slow)
    hung = cluster[1].connect()
    fill(hung, topic, 1)
    with disks[1].io.hold(CHANGES, disks[1].slow):
        send_produce(hung, topic, value_of(1))
        wait_until(lambda: ("log_dir_stalled", 1) in problems(cluster[2]))
        assert numbers(cluster[1].connect(), topic) == [0]
    assert receive_produce(hung).error_code == Error.NONE
    assert numbers(hung, topic) == [0, 1]
