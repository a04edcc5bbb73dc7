"""offsets.topic.compression.codec."""

import pytest

from support.errors import Error
from support.records import CODECS, parse_batches


@pytest.mark.parametrize("codec", [1, 2, 3, 4])
def test_offsets_are_stored_compressed_and_survive_a_crash(new_broker, topic, group, codec):
    node = new_broker({"offsets.topic.compression.codec": codec})
    client = node.connect()
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    assert client.commit_offset(group, topic, 7, metadata="m" * 1000) == Error.NONE

    segments = node.data_dir.glob("__consumer_offsets-*/*.log")
    batches = [batch for segment in segments for batch in parse_batches(segment.read_bytes())]
    assert {batch.codec for batch in batches} == {CODECS[codec]}

    client = node.restart(kill=True).connect()
    client.wait_for_group_coordinator(group)
    committed = client.committed_offset(group, topic)
    assert (committed.committed_offset, committed.metadata) == (7, "m" * 1000)
