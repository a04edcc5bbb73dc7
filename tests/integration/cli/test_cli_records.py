"""`klamm topic produce`, `consume` and `trim` on one broker, checked against librdkafka."""

import contextlib
import json
import os
import pty
import random
import signal
import socket
import time

import pytest
from confluent_kafka import Producer

from support import delegation_tokens
from support.cli import DENIED, FAILED, NOT_FOUND, USAGE, Cli
from support.groups import RunningConsumer, describe_group, wait_for_state
from support.logins import Login
from support.pki import new_authority
from support.records import Record, parse_batches
from support.relay import Relay
from support.util import wait_until


@pytest.fixture
def cli(any_broker):
    return Cli(any_broker.bootstrap)


def lines(numbers):
    return "".join(f"{number}\n" for number in numbers)


def values(client, topic, partition=0):
    return [record.value for record in client.read_all(topic, partition)]


def test_keys_go_to_the_partitions_that_the_java_partitioner_chooses(
    cli, any_broker, client, topic
):
    client.create_topic(topic, 7)
    rng = random.Random(1)
    keys = [bytes(rng.randrange(128, 256) for _ in range(size % 13 + 1)) for size in range(200)]
    producer = Producer({"bootstrap.servers": any_broker.bootstrap, "partitioner": "murmur2"})
    for key in keys:
        producer.produce(topic, b"reference", key)
    assert producer.flush(60) == 0

    text = b"".join(key + b"\tours\n" for key in keys)
    cli.binary("topic", "produce", topic, "--key-separator", r"\t", "--delimiter=\n", stdin=text)
    for partition in range(7):
        records = client.read_all(topic, partition)
        expected = [record.key for record in records if record.value == b"reference"]
        assert expected
        assert [record.key for record in records if record.value == b"ours"] == expected


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_librdkafka_reads_what_was_produced(cli, any_broker, client, topic, group, codec):
    client.create_topic(topic)
    written = cli.json("topic", "produce", topic, "--compression", codec, stdin=lines(range(500)))
    assert written["partitions"] == [{"partition": 0, "records": 500, "last_offset": 499}]
    batch = parse_batches(client.fetch(topic).records)[0]
    assert (batch.codec, batch.base_sequence) == (codec, 0)
    assert batch.producer_id >= 0
    assert cli("topic", "consume", topic).stdout == lines(range(500))
    if codec == "zstd":
        with RunningConsumer(any_broker.bootstrap, group, [topic]) as consumer:
            wait_until(lambda: len(consumer.values) == 500)
        assert consumer.values == [str(number).encode() for number in range(500)]


def test_every_byte_survives_a_copy_through_json(cli, client, topic):
    copy = f"{topic}-copy"
    client.create_topic(topic)
    client.create_topic(copy)
    now = int(time.time() * 1000)
    records = [
        Record(bytes(range(256)), b"\xff", now - 5, (("trace", b"\x00\xfe"), ("none", None))),
        Record(None, "ключ".encode(), now - 4),
        Record(b"", b"", now - 3),
        Record(b'a\nb\x00"\\', None, now - 2, (("same", b"1"), ("same", b""))),
    ]
    client.produce(topic, records)
    printed = cli("topic", "consume", topic, "--json").stdout
    assert json.loads(printed.splitlines()[1]) == {
        "topic": topic,
        "partition": 0,
        "offset": 1,
        "timestamp": now - 4,
        "key": "ключ",
        "value": None,
        "headers": [],
    }
    cli("topic", "produce", copy, "--format", "json", stdin=printed)
    assert client.read_all(copy) == client.read_all(topic)
    assert cli.binary("topic", "consume", topic, "-n", 1, "--format", "%v") == bytes(range(256))
    shown = cli("topic", "consume", topic, "--from", 1, "--format", r"%o %K %V %h%%\n").stdout
    assert shown == "1 8 -1 %\n2 0 0 %\n3 -1 6 same=1,same=%\n"


def test_the_input_formats(cli, client, topic):
    client.create_topic(topic, 2)

    def produce(text, *options):
        start = client.list_offset(topic, partition=1).offset
        cli.binary("topic", "produce", topic, "--partition", 1, *options, stdin=text)
        return [(r.key, r.value, *r.headers) for r in client.read_all(topic, 1, start)]

    assert produce(b"\xef\xbb\xbfa\r\n\r\nb") == [(None, b"a"), (None, b""), (None, b"b")]
    assert produce(b"a\r\n\0\xff\0", "--delimiter", r"\0") == [(None, b"a\r\n"), (None, b"\xff")]
    assert produce(b"a\r\n\0", "--format", "raw", "--key", "k") == [(b"k", b"a\r\n\0")]
    assert produce(b"k::a::b\nk::\n\n", "--key-separator", "::", "--tombstones") == [
        (b"k", b"a::b"),
        (b"k", None),
    ]
    assert produce(b"v\n", "--header", "a=b=c") == [(None, b"v", ("a", b"b=c"))]
    assert produce(b"") == []


