"""`klamm check` and a start find the same problems, and list all of them at once."""

import pytest

from support.cli import UNHEALTHY, klamm
from support.logins import jaas
from support.pki import new_authority
from support.startup import assert_accepted, assert_refused

SECURITY = "org.apache.kafka.common.security"


def test_every_blocker_is_listed_before_anything_is_written(new_broker, tmp_path):
    config = new_authority(tmp_path).issue().broker_config() | {
        "num.partitions": "many",
        "log.cleanup.policy": "purge",
        "create.topic.policy.class.name": "com.example.Policy",
        "group.min.session.timeout.ms": 2_000_000,
        "max.connections.per.ip": 0,
        "klamm.scram.initial.credentials": "ann",
        "listener.name.one.ssl.keystore.location": tmp_path / "absent.pem",
        "listener.name.one.ssl.principal.mapping.rules": "RULE:(/x/",
        "listener.name.two.ssl.truststore.location": tmp_path / "lost.pem",
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.two.plain.sasl.jaas.config": 'com.example.Ldap required key="s3cret";',
    }
    env = {"KAFKA_AUTHORIZER": "yes", "KAFKA_OPTS": "-Djava.security.properties=/etc/strict"}
    node = new_broker(config, listeners={"ONE": "SSL", "TWO": "SASL_SSL"}, env=env, start=False)
    causes = [
        "num.partitions: must be",
        "log.cleanup.policy: must be",
        "create.topic.policy.class.name: Klamm does not support",
        "group.min.session.timeout.ms: must not be above",
        "max.connections.per.ip: 0 would refuse",
        "klamm.scram.initial.credentials: entry 1",
        "listener ONE: ssl.keystore.location",
        "listener ONE: ssl.principal.mapping.rules",
        "listener TWO: ssl.truststore.location",
        "listener TWO: SASL PLAIN: JAAS names a custom login module",
        "listener TWO: SASL OAUTHBEARER: sasl.oauthbearer.jwks.endpoint.url",
        "KAFKA_AUTHORIZER: there is no setting",
        "cannot honour -Djava.security.properties",
    ]
    assert_refused(node, *causes)
    report = klamm("check", node.config_path, env=env, status=UNHEALTHY).stdout
    assert report.count("blocker ") == len(causes)
    assert not node.data_dir.exists()


def test_a_directory_that_cannot_be_created_is_a_blocker(new_broker, tmp_path):
    (tmp_path / "file").touch()
    node = new_broker({"log.dirs": tmp_path / "file" / "data"}, start=False)
    assert_refused(node, "file/data", "Not a directory")


def test_an_address_of_another_machine_is_a_blocker(new_broker):
    """Binding sends nothing. The address is reserved for documentation (RFC 5737)."""
    node = new_broker(start=False)
    node.config["listeners"] = node.settings()["listeners"].replace(node.host, "192.0.2.1", 1)
    assert_refused(node, "192.0.2.1", "Cannot assign requested address")


def test_a_node_without_a_file_is_checked_from_its_variables(tmp_path):
    env = {"KAFKA_LOG_DIRS": str(tmp_path), "KAFKA_KLAMM_HTTP_LISTENER": ""}
    env["KAFKA_LISTENERS"] = "PLAINTEXT://127.0.0.1:0"
    assert "the settings are accepted" in klamm("check", env=env).stdout
    klamm("check", env=env | {"KAFKA_NUM_PARTITIONS": "many"}, status=UNHEALTHY)


def test_keys_that_only_choose_an_implementation_are_accepted(new_broker, tmp_path):
    config = new_authority(tmp_path).issue().broker_config() | {
        "ssl.secure.random.implementation": "SHA1PRNG",
        "ssl.keymanager.algorithm": "PKIX",
        "ssl.trustmanager.algorithm": "SunX509",
        "ssl.provider": "SunJSSE",
        "ssl.engine.factory.class": f"{SECURITY}.ssl.DefaultSslEngineFactory",
        "ssl.principal.mapping.rules": r"RULE:^CN=([\\w-.]+)$/$1/",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.jaas.config": jaas("PLAIN", user_ann="s3cret"),
        "listener.name.one.plain.sasl.server.callback.handler.class": (
            f"{SECURITY}.plain.internals.PlainServerCallbackHandler"
        ),
        "listener.name.one.gssapi.sasl.kerberos.service.name": "kafka",
        "sasl.oauthbearer.jwt.validator.class": f"{SECURITY}.oauthbearer.BrokerJwtValidator",
        "sasl.oauthbearer.scope.claim.name": "scp",
        "sasl.login.connect.timeout.ms": 15000,
        "sasl.kerberos.kinit.cmd": "/usr/local/bin/kinit",
    }
    node = assert_accepted(new_broker(config, listeners={"ONE": "SASL_SSL"}, start=False))
    assert "ssl.secure.random.implementation" in node.log  # Listed as having no effect.


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ssl.trustmanager.algorithm", "Spiffe"),
        ("ssl.provider", "BCFIPS"),
        ("security.providers", "com.example.Creator"),
        ("sasl.oauthbearer.jwt.validator.class", "com.example.Validator"),
    ],
)
def test_keys_that_name_other_checks_stay_refused(new_broker, key, value):
    assert_refused(new_broker({key: value}, start=False), f"{key}: Klamm does not support")
