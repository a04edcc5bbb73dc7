"""The commands that talk to a cluster, against Klamm and against Kafka."""

import json

import pytest

from support.cli import DENIED, FAILED, NOT_FOUND, UNHEALTHY, UNREACHABLE, USAGE, Cli, klamm
from support.errors import Error
from support.groups import RunningConsumer, wait_for_shares
from support.logins import Login
from support.pki import new_authority
from support.records import Record
from support.util import wait_until


@pytest.fixture
def cli(any_broker):
    return Cli(any_broker.bootstrap)


def column(rows, key):
    return [row[key] for row in rows]


def test_a_topic_is_created_grown_and_deleted(cli, client, topic):
    created = cli("topic", "create", topic, "--partitions", 2, "--config", "retention.ms=123456789")
    assert created.stdout == f"Created topic {topic}.\n"
    assert "--if-absent" in cli.error(FAILED, "topic", "create", topic)
    assert cli.json("topic", "create", topic, "--if-absent") == {"existing": [topic]}
    cli("topic", "grow", topic, "--partitions=3")
    client.wait_for_topic(topic)
    client.produce(topic, [b"a", b"b"], partition=1)

    assert column(cli.json("topic", "describe", topic)["partitions"], "end_offset") == [0, 2, 0]
    row = {"topic": topic, "partitions": 3, "replicas": 1, "under_replicated": 0, "offline": 0}
    size = len(client.fetch(topic, partition=1).records)
    assert row | {"size_bytes": size, "disk_bytes": size} in cli.json("topic", "list")["topics"]
    assert cli("topic", "describe", topic).stdout.splitlines()[::2] == [
        f"{'TOPIC':{len(topic)}}  PARTITION  LEADER  REPLICAS  IN-SYNC  START-OFFSET  END-OFFSET"
        "  SIZE",
        f"{topic}          1       1  1         1                   0           2  {size} B",
    ]
    setting = {"key": "retention.ms", "source": "topic", "live": True, "value": "123456789"}
    assert setting in cli.json("config", "get", "--topic", topic)["settings"]

    assert cli.json("topic", "delete", topic, "absent", status=NOT_FOUND) == {"deleted": [topic]}
    assert "klamm topic list" in cli.error(NOT_FOUND, "topic", "describe", topic)
    assert "cluster status" in cli.error(FAILED, "topic", "create", topic, "--replicas", 9)


def test_settings_change_and_change_back(cli, client, topic):
    client.create_topic(topic)
    for resource, key, source in [
        (["--topic", topic], "max.message.bytes", "topic"),
        (["--broker", 1], "max.connections.per.ip", "broker"),
    ]:

        def current(resource=resource, key=key):
            (row,) = cli.json("config", "get", *resource, key)["settings"]
            return row["source"], row["value"]

        cli("config", "set", *resource, f"{key}=54321")
        wait_until(lambda source=source: current() == (source, "54321"))
        cli("config", "unset", *resource, key)
        wait_until(lambda: current()[0] == "default")
    assert "INVALID_CONFIG" in cli.error(FAILED, "config", "set", "--topic", topic, "nonsense=1")
    assert "--all" in cli.error(NOT_FOUND, "config", "get", "--topic", topic, "nonsense")
    assert "no running broker 7" in cli.error(NOT_FOUND, "config", "get", "--broker", 7)


def test_a_broker_key_without_effect_is_not_set_in_silence(new_broker):
    cli = Cli(new_broker().bootstrap)
    assert "--force" in cli.error(USAGE, "config", "set", "--cluster", "max.connections=9", "own=1")
    assert "--broker ID" in cli.error(NOT_FOUND, "config", "get", "--cluster", "max.connections")
    result = cli("config", "set", "--cluster", "--force", "own=1", "background.threads=2")
    assert result.stderr == "klamm: background.threads has no effect in Klamm\n"
    stored = {"own", "background.threads"}
    wait_until(
        lambda: stored <= {*column(cli.json("config", "get", "--cluster")["settings"], "key")}
    )


