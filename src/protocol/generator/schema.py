"""Reads the schema files, whose format is described in src/protocol/schema/README.md."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

INTEGERS = {
    "i8": range(-(2**7), 2**7),
    "i16": range(-(2**15), 2**15),
    "u16": range(2**16),
    "i32": range(-(2**31), 2**31),
    "i64": range(-(2**63), 2**63),
}
SIZED = {"string", "bytes", "records"}
PRIMITIVES = {"bool", "f64", "uuid"} | SIZED | INTEGERS.keys()
NEVER = range(0)


class SchemaError(Exception):
    """A mistake in a schema file. The text starts with the file and line."""


@dataclass
class Field:
    name: str
    type: str
    is_array: bool
    versions: range
    nullable: range = NEVER
    tag: int | None = None
    default: int | None = None
    default_null: bool = False
    inflexible: bool = False
    struct: "Struct | None" = None


@dataclass
class Struct:
    name: str
    fields: list[Field] = field(default_factory=list)


@dataclass
class Message:
    name: str
    key: int | None
    versions: range
    flexible: range
    body: Struct
    structs: list[Struct]  # A struct follows the structs that it contains; the body is last.


@dataclass
class Api:
    name: str
    key: int
    request: Message
    response: Message


@dataclass
class Module:
    """One schema file."""

    name: str
    apis: list[Api] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)  # Messages that belong to no API.

    def all_messages(self) -> list[Message]:
        return [m for api in self.apis for m in (api.request, api.response)] + self.messages


@dataclass
class _Line:
    where: str
    words: list[str]
    children: list["_Line"] = field(default_factory=list)

    def error(self, problem: str) -> SchemaError:
        return SchemaError(f"{self.where}: {problem}")


def _read_outline(path: Path) -> list[_Line]:
    root = _Line(str(path), [])
    open_lines = [root]
    for number, text in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        code = text.partition("#")[0]
        if not code.strip():
            continue
        line = _Line(f"{path}:{number}", code.split())
        depth, excess = divmod(len(code) - len(code.lstrip(" ")), 4)
        if excess or depth >= len(open_lines):
            raise line.error("indent by four spaces a level")
        open_lines[depth].children.append(line)
        open_lines[depth + 1 :] = [line]
    return root.children


def _options(line: _Line, allowed: set[str]) -> dict[str, str]:
    """Parses the options after a line's first two words. A range such as v3+ is option "v"."""
    if len(line.words) < 2:
        raise line.error("expected at least two words")
    options: dict[str, str] = {}
    for word in line.words[2:]:
        name, _, value = re.sub(r"^v(?=\d)", "v=", word).partition("=")
        if name not in allowed or name in options:
            raise line.error(f"unexpected '{word}'")
        options[name] = value
    return options


def _number(line: _Line, text: str, allowed: range) -> int:
    if not re.fullmatch(r"-?\d+", text) or int(text) not in allowed:
        raise line.error(f"'{text}' is not a number from {allowed[0]} to {allowed[-1]}")
    return int(text)


def _range(line: _Line, text: str, within: range) -> range:
    match = re.fullmatch(r"(\d+)(\+|-\d+)?", text)
    if not match:
        raise line.error(f"'{text}' is not a version range such as 3, 3-7 or 3+")
    first = _number(line, match[1], within)
    if match[2] == "+":
        return range(first, within.stop)
    last = _number(line, match[2][1:], range(first, within.stop)) if match[2] else first
    return range(first, last + 1)


