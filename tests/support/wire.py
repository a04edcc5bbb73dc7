"""A connection that sends exactly the requests it is given."""

import collections
import select
import socket
import struct

from support import codec
from support.util import WAIT_SECONDS


class ClosedError(ConnectionError):
    """The broker closed the connection."""


def frame(payload):
    return struct.pack(">i", len(payload)) + payload


def encode_request(api, version, body, correlation_id=0, client_id="test"):
    """A request's header and body, without the size. body is a dict, or bytes to send as is."""
    request = codec.APIS[api].request
    header = {
        "request_api_key": request.key,
        "request_api_version": version,
        "correlation_id": correlation_id,
        "client_id": client_id,
    }
    if not isinstance(body, bytes):
        body = codec.encode(request.name, version, body)
    flexible = request.flexible and version >= request.flexible[0]
    return codec.encode("request_header", 2 if flexible else 1, header) + body


def decode_response(api, version, payload):
    """Returns the correlation id and the body."""
    response = codec.APIS[api].response
    reader = codec.Reader(payload)
    flexible = version in response.flexible and api != "api_versions"
    header = codec.read("response_header", int(flexible), reader)
    return header.correlation_id, codec.decode(response.name, version, reader.data[reader.at :])


class Connection:
    """source is the address to connect from, such as "127.0.0.2". tls is an ssl.SSLContext."""

    def __init__(
        self, host, port, *, source=None, tls=None, client_id="test", timeout=WAIT_SECONDS
    ):
        self.socket = socket.create_connection((host, port), timeout, source and (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.client_id = client_id
        self._correlation_id = 0
        self._awaited = collections.deque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def call(self, api, version, body=None, /, **fields):
        """Sends a request and returns its reply: call("metadata", 12, topics=None)."""
        self.send(api, version, body, **fields)
        return self.receive()

    def send(self, api, version, body=None, /, **fields):
        """Sends without waiting. Replies are then taken in order with receive."""
        self.send_bytes(self.prepare(api, version, body, **fields))

    def prepare(self, api, version, body=None, /, **fields):
        """Like send, but returns the frame for the caller to pass to send_bytes."""
        if not isinstance(body, bytes):
            body = {**(body or {}), **fields}
        self._correlation_id += 1
        if not (api == "produce" and isinstance(body, dict) and body.get("acks", 0) == 0):
            self._awaited.append((api, version, self._correlation_id))
        return frame(encode_request(api, version, body, self._correlation_id, self.client_id))

    def receive(self, as_version=None):
        """The reply to the oldest unanswered request."""
        api, version, expected_id = self._awaited.popleft()
        version = version if as_version is None else as_version
        correlation_id, body = decode_response(api, version, self.receive_frame())
        if correlation_id != expected_id:
            raise AssertionError(f"reply {correlation_id} came in place of {expected_id} ({api})")
        return body

    def send_bytes(self, data):
        try:
            self.socket.sendall(data)
        except ConnectionError as error:
            raise ClosedError(str(error)) from None

    def receive_bytes(self, size):
        data = bytearray()
        while len(data) < size:
            try:
                piece = self.socket.recv(min(size - len(data), 1 << 20))
            except ConnectionError as error:
                raise ClosedError(str(error)) from None
            if not piece:
                raise ClosedError(f"closed after {len(data)} of {size} bytes")
            data += piece
        return bytes(data)

    def receive_frame(self):
        return self.receive_bytes(struct.unpack(">i", self.receive_bytes(4))[0])

    def is_readable(self, within=0):
        """Whether a response or the end of the stream arrives within that many seconds."""
        if getattr(self.socket, "pending", int)():
            return True
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(within * 1000))

    def wait_closed(self):
        """Fails unless the broker closes the connection without sending anything more."""
        try:
            data = self.receive_bytes(1)
        except ClosedError:
            return
        raise AssertionError(f"the broker sent {data!r} instead of closing")
