"""Where login modules come from, and placeholders that must never become passwords."""

import getpass

import pytest

from support import codec, configs
from support.cli import USAGE, Cli, klamm
from support.errors import Error
from support.logins import Login, RefusedError, jaas, through_librdkafka
from support.pki import new_authority
from support.quorum import append_record, metadata_dir
from support.startup import assert_accepted, assert_refused

LISTENERS = {"INSIDE": "PLAINTEXT", "CLEAR": "SASL_PLAINTEXT"}
OWN_KEY = "listener.name.clear.plain.sasl.jaas.config"


def logs_in(node, password, user="admin"):
    address = f"{node.host}:{node.ports['CLEAR']}"
    try:
        through_librdkafka(Login(address, mechanism="PLAIN", user=user, secret=password))
    except RefusedError:
        return False
    return True


@pytest.fixture
def plain_node(new_broker, tmp_path):
    """A node that is not started. users go into a JAAS file, and options into KAFKA_OPTS."""

    def make(config=None, *, users=None, section="KafkaServer", options="", env=None):
        if users:
            path = tmp_path / "jaas.conf"
            path.write_text(f"{section} {{\n  {jaas('PLAIN', **users)}\n}};\n")
            options = f"-Djava.security.auth.login.config={path} {options}"
        return new_broker(
            {"sasl.enabled.mechanisms": "PLAIN"} | (config or {}),
            listeners=LISTENERS,
            env={"KAFKA_OPTS": options} | (env or {}),
            start=False,
        )

    return make


def test_a_jaas_file_takes_system_properties_as_in_java(plain_node):
    users = {
        "user_admin": "${ADMIN_PASSWORD}",
        "user_mixed": "a${ONE}${/}${user.name}",
        "user_quoted": "${SPACED}",
        "user_literal": "${{ONE}}$ONE${ONE",
    }
    node = plain_node(
        users=users,
        options="-DADMIN_PASSWORD=stale -DONE=1 -DADMIN_PASSWORD=s3=cret",
        env={"JAVA_TOOL_OPTIONS": "-DSPACED='a b' -DONE=overridden"},
    )
    assert_accepted(node)
    assert not logs_in(node, "${ADMIN_PASSWORD}")
    assert not logs_in(node, "stale")
    assert logs_in(node, "s3=cret")
    assert logs_in(node, f"a1/{getpass.getuser()}", "mixed")
    assert logs_in(node, "a b", "quoted")
    assert logs_in(node, "${{ONE}}$ONE${ONE", "literal")


@pytest.mark.parametrize(
    ("value", "options", "cause"),
    [
        ("${ADMIN_PASSWORD}", "", "${ADMIN_PASSWORD} is unresolved"),
        ("${ADMIN_PASSWORD}", "-DADMIN_PASSWORD=", "expands to nothing"),
        ("${ADMIN_PASSWORD}", "-DADMIN_PASSWORD=${FROM_SHELL}", "placeholder ${FROM_SHELL}"),
        ("${ADMIN_PASSWORD:-s3cret}", "", "${ADMIN_PASSWORD:...} is unresolved"),
        ("${env:ADMIN_PASSWORD}", "", "${env:...} is unresolved"),
        ("$(ADMIN_PASSWORD)", "", "placeholder $(ADMIN_PASSWORD)"),
        ("x${s3cret}y", "", "a ${...} in it is unresolved"),
        ("x${ADMIN_PASSWORD}", "-DADMIN_PASSWORD=$(FROM_POD)", "placeholder $(FROM_POD)"),
    ],
)
def test_an_unresolved_reference_in_a_jaas_file_stops_the_start(plain_node, value, options, cause):
    # Java does not look in the environment.
    env = {"ADMIN_PASSWORD": "s3cret"}
    node = plain_node(users={"user_admin": value}, options=options, env=env)
    assert_refused(node, "jaas.conf: option user_admin", cause)


