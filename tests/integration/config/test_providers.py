"""Kafka's file, directory and environment config providers, in files and in dynamic settings."""

import os

import pytest

from support import configs
from support.cli import klamm
from support.errors import Error
from support.logins import Login, RefusedError, jaas, through_librdkafka
from support.pki import new_authority
from support.startup import assert_accepted, assert_refused
from support.util import wait_until

PACKAGE = "org.apache.kafka.common.config.provider"
CLASSES = {"file": "File", "dir": "Directory", "env": "EnvVar"}
LISTENERS = {"INSIDE": "PLAINTEXT", "CLEAR": "SASL_PLAINTEXT"}
JAAS_KEY = "listener.name.clear.plain.sasl.jaas.config"
BROKER = configs.Resource.BROKER


def providers(allowed=None, names=tuple(CLASSES)):
    """allowed is the directory that the file and directory providers may read."""
    config = {"config.providers": ",".join(names)}
    for name in names:
        config[f"config.providers.{name}.class"] = f"{PACKAGE}.{CLASSES[name]}ConfigProvider"
        if allowed and name == "env":
            config["config.providers.env.param.allowlist.pattern"] = "POD_.*"
        elif allowed:
            config[f"config.providers.{name}.param.allowed.paths"] = allowed
    return config


@pytest.fixture
def secrets(tmp_path):
    """Laid out as Kubernetes mounts a Secret, beside a directory that is not allowed."""
    mount = tmp_path / "secrets"
    (mount / "..data").mkdir(parents=True)
    (mount / "..data" / "ann").write_text("s3cret\n")
    (mount / "ann").symlink_to("..data/ann")
    (mount / "node.properties").write_text("zone=east\na\\:b=7\nword=s3cret\n")
    (tmp_path / "secrets-other").mkdir()
    (tmp_path / "secrets-other" / "ann").write_text("s3cret")
    (mount / "link").symlink_to("../secrets-other/ann")
    os.mkfifo(mount / "pipe")
    return mount


def logs_in(node, password):
    address = f"{node.host}:{node.ports['CLEAR']}"
    try:
        through_librdkafka(Login(address, mechanism="PLAIN", user="ann", secret=password))
    except RefusedError:
        return False
    return True


def test_each_provider_fills_in_a_value(new_any_broker, secrets):
    file = secrets / "node.properties"
    config = providers(secrets) | {
        "broker.rack": f"${{file:{file}:zone}}-${{env:POD_ROW}}",
        "num.partitions": f"${{file:{file}:a:b}}",
        "sasl.enabled.mechanisms": "PLAIN",
        JAAS_KEY: jaas("PLAIN", user_ann=f"${{dir:{secrets}:odd}}"),
    }
    (secrets / "odd").write_text("${env:POD_ROW}")
    node = new_any_broker(config, listeners=LISTENERS, env={"POD_ROW": "3"})
    client = node.connect()
    assert client.metadata().brokers[0].rack == "east-3"
    assert configs.entries(client, BROKER, 1)["num.partitions"].value == "7"
    # Kafka resolves a provider's value again, which changes a password that looks like a reference.
    assert logs_in(node, "3" if node.is_kafka else "${env:POD_ROW}")


def test_a_file_in_the_shape_that_strimzi_generates(new_broker, secrets):
    root = new_authority(secrets)
    identity = root.issue()
    (secrets / "tls.key").write_text(identity.key_pem())
    (secrets / "tls.crt").write_text(identity.chain_pem())
    (secrets / "rack.id").write_text("zone-a")
    config = providers(secrets) | {
        "config.providers": "env,cluster,file,dir",
        "config.providers.cluster.class": "com.example.SecretConfigProvider",
        "broker.rack": f"${{dir:{secrets}:rack.id}}",
        "sasl.enabled.mechanisms": "",
        "ssl.endpoint.identification.algorithm": "HTTPS",
        "ssl.secure.random.implementation": "SHA1PRNG",
        "plugin.ssl.keystore.key": "${cluster:space/name:tls.key}",
        "listener.name.scram-9094.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.scram-9094.scram-sha-512.sasl.jaas.config": jaas("SCRAM"),
    }
    stores = {
        "keystore.type": "PEM",
        "keystore.key": f"${{dir:{secrets}:tls.key}}",
        "keystore.certificate.chain": f"${{dir:{secrets}:tls.crt}}",
        "truststore.type": "PKCS12",
        "truststore.location": root.pkcs12("s3cret"),
        "truststore.password": "${env:POD_STORE_PASSWORD}",
        "client.auth": "required",
    }
    config |= {f"listener.name.replication-9091.ssl.{key}": value for key, value in stores.items()}
    listeners = {"REPLICATION-9091": "SSL", "SCRAM-9094": "SASL_PLAINTEXT"}
    env = {"POD_STORE_PASSWORD": "s3cret"}
    node = assert_accepted(new_broker(config, listeners=listeners, env=env, start=False))
    client = node.connect(tls=root.client_context(root.issue("CN=ann")))
    assert client.metadata().brokers[0].rack == "zone-a"
    assert "config provider cluster is the Java class" in node.log


