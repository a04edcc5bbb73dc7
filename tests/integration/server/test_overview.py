"""/overview, with which any node describes the whole cluster to the status page."""

import contextlib
import json
import urllib.parse

import pytest

from support import configs
from support.acls import AUTHORIZER, CLUSTER, Acl, Operation, Type, create_acls
from support.errors import Error
from support.groups import ConsumerMember
from support.pki import new_authority
from support.releases import RELEASES, release_binary
from support.replicas import frozen, reassign
from support.util import wait_until
from support.wire import ClosedError

# A frozen broker is not fenced, so only asking it shows that it has hung.
CONFIG = {"offsets.topic.num.partitions": 3, "broker.session.timeout.ms": 120_000}


@pytest.fixture(scope="module")
def cluster(module_lab):
    return module_lab.cluster(3, CONFIG, controllers=1)


def overview(node, **query):
    status, text = node.http(f"/overview?{urllib.parse.urlencode(query)}")
    assert status == 200, text
    return json.loads(text)["cluster"]


def contacts(page):
    return {node["id"]: node["contact"] for node in page["nodes"]}


def reported(page, field):
    return [row for node in page["nodes"] if node["report"] for row in node["report"][field]]


def wait_for(node, condition, **query):
    """Returns the first overview that meets the condition."""
    return wait_until(lambda: condition(page := overview(node, **query)) and page)


def test_every_node_describes_the_whole_cluster(cluster, topic, group):
    cluster.create_topic(topic, assignment=[[1], [2], [3]])
    for index in range(3):
        cluster.leader(topic, index).connect().produce(topic, [b"x"] * (10 + index), index)
    client = cluster[cluster.connect().find_coordinator(group)].connect(client_id="reader")
    client.wait_for_group_coordinator(group)
    for index in range(3):
        assert not client.commit_offset(group, topic, 4, index)
    member = ConsumerMember(client, group, "member-1")
    member.join(topic)
    member.wait_for(3)

    def is_complete(page):
        sizes = [row["size_bytes"] for row in page["partitions"]]
        return (
            contacts(page) == dict.fromkeys((1, 2, 3, 101), "reported")
            and [row["high_watermark"] for row in page["partitions"]] == [10, 11, 12]
            and [row["size_bytes"] for row in page["topics"]["rows"]] == [sum(sizes)]
            and [(row["lag"], row["members"]) for row in reported(page, "groups")] == [(21, 1)]
        )

    query = {"topics": topic[2:].upper(), "topic": topic, "groups": group, "group": group}
    for node in cluster.nodes.values():
        page = wait_for(node, is_complete, **query)
        assert [row["lag"] for row in reported(page, "offsets")] == [8, 7, 6]
        (listed,) = reported(page, "members")
        assert (listed["client_id"], len(listed["assignment"])) == ("reader", 3)
        assert page["quorum"]["leader_id"] == 101


def test_a_limit_is_named_with_the_address_that_it_refuses(cluster):
    def knock(node, address):
        with contextlib.suppress(ClosedError, ConnectionError), node.connect(source=address) as c:
            c.api_versions()

    def refusals():
        knock(cluster[2], "127.0.0.7")
        knock(cluster[3], "127.0.0.9")
        rows = reported(overview(cluster[1]), "refusals")
        return {(row["limit"], row["address"]) for row in rows}

    overrides = {"max.connections.per.ip.overrides": "127.0.0.7:0"}
    configs.alter(cluster[2].connect(), configs.Resource.BROKER, "2", overrides)
    configs.set_quotas(cluster[3].connect(), {"ip": "127.0.0.9"}, {"connection_creation_rate": 1})
    wanted = {
        ("max.connections.per.ip.overrides", "127.0.0.7"),
        ("connection_creation_rate", "127.0.0.9"),
    }
    wait_until(lambda: refusals() == wanted)


def test_a_hung_broker_is_down_before_it_is_fenced(cluster, topic):
    cluster.create_topic(topic, assignment=[[1, 2], [2, 1]])
    with frozen(cluster[1]):
        for node in (cluster[2], cluster[101]):
            page = wait_for(
                node, lambda page: contacts(page)[1] == "unreachable" and page["quorum"]
            )
            assert "Broker 1 does not answer." in [row["detail"] for row in page["problems"]]
            assert (page["healthy"], page["nodes"][0]["state"]) == (False, "up")
            assert {row["name"]: row["unreachable"] for row in page["unhealthy"]["rows"]}[
                topic
            ] == 1
    wait_for(cluster[2], lambda page: page["healthy"] and contacts(page)[1] == "reported")


def test_long_client_ids_stay_apart(broker):
    ids = [prefix + end for prefix in ("a" * 100, "é" * 1000) for end in ("-1", "-2")]
    clients = [broker.connect(client_id=client_id) for client_id in ids]
    assert all(client.api_versions() for client in clients)
    (listener,) = json.loads(broker.http("/connections")[1])["broker"]["listeners"]
    names = {row["name"] for row in listener["top_client_ids"]}
    assert set(ids[:2]) <= names
    assert len([name for name in names if name.startswith("é" * 100)]) == 2


