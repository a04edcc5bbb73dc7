"""What the benchmarks share."""

import contextlib
import os
import resource
import statistics
import tempfile
from pathlib import Path

from support.lab import Lab

# Those of Kafka's own start script.
_KAFKA_JVM_OPTS = (
    "-Xmx1G -Xms1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 "
    "-XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
)

# Undoes the settings with which the tests make Kafka small.
_KAFKA_DEFAULTS = dict.fromkeys(
    ["num.network.threads", "num.io.threads", "log.cleaner.dedupe.buffer.size"]
)


@contextlib.contextmanager
def new_lab():
    """Gives a Lab and its directory."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as name, Lab(Path(name)) as lab:
        yield lab, Path(name)


def as_shipped(kind, config=None):
    """The arguments of Lab.broker and Lab.cluster for nodes of that kind, untuned."""
    if kind == "klamm":
        return {"kind": kind, "config": config}
    environment = {"KAFKA_JVM_OPTS": _KAFKA_JVM_OPTS}
    return {"kind": kind, "config": _KAFKA_DEFAULTS | (config or {}), "env": environment}


def cpu_seconds(*nodes):
    def ticks(node):
        fields = Path(f"/proc/{node.pid}/stat").read_text().rpartition(") ")[2].split()
        return int(fields[11]) + int(fields[12])

    return sum(map(ticks, nodes)) / os.sysconf("SC_CLK_TCK")


def resident_bytes(node):
    return int(Path(f"/proc/{node.pid}/statm").read_text().split()[1]) * resource.getpagesize()


def warmed(one_round, rounds):
    """The figures of the rounds that follow the last one to show the figure still falling."""
    best = one_round()
    while (figure := one_round()) < best * 0.95:
        best = figure
    return [one_round() for _ in range(rounds)]


def _round(figure):
    return f"{float(f'{figure:.3g}'):,g}"


def spread(figures, scale=1):
    low, middle, high = (f(figures) * scale for f in (min, statistics.median, max))
    return _round(middle) + ("" if low == high else f" ({_round(low)} to {_round(high)})")


def verdict(is_met):
    """Says it, and returns it as an exit status."""
    print("the measured targets are met" if is_met else "a target is missed")
    return 0 if is_met else 1
