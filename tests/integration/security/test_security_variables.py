"""An environment variable that asks for security is honoured, or stops the start."""

import ssl

import pytest

from support.errors import Error
from support.logins import AUTHORIZER, LOGIN_MODULES, Login, RefusedError, jaas, through_librdkafka
from support.oauth import Provider, SigningKey
from support.pki import new_authority
from support.startup import assert_accepted, assert_refused

SASL_LISTENERS = {"INSIDE": "PLAINTEXT", "CLEAR": "SASL_PLAINTEXT"}
PLAIN = {"sasl.enabled.mechanisms": "PLAIN", "sasl.jaas.config": jaas("PLAIN", user_ann="s3cret")}


def bitnami(settings):
    return {"KAFKA_CFG_" + k.upper().replace(".", "_"): str(v) for k, v in settings.items()}


def bitnami_node(new_broker, protocol, settings):
    """Its file has one PLAINTEXT listener, which the variables replace with one of protocol."""
    node = new_broker(start=False)
    controller = f"CONTROLLER://{node.host}:{node.ports['CONTROLLER']}"
    listeners = {
        "listeners": f"{protocol}://{node.bootstrap},{controller}",
        "listener.security.protocol.map": f"{protocol}:{protocol},CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": protocol,
    }
    node.env |= bitnami(listeners | settings)
    return node


def test_bitnamis_variables_turn_on_sasl_ssl(new_broker, tmp_path):
    root = new_authority(tmp_path)
    settings = root.issue().broker_config() | {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": jaas("PLAIN", user_ann="s3cret"),
    }
    node = assert_accepted(bitnami_node(new_broker, "SASL_SSL", settings))
    through_librdkafka(Login(node.bootstrap, root, mechanism="PLAIN", user="ann", secret="s3cret"))
    with pytest.raises(RefusedError):
        through_librdkafka(Login(node.bootstrap, root, mechanism="PLAIN", user="ann", secret="x"))


def test_bitnamis_variable_turns_on_acls(new_broker):
    node = assert_accepted(new_broker(env=bitnami(AUTHORIZER), start=False))
    reply = node.connect().call("describe_log_dirs", 4, topics=None)
    assert reply.error_code == Error.CLUSTER_AUTHORIZATION_FAILED


def test_bitnamis_ssl_listener_requires_a_certificate_unless_told_otherwise(new_broker, tmp_path):
    root = new_authority(tmp_path)
    node = assert_accepted(bitnami_node(new_broker, "SSL", root.issue().broker_config()))
    assert node.connect(tls=root.client_context(root.issue("CN=ann"))).api_versions()
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        node.connect(tls=root.client_context()).socket.recv(1)

    node.env["KAFKA_TLS_CLIENT_AUTH"] = "none"
    assert node.restart().connect(tls=root.client_context()).api_versions()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("KAFKA_TLS_EXTERNAL_CLIENT_AUTH", "required", "no listener named external"),
        ("KAFKA_SECURITY_PROTOCOL", "SSL", "no setting security.protocol"),
        ("KAFKA_LISTENER_NAME_OUT_SSL_KEYSTORE_FILENAME", "keys.jks", "no listener named out"),
        ("KAFKA_OPTS_FILE", "/run/secrets/options", "no setting opts.file"),
        ("KAFKA_CONFLUENT_AUTHORIZER_ACCESS_RULE_PROVIDERS", "CONFLUENT", "unsafe"),
        ("KAFKA_AUTHORIZER", "StandardAuthorizer", "no setting authorizer"),
        ("KAFKA_LISTENER_NAME_X_SCRAM_SHA_256_SASL_JAAS_CONFIG", "s3cret", "unsafe"),
        ("KAFKA_LISTENER_NAME_EXTERNL_SSL_CLIENT_AUTH", "required", "no listener named externl"),
        ("ALLOW_PLAINTEXT_LISTENER", "no", "is PLAINTEXT"),
    ],
)
def test_a_variable_that_would_have_no_effect_stops_the_start(new_broker, name, value, cause):
    assert_refused(new_broker(env={name: value}, start=False), name, cause)


def test_two_spellings_of_a_setting_must_agree(new_broker):
    env = bitnami(AUTHORIZER) | {"KAFKA_AUTHORIZER_CLASS_NAME": ""}
    assert_refused(new_broker(env=env, start=False), *env, "different values")