class _MessageReader:
    def __init__(self, name: str, heading: _Line) -> None:
        options = _options(heading, {"key", "v", "flexible"})
        if not re.fullmatch(r"\d+(-\d+)?", options.get("v", "")):
            raise heading.error("expected the versions, such as v0 or v0-3")
        versions = _range(heading, options["v"], range(128))
        flexible = (
            _range(heading, options["flexible"], versions) if "flexible" in options else NEVER
        )
        key = _number(heading, options["key"], range(2**15)) if "key" in options else None
        self._message = Message(name, key, versions, flexible, Struct(name), [])

    def read(self, lines: list[_Line]) -> Message:
        self._message.body = self._struct(self._message.name, lines, self._message.versions)
        return self._message

    def _struct(self, name: str, lines: list[_Line], versions: range) -> Struct:
        struct = Struct(name)
        for line in lines:
            new = self._field(line, versions)
            for old in struct.fields:
                if old.name == new.name or (new.tag is not None and old.tag == new.tag):
                    raise line.error(f"repeats the name or tag of '{old.name}'")
            struct.fields.append(new)
        self._message.structs.append(struct)
        return struct

    def _field(self, line: _Line, inherited: range) -> Field:
        options = _options(line, {"v", "nullable", "tag", "default", "inflexible"})
        name, type_name = line.words[:2]
        every = self._message.versions
        versions = _range(line, options["v"], every) if "v" in options else inherited
        new = Field(name, type_name.removeprefix("[]"), type_name.startswith("[]"), versions)
        new.inflexible = "inflexible" in options
        if new.type not in PRIMITIVES:
            new.struct = self._field_struct(line, f"{self._message.name}_{new.type}")
        elif new.is_array and new.type in {"bool", "u16", "f64", "records"}:
            raise line.error(f"there are no arrays of {new.type}")
        elif line.children:
            raise line.error(f"type {new.type} has no fields")
        if "nullable" in options:
            if not (new.is_array or new.struct or new.type in SIZED):
                raise line.error(f"type {new.type} cannot be null")
            text = options["nullable"]
            new.nullable = _range(line, text, every) if text else versions
        if "tag" in options:
            if versions[0] not in self._message.flexible:
                raise line.error("only flexible versions have tagged fields")
            if _holds_records(new):
                raise line.error("records cannot be in a tagged field")
            new.tag = _number(line, options["tag"], range(127))
        _read_default(line, new, options.get("default"))
        return new

    def _field_struct(self, line: _Line, name: str) -> Struct:
        known = next((struct for struct in self._message.structs if struct.name == name), None)
        if known and line.children:
            raise line.error(f"{name} is already defined")
        if not known and not line.children:
            raise line.error(f"unknown type '{line.words[1]}'")
        # Another field may use this struct in other versions, so its fields inherit the versions
        # of the whole message.
        return known or self._struct(name, line.children, self._message.versions)


def _holds_records(candidate: Field) -> bool:
    inner = candidate.struct.fields if candidate.struct else []
    return candidate.type == "records" or any(map(_holds_records, inner))


def _read_default(line: _Line, new: Field, text: str | None) -> None:
    if text == "null" and new.nullable:
        new.default_null = True
    elif new.struct and new.nullable and not new.is_array:
        raise line.error("a nullable struct needs default=null")
    elif text == "true" and new.type == "bool" and not new.is_array:
        new.default = 1
    elif text is not None and new.type in INTEGERS and not new.is_array:
        new.default = _number(line, text, INTEGERS[new.type])
    elif text is not None:
        raise line.error(f"'{text}' cannot be the default of this field")


def _read_api(heading: _Line, rest: Iterator[_Line]) -> Api:
    halves = []
    for half in ("request", "response"):
        line = next(rest, None)
        if line is None or line.words != [half]:
            raise (line or heading).error(f"expected '{half}'")
        halves.append(_MessageReader(f"{heading.words[1]}_{half}", heading).read(line.children))
    request, response = halves
    if request.key is None:
        raise heading.error("an API needs a key")
    return Api(heading.words[1], request.key, request, response)


def read_module(path: Path) -> Module:
    module = Module(path.stem)
    lines = iter(_read_outline(path))
    for line in lines:
        if line.words[0] == "api" and len(line.words) > 1:
            module.apis.append(_read_api(line, lines))
        elif line.words[0] == "message" and len(line.words) > 1:
            module.messages.append(_MessageReader(line.words[1], line).read(line.children))
        else:
            raise line.error("expected 'api NAME' or 'message NAME'")
    return module
