"""Builds the libraries in this folder, and preloads them into a node."""

import functools
import hashlib
import os
from pathlib import Path

from support.paths import CACHE
from support.processes import run
from support.util import file_lock


@functools.cache
def _build(name):
    source = Path(__file__).with_name(f"{name}.c")
    library = CACHE / f"disk-{name}-{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}.so"
    with file_lock(CACHE / "disk-shim.lock"):
        if not library.exists():
            draft = library.with_suffix(".tmp")
            run(["cc", "-shared", "-fPIC", "-O1", "-D_GNU_SOURCE", "-o", draft, source, "-ldl"])
            draft.rename(library)
    return library


def preload(node, name):
    """Makes the node load <name>.c at its next start, in front of the libraries added earlier."""
    libraries = [str(_build(name)), *node.env.get("LD_PRELOAD", "").split()]
    node.env["LD_PRELOAD"] = " ".join(dict.fromkeys(libraries))
    options = node.env.get("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", ""))
    node.env["ASAN_OPTIONS"] = options + ":verify_asan_link_order=0"