def test_variables_that_ask_for_no_security_are_passed_over(new_broker):
    env = {
        "KAFKA_TLS_SERVICE_HOST": "127.0.0.1",
        "KAFKA_SERVICE_PORT_TLS": "9093",
        "KAFKA_SASL_PORT_9094_TCP_PROTO": "tcp",
        "KAFKA_DAEMON_USER": "kafka",
        "KAFKA_USER": "kafka",
        "KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
        "KAFKA_SASL_MECHANISM": "PLAIN",
        "KAFKA_CONFLUENT_TELEMETRY_EXPORTER_CLOUD_API_SECRET": "s3cret",
        "KAFKA_PORT": "tcp://127.0.0.1:9092",
        "KAFKA_SSL_PORT": "tcp://127.0.0.1:9093",
        "KAFKA_SSL_SERVICE_HOST": "127.0.0.1",
        "JAVA_TOOL_OPTIONS": "-Djdk.tls.acknowledgeCloseNotify=true "
        "-Djdk.tls.maxHandshakeMessageSize=65536",
        "KAFKA_CERTIFICATE_PASSWORD": "",
        "KAFKA_CFG_AUTO_CREATE_TOPICS_ENABLE": "true",
        "KAFKA_AUTO_CREATE_TOPICS_ENABLE": "true",
        "ALLOW_PLAINTEXT_LISTENER": "yes",
        "KAFKA_JMX_OPTS": "-Dcom.sun.management.jmxremote.ssl=false",
        "KAFKA_OPTS": "-Djava.security.egd=file:/dev/urandom -Djdk.tls.ephemeralDHKeySize=2048 "
        "-Djdk.tls.client.protocols=TLSv1.2",
    }
    node = assert_accepted(new_broker(PLAIN, listeners=SASL_LISTENERS, env=env, start=False))
    assert "unknown key opts" not in node.log


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("KAFKA_OPTS", "-Dcom.sun.net.ssl.checkRevocation=true"),
        ("KAFKA_OPTS", "-Djava.security.properties=/etc/kafka/strict.security"),
        ("KAFKA_JVM_PERFORMANCE_OPTS", "-Djdk.tls.server.protocols=TLSv1.3"),
        ("JAVA_TOOL_OPTIONS", "-Djava.security.krb5.realm=EXAMPLE.TEST"),
        ("KAFKA_OPTS", "@/etc/kafka/options"),
    ],
)
def test_a_jvm_option_that_cannot_be_honoured_stops_a_secured_node(new_broker, name, option):
    node = new_broker(PLAIN, listeners=SASL_LISTENERS, env={name: f"-ea {option}"}, start=False)
    assert_refused(node, f"{name}: Klamm cannot honour {option.split('=')[0]}")


@pytest.mark.parametrize(
    ("name", "fitting", "forbidding"),
    [("allowed", "PLAIN", "SCRAM"), ("disallowed", "SCRAM", "PLAIN")],
)
def test_the_lists_of_login_modules_are_honoured(new_broker, name, fitting, forbidding):
    option = f"-Dorg.apache.kafka.{name}.login.modules=a.B,"
    env = {"KAFKA_OPTS": option + LOGIN_MODULES[forbidding]}
    node = new_broker(PLAIN, listeners=SASL_LISTENERS, env=env, start=False)
    assert_refused(node, f"forbids {LOGIN_MODULES['PLAIN']}")
    node.env["KAFKA_OPTS"] = option + LOGIN_MODULES[fitting]
    assert_accepted(node)


def test_the_list_of_oauth_urls_is_honoured(new_broker):
    option = "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="
    with Provider([SigningKey("key")]) as provider:
        env = {"KAFKA_OPTS": f"{option}{provider.url}/other"}
        node = new_broker(provider.broker_config(), listeners=SASL_LISTENERS, env=env, start=False)
        assert_refused(node, "not among org.apache.kafka.sasl.oauthbearer.allowed.urls")
        node.env["KAFKA_OPTS"] += f",{provider.url}/keys"
        assert_accepted(node)


def test_the_jvms_trust_store_replaces_the_systems_roots(new_cluster, tmp_path):
    private, public = new_authority(tmp_path), new_authority(tmp_path, "CN=public")
    env = {
        "KAFKA_OPTS": f"-Djavax.net.ssl.trustStore={private.pkcs12('trust')} "
        "-Djavax.net.ssl.trustStorePassword=trust",
        "SSL_CERT_FILE": str(public.ca_path),
    }
    config = public.issue().broker_config() | {
        "ssl.truststore.location": None,
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SSL",
    }
    cluster = new_cluster(2, config, env=env, start=False)
    cluster[1].start()
    cluster[2].start(wait=False).wait_for_log("the peer's certificate was refused")
    cluster[1].restart({"ssl.keystore.location": private.issue().pem_path})
    cluster[2].wait_ready()