def test_every_reference_that_fails_is_named(new_broker, secrets):
    causes = {
        "broker.rack": ("${env:HOME}", "does not match allowlist.pattern"),
        "super.users": ("User:${env:POD_UNSET}", "${env:POD_UNSET}: the variable is not set"),
        "num.partitions": (
            f"${{dir:{secrets}:ann}}",
            "num.partitions: the config provider's value",
        ),
        "num.io.threads": (f"${{file:{secrets}/node.properties:none}}", "has no key none"),
        "log.retention.ms": (f"${{dir:{secrets}-other:ann}}", "-other/ann is missing, or is not"),
        "log.roll.ms": (f"${{dir:{secrets}/..:secrets-other/ann}}", "takes ${dir:DIRECTORY:FILE}"),
        "log.segment.bytes": (f"${{dir:{secrets}:link}}", "link is missing, or is not within"),
        "log.retention.bytes": (f"${{file:{secrets}/../secrets-other/ann:k}}", "/../secrets-other"),
        "message.max.bytes": (f"${{dir:{secrets}:pipe}}", "pipe is not a regular file"),
        "ssl.key.password": (
            "${vault:secret/kafka:key}",
            "cannot run the Java class com.example.V",
        ),
    }
    config = providers(secrets) | {key: value for key, (value, _) in causes.items()}
    config["config.providers"] += ",vault"
    config["config.providers.vault.class"] = "com.example.Vault"
    assert_refused(new_broker(config, start=False), *(cause for _, cause in causes.values()))


def test_an_allow_list_that_would_not_work_stops_the_start(new_broker):
    config = providers() | {
        "config.providers.file.param.allowed.path": "/run",
        "config.providers.dir.param.allowed.paths": "relative",
        "config.providers.env.param.allowlist.pattern": "[",
    }
    assert_refused(
        new_broker(config, start=False),
        "takes only config.providers.file.param.allowed.paths",
        "relative must be an absolute path",
        "allowlist.pattern: a character class",
    )


def test_variables_may_declare_a_provider(new_broker):
    env = {
        "KAFKA_CONFIG_PROVIDERS": "secrets",
        "KAFKA_CONFIG_PROVIDERS_SECRETS_CLASS": f"{PACKAGE}.EnvVarConfigProvider",
        "KAFKA_BROKER_RACK": "${secrets:ZONE}",
        "ZONE": "west",
    }
    node = assert_accepted(new_broker(env=env, start=False))
    assert node.connect().metadata().brokers[0].rack == "west"
    assert "WARN  config" not in node.log


@pytest.fixture
def plain_node(new_broker, secrets):
    config = {"sasl.enabled.mechanisms": "PLAIN", JAAS_KEY: jaas("PLAIN", user_ann="from-file")}
    config["ssl.key.password"] = "${env:POD_KEY}"
    return new_broker(providers(secrets) | config, listeners=LISTENERS, env={"POD_KEY": "123456"})


@pytest.mark.parametrize("own", [{}, providers(names=["dir"])], ids=["file's", "own"])
def test_a_dynamic_value_is_resolved_now_and_after_a_restart(plain_node, secrets, own):
    change = own | {JAAS_KEY: jaas("PLAIN", user_ann=f"${{dir:{secrets}:ann}}")}
    configs.alter(plain_node.connect(), BROKER, 1, change)
    wait_until(lambda: logs_in(plain_node, "s3cret"))

    (secrets / "ann").write_text("rotated")
    configs.alter(plain_node.connect(), BROKER, 1, change)
    wait_until(lambda: logs_in(plain_node, "rotated"))
    plain_node.stop()
    assert logs_in(assert_accepted(plain_node), "rotated")
    assert not any(b"rotated" in log.read_bytes() for log in plain_node.data_dir.rglob("*.log"))

    plain_node.stop()
    (secrets / "ann").unlink()
    assert_refused(plain_node, ":ann}: ", "is missing", "klamm.skipped.dynamic.keys")


