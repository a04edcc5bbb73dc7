"""An HTTP proxy in front of the S3 server, which injects the faults of a real network and of S3."""

import http.client
import math
import re
import threading
import time
from contextlib import closing
from dataclasses import dataclass

from support.s3.http_service import HttpService
from support.s3.signing import access_key_id, is_signed_by, sign

# Faults that answer with an error of S3's, without passing the request on.
ERRORS = {
    "unavailable": (503, "SlowDown"),
    "error in 200": (200, "InternalError"),
    "expired": (400, "ExpiredToken"),
}
FAULTS = [
    *ERRORS,
    "cut request",  # closes the connection instead of passing the request on
    "lost reply",  # passes it on, and closes the connection instead of replying
    "cut reply",  # closes the connection halfway through the reply's body
    "short body",  # sends half of the body, with a Content-Length to match
    "damaged request",  # flips a bit in the request's body
    "damaged reply",  # flips a bit in the reply's body
    "stall",  # sends nothing until `heal`
]


@dataclass
class Rule:
    fault: str
    method: str | None
    target: str
    count: float
    every: int
    seen: int = 0
    hits: int = 0


def _flipped(body):
    middle = len(body) // 2
    return body and body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]


def _refuse(exchange, status, code):
    exchange.reply(status, f"<Error><Code>{code}</Code><Message>test</Message></Error>".encode())


class FaultProxy(HttpService):
    """A context manager. Its attributes may be changed at any time.

    latency       seconds that are added to every request
    page_size     the most keys in a page of a listing
    clock_offset  seconds by which the client's clock seems to be wrong
    issued        temporary Keys that are accepted, by id; `expired` holds the ids to refuse
    requests      the method, target and access key of each request so far
    """

    def __init__(self, server, identity=None):
        super().__init__(identity)
        self.server = server
        self.latency = 0
        self.page_size = None
        self.clock_offset = 0
        self.issued = {}
        self.expired = set()
        self.requests = []
        self._rules = []
        self._lock = threading.Lock()

    def inject(self, fault, *, method=None, target="", count=math.inf, every=1):
        """Applies one of FAULTS to the first of `every` requests whose target matches a pattern, up
        to `count` times. Returns the Rule, whose `hits` says how often that happened."""
        assert fault in FAULTS
        rule = Rule(fault, method, target, count, every)
        with self._lock:
            self._rules.append(rule)
        return rule

    def heal(self):
        """Removes the injected faults."""
        with self._lock:
            self._rules = []

    def _take_rule(self, exchange):
        with self._lock:
            for rule in self._rules:
                if rule.method in (None, exchange.command) and re.search(
                    rule.target, exchange.path
                ):
                    rule.seen += 1
                    if rule.hits < rule.count and (rule.seen - 1) % rule.every == 0:
                        rule.hits += 1
                        return rule
        return None

    def serve(self, exchange):
        key_id = access_key_id(exchange.lower_headers)
        self.requests.append((exchange.command, exchange.path, key_id))
        time.sleep(self.latency)
        rule = self._take_rule(exchange)
        fault = rule and rule.fault
        while fault == "stall" and any(r is rule for r in self._rules):
            if self.closed.wait(0.05):
                return
        keys = self.issued.get(key_id)
        if fault in ERRORS or key_id in self.expired:
            _refuse(exchange, *ERRORS.get(fault, ERRORS["expired"]))
        elif keys and not is_signed_by(
            keys, exchange.command, exchange.path, exchange.lower_headers
        ):
            _refuse(exchange, 403, "SignatureDoesNotMatch")
        elif fault == "cut request":
            exchange.close_connection = True
        else:
            self._forward(exchange, fault, is_temporary=keys is not None)

    def _forward(self, exchange, fault, is_temporary):
        target, headers = exchange.path, dict(exchange.lower_headers)
        headers.pop("expect", None)
        if self.page_size and "list-type=2" in target:
            target += f"&max-keys={self.page_size}"
        # Otherwise the server checks the client's own signature.
        if is_temporary or self.clock_offset or target != exchange.path:
            headers.pop("x-amz-security-token", None)
            now = time.time() + self.clock_offset
            headers |= sign(self.server.keys, exchange.command, target, headers["host"], now)
        body = _flipped(exchange.body) if fault == "damaged request" else exchange.body
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.port)) as connection:
            connection.request(exchange.command, target, body or None, headers)
            reply = connection.getresponse()
            body = reply.read()

        exchange.close_connection |= fault in ("lost reply", "cut reply")
        size = len(body) if fault == "cut reply" else None
        if fault in ("cut reply", "short body"):
            body = body[: len(body) // 2]
        elif fault == "damaged reply":
            body = _flipped(body)
        if fault != "lost reply":
            exchange.reply(reply.status, body, reply.getheaders(), size)
