"""GSSAPI against a real KDC."""

import pytest

from support.errors import Error
from support.gss import Initiator
from support.kerberos import REALM, Realm
from support.logins import AUTHORIZER, RefusedError, jaas, run_java_admin
from support.wire import frame

pytestmark = pytest.mark.full

LISTENERS = {"INSIDE": "PLAINTEXT", "TICKETS": "SASL_PLAINTEXT"}


@pytest.fixture(scope="module")
def realm(tmp_path_factory):
    with Realm(tmp_path_factory.mktemp("realm")) as realm:
        yield realm


def keytab_login(keytab, principal):
    return jaas("GSSAPI", useKeyTab="true", storeKey="true", keyTab=keytab, principal=principal)


@pytest.fixture(scope="module")
def config(realm):
    return {
        "sasl.jaas.config": keytab_login(
            realm.keytab("kafka/localhost"), f"kafka/localhost@{REALM}"
        ),
        "sasl.kerberos.service.name": "kafka",
    }


def advertise_by_name(node):
    """A service principal names a host, not an address."""
    names = (f"{name}://localhost:{port}" for name, port in node.ports.items())
    node.config["advertised.listeners"] = ",".join(names)
    return node


@pytest.fixture(scope="module")
def node(module_lab, realm, config):
    rules = {
        "sasl.kerberos.principal.to.local.rules": f"RULE:[2:$1-$2@$0](.*-Batch@{REALM})s/@.*///L,"
        "RULE:[1:$1](ann)",
        "super.users": "User:ann;User:etl-batch",
    }
    node = module_lab.broker(
        config | AUTHORIZER | rules, listeners=LISTENERS, env=realm.env, start=False
    )
    return advertise_by_name(node).start()


def through_kcat(realm, node, principal):
    realm.run("kinit", "-k", "-t", realm.keytab(principal), principal)
    options = {"security.protocol": "SASL_PLAINTEXT", "sasl.kerberos.min.time.before.relogin": 0}
    arguments = [f"-X{key}={value}" for key, value in options.items()]
    address = f"localhost:{node.ports['TICKETS']}"
    return realm.run("kcat", "-P", "-b", address, "-t", "t", *arguments, stdin="one", check=False)


def test_librdkafka_logs_in_under_the_name_that_the_rules_give(realm, node):
    assert through_kcat(realm, node, "ETL/Batch").returncode == 0


def test_after_handshake_v0_the_last_token_gets_no_answer(realm, node, monkeypatch):
    realm.run("kinit", "-k", "-t", realm.keytab("etl/Batch"), "etl/Batch")
    for name, value in realm.env.items():
        monkeypatch.setenv(name, value)
    initiator = Initiator("kafka@localhost")
    client = node.connect("TICKETS")
    assert client.call("sasl_handshake", 0, mechanism="GSSAPI").error_code == Error.NONE
    client.send_bytes(frame(initiator.step()))
    client.send_bytes(frame(initiator.step(client.receive_frame())))
    client.send_bytes(frame(initiator.choose_no_layer(client.receive_frame())))
    assert client.call("describe_log_dirs", 4, topics=None).error_code == Error.NONE


def test_a_replayed_ticket_is_refused_without_a_writable_directory(
    new_broker, realm, config, monkeypatch
):
    env = realm.env | {"KRB5RCACHEDIR": "/absent", "TMPDIR": "/absent"}
    node = advertise_by_name(new_broker(config, listeners=LISTENERS, env=env, start=False)).start()
    assert through_kcat(realm, node, "ann").returncode == 0

    for name, value in realm.env.items():
        monkeypatch.setenv(name, value)
    ticket = Initiator("kafka@localhost").step()

    def present_ticket():
        client = node.connect("TICKETS")
        assert client.call("sasl_handshake", 1, mechanism="GSSAPI").error_code == Error.NONE
        return client.call("sasl_authenticate", 1, auth_bytes=ticket).error_code

    assert [present_ticket(), present_ticket()] == [Error.NONE, Error.SASL_AUTHENTICATION_FAILED]


def test_a_principal_that_no_rule_names_is_refused(realm, node):
    assert through_kcat(realm, node, "bob").returncode != 0
    node.wait_for_log(f"gives bob@{REALM} no name")


def through_java(realm, node, principal, directory):
    config = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.kerberos.service.name": "kafka",
        "sasl.jaas.config": keytab_login(realm.keytab(principal), f"{principal}@{REALM}"),
    }
    options = f"-Djava.security.krb5.conf={realm.config_path}"
    run_java_admin(f"localhost:{node.ports['TICKETS']}", config, directory, options)


def test_java_logs_in_only_with_a_known_principal(realm, node, tmp_path):
    through_java(realm, node, "ann", tmp_path)
    with pytest.raises(RefusedError):
        through_java(realm, node, "carl", tmp_path)


def test_a_keytab_without_the_principal_stops_the_start(new_broker, realm):
    login = keytab_login(realm.keytab("other/localhost"), f"kafka/localhost@{REALM}")
    node = new_broker({"sasl.jaas.config": login}, listeners=LISTENERS, env=realm.env, start=False)
    assert node.start(wait=False).wait_exit() == 1
    assert f"no Kerberos credentials for kafka/localhost@{REALM}" in node.log


def test_nodes_log_in_to_each_other_with_their_keytab(new_cluster, realm, config, topic):
    protocols = "TICKETS:SASL_PLAINTEXT,OPEN:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT"
    listeners = {"OPEN": "PLAINTEXT", "TICKETS": "SASL_PLAINTEXT"}
    shared = {"listener.security.protocol.map": protocols, "inter.broker.listener.name": "TICKETS"}
    cluster = new_cluster(2, config | shared, listeners=listeners, env=realm.env, start=False)
    for member in cluster.brokers:
        advertise_by_name(member)
        member.config["controller.quorum.voters"] = f"1@localhost:{cluster[1].ports['CONTROLLER']}"
    cluster.start().create_topic(topic, config={"min.insync.replicas": 2})
    assert cluster.leader(topic).connect().produce(topic, [b"one"]).error_code == 0


def test_the_jvms_option_names_the_kerberos_configuration(new_broker, realm, config):
    """The default rule takes only the default realm's users, which that file alone names."""
    env = realm.env | {
        "KRB5_CONFIG": "/dev/null",
        "KAFKA_OPTS": f"-Djava.security.krb5.conf={realm.config_path}",
    }
    node = new_broker(config, listeners=LISTENERS, env=env, start=False)
    assert through_kcat(realm, advertise_by_name(node).start(), "dee").returncode == 0
