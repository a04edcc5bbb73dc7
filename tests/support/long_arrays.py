"""Builds requests in which one array is very long, without encoding each item separately."""

import struct

from support.codec import APIS, default_of, encode, uvarint
from support.wire import encode_request, frame

# Placeholders. With is_distinct, they are replaced with each item's index.
_TEXT, _NUMBER = "@@@@@@@", 0x7E7D7C7B


def array_paths(layout, version, above=()):
    """Yields the path of field names to each untagged array in that version of the message."""
    for field in layout.fields:
        if version in field.versions and field.tag is None and field.is_array:
            yield (*above, field.name)
            if field.struct:
                yield from array_paths(field.struct, version, (*above, field.name))


class LongArrayRequest:
    """A request whose array at `path` is long, and whose other arrays have one item. `values` sets
    fields by name. Other string fields are set to `text`, and other uuid fields to topic_id."""

    def __init__(self, api, version, path, text, topic_id, values):
        self.api, self.version, self.path = api, version, path
        self.text, self.topic_id, self.values = text, topic_id, values

    def _item(self, field, path, count, is_inside, is_distinct):
        if field.struct:
            return {
                inner.name: self._value(inner, (*path, inner.name), count, is_inside, is_distinct)
                for inner in field.struct.fields
                if inner.tag is None
            }
        is_counted = is_inside and is_distinct
        if field.type == "string":
            return _TEXT if is_counted else self.text
        if field.type == "i32" and is_counted and (field.is_array or "partition" in field.name):
            return _NUMBER
        if field.type == "uuid":
            return self.topic_id
        return 0 if field.is_array else default_of(field)

    def _value(self, field, path, count, is_inside, is_distinct):
        if path == self.path:
            return [self._item(field, path, count, True, is_distinct)] * count
        if field.name in self.values and path != self.path[: len(path)]:
            return self.values[field.name]
        item = self._item(field, path, count, is_inside, is_distinct)
        return [item] if field.is_array else item

    def _encode(self, count, is_distinct):
        request = APIS[self.api].request
        body = {
            field.name: self._value(field, (field.name,), count, False, is_distinct)
            for field in request.body.fields
            if field.tag is None
        }
        return encode(request.name, self.version, body)

    def count_for(self, entries):
        """Returns how many items add up to that many entries of the broker's per-request limit. An
        integer item counts as a quarter of an entry."""
        layout = APIS[self.api].request.body
        for name in self.path:
            field = next(field for field in layout.fields if field.name == name)
            layout = field.struct
        if not layout:
            return entries if field.type in ("string", "uuid") else 4 * entries
        return entries // self._entries_in(layout)

    def _entries_in(self, layout):
        return 1 + sum(
            self._entries_in(field.struct) if field.struct else field.type in ("string", "uuid")
            for field in layout.fields
            if field.is_array and field.tag is None and self.version in field.versions
            if self.values.get(field.name, True)
        )

    def frame(self, count, *, is_distinct=False, claimed=None, max_bytes=None):
        """Returns a frame with `count` items, or as many as fit in max_bytes. If `claimed` is
        given, it is written as the array's length instead of the real count."""
        none, one = self._encode(0, is_distinct), self._encode(1, is_distinct)
        at = 1 + next(i for i, (a, b) in enumerate(zip(none, one, strict=False)) if a != b)
        item = one[at : at + len(one) - len(none)]
        count = min(count, max_bytes // len(item)) if max_bytes else count
        if self.version in APIS[self.api].request.flexible:
            head = none[: at - 1] + uvarint((claimed or count) + 1)
        else:
            head = none[: at - 4] + struct.pack(">i", claimed or count)
        items = _numbered(item, count) if is_distinct else item * count
        return frame(encode_request(self.api, self.version, head + items + none[at:]))


def _numbered(item, count):
    text, number = _TEXT.encode(), _NUMBER.to_bytes(4)
    return b"".join(
        item.replace(number, n.to_bytes(4)).replace(text, b"%07d" % n) for n in range(count)
    )
