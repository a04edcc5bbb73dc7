"""Encodes dicts as protocol messages and decodes them, following the schema files. It shares no
code with the broker's codec, and is stricter than a client would be.

Missing keys take their defaults. A uuid is 16 bytes, and records are bytes."""

import struct

from schema import read_module
from support.errors import Error
from support.paths import ROOT

MODULES = {p.stem: read_module(p) for p in sorted((ROOT / "src/protocol/schema").glob("*.schema"))}
APIS = {api.name: api for module in MODULES.values() for api in module.apis}
MESSAGES = {m.name: m for module in MODULES.values() for m in module.all_messages()}

ZERO_UUID = bytes(16)
_FIXED = {
    name: struct.Struct(">" + code)
    for name, code in {
        "bool": "?",
        "i8": "b",
        "i16": "h",
        "u16": "H",
        "i32": "i",
        "i64": "q",
        "f64": "d",
        "uuid": "16s",
    }.items()
}
_ZEROES = {"bool": False, "uuid": ZERO_UUID, "string": "", "bytes": b"", "records": b""}


class Fields(dict):
    """A decoded struct. reply["topics"] may be written reply.topics."""

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no field {name!r} among {list(self)}") from None


def default_of(field):
    if field.default_null:
        return None
    if field.is_array:
        return []
    if field.struct:
        return Fields((inner.name, default_of(inner)) for inner in field.struct.fields)
    if field.default is not None:
        return bool(field.default) if field.type == "bool" else field.default
    return _ZEROES.get(field.type, 0)


def uvarint(value):
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


class Reader:
    def __init__(self, data):
        self.data = bytes(data)
        self.at = 0

    @property
    def remaining(self):
        return len(self.data) - self.at

    def take(self, size):
        if not 0 <= size <= self.remaining:
            raise ValueError(f"{size} bytes wanted at {self.at}, with {self.remaining} left")
        self.at += size
        return self.data[self.at - size : self.at]

    def fixed(self, type_name):
        layout = _FIXED[type_name]
        return layout.unpack(self.take(layout.size))[0]

    def uvarint(self):
        value = shift = 0
        while (byte := self.take(1)[0]) >= 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
        return value | byte << shift

    def finish(self):
        if self.remaining:
            raise ValueError(f"{self.remaining} bytes are left over")


class _Codec:
    def __init__(self, message, version):
        self.version = version
        self.flexible = bool(message.flexible) and version >= message.flexible[0]

    def _fields(self, layout, tagged):
        fields = [f for f in layout.fields if self.version in f.versions]
        if tagged:
            return sorted((f for f in fields if f.tag is not None), key=lambda f: f.tag)
        return [f for f in fields if f.tag is None]

    def _length_type(self, field, of_array):
        if self.flexible and not field.inflexible:
            return None
        return "i16" if field.type == "string" and not of_array else "i32"

    def write_struct(self, layout, values):
        if unknown := values.keys() - {field.name for field in layout.fields}:
            raise KeyError(f"{layout.name} has no field {unknown}")
        parts = [
            self._write(field, values[field.name] if field.name in values else default_of(field))
            for field in self._fields(layout, tagged=False)
        ]
        if self.flexible:
            tagged = [f for f in self._fields(layout, tagged=True) if f.name in values]
            parts.append(uvarint(len(tagged)))
            for field in tagged:
                data = self._write(field, values[field.name])
                parts += [uvarint(field.tag), uvarint(len(data)), data]
        return b"".join(parts)

    def _write_length(self, field, value, of_array=False):
        length = -1 if value is None else len(value)
        fixed = self._length_type(field, of_array)
        return _FIXED[fixed].pack(length) if fixed else uvarint(length + 1)

    def _write(self, field, value):
        if field.is_array:
            items = [self._write_item(field, item) for item in value or ()]
            return self._write_length(field, value, of_array=True) + b"".join(items)
        if field.struct and self.version in field.nullable:
            null = b"\xff" if field.tag is None else b"\0"
            return null if value is None else b"\1" + self._write_item(field, value)
        return self._write_item(field, value)

    def _write_item(self, field, value):
        if field.struct:
            return self.write_struct(field.struct, value)
        if field.type in _FIXED:
            return _FIXED[field.type].pack(value)
        data = value.encode() if isinstance(value, str) else value
        return self._write_length(field, data) + (data or b"")

    def read_struct(self, layout, reader):
        values = Fields((field.name, default_of(field)) for field in layout.fields)
        for field in self._fields(layout, tagged=False):
            values[field.name] = self._read(field, reader)
        if self.flexible:
            known = {field.tag: field for field in self._fields(layout, tagged=True)}
            for _ in range(reader.uvarint()):
                tag = reader.uvarint()
                inner = Reader(reader.take(reader.uvarint()))
                if tag not in known:
                    raise ValueError(f"{layout.name} has no tag {tag} in version {self.version}")
                values[known[tag].name] = self._read(known[tag], inner)
                inner.finish()
        return values

    def _read_length(self, field, reader, of_array=False):
        fixed = self._length_type(field, of_array)
        length = reader.fixed(fixed) if fixed else reader.uvarint() - 1
        if length == -1 and self.version in field.nullable:
            return None
        if length < 0:
            raise ValueError(f"{field.name} has length {length}")
        return length

    def _read(self, field, reader):
        if field.is_array:
            count = self._read_length(field, reader, of_array=True)
            return None if count is None else [self._read_item(field, reader) for _ in range(count)]
        if field.struct and self.version in field.nullable and reader.fixed("i8") <= 0:
            return None
        value = self._read_item(field, reader)
        return Error(value) if field.name.endswith("error_code") else value

    def _read_item(self, field, reader):
        if field.struct:
            return self.read_struct(field.struct, reader)
        if field.type in _FIXED:
            return reader.fixed(field.type)
        size = self._read_length(field, reader)
        if size is None:
            return None
        data = reader.take(size)
        return data.decode(errors="replace") if field.type == "string" else data


def encode(name, version, values):
    """name is a message name, such as "fetch_request". Fields not in that version are omitted."""
    return _Codec(MESSAGES[name], version).write_struct(MESSAGES[name].body, values)


def read(name, version, reader):
    return _Codec(MESSAGES[name], version).read_struct(MESSAGES[name].body, reader)


def decode(name, version, data):
    reader = Reader(data)
    values = read(name, version, reader)
    reader.finish()
    return values
