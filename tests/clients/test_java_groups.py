"""The Java consumer in groups of either protocol, through Kafka's verifiable consumer."""

import json
import subprocess
import threading

import pytest

from support.groups import (
    QUICK_CONSUMER_GROUPS,
    RunningConsumer,
    describe_consumer_group,
    produce_round,
    wait_for_shares,
    wait_for_state,
    wait_for_values,
)
from support.paths import ROOT
from support.processes import kafka_tool, spawn
from support.util import wait_until

BROKER_CONFIG = QUICK_CONSUMER_GROUPS

pytestmark = pytest.mark.full


class JavaConsumer:
    """Has the attributes of a RunningConsumer. It commits after every poll."""

    def __init__(self, bootstrap, group, topic, *options):
        self.owned, self.revoked, self.values = set(), [], []
        command = [ROOT / "scripts/kafka", "java", "org.apache.kafka.tools.VerifiableConsumer"]
        command += ["--bootstrap-server", bootstrap, "--group-id", group, "--topic", topic]
        command += ["--verbose", *options]
        self._process = spawn(command, stdout=subprocess.PIPE, text=True)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            event = json.loads(line) if line.startswith("{") else {"name": None}
            partitions = {(p["topic"], p["partition"]) for p in event.get("partitions", ())}
            if event["name"] == "partitions_assigned":
                self.owned = self.owned | partitions
            elif event["name"] == "partitions_revoked":
                self.revoked += partitions
                self.owned = self.owned - partitions
            elif event["name"] == "record_data":
                self.values.append(event["value"].encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.terminate()
            self._reader.join()


@pytest.fixture
def client(broker, topic):
    client = broker.connect()
    client.create_topic(topic, 4)
    return client


def test_a_rolling_upgrade_and_its_rollback(broker, client, group, topic):
    cooperative = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"
    classic = ["--group-protocol", "classic", "--assignment-strategy", cooperative]
    with JavaConsumer(broker.bootstrap, group, topic, *classic) as old:
        values = produce_round(client, topic, "classic")
        wait_for_values([old], values)
        with JavaConsumer(broker.bootstrap, group, topic, "--group-protocol", "consumer") as new:
            wait_for_shares([old, new], [2, 2])
            assert len(old.revoked) == 2
            values += produce_round(client, topic, "mixed")
            wait_for_values([old, new], values)
            command = ["--bootstrap-server", broker.bootstrap, "--group", group, "--describe"]
            state = kafka_tool("consumer-groups", *command, "--state").stdout
            assert state.split()[-3:] == ["uniform", "Stable", "2"]
        wait_for_state(client, group, "Stable", 1)
        wait_for_shares([old], [4])
        values += produce_round(client, topic, "back")
        wait_for_values([old, new], values)


def test_a_static_member_restarts_beside_librdkafka(broker, client, group, topic):
    static = ["--group-protocol", "consumer", "--group-instance-id", "one"]
    with RunningConsumer(broker.bootstrap, group, [topic], {"group.protocol": "consumer"}) as other:
        with JavaConsumer(broker.bootstrap, group, topic, *static) as first:
            wait_for_shares([first, other], [2, 2])
            share, epoch = first.owned, describe_consumer_group(client, group).group_epoch
            values = produce_round(client, topic, "first")
            wait_for_values([first, other], values)
            wait_until(
                lambda: all(
                    client.committed_offset(group, topic, p).committed_offset == 1 for _, p in share
                )
            )
        with JavaConsumer(broker.bootstrap, group, topic, *static) as second:
            values += produce_round(client, topic, "second")
            wait_for_values([first, second, other], values)
            assert second.owned == share
            assert describe_consumer_group(client, group).group_epoch == epoch
