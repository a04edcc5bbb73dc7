"""The table of APIs in docs/reference/compatibility.md is what a running broker advertises.

KLAMM_UPDATE_DOCS=1 rewrites it.
"""

import os
import re

from support import codec
from support.paths import ROOT

PAGE = ROOT / "docs/reference/compatibility.md"
HEADING = "| Key | API | Broker listener | Controller listener | Kafka 4.4 defines |\n"
FIRST_KLAMM_API_KEY = 1000


def span(versions):
    if not versions:
        return "-"
    return str(versions[0]) if len(versions) == 1 else f"{versions[0]}-{versions[-1]}"


def api_table(broker):
    served = [broker.connect(name).api_versions() for name in ("PLAINTEXT", "CONTROLLER")]
    rows = [HEADING, "|---|---|---|---|---|\n"]
    for api in sorted(codec.APIS.values(), key=lambda api: api.key):
        ranges = [listener.get(api.key) for listener in served]
        if any(ranges):
            name = api.name.title().replace("_", "")
            in_kafka = api.request.versions if api.key < FIRST_KLAMM_API_KEY else None
            cells = [str(api.key), name, *map(span, ranges), span(in_kafka)]
            rows.append(f"| {' | '.join(cells)} |\n")
    return "".join(rows)


def test_the_api_table_is_current(broker):
    page = PAGE.read_text()
    written = re.search(re.escape(HEADING) + r"(\|.*\n)*", page)[0]
    current = api_table(broker)

    if os.environ.get("KLAMM_UPDATE_DOCS"):
        PAGE.write_text(page.replace(written, current))
    else:
        assert written == current, "run this test with KLAMM_UPDATE_DOCS=1"
