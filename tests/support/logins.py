"""Connects with TLS and SASL through each client library, and builds the matching settings."""

import json
import os
import time
from dataclasses import dataclass

import confluent_kafka
import kafka
import pytest

from support.pki import Identity
from support.processes import kafka_tool
from support.util import WAIT_SECONDS, unique

AUTHORIZER = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}

LOGIN_MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    "SCRAM": "org.apache.kafka.common.security.scram.ScramLoginModule",
    "OAUTHBEARER": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
    "GSSAPI": "com.sun.security.auth.module.Krb5LoginModule",
}


class RefusedError(Exception):
    """The client reported that TLS or SASL failed."""


def jaas(mechanism, **options):
    quoted = " ".join(f"{name}={json.dumps(str(value))}" for name, value in options.items())
    return f"{LOGIN_MODULES[mechanism.split('-')[0]]} required {quoted};"


@dataclass
class Login:
    """Setting `trusted` turns TLS on and trusts that identity's root. client_identity is the client
    certificate. secret is a password, or a token for OAUTHBEARER."""

    address: str
    trusted: Identity | None = None
    client_identity: Identity | None = None
    mechanism: str | None = None
    user: str | None = None
    secret: str | None = None

    @property
    def protocol(self):
        return ("SASL_" if self.mechanism else "") + ("SSL" if self.trusted else "PLAINTEXT")

    def librdkafka_config(self):
        config = {"bootstrap.servers": self.address, "security.protocol": self.protocol}
        if self.trusted:
            config["ssl.ca.location"] = str(self.trusted.ca_path)
        if self.client_identity:
            config["ssl.key.location"] = config["ssl.certificate.location"] = str(
                self.client_identity.pem_path
            )
        if self.mechanism:
            config["sasl.mechanism"] = self.mechanism
        if self.mechanism == "OAUTHBEARER":
            config["oauth_cb"] = lambda _: (self.secret, time.time() + 3600)
        elif self.mechanism:
            config |= {"sasl.username": self.user, "sasl.password": self.secret}
        return config

    def java_config(self, directory):
        config = {"security.protocol": self.protocol}
        if self.trusted:
            config |= {
                "ssl.truststore.type": "PEM",
                "ssl.truststore.location": self.trusted.ca_path,
            }
        if self.client_identity:
            config |= {
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": self.client_identity.pem_path,
            }
        if self.mechanism == "OAUTHBEARER":
            token_file = directory / "token"
            token_file.write_text(self.secret)
            config |= {
                "sasl.jaas.config": jaas(self.mechanism),
                "sasl.oauthbearer.token.endpoint.url": token_file.as_uri(),
                "sasl.login.callback.handler.class": "org.apache.kafka.common.security."
                "oauthbearer.OAuthBearerLoginCallbackHandler",
            }
        elif self.mechanism:
            config["sasl.jaas.config"] = jaas(
                self.mechanism, username=self.user, password=self.secret
            )
        return config | ({"sasl.mechanism": self.mechanism} if self.mechanism else {})


def through_librdkafka(login, _directory=None):
    """Produces a record to a new topic, or raises RefusedError. The other through_ functions report
    a failed login in the same way."""
    refusals, results = [], []

    def on_error(error):
        codes = confluent_kafka.KafkaError
        if error.code() in (codes._AUTHENTICATION, codes._SSL) or "SSL" in error.str():
            refusals.append(error.str())

    producer = confluent_kafka.Producer(
        login.librdkafka_config() | {"error_cb": on_error, "log_level": 0}
    )
    producer.produce(unique("topic"), b"x" * 100_000, on_delivery=lambda e, _: results.append(e))
    deadline = time.monotonic() + WAIT_SECONDS
    while not results and not refusals and time.monotonic() < deadline:
        producer.poll(0.05)
    if refusals:
        producer.purge()
        raise RefusedError(refusals[0])
    assert results == [None]


def through_kafka_python(login, _directory=None):
    config = {"bootstrap_servers": login.address, "security_protocol": login.protocol}
    if login.trusted:
        config["ssl_context"] = login.trusted.client_context(login.client_identity)
    if login.mechanism == "OAUTHBEARER":
        from kafka.net.sasl.oauth import AbstractTokenProvider

        class Provider(AbstractTokenProvider):
            def token(self):
                return login.secret

        config["sasl_oauth_token_provider"] = Provider()
    elif login.mechanism:
        config |= {"sasl_plain_username": login.user, "sasl_plain_password": login.secret}
    try:
        producer = kafka.KafkaProducer(
            sasl_mechanism=login.mechanism, bootstrap_timeout_ms=5000, **config
        )
    except kafka.errors.KafkaError as error:
        raise RefusedError(repr(error)) from error
    try:
        assert producer.send(unique("topic"), b"x" * 100_000).get(WAIT_SECONDS).offset == 0
    finally:
        producer.close()


def run_java_admin(address, config, directory, java_options=""):
    """Creates a topic with Kafka's topics tool, or raises RefusedError."""
    path = directory / "client.properties"
    path.write_text(
        "".join(
            f"{key}={str(value).replace(chr(92), chr(92) * 2)}\n" for key, value in config.items()
        )
    )
    arguments = ["--bootstrap-server", address, "--command-config", path]
    result = kafka_tool(
        "topics",
        *arguments,
        "--create",
        "--topic",
        unique("topic"),
        check=False,
        env=_java_environment(java_options),
    )
    output = result.stdout + result.stderr
    if result.returncode != 0 and "AuthenticationException" in output:
        raise RefusedError(output)
    assert "Created topic" in output


def _java_environment(options):
    return os.environ | {"JAVA_TOOL_OPTIONS": options}


def through_java(login, directory):
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={(directory / 'token').as_uri()}"
    run_java_admin(login.address, login.java_config(directory), directory, allowed)


CLIENTS = [
    pytest.param(through_librdkafka, id="librdkafka"),
    pytest.param(through_kafka_python, id="kafka-python"),
    pytest.param(through_java, id="java", marks=pytest.mark.full),
]