@pytest.mark.parametrize(
    ("options", "good", "bad", "cause"),
    [
        (["--key-separator", ":"], "k:1", "no key", "no key separator"),
        (["--format", "json"], '{"value": "1"}', "{", "expected a JSON object"),
        (["--format", "json"], '{"value": "1"}', '{"key": "k"}', 'either "value"'),
        (["--format", "json"], '{"value": "1"}', '{"value": 1}', "a string or null"),
        (["--format", "json"], '{"value": "1"}', '{"value": "", "kye": ""}', '"kye" is unknown'),
        (["--format", "json"], '{"value": "1"}', '{"value": "", "partition": 1}', "no partition 1"),
    ],
)
def test_writing_stops_at_a_bad_line(broker, topic, options, good, bad, cause):
    with broker.connect() as client:
        client.create_topic(topic)
        text = f"{good}\n{bad}\n{good}\n"
        error = Cli(broker.bootstrap).error(FAILED, "topic", "produce", topic, *options, stdin=text)
        assert cause in error
        assert "before line 2 was written, and nothing else" in error
        assert values(client, topic) == [b"1"]


def test_batches_shrink_to_the_topics_limit_and_a_large_record_is_named(cli, client, topic):
    client.create_topic(topic, config={"max.message.bytes": 4000})
    text = lines(range(3000)) + "x" * 5000 + "\nafter\n"
    error = cli.error(FAILED, "topic", "produce", topic, stdin=text)
    assert "cannot write line 3001" in error
    assert "max.message.bytes" in error
    assert cli("topic", "consume", topic).stdout == lines(range(3000))


def test_where_reading_starts_and_stops(cli, client, topic):
    client.create_topic(topic, 2)
    hour_ms, now = 3600_000, int(time.time() * 1000)
    client.produce(topic, [Record(b"%d" % i, None, now - (10 - i) * hour_ms) for i in range(10)])
    client.produce(topic, [b"other"], partition=1)

    def read(*options):
        return cli("topic", "consume", f"{topic}:0", *options).stdout

    assert read("--from", 3, "--until", 6) == lines([3, 4, 5])
    assert read("--from", "210m", "--until", "90m") == lines([7, 8])
    assert read("--from", read("--from", 8, "-n", 1, "--format", "%d")) == lines([8, 9])
    assert read("--last", 2, "--until", 5) == lines([3, 4])
    assert read("--last", 99) == lines(range(10))
    assert read("--from", "latest") == read("--from", 50) == ""
    assert sorted(cli("topic", "consume", topic, "--last", 1).stdout.split()) == ["9", "other"]
    cli.error(NOT_FOUND, "topic", "consume", f"{topic}:2")
    cli.error(NOT_FOUND, "topic", "produce", f"{topic}-absent")
    cli.error(USAGE, "topic", "consume", topic, "--from", "-5")
    assert "--json" in cli.error(USAGE, "topic", "consume", topic, "--format", "json")


def test_only_committed_records_are_read_and_counted(cli, any_broker, client, topic):
    client.create_topic(topic)
    producer = Producer({"bootstrap.servers": any_broker.bootstrap, "transactional.id": topic})
    producer.init_transactions(60)
    for names, end in [
        ("ab", producer.commit_transaction),
        ("xyz", producer.abort_transaction),
        ("c", producer.commit_transaction),
        ("uvw", producer.abort_transaction),
        ("o", None),
    ]:
        producer.begin_transaction()
        for name in names:
            producer.produce(topic, name)
        assert producer.flush(60) == 0
        if end:
            end(60)
    wait_until(lambda: client.list_offset(topic, isolation_level=1).offset == 13)

    result = cli("topic", "consume", topic)
    assert result.stdout == lines("abc")
    assert "open transaction at offset 13" in result.stderr
    assert cli("topic", "consume", topic, "--from", 4).stdout == lines("c")
    assert cli("topic", "consume", topic, "--last", 2).stdout == lines("bc")
    assert cli("topic", "consume", topic, "--uncommitted").stdout == lines("abxyzcuvwo")
    producer.abort_transaction(60)


