"""A leader copies its closed segments to the store, and only then are they deleted locally."""

import time

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from support.cli import Cli
from support.client import EARLIEST
from support.configs import Resource, alter, entries
from support.disk import SlowIO, SmallDisk
from support.errors import Error
from support.records import build_batch
from support.storage import (
    delete_records,
    files,
    fill,
    numbers,
    produce_when_possible,
    reconnect,
    value_of,
)
from support.tiering import (
    LATEST_TIERED,
    METADATA_TOPIC,
    TIERED,
    State,
    metadata_records,
    segment_states,
    special_offset,
    stored_files,
    stored_starts,
    wait_until_remote,
    wait_until_tidy,
)
from support.util import WAIT_SECONDS, wait_until


def test_one_setting_tiers_a_topic_that_real_clients_then_read(new_broker, store, topic):
    """The task interval is longer than the test may take, so the rolls must start the copies."""
    store.mkdir()
    node = new_broker(
        {
            "klamm.tiered.url": f"file://{store}",
            "remote.log.manager.task.interval.ms": 3600000,
            "log.retention.check.interval.ms": 100,
        }
    )
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    producer = Producer({"bootstrap.servers": node.bootstrap, "batch.num.messages": 5})
    for number in range(200):
        producer.produce(topic, value_of(number))
    assert producer.flush(WAIT_SECONDS) == 0
    local_start = wait_until_remote(node, topic)
    assert special_offset(client, topic, EARLIEST) == 0
    assert special_offset(client, topic, LATEST_TIERED) == local_start - 1

    node.restart()
    consumer = Consumer({"bootstrap.servers": node.bootstrap, "group.id": "unused"})
    consumer.assign([TopicPartition(topic, 0, 0)])
    read = []
    wait_until(lambda: read.extend(consumer.consume(200, 0.1)) or len(read) >= 200, "the records")
    consumer.close()
    assert [message.value() for message in read] == [value_of(number) for number in range(200)]

    client = reconnect(node, METADATA_TOPIC)
    assert len(client.describe_topic(METADATA_TOPIC).partitions) == 50
    settings = entries(client, Resource.TOPIC, METADATA_TOPIC)
    assert settings["retention.ms"].value == settings["retention.bytes"].value == "-1"
    states = segment_states(metadata_records(lambda _: node, topic))
    assert list(states.values()) == [[State.COPY_STARTED, State.COPY_FINISHED]] * len(
        stored_starts(store, topic)
    )


def test_sizes_are_reported(new_tiered_broker, store, topic):
    node = new_tiered_broker(start=False)
    slow = SlowIO(node)
    client = node.start().connect()
    client.create_topic(topic, config=TIERED)

    def sizes():
        metrics = node.metrics()
        kinds = ("remote", "backlog")
        row = Cli(node.bootstrap).json("topic", "describe", topic)["partitions"][0]
        reported = [metrics.total(f"klamm_tiered_{kind}_bytes", topic=topic) for kind in kinds]
        return reported == [row[f"{kind}_bytes"] for kind in kinds] and reported

    with slow.hold("create", store):
        fill(client, topic, 50)
        closed = sum(path.stat().st_size for path in files(node, topic)[:-1])
        wait_until(lambda: sizes() == [0, closed], "the backlog")
        assert node.metrics().value("klamm_tiered_local_only_age_seconds") > 0
    wait_until(lambda: sizes() == [closed, 0], "the copies")
    wait_until_remote(node, topic)
    active = files(node, topic)[0].stat().st_size
    wait_until(lambda: node.metrics().value("klamm_tiered_local_bytes", topic=topic) == active)
    wait_until(lambda: node.metrics().value("klamm_tiered_copied_bytes_total") == closed)


def test_nothing_is_deleted_while_the_store_is_down(new_tiered_broker, store, topic):
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    away = store.rename(store.with_name("away"))
    fill(client, topic, 50)
    wait_until(lambda: node.metrics().value("klamm_tiered_copy_errors_total") >= 3, "failures")
    assert node.metrics().value("klamm_tiered_failing_seconds") > 0
    assert f"{topic}-0: cannot copy a segment to the store" in node.log
    wait_until(lambda: '"tiering_failing"' in node.http("/cluster")[1], "the health check")
    assert node.http("/readyz")[0] == 200
    assert int(files(node, topic)[0].stem) == 0
    assert numbers(client, topic) == list(range(50))
    assert len(metadata_records(lambda _: node, topic)) == 1

    away.rename(store)
    wait_until_remote(node, topic)
    wait_until_tidy(store, topic, lambda _: node)
    assert numbers(client, topic) == list(range(50))
    wait_until(lambda: node.metrics().value("klamm_tiered_failing_seconds") == 0)


def test_a_disk_that_filled_meanwhile_is_freed_by_the_copies(new_tiered_broker, store, topic):
    with SmallDisk(store.with_name("disk")) as disk:
        node = disk.attach(new_tiered_broker(start=False)).start()
        client = node.connect()
        client.create_topic(topic, config=TIERED | {"internal.segment.bytes": 1 << 20})
        client.wait_for_topic(METADATA_TOPIC)
        away = store.rename(store.with_name("away"))
        batch = build_batch([b"0" * 100_000])
        count = 0
        while (error := client.produce(topic, batch).error_code) == Error.NONE:
            count += 1
        assert error == Error.KAFKA_STORAGE_ERROR

        away.rename(store)
        produce_when_possible(client, topic, b"0")
        assert len(client.read_all(topic)) == count + 1
        node.stop()


