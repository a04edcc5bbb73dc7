"""Runs operations in a JVM or in this process, behind one interface.

A client's open(row, state) is a context manager that yields a function. That function repeats the
operation for some seconds, and returns the count and the median seconds that one took."""

import contextlib
import os
import statistics
import subprocess
import time
from pathlib import Path

from bench.apis.state import PASSWORD, USER
from support.paths import ROOT
from support.processes import run, spawn

KAFKA = ROOT / "scripts" / "kafka"


class PythonClient:
    """`operations` is a class that takes a State and an ExitStack. Each of its methods prepares one
    operation, and returns a function that does it once."""

    def __init__(self, name, operations):
        self.name, self._operations = name, operations

    def has(self, row):
        return hasattr(self._operations, row.replace("-", "_"))

    @contextlib.contextmanager
    def open(self, row, state):
        with contextlib.ExitStack() as stack:
            once = getattr(self._operations(state, stack), row.replace("-", "_"))()

            def repeat(seconds):
                waits, deadline = [], time.perf_counter() + seconds
                while (began := time.perf_counter()) < deadline or not waits:
                    once()
                    waits.append(time.perf_counter() - began)
                return len(waits), statistics.median(waits)

            yield repeat


class JavaClient(contextlib.AbstractContextManager):
    """The JVM that runs Runner.java."""

    name = "Java"

    def __init__(self, directory):
        classes, sources = directory / "classes", Path(__file__).parent.glob("*.java")
        libraries = run([KAFKA, "classpath"], timeout=900).stdout.strip()
        run(["javac", "-proc:none", "-cp", libraries, "-d", classes, *sources])
        # The optimising compiler would compete with the brokers for the CPUs.
        flags = "-Xms1G -Xmx1G -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        environment = {"CLASSPATH": str(classes), "KAFKA_JVM_OPTS": flags}
        self._process = spawn(
            [KAFKA, "java", "Runner", USER, PASSWORD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment | {"KAFKA_LOG_LEVEL": "OFF"},
        )

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _call(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline().split()
        assert reply[:1] == ["ok"], f"{words} failed in Java"
        return reply[1:]

    @staticmethod
    def _method(row):
        return row[0] + row.title().replace("-", "")[1:]

    def has(self, row):
        return self._call("has", self._method(row)) == ["true"]

    @contextlib.contextmanager
    def open(self, row, state):
        def repeat(seconds):
            count, wait = self._call("repeat", state.bootstrap, seconds)
            return int(count), float(wait)

        try:
            self._call("open", state.bootstrap, self._method(row), state.size)
            yield repeat
        finally:
            self._call("close", state.bootstrap)
