"""Measures a single broker's CPU, latency and memory for the same work, beside Apache Kafka."""

import argparse
import json
import random
import statistics
import struct
import sys
import time

from bench.measure import as_shipped, cpu_seconds, new_lab, resident_bytes, spread, verdict, warmed
from support.errors import Error
from support.records import build_batch
from support.util import unique
from support.wire import encode_request, frame

GB = 1e9
_buffer = memoryview(bytearray(64 << 20))


def receive(connection):
    """Reads the one reply that is due, with as little work as Python can."""
    size = connection.recv_into(_buffer)
    while size < 4 or size < 4 + struct.unpack_from(">i", _buffer)[0]:
        count = connection.recv_into(_buffer[size:])
        assert count, "the broker closed the connection"
        size += count
    return size


def produce_frame(topic, partition, batch):
    data = [{"name": topic, "partition_data": [{"index": partition, "records": batch}]}]
    return frame(encode_request("produce", 9, {"acks": 1, "timeout_ms": 30000, "topic_data": data}))


def fetch_frames(topic, wait_ms, limit):
    """Gives a function from an offset to a frame."""
    marker = 0x0123456789ABCDEF
    wanted = [{"partition": 0, "fetch_offset": marker, "partition_max_bytes": limit}]
    body = {
        "max_wait_ms": wait_ms,
        "min_bytes": 1,
        "topics": [{"topic": topic, "partitions": wanted}],
    }
    before, after = frame(encode_request("fetch", 12, body)).split(struct.pack(">q", marker))
    return lambda offset: before + struct.pack(">q", offset) + after


def new_topic(node, partitions=1):
    topic = unique("bench")
    node.connect().create_topic(topic, partitions)
    return topic


def produce_cost(node, records, codec, *, partitions, connections, turns):
    """Returns the CPU seconds for each request, and the topic."""
    topic = new_topic(node, partitions)
    batch = build_batch(records, codec)
    clients = [node.connect() for _ in range(connections)]
    work = [(c.socket, produce_frame(topic, i % partitions, batch)) for i, c in enumerate(clients)]
    before = cpu_seconds(node)
    for _ in range(turns):
        for connection, request in work:
            connection.sendall(request)
        for connection, _request in work:
            receive(connection)
    cost = (cpu_seconds(node) - before) / (turns * connections)
    stored = sum(clients[0].list_offset(topic, partition=p).offset for p in range(partitions))
    assert stored == turns * connections * len(records)
    node.close_clients()
    return cost, topic


def small_produce(node):
    return produce_cost(node, [bytes(100)], "none", partitions=1, connections=16, turns=3000)[0]


def bulk_produce(node):
    # The first touch of a page is dear on a virtual machine, so the pages are touched beforehand.
    scratch = node.directory / "scratch"
    with scratch.open("wb") as file:
        for _ in range(9):
            file.write(_buffer)
    scratch.unlink()
    records = [bytes(1000)] * 16
    cost, topic = produce_cost(node, records, "none", partitions=8, connections=8, turns=4000)
    node.connect().delete_topic(topic)
    return cost / len(build_batch(records)) * GB


def gzip_produce(node):
    generator = random.Random(1)
    events = (
        {
            "id": generator.getrandbits(60),
            "user": f"user-{generator.randrange(9999)}",
            "kind": "view",
        }
        for _ in range(200)
    )
    records = [json.dumps(event).encode() for event in events]
    cost, _ = produce_cost(node, records, "gzip", partitions=8, connections=8, turns=1500)
    return cost / len(records) * 1e6


def cached_fetch(node):
    records, batches_per_fetch = [bytes(1000)] * 16, 64
    _, topic = produce_cost(node, records, "none", partitions=1, connections=8, turns=512)
    size = len(build_batch(records)) * batches_per_fetch
    request_at = fetch_frames(topic, 0, size)
    client = node.connect()
    before, fetched = cpu_seconds(node), 0
    for _ in range(40):
        for offset in range(0, 8 * 512 * len(records), batches_per_fetch * len(records)):
            client.socket.sendall(request_at(offset))
            assert receive(client.socket) > size
            fetched += size
    cost = (cpu_seconds(node) - before) / fetched * GB
    client.delete_topic(topic)
    return cost


def delivery_times(node):
    topic = new_topic(node)
    producer, consumer = node.connect(), node.connect()
    request, request_at = (
        produce_frame(topic, 0, build_batch([bytes(100)])),
        fetch_frames(topic, 9000, 9000),
    )
    times = []
    for offset in range(2000):
        consumer.socket.sendall(request_at(offset))
        time.sleep(0.0005)
        start = time.perf_counter()
        producer.socket.sendall(request)
        assert receive(consumer.socket) > 100
        times.append(time.perf_counter() - start)
        receive(producer.socket)
    node.close_clients()
    return statistics.quantiles(times, n=100)


