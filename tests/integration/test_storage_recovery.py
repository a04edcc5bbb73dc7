"""What a broker makes of its files after a crash, after damage, and on a full disk."""

import re
import subprocess
from pathlib import Path

import pytest

from support.errors import Error
from support.processes import run, spawn
from support.records import build_batch
from support.storage import (
    SMALL_SEGMENTS,
    delete_records,
    files,
    fill,
    numbers,
    produce_when_possible,
    reconnect,
)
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


@pytest.fixture
def small_disk(tmp_path):
    """A 16 MB file system in a mount namespace of its own, as (its path there, its path from here,
    the wrapper that enters the namespace)."""
    if run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this machine does not allow mount namespaces")
    path = tmp_path / "disk"
    path.mkdir()
    script = 'mount -t tmpfs -o size=16m none "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with spawn(["unshare", "-rm", "sh", "-c", script, path], **pipes) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        wrapper = ["nsenter", "-t", holder.pid, "-U", "-m", "--preserve-credentials"]
        yield path, Path(f"/proc/{holder.pid}/root{path}"), wrapper


def produce_until_refused(client, topic, size):
    """Returns how many batches were taken."""
    batch = build_batch([b"0" * size])
    for count in range(200):
        error = client.produce(topic, batch).error_code
        if error != Error.NONE:
            assert error == Error.KAFKA_STORAGE_ERROR
            return count
    raise AssertionError("the disk never filled")


def test_a_full_disk_refuses_writes_early_and_recovers_by_itself(small_disk, new_broker, topic):
    path, _, wrapper = small_disk
    broker = new_broker({"log.dirs": path}, wrapper=wrapper)
    client = broker.connect()
    client.create_topic(topic, config={"segment.bytes": 1 << 20})
    count = produce_until_refused(client, topic, 100_000)
    assert broker.metrics().value("klamm_log_dir_usable_bytes") > 500_000

    broker.restart(kill=True)
    client = reconnect(broker, topic)
    assert client.produce(topic, [b"0"]).error_code == Error.KAFKA_STORAGE_ERROR
    assert len(client.read_all(topic, offset=count - 15)) == 15
    delete_records(client, topic, 50)
    produce_when_possible(client, topic, b"0")
    assert client.list_offset(topic).offset == count + 1
    broker.stop()


def test_a_disk_that_something_else_fills_costs_nothing(small_disk, new_broker, topic):
    path, from_here, wrapper = small_disk
    broker = new_broker({"log.dirs": path}, wrapper=wrapper)
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    fill(client, topic, 40)
    with pytest.raises(OSError, match="No space"):
        (from_here / "filler").write_bytes(bytes(20 << 20))
    count = produce_until_refused(client, topic, 1000)
    taken = [*range(40), *[0] * count]
    assert numbers(client, topic) == taken

    (from_here / "filler").unlink()
    produce_when_possible(client, topic, b"1000")
    broker.restart(kill=True)
    assert numbers(reconnect(broker, topic), topic) == [*taken, 1000]
    broker.stop()
