"""PLAIN and SCRAM through real clients, the SCRAM credential APIs, and failing closed."""

import hashlib
import stat

import pytest

from support.errors import Error
from support.logins import AUTHORIZER, CLIENTS, Login, RefusedError, jaas, through_librdkafka
from support.pki import new_authority
from support.processes import run
from support.util import unique, wait_until

LISTENERS = {"INSIDE": "PLAINTEXT", "CLEAR": "SASL_PLAINTEXT", "SECURE": "SASL_SSL"}
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
PASSWORD = "ann's,pass=word"
FIRST_USERS = (
    f'SCRAM-SHA-256=[name=ann,password="{PASSWORD}"], '
    f'SCRAM-SHA-512=[name=ann,iterations=8192,password="{PASSWORD}"]'
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return new_authority(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def node(module_lab, root):
    config = {
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "listener.name.clear.plain.sasl.jaas.config": jaas("PLAIN", user_ann=PASSWORD),
        "listener.name.secure.plain.sasl.jaas.config": jaas("PLAIN", user_ann=PASSWORD, user_b="b"),
        "klamm.scram.initial.credentials": FIRST_USERS,
        "super.users": "User:ann;User:a,b=c;User:ANONYMOUS",
        "ssl.client.auth": "required",  # Unprefixed, it does not apply to SASL_SSL.
    }
    return module_lab.broker(
        root.issue().broker_config() | AUTHORIZER | config, listeners=LISTENERS
    )


def login(node, mechanism, user="ann", password=PASSWORD, trusted=None):
    address = f"{node.host}:{node.ports['SECURE' if trusted else 'CLEAR']}"
    return Login(address, trusted, mechanism=mechanism, user=user, secret=password)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("produce", CLIENTS)
def test_the_right_password_logs_in(node, root, mechanism, produce, tmp_path):
    produce(login(node, mechanism, trusted=root), tmp_path)


@pytest.mark.parametrize("mechanism", MECHANISMS[:2])
@pytest.mark.parametrize("produce", CLIENTS)
def test_a_wrong_password_is_refused(node, mechanism, produce, tmp_path):
    with pytest.raises(RefusedError):
        produce(login(node, mechanism, password=PASSWORD + "!"), tmp_path)
    node.wait_for_log("user ann .*wrong password")


@pytest.mark.parametrize("mechanism", MECHANISMS[:2])
def test_an_unknown_user_hears_the_same_as_a_wrong_password(node, mechanism):
    """b is a user only on the other listener."""
    heard = []
    for user in ("ann", "b"):
        with pytest.raises(RefusedError) as refusal:
            through_librdkafka(login(node, mechanism, user, "b"))
        heard.append(str(refusal.value).split(" (after")[0])
    assert heard[0] == heard[1]


def test_kcat_logs_in_with_scram(node):
    """Its librdkafka may be one that repeats its nonce."""
    options = login(node, "SCRAM-SHA-512").librdkafka_config()
    listing = run(["kcat", "-L", *(f"-X{key}={value}" for key, value in options.items())])
    assert "1 brokers" in listing.stdout


@pytest.mark.parametrize(
    ("token", "error"),
    [
        (f"ann\0ann\0{PASSWORD}", Error.NONE),
        (f"root\0ann\0{PASSWORD}", Error.SASL_AUTHENTICATION_FAILED),
        (f"\0ann\0{PASSWORD}\0more", Error.SASL_AUTHENTICATION_FAILED),
        ("\0nobody\0", Error.SASL_AUTHENTICATION_FAILED),
        ("", Error.SASL_AUTHENTICATION_FAILED),
    ],
)
def test_plain_lets_nobody_act_as_another(node, token, error):
    with node.connect("CLEAR") as client:
        client.call("sasl_handshake", 1, mechanism="PLAIN")
        assert client.call("sasl_authenticate", 2, auth_bytes=token.encode()).error_code == error


def upsertion(name, password, mechanism=1, iterations=4096):
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), b"salt", iterations)
    fields = {"mechanism": mechanism, "iterations": iterations, "salted_password": salted}
    return {"name": name, "salt": b"salt", **fields}


def alter(client, upsertions=(), deletions=()):
    reply = client.call(
        "alter_user_scram_credentials", 0, upsertions=upsertions, deletions=deletions
    )
    return {result.user: result.error_code for result in reply.results}


def test_a_credential_works_from_when_it_is_set_until_it_is_deleted(node):
    user = "a,b=c"
    with node.connect() as admin:
        assert alter(admin, [upsertion(user, "new")]) == {user: Error.NONE}
        through_librdkafka(login(node, "SCRAM-SHA-256", user, "new"))
        assert alter(admin, deletions=[{"name": user, "mechanism": 1}]) == {user: Error.NONE}
    with pytest.raises(RefusedError):
        through_librdkafka(login(node, "SCRAM-SHA-256", user, "new"))


def test_the_first_users_do_not_come_back_at_a_restart(new_broker):
    config = {
        "sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "klamm.scram.initial.credentials": FIRST_USERS,
    }
    node = new_broker(config, listeners={"INSIDE": "PLAINTEXT", "CLEAR": "SASL_PLAINTEXT"})
    assert alter(node.connect(), [upsertion("ann", "changed")]) == {"ann": Error.NONE}
    node.restart(kill=True)
    through_librdkafka(login(node, "SCRAM-SHA-256", password="changed"))
    with pytest.raises(RefusedError):
        through_librdkafka(login(node, "SCRAM-SHA-256"))


