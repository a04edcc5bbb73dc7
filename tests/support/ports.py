"""Ports that no other test, in this run or a concurrent one, will pick."""

import random
import socket

# Below the kernel's ephemeral range, so no outgoing connection takes a stopped broker's port.
_RANGE = range(24000, 32000)
_random = random.SystemRandom()
_claims = {}


def reserve_port():
    """The port stays ours until release_port, or until this process ends."""
    for port in _random.sample(_RANGE, 200):
        # An abstract socket's name is a machine-wide lock that cannot go stale.
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0klamm-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims[port] = claim
        return port
    raise RuntimeError(f"no free port from {_RANGE[0]} to {_RANGE[-1]}")


def release_port(port):
    _claims.pop(port).close()
