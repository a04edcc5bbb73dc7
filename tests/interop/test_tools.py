"""Kafka's command-line tools, against both brokers."""

import json
import re

import pytest

from support.errors import Error
from support.processes import kafka_tool
from support.records import TRANSACTIONAL, Record, build_batch
from support.util import wait_until

pytestmark = pytest.mark.full


@pytest.fixture
def tool(any_broker):
    """Takes a command line, without the address. Returns the output, with single spaces."""

    def run(line, **options):
        name, *arguments = line.split()
        address = ["--bootstrap-server", any_broker.bootstrap]
        words = [*arguments, *address] if name == "cluster" else [*address, *arguments]
        result = kafka_tool(name, *words, **options)
        return re.sub(r"[ \t]+", " ", result.stdout)

    return run


@pytest.fixture
def filled(client, topic):
    """A topic of two partitions. The first has ten records, stamped 1000 to 1009."""
    client.create_topic(topic, 2, config={"retention.ms": -1})
    client.produce(topic, [Record(b"%d" % i, timestamp=1000 + i) for i in range(10)])
    return topic


def json_file(directory, content):
    path = directory / "input.json"
    path.write_text(json.dumps(content))
    return path


def test_topics(tool, client, topic):
    tool(f"topics --create --topic {topic} --partitions 2 --config retention.ms=1234567")
    client.wait_for_topic(topic)
    tool(f"topics --alter --topic {topic} --partitions 3")
    wait_until(lambda: len(client.describe_topic(topic).partitions) == 3)

    described = tool(f"topics --describe --topic {topic}")
    assert re.search(
        r"PartitionCount: 3 ReplicationFactor: 1 Configs: .*retention.ms=1234567", described
    )
    assert "Partition: 2 Leader: 1 Replicas: 1 Isr: 1" in described
    assert "already exists" in tool(f"topics --create --topic {topic}", check=False)

    tool(f"topics --delete --topic {topic}")
    assert topic not in tool("topics --list")


def test_configs_of_a_topic(tool, filled):
    tool(f"configs --alter --topic {filled} --add-config cleanup.policy=[compact,delete]")
    tool(f"configs --alter --topic {filled} --delete-config retention.ms")

    own = tool(f"configs --describe --topic {filled}")
    assert "cleanup.policy=compact,delete sensitive=false" in own
    assert "retention.ms" not in own
    assert " retention.ms=604800000 " in tool(f"configs --describe --all --topic {filled}")


@pytest.mark.parametrize(
    ("entity", "setting"),
    [
        ("--entity-type brokers --entity-name 1", "max.connections=5000"),
        ("--entity-type brokers --entity-default", "max.connections.per.ip=4000"),
        ("--entity-type clients --entity-name slow", "producer_byte_rate=1024"),
        ("--entity-type ips --entity-name 127.0.0.99", "connection_creation_rate=5"),
    ],
)
def test_configs_of_other_entities(tool, entity, setting):
    tool(f"configs --alter {entity} --add-config {setting}")
    assert setting in tool(f"configs --describe {entity}")

    tool(f"configs --alter {entity} --delete-config {setting.partition('=')[0]}")
    assert setting not in tool(f"configs --describe {entity}")


def test_console_producer_and_consumer(tool, topic, group):
    tool(f"console-producer --topic {topic}", stdin="one\ntwo\n")

    options = f"--group {group} --from-beginning --max-messages 2"
    assert tool(f"console-consumer --topic {topic} {options}") == "one\ntwo\n"


def test_consumer_groups(tool, client, filled, group):
    client.wait_for_group_coordinator(group)
    assert client.commit_offset(group, filled, 3) == Error.NONE

    assert group in tool("consumer-groups --list").split()
    assert f"{group} Classic" in tool("groups --list")
    assert f"{group} {filled} 0 3 10 7" in tool(f"consumer-groups --describe --group {group}")

    reset = f"consumer-groups --reset-offsets --execute --group {group} --topic {filled}:0"
    tool(f"{reset} --to-datetime 1970-01-01T00:00:01.005Z")
    assert client.committed_offset(group, filled).committed_offset == 5

    tool(f"consumer-groups --delete-offsets --group {group} --topic {filled}")
    assert client.committed_offset(group, filled).committed_offset == -1
    assert "successful" in tool(f"consumer-groups --delete --group {group}")


def test_delete_records_and_get_offsets(tool, filled, tmp_path):
    cut = {"version": 1, "partitions": [{"topic": filled, "partition": 0, "offset": 4}]}

    deleted = tool(f"delete-records --offset-json-file {json_file(tmp_path, cut)}")

    assert "low_watermark: 4" in deleted
    for time, offset in {"earliest": 4, "latest": 10, "max-timestamp": 9, "1006": 6}.items():
        listed = tool(f"get-offsets --topic-partitions {filled}:0 --time {time}")
        assert listed == f"{filled}:0:{offset}\n"