def test_credentials_are_checked_and_described_as_in_kafka(client):
    good, twice, weak, odd, absent = (unique("user") for _ in range(5))
    upsertions = [
        upsertion(good, "p", iterations=5000),
        upsertion(twice, "p"),
        upsertion(twice, "q"),
        upsertion(weak, "p", iterations=4095),
        upsertion(odd, "p", mechanism=3),
        upsertion("", "p"),
    ]
    assert alter(client, upsertions, [{"name": absent, "mechanism": 2}]) == {
        good: Error.NONE,
        twice: Error.DUPLICATE_RESOURCE,
        weak: Error.UNACCEPTABLE_CREDENTIAL,
        odd: Error.UNSUPPORTED_SASL_MECHANISM,
        "": Error.UNACCEPTABLE_CREDENTIAL,
        absent: Error.RESOURCE_NOT_FOUND,
    }

    def describe(*names):
        users = [{"name": name} for name in names] or None
        results = client.call("describe_user_scram_credentials", 0, users=users).results
        return {
            result.user: result.error_code
            or [(c.mechanism, c.iterations) for c in result.credential_infos]
            for result in results
        }

    wait_until(lambda: describe().get(good), "the credential to show")
    assert describe(good, weak, odd, odd) == {
        good: [(1, 5000)],
        weak: Error.RESOURCE_NOT_FOUND,
        odd: Error.DUPLICATE_RESOURCE,
    }


def test_a_jaas_file_is_found_through_kafka_opts(new_broker, tmp_path):
    path = tmp_path / "jaas.conf"
    path.write_text(
        f"// Users.\nKafkaServer {{\n  {jaas('PLAIN', user_ann='general')}\n}};\r\n"
        f"clear.KafkaServer {{ /* Its own. */ {jaas('PLAIN', user_ann='particular')} }};"
    )
    node = new_broker(
        {"sasl.enabled.mechanisms": "PLAIN"},
        listeners={"INSIDE": "PLAINTEXT", "CLEAR": "SASL_PLAINTEXT"},
        env={"KAFKA_OPTS": f"-Xmx1g -Djava.security.auth.login.config={path} -ea"},
    )
    through_librdkafka(login(node, "PLAIN", password="particular"))
    with pytest.raises(RefusedError):
        through_librdkafka(login(node, "PLAIN", password="general"))


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("principal.builder.class", "com.example.Builder", "principal.builder.class"),
        ("authorizer.class.name", "com.example.Authorizer", "authorizer.class.name"),
        ("listener.name.clear.plain.sasl.server.callback.handler.class", "a.B", "handler.class"),
        ("ssl.engine.factory.class", "com.example.Engine", "ssl.engine.factory.class"),
        ("sasl.jaas.config", 'com.example.Ldap required key="s3cret";', "custom login module"),
        ("sasl.jaas.config", jaas("PLAIN", user_ann="s3cret")[:-1], "expected ';'"),
        ("sasl.jaas.config", None, "must list users"),
        ("sasl.enabled.mechanisms", "PLAIN,DIGEST-MD5", "sasl.enabled.mechanisms"),
        ("sasl.enabled.mechanisms", "OAUTHBEARER", "unsigned tokens are never accepted"),
        ("klamm.scram.initial.credentials", "SCRAM-SHA-1=[name=a,password=s3cret]", "entry 1"),
    ],
)
def test_what_cannot_be_honoured_stops_the_start(new_broker, key, value, named):
    config = {"sasl.enabled.mechanisms": "PLAIN", "sasl.jaas.config": jaas("PLAIN", user_a="b")}
    listeners = {"INSIDE": "PLAINTEXT", "CLEAR": "SASL_PLAINTEXT"}
    node = new_broker(config | {key: value}, listeners=listeners, start=False)
    assert node.start(wait=False).wait_exit() == 1
    assert named in node.log
    assert "s3cret" not in node.log


def test_no_secret_is_logged_served_or_described(node):
    with pytest.raises(RefusedError):
        through_librdkafka(login(node, "PLAIN", password="almost-" + PASSWORD))
    resource = {"resource_type": 4, "resource_name": "1", "configuration_keys": None}
    described = node.connect().call(
        "describe_configs", 4, resources=[resource], include_synonyms=True
    )
    assert "klamm.scram.initial.credentials" in str(described)
    for text in (node.log, str(described), node.http("/metrics")[1], node.http("/connections")[1]):
        assert "pass=word" not in text


def test_other_users_cannot_read_the_stored_credentials(new_broker, topic):
    open_umask = ["sh", "-c", 'umask 0 && exec "$@"', "sh"]
    node = new_broker({"klamm.scram.initial.credentials": FIRST_USERS}, wrapper=open_umask)
    node.connect().create_topic(topic)
    node.stop()
    paths = [node.data_dir, *node.data_dir.rglob("*")]
    assert any(b"ann" in path.read_bytes() for path in paths if path.is_file())
    assert [path for path in paths if path.stat().st_mode & stat.S_IRWXO] == []
