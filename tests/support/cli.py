"""Runs klamm's commands."""

import json
import os
from contextlib import contextmanager
from subprocess import PIPE

from support.paths import KLAMM_BINARY
from support.processes import KLAMM_ENVIRONMENT, run, spawn

FAILED, USAGE, UNREACHABLE, DENIED, NOT_FOUND, UNHEALTHY = range(1, 7)


def klamm(*words, status=0, env=None, **options):
    """Runs klamm and returns the CompletedProcess. Checks the exit status unless it is None."""
    env = os.environ | KLAMM_ENVIRONMENT | (env or {})
    result = run([KLAMM_BINARY, *words], check=False, env=env, **options)
    assert "Sanitizer" not in result.stderr, result.stderr
    assert status in (None, result.returncode), f"{words}: {result}"
    return result


class Cli:
    """Runs klamm commands against one cluster."""

    def __init__(self, bootstrap, *shared):
        self.shared = ("--bootstrap-server", bootstrap, "--timeout", 60, *shared)

    def __call__(self, *words, **options):
        return klamm(*words, *self.shared, **options)

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def error(self, status, *words, **options):
        return self(*words, status=status, **options).stderr

    @contextmanager
    def start(self, *words, **options):
        """Yields the running process, with text pipes, and kills it if it is left running."""
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "text": True} | options
        env = os.environ | KLAMM_ENVIRONMENT
        with spawn([KLAMM_BINARY, *words, *self.shared], env=env, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def binary(self, *words, stdin=b""):
        """Runs a command that must succeed, with bytes for its input and its output."""
        with self.start(*words, text=False) as process:
            output, errors = process.communicate(stdin, 240)
        assert process.returncode == 0, errors
        return output
