"""Walks every array of every API that a broker advertises, so that no request, a new one included,
can turn a few bytes into a great deal of memory or a huge reply."""

import itertools

import pytest

from support.acls import AUTHORIZER
from support.codec import APIS, ZERO_UUID
from support.configs import Resource
from support.errors import Error
from support.fetching import by_partition, wanted
from support.long_arrays import LongArrayRequest, array_paths
from support.memory_limit import BUDGET_BYTES, MemoryLimitedBroker, reply_size
from support.records import build_batch
from support.util import wait_until

CONFIG = AUTHORIZER | {"super.users": "User:ANONYMOUS", "group.initial.rebalance.delay.ms": 0}

# A topic and a group, and the value of a request's strings.
NAME = "target"

# For fields in which a guess would be refused before the arrays are looked at.
VALUES = {
    "acks": 1,
    "allow_auto_topic_creation": False,
    "cursor": None,
    "include_documentation": True,
    "include_synonyms": True,
    "max_bytes": 1 << 20,
    "partition_max_bytes": 1 << 20,
    "records": build_batch([b"again"]),
    "resource_type": Resource.TOPIC,
    "session_timeout_ms": 10000,
    "timeout_ms": 30000,
}
VALUES_BY_API = {
    "delete_topics": {"topic_id": ZERO_UUID},
    "describe_configs": {"configuration_keys": None},
    "metadata": {"topic_id": ZERO_UUID},
    "produce": {"transactional_id": None},
}

# With the longest arrays, these list more partitions than a request may, and have no error for it.
TOO_MANY_PARTITIONS = {
    ("alter_replica_log_dirs", ("dirs", "topics", "partitions")),
    ("describe_log_dirs", ("topics", "partitions")),
    ("describe_producers", ("topics", "partition_indexes")),
}


@pytest.fixture(scope="module")
def capped(module_lab):
    return MemoryLimitedBroker(module_lab, CONFIG)


def arrays_of(client, api):
    """(version, path), each at the newest version that is served and has it."""
    request = APIS[api].request
    versions = client.api_versions().get(request.key, ())
    newest = {path: version for version in versions for path in array_paths(request.body, version)}
    return [(version, path) for path, version in newest.items()]


def long_array_request(api, version, path, text=NAME, topic_id=ZERO_UUID):
    return LongArrayRequest(api, version, path, text, topic_id, VALUES | VALUES_BY_API.get(api, {}))


def closed(capped, reason):
    return capped.metric("klamm_connections_closed_total", reason=reason)


def test_no_array_may_claim_more_than_the_request_holds(capped):
    with capped.connect() as client:
        arrays = [(api, *array) for api in APIS for array in arrays_of(client, api)]
    assert len(arrays) > 80
    before = closed(capped, "malformed")
    for array in arrays:
        with capped.connect() as client:
            assert (
                reply_size(client, long_array_request(*array).frame(1, claimed=2**31 - 2)) is None
            ), array
    wait_until(lambda: closed(capped, "malformed") == before + len(arrays), "each to be malformed")
    capped.node.wait_for_log("the count is more than the rest of the input can hold")
    capped.assert_serves()


def test_a_topic_that_is_named_a_million_times_is_refused(lab):
    capped = MemoryLimitedBroker(lab)
    with capped.connect() as client:
        assert (
            reply_size(client, long_array_request("metadata", 1, ("topics",)).frame(1_000_000))
            is None
        )
    capped.node.wait_for_log("MetadataRequest v1: topics: it lists far more entries than")
    capped.assert_serves()


def test_only_a_produce_may_be_huge(lab):
    capped = MemoryLimitedBroker(lab)
    request = long_array_request("metadata", 1, ("topics",), "n" * 30_000).frame(300)
    with capped.connect() as client:
        assert reply_size(client, request) is None
    capped.node.wait_for_log("only a Produce may have over a quarter of queued.max.request.bytes")


def test_a_fetch_reads_a_repeated_partition_once_from_its_last_position(capped, topic):
    with capped.connect() as client:
        client.create_topic(topic, 2)
        for partition in (0, 0, 1):
            client.produce(topic, [b"record"], partition)
        (first,) = wanted(topic, {0: 0})
        first["partitions"] *= 20_000
        reply = client.call("fetch", 12, topics=[first, *wanted(topic, {0: 1, 1: 0})])
        assert [len(listed.partitions) for listed in reply.responses] == [2]
        assert by_partition(reply)[0].records == client.fetch(topic, 1).records


@pytest.mark.full
def test_describing_stops_before_the_reply_outgrows_the_budget(capped):
    names = [f"described-{n}" for n in range(1200)]
    with capped.connect() as client:
        topics = [{"name": n, "num_partitions": 1, "replication_factor": 1} for n in names]
        client.call("create_topics", 4, topics=topics, timeout_ms=60000)
        asked = [{"resource_type": Resource.TOPIC, "resource_name": n} for n in names] * 8
        client.send("describe_configs", 4, resources=asked, include_synonyms=True)
        assert b"The reply would outgrow queued.max.request.bytes" in client.receive_frame()
    capped.assert_serves()


def has_arrays(api):
    return any(field.is_array for field in APIS[api].request.body.fields)


def restore_target(client):
    """An earlier request may have deleted it."""
    if client.describe_topic(NAME).error_code != Error.NONE:
        client.create_topic(NAME)
        client.produce(NAME, [b"first"])
    client.wait_for_group_coordinator(NAME)
    client.commit_offset(NAME, NAME, 0, metadata="m" * 4000)
    return client.describe_topic(NAME).topic_id


@pytest.mark.full
@pytest.mark.parametrize("api", [api for api in APIS if has_arrays(api)])
def test_the_longest_arrays_that_are_admitted_stay_in_bounds(capped, api):
    client = capped.connect()
    if not arrays_of(client, api):
        pytest.skip("brokers serve no version of it that has an array")
    # Names that exist, repeated; short ones that differ; and long ones, in case they are echoed.
    kinds = [(NAME, False), (NAME, True), ("n" * 32_000, True)]
    for array, (text, is_distinct) in itertools.product(arrays_of(client, api), kinds):
        shape = long_array_request(api, *array, text, restore_target(client))
        request = shape.frame(shape.count_for(49_900), is_distinct=is_distinct, max_bytes=8_000_000)
        case = (*array, len(text), is_distinct)
        with capped.connect() as flooder:
            size = reply_size(flooder, request)
            if (api, array[1]) in TOO_MANY_PARTITIONS:
                assert size is None, case
                capped.node.wait_for_log(r"a request lists \d+ partitions, and the cluster has")
                request = shape.frame(49_900, is_distinct=is_distinct, max_bytes=8_000_000)
                size = reply_size(capped.connect(), request)
        assert size is not None, f"the connection closed without a reply: {case}"
        assert size < 1.25 * BUDGET_BYTES, case
        assert capped.node.is_running, case
    assert "far more entries" not in capped.node.log
    capped.assert_serves()
