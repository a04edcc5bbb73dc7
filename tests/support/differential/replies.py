"""Reduces a reply to what both brokers must agree on, and lists where two replies differ."""

from support.codec import Fields
from support.records import describe_batch, parse_batches

# The values of these are a broker's own: its identity, its wording, or a time.
OWN_FIELDS = {"cluster_id", "port", "throttle_time_ms", "documentation"}
_NAMING_FIELDS = ("name", "topic", "group_id", "resource_name", "key", "topic_id", "member_id")
_INDEX_FIELDS = ("partition_index", "index", "partition", "partition_id", "producer_id")


def substitute(value, ids):
    """A copy with one broker's ids in place of the other's."""
    if isinstance(value, dict):
        return type(value)((key, _substitute_field(key, v, ids)) for key, v in value.items())
    return [substitute(item, ids) for item in value] if isinstance(value, list) else value


def _substitute_field(key, value, ids):
    if key in ("topic_id", "member_id", "leader", "session_id"):
        return ids.get(value, value)
    return substitute(value, ids)


def _batch(batch):
    """Compressors differ, and with them the length and the checksum."""
    kept = Fields((k, v) for k, v in batch.items() if k not in ("raw", "length", "crc"))
    return Fields(kept, records=[repr(record)[-200:] for record in batch.records])


def _order(item):
    if not isinstance(item, dict):
        return (repr(item),)
    return (*(repr(item.get(key)) for key in _NAMING_FIELDS + _INDEX_FIELDS), repr(item))


def normalise(value):
    """Kafka's lists mostly come in the order of a hash table, so all but synonyms are sorted."""
    if isinstance(value, list):
        return sorted(map(normalise, value), key=_order)
    if not isinstance(value, dict):
        return value
    kept = Fields()
    for key, item in value.items():
        if key == "records":
            kept[key] = item and [_batch(batch) for batch in parse_batches(item)]
            kept[key] = [] if item == b"" else kept[key]
        elif key == "synonyms":
            kept[key] = item
        elif key not in OWN_FIELDS and not key.endswith("error_message"):
            kept[key] = normalise(item)
    return kept


def _label(item):
    names = (item.get(key) for key in _NAMING_FIELDS + _INDEX_FIELDS)
    name = next((name for name in names if name not in (None, "")), "")
    return name.hex()[:8] if isinstance(name, bytes) else str(name)


def _by_label(items):
    """None unless items is a list of structs that their names tell apart."""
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
