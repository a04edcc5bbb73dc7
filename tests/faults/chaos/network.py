"""Proxies on loopback that carry everything between the nodes, and between them and the clients.

A party is a node's id, or CLIENTS. A node is known by the client id of its first request."""

import contextlib
import json
import sys
import threading
from subprocess import PIPE
from typing import NamedTuple

from faults.chaos import proxy
from support.processes import spawn

CLIENTS = proxy.CLIENTS


class Flow(NamedTuple):
    """One direction of the connections that one party opens to another."""

    caller: int | str
    callee: int | str
    is_reply: bool


def calls(a, b):
    """a cannot reach b's ports, as with a firewall. b's own connections to a still work."""
    return {Flow(a, b, False), Flow(a, b, True)}


def bytes_from(a, b):
    """b hears nothing from a, on either's connections. a still hears b."""
    return {Flow(a, b, False), Flow(b, a, True)}


def both_ways(a, b):
    return calls(a, b) | calls(b, a)


class Network:
    """A context manager. Any thread may use it."""

    def __init__(self, host):
        self._host = host
        self._proxies = {}
        self._lock = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._proxies.values():
            process.communicate()

    def plug(self, node_id, ports):
        """ports maps each port to listen on to the node's own."""
        if node_id not in self._proxies:
            command = [sys.executable, "-I", "-S", proxy.__file__, self._host, node_id]
            self._proxies[node_id] = spawn(command, stdin=PIPE, stdout=PIPE, text=True)
        self._order([node_id], "plug", list(ports.items()))

    def unplug(self, node_id):
        """Connections are refused from now on, as they are by a dead process."""
        self._order([node_id], "unplug")

    @contextlib.contextmanager
    def cut(self, flows, *, resets):
        """Meanwhile, what those flows carry is held back, and nobody is told. Afterwards it arrives
        late; or with resets it is lost, along with its connection."""
        callees = {flow.callee for flow in flows} - {CLIENTS}
        self._order(callees, "cut", list(flows))
        try:
            yield
        finally:
            self._order(callees, "mend", list(flows), resets)

    def _order(self, node_ids, *order):
        with self._lock:
            for node_id in node_ids:
                print(json.dumps(order), file=self._proxies[node_id].stdin, flush=True)
            for node_id in node_ids:
                if not self._proxies[node_id].stdout.readline():
                    raise RuntimeError(f"the proxy of node {node_id} has died")
