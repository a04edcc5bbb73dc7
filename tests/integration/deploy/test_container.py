"""The image, run as Docker, Compose and Testcontainers run Apache Kafka's."""

import json
import os
import re

import pytest

from support.deploy.programs import program
from support.paths import ROOT
from support.processes import run
from support.util import unique, wait_until

pytestmark = pytest.mark.full

DATA = "/var/lib/kafka/data"
BOOTSTRAP = ("--bootstrap-server", "localhost:9092")
# What a compose file for one node of Kafka's image sets.
KAFKA_ENV = {
    "CLUSTER_ID": "q1Sh-9_ISia_zwGINzRvyQ",
    "KAFKA_NODE_ID": "1",
    "KAFKA_PROCESS_ROLES": "broker,controller",
    "KAFKA_LISTENERS": "PLAINTEXT://:9092,CONTROLLER://:9093",
    "KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT://localhost:9092",
    "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
    "KAFKA_CONTROLLER_QUORUM_VOTERS": "1@localhost:9093",
    "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
}


@pytest.fixture
def new_volume(tmp_path):
    def make():
        path = tmp_path / unique("volume")
        path.mkdir()
        os.chown(path, 1000, 1000)
        return path

    return make


def produce(container, text, address="localhost:9092"):
    container.kcat("-P", "-b", address, "-t", "orders", stdin=text)


def consume(container, count, address="localhost:9092"):
    return container.kcat("-C", "-b", address, "-t", "orders", "-o", "beginning", "-c", count)


def test_it_is_under_40_mb_and_its_user_cannot_change_the_programs(image):
    files = [path.lstat() for path in image.root.rglob("*") if path.is_file()]
    assert sum(status.st_size for status in files) < 40_000_000
    assert all(status.st_uid == 0 for status in files)
    assert image.user == "1000:1000"


@pytest.mark.parametrize("user", ["1000:1000", "54321:0"])
def test_with_no_settings_it_serves_localhost_and_keeps_its_data(image, new_container, user):
    first = new_container(image, user=user).wait_ready()
    assert "Read-only file system" in first.execute("touch", "/tmp/file", check=False).stderr
    assert "at localhost:9092" in first.kcat("-L", "-b", "127.0.0.1:9092")
    produce(first, "one\n")
    assert "klamm_" in first.execute("wget", "-qO-", "http://127.0.0.1:9404/metrics").stdout
    first.stop()
    assert "WARN" not in first.log

    second = new_container(image, user=user, mounts=first.mounts).wait_ready()
    assert consume(second, 1) == "one\n"


@pytest.mark.parametrize(
    ("mount", "log_dir", "env"),
    [
        (DATA, "", {}),
        ("/tmp/kafka-logs", "", {}),
        ("/tmp/kraft-combined-logs", "", {}),
        ("/var/lib/klamm", "", {}),
        ("/bitnami", "kafka/data", {}),
        ("/bitnami/kafka", "data", {}),
        (DATA, "", {"KAFKA_LOG_DIRS": ""}),
        ("/data", "logs", {"KAFKA_LOG_DIRS": "/data/logs"}),
        ("/data", "logs", {"KAFKA_log_dirs": "/data/logs"}),
        ("/data", "logs", {"KAFKA_LOG_DIR": "/data/logs"}),
    ],
)
def test_the_data_goes_to_the_volume(image, new_container, new_volume, mount, log_dir, env):
    volume = new_volume()
    new_container(image, env=KAFKA_ENV | env, mounts={mount: volume}).wait_ready()
    assert KAFKA_ENV["CLUSTER_ID"] in (volume / log_dir / "meta.properties").read_text()


def test_data_in_a_volume_on_tmp_is_found(image, new_container, new_volume):
    mounts = {"/tmp": new_volume()}
    first = new_container(image, env={"KAFKA_LOG_DIRS": "/tmp/kafka-logs"}, mounts=mounts)
    produce(first.wait_ready(), "one\n")
    first.stop()
    assert consume(new_container(image, mounts=mounts).wait_ready(), 1) == "one\n"


