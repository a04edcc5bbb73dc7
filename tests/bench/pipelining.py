"""Measures one producer's throughput at acks=all between distant brokers, on Klamm and on Kafka.

Two brokers reach each other through proxies that add a round trip of 30 ms. The producer uses
librdkafka with 5 requests in flight, and reaches the leader with no added delay. The target: twice
Kafka's throughput."""

import asyncio
import contextlib
import sys
import threading
import time

from confluent_kafka import Producer

from bench.measure import default_options, new_node_manager
from bench.report import Comparison, new_parser
from support.util import WAIT_SECONDS, unique

ONE_WAY_SECONDS = 0.015
MIN_RATIO = 2
VALUE = bytes(1000)


async def relay(reader, writer):
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            loop.call_later(ONE_WAY_SECONDS, writer.write, data)
    loop.call_later(ONE_WAY_SECONDS, writer.close)


async def serve(host, port, target_port):
    async def on_connected(reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection(host, target_port)
        except ConnectionError:
            writer.close()
            return
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    async with await asyncio.start_server(on_connected, host, port) as server:
        await server.serve_forever()


def put_behind_proxy(node):
    port = node.spare_port()
    proxy = serve(node.host, port, node.ports["PEERS"])
    threading.Thread(target=asyncio.run, args=(proxy,), daemon=True).start()
    node.config["advertised.listeners"] = f"NEAR://{node.bootstrap},PEERS://{node.host}:{port}"


def bytes_per_second(cluster, count):
    topic = unique("bench")
    cluster.create_topic(topic, config={"min.insync.replicas": 2}, assignment=[[1, 2]])
    in_flight = {"acks": "all", "max.in.flight": 5, "batch.size": 16384}
    producer = Producer({"bootstrap.servers": cluster.bootstrap, **in_flight})
    errors = []

    def send(records):
        for _ in range(records):
            producer.produce(
                topic, VALUE, on_delivery=lambda error, _: error and errors.append(error)
            )
        assert producer.flush(WAIT_SECONDS) == 0
        assert not errors

    send(100)
    start = time.perf_counter()
    send(count)
    return count * len(VALUE) / (time.perf_counter() - start)


def measure(kind, options):
    with new_node_manager() as (manager, _):
        defaults = default_options(kind, {"inter.broker.listener.name": "PEERS"})
        listeners = {"NEAR": "PLAINTEXT", "PEERS": "PLAINTEXT"}
        cluster = manager.cluster(2, listeners=listeners, start=False, **defaults)
        for node in cluster.brokers:
            put_behind_proxy(node)
        cluster.start()
        bytes_per_second(cluster, options.records)
        return [bytes_per_second(cluster, options.records) for _ in range(options.rounds)]


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--records", type=int, default=1500, help="in each round")
    options = parser.parse_args()

    figures = {kind: measure(kind, options) for kind in options.kinds}
    table = Comparison()
    title = "One producer at acks=all, 30 ms between brokers, MB/s"
    table.compare(title, figures, 1e-6, ratio=MIN_RATIO, is_rate=True)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
