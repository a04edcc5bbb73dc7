"""Incremental fetch sessions (KIP-227)."""

import time

import pytest

from support.errors import Error
from support.fetching import FOREVER_MS, Session, by_partition, values, wanted
from support.util import wait_until

START = {0: 0, 1: 0, 2: 0}


@pytest.fixture(params=["name", "id"])
def session(request, client, topic):
    topic_id = client.create_topic(topic, 3)
    return Session(client, topic_id if request.param == "id" else topic, START)


def test_the_first_reply_is_full_and_the_next_is_empty(session):
    assert session.id > 0
    assert sorted(by_partition(session.first)) == [0, 1, 2]
    assert session.fetch_incremental() == {}


def test_only_the_partition_that_changed_is_listed(session, client, topic):
    client.produce(topic, [b"a"], 1)
    assert {index: values(p) for index, p in session.fetch_incremental().items()} == {1: [b"a"]}
    assert session.fetch_incremental({1: 1}) == {}


def test_records_come_again_until_the_client_moves_on(session, client, topic):
    client.produce(topic, [b"a"], 1)
    assert (
        values(session.fetch_incremental()[1]) == values(session.fetch_incremental()[1]) == [b"a"]
    )


def test_a_fetch_that_lists_nothing_waits_on_the_whole_session(session, any_broker, topic):
    session.send(max_wait_ms=FOREVER_MS, min_bytes=1)
    assert not session.client.is_readable(within=0.2)
    with any_broker.connect() as producer:
        producer.produce(topic, [b"a"], 2)
    assert values(by_partition(session.client.receive())[2]) == [b"a"]


def test_a_new_high_watermark_is_news_even_without_room_for_records(session, client, topic):
    for index in range(2):
        client.produce(topic, [bytes(1000)], index)
    news = session.fetch_incremental(max_bytes=1)
    assert sorted(len(values(p)) for p in news.values()) == [0, 1]
    assert [p.high_watermark for p in news.values()] == [1, 1]


def test_a_new_log_start_is_reported_after_the_wait(session, any_broker, client, topic):
    client.produce(topic, [b"a", b"b"])
    session.fetch_incremental()
    session.send({0: 2}, max_wait_ms=FOREVER_MS, min_bytes=1)
    with any_broker.connect() as admin:
        topics = [{"name": topic, "partitions": [{"partition_index": 0, "offset": 1}]}]
        admin.call("delete_records", 2, topics=topics, timeout_ms=30000)
        assert not client.is_readable(within=0.15)
        admin.produce(topic, [b"c"], 1)
    news = by_partition(client.receive())
    assert (news[0].log_start_offset, values(news[0]), values(news[1])) == (1, [], [b"c"])


def test_an_error_is_repeated_and_so_is_the_recovery(session):
    assert session.fetch_incremental({0: 9})[0].error_code == Error.OFFSET_OUT_OF_RANGE
    assert session.fetch_incremental()[0].error_code == Error.OFFSET_OUT_OF_RANGE
    recovered = session.fetch_incremental({0: 0})[0]
    assert (recovered.error_code, recovered.high_watermark) == (Error.NONE, 0)
    assert session.fetch_incremental() == {}


def test_partitions_take_turns_at_a_small_response(session, client, topic):
    for index in START:
        for _ in range(3):
            client.produce(topic, [bytes(1000)], index)
    served, offsets, moved = [], dict(START), {}
    for _ in range(9):
        (index,) = [
            i for i, p in session.fetch_incremental(moved, max_bytes=1).items() if values(p)
        ]
        served.append(index)
        offsets[index] += 1
        moved = {index: offsets[index]}
    assert served == served[:3] * 3
    assert sorted(served[:3]) == [0, 1, 2]


def test_a_forgotten_partition_is_silent_until_it_is_added_again(session, client, topic):
    session.fetch_incremental(forget=[1])
    client.produce(topic, [b"a"], 1)
    assert session.fetch_incremental() == {}
    assert values(session.fetch_incremental({1: 0})[1]) == [b"a"]


def test_forgetting_wins_over_listing_unless_it_ends_the_session(session, client, topic):
    client.produce(topic, [b"a"], 1)
    assert session.fetch_incremental({1: 0}, forget=[1]) == {}
    last = session.fetch({1: 0}, forget=START)
    assert (last.session_id, values(by_partition(last)[1])) == (0, [b"a"])


def test_forgetting_everything_ends_the_session(session):
    reply = session.fetch(forget=START, max_wait_ms=FOREVER_MS, min_bytes=1)
    assert (reply.error_code, reply.session_id, reply.responses) == (Error.NONE, 0, [])
    assert session.fetch().error_code == Error.FETCH_SESSION_ID_NOT_FOUND


def test_a_wrong_id_epoch_or_kind_of_topic_key_is_refused(session, client):
    other_version = 12 if session.version == 16 else 16
    for version, session_id, epoch, error in [
        (session.version, session.id ^ 1, 1, Error.FETCH_SESSION_ID_NOT_FOUND),
        (session.version, session.id, 2, Error.INVALID_FETCH_SESSION_EPOCH),
        (other_version, session.id, 1, Error.FETCH_SESSION_TOPIC_ID_ERROR),
    ]:
        reply = client.call("fetch", version, session_id=session_id, session_epoch=epoch)
        assert (reply.error_code, reply.session_id, reply.responses) == (error, 0, [])
    assert session.fetch_incremental() == {}


