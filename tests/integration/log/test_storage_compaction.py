"""Compacted topics, through real clients."""

import random

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from support.client import EARLIEST
from support.errors import Error
from support.processes import kafka_tool
from support.records import CODECS, Record, build_batch
from support.storage import files, reconnect
from support.util import WAIT_SECONDS, unique, wait_until

BROKER_CONFIG = {"log.cleaner.backoff.ms": 20, "log.retention.check.interval.ms": 50}

# The lag makes the cleaner end the last segment too.
EAGER = {"cleanup.policy": "compact", "max.compaction.lag.ms": 50, "delete.retention.ms": 50}


def consume(broker, topic):
    """The (key, value) pairs that librdkafka gives a read_committed consumer."""
    settings = {"group.id": unique(), "enable.partition.eof": True, "check.crcs": True}
    consumer = Consumer({"bootstrap.servers": broker.bootstrap, "fetch.wait.max.ms": 10} | settings)
    try:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        pairs = []
        while not (message := consumer.poll(WAIT_SECONDS)).error():
            pairs.append((message.key(), message.value()))
        assert message.error().code() == KafkaError._PARTITION_EOF
        return pairs
    finally:
        consumer.close()


def stored(client, topic):
    return [(record.key, record.value) for record in client.read_all(topic)]


def write_every_codec(client, topic):
    """Returns what compaction should leave."""
    kept = []
    for codec in CODECS:
        own = Record(b"kept", codec.encode(), headers=(("name", b"text"),))
        records = [Record(b"old", b"shared"), own, Record(b"old", b"gone"), Record(None, b"gone")]
        assert client.produce(topic, build_batch(records, codec)).error_code == Error.NONE
        kept.append((own.key, own.value))
    assert client.produce(topic, [Record(b"new", b"shared")]).error_code == Error.NONE
    return [*kept, (b"shared", b"new")]


def test_an_idle_topic_shrinks_to_its_live_keys(broker, topic):
    client = broker.connect()
    client.create_topic(topic, config=EAGER)
    kept = write_every_codec(client, topic)
    wait_until(lambda: stored(client, topic) == kept, "compaction")
    assert consume(broker, topic) == kept
    assert list(client.read_all(topic)[0].headers) == [("name", b"text")]
    assert client.list_offset(topic, EARLIEST).offset == 0


def write_transactions(broker, topic):
    producer = Producer({"bootstrap.servers": broker.bootstrap, "transactional.id": unique()})
    producer.init_transactions(WAIT_SECONDS)
    for key, value in ((b"a", b"kept"), (b"a", b"aborted"), (b"b", b"aborted"), (b"c", b"kept")):
        producer.begin_transaction()
        producer.produce(topic, value, key)
        assert producer.flush(WAIT_SECONDS) == 0
        (producer.commit_transaction if value == b"kept" else producer.abort_transaction)(
            WAIT_SECONDS
        )
    return [(b"a", b"kept"), (b"c", b"kept")]


def test_aborted_records_are_removed_and_never_seen(broker, topic):
    client = broker.connect()
    client.create_topic(topic, config=EAGER)
    kept = write_transactions(broker, topic)

    def is_compacted():
        assert consume(broker, topic) in (kept[:1], kept)
        return stored(client, topic) == kept and not files(broker, topic, ".txnindex")

    wait_until(is_compacted, "the aborted records and their markers to go")
    assert consume(broker, topic) == kept


def test_compact_and_delete_also_applies_retention(broker, topic):
    client = broker.connect()
    both = {"cleanup.policy": "compact,delete", "retention.ms": 500}
    client.create_topic(topic, config=EAGER | both)
    write_every_codec(client, topic)
    end = client.list_offset(topic).offset
    wait_until(lambda: client.list_offset(topic, EARLIEST).offset == end, "retention")


def test_the_newest_values_survive_kills_during_compaction(new_broker, topic):
    broker = new_broker(BROKER_CONFIG | {"log.cleaner.backoff.ms": 1})
    config = {"internal.segment.bytes": 1000, "min.cleanable.dirty.ratio": 0}
    broker.connect().create_topic(topic, config=EAGER | config)
    rng = random.Random(1)
    newest = {}
    for _ in range(4):
        client = reconnect(broker, topic)
        rounds = broker.metrics().value("klamm_log_compactions_total")
        # The writes are limited, or on a slow disk each round would take longer than the last.
        for _ in range(15):
            if broker.metrics().value("klamm_log_compactions_total") >= rounds + 2:
                break
            for _ in range(20):
                key, value = b"%d" % rng.randrange(30), rng.choice([None, rng.randbytes(40)])
                assert client.produce(topic, [Record(value, key)]).error_code == Error.NONE
                newest[key] = value
        wait_until(
            lambda before=rounds: broker.metrics().value("klamm_log_compactions_total") > before,
            "a round of compaction",
        )
        broker.restart(kill=True)

    live = {key: value for key, value in newest.items() if value is not None}
    client = reconnect(broker, topic)
    assert {key: value for key, value in dict(stored(client, topic)).items() if value} == live
    wait_until(lambda: dict(stored(client, topic)) == live, "the tombstones to go")


@pytest.mark.full
def test_kafkas_dump_log_accepts_a_compacted_partition(new_broker, topic):
    broker = new_broker(BROKER_CONFIG)
    client = broker.connect()
    lasting = {"delete.retention.ms": 3_600_000, "index.interval.bytes": 1}
    client.create_topic(topic, config=EAGER | lasting)
    write_every_codec(client, topic)
    write_transactions(broker, topic)
    wait_until(lambda: len(stored(client, topic)) == len(CODECS) + 4, "compaction")
    broker.stop()

    def dump(suffix, *options):
        paths = ",".join(str(path) for path in files(broker, topic, suffix) if path.stat().st_size)
        result = kafka_tool("dump-log", "--files", paths, *options)
        assert "mismatch" not in result.stderr.lower()
        return result.stdout

    text = dump(".log", "--deep-iteration")
    assert "isvalid: false" not in text
    assert text.count("endTxnMarker: ABORT") == 2
    assert "deleteHorizonMs: OptionalLong[" in text
    assert "passed sanity check" in dump(".index", "--index-sanity-check")
    assert dump("index").count("lastStableOffset") == 2
