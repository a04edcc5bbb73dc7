"""Whatever a producer sends, the broker stores only what librdkafka and the Java client read."""

import gzip
import random
import struct
import zlib

import lz4.frame
import pytest
import zstandard
from confluent_kafka import Consumer, TopicPartition

from support.drivers import Driver
from support.errors import Error
from support.records import Record, build_batch, compress, encode_record, parse_batches, varint
from support.util import WAIT_SECONDS

# Longer than the 16 KiB that the Java client decompresses at a time, and repeated at a distance.
VALUE = random.Random(1).randbytes(5000).hex().encode() * 3
RECORD = Record(VALUE, b"key", headers=(("n", b"0"),))
CONTENT = encode_record(RECORD)
HALVES = CONTENT[:100], CONTENT[100:]

EMPTY_DEFLATE_BLOCK = b"\0\0\0\xff\xff"
LZ4_END = bytes(4)
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
RAW, RLE, COMPRESSED = range(3)
SKIPPABLE_FRAME = struct.pack("<II", 0x184D2A50, 3) + b"abc"


def gzip_member(deflated=None, flags=0, fields=b""):
    deflated = deflated or zlib.compress(CONTENT, wbits=-15)
    trailer = struct.pack("<II", zlib.crc32(CONTENT), len(CONTENT))
    return b"\x1f\x8b\x08" + bytes([flags]) + bytes(6) + fields + deflated + trailer


def gzip_with_header_checksum(error):
    checksum = zlib.crc32(gzip_member(flags=2)[:10]) & 0xFFFF
    return gzip_member(flags=2, fields=struct.pack("<H", checksum ^ error))


