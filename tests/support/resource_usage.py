"""What a node's process holds, as the kernel sees it."""

import functools
import os
import re
from pathlib import Path

from support.paths import KLAMM_BINARY


@functools.cache
def is_sanitized():
    """Such a build's memory says little: it has shadow pages, and holds back what is freed."""
    return bool(re.search(rb"__[at]san_init", KLAMM_BINARY.read_bytes()))


def status_bytes(node, field):
    """field is one of /proc/PID/status, such as VmHWM."""
    status = Path(f"/proc/{node.pid}/status").read_text()
    return int(re.search(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[1]) * 1024


def descriptor_count(node):
    return len(os.listdir(f"/proc/{node.pid}/fd"))
