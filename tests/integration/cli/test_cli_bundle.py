"""`klamm debug bundle`, with every kind of secret planted."""

import base64
import json
import tarfile

import pytest

from support import delegation_tokens
from support.cli import FAILED, Cli
from support.logins import Login, jaas
from support.pki import new_authority
from support.util import wait_until

KINDS = (
    "key_store plain scram initial token_key http dynamic unknown url query aws environment "
    "provider client record_key record_value record_header offset_metadata joined logged"
)
SECRETS = {kind: f"{kind[::-1]}-Zq7-planted" for kind in KINDS.split()}


class Site:
    def __init__(self, lab, directory):
        self.directory = directory
        identity = new_authority(directory).issue()
        key_pem = identity.key_pem()
        self.key_pem = key_pem.decode() if isinstance(key_pem, bytes) else key_pem
        provided = directory / "provided.properties"
        provided.write_text(f"value={SECRETS['provider']}\n")
        config = delegation_tokens.CONFIG | {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": identity.pkcs12(SECRETS["key_store"]),
            "ssl.keystore.password": SECRETS["key_store"],
            "listener.name.secure.plain.sasl.jaas.config": jaas(
                "PLAIN", user_ann=delegation_tokens.PASSWORD, user_bob=SECRETS["plain"]
            ),
            "klamm.scram.initial.credentials": (
                f"SCRAM-SHA-256=[name=first,password={SECRETS['initial']}]"
            ),
            "delegation.token.secret.key": SECRETS["token_key"],
            "klamm.http.token": SECRETS["http"],
            "super.users": "User:ANONYMOUS;User:operator",
            "config.providers": "file",
            "config.providers.file.class": (
                "org.apache.kafka.common.config.provider.FileConfigProvider"
            ),
            "ssl.truststore.password": f"${{file:{provided}:value}}",
            "some.plugin.setting": SECRETS["unknown"],
            "sasl.oauthbearer.token.endpoint.url": (
                f"https://id:{SECRETS['url']}@127.0.0.1:1/token?key={SECRETS['query']}"
            ),
        }
        self.env = {
            "KAFKA_SSL_KEY_PASSWORD": SECRETS["key_store"],
            "AWS_SECRET_ACCESS_KEY": SECRETS["environment"],
        }
        self.node = lab.broker(config, listeners=delegation_tokens.LISTENERS, env=self.env)
        self.plant()

    def plant(self):
        admin = Cli(self.node.bootstrap)
        admin("user", "set", "operator", stdin=SECRETS["client"] + "\n")
        admin("user", "set", "app", stdin=SECRETS["scram"] + "\n")
        dynamic = f"listener.name.secure.ssl.key.password={SECRETS['dynamic']}"
        admin("config", "set", "--broker", 1, dynamic)
        admin("topic", "create", "orders")
        record = ("--key", SECRETS["record_key"], "--header", f"h={SECRETS['record_header']}")
        admin("topic", "produce", "orders", *record, stdin=SECRETS["record_value"])
        with self.node.connect() as client:
            client.wait_for_group_coordinator("billing")
            client.commit_offset("billing", "orders", 0, metadata=SECRETS["offset_metadata"])
        with delegation_tokens.connect_as(self.node, "ann") as ann:
            self.token = delegation_tokens.create(ann)

        address = f"127.0.0.1:{self.node.ports['SECURE']}"
        login = Login(address, None, None, "SCRAM-SHA-512", "operator", SECRETS["client"])
        path = self.directory / "client.properties"
        path.write_text("".join(f"{k}={v}\n" for k, v in login.java_config(None).items()))
        self.cli = Cli(address, "--command-config", path)
        wait_until(lambda: self.cli("topic", "list", status=None).returncode == 0)

        # What a start-up script that traces its commands would leave in the log.
        self.script_log = self.directory / "script.log"
        known = ("key_store", "plain", "initial", "token_key", "http", "environment", "client")
        self.script_log.write_text(
            "".join(f"+ echo {SECRETS[kind]}\n" for kind in known)
            + f"+ export DB_PASSWORD={SECRETS['logged']}\n{self.key_pem}+ exec klamm\n"
        )

    def bundle(self, name, settings_path):
        """Returns the bundle's files, once it has checked that they hold no secret."""
        path = self.directory / name
        logs = ("--log", self.node.log_path, "--log", self.script_log)
        override = f"rsm.config.storage.aws.secret.access.key={SECRETS['aws']}"
        words = ("debug", "bundle", settings_path, *logs, "--override", override, "-o", path)
        self.cli(*words, env=self.env)
        assert path.stat().st_mode & 0o777 == 0o600
        with tarfile.open(path) as archive:
            files = {
                member.name.removeprefix("klamm-bundle/"): archive.extractfile(member).read()
                for member in archive
            }
        secrets = [text.encode() for text in SECRETS.values()] + [self.token.hmac]
        secrets += [line.encode() for line in self.key_pem.splitlines()[1:-1] if len(line) > 20]
        for file, contents in files.items():
            assert b"Sanitizer" not in contents
            for secret in secrets:
                for form in (secret, secret.hex().encode(), base64.b64encode(secret).rstrip(b"=")):
                    assert form not in contents, f"{file} holds {secret}"
        return {file: contents.decode() for file, contents in files.items()}


