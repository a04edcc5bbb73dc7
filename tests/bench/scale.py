"""Measures Klamm at one size and at ten times that size, to show that cost grows linearly.

Unless a row has its own bound, the target is that the cost per item grows by less than 50%."""

import functools
import statistics
import sys
import time

from bench import generator, traffic
from bench.measure import alternate, cpu_during, new_node_manager, resident_bytes, seconds_to_start
from bench.report import Table, new_parser, rounded, spread
from support.client import LATEST
from support.errors import Error
from support.groups import ClassicMember, ConsumerMember, form_group, wait_for_state
from support.records import build_batch
from support.util import wait_until

MAX_GROWTH = 1.5
IDLE_SECONDS = 3
PARTITIONS_PER_TOPIC = 1000


def idle_percent(node):
    time.sleep(0.5)
    return cpu_during(lambda: time.sleep(IDLE_SECONDS), node)[0] / IDLE_SECONDS * 100


def connections(manager, count):
    node = manager.broker({"max.connections": count + 100})
    generator.reconnect(node.port, traffic.API_VERSIONS, 100)
    before = resident_bytes(node)

    def connect(number):
        client = node.connect(source=f"127.0.1.{number % 250 + 1}")
        client.send_bytes(traffic.API_VERSIONS)
        client.receive_frame()
        return client

    seconds, _clients = cpu_during(lambda: [connect(number) for number in range(count)], node)
    figures = seconds / count, (resident_bytes(node) - before) / count, idle_percent(node)
    assert node.metrics().value("klamm_connections", listener="PLAINTEXT") == count
    node.close_clients()
    return figures


def write_to_each(client, topic):
    batch = build_batch(traffic.SMALL)
    data = [{"index": index, "records": batch} for index in range(PARTITIONS_PER_TOPIC)]
    topics = [{"name": topic, "partition_data": data}]
    reply = client.call("produce", 9, acks=1, timeout_ms=60000, topic_data=topics)
    assert not any(each.error_code for each in reply.responses[0].partition_responses)


def all_hold_a_record(client, topics):
    asked = [{"partition_index": i, "timestamp": LATEST} for i in range(PARTITIONS_PER_TOPIC)]
    return all(
        (partition.error_code, partition.offset) == (Error.NONE, 1)
        for topic in topics
        for partition in client.call(
            "list_offsets", 7, replica_id=-1, topics=[{"name": topic, "partitions": asked}]
        )
        .topics[0]
        .partitions
    )


def partitions(manager, count):
    node = manager.broker(wrapper=["prlimit", "--nofile=4096"])
    before = resident_bytes(node)
    topics = [
        traffic.new_topic(node, PARTITIONS_PER_TOPIC) for _ in range(count // PARTITIONS_PER_TOPIC)
    ]
    with node.connect() as client:
        for topic in topics:
            write_to_each(client, topic)
    size = (resident_bytes(node) - before) / count
    node.stop()
    seconds = seconds_to_start(node, lambda client: client.list_offset(topics[-1]).offset == 1)
    with node.connect() as client:
        assert all_hold_a_record(client, topics)
    return seconds, seconds / count, size, idle_percent(node)


def groups(manager, count):
    node = manager.broker()
    topic = traffic.new_topic(node)

    def form(group):
        member = ClassicMember(node, group)
        form_group(member)
        assert member.commit(topic, 0) == Error.NONE
        return member

    def keep_up(members, turns):
        for _ in range(turns):
            for member in members:
                assert member.heartbeat() == member.commit(topic, 0) == Error.NONE

    for number in range(20):
        form(f"warm-up-{number}")
    forming, members = cpu_during(lambda: [form(f"group-{n}") for n in range(count)], node)
    turns = 5000 // count
    steady, _ = cpu_during(lambda: keep_up(members, turns), node)
    node.close_clients()
    return forming / count, steady / (turns * count)


def classic_rebalance(node, count):
    members = [ClassicMember(node, "classic") for _ in range(count)]
    form_group(*members)

    def rebalance():
        for member in members:
            member.send_join()
            if member is members[0]:
                wait_for_state(members[-1].connection, "classic", "PreparingRebalance")
        assert all(member.receive_join().error_code == Error.NONE for member in members)
        assert all(member.sync().assignment == member.id.encode() for member in members)

    turns = 2500 // count
    return cpu_during(lambda: [rebalance() for _ in range(turns)], node)[0] / (turns * count)


def consumer_heartbeat(node, count):
    topic = traffic.new_topic(node, 2 * count)
    client = node.connect()
    client.wait_for_group_coordinator("consumers")
    members = [ConsumerMember(client, "consumers", f"member-{number}") for number in range(count)]

    def is_settled():
        for member in members:
            member.acknowledge_assignment()
        return all(sum(map(len, member.assigned.values())) == 2 for member in members)

    def settle():
        assert all(member.join(topic).error_code == Error.NONE for member in members)
        wait_until(is_settled, "two partitions for each member")

    settle()
    turns = 2500 // count
    seconds, _ = cpu_during(lambda: [is_settled() for _ in range(turns)], node)
    return seconds / (turns * count)


def members(manager, count):
    node = manager.broker()
    figures = classic_rebalance(node, count), consumer_heartbeat(node, count)
    node.close_clients()
    return figures


# Each benchmark's function and its larger size, followed for each figure by the title, the factor
# that converts it to the title's unit, and an upper bound if it has one.
ROWS = {
    "connections": (
        connections,
        15_000,
        ("CPU to open each, µs", 1e6, None),
        ("memory for each, idle, bytes", 1, 2000),
        ("idle CPU, %", 1, 1),
    ),
    "partitions": (
        partitions,
        20_000,
        ("restart, s", 1, 3),
        ("restart for each, µs", 1e6, None),
        ("memory for each, bytes", 1, None),
        ("idle CPU, %", 1, 1),
    ),
    "groups": (
        groups,
        1000,
        ("CPU to form each, µs", 1e6, None),
        ("CPU per heartbeat and commit, µs", 1e6, None),
    ),
    "members": (
        members,
        500,
        ("CPU for each in a classic rebalance, µs", 1e6, None),
        ("CPU per heartbeat, consumer protocol, µs", 1e6, None),
    ),
}


def on_new_broker(measure, count):
    with new_node_manager() as (manager, _):
        return measure(manager, count)


def main():
    options = new_parser(__doc__, rows=ROWS, compares=False).parse_args()
    table = Table("Size", "Figure", "At a tenth", "At that size", "Growth")
    for name in options.rows:
        measure, size, *rows = ROWS[name]
        sizes = {n: functools.partial(on_new_broker, measure, n) for n in (size // 10, size)}
        for row, figures in zip(rows, alternate(sizes, options.rounds), strict=True):
            title, scale, bound = row
            small, large = (statistics.median(each) for each in figures.values())
            cells = [spread(each, scale) for each in figures.values()]
            table.add(
                f"{size:,} {name}",
                title,
                *cells,
                f"{large / small:.2f}x",
                target=f"under {rounded(bound)}" if bound else f"under {MAX_GROWTH}x",
                is_met=large * scale < bound if bound else large / small < MAX_GROWTH,
            )
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
