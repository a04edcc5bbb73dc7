"""The Helm chart, installed on a real control plane, with its pods run from the real image."""

import base64
import json
import re
import socket
import urllib.request

import pytest

from support.cli import klamm
from support.deploy.api_server import CHART, ControlPlane, helm
from support.deploy.kubelet import Kubelet
from support.logins import jaas
from support.pki import new_authority
from support.secret_volume import tls_secret
from support.util import WAIT_SECONDS, unique, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

IMAGE = {"image": {"repository": "klamm"}}
ZONES = ["east", "east", "west", "north"]
ZONE_LABEL = "topology.kubernetes.io/zone"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("kubernetes"))
    try:
        plane.start()
        for index, zone in enumerate(ZONES):
            name = f"machine-{index}"
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, ZONE_LABEL: zone}}
            status = {"allocatable": {"cpu": "8", "memory": "32Gi", "pods": "100"}}
            plane.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        define_service_monitors(plane)
        yield plane
    finally:
        plane.close()


def define_service_monitors(api):
    """A definition that accepts any fields, in place of the Prometheus Operator's."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"plural": "servicemonitors", "kind": "ServiceMonitor"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": "servicemonitors.monitoring.coreos.com"}, "spec": spec}
    api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)


class Release:
    """The release "klamm", in a new namespace that enforces the restricted Pod Security level."""

    def __init__(self, api, image, directory, network):
        self.api = api
        self.namespace = unique("n").replace("_", "-")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": self.namespace, "labels": labels}}
        api.call("POST", "/api/v1/namespaces", namespace)
        for _ in ZONES:
            spec = {
                "capacity": {"storage": "20Gi"},
                "accessModes": ["ReadWriteOnce"],
                "hostPath": {"path": "/unused"},
            }
            volume = {"metadata": {"generateName": "disk-"}, "spec": spec}
            api.call("POST", "/api/v1/persistentvolumes", volume)
        self.kubelet = Kubelet(api, self.namespace, image, directory, network)
        self.pods = self.kubelet.pods
        self.domain = f"klamm-nodes.{self.namespace}.svc.cluster.local"

    def get(self, path, group="api/v1"):
        return self.api.call("GET", f"/{group}/namespaces/{self.namespace}/{path}")

    def apply(self, values, **options):
        words = ["upgrade", "--install", "klamm", CHART, "--namespace", self.namespace]
        return self.api.helm(*words, values=IMAGE | values, **options)

    def set_secret(self, name, files):
        data = {key: base64.b64encode(text.encode()).decode() for key, text in files.items()}
        secret, path = {"metadata": {"name": name}, "data": data}, f"{self.kubelet.prefix}/secrets"
        if self.api.request("POST", path, secret)[0] != 201:
            self.api.call("PUT", f"{path}/{name}", secret)

    def wait(self, condition, what):
        wait_until(lambda: self.kubelet.sync() or condition(), what, 4 * WAIT_SECONDS)

    def wait_rolled_out(self):
        def is_rolled_out():
            resource = self.get("statefulsets/klamm", "apis/apps/v1")
            status, replicas = resource["status"], resource["spec"]["replicas"]
            counts = {status.get(key) for key in ("replicas", "readyReplicas", "updatedReplicas")}
            is_current = status.get("observedGeneration") == resource["metadata"]["generation"]
            return is_current and counts == {replicas}

        self.wait(is_rolled_out, "the rollout")

    def klamm(self, *words, **options):
        return self.pods["klamm-1"].container.execute("klamm", *words, **options)

    def evict(self, name):
        """Returns the HTTP status of a dry run."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"{self.kubelet.prefix}/pods/{name}/eviction?dryRun=All"
        return self.api.request("POST", path, eviction)[0]


@pytest.fixture
def release(api, image, tmp_path, network):
    made = Release(api, image, tmp_path, network)
    yield made
    made.kubelet.close()