def test_an_open_transaction_holds_its_segments_back(new_tiered_broker, store, topic):
    node = new_tiered_broker({"transaction.state.log.num.partitions": 1})
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    producer = Producer({"bootstrap.servers": node.bootstrap, "transactional.id": topic})
    producer.init_transactions(WAIT_SECONDS)
    producer.begin_transaction()
    producer.produce(topic, value_of(30))
    assert producer.flush(WAIT_SECONDS) == 0
    fill(client, topic, 50, first=31)

    def is_held_at_the_transaction():
        starts = [int(path.stem) for path in files(node, topic)]
        return len(starts) > 1 and starts[0] <= 30 < starts[1]

    wait_until(is_held_at_the_transaction, "the stable segments to be copied")
    assert special_offset(client, topic, LATEST_TIERED) < 30
    producer.commit_transaction(WAIT_SECONDS)
    assert wait_until_remote(node, topic) > 30


def test_a_record_does_not_stay_local_for_longer_than_the_limit(new_tiered_broker, store, topic):
    client = new_tiered_broker({"remote.log.manager.task.interval.ms": 3600000}).connect()
    client.create_topic(
        topic, config={"remote.storage.enable": True, "klamm.tiered.max.lag.ms": 200}
    )
    for number in range(2):
        fill(client, topic, 1, first=number)
        wait_until(lambda n=number: special_offset(client, topic, LATEST_TIERED) == n, "the copy")
    assert stored_starts(store, topic) == [0, 1]


def test_after_a_restart_that_limit_counts_from_the_first_record(new_tiered_broker, store, topic):
    """The file's modification time is that of its last record."""
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config={"remote.storage.enable": True})
    fill(client, topic, 1, timestamp=int(time.time() * 1000) - 7200000)
    fill(client, topic, 1, first=1)
    node.restart()
    client = reconnect(node, topic)
    wait_until(lambda: special_offset(client, topic, LATEST_TIERED) == 1, "the copy")
    assert stored_starts(store, topic) == [0]


def test_a_copy_waits_for_either_lag(new_tiered_broker, store, topic):
    node = new_tiered_broker()
    client = node.connect()
    lags = {"remote.copy.lag.ms": 3600000, "remote.copy.lag.bytes": 5000}
    client.create_topic(topic, config=TIERED | {"local.retention.bytes": -1} | lags)
    fill(client, topic, 70)
    paths = files(node, topic)
    sizes = [path.stat().st_size for path in paths]
    due = [int(path.stem) for i, path in enumerate(paths) if sum(sizes[i + 1 :]) >= 5000]
    assert 0 < len(due) < len(paths) - 1
    wait_until(lambda: stored_starts(store, topic) == due, "the segments with enough after them")
    waiting = sum(sizes[len(due) : -1])
    wait_until(lambda: node.metrics().value("klamm_tiered_backlog_bytes", topic=topic) == waiting)

    alter(client, Resource.TOPIC, topic, {"remote.copy.lag.ms": 1})
    wait_until(lambda: len(stored_starts(store, topic)) == len(paths) - 1, "the old segments")


def test_the_quota_delays_copies_until_it_is_lifted(new_tiered_broker, store, topic):
    quota = "remote.log.manager.copy.max.bytes.per.second"
    node = new_tiered_broker({quota: 1})
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 50)
    wait_until(lambda: int(files(node, topic)[0].stem) > 0, "the first copy")
    assert stored_starts(store, topic) == [0]
    alter(client, Resource.BROKER, "", {quota: 10**9})
    wait_until_remote(node, topic)


@pytest.mark.parametrize("limit", ["retention.ms", "retention.bytes", "delete_records"])
def test_the_log_start_rises_and_the_segments_below_it_are_deleted(
    new_tiered_broker, store, topic, limit
):
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED | {"retention.ms": -1})
    fill(client, topic, 33, timestamp=int(time.time() * 1000) - 7200000)
    fill(client, topic, 47, first=33)
    wait_until_remote(node, topic)
    starts = stored_starts(store, topic)
    kept = [start for start in starts if start >= max(s for s in starts if s <= 33)]
    start = kept[0]
    assert start > 0

    if limit == "delete_records":
        start += 1
        delete_records(client, topic, start)
    elif limit == "retention.ms":
        alter(client, Resource.TOPIC, topic, {limit: 3600000})
    else:
        logs = [path for path in stored_files(store, topic) if path.suffix == ".log"]
        size = sum(path.stat().st_size for path in logs[-len(kept) :] + files(node, topic))
        alter(client, Resource.TOPIC, topic, {limit: size})
    wait_until(lambda: stored_starts(store, topic) == kept, "the old segments to be deleted")
    assert wait_until_tidy(store, topic, lambda _: node) == len(kept)

    node.restart(kill=True)
    client = reconnect(node, topic)
    assert special_offset(client, topic, EARLIEST) == start
    assert client.fetch(topic, start - 1).error_code == Error.OFFSET_OUT_OF_RANGE
    wait_until(lambda: client.fetch(topic, start).records, "a remote read")
    assert numbers(client, topic, offset=start) == list(range(start, 80))


def test_a_malformed_metadata_record_is_skipped(new_tiered_broker, topic):
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    client.wait_for_topic(METADATA_TOPIC)
    for partition in range(2):
        assert client.produce(METADATA_TOPIC, [b"junk", None], partition).error_code == Error.NONE
    fill(client, topic, 30)
    wait_until_remote(node, topic)
    assert numbers(client, topic) == list(range(30))
    node.wait_for_log(f"skipping offset 1 of {METADATA_TOPIC}")
    assert node.metrics().value("klamm_tiered_metadata_records_skipped_total") >= 2
