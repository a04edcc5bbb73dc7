"""Starts the brokers as they ship, and reads what they use."""

import contextlib
import ctypes
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

from support.node_manager import Lab
from support.paths import ROOT

LIBRARIES = ROOT / "build" / "tests" / "bench"

# Those of Kafka's own start script.
_KAFKA_JVM_OPTS = (
    "-Xmx1G -Xms1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 "
    "-XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
)

# Undoes the settings with which the tests make Kafka small.
_KAFKA_DEFAULTS = dict.fromkeys(
    ["num.network.threads", "num.io.threads", "log.cleaner.dedupe.buffer.size"]
)

# Kafka would otherwise delete no topic's files in its first half minute.
_KAFKA_EAGER = {"log.initial.task.delay.ms": 0}

# For a benchmark that deletes topics.
PROMPT_DELETION = {"log.segment.delete.delay.ms": 0}

_libc = ctypes.CDLL(None)


@contextlib.contextmanager
def new_lab():
    """Gives a Lab and its directory. Its nodes are killed at the end, which spares a sync."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as name, Lab(Path(name)) as lab:
        try:
            yield lab, Path(name)
        finally:
            for node in lab.nodes:
                if node.process:
                    node.kill()


def as_shipped(kind, config=None):
    """The arguments of Lab.broker and Lab.cluster for nodes of that kind, untuned."""
    if kind == "klamm":
        return {"kind": kind, "config": config}
    environment = {"KAFKA_JVM_OPTS": _KAFKA_JVM_OPTS}
    config = _KAFKA_DEFAULTS | _KAFKA_EAGER | (config or {})
    return {"kind": kind, "config": config, "env": environment}


def cpu_seconds(*nodes):
    """User and system time of all their threads."""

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
    """Starts the node, and times it until is_serving is true of a new connection."""
    began = time.perf_counter()
    node.start(wait=False)
    while True:
        with contextlib.suppress(ConnectionError), node.connect() as client:
            if is_serving(client):
                return time.perf_counter() - began
        node.check()
        time.sleep((time.perf_counter() - began) / 50)


def touch_pages(node, size):
    """Fills and frees that much page cache: a virtual machine's first touch of a page is dear."""
    chunk = bytes(1 << 20)
    with tempfile.TemporaryFile(dir=node.directory) as file:
        for _ in range(int(size * 1.1) // len(chunk) + 1):
            file.write(chunk)


def give_way():
    """For a thread that stands for other machines: it runs only when nothing else would."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def divide_cpus():
    """Confines this process to half of the CPUs. Returns the wrapper that gives a node the rest."""
    cpus = sorted(os.sched_getaffinity(0))
    half = len(cpus) // 2
    assert half > 0, "this benchmark needs two CPUs"
    os.sched_setaffinity(0, cpus[half:])
    return ["taskset", "--cpu-list", ",".join(map(str, cpus[:half]))]


def percentile(figures, rank):
    return statistics.quantiles(figures, n=100)[rank - 1]


def warm(one_round, patience):
    """Runs rounds until that many in a row have failed to lower their first figure by 3%."""
    best, level_rounds = float("inf"), 0
    while level_rounds < patience:
        figure = one_round()[0]
        level_rounds = 0 if figure < best * 0.97 else level_rounds + 1
        best = min(best, figure)


def alternate(contenders, rounds, patience=0):
    """contenders maps a name to a function that runs a round and returns a tuple of figures.
    Each is warmed, and then they take turns, so that a slow spell of the machine hits them alike.
    Returns, for each place in the tuple, a dict from the name to its rounds' figures."""
    for one_round in contenders.values():
        warm(one_round, patience)
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, one_round in contenders.items():
            results[name].append(one_round())
    places = range(len(next(iter(results.values()))[0]))
    return [{name: [r[i] for r in each] for name, each in results.items()} for i in places]
