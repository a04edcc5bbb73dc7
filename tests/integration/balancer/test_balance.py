"""Plans on the sizes, traffic and disks that real brokers report."""

from collections import Counter

from support import balancer
from support.balancer import HOLD, UNLIMITED, Kind, State
from support.errors import Error
from support.load import Load, assert_replicas_identical
from support.quorum import quorum_leader
from support.util import wait_until


def stored_bytes(node, topic):
    return sum(path.stat().st_size for path in node.data_dir.glob(f"{topic}-*/*.log"))


def test_a_plan_fills_a_new_broker_through_a_controller_failover(new_cluster, topic):
    cluster = new_cluster(3, {"offsets.topic.num.partitions": 4}, voters=3)
    bulk = f"{topic}-bulk"
    cluster.create_topic(bulk, 8, 1)
    values = balancer.fill(cluster, bulk, 4)
    cluster.create_topic(topic, 4, 3)
    with Load(cluster, topic) as load:
        cluster.add(4).start()
        cluster.start()
        shown = balancer.start(cluster, balancer.plan(cluster, Kind.BALANCE), HOLD)
        balancer.wait_for_status(cluster, lambda s: s.copied_bytes > 0, "the copy to begin")

        controller = quorum_leader(cluster.voters)
        controller.kill()
        resumed = balancer.status(cluster)
        assert (resumed.plan_id, resumed.state) == (shown.plan_id, State.RUNNING)
        assert (resumed.total_moves, resumed.throttle_bytes_per_s) == (len(shown.moves), HOLD)
        cluster.start()
        balancer.carry_out(cluster, shown, UNLIMITED)
        load.wait_for_progress()

    for move in shown.moves:
        wait_until(
            lambda m=move: balancer.replicas(cluster, m.topic)[m.partition_index] == m.new_replicas,
            f"{move} to be in the metadata",
        )
    assert balancer.replica_counts(cluster, bulk) == dict.fromkeys([1, 2, 3, 4], 2)
    assert balancer.replica_counts(cluster, topic) == dict.fromkeys([1, 2, 3, 4], 3)
    assert_replicas_identical(cluster, topic)
    for index in range(8):
        with cluster.leader(bulk, index).connect() as client:
            assert [record.value for record in client.read_all(bulk, index)] == values


def test_brokers_report_sizes_and_traffic_and_a_second_plan_is_empty(new_cluster, topic):
    cluster = new_cluster(2)
    cluster.create_topic(topic, assignment=[[1]] * 4)
    balancer.fill(cluster, topic, 2)
    with cluster[1].connect() as client:
        client.read_all(topic)

    shown = balancer.plan(cluster, Kind.BALANCE)
    full, empty = shown.brokers
    assert (full.before.replicas, full.before.leaders, empty.before.bytes) == (4, 4, 0)
    assert full.before.bytes == stored_bytes(cluster[1], topic)
    assert full.before.write_bytes_per_s > full.before.read_bytes_per_s > 0
    assert full.capacity_bytes > full.before.bytes
    assert full.after.bytes == empty.after.bytes == shown.copy_bytes
    assert balancer.replica_counts(cluster, topic) == {1: 4}

    balancer.carry_out(cluster, shown)
    wait_until(lambda: Counter(balancer.leaders(cluster, topic)) == {1: 2, 2: 2}, "even leaders")
    assert balancer.plan(cluster, Kind.BALANCE).moves == []

    balancer.carry_out(
        cluster, balancer.plan(cluster, Kind.REPLICATE, topics=[topic], replication_factor=2)
    )
    wait_until(lambda: balancer.replica_counts(cluster, topic) == {1: 4, 2: 4}, "two replicas")
    assert_replicas_identical(cluster, topic)


def test_a_report_spans_several_requests(new_broker, topic):
    broker = new_broker()
    with broker.connect() as client:
        client.create_topic(topic, 2010)
        for index in (0, 1999, 2000, 2009):
            wait_until(lambda i=index: client.produce(topic, [b"x"], i).error_code == Error.NONE)
    (figures,) = balancer.plan(broker, Kind.BALANCE).brokers
    assert figures.before.bytes == stored_bytes(broker, topic) > 0


def test_replicas_move_between_a_brokers_directories(new_broker, topic, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    broker = new_broker({"log.dirs": first})
    with broker.connect() as client:
        client.create_topic(topic, 4)
        for index in range(4):
            for _ in range(3):
                assert client.produce(topic, [bytes(900_000)], index).error_code == Error.NONE
    broker.restart({"log.dirs": f"{first},{second}"})

    def names_in(directory, suffix="[0-9]"):
        return [path.name for path in directory.glob(f"{topic}-{suffix}")]

    held = balancer.start(broker, balancer.plan(broker, Kind.BALANCE), HOLD)
    assert (held.copy_bytes, len(held.moves)) == (0, 2)
    wait_until(lambda: names_in(second, "*-future"), "a copy to begin")
    assert balancer.cancel(broker) == Error.NONE
    wait_until(lambda: not names_in(second, "*-future"), "the copy to be dropped")
    assert len(names_in(first)) == 4

    shown = balancer.start(broker, balancer.plan(broker, Kind.BALANCE), HOLD)
    wait_until(lambda: names_in(second, "*-future"), "a copy to begin")
    broker.restart()
    balancer.carry_out(broker, shown, UNLIMITED)
    assert (len(names_in(first)), len(names_in(second))) == (2, 2)
    with broker.connect() as client:
        assert [len(client.read_all(topic, index)) for index in range(4)] == [3] * 4


def test_a_new_replica_goes_to_the_planned_directory(new_cluster, topic, tmp_path):
    cluster = new_cluster(1)
    cluster.create_topic(topic, 4)
    balancer.fill(cluster, topic, 3)
    directories = [tmp_path / "first", tmp_path / "second"]
    cluster.add(2, config={"log.dirs": ",".join(map(str, directories))})
    cluster.start()
    balancer.carry_out(cluster, balancer.plan(cluster, Kind.BALANCE))
    assert [len(list(path.glob(f"{topic}-*"))) for path in directories] == [1, 1]
