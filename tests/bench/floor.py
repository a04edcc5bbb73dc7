"""Gives the loads of the cost benchmark to floor.c, a bare epoll loop.

Each function in ROUNDS takes a directory, and returns a function that runs one round with the same
requests and the same figures as the row of that name in cost.py."""

import contextlib
import functools
import subprocess

from bench import generator, traffic
from bench.measure import LIBRARIES, cpu_during, percentile, touch_pages
from support.processes import spawn
from support.records import build_batch
from support.wire import Connection

TOPIC = "bench-0123456789"


class Floor(contextlib.ExitStack):
    """A running floor, which is killed on exit, with the attributes that measure.py needs."""

    def __init__(self, directory, fetch_bytes=0):
        super().__init__()
        process = spawn([LIBRARIES / "floor", fetch_bytes], cwd=directory, stdout=subprocess.PIPE)
        self.enter_context(process)
        self.callback(process.kill)
        self.directory, self.pid, self.port = directory, process.pid, int(process.stdout.readline())

    def connect(self):
        return self.enter_context(Connection("127.0.0.1", self.port))


def produce_cost(directory, records, *, partitions, connections, turns):
    batch = build_batch(records)
    with Floor(directory) as floor:
        scripts = [
            (floor.connect(), traffic.produce_frame(TOPIC, number % partitions, batch))
            for number in range(connections)
        ]
        touch_pages(floor, len(batch) * connections * turns)
        seconds, _ = cpu_during(lambda: generator.saturate(scripts, turns), floor)
    return seconds / (connections * turns)


def small_produce(directory):
    return lambda: (produce_cost(directory, traffic.SMALL, **traffic.SMALL_SHAPE),)


def bulk_produce(directory):
    per_gb = traffic.GB / len(build_batch(traffic.BULK))
    return lambda: (produce_cost(directory, traffic.BULK, **traffic.BULK_SHAPE) * per_gb,)


def cached_fetch(directory):
    batch = build_batch(traffic.BULK)
    size = len(batch) * traffic.BATCHES_PER_FETCH
    with (directory / "backlog").open("wb", buffering=0) as backlog:
        for _ in range(traffic.CACHED_BATCHES):
            backlog.write(batch)

    def one_round():
        with Floor(directory, size) as floor:
            scripts = [(floor.connect(), traffic.fetch_frames(TOPIC, [0], size))]
            seconds, got = cpu_during(lambda: generator.saturate(scripts, traffic.FETCHES), floor)
        assert got > traffic.FETCHES * size
        return (seconds / got * traffic.GB,)

    return one_round


def delivery(directory):
    def one_round():
        with Floor(directory) as floor:
            consumer = floor.connect(), traffic.fetch_frames(TOPIC, [0], 9000)
            producer = floor.connect(), traffic.produce_frame(TOPIC, 0, build_batch(traffic.SMALL))
            times, _ = generator.deliver(consumer, producer, **traffic.DELIVERY_SHAPE)
        return percentile(times, 50), percentile(times, 99)

    return one_round


def connect(directory):
    def one_round(turns=traffic.CONNECTS):
        with Floor(directory) as floor:
            work = functools.partial(generator.reconnect, floor.port, traffic.API_VERSIONS, turns)
            return (cpu_during(work, floor)[0] / turns,)

    return one_round


ROUNDS = {
    "small": small_produce,
    "bulk": bulk_produce,
    "fetch": cached_fetch,
    "delivery": delivery,
    "connect": connect,
}
