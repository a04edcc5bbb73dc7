"""Writes a C source file that embeds the given files: embed.py FILE... OUTPUT

page.js becomes `const struct kl_bytes kl_asset_page_js`.
"""

import sys
from pathlib import Path


def definition(path: Path) -> str:
    name = path.name.replace(".", "_")
    data = path.read_bytes()
    rows = (",".join(map(str, data[i : i + 24])) for i in range(0, len(data), 24))
    body = ",\n".join(rows)
    return (
        f"static const uint8_t {name}[] = {{\n{body}\n}};\n"
        f"const struct kl_bytes kl_asset_{name} = {{ {name}, sizeof({name}) }};\n"
    )


def main(output: str, *inputs: str) -> None:
    definitions = "".join(definition(Path(name)) for name in inputs)
    Path(output).write_text(f'#include "klamm/base/slice.h"\n{definitions}')


if __name__ == "__main__":
    main(sys.argv[-1], *sys.argv[1:-1])
