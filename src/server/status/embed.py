"""Writes the C source file that defines kl_assets from the given files: embed.py FILE... OUTPUT

Each file is served under its own name, except that page.html is served at /.
"""

import sys
from pathlib import Path

CONTENT_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript"}


def entry(path: Path) -> str:
    url = "/" if path.name == "page.html" else f"/{path.name}"
    data = path.read_bytes()
    rows = ",\n".join(",".join(map(str, data[i : i + 24])) for i in range(0, len(data), 24))
    return (
        f'{{ "{url}", "{CONTENT_TYPES[path.suffix]}; charset=utf-8",\n'
        f"{{ (const uint8_t[]){{\n{rows}\n}}, {len(data)} }} }},\n"
    )


def main(output: str, *inputs: str) -> None:
    entries = "".join(entry(Path(name)) for name in inputs)
    Path(output).write_text(
        f'#include "http/pages.h"\nconst struct kl_asset kl_assets[] = {{\n{entries}{{ 0 }} }};\n'
    )


if __name__ == "__main__":
    main(sys.argv[-1], *sys.argv[1:-1])