def test_a_terminal_gets_no_control_characters(cli, client, topic):
    client.create_topic(topic)
    client.produce(topic, ["é\x1b[2J\x9b".encode(), b"\xff\x07"])
    ours, theirs = pty.openpty()
    with cli.start("topic", "consume", topic, stdout=theirs) as process:
        assert process.wait(120) == 0
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(ours, 1000)
    assert shown.decode() == "é\\x1b[2J\\u009b\r\n\\xff\\x07\r\n"
    os.close(ours)
    os.close(theirs)


def test_following_sees_new_records_and_new_partitions(cli, client, topic):
    client.create_topic(topic)
    with (
        cli.start("topic", "produce", topic, "--partition", 0) as producer,
        cli.start("topic", "consume", topic, "--follow") as consumer,
    ):
        for line in ("one\n", "two\n"):
            producer.stdin.write(line)
            producer.stdin.flush()
            assert consumer.stdout.readline() == line
        cli("topic", "grow", topic, "--partitions", 2)
        cli("topic", "produce", topic, "--partition", 1, stdin="three\n")
        assert consumer.stdout.readline() == "three\n"
        consumer.send_signal(signal.SIGINT)
        assert consumer.communicate(timeout=120) == ("", "")
        assert producer.communicate(timeout=120) == (f"Wrote 2 records to {topic}.\n", "")
    assert consumer.returncode == producer.returncode == 0


def test_a_group_commits_exactly_what_was_printed(cli, client, topic, group):
    client.create_topic(topic)
    client.produce(topic, [b"%d" % i for i in range(10)])
    consume = ("topic", "consume", topic, "--group", group)
    assert cli(*consume, "--from", 2, "--count", 3).stdout == lines([2, 3, 4])
    assert client.committed_offset(group, topic).committed_offset == 5
    assert describe_group(client, group).group_state == "Empty"

    with open("/dev/full", "w") as full, cli.start(*consume, stdout=full) as process:
        assert "cannot write the output" in process.communicate(timeout=120)[1]
    assert client.committed_offset(group, topic).committed_offset == 5
    assert cli(*consume, "--from", 2).stdout == lines(range(5, 10))


class CommitLosingRelay(Relay):
    """While is_losing, closes a connection at each OffsetCommit. Only the first is delivered."""

    is_losing = True
    has_delivered = False

    def _forward(self, source, sink):
        is_from_client = source.getsockname()[1] == self.port
        with contextlib.suppress(OSError):
            while size := source.recv(4, socket.MSG_WAITALL):
                message = source.recv(int.from_bytes(size, "big"), socket.MSG_WAITALL)
                if is_from_client and self.is_losing and message[:2] == b"\0\x08":
                    source.shutdown(socket.SHUT_RDWR)
                    if not self.has_delivered:
                        self.has_delivered = True
                        sink.sendall(size + message)
                    return
                sink.sendall(size + message)


def test_no_record_is_repeated_when_the_first_commits_response_is_lost(new_broker, topic, group):
    with CommitLosingRelay(("127.0.0.1", 0)) as relay:
        address = f"127.0.0.1:{relay.port}"
        node = new_broker({"advertised.listeners": f"PLAINTEXT://{address}"})
        relay.target = (node.host, node.port)
        client = node.connect()
        client.create_topic(topic)
        client.wait_for_group_coordinator(group)
        with Cli(address).start("topic", "consume", topic, "--group", group, "-f") as consumer:
            wait_until(lambda: client.committed_offset(group, topic).committed_offset == 0)
            client.produce(topic, [b"before"])
            assert consumer.stdout.readline() == "before\n"

            (member,) = describe_group(client, group).members
            client.call("leave_group", 0, group_id=group, member_id=member.member_id)
            relay.is_losing = False
            wait_for_state(client, group, "Stable", 1)
            client.produce(topic, [b"after"])
            assert consumer.stdout.readline() == "after\n"


def test_a_group_is_never_left_past_the_end(cli, client, topic, group):
    client.create_topic(topic)
    client.produce(topic, [b"0", b"1"])
    consume = ("topic", "consume", topic, "--group", group)
    assert "ends at offset 2, not 50" in cli(*consume, "--from", 50).stderr
    client.produce(topic, [b"2"])
    assert cli(*consume).stdout == lines([2])

    assert not client.commit_offset(group, topic, 70)
    assert "ends at offset 3, not 70" in cli(*consume).stderr
    client.produce(topic, [b"3"])
    assert cli(*consume).stdout == lines([3])


