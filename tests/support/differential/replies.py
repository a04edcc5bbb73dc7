"""Reduces a reply to what both brokers must agree on, and lists where two replies differ."""

from zlib import crc32

from support.codec import Fields
from support.records import describe_batch, parse_batches, replace_producer_ids

# These fields may differ between the brokers: identity, wording and timing.
IGNORED_FIELDS = {"cluster_id", "port", "throttle_time_ms", "documentation"}
_NAMING_FIELDS = ("name", "topic", "group_id", "resource_name", "key", "topic_id", "member_id")
_INDEX_FIELDS = ("partition_index", "index", "partition", "partition_id", "producer_id")


def substitute(value, ids):
    """Returns a copy with one broker's ids replaced by the other's. Because numeric ids could
    collide, `ids` keys fetch sessions as ("session", id) and producers as ("producer", id)."""
    if isinstance(value, dict):
        return type(value)((key, _substitute_field(key, v, ids)) for key, v in value.items())
    return [substitute(item, ids) for item in value] if isinstance(value, list) else value


def _substitute_field(key, value, ids):
    if key in ("topic_id", "member_id", "leader"):
        return ids.get(value, value)
    if key == "session_id":
        return ids.get(("session", value), value)
    if key.endswith("producer_id"):
        return ids.get(("producer", value), value)
    if key == "records" and value:
        return replace_producer_ids(value, lambda old: ids.get(("producer", old), old))
    return substitute(value, ids)


def filter_by_prefix(api, reply, prefix):
    """Removes from a listing the resources that other sequences created."""
    field, is_own = {
        "describe_client_quotas": ("entries", lambda entry: prefix in repr(entry.entity)),
        "describe_user_scram_credentials": ("results", lambda user: prefix in user.user),
        "list_groups": ("groups", lambda group: prefix in group.group_id),
        "list_transactions": ("transaction_states", lambda state: prefix in state.transactional_id),
        "metadata": ("topics", lambda topic: topic.error_code or prefix in topic.name),
    }.get(api, (None, None))
    if field and reply[field]:
        reply[field] = list(filter(is_own, reply[field]))


def _batch(batch):
    """Drops the fields that may differ: the length and CRC, which depend on the compressor, and the
    timestamps of transaction markers."""
    dropped = {"raw", "length", "crc"}
    if batch.is_control:
        dropped |= {"base_timestamp", "max_timestamp"}
        batch.records[0].timestamp = None
    kept = Fields((key, value) for key, value in batch.items() if key not in dropped)
    return Fields(
        kept,
        records=[f"{record!r:.200} {crc32(repr(record).encode())}" for record in batch.records],
    )


def _order(item):
    if not isinstance(item, dict):
        return (repr(item),)
    return (*(repr(item.get(key)) for key in _NAMING_FIELDS + _INDEX_FIELDS), repr(item))


def normalise(value):
    """Drops the fields that may differ, and sorts every list except config synonyms, because most
    of Kafka's lists are in hash table order."""
    if isinstance(value, list):
        return sorted(map(normalise, value), key=_order)
    if not isinstance(value, dict):
        return value
    kept = Fields()
    for key, item in value.items():
        if key == "records":
            kept[key] = None if item is None else [_batch(batch) for batch in parse_batches(item)]
        elif key == "transaction_start_time_ms":
            kept[key] = min(item, 0)
        elif key == "synonyms":
            kept[key] = item
        elif key not in IGNORED_FIELDS and not key.endswith("error_message"):
            kept[key] = normalise(item)
    return kept


def _label(item):
    names = (item.get(key) for key in _NAMING_FIELDS + _INDEX_FIELDS)
    name = next((name for name in names if name not in (None, "")), "")
    return name.hex()[:8] if isinstance(name, bytes) else str(name)


def _by_label(items):
    """Returns {label: item} if items is a list of structs with distinct labels, or else None."""
    if not isinstance(items, list):
        return None
    labelled = {_label(item): item for item in items if isinstance(item, dict)}
    return labelled if len(labelled) == len(items) else None


def differences(kafka, klamm, path=""):
    left, right = _by_label(kafka), _by_label(klamm)
    if isinstance(kafka, dict) and isinstance(klamm, dict):
        for key in kafka:
            yield from differences(kafka[key], klamm[key], f"{path}.{key}")
    elif left is not None and right is not None:
        for label in sorted(left.keys() | right.keys()):
            yield from differences(left.get(label), right.get(label), f"{path}[{label}]")
    elif isinstance(kafka, list) and isinstance(klamm, list) and len(kafka) == len(klamm):
        for index, pair in enumerate(zip(kafka, klamm, strict=True)):
            yield from differences(*pair, f"{path}[#{index}]")
    elif kafka != klamm:
        yield f"{path}: Kafka has {kafka!r:.800}, Klamm has {klamm!r:.800}"


def brief(value):
    """For a report: a copy with a few header fields in place of each record set."""
    if isinstance(value, list):
        return [brief(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {k: describe_batch(v) if k == "records" and v else brief(v) for k, v in value.items()}
