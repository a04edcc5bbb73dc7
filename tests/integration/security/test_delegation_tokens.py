"""The delegation token APIs and logins by token. The tests that take `node` also run on Kafka."""

import base64
import functools
import hmac
import time
from types import SimpleNamespace

import pytest

from support.acls import Acl, Operation, Type, create_acls
from support.admin import set_config
from support.configs import Resource, entries, try_alter
from support.delegation_tokens import (
    CONFIG,
    LISTENERS,
    SECRET,
    can_log_in,
    connect_as,
    connect_with,
    create,
    describe,
    expire,
    log_in,
    password_of,
    principal,
    renew,
    try_create,
)
from support.errors import Error
from support.pki import new_authority
from support.util import wait_until
from support.wire import ClosedError

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
UNKNOWN_TOKEN = SimpleNamespace(token_id="unknown", hmac=bytes(64))
LIMIT = "klamm.delegation.token.max.memory.bytes"


@pytest.fixture(scope="module")
def node_of(module_lab):
    return functools.cache(lambda kind: module_lab.broker(CONFIG, kind=kind, listeners=LISTENERS))


@pytest.fixture
def node(node_of, kind):
    return node_of(kind)


@pytest.fixture
def klamm(node_of):
    return node_of("klamm")


def now_ms():
    return int(time.time() * 1000)


def wait_past(timestamp_ms):
    wait_until(lambda: now_ms() > timestamp_ms + 1, "the token to expire")


def errors_of_every_api(client, token=UNKNOWN_TOKEN):
    replies = [
        try_create(client),
        renew(client, token),
        expire(client, token),
        client.call("describe_delegation_token", 3, owners=None),
    ]
    return {reply.error_code for reply in replies}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_token_is_created_and_described(node, version):
    ann = connect_as(node, "ann")
    before_ms = now_ms()
    token = create(ann, renewers=[principal("bob"), principal("a:b")], version=version)

    assert (token.principal_type, token.principal_name) == ("User", "ann")
    assert token.hmac == hmac.digest(SECRET.encode(), token.token_id.encode(), "sha512")
    assert before_ms <= token.issue_timestamp_ms <= now_ms()
    assert token.expiry_timestamp_ms == token.issue_timestamp_ms + DAY_MS
    assert token.max_timestamp_ms == token.issue_timestamp_ms + 7 * DAY_MS
    listed = describe(ann, version=version)[token.token_id]
    assert (listed.principal_name, listed.hmac) == ("ann", token.hmac)
    assert listed.renewers == [principal("bob"), principal("a:b")]
    assert listed.issue_timestamp == token.issue_timestamp_ms
    assert listed.expiry_timestamp == token.expiry_timestamp_ms
    assert listed.max_timestamp == token.max_timestamp_ms


@pytest.mark.parametrize("digest", ["sha256", "sha512"])
def test_a_token_logs_in_as_its_owner_until_it_expires(node, topic, digest):
    admin = node.connect()
    admin.create_topic(topic)
    create_acls(admin, Acl("User:ann", Operation.WRITE, Type.TOPIC, topic))

    for owner, error in [("ann", Error.NONE), ("bob", Error.TOPIC_AUTHORIZATION_FAILED)]:
        token = create(connect_as(node, owner), lifetime_ms=HOUR_MS)
        for _ in range(2):  # The second login finds the keys in the cache.
            client = node.connect("SECURE")
            reply = log_in(client, token.token_id, password_of(token), digest=digest)
            assert reply.error_code == Error.NONE
            assert token.expiry_timestamp_ms - now_ms() <= reply.session_lifetime_ms <= HOUR_MS
            assert client.produce(topic, [b"x"]).error_code == error


def test_only_the_right_id_and_hmac_with_tokenauth_log_in(node):
    ann = connect_as(node, "ann")
    token, other = create(ann), create(ann)
    assert can_log_in(node, token)
    assert can_log_in(node, other)
    for name, password, extensions in [
        (token.token_id, password_of(other), ",tokenauth=true"),
        ("ann", password_of(token), ",tokenauth=true"),
        (token.token_id, password_of(token), ",tokenauth=false"),
        (token.token_id, password_of(token), ""),
    ]:
        reply = log_in(node.connect("SECURE"), name, password, extensions=extensions)
        assert reply.error_code == Error.SASL_AUTHENTICATION_FAILED


