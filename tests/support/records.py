"""Builds and parses record batches (magic 2), well formed or not."""

import gzip
import struct
import time
import zlib
from dataclasses import dataclass

import cramjam
import crc32c
import lz4.frame
import zstandard

from support.codec import Fields, Reader, uvarint

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20

_HEADER = struct.Struct(">qiibIhiqqqhii")
_HEADER_FIELDS = (
    "base_offset",
    "length",
    "leader_epoch",
    "magic",
    "crc",
    "attributes",
    "last_offset_delta",
    "base_timestamp",
    "max_timestamp",
    "producer_id",
    "producer_epoch",
    "base_sequence",
    "count",
)
_LENGTH_END, _CRC_END = 12, 21
_XERIAL = b"\x82SNAPPY\0" + struct.pack(">ii", 1, 1)


@dataclass
class Record:
    value: bytes | None
    key: bytes | None = None
    timestamp: int | None = None  # By default, now.
    headers: tuple = ()  # Of (str, bytes or None).
    offset: int | None = None  # By default, the one after the previous record's.


def _xerial(data):
    blocks = (compress("snappy", data[i : i + 32768]) for i in range(0, len(data), 32768))
    return _XERIAL + b"".join(struct.pack(">i", len(block)) + block for block in blocks)


def compress(codec, data):
    """Besides CODECS there are "snappy-xerial", as Java frames it, and "lz4-linked"."""
    return {
        "none": bytes,
        "gzip": gzip.compress,
        "snappy": lambda d: bytes(cramjam.snappy.compress_raw(d)),
        "snappy-xerial": _xerial,
        "lz4": lambda d: lz4.frame.compress(d, block_linked=False, store_size=False),
        "lz4-linked": lambda d: lz4.frame.compress(d, block_linked=True, store_size=False),
        "zstd": zstandard.compress,
    }[codec](data)


def _unsnappy(data):
    if not data.startswith(_XERIAL):
        return bytes(cramjam.snappy.decompress_raw(data))
    reader, blocks = Reader(data[len(_XERIAL) :]), []
    while reader.remaining:
        blocks.append(bytes(cramjam.snappy.decompress_raw(reader.take(reader.fixed("i32")))))
    return b"".join(blocks)


def decompress(codec, data):
    return {
        "none": bytes,
        "gzip": gzip.decompress,
        "snappy": _unsnappy,
        "lz4": lz4.frame.decompress,
        "zstd": lambda d: zstandard.ZstdDecompressor().decompressobj().decompress(d),
    }[codec](data)


def varint(value):
    return uvarint(value << 1 if value >= 0 else ~(value << 1))


def _sized(data):
    return varint(-1) if data is None else varint(len(data)) + data


def encode_record(record, offset_delta=0, timestamp_delta=0):
    parts = [b"\0", varint(timestamp_delta), varint(offset_delta)]
    parts += [_sized(record.key), _sized(record.value), varint(len(record.headers))]
    parts += [_sized(name.encode()) + _sized(value) for name, value in record.headers]
    return _sized(b"".join(parts))


def build_batch(records, codec="none", *, flags=0, payload=None, **overrides):
    """records are Records, or bare values. overrides replace header fields, such as producer_id,
    base_sequence or crc. payload replaces all that follows the header."""
    if unknown := overrides.keys() - set(_HEADER_FIELDS):
        raise KeyError(f"a batch has no field {unknown}")
    records = [r if isinstance(r, Record) else Record(r) for r in records]
    now = int(time.time() * 1000)
    timestamps = [now if r.timestamp is None else r.timestamp for r in records] or [now]
    base_offset = overrides.get("base_offset", 0)
    delta, encoded = -1, []
    for record, timestamp in zip(records, timestamps, strict=False):
        delta = delta + 1 if record.offset is None else record.offset - base_offset
        encoded.append(encode_record(record, delta, timestamp - timestamps[0]))
    if payload is None:
        payload = compress(codec, b"".join(encoded))
    header = dict.fromkeys(_HEADER_FIELDS, -1) | {
        "base_offset": base_offset,
        "length": _HEADER.size - _LENGTH_END + len(payload),
        "magic": 2,
        "crc": 0,
        "attributes": CODECS.index(codec.partition("-")[0]) | flags,
        "last_offset_delta": delta,
        "base_timestamp": timestamps[0],
        "max_timestamp": max(timestamps),
        "count": len(records),
        **overrides,
    }
    if "crc" not in overrides:
        header["crc"] = crc32c.crc32c(_HEADER.pack(*header.values())[_CRC_END:] + payload)
    return _HEADER.pack(*header.values()) + payload


