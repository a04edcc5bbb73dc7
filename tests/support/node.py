"""One broker or controller process, of Klamm or of Apache Kafka."""

import base64
import contextlib
import http.client
import os
import re
import signal
import subprocess
import uuid
import weakref

from support.client import Client, text_of
from support.metrics import Metrics
from support.paths import KLAMM_BINARY, ROOT
from support.ports import release_port, reserve_port
from support.processes import KLAMM_ENVIRONMENT, kafka_tool, spawn
from support.util import WAIT_SECONDS, wait_until

_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ")

# Short waits and small internal topics. A test restores a default by setting the key to None.
QUICK_CONFIG = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 100,
    "offsets.topic.num.partitions": 4,
}


def new_cluster_id():
    return base64.urlsafe_b64encode(b"\x10" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


class Address:
    """How to connect to a node, which another process may have started."""

    host = "127.0.0.1"

    def __init__(self, kind, node_id, ports):
        self.kind = kind  # "klamm" or "kafka"
        self.node_id = node_id
        self.ports = ports  # By listener name.
        self._clients = weakref.WeakSet()

    @property
    def is_kafka(self):
        return self.kind == "kafka"

    @property
    def port(self):
        """The port of the first listener."""
        return next(iter(self.ports.values()))

    @property
    def bootstrap(self):
        return f"{self.host}:{self.port}"

    def connect(self, listener=None, **options):
        """A new Client. Takes the options of wire.Connection."""
        port = self.ports[listener] if listener else self.port
        client = Client(self.host, port, self.node_id, **options)
        self._clients.add(client)
        return client

    def close_clients(self):
        for client in list(self._clients):
            client.close()


class Node(Address):
    """listeners maps names to security protocols, and the first is the inter-broker listener. A
    controller also gets a CONTROLLER listener. config overrides every derived setting, and is
    written to the properties file at each start. wrapper is a command prefix, such as ["prlimit",
    "--nofile=100"]."""

    def __init__(
        self,
        directory,
        config=None,
        *,
        node_id=1,
        roles="broker,controller",
        listeners=None,
        env=None,
        wrapper=(),
    ):
        self.roles = roles.split(",")
        self.listeners = dict(listeners or {"PLAINTEXT": "PLAINTEXT"}) if "broker" in roles else {}
        names = [*self.listeners, *(["CONTROLLER"] if "controller" in roles else [])]
        self._reserved = []
        super().__init__(self.kind, node_id, {name: self.spare_port() for name in names})
        self.directory = directory
        self.data_dir = directory / "data"
        self.config_path = directory / "server.properties"
        self.log_path = directory / "server.log"
        self.config = dict(config or {})
        self.env = dict(env or {})
        self.wrapper = wrapper
        self.voters = [self]
        self.process = None
        self._log_start = 0
        directory.mkdir(parents=True, exist_ok=True)
        self.log_path.touch()

    def __repr__(self):
        return f"<{self.kind} node {self.node_id} at {self.bootstrap}>"

    def spare_port(self):
        """A port that is reserved for as long as this node exists."""
        self._reserved.append(reserve_port())
        return self._reserved[-1]

    def settings(self):
        def endpoints(names):
            return ",".join(f"{name}://{self.host}:{self.ports[name]}" for name in names)

        protocols = {"CONTROLLER": "PLAINTEXT", **self.listeners}
        voters = (f"{v.node_id}@{v.host}:{v.ports.get('CONTROLLER')}" for v in self.voters)
        derived = {
            "node.id": self.node_id,
            "process.roles": ",".join(self.roles),
            "listeners": endpoints(self.ports),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "inter.broker.listener.name": next(iter(self.listeners), None),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "log.dirs": self.data_dir,
        }
        merged = derived | QUICK_CONFIG | self._own_settings() | self.config
        return {key: text_of(value) for key, value in merged.items() if value is not None}

    def start(self, *arguments, wait=True):
        """arguments follow the config file on the command line. Returns the node."""
        assert not self.is_running, f"{self} is already running"
        lines = (f"{key}={value}\n" for key, value in self.settings().items())
        self.config_path.write_text("".join(lines))
        return self.launch(*arguments, wait=wait)

    def launch(self, *arguments, wait=True):
        """Like start, but does not rewrite the properties file."""
        self._log_start = self.log_path.stat().st_size
        with self.log_path.open("ab") as log:
            self.process = spawn(
                [*self.wrapper, *self._command(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=os.environ | self.env,
            )
        return self.wait_ready() if wait else self

    def wait_ready(self):
        def is_ready():
            assert self.is_running, f"{self} exited with {self.process.returncode}:\n{self.tail()}"
            return self._is_ready()

        wait_until(is_ready, f"{self} to be ready", 3 * WAIT_SECONDS)
        return self

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self):
        return self.process.pid

    def signal(self, number):
        self.process.send_signal(number)

    def wait_exit(self):
        """Waits for a node that is expected to exit, and returns its exit status."""
        try:
            self.process.wait(WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"{self} did not exit:\n{self.tail()}") from None
        status, self.process = self.process.returncode, None
        self.check()
        return status

    def stop(self):
        """Sends SIGTERM, and fails unless the node then exits cleanly."""
        self.check()
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        status = self.wait_exit()
        assert status == self.clean_status, f"{self} stopped with {status}:\n{self.tail()}"

    def kill(self):
        """kill -9."""
        self.check()
        self.process.kill()
        self.wait_exit()

    def restart(self, config=None, *, kill=False):
        self.kill() if kill else self.stop()
        self.config.update(config or {})
        return self.start()

    def check(self):
        """Fails if the node exited unexpectedly or logged a sanitizer report. Each is raised
        once."""
        if self.process and not self.is_running:
            status, self.process = self.process.returncode, None
            raise AssertionError(f"{self} died with status {status}:\n{self.tail()}")
        log = self.log
        if report := _SANITIZER_REPORT.search(log):
            self._log_start = self.log_path.stat().st_size
            start = log.rfind("\n", 0, report.start()) + 1
            raise AssertionError(f"{self} has a sanitizer report:\n{log[start : start + 10000]}")

    def close(self):
        """Stops the node if it is running, and releases its ports."""
        try:
            if self.process:
                self.stop()
        finally:
            if self.process:
                self.process.kill()
                self.process.wait()
                self.process = None
            self.close_clients()
            while self._reserved:
                release_port(self._reserved.pop())

    @property
    def log(self):
        """What the node has logged since its last start."""
        with self.log_path.open("rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace")

    def tail(self, lines=80):
        """Returns the last lines of the log file, which spans restarts."""
        return "\n".join(self.log_path.read_text(errors="replace").splitlines()[-lines:])

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), f"{self} to log {pattern!r}")