def connection_cost(node):
    request, count = frame(encode_request("api_versions", 0, {})), 4000
    before = cpu_seconds(node)
    for number in range(count):
        with node.connect(source=f"127.0.1.{number % 200 + 1}") as client:
            client.socket.sendall(request)
            receive(client.socket)
    return (cpu_seconds(node) - before) / count


def session_round(node):
    """Gives a function that times a produce and the incremental fetch that returns it."""
    count = 2000
    topic, client = new_topic(node, count), node.connect()
    batch, offsets = build_batch([bytes(100)]), [0] * count

    def fetch(session_id, epoch, indexes):
        wanted = [
            {"partition": i, "fetch_offset": offsets[i], "partition_max_bytes": 9000}
            for i in indexes
        ]
        topics = [{"topic": topic, "partitions": wanted}]
        reply = client.call("fetch", 12, session_id=session_id, session_epoch=epoch, topics=topics)
        assert reply.error_code == Error.NONE
        return reply

    def one_round():
        session_id, turns = (
            fetch(0, 0, range(count)).session_id,
            3000 if node.kind == "klamm" else 400,
        )
        before = cpu_seconds(node)
        for turn in range(turns):
            client.socket.sendall(produce_frame(topic, 7, batch))
            receive(client.socket)
            assert fetch(session_id, turn + 1, [7]).responses[0].partitions[0].records
            offsets[7] += 1
        return (cpu_seconds(node) - before) / turns

    return one_round


def start_time(node):
    """Of a node that has been set up, and is empty."""
    node.stop()
    start = time.perf_counter()
    node.start(wait=False)
    while True:
        try:
            with node.connect() as client:
                if client.metadata().brokers:
                    return time.perf_counter() - start
        except ConnectionError:
            time.sleep(0.002)


# Each row has its unit's scale, and how many times less than Kafka's the figure should be.
ROWS = {
    "Start to serving, empty, ms": (1e3, 40),
    "Resident memory, idle, MB": (1e-6, 20),
    "CPU per produce of one 100 B record, 16 connections, us": (1e6, 3),
    "CPU per GB produced, 16 KB batches to 8 partitions, s": (1, 2),
    "Resident memory after that load, MB": (1e-6, 15),
    "CPU per GB fetched from the page cache, s": (1, 1.2),
    "CPU per million gzip JSON records, s": (1, 2),
    "Produce to parked consumer, p50, us": (1e6, 2),
    "Produce to parked consumer, p99, us": (1e6, 2),
    "CPU per connect, ApiVersions and close, us": (1e6, 3),
    "CPU per produce and incremental fetch, 1 of 2,000 partitions changed, us": (1e6, 30),
}


def measure(lab, kind, rounds):
    """Yields the figures of each row."""
    node = lab.broker(**as_shipped(kind, {"log.segment.delete.delay.ms": 0}))
    yield [start_time(node) for _ in range(rounds)]
    yield [resident_bytes(node)]
    yield warmed(lambda: small_produce(node), rounds)
    yield warmed(lambda: bulk_produce(node), rounds)
    yield [resident_bytes(node)]
    yield warmed(lambda: cached_fetch(node), rounds)
    yield warmed(lambda: gzip_produce(node), rounds)
    percentiles = []

    def median_delivery():
        percentiles.append(delivery_times(node))
        return percentiles[-1][49]

    yield warmed(median_delivery, rounds)
    yield [each[98] for each in percentiles[-rounds:]]
    yield warmed(lambda: connection_cost(node), rounds)
    yield warmed(session_round(node), rounds)
    node.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without-kafka", action="store_true")
    options = parser.parse_args()

    with new_lab() as (lab, _):
        ours = list(measure(lab, "klamm", options.rounds))
        theirs = ours if options.without_kafka else list(measure(lab, "kafka", options.rounds))
    is_met = True
    print("| Work | Klamm | Kafka | Ratio | Target |\n|---|---|---|---|---|")
    for (name, (scale, target)), klamm, kafka in zip(ROWS.items(), ours, theirs, strict=True):
        if options.without_kafka:
            print(f"| {name} | {spread(klamm, scale)} | | | |")
            continue
        ratio = statistics.median(kafka) / statistics.median(klamm)
        is_met = is_met and ratio >= target
        figures = f"{spread(klamm, scale)} | {spread(kafka, scale)}"
        print(f"| {name} | {figures} | {ratio:.1f}x | {target}x |")
    return 0 if options.without_kafka else verdict(is_met)


if __name__ == "__main__":
    sys.exit(main())
