"""Measures how a consumer reading a backlog from disk affects producers, on Klamm and on Kafka.

Four producers send one record each in turn, so some share a network thread with the consumer. The
consumer reads as fast as it can, and the backlog is evicted from the page cache before each pass.
The broker has half of the CPUs, and the clients the other half. The target: the producers' p99
stays within 2x of its value without the consumer."""

import contextlib
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from bench import generator, traffic
from bench.measure import (
    alternate,
    cpu_during,
    default_options,
    divide_cpus,
    new_node_manager,
    percentile,
    use_idle_priority,
)
from bench.report import Comparison, new_parser
from support.records import build_batch

BATCH_COUNT, BATCHES_PER_FETCH = 32768, 64
FETCH_COUNT = BATCH_COUNT // BATCHES_PER_FETCH
PRODUCERS, TURNS, PAUSE = 4, 3000, 0.0005
MAX_P99_RATIO = 2


class Backlog:
    def __init__(self, node):
        self._node, self._topic = node, traffic.new_topic(node)
        batch = build_batch(traffic.BULK)
        traffic.fill(node, self._topic, batch, BATCH_COUNT)
        offsets = [n * len(traffic.BULK) for n in range(0, BATCH_COUNT, BATCHES_PER_FETCH)]
        self._fetch_bytes = len(batch) * BATCHES_PER_FETCH
        self._frames = traffic.fetch_frames(self._topic, offsets, self._fetch_bytes)
        self._drop_pages()

    def _drop_pages(self):
        for path in (self._node.data_dir / f"{self._topic}-0").glob("*.log"):
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _read(self, client):
        """Reads the whole backlog, which must come from the disk. Returns the bytes received."""
        disk_before = disk_bytes(self._node)
        size = generator.saturate([(client, self._frames)], FETCH_COUNT)
        assert size >= FETCH_COUNT * self._fetch_bytes
        assert disk_bytes(self._node) - disk_before > size * 0.9, "the backlog was not cold"
        return size

    def _consume(self, must_stop):
        """Reads the backlog repeatedly until must_stop is set. Returns bytes per second."""
        use_idle_priority()
        size, began = 0, time.perf_counter()
        with self._node.connect() as client:
            while not must_stop.is_set():
                size += self._read(client)
                self._drop_pages()
        assert size > 0
        return size / (time.perf_counter() - began)

    def cost(self):
        """Reads the backlog once, alone. Returns the time and the broker's CPU time for a byte."""
        with self._node.connect() as client:
            began = time.perf_counter()
            seconds, size = cpu_during(lambda: self._read(client), self._node)
            elapsed = time.perf_counter() - began
        self._drop_pages()
        return elapsed / size, seconds / size

    @contextlib.contextmanager
    def consumer(self):
        """Runs the consumer during the block. Yields a future of its bytes per second."""
        must_stop = threading.Event()
        with ThreadPoolExecutor(1) as executor:
            try:
                yield executor.submit(self._consume, must_stop)
            finally:
                must_stop.set()


def disk_bytes(node):
    with open(f"/proc/{node.pid}/io") as file:
        return int(dict(line.split(": ") for line in file)["read_bytes"])


def prepare(node):
    backlog, topic = Backlog(node), traffic.new_topic(node, PRODUCERS)
    batch = build_batch(traffic.SMALL)
    scripts = [(node.connect(), traffic.produce_frame(topic, p, batch)) for p in range(PRODUCERS)]
    generator.saturate(scripts, 20_000)

    def one_round():
        before = traffic.stored(scripts[0][0], topic, range(PRODUCERS))
        quiet = percentile(generator.probe(scripts, TURNS, PAUSE), 99)
        with backlog.consumer() as rate:
            disturbed = percentile(generator.probe(scripts, TURNS, PAUSE), 99)
        assert traffic.stored(scripts[0][0], topic, range(PRODUCERS)) == before + 2 * TURNS
        return quiet, disturbed, disturbed / quiet, rate.result(), *backlog.cost()

    return one_round


def main():
    options = new_parser(__doc__).parse_args()
    with new_node_manager() as (manager, _):
        wrapper = divide_cpus()
        contenders = {
            kind: prepare(manager.broker(wrapper=wrapper, **default_options(kind)))
            for kind in options.kinds
        }
        for one_round in contenders.values():
            one_round()
        quiet, disturbed, ratios, rates, times, costs = alternate(contenders, options.rounds)
    table = Comparison()
    table.compare("Producers' p99 alone, µs", quiet, 1e6)
    table.compare("Producers' p99 beside the cold consumer, µs", disturbed, 1e6)
    table.compare("Slowdown: the second row divided by the first", ratios, below=MAX_P99_RATIO)
    table.compare("The cold consumer's rate, MB/s", rates, 1e-6, is_rate=True)
    table.compare("Time per GB of backlog, read alone, s", times, 1e9, ratio=1.2)
    table.compare("CPU per GB of backlog, read alone, s", costs, 1e9, ratio=1.1)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