def test_a_group_is_shared_with_librdkafka(cli, any_broker, client, topic, group):
    client.create_topic(topic, 4)
    client.wait_for_group_coordinator(group)
    with cli.start("topic", "consume", topic, "--group", group, "-f", "--format", r"%p\n") as ours:
        wait_for_state(client, group, "Stable", 1)
        with RunningConsumer(any_broker.bootstrap, group, [topic]) as theirs:
            wait_until(lambda: len(theirs.owned) == 2)
            for partition in range(4):
                client.produce(topic, [b"%d" % partition], partition)
            seen = [int(ours.stdout.readline()) for _ in range(2)]
            wait_until(lambda: len(theirs.values) == 2)
            assert sorted(seen + [int(value) for value in theirs.values]) == [0, 1, 2, 3]
            ours.terminate()
            assert ours.communicate(timeout=120) == ("", "")
            assert [
                client.committed_offset(group, topic, index).committed_offset for index in seen
            ] == [1, 1]


def test_a_closed_pipe_ends_the_consumer_quietly(cli, client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"one"])
    read_end, write_end = os.pipe()
    os.close(read_end)
    with cli.start("topic", "consume", topic, "-f", stdout=write_end) as process:
        assert process.communicate(timeout=120) == (None, "")
    os.close(write_end)
    assert process.returncode == 0


def test_trimming_deletes_only_when_told_to(cli, client, topic, group):
    client.create_topic(topic, 2)
    now = int(time.time() * 1000)
    client.produce(topic, [Record(b"old", None, now - 7200_000), b"1", b"2"])
    client.wait_for_group_coordinator(group)
    client.commit_offset(group, topic, 0)

    def starts(*options, name=topic):
        return [row["new_start"] for row in cli.json("topic", "trim", name, *options)["partitions"]]

    assert starts("--before", "1h") == [1, 0]
    assert "nothing was deleted" in cli.error(
        FAILED, "topic", "trim", topic, "--before", 2, "--execute"
    )
    assert values(client, topic)[0] == b"old"
    assert starts("--before", 2, "--execute", name=f"{topic}:0") == [2]
    result = cli("topic", "consume", topic, "--group", group)
    assert result.stdout == "2\n"
    assert f"offsets 0 to 1 of {topic}:0 were deleted" in result.stderr
    assert starts("--before", "latest", "--execute") == [3, 0]


def test_a_line_past_the_limit_is_refused(broker, topic):
    cli = Cli(broker.bootstrap)
    cli("topic", "create", topic)
    with open("/dev/zero") as endless, cli.start("topic", "produce", topic, stdin=endless) as run:
        assert "line 1: it is longer than 128 MiB" in run.communicate(timeout=120)[1]
    assert run.returncode == FAILED


def test_utf16_is_not_cut_into_broken_records(broker, topic):
    cli = Cli(broker.bootstrap)
    cli("topic", "create", topic)
    with cli.start("topic", "produce", topic, text=False) as process:
        output, errors = process.communicate("a\r\nb\r\n".encode("utf-16"), 120)
    assert (process.returncode, output) == (FAILED, f"Wrote 0 records to {topic}.\n".encode())
    assert b"the input is UTF-16" in errors


def test_records_over_tls_and_sasl_need_their_acls(new_broker, tmp_path):
    identity = new_authority(tmp_path).issue()
    config = delegation_tokens.CONFIG | identity.broker_config()
    node = new_broker(config, listeners={"OPEN": "PLAINTEXT", "SECURE": "SASL_SSL"})
    address = f"127.0.0.1:{node.ports['SECURE']}"
    login = Login(address, identity, None, "PLAIN", "ann", delegation_tokens.PASSWORD)
    path = tmp_path / "ann.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in login.java_config(None).items()))
    admin, ann = Cli(node.bootstrap), Cli(address, "--command-config", path)
    admin("topic", "create", "orders")

    def allow(operation, resource, name, *words):
        ann.error(DENIED, *words)
        admin("acl", "add", "--principal", "ann", "--allow", operation, resource, name)
        return wait_until(lambda: ann(*words, status=None, stdin="one\n").stdout)

    allow("write", "--topic", "orders", "topic", "produce", "orders")
    assert allow("read", "--topic", "orders", "topic", "consume", "orders") == "one\n"
    assert allow("read", "--group", "g", "topic", "consume", "orders", "--group", "g") == "one\n"
    assert ann.json("topic", "list")["topics"][0]["size_bytes"] is None