def test_lag_and_every_kind_of_reset(cli, client, topic, group):
    client.create_topic(topic, partitions=2, config={"retention.ms": -1})
    times = [1_700_000_000_000 + 1000 * i for i in range(10)]  # From 2023-11-14T22:13:20Z.
    client.produce(topic, [Record(value=b"v", timestamp=time) for time in times])
    assert "--topic" in cli.error(NOT_FOUND, "group", "reset", group, "--to", 3)
    cli("group", "reset", group, "--topic", f"{topic}:0", "--to", 3, "--execute")
    report = cli.json("group", "lag", group)
    assert report["total_lag"] == 7
    assert cli.json("group", "lag", group, group) == report
    assert [(row["committed"], row["end_offset"]) for row in report["partitions"]] == [(3, 10)]
    assert group in column(cli.json("group", "lag")["partitions"], "group")

    targets = {"earliest": 0, "latest": 10, "+2": 5, "-1": 2, "-99": 0, "99": 10, "1h": 10}
    targets |= {"2023-11-14T22:13:24Z": 4, "2023-11-14T23:13:26+01:00": 6, "36500d": 0}
    for target, offset in targets.items():
        plan = cli.json("group", "reset", group, "--to", target)
        assert column(plan["partitions"], "new_offset") == [offset], target
    assert "no offset" in cli.error(FAILED, "group", "reset", group, "--topic", topic, "--to=-1")
    cli.error(NOT_FOUND, "group", "reset", group, "--topic", f"{topic}:2", "--to", 0, "--execute")
    cli.error(USAGE, "group", "reset", group, "--to", "2023-02-30T00:00:00Z", "--execute")
    assert client.committed_offset(group, topic).committed_offset == 3

    assert cli.json("group", "delete", group) == {"deleted": [group]}
    assert "klamm group list" in cli.error(NOT_FOUND, "group", "lag", group)


def test_a_group_with_the_empty_name_has_its_lag_shown(cli, client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"one", b"two"])
    wait_until(lambda: client.call("find_coordinator", 0, key="any").error_code == Error.NONE)
    wait_until(lambda: client.commit_offset("", topic, 1) == Error.NONE)
    rows = cli.json("group", "lag")["partitions"]
    assert [(row["group"], row["lag"]) for row in rows if row["topic"] == topic] == [("", 1)]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_running_group_is_shown_and_not_reset(cli, any_broker, client, topic, group, protocol):
    client.create_topic(topic, partitions=2)
    config = {"group.protocol": protocol, "client.id": "red\x1b[31m"}
    with RunningConsumer(any_broker.bootstrap, group, [topic], config) as consumer:
        wait_for_shares([consumer], [2])
        described = cli.json("group", "describe", group)
        assert described["type"] == protocol
        (member,) = described["members"]
        assert member["partitions"] in ([f"{topic}:0,1"], [f"{topic}:1,0"])
        assert group in column(cli.json("group", "list")["groups"], "group")
        table = cli("group", "lag", group).stdout
        assert table.count(r"red\x1b[31m") == 2
        assert "\x1b" not in table
        reset = ("group", "reset", group, "--topic", topic, "--to", 0, "--execute")
        assert "Stop its consumers" in cli.error(FAILED, *reset)


