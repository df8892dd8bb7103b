"""JSON Schema for editors. It describes values as people write them, such as "400 Gb/s", not as they are held."""

import re
from collections.abc import Iterable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, TypeAdapter
from pydantic.fields import FieldInfo

from fabricsim.catalog import loader
from fabricsim.registry.job_kinds import JOB_KINDS
from fabricsim.scenario import units
from fabricsim.scenario.base import CatalogName, RegisteredName, Section, is_written
from fabricsim.scenario.descriptions import description
from fabricsim.scenario.nccl import Nccl
from fabricsim.scenario.schema import Scenario
from fabricsim.text import numbers
from fabricsim.text.names import squash

Schema = dict[str, Any]

_NUMBER = r"^\s*\+?[0-9.][0-9.,_' ]*([eE][+-]?[0-9]+)?\s*"
_WITH_UNIT = _NUMBER + r"[^0-9.,_' ][^0-9]*$"
_PER_SECOND = _NUMBER + r"[A-Za-z]*([Bb][Ii][Tt][Ss]?|\s*/\s*[Ss][A-Za-z]*|[Pp][Ss]| per second)\s*$"


def _quantity(bare: str, pattern: str, *examples: str) -> Schema:
    shown = {"examples": list(examples)} if examples else {}
    return {"type": [bare, "string"], "minimum": 0, "pattern": pattern, **shown}


_BY_PARSER: dict[Any, Schema] = {
    units.parse_size: _quantity("number", _NUMBER + "[A-Za-z ]*$", "16 MiB", "1 GB"),
    units.parse_bandwidth: {"type": "string", "pattern": _PER_SECOND, "examples": ["400 Gb/s", "50 GB/s"]},
    units.parse_time: _quantity("number", rf"{_WITH_UNIT}|^\s*[0.]+\s*$", "1 us", "10 ms") | {"maximum": 0},
    units.parse_ratio: _quantity("number", _NUMBER + r"(:\s*[0-9.]+\s*)?$", "4:1"),
    units.parse_tokens: _quantity("integer", _NUMBER + "[KkMm]?$", "128K"),
    units.parse_dollars: _quantity("number", r"^\s*(US)?\$?" + _NUMBER[1:] + "[A-Za-z$ ]*$", "$25k"),
    numbers.parse_whole: _quantity("integer", _NUMBER + "$"),
    numbers.parse_number: _quantity("number", _NUMBER + "%?$"),
}
_TEXT_LINES: Schema = {"type": ["string", "array"], "items": {"type": "string"}}


def json_schema() -> Schema:
    """Return the JSON Schema with which editors check and complete scenario files."""
    definitions: dict[str, Schema] = {}
    top = _section(Scenario, definitions)
    # A file that extends another may leave out whatever that one gives.
    whole = {"required": ["cluster"], "properties": {"cluster": {"required": ["node"]}}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "fabricsim scenario",
        **top,
        "if": {"required": ["extends"]},
        "else": whole,
        "definitions": definitions,
    }


def _section(section: type[Section], definitions: dict[str, Schema]) -> Schema:
    fields = {field.alias or name: (name, field) for name, field in section.model_fields.items() if is_written(field)}
    properties = {key: _field(section, name, field, definitions) for key, (name, field) in fields.items()}
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if section is Nccl:
        return {"anyOf": [schema | {"patternProperties": {"^[A-Z][A-Z0-9]*_[A-Z0-9_]+$": {}}}, _TEXT_LINES]}
    if "kind" in fields:  # lists are never merged, so their items are whole
        schema["required"] = [key for key, (_, field) in fields.items() if field.is_required()]
    return schema


def _field(section: type[Section], name: str, field: FieldInfo, definitions: dict[str, Schema]) -> Schema:
    forms = [_value(field.annotation, field.metadata, definitions)]
    validators = section.__pydantic_decorators__.field_validators.values()
    if any(validator.info.mode == "before" and name in validator.info.fields for validator in validators):
        forms.append(_TEXT_LINES)  # such as `auto`
    if not field.is_required():
        forms.append({"type": "null"})
    schema = {"description": description(section, name), **_any_of(forms)}
    if isinstance(field.default, str | int | float):
        schema["default"] = TypeAdapter(field.rebuild_annotation()).dump_python(field.default)
    return schema


def _value(annotation: Any, metadata: Sequence[Any], definitions: dict[str, Schema]) -> Schema:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _value(arguments[0], [*arguments[1:], *metadata], definitions)
    readers = [item.func for item in metadata if isinstance(item, BeforeValidator | AfterValidator)]
    for reader in readers:
        if isinstance(reader, CatalogName):
            return _choice(loader.spellings(reader.table))
        if isinstance(reader, RegisteredName):
            return _choice(reader.choices)
        if reader in _BY_PARSER:
            return _BY_PARSER[reader]
    if origin in (Union, UnionType):
        python_only = [kind.section for kind in JOB_KINDS if kind.holds_code]
        members = [member for member in arguments if member not in (NoneType, *python_only)]
        return _any_of([_value(member, (), definitions) for member in members])
    if origin is tuple:
        listed = {"type": "array", "items": _value(arguments[0], (), definitions)}
        return _any_of([listed, {"type": "string"}]) if readers else listed
    return _choice(map(str, arguments)) if origin is Literal else _plain(annotation, definitions)


def _plain(annotation: Any, definitions: dict[str, Schema]) -> Schema:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        name = re.sub(r"\W+", "_", annotation.__name__)
        if name not in definitions:
            definitions[name] = _section(annotation, definitions)
        return {"$ref": f"#/definitions/{name}"}
    if annotation is bool:
        return _any_of(
            [{"type": "boolean"}, {"enum": [0, 1]}, _spelled(["true", "false", "yes", "no", "on", "off", *"01"])]
        )
    return {} if annotation is Any else {"type": ["string", "number"]}


def _choice(names: Iterable[str]) -> Schema:
    """Return the schema of a choice among names.

    Editors complete from the first form; the second takes other cases and separators.
    """
    listed = list(names)
    return {"anyOf": [{"enum": listed}, _spelled(listed)]}


def _spelled(names: list[str]) -> Schema:
    def letter(character: str) -> str:
        return f"[{character.upper()}{character}]" if character.isalpha() else re.escape(character)

    spellings = ("[-_ ]*".join(map(letter, squash(name))) for name in names)
    return {"type": "string", "pattern": f"^({'|'.join(spellings)})$"}


def _any_of(forms: list[Schema]) -> Schema:
    flat = [inner for form in forms for inner in (form["anyOf"] if list(form) == ["anyOf"] else [form])]
    return flat[0] if len(flat) == 1 and "$ref" not in flat[0] else {"anyOf": flat}
