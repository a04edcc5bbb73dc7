"""Compiles the benchmarks' C helpers."""

import functools
import tempfile
from pathlib import Path

from support.processes import run

_directory = tempfile.TemporaryDirectory()


@functools.cache
def shared_library(name):
    """The path of the library that NAME.c becomes."""
    source = Path(__file__).with_name(f"{name}.c")
    library = Path(_directory.name) / f"{name}.so"
    run(["cc", "-O2", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library])
    return library
