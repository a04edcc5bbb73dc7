"""ACLs: storing them, and what they let a user do."""

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from support.acls import (
    ANY_ACL,
    AUTHORIZER,
    CLUSTER,
    Acl,
    Operation,
    Pattern,
    Permission,
    Type,
    create_acls,
    list_acls,
    try_create_acls,
)
from support.configs import Resource, describe, set_quotas
from support.errors import Error
from support.processes import kafka_tool
from support.util import unique, wait_until

USERS = [f"user{number}" for number in range(30)]
CONFIG = AUTHORIZER | {
    "super.users": "User:ANONYMOUS",
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.users.plain.sasl.jaas.config": (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        + " ".join(f'user_{user}="secret"' for user in USERS)
        + ";"
    ),
}
LISTENERS = {"PLAINTEXT": "PLAINTEXT", "USERS": "SASL_PLAINTEXT"}


def log_in(node, name, **options):
    client = node.connect("USERS", **options)
    client.call("sasl_handshake", 1, mechanism="PLAIN")
    token = f"\0{name}\0secret".encode()
    assert client.call("sasl_authenticate", 2, auth_bytes=token).error_code == Error.NONE
    return client


class Site:
    """A broker whose plaintext listener is for its administrator."""

    def __init__(self, lab, kind):
        self.node = lab.broker(CONFIG, kind=kind, listeners=LISTENERS)
        self.admin = self.node.connect()
        self.unused_users = iter(USERS)


class User:
    """Someone with no ACL yet."""

    def __init__(self, site):
        self.site = site
        self.name = next(site.unused_users)
        self.principal = f"User:{self.name}"
        self.client = self.connect()

    def connect(self, **options):
        return log_in(self.site.node, self.name, **options)

    def grant(self, *fields, **more):
        create_acls(self.site.admin, Acl(self.principal, *fields, **more))


@pytest.fixture(scope="module")
def sites():
    return {}


@pytest.fixture
def site(module_lab, sites, kind):
    if kind not in sites:
        sites[kind] = Site(module_lab, kind)
    return sites[kind]


@pytest.fixture
def user(site):
    return User(site)


def test_without_an_authorizer_the_apis_say_so(client):
    acl = Acl("User:ann", Operation.READ, Type.TOPIC, "t")
    assert (
        client.call("describe_acls", 3, ANY_ACL.as_filter()).error_code == Error.SECURITY_DISABLED
    )
    assert try_create_acls(client, acl) == [Error.SECURITY_DISABLED]
    deleted = client.call("delete_acls", 3, filters=[acl.as_filter()]).filter_results
    assert deleted[0].error_code == Error.SECURITY_DISABLED


@pytest.mark.parametrize("version", [1, 2, 3])
def test_acls_are_stored_once_found_by_filter_and_deleted(site, version):
    principal = f"User:{unique('nobody')}"
    literal = Acl(principal, Operation.READ, Type.TOPIC, "orders")
    prefixed = literal._replace(name="ord", pattern=Pattern.PREFIXED, permission=Permission.DENY)
    wildcard = literal._replace(name="*", host="127.0.0.9")
    on_group = literal._replace(type=Type.GROUP)
    assert try_create_acls(site.admin, literal, literal, version=version) == [Error.NONE] * 2
    create_acls(site.admin, literal, prefixed, wildcard, on_group)

    def found(**fields):
        return list_acls(site.admin, ANY_ACL._replace(principal=principal, **fields), version)

    assert found() == sorted([literal, prefixed, wildcard, on_group])
    assert found(name="orders") == [literal, on_group]
    assert found(name="orders", type=Type.TOPIC, pattern=Pattern.LITERAL) == [literal]
    assert found(name="order", pattern=Pattern.MATCH) == [wildcard, prefixed]
    assert found(permission=Permission.DENY) == [prefixed]
    assert found(host="127.0.0.9") == [wildcard]
    assert found(operation=Operation.ALL) == []

    filters = [
        literal.as_filter(),
        ANY_ACL._replace(principal=principal, name="orders").as_filter(),
    ]
    results = site.admin.call("delete_acls", version, filters=filters).filter_results
    assert [len(result.matching_acls) for result in results] == [1, 2]
    wait_until(lambda: found() == [wildcard, prefixed])


def test_a_bad_acl_is_refused_alone(site):
    good = Acl("User:nobody", Operation.READ, Type.TOPIC, unique("topic"))
    bad = [
        good._replace(name=""),
        good._replace(principal="nobody"),
        good._replace(type=Type.CLUSTER),
    ]
    assert try_create_acls(site.admin, *bad, good) == [Error.INVALID_REQUEST] * 3 + [Error.NONE]
    vague = [
        good._replace(type=Type.ANY),
        good._replace(pattern=Pattern.MATCH),
        good._replace(operation=Operation.ANY),
        good._replace(permission=Permission.ANY),
    ]
    assert Error.NONE not in try_create_acls(site.admin, *vague)


