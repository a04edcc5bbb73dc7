"""Commands that cover many partitions or groups do so with few requests."""

from support.cli import FAILED, Cli
from support.errors import Error
from support.records import Record

PARTITIONS = 40


def requests_during(broker, work, *apis):
    """Returns work's result, and how many requests of each API the broker answered meanwhile."""

    def counts():
        metrics = broker.metrics()
        return [metrics.total("klamm_requests_total", role="broker", api=api) for api in apis]

    before = counts()
    result = work()
    return result, [now - then for now, then in zip(counts(), before, strict=True)]


def fill(client, topic, config=None):
    """Gives partition N that many records, and one more."""
    client.create_topic(topic, PARTITIONS, config=config)
    for partition in range(PARTITIONS):
        records = [Record(b"value", b"key")] * (partition + 1)
        assert client.produce(topic, records, partition).error_code == Error.NONE


def test_trimming_many_partitions_takes_one_deletion_request(broker, topic):
    cli, client = Cli(broker.bootstrap), broker.connect()
    fill(client, topic)
    compacted = f"{topic}-compacted"
    fill(client, compacted, {"cleanup.policy": "compact"})
    words = "topic", "trim", topic, f"{compacted}:7", "--before", "latest", "--execute"
    report, counts = requests_during(
        broker, lambda: cli.json(*words, status=FAILED), "DeleteRecords"
    )
    assert [row["new_start"] for row in report["partitions"]] == [*range(1, PARTITIONS + 1), None]
    assert counts == [1]


def test_the_lag_of_groups_that_share_partitions_takes_one_offset_request(broker, topic):
    cli, client = Cli(broker.bootstrap), broker.connect()
    fill(client, topic)
    groups = [f"{topic}-group-{number}" for number in range(5)]
    for number, group in enumerate(groups):
        client.wait_for_group_coordinator(group)
        for partition in (number, 30):
            assert client.commit_offset(group, topic, number, partition) == Error.NONE
    report, counts = requests_during(
        broker, lambda: cli.json("group", "lag", *groups), "ListOffsets", "FindCoordinator"
    )
    assert [row["lag"] for row in report["partitions"]] == [1, 31, 1, 30, 1, 29, 1, 28, 1, 27]
    assert counts == [1, len(groups)]
