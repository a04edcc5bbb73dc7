"""Every client library produces, consumes in a group and manages topics."""

import pytest

from support.drivers import COMMANDS, Driver, DriverError
from support.errors import Error
from support.records import CODECS, Record, build_batch, parse_batches
from support.util import wait_until

PARTITIONS = range(3)
NEEDS_A_TOOLCHAIN = ("kafkajs", "sarama")

# The first test of a client may have to install its toolchain and build it.
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def drivers():
    started = {}
    yield started
    for driver in started.values():
        driver.close()


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.full] if name.startswith(NEEDS_A_TOOLCHAIN) else [])
        for name in COMMANDS
    ]
)
def driver(request, drivers, any_broker):
    key = (request.param, any_broker.bootstrap)
    if key not in drivers or not drivers[key].is_running:
        drivers[key] = Driver(*key)
    return drivers[key]


def numbered(i):
    return Record(b"value-%d." % i * 50, b"key-%d" % i, headers=(("n", b"%d" % i),))


def contents(records):
    return [(record.key, record.value, record.headers) for record in records]


def fill(client, topic, codecs):
    """Adds a batch of each codec to each partition. Returns what a driver prints for them."""
    lines = []
    for partition in PARTITIONS:
        for codec in codecs:
            numbers = range(len(lines), len(lines) + 20)
            produced = client.produce(topic, build_batch(map(numbered, numbers), codec), partition)
            assert produced.error_code == Error.NONE
            for offset, i in enumerate(numbers, produced.base_offset):
                lines.append(f"{partition} {offset} key-{i} {numbered(i).value.decode()} {i}")
    return lines


def by_partition(lines):
    """Keeps each partition's own order."""
    return sorted(lines, key=lambda line: line.split()[0])


@pytest.mark.parametrize("codec", CODECS)
def test_produces(driver, client, topic, codec):
    client.create_topic(topic, len(PARTITIONS))

    driver("produce", topic, codec, 600)

    for partition in PARTITIONS:
        stored = client.read_all(topic, partition)
        assert contents(stored) == contents(map(numbered, range(partition, 600, 3)))
        assert [record.offset for record in stored] == list(range(200))
        # Some clients quietly stop compressing if they dislike the advertised versions.
        batches = parse_batches(client.fetch(topic, 0, partition).records)
        assert {batch.codec for batch in batches} == {codec}
        assert client.list_offset(topic, stored[0].timestamp, partition).offset == 0


def test_consumes_in_a_group_and_resumes_where_it_committed(driver, client, topic, group):
    client.create_topic(topic, len(PARTITIONS))
    client.wait_for_group_coordinator(group)

    for codecs in ([*CODECS, "snappy-xerial"], ["none"]):
        expected = fill(client, topic, codecs)

        assert by_partition(driver("consume", topic, group, len(expected))) == expected

        for partition in PARTITIONS:
            end = client.list_offset(topic, partition=partition).offset
            assert client.committed_offset(group, topic, partition).committed_offset == end
    assert group in driver("groups")


def test_manages_topics(driver, client, topic):
    driver("create", topic, 2, "retention.ms", 123456789)
    client.wait_for_topic(topic)
    assert len(client.describe_topic(topic).partitions) == 2
    assert topic in driver("topics")
    assert driver("setting", topic, "retention.ms") == ["123456789"]
    with pytest.raises(DriverError, match="already exists"):
        driver("create", topic, 2, "retention.ms", 1)

    driver("grow", topic, 5)
    wait_until(lambda: len(client.describe_topic(topic).partitions) == 5, "five partitions")

    driver("delete", topic)
    wait_until(lambda: topic not in driver("topics"), "the topic to go")