def test_each_operation_needs_its_own_acl_and_implies_describing(site, user, topic):
    def outcomes():
        codes = {
            "describe": user.client.describe_topic(topic).error_code,
            "write": user.client.produce(topic, [b"one"]).error_code,
            "read": user.client.fetch(topic).error_code,
            "configs": describe(user.client, Resource.TOPIC, topic).error_code,
        }
        assert set(codes.values()) <= {Error.NONE, Error.TOPIC_AUTHORIZATION_FAILED}
        return {name for name, code in codes.items() if code == Error.NONE}

    site.admin.create_topic(topic)
    assert outcomes() == set()
    assert user.client.metadata().topics == []
    user.grant(Operation.WRITE, Type.TOPIC, topic)
    assert outcomes() == {"describe", "write"}
    user.grant(Operation.READ, Type.TOPIC, topic[:8], Pattern.PREFIXED)
    assert outcomes() == {"describe", "write", "read"}
    user.grant(Operation.ALTER_CONFIGS, Type.TOPIC, "*")
    assert outcomes() == {"describe", "write", "read", "configs"}
    user.grant(Operation.WRITE, Type.TOPIC, "*", permission=Permission.DENY)
    assert outcomes() == {"describe", "read", "configs"}


def test_the_controller_judges_the_client_and_its_host_not_the_forwarding_broker(user, topic):
    def create(source):
        wanted = [{"name": topic, "num_partitions": 1, "replication_factor": 1}]
        reply = user.connect(source=source).call(
            "create_topics", 7, topics=wanted, timeout_ms=30000
        )
        return reply.topics[0]

    user.grant(Operation.CREATE, Type.TOPIC, topic, host="127.0.0.5")
    assert create("127.0.0.6").error_code == Error.TOPIC_AUTHORIZATION_FAILED
    created = create("127.0.0.5")
    assert created.error_code == Error.NONE
    assert created.topic_config_error_code == Error.TOPIC_AUTHORIZATION_FAILED


def test_a_missing_topic_is_neither_revealed_nor_created(site, user, topic):
    def ask():
        reply = user.client.call(
            "metadata", 12, topics=[{"name": topic}], allow_auto_topic_creation=True
        )
        return reply.topics[0].error_code

    assert ask() == Error.TOPIC_AUTHORIZATION_FAILED
    user.grant(Operation.DESCRIBE, Type.TOPIC, topic)
    assert ask() == Error.TOPIC_AUTHORIZATION_FAILED
    assert site.admin.describe_topic(topic).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    user.grant(Operation.CREATE, Type.CLUSTER, CLUSTER)
    wait_until(lambda: ask() == Error.NONE)


def test_a_producer_id_needs_the_right_to_write_somewhere(user):
    def ask():
        return user.client.call("init_producer_id", 4, transactional_id=None).error_code

    assert ask() == Error.CLUSTER_AUTHORIZATION_FAILED
    user.grant(Operation.WRITE, Type.TOPIC, "some", Pattern.PREFIXED)
    wait_until(lambda: ask() == Error.NONE)
    user.grant(Operation.ALL, Type.TOPIC, "so", Pattern.PREFIXED, Permission.DENY)
    assert ask() == Error.CLUSTER_AUTHORIZATION_FAILED


def test_authorised_operations_list_what_is_allowed(site, user, topic, group):
    def bits(*operations):
        return sum(1 << operation for operation in operations)

    site.admin.create_topic(topic)
    site.admin.wait_for_group_coordinator(group)
    user.grant(Operation.READ, Type.TOPIC, topic)
    user.grant(Operation.DELETE, Type.GROUP, group)
    user.grant(Operation.ALTER, Type.CLUSTER, CLUSTER)
    call = user.client.call

    reply = call("metadata", 12, topics=[{"name": topic}], include_topic_authorized_operations=True)
    assert reply.topics[0].topic_authorized_operations == bits(Operation.READ, Operation.DESCRIBE)
    reply = call("describe_groups", 5, groups=[group], include_authorized_operations=True)
    assert reply.groups[0].authorized_operations == bits(Operation.DELETE, Operation.DESCRIBE)
    reply = call("describe_cluster", 1, include_cluster_authorized_operations=True)
    assert reply.cluster_authorized_operations == bits(Operation.ALTER, Operation.DESCRIBE)


