"""Writes the tables that drive the encoder and the decoder; see src/protocol/layout.h."""

from headers import BANNER, keyed_messages
from schema import SIZED, Api, Field, Message, Module, Struct

FIXED_SIZES = {"bool": 1, "i8": 1, "i16": 2, "u16": 2, "i32": 4, "i64": 8, "f64": 8, "uuid": 16}
EMPTY = {
    "string": '{ "", 0 }',
    "bytes": '{ (const uint8_t *)"", 0 }',
    "records": '{ .bytes = { (const uint8_t *)"", 0 } }',
}


def _title(name: str) -> str:
    return name.title().replace("_", "")


def _span(versions: range) -> str:
    return f"{{ {versions[0]}, {versions[-1]} }}" if versions else "{ 1, 0 }"


def _default(field: Field) -> str | None:
    """Returns the C initializer of a member, or None if its default is all zeroes."""
    if field.is_array:
        return "{ .is_null = true }" if field.default_null else None
    if field.default_null:
        return None
    if field.struct:
        return _defaults(field.struct)
    if field.type in SIZED:
        return EMPTY[field.type]
    return None if field.default is None else str(field.default)


def _defaults(struct: Struct) -> str | None:
    members = [f".{f.name} = {value}" for f in struct.fields if (value := _default(f))]
    return f"{{ {', '.join(members)} }}" if members else None


def _min_wire_size(struct: Struct, version: int) -> int:
    """A lower bound on the encoded size: each length, count and null marker takes a byte."""
    size = 0
    for field in struct.fields:
        if version not in field.versions or field.tag is not None:
            continue
        if field.is_array or field.nullable:
            size += 1
        elif field.struct:
            size += _min_wire_size(field.struct, version)
        else:
            size += FIXED_SIZES.get(field.type, 1)
    return size


def _has_error_codes(field: Field) -> bool:
    if field.is_array:
        return field.struct is not None and any(map(_has_error_codes, field.struct.fields))
    return field.name.endswith("error_code") and field.type == "i16"


def _row(field: Field, struct: Struct) -> str:
    parts = [
        f'.name = "{field.name}"',
        f".offset = offsetof(struct kl_{struct.name}, {field.name})",
        f".type = KL_TYPE_{'STRUCT' if field.struct else field.type.upper()}",
        f".versions = {_span(field.versions)}",
        f".nullable = {_span(field.nullable)}",
    ]
    if field.struct:
        parts.append(f".layout = &{field.struct.name}_layout")
        if field.nullable and not field.is_array:
            parts.append(".is_pointer = true")
    if field.is_array:
        parts.append(".is_array = true")
    if field.inflexible:
        parts.append(".inflexible = true")
    if field.tag is not None:
        parts.append(f".tag = {field.tag}")
    return f"    {{ {', '.join(parts)} }},"


def _layout(struct: Struct, message: Message) -> list[str]:
    name = struct.name
    plain = [field for field in struct.fields if field.tag is None]
    tagged = sorted((f for f in struct.fields if f.tag is not None), key=lambda f: f.tag or 0)
    least = min(_min_wire_size(struct, version) for version in message.versions)
    errors = [f"&{name}_fields[{i}], " for i, f in enumerate(plain + tagged) if _has_error_codes(f)]
    return [
        f"const struct kl_{name} kl_{name}_defaults = {_defaults(struct) or '{ 0 }'};",
        f"static const struct kl_field {name}_fields[] = {{",
        *([_row(field, struct) for field in plain + tagged] or ["    { 0 },"]),
        "};",
        f"static const struct kl_layout {name}_layout = {{",
        f"    .size = sizeof(struct kl_{name}), .defaults = &kl_{name}_defaults,",
        f"    .fields = {name}_fields, .plain_count = {len(plain)},",
        f"    .error_fields = (const struct kl_field *const[]){{ {''.join(errors)}NULL }},",
        f"    .field_count = {len(struct.fields)}, .min_wire_size = {max(least, 1)},",
        "};",
        "",
    ]


def _schema(message: Message) -> str:
    name = message.name
    throttled = any(field.name == "throttle_time_ms" for field in message.body.fields)
    throttle_offset = f"offsetof(struct kl_{name}, throttle_time_ms)" if throttled else "-1"
    parts = [
        f'.name = "{_title(name)}"',
        f".key = {-1 if message.key is None else message.key}",
        f".versions = {_span(message.versions)}",
        f".first_flexible = {message.flexible[0] if message.flexible else 'INT16_MAX'}",
        f".size = sizeof(struct kl_{name})",
        f".throttle_offset = {throttle_offset}",
        f".layout = &{name}_layout",
    ]
    return f"{{ {', '.join(parts)} }}"


def _finder(result: str, function: str, keyed: list[Api] | list[Message]) -> list[str]:
    return [
        f"const struct {result} *{function}(int32_t key)",
        "{",
        "    switch (key) {",
        *(f"    case {item.key}: return &kl_{item.name}_schema;" for item in keyed),
        "    default: return NULL;",
        "    }",
        "}",
        "",
    ]


def _module(module: Module) -> list[str]:
    lines = [f'#include "klamm/protocol/messages/{module.name}.h"', ""]
    for message in module.all_messages():
        for struct in message.structs:
            lines += _layout(struct, message)
    for api in module.apis:
        lines += [
            f"const struct kl_api_schema kl_{api.name}_schema = {{",
            f'    .name = "{_title(api.name)}", .key = {api.key},',
            f"    .versions = {_span(api.request.versions)},",
            f"    .request = {_schema(api.request)},",
            f"    .response = {_schema(api.response)},",
            "};",
        ]
    lines += [f"const struct kl_schema kl_{m.name}_schema = {_schema(m)};" for m in module.messages]
    if keyed := keyed_messages(module):
        lines += _finder("kl_schema", f"kl_{module.name}_find", keyed)
    return lines


def tables_source(modules: list[Module], apis: list[Api]) -> str:
    lines = [BANNER.format("the schema files") + '#include "layout.h"', ""]
    for module in modules:
        lines += _module(module)
    lines += _finder("kl_api_schema", "kl_api_schema_find", apis)
    lines += [
        "const struct kl_schema *const kl_schemas[] = {",
        *(f"    &kl_{api.name}_schema.request, &kl_{api.name}_schema.response," for api in apis),
        *(f"    &kl_{m.name}_schema," for module in modules for m in module.messages),
        "    NULL,",
        "};",
    ]
    return "\n".join(lines) + "\n"
