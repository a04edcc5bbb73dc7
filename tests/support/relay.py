"""A TCP relay in front of one of a node's ports, for cutting a single link."""

import contextlib
import socket
import threading


class Relay:
    """Passes connections on to target, a (host, port), until it is cut. A new target applies to
    new connections only. A context manager."""

    def __init__(self, target):
        self.target = target
        self._is_cut = False
        self._server = socket.create_server((target[0], 0))
        self._sockets = [self._server]
        self.port = self._server.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    @contextlib.contextmanager
    def cut(self):
        """During the block, a connection is closed as soon as it carries any data."""
        self._is_cut = True
        try:
            yield
        finally:
            self._is_cut = False

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._server.accept()
                far = socket.socket(near.family)
                self._sockets += [near, far]
                far.connect_ex(self.target)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self._is_cut:
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
