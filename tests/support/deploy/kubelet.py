"""Stands in for the kubelet: runs the pods of one namespace as containers of the real image.

It covers what the chart uses. All pods share this machine's network, so each gets a loopback
address of its own, and a listener on every interface is moved to that address."""

import base64
import os
import re
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from support.deploy.container import Container
from support.secret_volume import write_volume

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(pod):
    """Resolves the container's fieldRef and $(NAME) references."""
    metadata, env = pod["metadata"], {}
    fields = {f"metadata.labels['{key}']": value for key, value in metadata["labels"].items()}
    fields["metadata.name"] = metadata["name"]
    for entry in pod["spec"]["containers"][0]["env"]:
        if "valueFrom" in entry:
            env[entry["name"]] = fields.get(entry["valueFrom"]["fieldRef"]["fieldPath"], "")
        else:
            env[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], entry["value"])
    return env


class Pod:
    def __init__(self, resource, address, directory):
        self.resource = resource
        self.name = resource["metadata"]["name"]
        self.spec = resource["spec"]["containers"][0]
        self.address = address
        self.directory = directory
        self.container = None
        self.files = {}  # The last contents of each volume.
        self.is_ready = None
        self.termination = None  # A future, once the pod has been deleted.

    def probe(self, name):
        get = self.spec[name]["httpGet"]
        (port,) = (p["containerPort"] for p in self.spec["ports"] if p["name"] == get["port"])
        try:
            with _direct.open(f"http://{self.address}:{port}{get['path']}", timeout=5):
                return True
        except OSError:
            return False


class Kubelet:
    """Call sync to act on what the API server holds. network is the first three parts of the pods'
    addresses. A pod whose name is in `held` is not started, as if its machine were down."""

    def __init__(self, api, namespace, image, directory, network):
        self.api = api
        self.namespace = namespace
        self.prefix = f"/api/v1/namespaces/{namespace}"
        self.image = image
        self.directory = directory
        self.network = network
        self.pods = {}
        self.held = set()
        self.stops = []  # For each pod that got SIGTERM, its name and whether the rest were ready.
        self._terminations = ThreadPoolExecutor(8)
        self._lock = threading.Lock()

    def _hosts(self, resource):
        service = resource["spec"]["subdomain"]
        stem = resource["spec"]["hostname"].rpartition("-")[0]
        domain = f"{service}.{self.namespace}.svc.cluster.local"
        return {f"{stem}-{i}.{domain}": f"{self.network}.{i + 1}" for i in range(8)}

    def _write_volumes(self, pod):
        """Returns the directory of each of the pod's volumes."""
        directories = {}
        for volume in pod.resource["spec"]["volumes"]:
            name = volume["name"]
            if claim := volume.get("persistentVolumeClaim"):
                directories[name] = self.directory / claim["claimName"]
                (directories[name] / "lost+found").mkdir(0o700, parents=True, exist_ok=True)
                os.chown(directories[name], 0, pod.resource["spec"]["securityContext"]["fsGroup"])
                directories[name].chmod(0o2775)
                continue
            directories[name] = pod.directory / name
            files = self._files(pod, volume)
            if files not in (None, pod.files.get(name)):
                write_volume(directories[name], files)
                pod.files[name] = files
        return directories

    def _files(self, pod, volume):
        """None if the Secret or the ConfigMap has been deleted."""
        secret = volume.get("secret")
        kind = "secrets" if secret else "configmaps"
        name = secret["secretName"] if secret else volume["configMap"]["name"]
        found = self.api.call("GET", f"{self.prefix}/{kind}?fieldSelector=metadata.name={name}")
        if not found["items"]:
            return None
        data = found["items"][0]["data"]
        if secret:
            return {key: base64.b64decode(value).decode() for key, value in data.items()}
        every_interface = r"(?:(?<=://)|(?<==))(?=:9\d\d\d)"
        return {key: re.sub(every_interface, pod.address, text) for key, text in data.items()}

    def _start(self, resource):
        metadata = resource["metadata"]
        ordinal = int(metadata["name"].rpartition("-")[2])
        pod = Pod(resource, f"{self.network}.{ordinal + 1}", self.directory / metadata["uid"])
        pod.directory.mkdir(parents=True)
        volumes = self._write_volumes(pod)
        security = resource["spec"]["securityContext"]
        pod.container = Container(
            self.image,
            pod.directory,
            env=environment(resource),
            command=pod.spec["command"],
            mounts={m["mountPath"]: volumes[m["name"]] for m in pod.spec["volumeMounts"]},
            hosts=self._hosts(resource),
            user=f"{security['runAsUser']}:{security['runAsGroup']}",
        ).start()
        self.pods[pod.name] = pod

    def _terminate(self, pod):
        pod.container.execute(*pod.spec["lifecycle"]["preStop"]["exec"]["command"])
        with self._lock:
            others = [other for other in list(self.pods.values()) if other is not pod]
            are_ready = not self.held and all(other.probe("readinessProbe") for other in others)
            self.stops.append((pod.name, are_ready))
        pod.container.stop()

    def _report(self, pod):
        is_ready = pod.probe("readinessProbe")
        if is_ready != pod.is_ready:
            condition = {"type": "Ready", "status": str(is_ready)}
            status = {"phase": "Running", "conditions": [condition]}
            self.api.call("PATCH", f"{self.prefix}/pods/{pod.name}/status", {"status": status})
            pod.is_ready = is_ready

    def _sync_pod(self, resource):
        name = resource["metadata"]["name"]
        pod = self.pods.get(name)
        if "deletionTimestamp" not in resource["metadata"]:
            if pod:
                assert pod.container.process.poll() is None, pod.container.log
                self._write_volumes(pod)
                self._report(pod)
            elif "nodeName" in resource["spec"] and name not in self.held:
                self._start(resource)
        elif pod and not pod.termination:
            pod.termination = self._terminations.submit(self._terminate, pod)
        elif not pod or pod.termination.done():
            if pod:
                pod.termination.result()
                del self.pods[name]
            self.api.request("DELETE", f"{self.prefix}/pods/{name}?gracePeriodSeconds=0")

    def sync(self):
        for resource in self.api.call("GET", f"{self.prefix}/pods")["items"]:
            self._sync_pod(resource)

    def crash(self, name):
        """Kills the pod's container, and keeps it down until its name is taken out of `held`."""
        self.held.add(name)
        pod = self.pods.pop(name)
        pod.container.remove()
        self._report(pod)
        pod.directory.rename(pod.directory.with_suffix(".crashed"))

    def close(self):
        for pod in self.pods.values():
            pod.container.remove()
        self._terminations.shutdown()