@pytest.mark.parametrize(
    "form", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\r")]
)
def test_a_mounted_file_is_used_and_variables_win(image, new_container, new_volume, form):
    encoding, line_end = form
    config, data = new_volume(), new_volume()
    lines = ["log.dirs = /data", "listeners=PLAINTEXT://127.0.0.1:7000", "node.id=5"]
    lines += ["broker.rack=Zürich-\\u6771", ""]
    (config / "server.properties").write_text(line_end.join(lines), encoding)
    mounts = {"/mnt/shared/config": config, "/data": data}
    container = new_container(image, env={"KAFKA_NODE_ID": "7"}, mounts=mounts).wait_ready()
    assert "broker 7 at 127.0.0.1:7000" in container.kcat("-L", "-b", "127.0.0.1:7000")
    assert (data / "meta.properties").exists()
    assert (
        "Zürich-東"
        in container.execute("klamm", "cluster", "status", "-b", "127.0.0.1:7000").stdout
    )


@pytest.mark.parametrize("directory", ["/bitnami/kafka/config", "/opt/bitnami/kafka/config"])
def test_a_file_mounted_for_bitnamis_image_is_used(image, new_container, new_volume, directory):
    config = new_volume()
    (config / "server.properties").write_text("listeners=PLAINTEXT://127.0.0.1:7000\n")
    container = new_container(image, mounts={directory: config}).wait_ready()
    assert "at 127.0.0.1:7000" in container.kcat("-L", "-b", "127.0.0.1:7000")


def test_a_commented_setting_does_not_count(image, new_container, new_volume):
    config = new_volume()
    (config / "server.properties").write_text("# log.dirs=/data\nmetadata.log.dirs=x\n")
    container = new_container(image, mounts={"/mnt/shared/config": config}).wait_ready()
    assert (container.mounts[DATA] / "meta.properties").exists()


def test_a_variable_with_a_dash_reaches_the_broker(image, new_container):
    env = {"KAFKA_LISTENER_NAME_PLAINTEXT_SCRAM-SHA-256_SASL_JAAS_CONFIG": "x required;"}
    container = new_container(image, env=env, command=["sh", "-c", "exec /etc/kafka/docker/run"])
    container.wait_ready()
    assert next(iter(env)) in container.execute("cat", "/proc/1/environ").stdout


def test_health_checks_and_topic_creation_with_kafkas_commands(image, new_container):
    container = new_container(image, env=KAFKA_ENV).wait_ready()

    def tool(name, *words, **options):
        return container.execute(f"/opt/kafka/bin/kafka-{name}.sh", *words, **options)

    assert tool("topics", *BOOTSTRAP, "--list").stdout == ""
    create = ["--create", "--topic", "orders", "--partitions=3", "--replication-factor", "1"]
    tool("topics", *BOOTSTRAP, *create, "--config", "retention.ms=1000")
    tool("topics", *BOOTSTRAP, *create, "--if-not-exists")
    assert tool("topics", *BOOTSTRAP, *create, check=False).returncode == 1
    assert tool("topics", "--bootstrap-server=localhost:9092", "--list").stdout == "orders\n"
    assert "orders" in tool("topics", *BOOTSTRAP, "--describe", "--topic", "orders").stdout
    assert "with 3 partitions" in container.kcat("-L", "-b", "localhost:9092")
    settings = container.execute("klamm", "config", "get", "--topic", "orders").stdout
    assert re.search(r"retention\.ms .* 1000\n", settings)
    cluster_id = tool("cluster", "cluster-id", *BOOTSTRAP).stdout
    assert cluster_id == f"Cluster ID: {KAFKA_ENV['CLUSTER_ID']}\n"
    assert "localhost:9092" in tool("broker-api-versions", *BOOTSTRAP).stdout
    container.execute("nc", "-z", "localhost", "9092")

    for words in (["topics", "--list"], ["broker-api-versions"], ["cluster", "cluster-id"]):
        assert tool(*words, "--bootstrap-server", "localhost:1", check=False).returncode == 3
    assert container.execute("nc", "-z", "localhost", "1", check=False).returncode == 1
    refusal = tool("topics", *BOOTSTRAP, "--alter", check=False)
    assert (refusal.returncode, "--alter is not supported" in refusal.stderr) == (2, True)


