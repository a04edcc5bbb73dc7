"""The paths of the repository, the cache and the binary under test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "klamm"
KLAMM_BINARY = Path(os.environ.get("KLAMM_BINARY") or ROOT / "build" / "klamm").resolve()
