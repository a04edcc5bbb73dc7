"""A threaded HTTP server on loopback, for the fault proxy and the credential mocks."""

import socket
import ssl
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Exchange(BaseHTTPRequestHandler):
    """One connection. During a request, it has command, path, lower_headers and body."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.service.connections.append(self.connection)
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def _serve(self):
        self.lower_headers = {name.lower(): value for name, value in self.headers.items()}
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        if len(self.body) == size:
            self.server.service.request_counts[self.client_address] += 1
            self.server.service.serve(self)

    do_GET = do_PUT = do_POST = do_DELETE = _serve

    def reply(self, status, body=b"", headers=(), size=None):
        """size is the length to announce, if it is not that of body."""
        self.send_response_only(status)
        for name, value in dict(headers).items():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(body) if size is None else size)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class HttpService:
    """A context manager. A subclass defines serve(exchange). With a pki.Identity, it uses TLS."""

    def __init__(self, identity=None):
        self.connections = []
        self.request_counts = Counter()  # By the client's address, and so by connection.
        self.closed = threading.Event()
        self._server = _Server(("127.0.0.1", 0), Exchange)
        self._server.service = self
        self.port = self._server.server_port
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self.port}"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.pem_path)
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