def deflate_literals(end_of_block_bits):
    """A block in which byte 0 has 8 bits, like the others up to 254, and byte 255 has 9. The code
    is complete if the end of the block has 9 bits too, and incomplete if it has 10."""

    def number(value, bits):
        return f"{value:0{bits}b}"[::-1]

    # The code lengths 0, 8, 9 and 10 have two bits each, and are declared in the order of RFC 1951.
    length_codes = {0: "00", 8: "01", 9: "10", 10: "11"}
    bits = number(1, 1) + number(2, 2) + number(0, 5) + number(0, 5) + number(9 - 4, 4)
    bits += "".join(number(2 * (n in length_codes), 3) for n in (16, 17, 18, 0, 8, 7, 9, 6, 10))
    bits += "".join(length_codes[n] for n in [8] * 255 + [9, end_of_block_bits, 0])
    bits += "".join(f"{byte:08b}" if byte < 255 else "111111110" for byte in CONTENT)
    bits += "111111111".ljust(end_of_block_bits, "0")
    return int(bits[::-1], 2).to_bytes((len(bits) + 7) // 8, "little")


def flipped(data, index):
    changed = bytearray(data)
    changed[index] ^= 1
    return bytes(changed)


def lz4_frame(**options):
    return lz4.frame.compress(CONTENT, block_linked=False, **options)


def lz4_with_block_between_halves(block):
    first, second = (struct.pack("<I", len(half) | 1 << 31) + half for half in HALVES)
    return lz4_frame(store_size=False)[:7] + first + block + second + LZ4_END


def lz4_with_dictionary_id():
    """The header's checksum byte is found by trying."""
    blocks = lz4_frame(store_size=False)[7:]
    for checksum in range(256):
        frame = b"\x04\x22\x4d\x18\x61\x40" + struct.pack("<IB", 7, checksum) + blocks
        try:
            lz4.frame.get_frame_info(frame)
        except RuntimeError:
            continue
        return frame
    raise AssertionError("no checksum fits")


def zstd_frame(blocks, window_log=17, size=None):
    """blocks is a list of (type, bytes)."""
    frame = ZSTD_MAGIC + bytes([0 if size is None else 0x80, (window_log - 10) << 3])
    frame += b"" if size is None else struct.pack("<I", size)
    for index, (kind, data) in enumerate(blocks, 1):
        frame += (len(data) << 3 | kind << 1 | (index == len(blocks))).to_bytes(3, "little") + data
    return frame


def zstd_in_small_blocks(window_log, declared_window_log):
    parameters = zstandard.ZstdCompressionParameters(window_log=window_log, write_content_size=0)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    pieces = (CONTENT[at : at + 1000] for at in range(0, len(CONTENT), 1000))
    blocks = (stream.compress(p) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for p in pieces)
    frame = b"".join(blocks) + stream.flush()
    return frame[:5] + bytes([(declared_window_log - 10) << 3]) + frame[6:]


def zstd_with_one_match(modes=0x54, missing_bits=0):
    """Copies 3 bytes from 10,000 back. Each table has one code, and 13 bits give the offset."""
    bits = ((10_000 + 3) >> missing_bits).to_bytes(2, "little")
    match = bytes([0, 1, modes, 0, 13, 0]) + bits
    return zstd_frame([(RAW, CONTENT[:20_000]), (COMPRESSED, match), (RAW, CONTENT[20_003:])])


def xerial(*blocks):
    return compress("snappy-xerial", b"") + b"".join(struct.pack(">i", len(b)) + b for b in blocks)


def with_key_length(length):
    body = b"\0\0\0" + varint(length) + varint(1) + b"v" + varint(0)
    return varint(len(body)) + body


# The name of each case starts with its codec.
STORED_AS_SENT = {
    "gzip with a name, a comment and an extra field": gzip_member(None, 28, b"\1\0xname\0text\0"),
    "gzip with a header checksum": gzip_with_header_checksum(0),
    "gzip with a complete Huffman code": gzip_member(deflate_literals(9)),
    "gzip in two blocks": gzip_member(EMPTY_DEFLATE_BLOCK + deflate_literals(9)),
    "snappy with an empty block": xerial(*(compress("snappy", b) for b in (b"", *HALVES, b""))),
    "lz4 with every checksum": lz4_frame(block_checksum=True, content_checksum=True),
    "lz4 with uncompressed blocks": lz4_with_block_between_halves(b""),
    "zstd with a checksum": zstandard.ZstdCompressor(write_checksum=True).compress(CONTENT),
    "zstd with empty raw blocks": zstd_frame([(RAW, b""), (RAW, CONTENT), (RAW, b"")]),
    "zstd with one match": zstd_with_one_match(),
    "zstd that is longer than its window": zstd_in_small_blocks(10, 10),
}

RECOMPRESSED = {
    "gzip in two members": b"".join(map(gzip.compress, HALVES)),
    "gzip after an empty member": gzip.compress(b"") + gzip_member(),
    "lz4 with a dictionary id": lz4_with_dictionary_id(),
    "lz4 with an empty uncompressed block": lz4_with_block_between_halves(b"\0\0\0\x80"),
    "lz4 with an empty compressed block": lz4_with_block_between_halves(b"\1\0\0\0\0"),
    "zstd in two frames": b"".join(map(zstandard.compress, HALVES)),
    "zstd after a skippable frame": SKIPPABLE_FRAME + zstandard.compress(CONTENT),
    "zstd before a skippable frame": zstandard.compress(CONTENT) + SKIPPABLE_FRAME,
}

# With a part of the error message.
REFUSED = {
    "gzip with an incomplete Huffman code": (gzip_member(deflate_literals(10)), "gzip data"),
    "gzip with an incomplete code in its second block": (
        gzip_member(EMPTY_DEFLATE_BLOCK + deflate_literals(10)),
        "gzip data",
    ),
    "gzip with a reserved flag": (gzip_member(flags=0x20), "gzip header"),
    "gzip with a wrong header checksum": (gzip_with_header_checksum(1), "gzip header"),
    "gzip with a wrong checksum": (flipped(gzip_member(), -8), "checksum or size"),
    "gzip with a wrong size": (flipped(gzip_member(), -4), "checksum or size"),
    "gzip without its trailer": (gzip_member()[:-8], "ends early"),
    "gzip with trailing bytes": (gzip_member() + bytes(20), "gzip header"),
    "gzip in zlib's framing": (zlib.compress(CONTENT), "gzip header"),
    "snappy with trailing bytes": (compress("snappy", CONTENT) + b"\0", "snappy data"),
    "snappy with half a length": (compress("snappy-xerial", CONTENT) + b"\0\0", "snappy data"),
    "snappy in two streams": (b"".join(compress("snappy-xerial", h) for h in HALVES), "snappy"),
    "lz4 in two frames": (b"".join(compress("lz4", half) for half in HALVES), "follows the lz4"),
    "lz4 after a skippable frame": (SKIPPABLE_FRAME + lz4_frame(), "lz4"),
    "lz4 with trailing bytes": (lz4_frame() + b"\0", "follows the lz4"),
    "lz4 with a wrong checksum": (flipped(lz4_frame(content_checksum=True), -1), "lz4 data"),
    "lz4 with a wrong block checksum": (flipped(lz4_frame(block_checksum=True), -5), "lz4 data"),
    "zstd with trailing bytes": (zstandard.compress(CONTENT) + bytes(20), "zstd data"),
    "zstd with a wrong checksum": (flipped(STORED_AS_SENT["zstd with a checksum"], -1), "zstd"),
    "zstd with a dictionary": (
        ZSTD_MAGIC + b"\x01\x38\x07" + zstd_frame([(RAW, CONTENT)])[6:],
        "dictionary",
    ),
    "zstd with a block larger than its window": (
        zstd_frame([(RAW, CONTENT)], 10, len(CONTENT)),
        "zstd data",
    ),
    "zstd with a match outside its window": (zstd_in_small_blocks(17, 13), "zstd data"),
    "zstd with a wrong size": (
        zstd_frame([(RAW, CONTENT), (RAW, b"")], 20, len(CONTENT) + 200_000),
        "size that it declares",
    ),
    "zstd with an empty compressed block": (
        zstd_frame([(COMPRESSED, b""), (RAW, CONTENT)]),
        "zstd",
    ),
    "zstd with reserved mode bits": (zstd_with_one_match(modes=0x55), "zstd data"),
    "zstd with a match that lacks a bit": (zstd_with_one_match(missing_bits=1), "zstd data"),
    "zstd with a window of 256 MiB": (zstd_frame([(RAW, CONTENT)], 28, len(CONTENT)), "window"),
    "none with a key of length -2": (with_key_length(-2), "length below -1"),
}


def batch_of(case, payload):
    return build_batch([RECORD], case.split()[0], payload=payload)


@pytest.fixture
def client(broker):
    with broker.connect() as client:
        yield client


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_read_is_refused(client, topic, case):
    client.create_topic(topic)
    payload, cause = REFUSED[case]

    reply = client.produce(topic, batch_of(case, payload))

    assert reply.error_code == Error.INVALID_RECORD
    assert cause in reply.error_message
    assert client.produce(topic, [b"next"]).base_offset == 0


@pytest.mark.parametrize("case", STORED_AS_SENT | RECOMPRESSED)
def test_only_what_a_client_may_not_read_is_recompressed(client, topic, case):
    client.create_topic(topic)
    payload = (STORED_AS_SENT | RECOMPRESSED)[case]

    assert client.produce(topic, batch_of(case, payload)).error_code == Error.NONE

    (batch,) = parse_batches(client.fetch(topic, 0).records)
    assert batch.raw.endswith(payload) == (case in STORED_AS_SENT)
    assert (batch.codec, [r.value for r in batch.records]) == (case.split()[0], [VALUE])


@pytest.mark.timeout(1200)  # The Java client may have to be installed.
@pytest.mark.parametrize(
    "library", ["confluent-kafka", pytest.param("java", marks=pytest.mark.full)]
)
def test_clients_read_all_that_is_accepted(broker, client, topic, group, library):
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    accepted = STORED_AS_SENT | RECOMPRESSED
    for case, payload in accepted.items():
        assert client.produce(topic, batch_of(case, payload)).error_code == Error.NONE
    for case, (payload, _) in REFUSED.items():
        client.produce(topic, batch_of(case, payload))
    count = client.list_offset(topic).offset

    driver = Driver(library, broker.bootstrap)
    try:
        lines = driver("consume", topic, group, count)
    finally:
        driver.close()

    assert lines == [f"0 {offset} key {VALUE.decode()} 0" for offset in range(len(accepted))]


def varied_text(rng, size):
    """Repeats and noise over a random alphabet, to reach each kind of zstd block and table."""
    alphabet = rng.sample(range(rng.choice([16, 256])), rng.choice([2, 5, 16]))
    noise, repeat = rng.choice([1, 8, 300]), rng.choice([0, 6, 40, 70_000])
    text = bytearray()
    while len(text) < size:
        text += bytes(rng.choices(alphabet, k=rng.randint(1, noise)))
        start = rng.randrange(len(text))
        text += text[start : start + rng.randint(0, repeat)]
    return bytes(text[:size])


def test_zstd_from_every_level_is_stored_as_sent(client, topic):
    client.create_topic(topic)
    rng = random.Random(1)
    for level in [*range(-2, 20)] * 8:
        record = Record(varied_text(rng, rng.choice([1, 60, 900, 20_000, 300_000])))
        parameters = zstandard.ZstdCompressionParameters.from_level(
            level, window_log=rng.choice([10, 14, 21]), write_content_size=rng.randrange(2)
        )
        frame = zstandard.ZstdCompressor(compression_params=parameters).compress(
            encode_record(record)
        )
        reply = client.produce(topic, build_batch([record], "zstd", payload=frame))
        assert reply.error_code == Error.NONE, reply.error_message
        assert client.fetch(topic, reply.base_offset).records.endswith(frame)


@pytest.mark.parametrize("codec", ["snappy", "lz4", "zstd"])
def test_librdkafka_reads_whatever_damage_is_accepted(broker, client, topic, codec):
    """These have no checksum, so many changes give other valid data. librdkafka brings its own
    decoders, which need not be the versions that the broker has."""
    client.create_topic(topic)
    rng = random.Random(1)
    records = [Record(varied_text(rng, size)) for size in [200, 1000, 5000] * 10]
    frames = [compress(codec, encode_record(record)) for record in records]
    for _ in range(2000):
        frame = bytearray(rng.choice(frames))
        frame[rng.randrange(len(frame))] ^= 1 << rng.randrange(8)
        client.produce(topic, build_batch([b""], codec, payload=bytes(frame)))
    stored = [record.value for record in client.read_all(topic)]
    assert len(stored) > 100

    consumer = Consumer({"bootstrap.servers": broker.bootstrap, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, 0)])
    messages = consumer.consume(len(stored), WAIT_SECONDS)
    consumer.close()

    assert [message.error() or message.value() for message in messages] == stored