def test_the_steps_of_testcontainers(image, new_container, new_volume):
    """org.testcontainers.kafka.KafkaContainer replaces the command with one that waits for a
    script, copies the script in once it knows the mapped port, and then waits for a log line."""
    env = KAFKA_ENV | {
        "KAFKA_LISTENERS": "PLAINTEXT://0.0.0.0:9092,BROKER://0.0.0.0:9093,CONTROLLER://0.0.0.0:9094",
        "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "BROKER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
        "CONTROLLER:PLAINTEXT",
        "KAFKA_INTER_BROKER_LISTENER_NAME": "BROKER",
        "KAFKA_CONTROLLER_QUORUM_VOTERS": "1@localhost:9094",
        "KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS": "1",
        "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
        "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1",
        "KAFKA_LOG_FLUSH_INTERVAL_MESSAGES": str(2**63 - 1),
        "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
    }
    del env["KAFKA_ADVERTISED_LISTENERS"]
    tmp = new_volume()
    command = ["sh", "-c", "until [ -f /tmp/start.sh ]; do sleep 0.1; done; /tmp/start.sh"]
    container = new_container(image, env=env, command=command, mounts={"/tmp": tmp})

    advertised = f"PLAINTEXT://localhost:9092,BROKER://{container.name}:9093"
    script = tmp / "script"
    script.write_text(
        f"#!/bin/bash\nexport KAFKA_ADVERTISED_LISTENERS={advertised}\n/etc/kafka/docker/run \n"
    )
    script.chmod(0o777)
    script.rename(tmp / "start.sh")
    container.wait_for_log("Transitioning from RECOVERY to RUNNING")
    produce(container, "one\n")
    group = ["-G", "billing", "-X", "auto.offset.reset=earliest", "-c", 1, "orders"]
    assert container.kcat("-b", "localhost:9092", *group) == "one\n"


def test_the_compose_file(image, new_container, network):
    """The nodes share this machine's network, so each one's listeners move to its own address."""
    path = ROOT / "config" / "compose" / "compose.yaml"
    rendered = run([program("docker-compose"), "--file", path, "config", "--format=json"])
    services = json.loads(rendered.stdout)["services"]
    hosts = {name: f"{network}.{i}" for i, name in enumerate(services, 1)}
    nodes = {}
    for name, service in services.items():
        env, address = service["environment"], hosts[name]
        assert [volume["target"] for volume in service["volumes"]] == [DATA]
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        published = {port["target"]: port["published"] for port in service["ports"]}
        inner_port = int(re.search(r"HOST://:(\d+)", env["KAFKA_LISTENERS"])[1])
        env["KAFKA_LISTENERS"] = env["KAFKA_LISTENERS"].replace("://:", f"://{address}:")
        env["KAFKA_ADVERTISED_LISTENERS"] = env["KAFKA_ADVERTISED_LISTENERS"].replace(
            f"localhost:{published[inner_port]}", f"{address}:{inner_port}"
        )
        env["KAFKA_KLAMM_HTTP_LISTENER"] = f"{address}:9404"
        nodes[name] = new_container(image, env=env, hosts=hosts)

    def is_healthy(name):
        _, *check = services[name]["healthcheck"]["test"]
        words = [word.replace("127.0.0.1", hosts[name]) for word in check]
        return nodes[name].execute(*words, check=False).returncode == 0

    for node in nodes.values():
        node.wait_ready()
    wait_until(lambda: all(map(is_healthy, nodes)))
    client, address = nodes["klamm-3"], f"{hosts['klamm-3']}:9094"
    produce(client, "one\n", address)
    nodes["klamm-1"].stop()
    produce(client, "two\n", address)
    assert consume(client, 2, address) == "one\ntwo\n"