def test_the_apis_refuse_anonymous_clients_and_token_holders(node):
    token = create(connect_as(node, "ann"))
    not_allowed = Error.DELEGATION_TOKEN_REQUEST_NOT_ALLOWED
    assert errors_of_every_api(node.connect(), token) == {not_allowed}
    assert errors_of_every_api(connect_with(node, token), token) == {not_allowed}
    assert try_create(node.connect("CONTROLLER")).error_code == not_allowed


def test_creating_a_token_for_another_user_needs_an_acl(node):
    scheduler = connect_as(node, "scheduler")
    create_acls(
        node.connect(), Acl("User:scheduler", Operation.CREATE_TOKENS, Type.USER, "User:job")
    )

    refusal = try_create(scheduler, owner=principal("ann"))
    assert refusal.error_code == Error.DELEGATION_TOKEN_AUTHORIZATION_FAILED
    token = create(scheduler, owner=principal("job"))
    assert (token.principal_name, token.token_requester_principal_name) == ("job", "scheduler")
    assert describe(scheduler)[token.token_id].token_requester_principal_name == "scheduler"
    assert renew(scheduler, token).error_code == Error.DELEGATION_TOKEN_OWNER_MISMATCH


def test_resources_that_are_open_by_default_do_not_include_tokens(module_lab):
    node = module_lab.broker(
        CONFIG | {"allow.everyone.if.no.acl.found": "true"}, listeners=LISTENERS
    )
    ann, eve = connect_as(node, "ann"), connect_as(node, "eve")
    token = create(ann)
    assert token.token_id in describe(ann)

    assert describe(eve) == {}
    refusal = try_create(eve, owner=principal("ANONYMOUS"))
    assert refusal.error_code == Error.DELEGATION_TOKEN_AUTHORIZATION_FAILED


def test_a_renewer_must_be_a_user(node):
    reply = try_create(connect_as(node, "ann"), renewers=[principal("staff", "Group")])
    assert reply.error_code == Error.INVALID_PRINCIPAL_TYPE


def test_a_listing_has_only_the_tokens_that_the_client_may_see(node):
    admin, bob, eve = node.connect(), connect_as(node, "bob"), connect_as(node, "eve")
    ann = connect_as(node, "ann")
    private, granted = create(ann).token_id, create(ann).token_id
    renewable = create(ann, renewers=[principal("bob")]).token_id
    of_bob = create(bob).token_id

    def seen_by(client, owners=None):
        return describe(client, owners).keys() & {private, granted, renewable, of_bob}

    assert seen_by(bob) == {renewable, of_bob}
    assert seen_by(bob, [principal("ann")]) == {renewable}
    assert seen_by(bob, []) == set()
    assert seen_by(eve) == set()
    create_acls(admin, Acl("User:eve", Operation.DESCRIBE, Type.DELEGATION_TOKEN, granted))
    assert seen_by(eve) == {granted}
    create_acls(admin, Acl("User:eve", Operation.DESCRIBE_TOKENS, Type.USER, "User:bob"))
    assert seen_by(eve) == {granted, of_bob}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("change", [renew, expire])
def test_the_owner_and_the_renewers_change_the_expiry(node, change, version):
    ann, bob, eve = (connect_as(node, user) for user in ("ann", "bob", "eve"))
    token = create(ann, renewers=[principal("bob")], lifetime_ms=3 * HOUR_MS)

    assert change(eve, token, 1, version).error_code == Error.DELEGATION_TOKEN_OWNER_MISMATCH
    assert change(ann, UNKNOWN_TOKEN, 1, version).error_code == Error.DELEGATION_TOKEN_NOT_FOUND
    before_ms = now_ms()
    expiry_ms = change(bob, token, HOUR_MS, version).expiry_timestamp_ms
    assert before_ms <= expiry_ms - HOUR_MS <= now_ms()
    wait_until(lambda: describe(ann)[token.token_id].expiry_timestamp == expiry_ms)
    assert change(ann, token, 2**63 - 1, version).expiry_timestamp_ms == token.max_timestamp_ms


def test_a_revoked_token_is_gone(node):
    ann = connect_as(node, "ann")
    token = create(ann)
    assert expire(ann, token).error_code == Error.NONE
    wait_until(lambda: token.token_id not in describe(ann), "the token's removal")
    assert not can_log_in(node, token)
    assert renew(ann, token).error_code == Error.DELEGATION_TOKEN_NOT_FOUND


