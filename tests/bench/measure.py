"""Starts brokers with their default settings, and measures their CPU, memory and start time."""

import contextlib
import ctypes
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

from support.node_manager import NodeManager
from support.paths import ROOT

LIBRARIES = ROOT / "build" / "tests" / "bench"

# The JVM options that Kafka's own start script uses.
_KAFKA_JVM_OPTS = (
    "-Xmx1G -Xms1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 "
    "-XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
)

# Restores the defaults of the settings that support.node lowers for tests.
_KAFKA_DEFAULTS = dict.fromkeys(
    ["num.network.threads", "num.io.threads", "log.cleaner.dedupe.buffer.size"]
)

# Without this, Kafka does not remove deleted topics' files in its first 30 seconds.
_KAFKA_EAGER = {"log.initial.task.delay.ms": 0}

# For a benchmark that deletes topics.
PROMPT_DELETION = {"log.segment.delete.delay.ms": 0}

_libc = ctypes.CDLL(None)


@contextlib.contextmanager
def new_node_manager():
    """Yields a NodeManager and its directory. At the end the nodes are killed, to skip the fsyncs
    of a clean shutdown."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as name, NodeManager(Path(name)) as manager:
        try:
            yield manager, Path(name)
        finally:
            for node in manager.nodes:
                if node.process:
                    node.kill()


def default_options(kind, config=None):
    """The arguments of NodeManager.broker and .cluster for untuned nodes of that kind."""
    if kind == "klamm":
        return {"kind": kind, "config": config}
    environment = {"KAFKA_JVM_OPTS": _KAFKA_JVM_OPTS}
    config = _KAFKA_DEFAULTS | _KAFKA_EAGER | (config or {})
    return {"kind": kind, "config": config, "env": environment}


def cpu_seconds(*nodes):
    """The user and system CPU time of all threads of those nodes."""

    def clock_of(node):
        clock = ctypes.c_int()
        assert _libc.clock_getcpuclockid(node.pid, ctypes.byref(clock)) == 0
        return clock.value

    return sum(time.clock_gettime(clock_of(node)) for node in nodes)


def cpu_during(work, *nodes):
    """Returns the CPU seconds that the nodes use while work runs, and its result."""
    before = cpu_seconds(*nodes)
    result = work()
    return cpu_seconds(*nodes) - before, result


def resident_bytes(node):
    return int(Path(f"/proc/{node.pid}/statm").read_text().split()[1]) * resource.getpagesize()


def seconds_to_start(node, is_serving):
    """Starts the node, and returns the seconds until is_serving(a new connection) is true."""
    began = time.perf_counter()
    node.start(wait=False)
    while True:
        with contextlib.suppress(ConnectionError), node.connect() as client:
            if is_serving(client):
                return time.perf_counter() - began
        node.check()
        time.sleep((time.perf_counter() - began) / 50)


def touch_pages(node, size):
    """Fills and frees `size` bytes of page cache, because the first access to a page is expensive
    in a virtual machine."""
    chunk = bytes(1 << 20)
    with tempfile.TemporaryFile(dir=node.directory) as file:
        for _ in range(int(size * 1.1) // len(chunk) + 1):
            file.write(chunk)


def use_idle_priority():
    """Gives the calling thread idle priority. For load that would normally come from other
    machines, and so should not take CPU from what is being measured."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def divide_cpus():
    """Pins this process to half of the CPUs. Returns a command prefix that pins a node to the other
    half."""
    cpus = sorted(os.sched_getaffinity(0))
    half = len(cpus) // 2
    assert half > 0, "this benchmark needs two CPUs"
    os.sched_setaffinity(0, cpus[half:])
    return ["taskset", "--cpu-list", ",".join(map(str, cpus[:half]))]


def percentile(figures, rank):
    return statistics.quantiles(figures, n=100)[rank - 1]


def warm(one_round, patience):
    """Runs rounds until `patience` consecutive rounds fail to lower the best first figure by 3%."""
    best, level_rounds = float("inf"), 0
    while level_rounds < patience:
        figure = one_round()[0]
        level_rounds = 0 if figure < best * 0.97 else level_rounds + 1
        best = min(best, figure)


def alternate(contenders, rounds, patience=0):
    """contenders maps a name to a function that runs one round and returns a tuple of figures.

    After a warm-up, their rounds are interleaved, so that a slow period on the machine affects all
    equally. Returns, for each position in the tuple, {name: that figure from each round}. A
    contender after the first may leave out the last figures."""
    for one_round in contenders.values():
        warm(one_round, patience)
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, one_round in contenders.items():
            results[name].append(one_round())
    places = range(len(next(iter(results.values()))[0]))
    return [
        {name: [r[i] for r in each] for name, each in results.items() if i < len(each[0])}
        for i in places
    ]