def test_deleting_a_topic_takes_nothing_from_the_other_topics_rates(new_broker):
    node = new_broker()
    client = node.connect()
    for name in ("busy", "steady"):
        client.create_topic(name)
    client.produce("busy", [bytes(900_000)])

    def rates():
        client.produce("steady", [b"x"])
        page = overview(node)
        by_topic = {row["name"]: row["bytes_in"] for row in page["topics"]["rows"]}
        return page["nodes"][0]["report"]["bytes_in"], by_topic

    wait_until(lambda: rates()[1]["steady"])
    client.delete_topic("busy")
    wait_until(lambda: "busy" not in rates()[1])
    seen = set()

    def has_three_samples():
        total, by_topic = rates()
        assert total >= (by_topic["steady"] or total)
        assert by_topic["steady"] != 0
        seen.add(total)
        return len(seen) == 3

    wait_until(has_three_samples)


def test_a_topic_leaves_a_brokers_metrics_with_its_last_replica(cluster, topic):
    cluster.create_topic(topic, assignment=[[2], [2]])
    source = cluster[2]
    assert not source.connect().produce(topic, [b"x"] * 3, 1).error_code

    reassign(source, topic, [3], 0)
    wait_until(lambda: not (source.data_dir / f"{topic}-0").exists(), "the first replica to go")
    assert source.metrics().value("klamm_topic_records_in_total", topic=topic) == 3
    reassign(source, topic, [3], 1)
    wait_until(lambda: f'topic="{topic}"' not in source.http("/metrics")[1], "no series")


def test_a_secured_cluster_gathers_with_the_nodes_own_certificates(new_cluster, tmp_path):
    """The controller has no settings for the brokers' listener."""
    config = new_authority(tmp_path).issue().broker_config() | AUTHORIZER
    config |= {"ssl.client.auth": "required", "super.users": "User:CN=broker;User:ANONYMOUS"}
    config["offsets.topic.replication.factor"] = 1
    cluster = new_cluster(0, config, controllers=1, listeners={"NODES": "SSL"})
    for node_id in (1, 2):
        cluster.add(node_id).start()
    for node in cluster.nodes.values():
        wait_for(node, lambda page: contacts(page) == dict.fromkeys((1, 2, 101), "reported"))


def test_only_a_node_may_ask_for_figures_or_relay_them(new_broker, topic):
    node = new_broker(AUTHORIZER | {"allow.everyone.if.no.acl.found": True})
    admin = node.connect()
    admin.create_topic(topic)
    create_acls(
        admin,
        Acl("User:*", Operation.ALL, Type.CLUSTER, CLUSTER, host="127.0.0.1"),
        Acl("User:*", Operation.ALTER, Type.CLUSTER, CLUSTER, host="127.0.0.7"),
    )
    client = node.connect(source="127.0.0.7")
    controller = node.connect("CONTROLLER", source="127.0.0.7")
    denied = Error.CLUSTER_AUTHORIZATION_FAILED

    wait_until(lambda: controller.call("relay_overview", 0).error_code == denied)
    for asker in (client, controller):
        report = asker.call("describe_node", 0)
        assert (report.error_code, report.topics, report.memory_bytes) == (denied, [], 0)
    backlog = client.call("describe_backlog", 0, partitions=[{"partition_index": 0}])
    assert (backlog.error_code, backlog.partitions) == (denied, [])
    wait_until(lambda: admin.call("describe_node", 0).topics)


def test_any_search_is_passed_on_to_the_other_nodes(cluster):
    for node in (cluster[1], cluster[101]):
        for text in (b"\xff\x00", b"x" * 7000):
            query = dict.fromkeys(("topics", "groups", "topic", "group"), text)
            page = wait_for(
                node, lambda page: set(contacts(page).values()) == {"reported"}, **query
            )
            assert (page["topics"]["count"], page["partitions"]) == (0, [])


@pytest.mark.full
def test_an_earlier_release_has_no_figures_but_is_watched(new_cluster, topic):
    cluster = new_cluster(2, CONFIG, start=False)
    cluster[1].binary = release_binary(RELEASES[0])
    cluster.start().create_topic(topic, assignment=[[1]])
    page = wait_for(cluster[2], lambda page: page["healthy"] and contacts(page)[1] == "unsupported")
    assert [row["size_bytes"] for row in page["topics"]["rows"]] == [None]
    with frozen(cluster[1]):
        wait_for(cluster[2], lambda page: contacts(page)[1] == "unreachable")


@pytest.mark.full
def test_a_controller_describes_the_cluster_without_a_quorum(new_cluster):
    cluster = new_cluster(2, CONFIG, controllers=3)
    survivor = cluster[101]
    for node in cluster.brokers:
        wait_for(node, lambda page: len(page["nodes"]) == 5)
    wait_for(survivor, lambda page: list(contacts(page).values()) == ["reported"] * 5)
    for node_id in (102, 103, 1):
        cluster[node_id].kill()
    wanted = {2: "reported", 101: "reported"} | dict.fromkeys((1, 102, 103), "unreachable")
    wait_for(
        survivor,
        lambda page: (
            contacts(page) == wanted and page["problems"][0]["problem"] == "no_active_controller"
        ),
    )
    cluster[2].kill()
    wait_for(survivor, lambda page: page["gathered_by"] == 101 and contacts(page)[2] == "not_asked")