@pytest.mark.parametrize("epoch", [0, -1])
def test_a_full_fetch_closes_the_session_that_it_names(session, epoch):
    reply = session.fetch(START, session_epoch=epoch)
    assert len(by_partition(reply)) == 3
    assert (reply.session_id != 0) == (epoch == 0)
    assert session.fetch(session_epoch=1).error_code == Error.FETCH_SESSION_ID_NOT_FOUND


def test_a_session_belongs_to_no_connection(session, any_broker, client, topic):
    for offset in range(4):
        client.produce(topic, [b"%d" % offset])
        with any_broker.connect() as session.client:
            assert values(session.fetch_incremental({0: offset})[0]) == [b"%d" % offset]


def test_a_partition_that_appears_later_is_picked_up(client, topic):
    client.create_topic(topic)
    session = Session(client, topic, {0: 0, 1: 0})
    assert session.fetch_incremental()[1].error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    topics = [{"name": topic, "count": 2, "assignments": None}]
    client.call("create_partitions", 3, topics=topics, timeout_ms=30000)
    wait_until(lambda: client.produce(topic, [b"a"], 1).error_code == Error.NONE, "the partition")
    assert values(session.fetch_incremental()[1]) == [b"a"]


def test_a_deleted_topic_becomes_unknown(any_broker, client, topic):
    session = Session(client, client.create_topic(topic), {0: 0})
    client.delete_topic(topic)
    # Kafka goes on using the name that the id once had.
    error = Error.UNKNOWN_TOPIC_OR_PARTITION if any_broker.is_kafka else Error.UNKNOWN_TOPIC_ID
    wait_until(lambda: session.fetch_incremental()[0].error_code == error, "the error")


def test_changing_the_isolation_level_keeps_the_session_working(session, client, topic):
    assert session.fetch_incremental(isolation_level=1) == {}
    client.produce(topic, [b"a"])
    assert session.fetch_incremental(isolation_level=1)[0].aborted_transactions == []


def test_a_full_cache_serves_newcomers_without_a_session(new_broker, topic):
    broker = new_broker({"max.incremental.fetch.session.cache.slots": 1})
    with broker.connect() as client:
        client.create_topic(topic, 3)
        client.produce(topic, [b"a"])
        resident = Session(client, topic, START)
        # A consumer that holds buffered records forgets their partitions for a while.
        for _ in range(5):
            resident.fetch_incremental(forget=[0, 1])
            newcomer = Session(client, topic, START)
            assert (newcomer.id, values(by_partition(newcomer.first)[0])) == (0, [b"a"])
            resident.fetch_incremental({0: 1, 1: 0})
    metrics = broker.metrics()
    assert metrics.value("klamm_fetch_sessions") == 1
    assert metrics.value("klamm_fetch_session_evictions_total") == 0


def test_an_unused_session_makes_room(new_broker, topic):
    broker = new_broker(
        {"max.incremental.fetch.session.cache.slots": 1, "klamm.fetch.session.idle.ms": 200}
    )
    with broker.connect() as client:
        client.create_topic(topic, 3)
        unused = Session(client, topic, START)
        time.sleep(0.25)
        assert Session(client, topic, {0: 0}).id > 0
        assert unused.fetch().error_code == Error.FETCH_SESSION_ID_NOT_FOUND
    assert broker.metrics().value("klamm_fetch_session_evictions_total") == 1


def test_sessions_cannot_outgrow_their_memory(new_broker, topic):
    broker = new_broker({"klamm.fetch.session.cache.bytes": 20_000})
    many = dict.fromkeys(range(500), 0)
    with broker.connect() as client:
        client.create_topic(topic, 3)
        assert Session(client, topic, many).id == 0
        growing = Session(client, topic, START)
        assert 0 < broker.metrics().value("klamm_fetch_session_bytes") < 20_000
        assert growing.fetch(many).error_code == Error.FETCH_SESSION_ID_NOT_FOUND
    assert broker.metrics().value("klamm_fetch_session_bytes") == 0


def test_a_session_cannot_gather_more_partitions_than_a_request_may_list(broker, topic):
    with broker.connect() as client:
        session = Session(client, topic, dict.fromkeys(range(10_000), 0))
        assert session.id > 0
        reply = session.fetch(dict.fromkeys(range(10_000, 55_000), 0))
    assert reply.error_code == Error.FETCH_SESSION_ID_NOT_FOUND


def test_ten_thousand_sessions_fit_by_default(new_broker, topic):
    broker = new_broker()
    with broker.connect() as client:
        client.create_topic(topic)
        ids = []
        for _ in range(101):
            for _ in range(100):
                client.send("fetch", 12, session_epoch=0, topics=wanted(topic, {0: 0}))
            ids += [client.receive().session_id for _ in range(100)]
        assert len(set(ids[:10_000]) - {0}) == 10_000
        assert set(ids[10_000:]) == {0}
        client.produce(topic, [b"a"])
        reply = client.call("fetch", 12, session_id=ids[0], session_epoch=1)
        assert values(by_partition(reply)[0]) == [b"a"]
