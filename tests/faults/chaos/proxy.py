"""The TCP proxy in front of one node. It reads commands as JSON lines on stdin, and echoes each
once it has taken effect.

Each proxy is a separate small process, so that a busy machine still schedules it promptly."""

import json
import re
import select
import socket
import sys

CLIENTS = "clients"

# After the frame size, API key, API version, correlation id and the client id's length.
_CLIENT_ID_AT = 14
_NODE_CLIENT_ID = re.compile(rb"(?:broker|voter)-(\d+)")


def _caller_of(data):
    """Returns the node id, or CLIENTS, from the client id in a connection's first bytes. Returns
    None until enough bytes have arrived."""
    size = int.from_bytes(data[_CLIENT_ID_AT - 2 : _CLIENT_ID_AT], signed=True)
    if len(data) < _CLIENT_ID_AT + max(size, 0):
        return None
    named = _NODE_CLIENT_ID.match(data[_CLIENT_ID_AT : _CLIENT_ID_AT + size])
    return int(named[1]) if named else CLIENTS


class _End:
    """One socket of a proxied connection, with the bytes read from it and not yet forwarded."""

    def __init__(self, link):
        self.link = link
        self.socket = None
        self.held = bytearray()
        self.has_ended = False
        self._is_full = False

    def attach(self, connected):
        self.socket = connected
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.link.proxy.watch(connected, self._on_ready)

    def _on_ready(self):
        try:
            data = self.socket.recv(1 << 16)
            self.held += data
        except BlockingIOError:
            data = None
        except OSError:
            data = b""
        if data == b"":
            self.close()
        self.link.forward()

    def take(self, held):
        """Sends as much of `held` as the socket accepts, and removes those bytes from `held`."""
        try:
            del held[: self.socket.send(held) if self.socket else None]
        except BlockingIOError:
            pass
        except OSError:
            held.clear()
        self.watch_writable(bool(held))

    def watch_writable(self, is_full):
        if self.socket and is_full != self._is_full:
            self._is_full = is_full
            self.link.proxy.poller.modify(self.socket, select.EPOLLIN | select.EPOLLOUT * is_full)

    def close(self):
        if self.socket:
            self.link.proxy.forget(self.socket)
        self.socket, self.has_ended = None, True


class _Link:
    def __init__(self, proxy, accepted, port):
        self.proxy = proxy
        self.caller = None
        self.near, self.far = _End(self), _End(self)
        self._port = port
        self.near.attach(accepted)
        proxy.links.add(self)

    def flow(self, is_reply):
        return self.caller, self.proxy.node_id, is_reply

    def forward(self):
        self.caller = self.caller or _caller_of(self.near.held)
        # With transaction version 1, which librdkafka uses, a delayed EndTxn ends the producer's
        # next transaction on any broker implementation (KIP-890). So buffered requests are
        # delivered after the caller has closed its socket only if the caller is a node.
        if self.near.has_ended and self.caller in (None, CLIENTS):
            self.close()
        elif self.caller:
            self._move(self.near, self.far, False)
            self._move(self.far, self.near, True)

    def _move(self, source, sink, is_reply):
        if self.flow(is_reply) in self.proxy.cut_flows:
            sink.watch_writable(False)
            return
        if not sink.socket and not sink.has_ended:
            self._connect()
        if source.held:
            sink.take(source.held)
        if source.has_ended and not source.held:
            self.close()

    def _connect(self):
        """Connects without blocking, because the listen backlog of a paused or starting node can be
        full."""
        self.far.attach(socket.socket())
        self.far.socket.connect_ex((self.proxy.host, self._port))

    def close(self):
        self.proxy.links.discard(self)
        self.near.close()
        self.far.close()


class _Proxy:
    def __init__(self, host, node_id):
        self.host = host
        self.node_id = node_id
        self.poller = select.epoll()
        self.links = set()
        self.cut_flows = set()
        self._cuts = []
        self._handlers = {}
        self._listeners = []

    def watch(self, file, on_ready):
        self._handlers[file.fileno()] = on_ready
        self.poller.register(file, select.EPOLLIN)

    def forget(self, file):
        del self._handlers[file.fileno()]
        file.close()

    def serve(self):
        self.watch(sys.stdin, self._on_command)
        while True:
            ready = [(fd, self._handlers[fd]) for fd, _ in self.poller.poll()]
            for fd, handler in ready:
                if self._handlers.get(fd) is handler:
                    handler()

    def _on_command(self):
        line = sys.stdin.readline()
        if not line:
            sys.exit()
        command, *arguments = json.loads(line)
        getattr(self, command)(*arguments)
        print(line, end="", flush=True)

    def listen(self, ports):
        self._listeners = [self._listen(*pair) for pair in ports]

    def _listen(self, public_port, own_port):
        listener = socket.create_server((self.host, public_port), backlog=1024)
        self.watch(listener, lambda: _Link(self, listener.accept()[0], own_port))
        return listener

    def stop_listening(self):
        while self._listeners:
            self.forget(self._listeners.pop())

    def cut(self, flows):
        self._cuts.append(set(map(tuple, flows)))
        self.cut_flows = set().union(*self._cuts)

    def heal(self, flows, resets):
        healed = set(map(tuple, flows))
        self._cuts.remove(healed)
        self.cut_flows = set().union(*self._cuts)
        for link in list(self.links):
            if link.flow(False) in healed or link.flow(True) in healed:
                link.close() if resets else link.forward()


if __name__ == "__main__":
    _Proxy(sys.argv[1], int(sys.argv[2])).serve()
