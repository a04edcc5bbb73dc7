"""Gives the loads of the cost benchmark to floor.c and replica_floor.c, which are bare epoll loops.

Each function in ROUNDS takes a directory, and returns a function that runs one round with the same
requests and the same figures as the row of that name in cost.py."""

import contextlib
import functools
import itertools
import struct
import subprocess

from bench import generator, traffic
from bench.measure import LIBRARIES, cpu_during, percentile, touch_pages
from support.pki import new_authority
from support.processes import spawn
from support.records import build_batch
from support.wire import Connection, frame

TOPIC = "bench-0123456789"
FOLLOW = 2  # The API key of that request in replica_floor.c.


class Floor(contextlib.ExitStack):
    """A running floor, which is killed on exit, with the attributes that measure.py needs."""

    def __init__(self, directory, fetch_bytes=0, partitions=1, program="floor", *, uses_tls=False):
        super().__init__()
        command = [LIBRARIES / program, fetch_bytes, partitions]
        command += [new_authority(directory).issue().pem_path] if uses_tls else []
        self._uses_tls = uses_tls
        process = spawn(command, cwd=directory, stdout=subprocess.PIPE)
        self.enter_context(process)
        self.callback(process.kill)
        self.directory, self.pid, self.port = directory, process.pid, int(process.stdout.readline())

    def connect(self):
        client = self.enter_context(Connection("127.0.0.1", self.port))
        return generator.start_tls(client) if self._uses_tls else client


def produce_cost(directory, records, *, partitions, connections, turns, uses_tls=False):
    batch = build_batch(records)
    with Floor(directory, uses_tls=uses_tls) as floor:
        scripts = [
            (floor.connect(), traffic.produce_frame(TOPIC, number % partitions, batch))
            for number in range(connections)
        ]
        touch_pages(floor, len(batch) * connections * turns)
        seconds, _ = cpu_during(lambda: generator.saturate(scripts, turns), floor)
    return seconds / (connections * turns)


def small_produce(directory):
    return lambda: (produce_cost(directory, traffic.SMALL, **traffic.SMALL_SHAPE),)


def bulk_produce(directory, *, uses_tls=False):
    per_gb = traffic.GB / len(build_batch(traffic.BULK))
    shape = traffic.BULK_SHAPE | {"uses_tls": uses_tls}
    return lambda: (produce_cost(directory, traffic.BULK, **shape) * per_gb,)


def cached_fetch(directory, *, uses_tls=False):
    batch = build_batch(traffic.BULK)
    size = len(batch) * traffic.BATCHES_PER_FETCH
    with (directory / "backlog").open("wb", buffering=0) as backlog:
        for _ in range(traffic.CACHED_BATCHES):
            backlog.write(batch)

    def one_round():
        with Floor(directory, size, uses_tls=uses_tls) as floor:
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


def wide_produce(directory):
    partitions, turns = range(traffic.WIDE_PARTITIONS), traffic.WIDE_TURNS
    request = traffic.wide_produce_frame(TOPIC, partitions, build_batch(traffic.SMALL))

    def one_round():
        with Floor(directory, partitions=len(partitions)) as floor:
            scripts = [(floor.connect(), request)]
            generator.saturate(scripts, 1)  # Creates the files.
            return (cpu_during(lambda: generator.saturate(scripts, turns), floor)[0] / turns,)

    return one_round


def fan_out(directory):
    def one_round():
        with Floor(directory) as floor:
            return (traffic.fan_out_cost(floor, TOPIC),)

    return one_round


@contextlib.contextmanager
def three_replica_floors(directory):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Floor(directory, program="replica_floor")) for _ in range(3)]


def follow(follower, leader):
    request = frame(struct.pack(">hhi", FOLLOW, 0, leader.port))
    generator.saturate([(follower.connect(), request)], 1)


def replicated_produce(directory):
    batch, turns = build_batch(traffic.BULK), traffic.REPLICATED_TURNS
    partitions = range(traffic.REPLICATED_PARTITIONS)
    size = len(batch) * len(partitions) * turns

    def one_round():
        with three_replica_floors(directory) as floors:
            for follower, leader in itertools.permutations(floors, 2):
                follow(follower, leader)
            scripts = [
                (floors[p % 3].connect(), traffic.produce_frame(TOPIC, p, batch, acks=-1))
                for p in partitions
            ]
            touch_pages(floors[0], 3 * size)
            seconds, _ = cpu_during(lambda: generator.saturate(scripts, turns), *floors)
        return (seconds / size * traffic.GB,)

    return one_round


def replica_copy(directory):
    batch = build_batch(traffic.BULK)
    size = len(batch) * traffic.COPIED_BATCHES

    def one_round():
        with three_replica_floors(directory) as floors:
            leader, *followers = floors
            scripts = [(leader.connect(), traffic.produce_frame(TOPIC, 0, batch))]
            generator.saturate(scripts, traffic.COPIED_BATCHES)
            touch_pages(leader, 2 * size)

            def copy():
                for follower in followers:
                    follow(follower, leader)
                generator.saturate(scripts, 1)  # Is answered when both have everything.

            seconds, _ = cpu_during(copy, *floors)
        return (seconds / size * traffic.GB,)

    return one_round


ROUNDS = {
    "small": small_produce,
    "bulk": bulk_produce,
    "fetch": cached_fetch,
    "tls-produce": functools.partial(bulk_produce, uses_tls=True),
    "tls-fetch": functools.partial(cached_fetch, uses_tls=True),
    "delivery": delivery,
    "connect": connect,
    "wide": wide_produce,
    "fan-out": fan_out,
    "replicated": replicated_produce,
    "copy": replica_copy,
}
