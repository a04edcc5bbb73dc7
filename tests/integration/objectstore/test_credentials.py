"""Finds and refreshes AWS credentials. Every credential service here is a mock on loopback."""

import pytest

from support.backups import QUICK_BACKUPS, wait_for_backup
from support.cli import UNHEALTHY, klamm
from support.pki import new_authority
from support.s3 import FaultProxy
from support.s3.credential_services import ROLE_ARN, CredentialServices
from support.s3.signing import Keys
from support.util import wait_until

pytestmark = pytest.mark.full


@pytest.fixture
def proxy(s3):
    with FaultProxy(s3) as proxy:
        yield proxy


@pytest.fixture
def services(proxy):
    with CredentialServices(proxy) as services:
        yield services


@pytest.fixture
def url(s3):
    return {"klamm.tiered.url": f"s3://{s3.bucket().name}/prefix"}


@pytest.fixture
def check(url, tmp_path):
    def run(env, status=0, is_usable=True):
        settings = url | {"log.dirs": tmp_path / "data"}
        overrides = [f"--override={key}={value}" for key, value in settings.items()]
        report = klamm("check", *overrides, env=env, status=status).stdout
        assert ("can be written, read and listed" in report) == (is_usable and status == 0), report
        return report

    return run


def last_key(proxy):
    return proxy.requests[-1][2]


def test_the_usual_variables_are_enough(s3, check):
    keys = {"AWS_ACCESS_KEY_ID": s3.keys.id, "AWS_SECRET_ACCESS_KEY": f"{s3.keys.secret}\n"}
    check(keys | {"AWS_ENDPOINT_URL": f"{s3.url}/"})
    del keys["AWS_SECRET_ACCESS_KEY"]
    assert "without its secret" in check(keys | {"AWS_ENDPOINT_URL": s3.url}, UNHEALTHY)


def test_the_stores_certificate_is_verified(s3, url, check, tmp_path):
    identity = new_authority(tmp_path).issue()
    with FaultProxy(s3, identity) as proxy:
        env = {"AWS_ACCESS_KEY_ID": s3.keys.id, "AWS_SECRET_ACCESS_KEY": s3.keys.secret}
        env["AWS_ENDPOINT_URL"] = proxy.url
        assert "SSL certificate problem" in check(env, is_usable=False)
        assert proxy.requests == []
        check(env | {"AWS_CA_BUNDLE": str(identity.ca_path)})
        url["rsm.config.storage.aws.certificate.check.enabled"] = "false"
        check(env)


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_profile_gives_the_keys_and_the_endpoint(s3, check, tmp_path, encoding, line_end):
    files = {
        "config": [
            "[profile broker]  # a comment",
            f"endpoint_url = {s3.url}",
            "s3 =",
            "  region = nested-and-ignored",
            "[default]",
            "region = not-this-one",
        ],
        "credentials": [
            "[broker]",
            "; a comment",
            f"aws_access_key_id={s3.keys.id}",
            f"aws_secret_access_key = {s3.keys.secret}  ",
        ],
    }
    (tmp_path / ".aws").mkdir()
    for name, lines in files.items():
        (tmp_path / ".aws" / name).write_bytes(line_end.join(lines).encode(encoding))
    env = {"HOME": str(tmp_path), "AWS_CONFIG_FILE": "", "AWS_SHARED_CREDENTIALS_FILE": ""}
    check(env | {"AWS_PROFILE": "broker"})
    wrong = {"AWS_PROFILE": "other", "AWS_ENDPOINT_URL": s3.url}
    assert "no profile named other" in check(env | wrong, UNHEALTHY)


def test_a_profile_assumes_a_role_at_the_servers_own_sts(s3, proxy, check, tmp_path):
    (tmp_path / "config").write_text(
        f"[default]\nrole_arn = {ROLE_ARN.replace('aws', 'minio', 1)}\nsource_profile = keys\n"
        f"[profile keys]\naws_access_key_id = {s3.keys.id}\n"
        f"aws_secret_access_key = {s3.keys.secret}\n"
    )
    endpoints = {"AWS_ENDPOINT_URL_STS": s3.url, "AWS_ENDPOINT_URL_S3": proxy.url}
    check(endpoints | {"AWS_CONFIG_FILE": str(tmp_path / "config")})
    assert last_key(proxy) != s3.keys.id


@pytest.mark.parametrize("source", ["web identity", "container", "instance"])
def test_temporary_credentials_are_refreshed(new_broker, url, proxy, services, tmp_path, source):
    env = services.environment(source, tmp_path) | {"AWS_ENDPOINT_URL_S3": proxy.url}
    services.lifetime = 4
    node = new_broker(url | QUICK_BACKUPS, env=env)
    first = proxy.requests[0][2]
    assert first in proxy.issued
    services.lifetime = 3600
    short_lived = set(proxy.issued)
    wait_until(lambda: last_key(proxy) not in short_lived, "a refresh before the expiry")

    # The store may also refuse credentials before their time.
    proxy.expired |= set(proxy.issued)
    wait_for_backup(node)
    assert last_key(proxy) not in proxy.expired
    node.stop()
    assert not any(
        keys.secret in node.log or keys.token in node.log for keys in proxy.issued.values()
    )


def test_a_refused_token_is_named(proxy, services, check, tmp_path):
    env = services.environment("web identity", tmp_path) | {"AWS_ENDPOINT_URL_S3": proxy.url}
    (tmp_path / "token").write_text("wrong")
    assert "STS answered with HTTP status 400, InvalidIdentityToken" in check(env, UNHEALTHY)


def test_the_containers_token_goes_unencrypted_only_to_known_local_hosts(
    proxy, services, check, tmp_path
):
    env = services.environment("container", tmp_path) | {"AWS_ENDPOINT_URL_S3": proxy.url}
    # libcurl resolves this name to loopback, so the mock would answer if it were asked.
    env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"http://agent.localhost:{services.port}/container"
    assert "must use https" in check(env, UNHEALTHY)
    assert not proxy.issued


def test_the_plug_ins_credentials_file_is_read_again(new_broker, url, proxy, tmp_path):
    path = tmp_path / "credentials.properties"

    def rotate(keys):
        proxy.expired |= set(proxy.issued)
        proxy.issued[keys.id] = keys
        path.with_suffix(".new").write_text(
            f"rsm.config.storage.aws.access.key.id={keys.id}\n"
            f"aws.secret.access.key={keys.secret}\naws.session.token={keys.token}\n"
        )
        path.with_suffix(".new").rename(path)

    rotate(Keys("first", "secret-1", "token-1"))
    config = url | QUICK_BACKUPS | {"rsm.config.storage.aws.credentials.file": path}
    node = new_broker(config, env={"AWS_ENDPOINT_URL": proxy.url})
    rotate(Keys("second", "secret-2", "token-2"))
    wait_for_backup(node)
    assert last_key(proxy) == "second"
    node.stop()