def test_a_cluster_forms_grows_and_is_monitored(release):
    values = {"config": {"log.retention.bytes": 10**12}, "serviceMonitor": {"enabled": True}}
    release.apply(values)
    release.wait_rolled_out()
    brokers = json.loads(release.klamm("cluster", "status", "--json").stdout)["brokers"]
    assert [(broker["broker"], broker["address"]) for broker in brokers] == [
        (i, f"klamm-{i}.{release.domain}:9092") for i in range(3)
    ]
    assert sorted(broker["rack"] for broker in brokers) == ["east", "north", "west"]
    assert re.search(
        r"log\.retention\.bytes .* 1000000000000\n",
        release.klamm("config", "get", "--broker", 0).stdout,
    )
    for pod in release.pods.values():
        assert pod.probe("startupProbe")
        assert pod.probe("livenessProbe")
        assert "WARN  config" not in pod.container.log
    assert_monitored(release)

    release.apply(values | {"replicas": 4})
    release.wait_rolled_out()
    status = json.loads(release.klamm("cluster", "status", "--json", check=False).stdout)
    assert (len(status["brokers"]), len(status["controllers"])) == (4, 3)
    assert not release.kubelet.stops
    assert "set allowScaleDown" in release.apply(values, check=False).stderr
    refusal = release.apply({"replicas": 5, "voters": 5}, check=False)
    assert "voters cannot change: the cluster was formed with 3" in refusal.stderr

    release.api.helm("uninstall", "klamm", "--namespace", release.namespace)
    for pod in release.pods.values():
        pod.container.write_hosts({})
    release.wait(lambda: not release.pods, "the pods to stop")
    release.apply({"replicas": 4})
    release.wait_rolled_out()
    again = json.loads(release.klamm("cluster", "status", "--json", check=False).stdout)
    assert again["cluster_id"] == status["cluster_id"]


def assert_monitored(release):
    """Follows the ServiceMonitor to its Service, and from there to the metrics of each pod."""

    def select(kind, labels):
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return release.get(f"{kind}?labelSelector={selector}")["items"]

    monitor = release.get("servicemonitors/klamm", "apis/monitoring.coreos.com/v1")["spec"]
    (service,) = select("services", monitor["selector"]["matchLabels"])
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "klamm"
    (endpoint,) = monitor["endpoints"]
    (port,) = (p["targetPort"] for p in service["spec"]["ports"] if p["name"] == endpoint["port"])
    pods = select("pods", service["spec"]["selector"])
    assert len(pods) == 3
    for pod in pods:
        address = release.pods[pod["metadata"]["name"]].address
        with urllib.request.urlopen(f"http://{address}:{port}{endpoint['path']}") as response:
            assert b"klamm_health_problems" in response.read()


def test_updates_and_evictions_wait_for_a_healthy_cluster(release, topic):
    kubelet = release.kubelet
    release.apply({})
    release.wait_rolled_out()
    release.klamm("topic", "create", topic, "--partitions", 6)
    release.wait(lambda: release.evict("klamm-2") == 201, "an eviction to be allowed")

    kubelet.crash("klamm-0")
    release.wait(lambda: release.evict("klamm-2") == 429, "an eviction to be refused")

    # The StatefulSet deletes the last pod although the first is down. The hook keeps it running.
    release.apply({"config": {"num.partitions": 2}})
    last = release.pods["klamm-2"]
    release.wait(lambda: last.termination, "the last pod to be deleted")

    pauses = set()

    def hook_keeps_waiting():
        assert not kubelet.stops
        pauses.update(last.container.execute("pidof", "sleep", check=False).stdout.split())
        return len(pauses) > 4

    release.wait(hook_keeps_waiting, "the hook to wait")
    release.klamm("topic", "create", unique(), "--replicas", 2)

    kubelet.held.clear()
    release.wait_rolled_out()
    assert kubelet.stops == [("klamm-2", True), ("klamm-1", True), ("klamm-0", True)]
    release.klamm("cluster", "status")
    assert topic in release.klamm("topic", "list").stdout
    assert re.search(
        r"num\.partitions .* 2\n", release.klamm("config", "get", "--broker", 0).stdout
    )


