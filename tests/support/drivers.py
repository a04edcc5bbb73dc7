"""Builds and runs the client drivers of tests/clients."""

import hashlib
import os
import select
import shutil
import subprocess
import sys
import tempfile

from support.paths import CACHE, ROOT
from support.processes import kafka_tool, require_program, run, spawn
from support.util import WAIT_SECONDS, file_lock

SOURCES = ROOT / "tests" / "clients"
OLD_KAFKA_PYTHON = "2.0.6"
BUILD_TIMEOUT = 900


class DriverError(Exception):
    """The client library reported an error, either its own or the broker's."""


def _built(source, build, salt=""):
    """Returns a cached copy of tests/clients/<source> in which build(directory) has run."""
    files = sorted(path for path in (SOURCES / source).iterdir() if path.is_file())
    digest = hashlib.sha256(salt.encode() + b"".join(file.read_bytes() for file in files))
    directory = CACHE / "clients" / f"{source}-{digest.hexdigest()[:12]}"
    with file_lock(directory.with_suffix(".lock")):
        if not (directory / "built").exists():
            shutil.rmtree(directory, ignore_errors=True)
            shutil.copytree(SOURCES / source, directory)
            build(directory)
            (directory / "built").touch()
    return directory


def _python(script):
    return lambda bootstrap: [sys.executable, SOURCES / "python" / script, bootstrap]


def _old_kafka_python(bootstrap):
    def build(directory):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", directory]
        run([*pip, f"kafka-python=={OLD_KAFKA_PYTHON}"], timeout=BUILD_TIMEOUT)

    # A script's directory comes first on sys.path, so the copied driver imports the old release.
    directory = _built("python", build, OLD_KAFKA_PYTHON)
    return [sys.executable, directory / "kafka_python_driver.py", bootstrap]


def java_program(source, main_class, bundle="kafka"):
    """Compiles tests/clients/<source>/<main_class>.java, and returns the command that runs it."""
    classpath = kafka_tool("classpath", bundle, timeout=BUILD_TIMEOUT).stdout.strip()

    def build(directory):
        run(["javac", "-proc:none", "-cp", classpath, f"{main_class}.java"], cwd=directory)

    directory = _built(source, build, classpath)
    runner = [ROOT / "scripts/kafka", "java" if bundle == "kafka" else bundle]
    return ["env", f"CLASSPATH={directory}", *runner, main_class]


def _java(bootstrap):
    return [*java_program("java", "Driver"), bootstrap]


def _kafkajs(bootstrap):
    def build(directory):
        require_program("npm", "npm")
        options = ["--ignore-scripts", "--no-audit", "--no-fund"]
        run(["npm", "ci", *options], cwd=directory, timeout=BUILD_TIMEOUT)

    require_program("node", "nodejs")
    return ["node", _built("kafkajs", build) / "driver.js", bootstrap]


def _sarama(assumed_release):
    def build(directory):
        require_program("go", "golang-go")
        command = ["env", "CGO_ENABLED=0", "go", "build", "-buildvcs=false", "-o", "driver"]
        run(command, cwd=directory, timeout=BUILD_TIMEOUT)

    return lambda bootstrap: [_built("sarama", build) / "driver", bootstrap, assumed_release]


COMMANDS = {
    "confluent-kafka": _python("confluent_driver.py"),
    "kafka-python": _python("kafka_python_driver.py"),
    "kafka-python-2.0": _old_kafka_python,
    "java": _java,
    "kafkajs": _kafkajs,
    "sarama-as-2.1": _sarama("2.1.0"),
    "sarama-as-3.6": _sarama("3.6.0"),
}


class Driver:
    """A running driver process. Calling it sends one command, and returns the output lines."""

    def __init__(self, name, bootstrap):
        self.name = name
        command = COMMANDS[name](bootstrap)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts until close.
        pipe = subprocess.PIPE
        self._process = spawn(command, stdin=pipe, stdout=pipe, stderr=self._log, bufsize=0)

    @property
    def is_running(self):
        return self._process.poll() is None

    def __call__(self, *words):
        self._process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        output = bytearray()
        while True:
            output += self._read(words)
            last = output[output.rfind(b"\n", 0, -1) + 1 :].decode()
            if last == "ok\n":
                return [line for line in output.decode().splitlines()[:-1] if line]
            if last.startswith("error ") and last.endswith("\n"):
                raise DriverError(last.removeprefix("error ").strip())

    def _read(self, words):
        stdout = self._process.stdout
        if select.select([stdout], [], [], WAIT_SECONDS)[0] and (data := stdout.read(1 << 16)):
            return data
        self._process.kill()
        self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 8000))
        log = self._log.read().decode(errors="replace")
        raise AssertionError(f"{self.name} gave no answer to {words}:\n{log}")

    def close(self):
        with self._process, self._log:
            self._process.kill()