def test_log_dirs(tool, client, filled):
    output = tool(f"log-dirs --describe --topic-list {filled}")

    [directory] = json.loads(output.splitlines()[-1])["brokers"][0]["logDirs"]
    sizes = {partition["partition"]: partition["size"] for partition in directory["partitions"]}
    assert sizes == {f"{filled}-0": len(client.fetch(filled).records), f"{filled}-1": 0}


def test_cluster(tool, client, any_broker):
    assert client.metadata().cluster_id in tool("cluster cluster-id")
    assert f"1 {any_broker.host} {any_broker.port}" in tool("cluster list-endpoints")
    assert "Fetch(1): 4 to 18 [usable: 18]" in tool("broker-api-versions")


def test_features(tool):
    described = tool("features describe")

    assert re.search(r"Feature: metadata.version .* FinalizedVersionLevel: 4\.\d-IV\d", described)


def test_metadata_quorum(tool):
    assert "LeaderId: 1\n" in tool("metadata-quorum describe --status")
    assert re.search(r"(?m)^1 .* Leader", tool("metadata-quorum describe --replication"))


def test_performance_tools(tool, client, topic):
    client.create_topic(topic, 2)
    load = f"--topic {topic} --num-records 5000"

    assert "5000 records sent" in tool(
        f"producer-perf-test {load} --record-size 100 --throughput -1"
    )
    header, *_, figures = tool(f"consumer-perf-test {load} --timeout 60000").splitlines()
    report = dict(zip(header.split(", "), figures.split(", "), strict=True))
    assert report["data.consumed.in.nMsg"] == "5000"


def test_acls(new_any_broker):
    broker = new_any_broker(
        {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
    )

    def acls(line):
        return kafka_tool("acls", "--bootstrap-server", broker.bootstrap, *line.split()).stdout

    rule = "--allow-principal User:reader --operation Read --topic orders"
    acls(f"--add {rule}")
    assert "principal=User:reader, host=*, operation=READ" in acls("--list")
    acls(f"--remove --force {rule}")
    assert "User:reader" not in acls("--list")


def test_reassign_partitions_and_leader_election(new_cluster, kind, topic, tmp_path):
    cluster = new_cluster(2, {"auto.leader.rebalance.enable": False}, kind=kind)
    cluster.create_topic(topic, assignment=[[1]])
    cluster[1].connect().produce(topic, [b"moved"])
    address = ("--bootstrap-server", cluster.bootstrap)
    plan = {"version": 1, "partitions": [{"topic": topic, "partition": 0, "replicas": [2, 1]}]}
    reassign = (*address, "--reassignment-json-file", json_file(tmp_path, plan))

    kafka_tool("reassign-partitions", *reassign, "--execute", "--throttle", 1_000_000)
    wait_until(lambda: sorted(cluster.partition(topic).isr_nodes) == [1, 2], "the new replica")
    assert "is completed" in kafka_tool("reassign-partitions", *reassign, "--verify").stdout

    election = ("--election-type", "preferred", "--topic", topic, "--partition", 0)
    assert "Successfully" in kafka_tool("leader-election", *address, *election).stdout
    wait_until(lambda: cluster.leader(topic) is cluster[2], "the preferred leader")
    assert [record.value for record in cluster[2].connect().read_all(topic)] == [b"moved"]


def test_transactions_finds_and_aborts_a_hanging_one(new_any_broker, topic):
    broker = new_any_broker({"transaction.partition.verification.enable": False})
    client = broker.connect()
    client.create_topic(topic, config={"retention.ms": -1})
    # With verification off, a write that no coordinator knows of opens a transaction for good.
    identity = {"producer_id": client.new_producer_id(), "producer_epoch": 0, "base_sequence": 0}
    batch = build_batch([Record(b"stuck", timestamp=1000)], flags=TRANSACTIONAL, **identity)
    produced = client.produce(topic, batch, version=11, transactional_id="forgotten")
    assert produced.error_code == Error.NONE
    assert client.fetch(topic, isolation_level=1).last_stable_offset == 0

    def transactions(line):
        output = kafka_tool("transactions", "--bootstrap-server", broker.bootstrap, *line.split())
        return [row.split() for row in output.stdout.splitlines()[1:]]

    [hanging] = transactions("find-hanging --broker-id 1")
    assert hanging[:3] == [topic, "0", str(identity["producer_id"])]

    transactions(f"abort --topic {topic} --partition 0 --start-offset 0")

    assert client.fetch(topic, isolation_level=1).last_stable_offset == 2
    assert transactions("find-hanging --broker-id 1") == []
