"""Encodes OpenTelemetry metrics, and pushes them as a client does (KIP-714)."""

import struct

from support.errors import Error

NO_ID = bytes(16)


def nested(number, *parts):
    """A protocol buffers field of bytes."""
    body = b"".join(parts)
    size = len(body)
    length = bytearray()
    while size > 0x7F:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + body


def attribute(number, key, value):
    return nested(number, nested(1, key.encode()), nested(2, nested(1, value.encode())))


def metric(name, value, *, is_counter=False, **attributes):
    number = (
        b"\x31" + struct.pack("<q", value) if is_counter else b"\x21" + struct.pack("<d", value)
    )
    point = nested(1, number, *(attribute(7, *item) for item in attributes.items()))
    data = nested(7, point, b"\x10\x02\x18\x01") if is_counter else nested(5, point)
    return nested(2, nested(1, name.encode()), data)


def metrics_data(*metrics, **resource):
    attributes = nested(1, *(attribute(1, *item) for item in resource.items()))
    return nested(1, attributes, nested(2, *metrics))


class Instance:
    def __init__(self, node, client_id):
        self.client = node.connect(client_id=client_id)
        self.id = NO_ID
        self.refresh()

    def refresh(self):
        self.wanted = self.client.call("get_telemetry_subscriptions", 0, client_instance_id=self.id)
        assert self.wanted.error_code == Error.NONE
        self.id = self.wanted.client_instance_id

    def push(self, data, **fields):
        body = {"client_instance_id": self.id, "subscription_id": self.wanted.subscription_id}
        return self.client.call("push_telemetry", 0, body | fields, metrics=data).error_code
