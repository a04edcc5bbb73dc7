"""Writes the C structs of the messages: one header for each schema file."""

from schema import Api, Field, Message, Module, Struct

BANNER = "/* Generated from {}. Do not edit. */\n"

C_TYPES = {
    "bool": "bool",
    "i8": "int8_t",
    "i16": "int16_t",
    "u16": "uint16_t",
    "i32": "int32_t",
    "i64": "int64_t",
    "f64": "double",
    "uuid": "struct kl_uuid",
    "string": "struct kl_str",
    "bytes": "struct kl_bytes",
    "records": "struct kl_records",
}


def _span(versions: range, message: Message) -> str:
    if versions.stop == message.versions.stop:
        return f"v{versions[0]}+"
    return f"v{versions[0]}" if len(versions) == 1 else f"v{versions[0]}-{versions[-1]}"


def _declaration(field: Field) -> str:
    if field.is_array:
        element = field.struct.name if field.struct else field.type.replace("string", "str")
        return f"struct kl_{element}_array {field.name};"
    if field.struct:
        return f"struct kl_{field.struct.name} {'*' if field.nullable else ''}{field.name};"
    return f"{C_TYPES[field.type]} {field.name};"


def _member(field: Field, message: Message) -> str:
    notes = []
    if field.versions != message.versions:
        notes.append(_span(field.versions, message))
    if field.nullable == field.versions:
        notes.append("nullable")
    elif field.nullable:
        notes.append(f"nullable in {_span(field.nullable, message)}")
    if field.tag is not None:
        notes.append("tagged")
    if field.default_null or field.default is not None:
        notes.append(f"default {'null' if field.default_null else field.default}")
    return f"    {_declaration(field)}" + (f" /* {', '.join(notes)} */" if notes else "")


def _struct(struct: Struct, message: Message) -> list[str]:
    name = f"kl_{struct.name}"
    members = [_member(field, message) for field in struct.fields] or ["    char unused;"]
    lines = [f"struct {name} {{", *members, "};", f"extern const struct {name} {name}_defaults;"]
    if any(f.is_array and f.struct is struct for s in message.structs for f in s.fields):
        lines.append(f"KL_DEFINE_ARRAY({name}, struct {name}, &{name}_defaults)")
    return [*lines, ""]


def keyed_messages(module: Module) -> list[Message]:
    return [message for message in module.messages if message.key is not None]


def module_header(module: Module) -> str:
    lines = [
        BANNER.format(f"{module.name}.schema") + "#pragma once",
        "",
        '#include "klamm/protocol/schema.h"',
        "",
    ]
    for message in module.all_messages():
        flexible = f", flexible from {message.flexible[0]}" if message.flexible else ""
        first, last = message.versions[0], message.versions[-1]
        lines += [f"/* {message.name}: versions {first} to {last}{flexible}. */", ""]
        for struct in message.structs:
            lines += _struct(struct, message)
    lines += [f"extern const struct kl_api_schema kl_{api.name}_schema;" for api in module.apis]
    lines += [f"extern const struct kl_schema kl_{m.name}_schema;" for m in module.messages]
    if keyed := keyed_messages(module):
        lines += [
            "",
            f"enum kl_{module.name}_key {{",
            *(f"    KL_{message.name.upper()} = {message.key}," for message in keyed),
            "};",
            "",
            "/* NULL for an unknown key. */",
            f"const struct kl_schema *kl_{module.name}_find(int32_t key);",
        ]
    return "\n".join(lines) + "\n"


def api_keys_header(apis: list[Api]) -> str:
    # Klamm's own APIs, with keys from 1000 up, are left out to keep tables indexed by key small.
    count = max(api.key for api in apis if api.key < 1000) + 1
    lines = [
        BANNER.format("the schema files") + "#pragma once",
        "",
        "enum kl_api_key {",
        *(f"    KL_API_{api.name.upper()} = {api.key}," for api in apis),
        "};",
        "",
        "/* One more than the highest Kafka API key above. Some lower keys are unused. */",
        f"#define KL_API_COUNT {count}",
    ]
    return "\n".join(lines) + "\n"