def old_message(magic, offset, value):
    """One message in format 0 or 1."""
    timestamp = struct.pack(">q", int(time.time() * 1000)) if magic else b""
    body = bytes([magic, 0]) + timestamp + struct.pack(">ii", -1, len(value)) + value
    return struct.pack(">qiI", offset, len(body) + 4, zlib.crc32(body)) + body


def _read_varint(reader):
    bits = reader.uvarint()
    return ~(bits >> 1) if bits & 1 else bits >> 1


def _read_sized(reader):
    size = _read_varint(reader)
    return None if size == -1 else reader.take(size)


def _parse_record(batch, data):
    reader = Reader(data)
    reader.take(1)
    timestamp = batch.base_timestamp + _read_varint(reader)
    offset = batch.base_offset + _read_varint(reader)
    key, value = _read_sized(reader), _read_sized(reader)
    headers = tuple(
        (_read_sized(reader).decode(), _read_sized(reader)) for _ in range(_read_varint(reader))
    )
    reader.finish()
    if batch.attributes & LOG_APPEND_TIME:
        timestamp = batch.max_timestamp
    return Record(value, key, timestamp, headers, offset)


def parse_batches(data):
    """Each batch has its header's fields, and codec, is_control, last_offset, raw and records.
    CRCs are checked. A cut batch at the end is dropped, as a consumer would drop it."""
    batches, at = [], 0
    while len(data) - at >= _HEADER.size:
        batch = Fields(zip(_HEADER_FIELDS, _HEADER.unpack_from(data, at), strict=True))
        end = at + _LENGTH_END + batch.length
        if end > len(data):
            break
        raw = data[at:end]
        if batch.magic != 2 or crc32c.crc32c(raw[_CRC_END:]) != batch.crc:
            raise ValueError(f"the batch at byte {at} is damaged: {batch}")
        codec = CODECS[batch.attributes & 7]
        reader = Reader(decompress(codec, raw[_HEADER.size :]) if batch.count else b"")
        batch.update(
            codec=codec,
            is_control=bool(batch.attributes & CONTROL),
            last_offset=batch.base_offset + batch.last_offset_delta,
            raw=raw,
            records=[_parse_record(batch, _read_sized(reader)) for _ in range(batch.count)],
        )
        reader.finish()
        batches.append(batch)
        at = end
    return batches


def parse_records(data):
    """The records of all batches but control batches."""
    return [r for batch in parse_batches(data) if not batch.is_control for r in batch.records]


def describe_batch(data):
    """Formats the size, and the first header's non-default fields. Accepts corrupt batches."""
    usual = {"base_offset": 0, "leader_epoch": -1, "magic": 2, "attributes": 0}
    usual |= dict.fromkeys(("producer_id", "producer_epoch", "base_sequence"), -1)
    header = zip(_HEADER_FIELDS, _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0")), strict=True)
    shown = (f"{name}={value}" for name, value in header if usual.get(name) != value)
    return f"<{len(data)} bytes: {' '.join(shown)}>"


def replace_producer_ids(data, replace):
    """Returns the batches with each producer id changed to replace(id), and the CRC updated. A
    batch whose id does not change keeps every byte."""
    out, at = bytearray(data), 0
    while len(out) - at >= _HEADER.size:
        header = dict(zip(_HEADER_FIELDS, _HEADER.unpack_from(out, at), strict=True))
        end = at + max(_LENGTH_END + header["length"], _HEADER.size)
        if (new := replace(header["producer_id"])) != header["producer_id"]:
            header["producer_id"] = new
            covered = _HEADER.pack(*header.values())[_CRC_END:] + out[at + _HEADER.size : end]
            header["crc"] = crc32c.crc32c(covered)
            _HEADER.pack_into(out, at, *header.values())
        at = end
    return bytes(out)
