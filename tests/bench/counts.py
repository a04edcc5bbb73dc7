"""Counts a broker's mutex acquisitions, with locks.c, and its system calls, with strace."""

import collections
import itertools
import re
from typing import NamedTuple

from bench.measure import LIBRARIES

SLOTS_PER_THREAD = 8191  # As in locks.c.

# A mutex does not count as shared if one thread takes this part of its locks.
MIN_OWNER_SHARE = 0.99

_SYSTEM_CALL = re.compile(r"^\d+ +\w+\(", re.MULTILINE)

# Waking another loop writes to its eventfd, and waking a worker wakes a futex.
_HAND_OFF = re.compile(
    r"^\d+ +(write\(\d+<anon_inode:\[eventfd\]|futex\(\w+, FUTEX_WAKE)", re.MULTILINE
)


class Counts(NamedTuple):
    busiest_shared_mutex: float
    hand_offs: float
    system_calls: float


def instrument(node):
    """Call it before the node starts."""
    node.directory.mkdir(parents=True, exist_ok=True)
    node.wrapper = [
        *("strace", "--daemonize", "--follow-forks", "--decode-fds=path", "--string-limit=0"),
        f"--output={node.directory}/system-calls",
        *("env", f"LD_PRELOAD={LIBRARIES}/locks.so", f"LOCK_COUNTS={node.directory}/locks"),
    ]


def _locks(node):
    """A Counter by (mutex, thread)."""
    words = memoryview((node.directory / "locks").read_bytes()).cast("Q")
    mutexes, counts = words[::2], words[1::2]
    used = itertools.compress(itertools.count(), counts)
    return collections.Counter({(mutexes[i], i // SLOTS_PER_THREAD): counts[i] for i in used})


def _busiest_shared(locks):
    assert locks, "the mutexes were not counted"
    by_mutex = collections.defaultdict(list)
    for (mutex, _thread), count in locks.items():
        by_mutex[mutex].append(count)
    shared = (each for each in by_mutex.values() if max(each) < MIN_OWNER_SHARE * sum(each))
    return max(map(sum, shared), default=0)


def count_during(work, requests, *nodes):
    """Returns the Counts for each request that work makes. Hand-offs and system calls are summed
    over the nodes."""
    traces = [node.directory / "system-calls" for node in nodes]
    locks_before = [_locks(node) for node in nodes]
    starts = [trace.stat().st_size for trace in traces]
    work()
    ends = [trace.stat().st_size for trace in traces]
    locks = [_locks(node) - before for node, before in zip(nodes, locks_before, strict=True)]
    text = "\n".join(
        trace.read_bytes()[start:end].decode()
        for trace, start, end in zip(traces, starts, ends, strict=True)
    )
    system_calls = len(_SYSTEM_CALL.findall(text))
    assert system_calls > requests, "the system calls were not counted"
    return Counts(
        busiest_shared_mutex=max(map(_busiest_shared, locks)) / requests,
        hand_offs=len(_HAND_OFF.findall(text)) / requests,
        system_calls=system_calls / requests,
    )
