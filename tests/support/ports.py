"""Reserves ports, so that no other test in this run or a concurrent one uses them."""

import itertools
import random
import socket

# Below the kernel's ephemeral range, so no outgoing connection takes a stopped broker's port.
_RANGE = range(24000, 32000)
_random = random.SystemRandom()
_claims = {}


def _claim(port):
    # An abstract socket's name is a machine-wide lock that cannot go stale.
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0klamm-test-port-{port}")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
    except OSError:
        claim.close()
        return False
    _claims[port] = claim
    return True


def reserve_ports(count):
    """Reserves consecutive ports. Each is held until release_port, or until this process ends."""
    for first in _random.sample(_RANGE, 200):
        claimed = list(itertools.takewhile(_claim, range(first, first + count)))
        if len(claimed) == count:
            return claimed
        for port in claimed:
            release_port(port)
    raise RuntimeError(f"no free port from {_RANGE[0]} to {_RANGE[-1]}")


def reserve_port():
    return reserve_ports(1)[0]


def release_port(port):
    _claims.pop(port).close()


def has_ipv6():
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6):
            return True
    except OSError:
        return False
