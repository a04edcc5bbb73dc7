"""The protocol's error codes: Error.NONE, Error.NOT_CONTROLLER and so on."""

import enum
import re

from support.paths import ROOT

_TABLE = (ROOT / "include/klamm/protocol/errors.def").read_text()
_ROWS = re.findall(r"^KL_WIRE_ERROR\((-?\d+), (\w+), (true|false)", _TABLE, re.MULTILINE)

Error = enum.IntEnum("Error", {name: int(code) for code, name, _ in _ROWS})
RETRIABLE = frozenset(Error[name] for _, name, retriable in _ROWS if retriable == "true")