@pytest.fixture(scope="module")
def site(module_lab, tmp_path_factory):
    return Site(module_lab, tmp_path_factory.mktemp("bundle"))


def test_a_running_node(site):
    files = site.bundle("running.tar.gz", site.node.config_path)

    documents = {name: json.loads(text) for name, text in files.items() if name.endswith(".json")}
    assert "orders" in [row["topic"] for row in documents["cluster/partitions.json"]["partitions"]]
    assert "billing" in files["cluster/lag.json"]
    assert "log.retention.hours" in files["cluster/settings-of-broker-1.json"]
    assert "cluster/status.json: exit status 0" in files["index.txt"]
    assert 'klamm_topic_records_in_total{topic="orders"}' in files["node/metrics.txt"]
    assert "node/connections.json" in documents
    assert "is ready" in files["node/log-1.txt"]
    assert files["node/log-2.txt"].endswith("+ exec klamm\n")
    assert "ssl.keystore.password=(hidden)\n" in files["node/server.properties"]
    assert "ssl.keystore.type=PKCS12\n" in files["node/server.properties"]


def test_a_segment_is_not_taken_for_a_log_and_no_file_is_overwritten(site):
    (segment,) = site.node.data_dir.glob("orders-0/*.log")
    path = site.directory / "segment.tar.gz"
    words = ("debug", "bundle", site.node.config_path, "--log", segment, "-o", path)
    assert "it is not text" in site.cli.error(FAILED, *words)
    with tarfile.open(path) as archive:
        assert not [name for name in archive.getnames() if "node/log-" in name]
    assert "exists" in site.cli.error(FAILED, *words)


def test_a_stopped_node_with_a_broken_file(site):
    site.node.stop()
    try:
        broken = site.directory / "broken.properties"
        broken.write_text(
            site.node.config_path.read_text()
            + f"ssl.keystore.key={site.key_pem}"
            + f"ssl.protocol=TLSv1.3\\\nssl.key.password={SECRETS['joined']}\n"
        )
        files = site.bundle("stopped.tar.gz", broken)
    finally:
        site.node.start()

    assert not [name for name in files if name.startswith("cluster/")]
    assert "No broker answered" in files["index.txt"]
    assert "is not a setting, and is hidden" in files["node/server.properties"]
    assert "ssl." in files["node/check.txt"]
    assert "orders-0/00000000000000000000.log" in files["node/files.txt"]
    assert "cluster.id=" in files["node/checkpoints.txt"]
    types = {json.loads(line).get("type") for line in files["node/metadata-log.jsonl"].splitlines()}
    assert {"TopicRecord", "UserScramCredentialRecord", "DelegationTokenRecord"} <= types


def test_https_pages_are_fetched_with_the_nodes_trust_store(new_broker, tmp_path):
    identity = new_authority(tmp_path).issue()
    node = new_broker(identity.broker_config() | {"klamm.http.tls": True})

    def index_of(name, trusted):
        # Only a loopback address is exempt from the check of the certificate, and a name is not.
        settings = ("--override", f"klamm.http.listener=localhost:{node.http_port}")
        settings += ("--override", f"ssl.truststore.location={trusted}")
        Cli(node.bootstrap)("debug", "bundle", node.config_path, *settings, "-o", tmp_path / name)
        with tarfile.open(tmp_path / name) as archive:
            return archive.extractfile("klamm-bundle/index.txt").read().decode()

    assert "node/metrics.txt: HTTP status 200" in index_of("own.tar.gz", identity.ca_path)
    (tmp_path / "other").mkdir()
    other = new_authority(tmp_path / "other").issue()
    assert "node/metrics.txt: https://localhost" in index_of("other.tar.gz", other.ca_path)
