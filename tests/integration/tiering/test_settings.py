"""The settings of tiered topics: what is refused, and turning tiering off (KIP-950)."""

import pytest

from support.client import EARLIEST, text_of
from support.configs import Resource, alter, entries, try_alter
from support.errors import Error
from support.pki import new_authority
from support.startup import assert_refused
from support.storage import files, fill, numbers
from support.tiering import (
    METADATA_TOPIC,
    TIERED,
    WAITING_FETCHES,
    special_offset,
    store_config,
    stored_starts,
    wait_until_remote,
    wait_until_tidy,
)
from support.util import wait_until


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def node(module_lab, store):
    return module_lab.broker(store_config(store) | WAITING_FETCHES)


def try_create(client, topic, config):
    configs = [{"name": key, "value": text_of(value)} for key, value in config.items()]
    wanted = {"name": topic, "num_partitions": 1, "replication_factor": 1, "configs": configs}
    return client.call("create_topics", 7, topics=[wanted]).topics[0]


REFUSALS = {
    "has compact cannot be tiered": {"cleanup.policy": "compact,delete"},
    "local.retention.ms: must not be above retention.ms, which is 5": {
        "retention.ms": 5,
        "local.retention.ms": 6,
    },
    "local.retention.bytes: must not be unlimited": {
        "retention.bytes": 5,
        "local.retention.bytes": -1,
    },
    "remote.copy.lag.bytes: must not be above local.retention.bytes": {"remote.copy.lag.bytes": 2},
    "local.retention.bytes: must be -2 or equal retention.bytes": {"remote.log.copy.disable": True},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_contradictory_configs_are_refused(node, topic, message):
    refused = try_create(node.connect(), topic, TIERED | REFUSALS[message])
    assert refused.error_code == Error.INVALID_CONFIG
    assert message in refused.error_message


def test_the_clusters_local_retention_may_not_exceed_its_total(node):
    refused = try_alter(node.connect(), Resource.BROKER, "", {"log.local.retention.ms": -1})
    assert "must not be unlimited or above log.retention.ms" in refused.error_message


def test_the_list_of_segments_is_protected(node, topic):
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    client.wait_for_topic(METADATA_TOPIC)
    deleted = client.call("delete_topics", 5, topic_names=[METADATA_TOPIC]).responses[0]
    assert deleted.error_code == Error.POLICY_VIOLATION
    wanted = {"name": METADATA_TOPIC, "count": 3, "assignments": None}
    grown = client.call("create_partitions", 3, topics=[wanted]).results[0]
    assert grown.error_code == Error.INVALID_PARTITIONS
    tiered = try_alter(client, Resource.TOPIC, METADATA_TOPIC, {"remote.storage.enable": True})
    assert "an internal topic cannot be tiered" in tiered.error_message
    compacted = try_alter(client, Resource.TOPIC, METADATA_TOPIC, {"cleanup.policy": "compact"})
    assert compacted.error_code == Error.INVALID_CONFIG
    assert "without keys" in compacted.error_message


def test_a_client_cannot_auto_create_that_list_with_a_retention(new_broker, tmp_path):
    client = new_broker(store_config(tmp_path / "store")).connect()
    client.call("metadata", 12, topics=[{"name": METADATA_TOPIC}], allow_auto_topic_creation=True)
    client.wait_for_topic(METADATA_TOPIC)
    assert entries(client, Resource.TOPIC, METADATA_TOPIC)["retention.ms"].value == "-1"


def test_with_copying_disabled_the_store_stays_readable(node, store, topic):
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    local_start = wait_until_remote(node, topic)
    starts = stored_starts(store, topic)
    changes = {"remote.log.copy.disable": True, "local.retention.bytes": -2}
    alter(client, Resource.TOPIC, topic, changes)
    fill(client, topic, 30, first=30)
    closed = sum(path.stat().st_size for path in files(node, topic)[:-1])
    wait_until(lambda: node.metrics().value("klamm_tiered_backlog_bytes", topic=topic) == closed)
    assert stored_starts(store, topic) == starts
    assert int(files(node, topic)[0].stem) == local_start
    assert numbers(client, topic) == list(range(60))


def test_tiering_is_turned_off_and_on_again(node, store, topic):
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    local_start = wait_until_remote(node, topic)
    for off in (False, None):
        refused = try_alter(client, Resource.TOPIC, topic, {"remote.storage.enable": off})
        assert "needs remote.log.delete.on.disable=true" in refused.error_message

    changes = {"remote.storage.enable": False, "remote.log.delete.on.disable": True}
    alter(client, Resource.TOPIC, topic, changes)
    wait_until(lambda: not stored_starts(store, topic), "the remote segments to be deleted")
    assert wait_until_tidy(store, topic, lambda _: node) == 0
    wait_until(lambda: special_offset(client, topic, EARLIEST) == local_start, "the log start")

    fill(client, topic, 30, first=30)
    alter(client, Resource.TOPIC, topic, {"remote.storage.enable": True})
    assert wait_until_remote(node, topic) > 30
    assert numbers(client, topic, offset=local_start) == list(range(local_start, 60))


def test_a_topic_of_the_same_name_starts_afresh(node, store, topic):
    client = node.connect()
    for first in (0, 100):
        client.create_topic(topic, config=TIERED)
        fill(client, topic, 30, first=first)
        wait_until_remote(node, topic)
        assert numbers(client, topic) == list(range(first, first + 30))
        client.delete_topic(topic)
    wait_until(lambda: not stored_starts(store, topic), "the remote segments to be deleted")
    assert wait_until_tidy(store, topic, lambda _: node) == 0


def test_a_broker_without_a_store_has_no_tiered_topic(new_broker, tmp_path, topic):
    node = new_broker()
    refused = try_create(node.connect(), topic, TIERED)
    assert refused.error_code == Error.INVALID_CONFIG
    assert "broker 1 has no store for tiered topics; set klamm.tiered.url" in refused.error_message

    node.restart(store_config(tmp_path / "store"))
    node.connect().create_topic(topic, config=TIERED)
    node.stop()
    del node.config["klamm.tiered.url"]
    assert_refused(node, f"the topic {topic} has remote.storage.enable=true", "klamm.tiered.url")


def test_kafkas_metadata_settings_work_or_are_named(new_broker, tmp_path):
    secret = "rlmm.config.remote.log.metadata.common.client.sasl.jaas.config"
    node = new_broker(store_config(tmp_path / "store") | {secret: "s3cret"})
    node.wait_for_log(f"no effect in Klamm: .*{secret}")
    assert "s3cret" not in node.log
    node.stop()
    node.config["remote.log.metadata.manager.class.name"] = "com.example.Manager"
    assert_refused(node, "remote.log.metadata.manager.class.name")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("rlmm.config.remote.log.metadata.topic.replicas", 3, "does not support this setting"),
        ("rlmm.config.remote.log.metadata.common.client.security.protocol", "SSL", "asks for TLS"),
        ("rlmm.config.remote.log.metadata.producer.security.protocol", "sasl_ssl", "asks for TLS"),
        ("remote.log.metadata.manager.listener.name", "tls", "asks for TLS"),
    ],
)
def test_metadata_settings_that_are_unsafe_to_ignore_are_refused(
    new_broker, tmp_path, key, value, cause
):
    config = store_config(tmp_path / "store") | new_authority(tmp_path).issue().broker_config()
    listeners = {"PLAINTEXT": "PLAINTEXT", "TLS": "SSL"}
    assert_refused(new_broker(config | {key: value}, listeners=listeners, start=False), key, cause)