PLACEHOLDERS = [
    (OWN_KEY, jaas("PLAIN", user_admin="${ADMIN_PASSWORD}"), "${ADMIN_PASSWORD}"),
    (OWN_KEY, jaas("PLAIN", user_admin="${file:/run/secrets:admin}"), "config.providers"),
    (OWN_KEY, jaas("PLAIN", user_admin="$(ADMIN_PASSWORD)"), "$(ADMIN_PASSWORD)"),
    (OWN_KEY, jaas("PLAIN", user_admin="x${s3cret}y"), "${...}"),
    ("klamm.scram.initial.credentials", "SCRAM-SHA-256=[name=a,password=${PW}]", "${PW}"),
    ("super.users", "User:${env:ADMIN}", "${env:...}"),
    ("ssl.keystore.password", "${KEYSTORE_PASSWORD}", "${KEYSTORE_PASSWORD}"),
    ("broker.rack", "zone-${ZONE}", "${ZONE}"),
    ("super.users", "User:$(ADMIN)", "$(ADMIN)"),
    ("klamm.scram.initial.credentials", "SCRAM-SHA-256=[name=a,password=$(PW)]", "$(PW)"),
]


@pytest.mark.parametrize("place", ["file", "environment"])
@pytest.mark.parametrize(("key", "value", "named"), PLACEHOLDERS)
def test_a_placeholder_in_a_setting_stops_the_start(plain_node, place, key, value, named):
    config = {"sasl.jaas.config": jaas("PLAIN", user_admin="s3cret")}
    if place == "file":
        node = plain_node(config | {key: value})
    else:
        node = plain_node(config, env={"KAFKA_" + key.upper().replace(".", "_"): value})
    assert_refused(node, f"{key}: holds the unresolved placeholder", named)


def test_text_that_only_resembles_a_placeholder_stays_text(new_broker, tmp_path):
    password = "a${b}c"
    config = {
        "sasl.enabled.mechanisms": "PLAIN",
        OWN_KEY: jaas("PLAIN", user_admin="$a${b$(c)d{e}", user_escaped="$#{f}").replace(
            "#", "\\\\"
        ),
        "ssl.keystore.location": new_authority(tmp_path).issue().pkcs12(password),
        "ssl.keystore.password": password,
        "ssl.principal.mapping.rules": "RULE:^CN=(?<user>.*)$/${user}/",
    }
    node = new_broker(config, listeners=LISTENERS | {"SECURE": "SSL"})
    assert logs_in(node, "$a${b$(c)d{e}")
    assert logs_in(node, "${f}", "escaped")


ODD_PASSWORDS = ["x=$(y)", "$(y);x", "a $(b) c", "[$(y)]x"]


def test_passwords_in_settings_stay_text(new_broker, tmp_path):
    users = {f"user_{i}": password for i, password in enumerate([*ODD_PASSWORDS, "a${1}b"])}
    store_password = "a=${b},${c:d}"
    config = {
        "sasl.enabled.mechanisms": "PLAIN",
        OWN_KEY: jaas("PLAIN", **users),
        "ssl.keystore.location": new_authority(tmp_path).issue().pkcs12(store_password),
        "ssl.keystore.password": store_password,
    }
    node = new_broker(config, listeners=LISTENERS | {"SECURE": "SSL"})
    for option, password in users.items():
        assert logs_in(node, password, option.removeprefix("user_"))


def test_passwords_in_a_jaas_file_and_its_properties_stay_text(plain_node):
    users = {f"user_{i}": password for i, password in enumerate(ODD_PASSWORDS)}
    node = plain_node(users=users | {"user_admin": "${PW}"}, options="-DPW=a${b}c").start()
    for option, password in users.items():
        assert logs_in(node, password, option.removeprefix("user_"))
    assert logs_in(node, "a${b}c")


def test_a_placeholder_that_is_never_used_does_not_stop_the_start(new_broker):
    config = {"broker.rack": "${ZONE}", "plugin.token": "${file:/run/secrets:token}"}
    env = {"KAFKA_BROKER_RACK": "east", "KAFKA_LOG4J_LOGGERS": "kafka=${LEVEL}"}
    node = assert_accepted(new_broker(config, env=env, start=False))
    node.stop()
    store_broker_setting(node, "plugin.secret", "${file:/run/secrets:plugin}")
    assert_accepted(node)


@pytest.mark.parametrize("value", ["${file:/run/secrets:admin}", "${ADMIN_PASSWORD}"])
def test_a_placeholder_is_refused_as_a_dynamic_value(plain_node, value):
    node = plain_node({OWN_KEY: jaas("PLAIN", user_admin="s3cret")}).start()
    change = {OWN_KEY: jaas("PLAIN", user_admin=value)}
    result = configs.try_alter(node.connect(), configs.Resource.BROKER, 1, change)
    assert result.error_code == Error.INVALID_REQUEST
    assert "unresolved placeholder" in result.error_message
    assert logs_in(node, "s3cret")


