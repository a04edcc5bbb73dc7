"""Runs klamm's commands."""

import json
import os

from support.paths import KLAMM_BINARY
from support.processes import KLAMM_ENVIRONMENT, run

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
