"""Our schemas and error codes against the definitions inside Kafka's jars."""

import json
import re
import zipfile
from pathlib import Path

import pytest

from support import codec
from support.errors import RETRIABLE, Error
from support.processes import kafka_tool

KAFKA_NAMES = {
    "consumer_assignment": "ConsumerProtocolAssignment",
    "consumer_subscription": "ConsumerProtocolSubscription",
    "principal_data": "DefaultPrincipalData",
    "remote_segment_record": "RemoteLogSegmentMetadataRecord",
    "remote_segment_update_record": "RemoteLogSegmentMetadataUpdateRecord",
}

# Kafka has 0 for these, which in a failed reply reads as a real offset, node or port. None is
# tagged, so the default never shows on the wire.
UNKNOWN_BY_DEFAULT = {
    "delete_records_response": {"low_watermark"},
    "fetch_response": {"high_watermark"},
    "find_coordinator_response": {"node_id", "port"},
    "offset_fetch_response": {"committed_offset"},
    "produce_response": {"base_offset"},
}


def squash(name):
    return name.replace("_", "").lower()


def is_private(module):
    return any(api.key >= 1000 for api in module.apis) or module.name.startswith("klamm_")


def is_extension(field):
    """Klamm's own fields are tagged, far above Kafka's tags, so that Kafka skips them."""
    return field.name.startswith("klamm_") and (field.tag or 0) >= 100


SHARED_WITH_KAFKA = [
    message.name
    for module in codec.MODULES.values()
    if not is_private(module)
    for message in module.all_messages()
]


@pytest.fixture(scope="module")
def definitions():
    found = {}
    for jar in kafka_tool("classpath").stdout.strip().split(":"):
        if not Path(jar).name.startswith("kafka"):
            continue
        with zipfile.ZipFile(jar) as archive:
            for name in archive.namelist():
                if name.endswith(".json"):
                    text = re.sub(r"(?m)^\s*//.*$", "", archive.read(name).decode())
                    definition = json.loads(text)
                    found[squash(definition["name"])] = definition
    return found


def versions(text):
    if text in (None, "none"):
        return range(0)
    first, _, last = text.rstrip("+").partition("-")
    return range(int(first), 1000 if text.endswith("+") else int(last or first) + 1)


def kafka_layout(definition, fields, version):
    common = {struct["name"]: struct["fields"] for struct in definition.get("commonStructs", ())}
    layout = []
    for field in fields:
        if version not in versions(field.get("versions") or field["taggedVersions"]):
            continue
        item = field["type"].removeprefix("[]")
        inner = field.get("fields", common.get(item))
        is_array = item != field["type"]
        nullable = version in versions(field.get("nullableVersions"))
        default = str(field.get("default") or 0).lower()
        default = {"true": "1", "false": "0"}.get(default, default)
        if inner and not is_array and "nullableVersions" in field:
            default = "null"  # We always write such a struct, so its default never shows.
        short_type = re.sub(r"^(i|u|f)[a-z]+(?=\d)", r"\1", item)
        layout.append(
            {
                "name": squash(field["name"]),
                "type": kafka_layout(definition, inner, version) if inner else short_type,
                "is_array": is_array,
                "nullable": nullable,
                "tag": field["tag"] if version in versions(field.get("taggedVersions")) else None,
                "default": None if default == "null" else int(default, 0),
                "inflexible": field.get("flexibleVersions") == "none",
            }
        )
    return layout


def our_layout(message, struct, version):
    def default(field):
        if field.name in UNKNOWN_BY_DEFAULT.get(message.name, ()):
            assert (field.default, field.tag) == (-1, None)
            return 0
        return None if field.default_null else field.default or 0

    return [
        {
            "name": squash(field.name),
            "type": our_layout(message, field.struct, version) if field.struct else field.type,
            "is_array": field.is_array,
            "nullable": version in field.nullable,
            "tag": field.tag,
            "default": default(field),
            "inflexible": field.inflexible,
        }
        for field in struct.fields
        if version in field.versions and not is_extension(field)
    ]


@pytest.mark.parametrize("name", SHARED_WITH_KAFKA)
def test_a_message_is_laid_out_as_in_kafka(definitions, name):
    ours = codec.MESSAGES[name]
    theirs = definitions[squash(KAFKA_NAMES.get(name, name))]
    request = definitions.get(squash(name.replace("_response", "_request")), theirs)
    stable = versions(theirs["validVersions"])[
        : -1 if request.get("latestVersionUnstable") else None
    ]

    assert ours.versions == stable
    if theirs["type"] != "coordinator-value":
        assert ours.key == theirs.get("apiKey")
    for version in stable:
        assert (version in ours.flexible) == (version in versions(theirs["flexibleVersions"]))
        assert our_layout(ours, ours.body, version) == kafka_layout(
            theirs, theirs["fields"], version
        )


@pytest.mark.full
def test_the_error_codes_are_kafkas():
    listing = kafka_tool("java", Path(__file__).with_name("ListErrors.java")).stdout

    assert listing.splitlines() == [
        f"{error.value} {error.name} {str(error in RETRIABLE).lower()}" for error in Error
    ]
