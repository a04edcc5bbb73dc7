"""Reads a node's memory use and file descriptor count from /proc."""

import functools
import os
import re
from pathlib import Path

from support.paths import KLAMM_BINARY


@functools.cache
def is_sanitized():
    """Whether the binary has a sanitizer. Its memory use is then not meaningful, because of shadow
    memory and the quarantine of freed blocks."""
    return bool(re.search(rb"__[at]san_init", KLAMM_BINARY.read_bytes()))


def status_bytes(node, field):
    """Returns a size from /proc/PID/status, such as VmHWM, in bytes."""
    status = Path(f"/proc/{node.pid}/status").read_text()
    return int(re.search(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[1]) * 1024


def descriptor_count(node):
    return len(os.listdir(f"/proc/{node.pid}/fd"))
