"""The scrub's progress survives restarts and crashes."""

import os
import time

import pytest

from support.storage import SMALL_SEGMENTS, files, fill
from support.util import wait_until

BATCH_BYTES = 170
SCRUBBED, DAMAGED = "klamm_log_scrubbed_bytes_total", "klamm_log_damaged_segments_total"
INTERVAL, RATE = "klamm.log.scrub.interval.ms", "klamm.log.scrub.max.bytes.per.second"
HOUR_MS = 3_600_000


def filled(new_broker, topic, count):
    """A stopped broker whose segments were last written two hours ago."""
    broker = new_broker({"replica.high.watermark.checkpoint.interval.ms": 20})
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    fill(client, topic, count)
    broker.stop()
    for path in files(broker, topic):
        os.utime(path, (time.time() - 7200,) * 2)
    return broker


def spoil(path, batch):
    with path.open("r+b") as file:
        file.seek(batch * BATCH_BYTES + 100)
        file.write(b"\x7f")


def scrubbed(broker):
    return broker.metrics().value(SCRUBBED)


def checkpoint(broker):
    return broker.data_dir / "scrub-checkpoint"


def saved(broker):
    return checkpoint(broker).read_text() if checkpoint(broker).exists() else ""


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_scrub_gets_to_the_end_however_often_the_node_restarts(new_broker, topic, ending):
    """Each process verifies about 6 batches, and all that it has verified is soon due again."""
    broker = filled(new_broker, topic, 34)
    spoil(files(broker, topic)[1], 8)
    broker.config.update({INTERVAL: 1, RATE: 6 * BATCH_BYTES})

    for _ in range(4):
        before = saved(broker)
        broker.start()
        wait_until(lambda: scrubbed(broker) > 0, "the scrub's turn")
        if ending == "kill":
            wait_until(lambda before=before: saved(broker) != before, "the checkpoint")
        getattr(broker, ending)()
        if f"is damaged at position {8 * BATCH_BYTES}" in broker.log:
            return
    pytest.fail("the scrub never reached the damage")


def verified_once(new_broker, topic):
    """Three segments are verified, and the checkpoint says that a pass is still under way, so that
    the next process goes on with it at once."""
    broker = filled(new_broker, topic, 33)
    broker.config[INTERVAL] = 1
    broker.start()
    wait_until(lambda: scrubbed(broker) >= 33 * BATCH_BYTES, "a whole pass")
    broker.stop()
    broker.config[INTERVAL] = HOUR_MS
    version, count, _, *entries = saved(broker).splitlines()
    return broker, [version, count, str(int(time.time() * 1000))], [e.split() for e in entries]


@pytest.mark.parametrize(
    ("field", "value"),
    [(1, "AAAAAAAAAAAAAAAAAAAABw"), (3, "9999"), (4, "100"), (5, str(2**60)), (5, "1"), (5, "x")],
    ids=["another topic", "another size", "inside a batch", "future", "long ago", "malformed"],
)
def test_only_a_segment_whose_entry_does_not_hold_is_verified_again(
    new_broker, topic, field, value
):
    broker, head, entries = verified_once(new_broker, topic)
    entries[-1][field] = value
    checkpoint(broker).write_text("\n".join([*head, *map(" ".join, entries)]) + "\n")

    broker.start()

    wait_until(lambda: saved(broker).splitlines()[2] == "0", "the end of the pass")
    assert scrubbed(broker) == 11 * BATCH_BYTES
    assert broker.metrics().value(DAMAGED) == 0
