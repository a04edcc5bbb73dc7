"""Walks every API that has a schema, so that a new one cannot skip its checks: each is refused
before authentication, and refused to a client without an ACL."""

import contextlib

import pytest

from support.acls import AUTHORIZER, list_acls
from support.codec import APIS, ZERO_UUID, default_of
from support.configs import Resource
from support.errors import Error
from support.records import build_batch
from support.wire import ClosedError

CONFIG = AUTHORIZER | {
    "super.users": "User:admin",
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.users.plain.sasl.jaas.config": (
        'org.apache.kafka.common.security.plain.PlainLoginModule required user_admin="secret";'
    ),
}

DENIALS = {
    Error.TOPIC_AUTHORIZATION_FAILED,
    Error.GROUP_AUTHORIZATION_FAILED,
    Error.CLUSTER_AUTHORIZATION_FAILED,
    Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    Error.DELEGATION_TOKEN_REQUEST_NOT_ALLOWED,
}

NEEDS_NO_LOGIN = {"api_versions", "sasl_handshake", "sasl_authenticate"}

# As in Kafka, these need no ACL. A listing must come back empty instead.
NEEDS_NO_ACL = {
    "PLAINTEXT": NEEDS_NO_LOGIN
    | {"describe_cluster", "get_telemetry_subscriptions", "push_telemetry"},
    "CONTROLLER": NEEDS_NO_LOGIN,
}
LISTINGS = {
    "describe_log_dirs": "results",
    "list_groups": "groups",
    "list_transactions": "transaction_states",
}

# The name of a topic and of a group, and the value of every string in a request.
NAME = "guarded"

# For fields in which a guess would be refused as malformed before it is authorised.
VALUES = {
    "resource_type": Resource.TOPIC,
    "resource_types": [Resource.TOPIC],
    "acks": 1,
    "timeout_ms": 30000,
    "records": build_batch([b"forged"]),
    "states_filter": [],
    "types_filter": [],
    "state_filters": [],
    "producer_id_filters": [],
    "transactional_id_pattern": None,
    "cursor": None,
}
VALUES_BY_API = {
    "produce": {"transactional_id": None},
    "describe_cluster": {"endpoint_type": 2},
    "delete_topics": {"topic_id": ZERO_UUID},
}


def fill(struct, topic_id, values):
    """A request with one element in each array."""

    def one(field):
        if field.struct:
            return fill(field.struct, topic_id, values)
        if field.type == "uuid":
            return topic_id
        if field.type == "string":
            return NAME
        return 0 if field.is_array else default_of(field)

    def value(field):
        if field.name in values:
            return values[field.name]
        return [one(field)] if field.is_array else one(field)

    return {field.name: value(field) for field in struct.fields}


def error_codes(value):
    if isinstance(value, list):
        return {code for item in value for code in error_codes(item)}
    if isinstance(value, dict):
        own = {code for key, code in value.items() if key.endswith("error_code")}
        return own | error_codes(list(value.values()))
    return set()


class Site:
    def __init__(self, lab):
        listeners = {"PLAINTEXT": "PLAINTEXT", "USERS": "SASL_PLAINTEXT"}
        self.node = lab.broker(CONFIG, listeners=listeners)
        self.admin = self.node.connect("USERS")
        self.admin.call("sasl_handshake", 1, mechanism="PLAIN")
        self.admin.call("sasl_authenticate", 2, auth_bytes=b"\0admin\0secret")
        self.topic_id = self.admin.create_topic(NAME)
        self.admin.produce(NAME, [b"secret"])
        self.admin.wait_for_group_coordinator(NAME)
        assert self.admin.commit_offset(NAME, NAME, 1) == Error.NONE

    def request(self, name, version):
        # Metadata has had a field for ids since two versions before it could be used.
        topic_id = ZERO_UUID if name == "metadata" and version < 12 else self.topic_id
        return fill(APIS[name].request.body, topic_id, VALUES | VALUES_BY_API.get(name, {}))

    def assert_untouched(self):
        assert [record.value for record in self.admin.read_all(NAME)] == [b"secret"]
        assert self.admin.committed_offset(NAME, NAME).committed_offset == 1
        assert len(self.admin.describe_topic(NAME).partitions) == 1
        assert list_acls(self.admin) == []


@pytest.fixture(scope="module")
def site(module_lab):
    return Site(module_lab)


def test_every_advertised_api_has_a_schema_to_walk(site):
    known = {api.key for api in APIS.values()}
    for listener in NEEDS_NO_ACL:
        assert set(site.node.connect(listener).api_versions()) <= known


def test_no_api_is_served_before_authentication(site):
    for name in sorted(APIS.keys() - NEEDS_NO_LOGIN):
        with site.node.connect("USERS") as client:
            version = APIS[name].request.versions[-1]
            client.send(name, version, site.request(name, version))
            client.wait_closed()
    site.assert_untouched()


def is_refused(name, reply):
    if name in LISTINGS:
        return reply[LISTINGS[name]] == []
    codes = error_codes(reply) - {Error.NONE}
    return bool(codes) and codes <= DENIALS and b"secret" not in repr(reply).encode()


def ask(site, listener, name, version):
    """None if the connection closes."""
    with site.node.connect(listener) as client, contextlib.suppress(ClosedError):
        return client.call(name, version, site.request(name, version))
    return None


@pytest.mark.parametrize("listener", NEEDS_NO_ACL)
def test_no_api_is_served_without_an_acl(site, listener):
    advertised = site.node.connect(listener).api_versions()
    served = {}
    for name in sorted(APIS.keys() - NEEDS_NO_ACL[listener]):
        request = APIS[name].request
        versions = [v for v in request.versions if v in advertised.get(request.key, ())]
        for version in versions or request.versions[-1:]:
            reply = ask(site, listener, name, version)
            # One that is not advertised may close the connection instead.
            if not (is_refused(name, reply) if reply else not versions):
                served[name, version] = reply
    assert not served, "\n".join(f"{call}: {reply}" for call, reply in served.items())
    site.assert_untouched()