@pytest.mark.parametrize(
    "line",
    [
        "sasl.jaas.config=" + jaas("PLAIN", username="admin", password="${env:PASSWORD}"),
        "ssl.truststore.password=${file:/run/secrets:trust}",
        "client.id=${HOSTNAME}",
    ],
)
def test_a_placeholder_in_a_client_file_is_refused(broker, tmp_path, line):
    path = tmp_path / "client.properties"
    path.write_text(f"config.providers=env,file\n{line}\n")
    message = Cli(broker.bootstrap, "--command-config", path).error(USAGE, "topic", "list")
    assert f"line 2: {line.split('=')[0]}: holds the unresolved placeholder" in message


@pytest.mark.parametrize("key", ["sasl.jaas.config", "listener.name.clear.sasl.jaas.config"])
def test_the_jaas_file_beats_a_setting_that_names_no_mechanism(plain_node, key):
    node = plain_node({key: jaas("PLAIN", user_admin="stale")}, users={"user_admin": "current"})
    assert_accepted(node)
    assert logs_in(node, "current")
    assert not logs_in(node, "stale")
    assert "ignores a sasl.jaas.config" in node.log


@pytest.mark.parametrize(
    ("key", "section"), [(OWN_KEY, "KafkaServer"), ("sasl.jaas.config", "KafkaClient")]
)
def test_a_setting_counts_with_both_prefixes_or_without_a_section(plain_node, key, section):
    config = {key: jaas("PLAIN", user_admin="setting")}
    node = assert_accepted(plain_node(config, users={"user_admin": "file"}, section=section))
    assert logs_in(node, "setting")
    assert not logs_in(node, "file")


def test_a_command_logs_in_with_its_own_file_beside_a_brokers_jaas_file(plain_node, tmp_path):
    users = {"username": "node", "password": "wrong", "user_admin": "s3cret"}
    node = plain_node(users=users).start()
    path = tmp_path / "client.properties"
    path.write_text(
        f"bootstrap.servers={node.host}:{node.ports['CLEAR']}\n"
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
        f"sasl.jaas.config={jaas('PLAIN', username='admin', password='s3cret')}\n"
    )
    klamm("topic", "list", "--command-config", path, env=node.env)


def test_a_section_that_is_given_twice_stops_the_start(plain_node, tmp_path):
    node = plain_node(users={"user_admin": "s3cret"})
    path = tmp_path / "jaas.conf"
    path.write_text(path.read_text() * 2)
    assert_refused(node, "only one section of that name")


def store_broker_setting(node, key, value):
    """As Kafka would have left it, which takes such values."""
    fields = {"resource_type": 4, "resource_name": str(node.node_id), "name": key, "value": value}
    append_record(metadata_dir(node), bytes([1, 4, 0]) + codec.encode("config_record", 0, fields))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (OWN_KEY, jaas("PLAIN", user_admin="${file:/run/secrets:admin}"), "unresolved placeholder"),
        (OWN_KEY, 'com.example.Ldap required key="s3cret";', "custom login module"),
        ("principal.builder.class", "com.example.Builder", "ignoring it would be unsafe"),
    ],
)
def test_a_stored_value_that_cannot_be_honoured_stops_the_start(plain_node, key, value, cause):
    node = plain_node({OWN_KEY: jaas("PLAIN", user_admin="from-file")}).start()
    node.stop()
    store_broker_setting(node, key, value)
    assert_refused(node, cause, "klamm.skipped.dynamic.keys")

    node.start("--override", f"klamm.skipped.dynamic.keys={key}")
    assert logs_in(node, "from-file")
    deletion = configs.try_alter(node.connect(), configs.Resource.BROKER, 1, {key: None})
    assert deletion.error_code == Error.NONE
    node.stop()
    assert_accepted(node)


def test_a_stored_placeholder_stops_a_plain_controller(new_cluster):
    cluster = new_cluster(1, controllers=1)
    cluster.stop()
    store_broker_setting(cluster[101], "listener.name.controller.ssl.key.password", "${env:KEY}")
    assert_refused(cluster[101], "unresolved placeholder ${env:...}")
