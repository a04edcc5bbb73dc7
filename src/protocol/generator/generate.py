#!/usr/bin/env python3
"""Turns the schema files into C: a header for each, api_keys.h and tables.c."""

import argparse
import sys
from pathlib import Path

from headers import api_keys_header, module_header
from schema import SchemaError, read_module
from tables import tables_source

SCHEMA_DIRECTORY = Path(__file__).resolve().parent.parent / "schema"


def write_if_changed(path: Path, text: str) -> None:
    """Leaves an unchanged file alone, so that nothing which includes it is rebuilt."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the directory to write to")
    parser.add_argument("schemas", type=Path, nargs="*", help="by default, all of them")
    arguments = parser.parse_args()
    paths = arguments.schemas or sorted(SCHEMA_DIRECTORY.glob("*.schema"))
    try:
        modules = [read_module(path) for path in paths]
    except SchemaError as error:
        sys.exit(str(error))
    apis = sorted((api for module in modules for api in module.apis), key=lambda api: api.key)

    arguments.output.mkdir(parents=True, exist_ok=True)
    for module in modules:
        write_if_changed(arguments.output / f"{module.name}.h", module_header(module))
    write_if_changed(arguments.output / "api_keys.h", api_keys_header(apis))
    write_if_changed(arguments.output / "tables.c", tables_source(modules, apis))


if __name__ == "__main__":
    main()