def test_an_expired_token_can_only_be_removed(node):
    ann = connect_as(node, "ann")
    create(ann)  # A new controller checks for expired tokens as soon as there is one.
    token = create(ann, lifetime_ms=1)
    wait_past(token.expiry_timestamp_ms)
    assert renew(ann, token).error_code == Error.DELEGATION_TOKEN_EXPIRED
    assert expire(ann, token, HOUR_MS).error_code == Error.DELEGATION_TOKEN_EXPIRED
    assert node.is_kafka or not can_log_in(node, token)
    assert expire(ann, token).error_code == Error.NONE


@pytest.mark.parametrize("period_ms", [-1, 0], ids=["revoked", "cut-short"])
def test_a_session_ends_with_its_token(klamm, period_ms):
    ann = connect_as(klamm, "ann")
    token = create(ann)
    holder = connect_with(klamm, token)
    holder.metadata()

    wait_past(expire(ann, token, period_ms).expiry_timestamp_ms)
    with pytest.raises(ClosedError):
        holder.metadata()
    ann.metadata()


def test_a_session_continues_with_another_token_of_the_same_owner(klamm):
    ann = connect_as(klamm, "ann")
    first, second, of_bob = create(ann), create(ann), create(connect_as(klamm, "bob"))
    holder = connect_with(klamm, first)

    assert log_in(holder, second.token_id, password_of(second)).error_code == Error.NONE
    expire(ann, first)
    assert try_create(holder).error_code == Error.DELEGATION_TOKEN_REQUEST_NOT_ALLOWED
    reply = log_in(holder, of_bob.token_id, password_of(of_bob))
    assert reply.error_code == Error.SASL_AUTHENTICATION_FAILED


@pytest.mark.parametrize("owner", [principal("ann", "Group"), principal("ann\0x")])
def test_no_token_is_made_that_would_log_in_as_someone_else(klamm, owner):
    name = f"{owner['principal_type']}:{owner['principal_name']}"
    create_acls(klamm.connect(), Acl("User:eve", Operation.CREATE_TOKENS, Type.USER, name))
    reply = try_create(connect_as(klamm, "eve"), owner=owner)
    assert reply.error_code == Error.INVALID_PRINCIPAL_TYPE


def test_over_tls_alone_the_apis_need_a_client_certificate(new_broker, tmp_path):
    root = new_authority(tmp_path)
    config = {"delegation.token.secret.key": SECRET, "ssl.client.auth": "requested"}
    node = new_broker(
        root.issue().broker_config() | config, listeners={"OPEN": "PLAINTEXT", "TLS": "SSL"}
    )
    anonymous = node.connect("TLS", tls=root.client_context(None))
    assert errors_of_every_api(anonymous) == {Error.DELEGATION_TOKEN_REQUEST_NOT_ALLOWED}
    known = node.connect("TLS", tls=root.client_context(root.issue("CN=ann")))
    assert create(known).principal_name == "CN=ann"


def test_tokens_follow_the_secret_key(new_broker):
    node = new_broker(CONFIG, listeners=LISTENERS)
    token = create(connect_as(node, "ann"))

    node.restart({"delegation.token.secret.key": ""})
    assert errors_of_every_api(connect_as(node, "ann")) == {Error.DELEGATION_TOKEN_AUTH_DISABLED}
    unkeyed = hmac.digest(b"", token.token_id.encode(), "sha512")
    assert not can_log_in(node, SimpleNamespace(token_id=token.token_id, hmac=unkeyed))
    node.wait_for_log("delegation.token.secret.key is not set")

    node.restart({"delegation.token.secret.key": "another"})
    assert not can_log_in(node, token)


