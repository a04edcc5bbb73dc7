"""Helpers for polling, unique names and file locks."""

import fcntl
import time
import uuid
from contextlib import contextmanager

# Long enough for a sanitized build on a busy machine. Only a failing test waits this long.
WAIT_SECONDS = 60


def wait_until(condition, what="the condition", timeout=WAIT_SECONDS):
    """Calls condition until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}; the last result was {result!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result


def unique(prefix="t"):
    """A name for a topic or a group that no other test uses."""
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


@contextmanager
def file_lock(path):
    """Holds an exclusive lock that is shared across pytest workers and concurrent runs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
