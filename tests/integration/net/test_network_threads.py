"""How a broker's work spreads over its network threads."""

import time

import pytest

from support import codec
from support.admin import set_config
from support.errors import Error
from support.pki import new_authority
from support.records import build_batch
from support.replicas import stored_values
from support.util import WAIT_SECONDS, wait_until

MOVED = "klamm_connections_moved_total"

# Cheap to send and to store, and costly to validate.
COSTLY_BATCH = build_batch([bytes(500_000)], "gzip")
WINDOW = 200
PARTITIONS = 12


class PipelinedProducer:
    """Keeps one or two windows of requests in flight, so that the broker always has more to do."""

    def __init__(self, client, topic, partition):
        self._client, self.acknowledged = client, 0
        data = [{"name": topic, "partition_data": [{"index": partition, "records": COSTLY_BATCH}]}]
        self._body = codec.encode(
            "produce_request", 9, {"acks": 1, "timeout_ms": 60_000, "topic_data": data}
        )
        self.send_window()

    def send_window(self):
        frames = [self._client.prepare("produce", 9, self._body) for _ in range(WINDOW)]
        self._client.send_bytes(b"".join(frames))

    def check_window(self):
        for _ in range(WINDOW):
            reply = self._client.receive().responses[0].partition_responses[0]
            assert (reply.error_code, reply.base_offset) == (Error.NONE, self.acknowledged)
            self.acknowledged += 1


def log_in(client):
    assert client.call("sasl_handshake", 1, mechanism="PLAIN").error_code == Error.NONE
    assert client.call("sasl_authenticate", 2, auth_bytes=b"\0ann\0a").error_code == Error.NONE


@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SASL_SSL"])
def test_a_busy_connection_moves_to_an_idle_thread_and_keeps_its_order(
    new_broker, tmp_path, topic, protocol
):
    authority = new_authority(tmp_path)
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="a";'
    config = authority.issue().broker_config() | {
        "num.network.threads": 1,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.busy.plain.sasl.jaas.config": login,
    }
    node = new_broker(config, listeners={"OPEN": "PLAINTEXT", "BUSY": protocol})
    is_secure = protocol == "SASL_SSL"
    node.connect().create_topic(topic, 2)
    clients = [
        node.connect("BUSY", tls=authority.client_context() if is_secure else None)
        for _ in range(2)
    ]
    for client in clients if is_secure else ():
        log_in(client)
    producers = [PipelinedProducer(client, topic, p) for p, client in enumerate(clients)]
    set_config(node, "num.network.threads", 2)

    deadline = time.monotonic() + WAIT_SECONDS
    has_moved = False
    while not has_moved:
        assert time.monotonic() < deadline, "no connection moved"
        has_moved = node.metrics().value(MOVED) > 0
        for producer in producers:
            producer.send_window()
        for producer in producers:
            producer.check_window()

    for partition, (client, producer) in enumerate(zip(clients, producers, strict=True)):
        producer.check_window()
        if is_secure:
            log_in(client)
        assert client.list_offset(topic, partition=partition).offset == producer.acknowledged
    wait_until(lambda: node.metrics().total("klamm_network_buffered_bytes", server="broker") == 0)


def test_a_connection_moves_to_the_thread_of_its_only_group(new_broker, topic):
    """The groups "a" and "b" are in different partitions, and so on different threads."""
    node = new_broker({"num.network.threads": 3, "offsets.topic.num.partitions": 3})
    client, offsets = node.connect(), {"a": 0, "b": 0}
    client.create_topic(topic)
    for group in offsets:
        client.wait_for_group_coordinator(group)

    def commit(groups):
        """Returns how many moves there have been."""
        for group in groups:
            offsets[group] += 1
            assert client.commit_offset(group, topic, offsets[group]) == Error.NONE
        return node.metrics().value(MOVED)

    assert commit("ab" * 50) == 0
    for _ in range(3):  # Any other request ends a run, too.
        assert commit("a" * 20) == 0
        client.metadata()
    wait_until(lambda: commit("a" * 40 + "b" * 40) >= 2, "a move to each group's thread")
    moves = commit("a")
    assert commit("a" * 200) <= moves + 1
    for group, offset in offsets.items():
        assert client.committed_offset(group, topic).committed_offset == offset


def assert_replicates_over(cluster, topic, connections):
    """Broker 2 follows broker 1, which has no other connections."""
    with cluster[1].connect() as client:
        for partition in range(PARTITIONS):
            assert client.produce(topic, [b"record"], partition).error_code == Error.NONE
    wait_until(
        lambda: (
            cluster[1].metrics().value("klamm_connections", listener="PLAINTEXT") == connections
        ),
        f"{connections} connections to the leader",
    )


def test_a_follower_has_a_fetcher_for_each_network_thread_unless_limited(new_cluster, topic):
    cluster = new_cluster(2, {"num.network.threads": 4, "queued.max.request.bytes": 1 << 27})
    cluster.create_topic(topic, assignment=[[1, 2]] * PARTITIONS)
    assert_replicates_over(cluster, topic, 4)
    for key, value, fetchers in [
        ("num.replica.fetchers", 1, 1),
        ("num.replica.fetchers", 6, 6),
        ("max.connections.per.ip", 24, 3),
    ]:
        set_config(cluster, key, value)
        assert_replicates_over(cluster, topic, fetchers)
        set_config(cluster, key, None)

    cluster.add(3).start()
    assert_replicates_over(cluster, topic, 2)
    for partition in range(PARTITIONS):
        assert stored_values(cluster[2], topic, partition) == [b"record"] * 5


def test_the_fetchers_responses_fit_in_the_request_memory(new_cluster, topic):
    cluster = new_cluster(2, {"num.network.threads": 4, "queued.max.request.bytes": 25_000_000})
    cluster.create_topic(topic, assignment=[[1, 2]] * PARTITIONS)
    assert_replicates_over(cluster, topic, 2)
