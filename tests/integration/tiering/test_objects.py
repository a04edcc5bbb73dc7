"""Compression and encryption of remote segments, set up as the guide says."""

import json

import pytest

from support.configs import Resource, entries
from support.errors import Error
from support.processes import run
from support.startup import assert_refused
from support.storage import fill, numbers, reconnect, value_of
from support.tiering import TIERED, stored_files, wait_until_remote
from support.util import wait_until

PAIRS = "rsm.config.encryption.key.pairs"
ENCRYPTED = {
    "rsm.config.encryption.enabled": True,
    "rsm.config.encryption.key.pair.id": "first",
    PAIRS: "first",
}


@pytest.fixture(scope="module")
def key_files(tmp_path_factory):
    """The settings that name the files of the key pairs `first` and `second`."""
    directory, settings = tmp_path_factory.mktemp("keys"), {}
    for pair in ("first", "second"):
        private, public = directory / f"{pair}.key", directory / f"{pair}.pub"
        run(["openssl", "genrsa", "-out", private, "2048"])
        run(["openssl", "rsa", "-in", private, "-pubout", "-out", public])
        settings[f"{PAIRS}.{pair}.public.key.file"] = public
        settings[f"{PAIRS}.{pair}.private.key.file"] = private
    return settings


def pairs_in_use(store, topic):
    manifests = (path for path in stored_files(store, topic) if path.suffix == ".rsm-manifest")
    return {json.loads(m.read_text())["encryption"]["dataKey"].split(":")[0] for m in manifests}


def wait_for_fetch(client, topic, error):
    def is_answered():
        fetched = client.fetch(topic)
        return fetched.error_code == error and (error != Error.NONE or fetched.records)

    wait_until(is_answered, f"a fetch of {topic} to give {error}")


def test_encrypted_segments_are_read_for_as_long_as_their_key_pair_is_kept(
    new_tiered_broker, store, key_files, topic
):
    node = new_tiered_broker(ENCRYPTED | key_files)
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    wait_until_remote(node, topic)
    assert pairs_in_use(store, topic) == {"first"}
    assert not any(value_of(0) in path.read_bytes() for path in stored_files(store, topic))
    described = entries(client, Resource.BROKER, str(node.node_id))
    assert all(described[key].value == str(path) for key, path in key_files.items())

    rotated = {PAIRS: "first,second", "rsm.config.encryption.key.pair.id": "second"}
    client = reconnect(node.restart(rotated | {"rsm.config.compression.enabled": True}), topic)
    fill(client, topic, 30, first=30)
    wait_until_remote(node, topic)
    assert pairs_in_use(store, topic) == {"first", "second"}
    wait_for_fetch(client, topic, Error.NONE)
    assert numbers(client, topic) == list(range(60))

    client = reconnect(node.restart({PAIRS: "second"}), topic)

    def is_cause_logged():
        assert not client.fetch(topic).records
        return f"encrypted for the key pair first, which is not in {PAIRS}" in node.log

    wait_until(is_cause_logged, "the missing key pair to be named")
    wait_for_fetch(client, topic, Error.KAFKA_STORAGE_ERROR)


def test_a_key_pair_can_be_given_in_the_environment(new_tiered_broker, key_files):
    names = {"KAFKA_" + key.upper().replace(".", "_"): str(v) for key, v in key_files.items()}
    node = new_tiered_broker(ENCRYPTED, env=names)
    assert "unknown key" not in node.log


def test_a_broker_that_could_not_encrypt_or_decrypt_does_not_start(new_tiered_broker, key_files):
    private = f"{PAIRS}.first.private.key.file"
    mistakes = {
        "the private key does not belong to the public key": {
            private: key_files[f"{PAIRS}.second.private.key.file"]
        },
        "/dev/null/first.key": {private: "/dev/null/first.key"},
        "the nearest is rsm.config.encryption.enabled": {"rsm.config.encryption.enable": True},
    }
    for cause, mistake in mistakes.items():
        assert_refused(new_tiered_broker(ENCRYPTED | key_files | mistake, start=False), cause)