def test_a_value_that_can_no_longer_be_read_stays_in_force(new_cluster, secrets):
    config = {"sasl.enabled.mechanisms": "PLAIN", JAAS_KEY: jaas("PLAIN", user_ann="from-file")}
    cluster = new_cluster(2, providers(secrets) | config, listeners=LISTENERS)
    node = cluster[2]
    configs.alter(cluster[1].connect(), BROKER, 1, {JAAS_KEY: jaas("PLAIN", user_ann="s3cret")})
    change = {JAAS_KEY: jaas("PLAIN", user_ann=f"${{dir:{secrets}:ann}}")}
    configs.alter(node.connect(), BROKER, 2, change)
    wait_until(lambda: logs_in(node, "s3cret"))

    (secrets / "ann").unlink()
    configs.alter(cluster[1].connect(), BROKER, "", {"log.roll.ms": 5000})
    wait_until(lambda: configs.entries(node.connect(), BROKER, 2)["log.roll.ms"].value == "5000")
    assert "keeps its earlier value" in node.log
    assert logs_in(node, "s3cret")


def assert_change_refused(node, change, cause):
    result = configs.try_alter(node.connect(), BROKER, 1, change)
    assert result.error_code == Error.INVALID_REQUEST, change
    assert cause in result.error_message
    assert "s3cret" not in result.error_message


def test_a_client_cannot_read_past_the_files_allow_lists(plain_node, secrets):
    outside = f"${{dir:{secrets}-other:ann}}"
    attempts = [
        ({JAAS_KEY: "${env:HOME}"}, "does not match allowlist.pattern"),
        ({JAAS_KEY: outside}, "not within allowed.paths"),
        (providers() | {JAAS_KEY: "${env:HOME}"}, "only what the node's file allows"),
        (providers() | {JAAS_KEY: outside}, "only what the node's file allows"),
    ]
    for change, cause in attempts:
        assert_change_refused(plain_node, change, cause)
    assert logs_in(plain_node, "from-file")


def test_a_client_cannot_put_a_secret_where_the_node_would_show_it(plain_node, secrets):
    secret = f"${{dir:{secrets}:ann}}"
    (secrets / "backslash").write_text("x\\")
    backslash = f"${{dir:{secrets}:backslash}}"
    prefix = "listener.name.clear."
    for key in ["sasl.kerberos.service.name", prefix + "ssl.keystore.location"]:
        assert_change_refused(plain_node, {key: secret}, "clients can read this setting")
    assert_change_refused(plain_node, {"log.retention.ms": "${env:POD_KEY}"}, "clients can read")

    pem = f"-----BEGIN CERTIFICATE-----\nMIIB{secret}\n-----END CERTIFICATE-----"
    change = {prefix + "ssl.keystore.certificate.chain": pem}
    assert_change_refused(plain_node, change, "must be the whole value")

    for options in [
        f'principal="{secret}"',
        f'principal="a" keyTab="{secret}"',
        f"""principal='a password="{secret}"'""",
        f'principal="a password={secret}"',
        f'principal=/* password="*/{secret}',
        f"""password="{backslash}" password=" principal='" password="{secret}" x="'""",
    ]:
        change = {
            prefix + "sasl.enabled.mechanisms": "PLAIN,GSSAPI",
            prefix + "gssapi.sasl.jaas.config": (
                f"com.sun.security.auth.module.Krb5LoginModule required {options};"
            ),
        }
        assert_change_refused(plain_node, change, "or start the value of a password")

    entries = configs.entries(plain_node.connect(), BROKER, 1)
    assert not any("s3cret" in (entry.value or "") for entry in entries.values())
    assert "s3cret" not in plain_node.log


def test_a_dynamic_reference_may_be_any_password_or_a_whole_login_module(plain_node, secrets):
    secret = f"${{dir:{secrets}:ann}}"
    module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    options = f"""username="a/b" password='{secret}'\n"user_b@c" = "{secret}" user_ann={secret}"""
    configs.alter(plain_node.connect(), BROKER, 1, {JAAS_KEY: f"{module} {options};"})
    wait_until(lambda: logs_in(plain_node, "s3cret"))

    (secrets / "module").write_text(jaas("PLAIN", user_ann="whole"))
    configs.alter(plain_node.connect(), BROKER, 1, {JAAS_KEY: f"${{dir:{secrets}:module}}"})
    wait_until(lambda: logs_in(plain_node, "whole"))


def test_a_commands_client_file_has_providers(plain_node, tmp_path):
    config = providers() | {
        "bootstrap.servers": f"{plain_node.host}:{plain_node.ports['CLEAR']}",
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": jaas("PLAIN", username="ann", password="${env:PASSWORD}"),
    }
    path = tmp_path / "client.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in config.items()))
    klamm("topic", "list", "--command-config", path, env={"PASSWORD": "from-file"})
