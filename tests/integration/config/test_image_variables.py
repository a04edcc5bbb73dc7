"""The variables of Apache Kafka's, Confluent's and Bitnami's images mean what they do there."""

import shutil
import ssl

import pytest

from support import configs
from support.errors import Error
from support.logins import Login, RefusedError, jaas, through_librdkafka
from support.pki import new_authority
from support.quorum import cluster_id
from support.startup import assert_accepted, assert_refused
from support.util import wait_until

CLUSTER_ID = "c2V0dGluZ3MtdGVzdC1pZA=="
TLS_LISTENERS = {"INSIDE": "PLAINTEXT", "SECURE": "SSL"}
SASL_LISTENERS = {"INSIDE": "PLAINTEXT", "CLIENT": "SASL_PLAINTEXT"}


def logs_in(node, listener, mechanism, user, secret):
    address = f"{node.host}:{node.ports[listener]}"
    try:
        through_librdkafka(Login(address, mechanism=mechanism, user=user, secret=secret))
    except RefusedError:
        return False
    return True


def assert_requires_certificate(node, root):
    assert node.connect("SECURE", tls=root.client_context(root.issue("CN=ann"))).api_versions()
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        node.connect("SECURE", tls=root.client_context()).socket.recv(1)


def test_values_have_the_escapes_of_a_properties_file(new_broker, tmp_path):
    root = new_authority(tmp_path)
    identity = root.issue()
    env = {
        "KAFKA_SSL_KEYSTORE_TYPE": "PEM",
        "KAFKA_SSL_KEYSTORE_KEY": identity.key_pem().replace("\n", "\\n"),
        "KAFKA_SSL_KEYSTORE_CERTIFICATE_CHAIN": identity.chain_pem(),
        "KAFKA_BROKER_RACK": "z\\u00fcrich\\\\1",
        "KAFKA_SASL_ENABLED_MECHANISMS": "PLAIN",
        "KAFKA_SASL_JAAS_CONFIG": jaas("PLAIN", user_ann="s3cret").replace(" ", " \\\n  "),
    }
    node = new_broker(listeners=TLS_LISTENERS | SASL_LISTENERS, env=env, start=False)
    assert_accepted(node)
    client = node.connect("SECURE", tls=root.client_context())
    assert client.metadata().brokers[0].rack == "zürich\\1"
    assert logs_in(node, "CLIENT", "PLAIN", "ann", "s3cret")


def test_a_broken_escape_names_its_variable(new_broker):
    node = new_broker(env={"KAFKA_BROKER_RACK": "C:\\users"}, start=False)
    assert_refused(node, "KAFKA_BROKER_RACK: \\u must be followed by")


@pytest.mark.parametrize(
    "saved",
    [b"s3cret", b"s3cret\n", b"\xef\xbb\xbfs3cret\r\n", "s3cret\r\n".encode("utf-16")],
    ids=["bare", "newline", "notepad", "powershell"],
)
def test_stores_and_their_passwords_come_from_the_secrets_directory(new_broker, tmp_path, saved):
    root = new_authority(tmp_path)
    (tmp_path / "password").write_bytes(saved)
    env = {
        "KLAMM_SECRETS_DIR": str(tmp_path),
        "KAFKA_SSL_KEYSTORE_FILENAME": root.issue().pkcs12("s3cret").name,
        "KAFKA_SSL_TRUSTSTORE_FILENAME": root.pkcs12("s3cret").name,
        "KAFKA_SSL_CLIENT_AUTH": "required",
    } | {f"KAFKA_SSL_{part}_CREDENTIALS": "password" for part in ("KEY", "KEYSTORE", "TRUSTSTORE")}
    node = assert_accepted(new_broker(listeners=TLS_LISTENERS, env=env, start=False))
    assert_requires_certificate(node, root)
    assert "WARN  config" not in node.log


def test_secrets_may_be_given_for_one_listener(new_broker, tmp_path):
    root = new_authority(tmp_path)
    (tmp_path / "password").write_text("s3cret")
    env = {
        "KLAMM_SECRETS_DIR": str(tmp_path),
        "KAFKA_LISTENER_NAME_SECURE_SSL_KEYSTORE_FILENAME": root.issue().pkcs12("s3cret").name,
        "KAFKA_LISTENER_NAME_SECURE_SSL_KEYSTORE_CREDENTIALS": "password",
    }
    node = assert_accepted(new_broker(listeners=TLS_LISTENERS, env=env, start=False))
    assert node.connect("SECURE", tls=root.client_context()).api_versions()
    assert "WARN  config" not in node.log


