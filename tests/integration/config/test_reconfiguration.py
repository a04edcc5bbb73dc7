"""Settings from the file to the running broker, and changes without a restart."""

import re
import socket
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from support.client import Client
from support.configs import Resource, Source, alter, describe, entries, try_alter
from support.errors import Error
from support.processes import kafka_tool
from support.util import wait_until


def test_a_bad_value_stops_the_start_with_its_place(new_broker):
    broker = new_broker({"log.retention.hours": "1 week"}, start=False).start(wait=False)
    assert broker.wait_exit() == 1
    line = broker.config_path.read_text().splitlines().index("log.retention.hours=1 week") + 1
    assert f"{broker.config_path}: line {line}: log.retention.hours: must be a whole" in broker.log


def test_a_file_saved_on_windows_and_an_override_both_count(new_broker):
    broker = new_broker(start=False)
    lines = [f"{key} : {value} " for key, value in broker.settings().items()]
    lines += [
        "! Zürich",
        "broker.rack Zü\\",
        "    rich",
        "DELETE.topic.enable=FALSE",
        "num.partitions=2",
    ]
    broker.config_path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    broker.launch("--override", "num.partitions=3")

    found = entries(broker.connect(), Resource.BROKER, 1)
    assert (found["broker.rack"].value, found["num.partitions"].value) == ("Zürich", "3")
    assert "the nearest is delete.topic.enable" in broker.log


def test_dynamic_values_survive_a_crash(new_broker, topic):
    broker = new_broker()
    client = broker.connect()
    client.create_topic(topic)
    alter(client, Resource.BROKER, "", {"message.max.bytes": 4000})
    alter(client, Resource.BROKER, 1, {"num.io.threads": 3})

    client = broker.restart(kill=True).connect()
    client.wait_for_topic(topic)
    assert client.produce(topic, [bytes(5000)]).error_code == Error.MESSAGE_TOO_LARGE
    assert entries(client, Resource.BROKER, 1)["num.io.threads"].config_source == Source.BROKER


def test_a_clusters_default_reaches_every_broker(new_cluster):
    cluster = new_cluster(2)
    first, second = (broker.connect() for broker in cluster.brokers)
    alter(first, Resource.BROKER, "", {"log.retention.ms": 5000})
    alter(first, Resource.BROKER, first.node_id, {"log.retention.ms": 6000})

    def value_on_second():
        return entries(second, Resource.BROKER, second.node_id)["log.retention.ms"].value

    wait_until(lambda: value_on_second() == "5000")


def test_the_number_of_processors_changes_live(new_broker):
    def processors():
        names = Path(f"/proc/{broker.pid}/task").glob("*/comm")
        return sum(name.read_text().startswith("processor") for name in names)

    broker = new_broker({"num.network.threads": 1})
    client = broker.connect()
    alter(client, Resource.BROKER, 1, {"num.network.threads": 3, "num.io.threads": 1})
    wait_until(lambda: processors() == 3)
    spread = [broker.connect() for _ in range(12)]
    assert all(other.api_versions() for other in spread)
    alter(client, Resource.BROKER, 1, {"num.network.threads": 1})
    assert all(other.api_versions() for other in [*spread, broker.connect()])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_listener_is_added_used_and_removed(new_broker, topic):
    def advertised_ports():
        with Client(broker.host, port) as outside:
            return [node.port for node in outside.metadata().brokers]

    broker = new_broker()
    port = broker.spare_port()
    settings = broker.settings()
    added = {
        "listeners": f"{settings['listeners']},EXTRA://{broker.host}:{port}",
        "listener.security.protocol.map": settings["listener.security.protocol.map"]
        + ",EXTRA:PLAINTEXT",
    }
    broker.connect().create_topic(topic)
    alter(broker.connect(), Resource.BROKER, 1, added)
    wait_until(lambda: is_listening(port))
    wait_until(lambda: advertised_ports() == [port], "the new listener to be advertised")
    assert Client(broker.host, port).produce(topic, [b"one"]).error_code == Error.NONE

    broker.restart()
    wait_until(lambda: advertised_ports() == [port], "the listener to be back after a restart")
    outside = Client(broker.host, port)
    assert outside.api_versions()
    alter(broker.connect(), Resource.BROKER, 1, dict.fromkeys(added))
    outside.wait_closed()
    wait_until(lambda: not is_listening(port))


def test_a_listener_on_a_taken_port_is_refused(broker):
    with socket.create_server((broker.host, 0)) as taken:
        port = taken.getsockname()[1]
        settings = broker.settings()
        added = {
            "listeners": f"{settings['listeners']},EXTRA://{broker.host}:{port}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "EXTRA:PLAINTEXT",
        }
        result = try_alter(broker.connect(), Resource.BROKER, 1, added)
    assert result.error_code == Error.INVALID_REQUEST
    assert str(port) in result.error_message


