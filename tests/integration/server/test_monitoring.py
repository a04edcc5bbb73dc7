"""The alert rules and the dashboard in config/monitoring."""

import contextlib
import json
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from support.paths import CACHE, ROOT
from support.pki import new_authority
from support.processes import run, spawn
from support.share_groups import alter_offsets
from support.tiering import store_config
from support.util import file_lock, wait_until

RULES = ROOT / "config" / "monitoring" / "alerts.yml"
DASHBOARD = ROOT / "config" / "monitoring" / "dashboard.json"
MANUAL = ROOT / "docs/reference/monitoring.md"
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")


def prometheus_program(name):
    script = '. "$0" && need_unpacked "$1" prometheus && command -v "$1"'
    with file_lock(CACHE / "packages.lock"):
        return run(["bash", "-c", script, ROOT / "scripts" / "lib.sh", name]).stdout.strip()


def test_each_alert_fires_when_it_should_and_only_then():
    run([prometheus_program("promtool"), "test", "rules", RULE_TESTS])
    alerts = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text()))
    assert alerts == set(re.findall(r"`(Klamm\w+)`", MANUAL.read_text()))


@pytest.mark.parametrize("path", [RULES, DASHBOARD, MANUAL], ids=lambda p: p.name)
def test_every_metric_that_is_named_exists(path):
    page = (ROOT / "docs/reference/metrics.md").read_text()
    known = set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE))
    text = path.read_text()
    named = {name.removesuffix("_bucket") for name in re.findall(r"\b(?:klamm|process)_\w+", text)}
    assert named
    assert named <= known


@contextlib.contextmanager
def scraping(node, directory, **options):
    """Yields a function that gives the values of a query."""
    job = {"job_name": "klamm", "static_configs": [{"targets": [f"{node.host}:{node.http_port}"]}]}
    job |= options
    config = directory / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    address = f"127.0.0.1:{node.spare_port()}"
    command = [prometheus_program("prometheus"), f"--config.file={config}"]
    command += [f"--web.listen-address={address}", f"--storage.tsdb.path={directory / 'tsdb'}"]

    def query(text):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        with urllib.request.urlopen(url) as response:
            return [float(row["value"][1]) for row in json.load(response)["data"]["result"]]

    def is_scraping():
        with contextlib.suppress(OSError):
            return query("up") == [1]
        return False

    with spawn(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_scraping, "Prometheus's first scrape")
            yield query
        finally:
            process.kill()


@pytest.mark.full
def test_every_query_finds_data_in_a_real_prometheus(new_broker, topic, group, tmp_path):
    identity = new_authority(tmp_path).issue()
    config = identity.broker_config() | store_config(tmp_path / "store")
    node = new_broker(config, listeners={"OPEN": "PLAINTEXT", "TLS": "SSL"})
    client = node.connect()
    client.create_topic(topic, config={"remote.storage.enable": True})
    client.wait_for_group_coordinator(group)
    client.commit_offset(group, topic, 0)
    alter_offsets(client, f"share-{group}", topic, [(0, 0)])

    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    variables = {"$job": "klamm", "$instance": ".*", "$__rate_interval": "1m"}
    queries = [re.sub(r"\$\w+", lambda match: variables[match[0]], text) for text in queries]
    # An alert's labels are as easy to get wrong, so its selectors must find something too.
    rules = re.sub(r"(summary|description): .*", "", RULES.read_text())
    queries += re.findall(r"klamm_\w+(?:\{.*?\})?", rules)

    with scraping(node, tmp_path) as query:
        pending = set(queries)

        def all_have_data():
            client.produce(topic, [b"record"])
            client.fetch(topic)
            client.produce("absent", [b"record"])
            # NaN, the percentile of nothing, fails the comparison.
            pending.difference_update([q for q in pending if any(v >= 0 for v in query(q))])
            return not pending

        try:
            wait_until(all_have_data)
        finally:
            assert not pending


@pytest.mark.full
def test_prometheus_scrapes_with_tls_and_the_token_as_the_guide_says(new_broker, tmp_path):
    identity = new_authority(tmp_path).issue()
    token = tmp_path / "http-token"
    token.write_text("0123456789abcdef\n")
    guide = (ROOT / "docs/guides/monitor.md").read_text().replace("/run/secrets", str(tmp_path))
    lines = re.search(r"^klamm.http.tls=.*?(?=```)", guide, re.MULTILINE | re.DOTALL)[0]
    node = new_broker(identity.broker_config() | dict(line.split("=") for line in lines.split()))
    assert node.http("/metrics")[0] == 403
    options = {"scheme": "https", "tls_config": {"ca_file": str(identity.ca_path)}}
    with scraping(
        node, tmp_path, authorization={"credentials_file": str(token)}, **options
    ) as query:
        wait_until(lambda: query("klamm_controller_active") == [1])
