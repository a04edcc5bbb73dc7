"""`klamm group` on share groups."""

from support.cli import FAILED, NOT_FOUND, Cli
from support.share_groups import FAST_HEARTBEATS, ShareMember, offsets_and_lags
from support.share_state import ACKNOWLEDGED, ShareState

BROKER_CONFIG = FAST_HEARTBEATS | {
    "offsets.topic.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
}


def test_a_share_group_is_created_shown_reset_and_deleted(broker, group, topic):
    client, cli = broker.connect(), Cli(broker.bootstrap)
    topic_id = client.create_topic(topic)
    client.produce(topic, [b"job"] * 10)
    cli("group", "reset", group, "--share", "--topic", topic, "--to", "2", "--execute")
    members = [ShareMember(client, group, name).join(topic).wait_for(1) for name in ("a", "b")]
    state = ShareState(client, group, topic_id)
    state.write((5, 7, ACKNOWLEDGED, 1), start_offset=2, delivery_complete_count=3)

    listed = cli.json("group", "list")["groups"]
    assert [row["type"] for row in listed if row["group"] == group] == ["share"]
    described = cli.json("group", "describe", group)
    assert (described["type"], described["assignor"]) == ("share", "simple")
    assert [row["partitions"] for row in described["members"]] == [[f"{topic}:0"]] * 2
    (row,) = (row for row in cli.json("group", "lag")["partitions"] if row["group"] == group)
    assert (row["committed"], row["end_offset"], row["lag"], row["client"]) == (2, 10, 5, None)
    cli("group", "reset", group, "--to", "earliest", "--execute", status=FAILED)

    for member in members:
        member.leave()
    cli("group", "reset", group, "--to", "-1", "--execute")
    assert offsets_and_lags(client, group) == {(topic, 0): (1, 9)}
    cli("group", "delete", group)
    cli("group", "describe", group, status=NOT_FOUND)


def test_a_consumer_group_is_not_reset_as_a_share_group(broker, group, topic):
    client = broker.connect()
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    client.commit_offset(group, topic, 0)
    words = ("group", "reset", group, "--share", "--to", "latest", "--execute")
    assert "is a classic group, not a share group" in Cli(broker.bootstrap).error(FAILED, *words)