def test_missing_secrets_stop_only_a_node_that_uses_tls(new_broker):
    env = {"KAFKA_SSL_KEYSTORE_FILENAME": "absent.jks", "KAFKA_SSL_KEY_CREDENTIALS": "s3cret"}
    assert_refused(
        new_broker(listeners=TLS_LISTENERS, env=env, start=False),
        "ssl.keystore.location=/etc/kafka/secrets/absent.jks",
        "KAFKA_SSL_KEY_CREDENTIALS: must name a file in /etc/kafka/secrets",
    )
    assert_accepted(new_broker(env=env, start=False))


def test_the_files_listeners_beat_those_derived_from_the_advertised_ones(new_broker):
    node = new_broker(start=False)
    node.env["KAFKA_ADVERTISED_LISTENERS"] = "PLAINTEXT://public.test:19092"
    client = node.start().connect()
    assert [(b.host, b.port) for b in client.metadata().brokers] == [("public.test", 19092)]
    listeners = configs.entries(client, configs.Resource.BROKER, 1)["listeners"]
    assert listeners.value == node.settings()["listeners"]


@pytest.mark.parametrize("name", ["CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID"])
def test_a_new_cluster_takes_the_given_id_and_keeps_it(new_broker, name):
    node = assert_accepted(new_broker(env={name: CLUSTER_ID}, start=False))
    assert node.connect().metadata().cluster_id == CLUSTER_ID
    node.env[name] = "another"
    assert node.restart().connect().metadata().cluster_id == CLUSTER_ID
    assert f"keeps its id {CLUSTER_ID}" in node.log


def test_three_voters_take_the_given_id(new_cluster):
    cluster = new_cluster(3, voters=3, env={"CLUSTER_ID": CLUSTER_ID})
    assert {cluster_id(node) for node in cluster.brokers} == {CLUSTER_ID}


@pytest.mark.parametrize("is_broker_running", [False, True])
def test_a_controller_without_its_disk_costs_no_records(new_cluster, topic, is_broker_running):
    """With a fixed id, the empty controller looks like the broker's own cluster."""
    cluster = new_cluster(1, controllers=1, env={"CLUSTER_ID": CLUSTER_ID})
    broker, controller = cluster[1], cluster[101]
    cluster.create_topic(topic)
    assert broker.connect().produce(topic, [b"kept"]).error_code == Error.NONE
    if not is_broker_running:
        broker.stop()
    controller.stop()
    disk = controller.data_dir.rename(controller.directory / "disk")

    controller.start()
    if not is_broker_running:
        broker.start(wait=False)
    wait_until(lambda: not broker.process or broker.process.poll() is not None)
    assert broker.wait_exit() == 1
    assert (broker.data_dir / f"{topic}-0").is_dir()

    controller.stop()
    shutil.rmtree(controller.data_dir)
    disk.rename(controller.data_dir)
    cluster.start()
    wait_until(lambda: cluster.partition(topic).leader_id == 1)
    assert [record.value for record in broker.connect().read_all(topic)] == [b"kept"]