def test_users_and_acls_over_tls_and_sasl(new_any_broker, tmp_path):
    identity = new_authority(tmp_path).issue()
    config = identity.broker_config() | {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "listener.name.safe.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.safe.scram-sha-512.sasl.jaas.config": "org.apache.kafka.common.security."
        "scram.ScramLoginModule required;",
    }
    node = new_any_broker(config, listeners={"OPEN": "PLAINTEXT", "SAFE": "SASL_SSL"})
    address = f"127.0.0.1:{node.ports['SAFE']}"

    def login(secret):
        settings = Login(address, identity, None, "SCRAM-SHA-512", "ann", secret).java_config(None)
        path = tmp_path / f"{len(secret)}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return Cli(address, "--command-config", path)

    admin, ann = Cli(node.bootstrap), login("two words")
    admin.error(USAGE, "user", "set", "ann")
    admin("user", "set", "ann", stdin="two words\n")
    wait_until(lambda: len(admin.json("user", "list")["users"]) == 2)
    wait_until(lambda: ann("topic", "list", status=None).returncode == 0)
    assert "--command-config" in login("wrong").error(DENIED, "topic", "list")
    assert "security.protocol" in Cli(address).error(UNREACHABLE, "topic", "list")
    assert "klamm acl add" in ann.error(DENIED, "topic", "create", "shop.a")

    acl = ("--principal", "ann", "--allow", "create,Describe", "--topic", "shop.", "--prefixed")
    added = admin.json("acl", "add", *acl)["added"]
    assert column(added, "operation") == ["Create", "Describe"]
    wait_until(lambda: admin.json("acl", "list", "--topic", "shop.a")["acls"] == added)
    assert admin.json("acl", "list", "--principal", "ann")["acls"] == added
    assert admin.json("acl", "list", "--topic", "other")["acls"] == []
    ann("topic", "create", "shop.a")
    unchecked = ann.json("cluster", "status", status=DENIED)
    assert (unchecked["healthy"], unchecked["controllers"]) == (False, [])
    assert column(unchecked["problems"], "problem") == ["not_checked"]
    assert admin.json("acl", "remove", *acl)["removed"] == added
    admin.error(NOT_FOUND, "acl", "remove", *acl)

    assert len(admin.json("user", "delete", "ann")["deleted"]) == 2
    wait_until(lambda: admin("user", "list", "ann", status=None).returncode == NOT_FOUND)


@pytest.mark.parametrize("kind", ["klamm", pytest.param("kafka", marks=pytest.mark.full)])
def test_partitions_move_with_progress_and_status_tells_health(new_cluster, kind, topic, tmp_path):
    cluster = new_cluster(2, {"auto.leader.rebalance.enable": False}, kind=kind)
    cli = Cli(cluster.bootstrap)
    cluster.create_topic(topic, assignment=[[1]])
    cluster[1].connect().produce(topic, [b"x" * 100_000])
    status = cli.json("cluster", "status")
    assert column(status["brokers"], "leaders") == [1, 0]
    assert column(status["controllers"], "role") == ["active"]

    cluster[2].stop()
    wait_until(lambda: len(cluster[1].connect().metadata().brokers) == 1)
    (moving,) = cli.json("cluster", "reassign", f"{topic}:0=2,1")["moving"]
    assert (moving["adding"], moving["percent"]) == ([2], 0)
    assert moving["total_bytes"] > 100_000
    wait_until(lambda: cli.json("cluster", "status", status=UNHEALTHY)["unhealthy"])
    assert column(cli.json("cluster", "status", status=UNHEALTHY)["brokers"], "state")[1] != "up"
    assert cli.json("cluster", "cancel") == {"cancelled": [f"{topic}:0"]}
    assert cli.json("cluster", "progress") == {"moving": []}

    cluster[2].start()
    plan = tmp_path / "plan.json"
    move = {"topic": topic, "partition": 0, "replicas": [2, 1], "log_dirs": ["any", "any"]}
    plan.write_text(json.dumps({"version": 1, "partitions": [move]}))
    assert cli.json("cluster", "reassign", "--plan", plan, "--wait")["moving"] == []
    assert column(cli.json("cluster", "elect", topic)["elected"], "partition") == [0]
    wait_until(lambda: cluster.partition(topic).leader_id == 2)
    assert cli("cluster", "elect").stdout == "No election was needed.\n"
    cli.error(FAILED, "cluster", "reassign", f"{topic}:0=9")


def test_the_next_bootstrap_server_is_tried(broker, tmp_path):
    closed = f"127.0.0.1:{broker.spare_port()}"
    assert "--bootstrap-server" in Cli(closed).error(UNREACHABLE, "topic", "list")
    path = tmp_path / "client.properties"
    path.write_text(f"bootstrap.servers={closed},{broker.bootstrap}\nacks=all\n")
    assert (
        "Healthy     yes" in klamm("cluster", "status", env={"KLAMM_COMMAND_CONFIG": path}).stdout
    )
