"""Loopback proxies that carry all traffic between the nodes, and between clients and nodes.

A caller or callee is a node id or CLIENTS. A proxy identifies a calling node by the client id in
the connection's first request."""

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
    """One direction of the connections that the caller opens to the callee."""

    caller: int | str
    callee: int | str
    is_reply: bool


def calls(a, b):
    """The flows to cut so that a cannot reach b's ports, as with a firewall. Connections that b
    opens to a still work."""
    return {Flow(a, b, False), Flow(a, b, True)}


def bytes_from(a, b):
    """The flows to cut so that b receives nothing from a, whichever opened the connection. a still
    receives from b."""
    return {Flow(a, b, False), Flow(b, a, True)}


def both_ways(a, b):
    return calls(a, b) | calls(b, a)


class Network:
    """Controls one proxy process per node. A context manager, and thread-safe."""

    def __init__(self, host):
        self._host = host
        self._proxies = {}
        self._lock = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._proxies.values():
            process.communicate()

    def listen(self, node_id, ports):
        """Starts accepting connections for the node. ports maps proxy ports to node ports."""
        if node_id not in self._proxies:
            command = [sys.executable, "-I", "-S", proxy.__file__, self._host, node_id]
            self._proxies[node_id] = spawn(command, stdin=PIPE, stdout=PIPE, text=True)
        self._command([node_id], "listen", list(ports.items()))

    def stop_listening(self, node_id):
        """Refuses new connections to the node, as the port of a dead process would."""
        self._command([node_id], "stop_listening")

    @contextlib.contextmanager
    def cut(self, flows, *, resets):
        """Silently buffers the data of those flows until the block ends. The data is then delivered
        late, or, with `resets`, is dropped and its connection closed."""
        callees = {flow.callee for flow in flows} - {CLIENTS}
        self._command(callees, "cut", list(flows))
        try:
            yield
        finally:
            self._command(callees, "heal", list(flows), resets)

    def _command(self, node_ids, *command):
        with self._lock:
            for node_id in node_ids:
                print(json.dumps(command), file=self._proxies[node_id].stdin, flush=True)
            for node_id in node_ids:
                if not self._proxies[node_id].stdout.readline():
                    raise RuntimeError(f"the proxy of node {node_id} has died")