class Klamm(Node):
    kind = "klamm"
    clean_status = 0
    binary = KLAMM_BINARY

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.http_port = self.spare_port()
        self.env = KLAMM_ENVIRONMENT | self.env
        self.env.setdefault("UBSAN_OPTIONS", "print_stacktrace=1")
        self.env.setdefault("TSAN_OPTIONS", f"suppressions={ROOT}/tests/support/tsan.supp")

    def _own_settings(self):
        return {"klamm.http.listener": f"{self.host}:{self.http_port}"}

    def _command(self):
        assert self.binary.exists(), f"no {self.binary}: run scripts/build or set KLAMM_BINARY"
        return [self.binary, self.config_path]

    def _is_ready(self):
        with contextlib.suppress(ConnectionError):
            return self.http("/readyz?serving")[0] == 200
        return False

    def http(self, path):
        """Returns the status and the body."""
        connection = http.client.HTTPConnection(self.host, self.http_port, timeout=WAIT_SECONDS)
        with contextlib.closing(connection):
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metrics(self):
        status, text = self.http("/metrics")
        assert status == 200, text
        return Metrics(text)


class Kafka(Node):
    """Its directories are formatted at the first start, with cluster_id and format_arguments."""

    kind = "kafka"
    clean_status = 128 + signal.SIGTERM

    def __init__(self, *arguments, cluster_id=None, format_arguments=(), **options):
        super().__init__(*arguments, **options)
        self.cluster_id = cluster_id or new_cluster_id()
        self.format_arguments = format_arguments

    def _own_settings(self):
        return {
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 4,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "share.coordinator.state.topic.num.partitions": 4,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "num.network.threads": 2,
            "num.io.threads": 4,
        }

    def _command(self):
        first_dir = self.directory / self.settings()["log.dirs"].split(",")[0]
        if not (first_dir / "meta.properties").exists():
            options = ["--cluster-id", self.cluster_id, "--config", self.config_path]
            kafka_tool(
                "storage",
                "format",
                *options,
                *self.format_arguments,
                cwd=self.directory,
                env=os.environ | self.env,
            )
        return [ROOT / "scripts" / "kafka", "server", self.config_path]

    def _is_ready(self):
        return "Kafka Server started" in self.log


class Swappable(Klamm, Kafka):
    """A node that starts as Kafka. Each swap() switches between Kafka and Klamm, keeping the same
    properties file and data directories."""

    kind = "kafka"

    def swap(self, *, kill=False, wait=True):
        if self.is_running:
            self.kill() if kill else self.stop()
        self.kind = "klamm" if self.is_kafka else "kafka"
        return self.launch(wait=wait)

    @property
    def clean_status(self):
        return KINDS[self.kind].clean_status

    def _own_settings(self):
        return Kafka._own_settings(self) | Klamm._own_settings(self)

    def _command(self):
        return KINDS[self.kind]._command(self)

    def _is_ready(self):
        return KINDS[self.kind]._is_ready(self)


KINDS = {"klamm": Klamm, "kafka": Kafka}
NODE_KINDS = KINDS | {"swappable": Swappable}
