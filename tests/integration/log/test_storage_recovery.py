"""What a broker makes of its files after a crash, and after damage."""

import re

import pytest

from support.errors import Error
from support.records import build_batch
from support.storage import SMALL_SEGMENTS, files, fill, numbers, reconnect
from support.util import wait_until

BATCH_BYTES = 170


@pytest.fixture
def filled(new_broker, topic):
    """A broker whose topic has segments at 0, 11, 22 and 33, all but the last of them synced."""
    broker = new_broker({"replica.high.watermark.checkpoint.interval.ms": 20})
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    fill(client, topic, 40)
    checkpoint = broker.data_dir / "recovery-point-offset-checkpoint"
    wait_until(lambda: f"{topic} 0 33\n" in checkpoint.read_text(), "the recovery point")
    return broker


def overwrite(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)


def test_a_torn_tail_is_cut_and_only_the_unsynced_segment_is_read(filled, topic):
    filled.kill()
    last = files(filled, topic)[-1]
    last.write_bytes(last.read_bytes()[:-50])
    metadata_bytes = sum(path.stat().st_size for path in files(filled, "__cluster_metadata"))
    filled.start()
    client = reconnect(filled, topic)
    fill(client, topic, 1, first=100)
    assert numbers(client, topic) == [*range(39), 100]
    assert not files(filled, topic, ".damaged")
    scanned = filled.metrics().value("klamm_log_recovery_bytes_total")
    assert scanned == metadata_bytes + 6 * BATCH_BYTES


def test_damage_is_named_and_what_follows_is_kept(filled, topic):
    filled.kill()
    last = files(filled, topic)[-1]
    overwrite(last, 2 * BATCH_BYTES + 100, b"!")
    rest = last.read_bytes()[2 * BATCH_BYTES :]
    filled.start()
    assert numbers(reconnect(filled, topic), topic) == list(range(35))
    assert re.search(rf"ERROR.*{last.name} is damaged at position 340: .*checksum", filled.log)
    assert [path.read_bytes() for path in files(filled, topic, ".damaged")] == [rest]


def test_the_log_files_alone_are_enough(filled, topic):
    identity = {"producer_id": filled.connect().new_producer_id(), "producer_epoch": 0}
    batch = build_batch([b"40"], base_sequence=0, **identity)
    assert filled.connect().produce(topic, batch).base_offset == 40
    filled.stop()
    for suffix in ("index", ".snapshot", "checkpoint"):
        for path in files(filled, topic, suffix):
            path.unlink()
    filled.start()
    client = reconnect(filled, topic)
    assert client.produce(topic, batch).base_offset == 40
    assert numbers(client, topic) == list(range(41))
    assert len(files(filled, topic, ".index")) == 4


@pytest.mark.parametrize("kill", [False, True])
def test_all_five_batches_in_flight_are_recognised_after_a_restart(new_broker, topic, kill):
    broker = new_broker()
    client = broker.connect()
    client.create_topic(topic)
    identity = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
    batches = [build_batch([b"%d" % i], base_sequence=i, **identity) for i in range(5)]
    assert [client.produce(topic, batch).base_offset for batch in batches] == list(range(5))
    broker.restart(kill=kill)
    client = reconnect(broker, topic)
    assert [client.produce(topic, batch).base_offset for batch in batches] == list(range(5))
    assert numbers(client, topic) == list(range(5))


def test_a_directory_that_vanishes_goes_offline_alone(new_broker, topic):
    broker = new_broker(start=False)
    second = broker.directory / "second"
    broker.config["log.dirs"] = f"{broker.data_dir},{second}"
    broker.start()
    client = broker.connect()
    client.create_topic(topic, partitions=2)
    doomed = int((second / f"{topic}-1").exists())
    fill(client, topic, 1, doomed)

    second.rename(broker.directory / "elsewhere")
    broker.wait_for_log(f"{second} is offline")
    assert client.produce(topic, [b"1"], doomed).error_code != Error.NONE
    fill(client, topic, 1, 1 - doomed)
    assert broker.metrics().value("klamm_log_dir_online", dir=second) == 0

    broker.stop()
    (broker.directory / "elsewhere").rename(second)
    broker.start()
    assert numbers(reconnect(broker, topic), topic, doomed) == [0]


def test_the_node_stops_when_its_metadata_directory_vanishes(new_broker):
    broker = new_broker()
    broker.data_dir.rename(broker.directory / "elsewhere")
    assert broker.wait_exit() != 0
    assert f"{broker.data_dir} is offline" in broker.log