def test_librdkafka_works_with_the_usual_acls_and_not_without(site, user, topic, group):
    settings = {
        "bootstrap.servers": f"{site.node.host}:{site.node.ports['USERS']}",
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": user.name,
        "sasl.password": "secret",
    }

    def consume():
        consumer = Consumer(settings | {"group.id": group, "auto.offset.reset": "earliest"})
        try:
            consumer.subscribe([topic])
            message = wait_until(lambda: [m for m in [consumer.poll(0.2)] if m is not None])[0]
            if message.error():
                raise KafkaException(message.error())
            consumer.commit(message, asynchronous=False)
            return message.value()
        finally:
            consumer.close()

    site.admin.create_topic(topic)
    user.grant(Operation.WRITE, Type.TOPIC, topic)
    user.grant(Operation.READ, Type.TOPIC, topic)
    producer = Producer(settings | {"enable.idempotence": True})
    producer.produce(topic, b"one")
    assert producer.flush(60) == 0

    with pytest.raises(KafkaException) as refusal:
        consume()
    assert refusal.value.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED
    user.grant(Operation.READ, Type.GROUP, group)
    assert consume() == b"one"


def test_acls_outlast_a_crash_and_a_denial_is_logged(new_broker, topic):
    broker = new_broker(AUTHORIZER | {"allow.everyone.if.no.acl.found": True})
    client = broker.connect()
    client.create_topic(topic)
    create_acls(client, Acl("User:*", Operation.READ, Type.TOPIC, topic))

    client = broker.restart(kill=True).connect()
    assert client.produce(topic, [b"one"]).error_code == Error.TOPIC_AUTHORIZATION_FAILED
    broker.wait_for_log(
        f"denied Write on Topic {topic} to User:ANONYMOUS from 127.0.0.1 in Produce"
    )
    assert broker.metrics().value("klamm_authorization_denials_total") == 1


def test_an_acl_holds_on_every_broker_of_a_cluster(new_cluster, topic):
    cluster = new_cluster(2, CONFIG, controllers=1, listeners=LISTENERS)
    cluster.create_topic(topic)
    acl = Acl("User:user0", Operation.DESCRIBE, Type.TOPIC, topic)
    first, second = cluster.brokers
    user = log_in(second, "user0")

    assert user.describe_topic(topic).error_code == Error.TOPIC_AUTHORIZATION_FAILED
    assert try_create_acls(user, acl) == [Error.CLUSTER_AUTHORIZATION_FAILED]
    create_acls(first.connect(), acl)
    wait_until(lambda: user.describe_topic(topic).error_code == Error.NONE)
    first.connect().call("delete_acls", 3, filters=[acl.as_filter()])
    wait_until(lambda: user.describe_topic(topic).error_code == Error.TOPIC_AUTHORIZATION_FAILED)


def test_not_even_a_super_user_is_shown_a_secret(site):
    result = describe(site.admin, Resource.BROKER, 1, include_synonyms=True)
    [entry] = [e for e in result.configs if e.name == "listener.name.users.plain.sasl.jaas.config"]
    assert (entry.is_sensitive, entry.value) == (True, None)
    assert "user_user0" not in repr(result) + site.node.log


def test_a_quota_follows_the_authenticated_user(site, user):
    other = User(site)
    set_quotas(site.admin, {"user": user.name}, {"request_percentage": 0.0001})
    assert wait_until(lambda: user.client.metadata().throttle_time_ms) <= 1000
    assert other.client.metadata().throttle_time_ms == 0


@pytest.mark.parametrize(
    "config",
    [
        {"authorizer.class.name": "com.example.Authorizer"},
        {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"},
        {"super.users": "User:a,User:b"},
    ],
)
def test_a_setting_that_would_not_protect_stops_the_start(new_broker, config):
    broker = new_broker(config, start=False).start(wait=False)
    assert broker.wait_exit() == 1
    assert f"{next(iter(config))}: must be" in broker.log


@pytest.mark.full
def test_kafkas_acls_tool_adds_lists_and_removes(new_broker):
    def tool(*arguments):
        return kafka_tool("acls", "--bootstrap-server", broker.bootstrap, *arguments).stdout

    broker = new_broker(AUTHORIZER | {"super.users": "User:ANONYMOUS"})
    consumer = ["--allow-principal", "User:ann", "--consumer", "--topic", "t", "--group", "g"]
    tool("--add", *consumer)
    assert tool("--list").count("principal=User:ann") == 3
    tool("--remove", "--force", *consumer)
    assert list_acls(broker.connect()) == []
