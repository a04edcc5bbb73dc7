"""Checks two rules that clang-tidy cannot: each named C file opens with a comment that says what it
does, and no type that it defines has the same name as a type in another file."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TYPE_DEFINITION = re.compile(r"^(?:struct|union|enum) (kl_\w+) \{", re.MULTILINE)


def faults(named: set[str]) -> Iterator[str]:
    definitions: defaultdict[str, list[str]] = defaultdict(list)
    for directory in ("src", "include"):
        for path in sorted((ROOT / directory).rglob("*.[ch]")):
            name, text = str(path.relative_to(ROOT)), path.read_text()
            if name in named and not text.startswith("/* "):
                yield f"{name}: does not open with a comment that says what the file is for"
            for type_name in TYPE_DEFINITION.findall(text):
                definitions[type_name].append(name)
    for type_name, files in definitions.items():
        if len(files) > 1 and named.intersection(files):
            yield f"{type_name} is defined more than once: {', '.join(files)}"


def main() -> int:
    found = list(faults(set(sys.argv[1:])))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