def test_a_logger_follows_the_root_until_it_has_its_own_level(new_broker):
    def levels():
        found = entries(client, Resource.LOGGERS, 1)
        return found["config"].value, found["net"].value

    def change(changes, **fields):
        return try_alter(client, Resource.LOGGERS, 1, changes, **fields).error_code

    broker = new_broker()
    client = broker.connect()
    assert change({"config": "ERROR", "absent": "INFO"}) == Error.INVALID_CONFIG
    assert change({"config": "ERROR"}, validate_only=True) == Error.NONE
    assert levels() == ("INFO", "INFO")
    assert change({"config": "ERROR", "root": "DEBUG"}) == Error.NONE
    assert levels() == ("ERROR", "DEBUG")
    alter(client, Resource.BROKER, 1, {"log.roll.ms": 111})
    assert change({"config": None}) == Error.NONE
    assert levels() == ("DEBUG", "DEBUG")
    alter(client, Resource.BROKER, 1, {"log.roll.ms": 222})
    assert re.findall(r"log.roll.ms is set to (\d+)", broker.log) == ["222"]


def test_what_a_client_can_grow_is_bounded(broker):
    client = broker.connect()
    many = {f"plugin.key.{number}": "x" for number in range(1001)}
    assert try_alter(client, Resource.BROKER, 1, many).error_code == Error.POLICY_VIOLATION
    same = [{"resource_type": Resource.BROKER, "resource_name": "1"}] * 1000
    results = client.call("describe_configs", 4, resources=same).results
    assert sum(not result.error_code for result in results) == 8


def test_a_controller_listener_describes_its_node(broker):
    result = describe(broker.connect("CONTROLLER"), Resource.BROKER, 1, ["process.roles"])
    assert [entry.value for entry in result.configs] == ["broker,controller"]


def test_a_controller_takes_its_own_log_level(new_cluster):
    cluster = new_cluster(1, controllers=1)
    [controller] = [node for node in cluster.stopping_order() if "broker" not in node.roles]
    client = controller.connect()
    own, other = controller.node_id, cluster.brokers[0].node_id
    assert try_alter(client, Resource.LOGGERS, own, {"quorum": "WARN"}).error_code == Error.NONE
    assert entries(client, Resource.LOGGERS, own)["quorum"].value == "WARN"
    assert try_alter(client, Resource.LOGGERS, other, {}).error_code == Error.INVALID_REQUEST


def test_librdkafka_changes_and_reads_a_broker_setting(broker):
    admin = AdminClient({"bootstrap.servers": broker.bootstrap})
    change = ConfigEntry("log.retention.ms", "7000", incremental_operation=AlterConfigOpType.SET)
    wanted = ConfigResource("broker", "1", incremental_configs=[change])
    admin.incremental_alter_configs([wanted])[wanted].result()
    entry = admin.describe_configs([wanted])[wanted].result()["log.retention.ms"]
    assert (entry.value, entry.source) == ("7000", Source.BROKER)


@pytest.mark.full
def test_a_topic_has_the_same_configs_and_defaults_as_in_kafka(new_broker, kafka, topic):
    def described(node):
        client = node.connect()
        client.create_topic(topic)
        found = entries(client, Resource.TOPIC, topic).values()
        return {
            entry.name: (entry.value, entry.config_type, entry.config_source)
            for entry in found
            if not entry.name.startswith("klamm.")
        }

    assert described(new_broker()) == described(kafka)


@pytest.mark.full
@pytest.mark.parametrize(
    ("entity", "key", "value"),
    [
        (["--topic", "tool"], "retention.ms", "5000"),
        (["--broker", "1"], "max.connections", "700"),
        (["--broker-defaults"], "max.connections.per.ip", "600"),
        (["--broker-logger", "1"], "net", "DEBUG"),
        (["--ip", "127.0.0.9"], "connection_creation_rate", "5"),
        (["--user", "ann", "--client-defaults"], "producer_byte_rate", "1024"),
    ],
)
def test_kafkas_configs_tool_sets_describes_and_deletes(new_broker, entity, key, value):
    def tool(*arguments):
        return kafka_tool("configs", "--bootstrap-server", broker.bootstrap, *entity, *arguments)

    broker = new_broker()
    broker.connect().create_topic("tool")
    tool("--alter", "--add-config", f"{key}={value}")
    assert f"{key}={value}" in tool("--describe").stdout
    tool("--alter", "--delete-config", key)
    assert f"{key}={value}" not in tool("--describe").stdout
