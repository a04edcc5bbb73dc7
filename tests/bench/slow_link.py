"""A TCP relay that adds a delay to each HTTP request. It splices the bytes, so that it takes little
of the CPU that the broker and the S3 server need."""

import contextlib
import fcntl
import os
import socket
import socketserver
import threading
import time

_PIPE_BYTES = 1 << 20


def _relay(source, destination, on_data):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with contextlib.suppress(OSError):
        while size := os.splice(source.fileno(), writer, _PIPE_BYTES):
            on_data()
            while size:
                size -= os.splice(reader, destination.fileno(), size)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)
    os.close(reader)
    os.close(writer)


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        # The client does not pipeline, so its first bytes after a reply start a new request.
        has_replied = threading.Event()
        has_replied.set()

        def delay_new_request():
            if has_replied.is_set():
                has_replied.clear()
                time.sleep(self.server.delay)

        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            for each in (target, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(
                target=_relay, args=(target, self.request, has_replied.set), daemon=True
            )
            replies.start()
            _relay(self.request, target, delay_new_request)
            replies.join()


class SlowLink(socketserver.ThreadingTCPServer):
    """A context manager. `delay` is in seconds."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, target_port, delay):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target_port, self.delay = target_port, delay
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