def test_tokens_outlive_a_snapshot_and_a_crash_and_expired_ones_are_removed(new_broker):
    """There are more tokens than the controller checks, or a broker lists, in one step."""
    config = {"metadata.log.max.record.bytes.between.snapshots": 20_000}
    node = new_broker(CONFIG | config, listeners=LISTENERS)
    ann = connect_as(node, "ann")
    create(ann, renewers=[principal("bob")])
    tokens = [try_create(ann, lifetime_ms=1 if n % 2 else -1) for n in range(1200)]
    expired = {token.token_id for token in tokens[1::2]}
    kept = {key: token for key, token in describe(ann).items() if key not in expired}
    assert len(kept) == 601
    with connect_as(node, "ann") as impatient:  # It hangs up during a listing of several steps.
        impatient.send("describe_delegation_token", 3, owners=None)
    assert len(describe(ann)) == 1201
    wait_until(lambda: list(node.data_dir.glob("__cluster_metadata-0/*.checkpoint")), "a snapshot")

    ann = connect_as(node.restart(kill=True), "ann")
    wait_until(lambda: describe(ann) == kept, "the removal of the expired tokens")
    for token in (kept[min(kept)], kept[max(kept)]):
        assert can_log_in(node, token)
        assert renew(ann, token).error_code == Error.NONE


def test_the_controller_uses_the_configured_periods(new_broker):
    config = {
        "delegation.token.expiry.time.ms": 1,
        "delegation.token.max.lifetime.ms": HOUR_MS,
        "delegation.token.expiry.check.interval.ms": 50,
    }
    ann = connect_as(new_broker(CONFIG | config, listeners=LISTENERS), "ann")
    for _ in range(2):
        token = try_create(ann, lifetime_ms=DAY_MS)
        assert token.expiry_timestamp_ms == token.issue_timestamp_ms + 1
        assert token.max_timestamp_ms == token.issue_timestamp_ms + HOUR_MS
        wait_until(lambda: not describe(ann), "the token's removal")


def test_tokens_past_the_limit_are_refused_and_nothing_else_is(new_broker):
    node = new_broker(CONFIG | {LIMIT: 1000}, listeners=LISTENERS)
    ann = connect_as(node, "ann")
    assert try_create(ann, renewers=[principal("")] * 100).error_code == Error.POLICY_VIOLATION
    tokens = [create(ann) for _ in range(3)]

    assert try_create(ann).error_code == Error.POLICY_VIOLATION
    node.wait_for_log(f"refused a delegation token to User:ann: .*{LIMIT}")
    assert len(describe(ann)) == 3
    assert renew(ann, tokens[0]).error_code == Error.NONE
    assert expire(ann, tokens[1]).error_code == Error.NONE
    create(ann)
    set_config(node, LIMIT, 2000)
    create(ann)


def test_a_broker_forwards_to_the_controller_and_every_broker_ends_the_session(new_cluster):
    cluster = new_cluster(2, CONFIG, listeners=LISTENERS)
    ann = connect_as(cluster[2], "ann")
    token = create(ann)
    holder = connect_with(cluster[1], token)

    assert expire(ann, token).error_code == Error.NONE
    wait_until(lambda: not can_log_in(cluster[1], token), "the other broker to refuse the token")
    with pytest.raises(ClosedError):
        holder.metadata()


def test_no_log_page_or_file_has_the_secret_or_an_hmac(new_broker):
    node = new_broker(CONFIG, listeners=LISTENERS)
    loggers = dict.fromkeys(entries(node.connect(), Resource.LOGGERS, node.node_id), "TRACE")
    assert (
        try_alter(node.connect(), Resource.LOGGERS, node.node_id, loggers).error_code == Error.NONE
    )
    ann = connect_as(node, "ann")
    token = create(ann)
    holder = connect_with(node, token)
    holder.metadata()
    swapped = log_in(node.connect("SECURE"), password_of(token).replace("=", "=3D"), token.token_id)
    assert swapped.error_code == Error.SASL_AUTHENTICATION_FAILED
    node.wait_for_log("delegation token that does not exist")
    renew(ann, token)

    pages = [node.http(path)[1] for path in ("/", "/cluster", "/connections", "/metrics")]
    settings = entries(node.connect(), Resource.BROKER, node.node_id)
    assert settings["delegation.token.secret.key"].is_sensitive
    shown = "".join([*pages, repr(settings), node.log]).encode()
    stored = b"".join(path.read_bytes() for path in node.data_dir.glob("__cluster*/*.log"))
    assert token.token_id.encode() in shown
    assert token.token_id.encode() in stored
    forms = [token.hmac, token.hmac.hex().encode(), base64.b64encode(token.hmac), SECRET.encode()]
    assert not [form for form in forms if form[:16] in shown + stored]
