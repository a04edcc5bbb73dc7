"""The optimised binary has the usual defences, as its ELF tables show."""

import re

import pytest

from support.paths import KLAMM_BINARY
from support.processes import run
from support.resource_usage import is_sanitized

# Each is a pattern for the output of readelf.
DEFENCES = {
    "position independence": r"\(FLAGS_1\).* PIE",
    "a read-only relocation segment": r"GNU_RELRO",
    "binding at start": r"\(FLAGS\).*BIND_NOW",
    "a stack that is not executable": r"GNU_STACK.* RW  ",
    "the stack protector": r"UND __stack_chk_fail",
    "fortified calls": r"UND __(?!stack)\w+_chk@",
}


def missing_defences(path):
    tables = run(["readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", path]).stdout
    return [name for name, pattern in DEFENCES.items() if not re.search(pattern, tables)]


def test_the_release_binary_is_hardened():
    if is_sanitized():
        pytest.skip("a sanitized build is not fortified")
    assert missing_defences(KLAMM_BINARY) == []


def test_a_program_built_without_them_lacks_each(tmp_path):
    source = "#include <stdio.h>\nint main(int n, char **v) { char s[9]; sprintf(s, *v, n); }"
    flags = "-O2 -no-pie -fno-stack-protector -U_FORTIFY_SOURCE -Wl,-z,norelro,-z,lazy,-z,execstack"
    run(["cc", *flags.split(), "-x", "c", "-o", tmp_path / "bare", "-"], stdin=source)
    assert missing_defences(tmp_path / "bare") == list(DEFENCES)
