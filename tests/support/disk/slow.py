"""Slow disks and name servers for Klamm or Kafka, through the preloaded slow.c."""

import ctypes
import itertools
import mmap
from pathlib import Path

from support.disk.preload import preload
from support.util import wait_until

STEPS = ("write", "sync", "create", "rename", "remove", "read", "late_read", "lookup")
CHANGES = "write sync create rename remove"
_RULE_COUNT = 16
_HOLD = -1


class _Slot(ctypes.Structure):
    _fields_ = (
        ("steps", ctypes.c_uint32),
        ("id", ctypes.c_uint32),
        ("delay_ms", ctypes.c_int32),
        ("waiting", ctypes.c_int32),
        ("hits", ctypes.c_int32),
        ("answer", ctypes.c_char * 44),
        ("pattern", ctypes.c_char * 960),
    )


class Rule:
    """Applies until it is released, which leaving a `with` block does."""

    def __init__(self, slot):
        self._slot = slot
        self._id = slot.id

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()

    @property
    def waiting(self):
        """The calls that the rule is keeping waiting now."""
        return self._slot.waiting

    @property
    def hits(self):
        """The calls that the rule has applied to."""
        return self._slot.hits

    def wait_for_callers(self, count=1):
        wait_until(lambda: self.waiting >= count, f"{count} calls to wait for {self._slot.pattern}")

    def release(self):
        """Removes the rule, and lets the waiting calls go on."""
        if self._slot.id == self._id:
            self._slot.steps = 0


class SlowIO:
    """Slows down the calls of a node that has not started yet. Rules may be added and released at
    any time, and outlast a restart. If several match a call, the oldest slot's applies.

    `steps` names one or more of these, separated by spaces:

        write      writes, truncations and allocations
        sync       fsync and its relatives, and libraft's synchronous appends
        create     opening with O_CREAT, and mkdir
        rename, remove
        read       What the files hold when the rule is added is not in the page cache: RWF_NOWAIT,
                   cachestat and mincore say so, and pread and sendfile wait. A block is cached once
                   it has been read or written. A new rule makes every block cold again.
        late_read  The page cache checks succeed, but each blocking pread and sendfile waits, as if
                   the pages had been evicted in between.
        lookup     getaddrinfo, for a host name that ends in ".test". Without a rule, such a name
                   resolves to 127.0.0.1.

    `target` is a Path, which stands for that directory and everything in it, or a shell pattern for
    paths or host names."""

    def __init__(self, node):
        path = node.directory / "slow-rules"
        slots = _Slot * _RULE_COUNT
        path.write_bytes(bytes(ctypes.sizeof(slots)))
        with path.open("r+b") as file:
            self._slots = slots.from_buffer(mmap.mmap(file.fileno(), 0))
        self._ids = itertools.count(1)
        preload(node, "slow")
        node.env["SLOW_RULES"] = str(path)

    def _add(self, steps, target, delay_ms, answer=""):
        slot = next(slot for slot in self._slots if not slot.steps)
        pattern = f"{target.resolve()}?(/*)" if isinstance(target, Path) else target
        slot.id, slot.delay_ms, slot.waiting, slot.hits = next(self._ids), delay_ms, 0, 0
        slot.answer, slot.pattern = answer.encode(), pattern.encode()
        slot.steps = sum(1 << STEPS.index(step) for step in steps.split())
        return Rule(slot)

    def hold(self, steps, target="*"):
        """Blocks the matching calls until the rule is released."""
        return self._add(steps, target, _HOLD)

    def delay(self, steps, target, ms):
        """Makes each matching call take `ms` longer."""
        return self._add(steps, target, ms)

    def fail_lookups(self, hosts="*"):
        return self._add("lookup", hosts, 0, "fail")

    def resolve(self, hosts, address, ms=0):
        """Makes the matching names resolve to another loopback address, after `ms`."""
        return self._add("lookup", hosts, ms, address)

    def clear_rules(self):
        for slot in self._slots:
            slot.steps = 0


def use_host_names(cluster):
    """Makes the nodes of a cluster that has not started yet reach each other by the names
    node<id>.test. Each node needs a SlowIO, and a client needs a second listener to follow the
    brokers' metadata."""
    voters = (f"{v.node_id}@node{v.node_id}.test:{v.ports['CONTROLLER']}" for v in cluster.voters)
    voters = ",".join(voters)
    for node in cluster.nodes.values():
        between_nodes = ("CONTROLLER", next(iter(node.listeners), None))
        node.config["controller.quorum.voters"] = voters
        node.config["advertised.listeners"] = ",".join(
            f"{name}://{f'node{node.node_id}.test' if name in between_nodes else node.host}:{port}"
            for name, port in node.ports.items()
        )