def test_bitnamis_user_lists_log_in_with_plain_and_scram(new_broker, tmp_path):
    odd = 'a"b\\c{d}e'
    (tmp_path / "passwords").write_text(f"s3cret;{odd}\r\n")
    env = {
        "KAFKA_CLIENT_USERS": "ann, bob",
        "KAFKA_CLIENT_PASSWORDS_FILE": str(tmp_path / "passwords"),
        "KAFKA_CLIENT_LISTENER_NAME": "CLIENT",
    }
    node = assert_accepted(new_broker(listeners=SASL_LISTENERS, env=env, start=False))
    for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        assert logs_in(node, "CLIENT", mechanism, "ann", "s3cret")
        assert logs_in(node, "CLIENT", mechanism, "bob", odd)
    assert not logs_in(node, "CLIENT", "PLAIN", "bob", "s3cret")
    assert not logs_in(node, "CLIENT", "PLAIN", "user", "bitnami")
    assert "WARN  config" not in node.log


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_bitnamis_node_users_connect_a_cluster(new_cluster, mechanism):
    env = {
        "KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP": "OPEN:PLAINTEXT,INTERNAL:SASL_PLAINTEXT,"
        "CONTROLLER:SASL_PLAINTEXT",
        "KAFKA_CFG_INTER_BROKER_LISTENER_NAME": "INTERNAL",
        "KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL": mechanism,
        "KAFKA_CFG_SASL_MECHANISM_CONTROLLER_PROTOCOL": mechanism,
        "KAFKA_INTER_BROKER_USER": "broker",
        "KAFKA_INTER_BROKER_PASSWORD": "one",
        "KAFKA_CONTROLLER_PASSWORD": "two",
        "KAFKA_CLIENT_USERS": "ann",
        "KAFKA_CLIENT_PASSWORDS": "s3cret",
    }
    listeners = {"OPEN": "PLAINTEXT", "INTERNAL": "SASL_PLAINTEXT"}
    cluster = new_cluster(2, listeners=listeners, env=env)
    cluster.create_topic("copied", assignment=[[1, 2]])
    assert cluster[1].connect().produce("copied", [b"one"], acks=-1).error_code == Error.NONE
    assert len(cluster.partition("copied").isr_nodes) == 2
    assert logs_in(cluster[2], "INTERNAL", "SCRAM-SHA-256", "ann", "s3cret")


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"KAFKA_CLIENT_USERS": "ann,bob", "KAFKA_CLIENT_PASSWORDS": "s3cret"}, "has 1 for 2"),
        ({"KAFKA_CLIENT_USERS": "ann"}, "has 0 for 1"),
        ({"KAFKA_INTER_BROKER_USER": "node"}, "needs KAFKA_INTER_BROKER_PASSWORD"),
        ({"KAFKA_CLIENT_PASSWORDS": "$(FROM_POD)"}, "unresolved placeholder $(FROM_POD)"),
        ({"KAFKA_CONTROLLER_PASSWORD_FILE": "/absent"}, "KAFKA_CONTROLLER_PASSWORD_FILE: "),
    ],
)
def test_a_user_without_a_password_stops_the_start(new_broker, env, cause):
    assert_refused(new_broker(listeners=SASL_LISTENERS, env=env, start=False), cause)


def test_the_oauth_variables_of_bitnamis_chart_do_not_stop_the_start(new_broker):
    env = {}
    for peer in ["INTER_BROKER", "CONTROLLER"]:
        env[f"KAFKA_{peer}_CLIENT_ID"] = "node"
        env[f"KAFKA_{peer}_CLIENT_SECRET_FILE"] = "/opt/bitnami/kafka/config/secrets/secret"
    assert "WARN  config" not in assert_accepted(new_broker(env=env, start=False)).log


@pytest.mark.parametrize("kind", ["JKS", "PEM"])
def test_bitnamis_stores_come_from_its_mounted_directory(new_broker, tmp_path, kind):
    root = new_authority(tmp_path)
    identity, certs = root.issue(), tmp_path / "certs"
    certs.mkdir()
    if kind == "PEM":
        (certs / "kafka.keystore.key").write_text(identity.key_pem("s3cret"))
        (certs / "kafka.keystore.pem").write_text(identity.chain_pem())
        (certs / "kafka.truststore.pem").write_text(root.chain_pem())
    else:
        identity.pkcs12("s3cret").rename(certs / "kafka.keystore.jks")
        root.pkcs12("s3cret").rename(certs / "kafka.truststore.jks")
    env = {
        "KAFKA_MOUNTED_CONF_DIR": str(tmp_path),
        "KAFKA_TLS_TYPE": kind,
        "KAFKA_CERTIFICATE_PASSWORD": "s3cret",
        "KAFKA_TLS_CLIENT_AUTH": "none",
        "KAFKA_TLS_SECURE_CLIENT_AUTH": "required",
    }
    node = assert_accepted(new_broker(listeners=TLS_LISTENERS, env=env, start=False))
    assert_requires_certificate(node, root)