def test_secrets_are_renewed_without_a_restart(release, tmp_path):
    root = new_authority(tmp_path)

    def set_certificate():
        identity = root.issue(hosts=[f"*.{release.domain}"])
        release.set_secret("tls", tls_secret(identity))
        return identity

    def set_password(password):
        module = jaas("PLAIN", username="node", password="n", user_node="n", user_ann=password)
        release.set_secret("logins", {"jaas.conf": f"KafkaServer {{ {module} }};"})

    def all_serve(identity):
        context = identity.client_context(identity)
        for pod in release.pods.values():
            for port in (9091, 9092, 9093):
                plain = socket.create_connection((pod.address, port), WAIT_SECONDS)
                name = f"{pod.name}.{release.domain}"
                with context.wrap_socket(plain, server_hostname=name) as secure:
                    if identity.certificate.signature not in secure.getpeercert(binary_form=True):
                        return False
        return True

    def status(password, port=9092):
        """The exit status of `klamm cluster status` in a pod, with no client certificate."""
        client_file = f"""
            security.protocol=SASL_SSL
            ssl.truststore.type=PEM
            ssl.truststore.location=/etc/kafka/secrets/tls/ca.crt
            sasl.mechanism=PLAIN
            sasl.jaas.config={jaas("PLAIN", username="ann", password=password)}
        """
        line = f'klamm cluster status -b klamm-1.{release.domain}:{port} -c <(echo "$0")'
        container = release.pods["klamm-1"].container
        return container.execute("bash", "-c", line, client_file, check=False).returncode

    first = set_certificate()
    set_password("old")
    secrets = {"tls": {"secretName": "tls"}, "sasl": {"secretName": "logins"}}
    secrets["sasl"]["mechanisms"] = ["PLAIN", "SCRAM-SHA-512"]
    config = {
        "klamm.credentials.poll.interval.ms": 200,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:node;User:ann",
    }
    release.apply(secrets | {"config": config})
    release.wait_rolled_out()
    assert all_serve(first)
    assert status("old") == 0
    assert status("old", 9091) in (3, 4)

    second = set_certificate()
    release.wait(lambda: all_serve(second), "the new certificate")
    set_password("new")
    release.wait(lambda: status("new") == 0, "the new password")
    assert status("old") == 4
    assert not release.kubelet.stops

    # The nodes' new connections to each other use the new files too.
    release.kubelet.crash("klamm-0")
    release.kubelet.held.clear()
    release.wait(lambda: "klamm-0" in release.pods and status("new") == 0, "the node to rejoin")


def test_one_node_without_a_rack(release):
    release.apply({"replicas": 1, "voters": 1, "rackLabel": "example.com/absent"})
    release.wait_rolled_out()
    status = release.pods["klamm-0"].container.execute("klamm", "cluster", "status", "--json")
    assert [broker["rack"] for broker in json.loads(status.stdout)["brokers"]] == [None]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"replicas": 2}, "replicas must be at least voters"),
        ({"voters": 2}, "voters"),
        ({"tls": {"secret": "misspelt"}}, "secret"),
        ({"tls": {"clientAuth": "required"}}, "tls.clientAuth needs tls.secretName"),
        ({"sasl": {"secretName": "logins"}}, "sasl.secretName needs tls.secretName"),
        ({"config": {"log.dirs": "/tmp"}}, "config cannot have log.dirs"),
        ({"config": {"log.retention": {"ms": 1}}}, "log.retention"),
    ],
)
def test_bad_values_are_refused(tmp_path, values, cause):
    result = helm(tmp_path, "template", CHART, values=IMAGE | values, check=False)
    assert result.returncode == 1
    assert cause in result.stderr


def test_it_passes_lint_and_renders_the_version_and_escapes(tmp_path):
    values = IMAGE | {"config": {"ssl.principal.mapping.rules": "RULE:^CN=(\\w+)$/$1/,\nDEFAULT"}}
    helm(tmp_path, "lint", "--strict", CHART, values=values)
    rendered = helm(tmp_path, "template", CHART, values=values).stdout
    assert f'image: "klamm:{klamm("--version").stdout.split()[1]}"' in rendered
    assert r"ssl.principal.mapping.rules=RULE:^CN=(\\w+)$/$1/,\nDEFAULT" in rendered
