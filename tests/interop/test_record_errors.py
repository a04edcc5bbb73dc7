"""A refused batch names each record at fault, so that a client can fail those and no others."""

import time

from support.errors import Error
from support.records import Record

COMPACT = {"cleanup.policy": "compact"}


def test_every_faulty_record_is_named_and_a_bad_timestamp_decides_the_error(client, topic):
    client.create_topic(topic, config=COMPACT)
    good, keyless = Record(b"value", b"key"), Record(b"value")
    late = Record(b"value", b"key", timestamp=int(time.time() + 86400) * 1000)

    for records, error, indexes in [
        ([keyless, good, keyless], Error.INVALID_RECORD, [0, 2]),
        ([good, keyless, late, keyless], Error.INVALID_TIMESTAMP, [1, 2, 3]),
    ]:
        reply = client.produce(topic, records)
        assert (reply.error_code, [e.batch_index for e in reply.record_errors]) == (error, indexes)
    assert client.list_offset(topic).offset == 0


def test_the_list_is_bounded(broker, topic):
    client = broker.connect()
    client.create_topic(topic, config=COMPACT)

    reply = client.produce(topic, [b""] * 1500)

    assert [error.batch_index for error in reply.record_errors] == list(range(1000))
