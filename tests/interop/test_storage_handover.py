"""What one broker leaves unfinished in a log directory does not trouble the other."""

import pytest

from support.admin import set_config
from support.migration import kafka_cluster
from support.records import Record, build_batch, parse_records
from support.storage import files, reconnect
from support.util import wait_until

pytestmark = pytest.mark.full

CONFIG = {"log.cleaner.backoff.ms": 100, "klamm.log.scrub.interval.ms": 1}


def test_klamm_checks_kafkas_swap_and_kafka_ignores_the_scrub_checkpoint(lab, topic):
    node = kafka_cluster(lab, 1, CONFIG, controllers=0)[1]
    client = node.connect()
    client.create_topic(topic, config={"segment.ms": 1000, "min.cleanable.dirty.ratio": 0})
    for number in range(12):
        # Three batches make a segment. Compaction copies, shortens or drops each.
        values = {b"k%d" % number: b"kept", b"k%d" % (number // 2 + 6): None, b"same": b"v"}
        records = [Record(v, k, 1_000_000 + number // 3 * 2000) for k, v in values.items()]
        client.produce(topic, build_batch(records[: 1 + number % 3], "lz4"))
    originals = {path: path.read_bytes() for path in files(node, topic)}
    snapshots = {path: path.read_bytes() for path in files(node, topic, ".snapshot")}
    first, second, *_ = originals
    set_config(node, "cleanup.policy", "compact", topic=topic)
    wait_until(lambda: not second.exists() and not files(node, topic, ".swap"), "compaction")
    node.stop()

    # Go back to a crash at which only the first original was gone.
    compacted = parse_records(first.read_bytes())
    for suffix in (".log", ".index", ".timeindex"):
        first.with_suffix(suffix).rename(first.with_suffix(suffix + ".swap"))
    for path in files(node, topic, ".deleted"):
        path.unlink()
    for path, contents in (originals | snapshots).items():
        path.write_bytes(contents)
    first.unlink()
    with node.config_path.open("a") as config:
        config.write("log.cleaner.enable=false\n")
    expected = [record for record in compacted if record.offset < int(second.stem)]
    expected += parse_records(b"".join(list(originals.values())[1:]))

    assert reconnect(node.swap(), topic).read_all(topic) == expected
    assert not files(node, topic, ".damaged")

    wait_until((node.data_dir / "scrub-checkpoint").exists, "the scrub's checkpoint")
    assert reconnect(node.swap(), topic).read_all(topic) == expected
