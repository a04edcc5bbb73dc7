"""Kubernetes's control plane on loopback: etcd, the API server, the controllers, the scheduler."""

import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

from support.deploy.programs import program
from support.paths import ROOT
from support.pki import new_authority
from support.ports import release_port, reserve_ports
from support.processes import run, spawn
from support.util import WAIT_SECONDS, wait_until

CHART = ROOT / "config" / "chart"
CONTROLLERS = "statefulset,disruption,serviceaccount,persistentvolume-binder,garbagecollector"


class ControlPlane:
    def __init__(self, directory):
        self.directory = directory
        self.ports = reserve_ports(3)
        self.url = f"https://127.0.0.1:{self.ports[0]}"
        self.kubeconfig = directory / "kubeconfig"
        self._identity = new_authority(directory).issue("CN=kubernetes")
        self._context = ssl.create_default_context(cafile=self._identity.ca_path)
        self._token = secrets.token_hex()
        self._processes = []

    def _spawn(self, name, options):
        words = [f"--{key}={value}" for key, value in options.items()]
        with (self.directory / f"{name}.log").open("w") as log:
            process = spawn([program(name), *words], stdout=log, stderr=subprocess.STDOUT)
        self._processes.append(process)

    def _write_credentials(self):
        (self.directory / "tokens").write_text(f"{self._token},admin,1,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(self._identity.ca_path)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.kubeconfig.chmod(0o600)

    def start(self):
        self._write_credentials()
        etcd, peers = (f"http://127.0.0.1:{port}" for port in self.ports[1:])
        etcd_options = {
            "data-dir": self.directory / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
        }
        self._spawn("etcd", etcd_options)
        key = self._identity.pem_path
        server_options = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": self.ports[0],
            "tls-cert-file": key,
            "tls-private-key-file": key,
            "token-auth-file": self.directory / "tokens",
            "service-account-issuer": self.url,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "127.255.0.0/24",
            # Copies a node's zone to its pods. It is on by default from Kubernetes 1.35.
            "feature-gates": "PodTopologyLabelsAdmission=true",
            "enable-admission-plugins": "PodTopologyLabels",
            # No node controller runs that would remove the taint of a new node.
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        self._spawn("kube-apiserver", server_options)
        wait_until(self._is_ready, "the API server", 4 * WAIT_SECONDS)
        client_options = {"kubeconfig": self.kubeconfig, "secure-port": 0, "leader-elect": "false"}
        self._spawn("kube-controller-manager", client_options | {"controllers": CONTROLLERS})
        self._spawn("kube-scheduler", client_options)
        return self

    def _is_ready(self):
        assert all(p.poll() is None for p in self._processes), f"see the logs in {self.directory}"
        try:
            return self.request("GET", "/readyz")[0] == 200
        except OSError:
            return False

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        for port in self.ports:
            release_port(port)

    def request(self, method, path, body=None):
        """Returns the status and the text of the response."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            response = urllib.request.urlopen(request, timeout=WAIT_SECONDS, context=self._context)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def call(self, method, path, body=None):
        """Like request, but must succeed, and returns the object."""
        status, text = self.request(method, path, body)
        assert status < 300, text
        return json.loads(text)

    def helm(self, *words, **options):
        return helm(self.directory, "--kubeconfig", self.kubeconfig, *words, **options)


def helm(home, *words, values=None, **options):
    """Runs Helm with home as its home directory, and with the dict values as a values file."""
    if values is not None:
        words += ("--values", "-")
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    return run([program("helm"), *words], stdin=json.dumps(values), env=env, **options)
