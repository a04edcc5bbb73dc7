"""kcat, which on Debian also brings an older librdkafka than confluent-kafka does."""

import json

import pytest

from support.processes import require_program, run
from support.records import CODECS, Record, parse_batches


@pytest.fixture
def kcat(any_broker):
    require_program("kcat", "kcat")

    def run_kcat(*arguments, stdin=""):
        options = [
            "-b",
            any_broker.bootstrap,
            "-X",
            "fetch.wait.max.ms=50",
            "-X",
            "check.crcs=true",
        ]
        return run(["kcat", *options, *arguments], stdin=stdin).stdout

    return run_kcat


@pytest.mark.parametrize("codec", CODECS)
def test_a_round_trip(kcat, client, topic, codec):
    client.create_topic(topic)
    lines = "".join(f"key-{i}:{'value' * 50}\n" for i in range(100))

    kcat("-P", "-t", topic, "-K:", "-z", codec, stdin=lines)

    assert kcat("-C", "-t", topic, "-K:", "-e") == lines
    assert {batch.codec for batch in parse_batches(client.fetch(topic).records)} == {codec}


def test_producing_creates_the_topic(kcat, any_broker, topic):
    kcat("-P", "-t", topic, stdin="hello\n")

    assert kcat("-C", "-t", topic, "-e") == "hello\n"
    listed = json.loads(kcat("-L", "-J", "-t", topic))
    assert listed["brokers"] == [{"id": 1, "name": any_broker.bootstrap}]
    assert listed["topics"][0]["partitions"] == [
        {"partition": 0, "leader": 1, "replicas": [{"id": 1}], "isrs": [{"id": 1}]}
    ]


def test_a_group_resumes_where_it_committed(kcat, client, topic, group):
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    for value in ("first", "second"):
        client.produce(topic, [value.encode()])
        assert kcat("-G", group, "-X", "auto.offset.reset=earliest", "-e", topic) == value + "\n"


def test_reading_from_a_time_or_from_the_end(kcat, client, topic):
    client.create_topic(topic)
    client.produce(topic, [Record(b"%d" % time, timestamp=time) for time in (2, 4, 6, 8)])

    assert kcat("-C", "-t", topic, "-o", "s@3", "-e").split() == ["4", "6", "8"]
    assert kcat("-C", "-t", topic, "-o", "-1", "-e").split() == ["8"]
