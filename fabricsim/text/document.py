"""YAML or JSON text as plain data, with the line of every key.

It is built from the parser's events, because a YAML loader guesses at values (`4:1` as 241, `16.000` as 16) that the
schema should see as written, and expands aliases without limit.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from fabricsim.errors import Key, ScenarioError
from fabricsim.text.advice import IMPORT_FILE
from fabricsim.text.decoding import without_prompts
from fabricsim.text.names import quoted

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 1_000_000

_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,29}")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_CURLY_QUOTED = re.compile("[\u201c\u201e\u2018](.*)[\u201d\u201c\u2019]")
# Editors allow these in JSON.
_COMMENT_LINE = re.compile(r"^[ \t]*// .*", re.MULTILINE)
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")


def parse_document(text: str, file: str) -> Any:
    """Parse YAML or JSON into dicts, lists and scalars. `file` names the text in errors."""
    text = _content(text)
    if _is_json(text):
        # A hundred times faster on generated files. Whatever it refuses, the YAML parser reads or explains.
        with suppress(ValueError, RecursionError):
            data = json.loads(text, object_pairs_hook=_distinct_keys, parse_float=_plain_scalar)
            if _depth(data) <= MAX_DEPTH:
                return data
    return _Builder(text, file).document()


def parse_sections(text: str, file: str) -> dict[str, Any]:
    """Parse a scenario's text, which must be a mapping of sections."""
    data = parse_document(text, file)
    if not isinstance(data, dict):
        found = "the file is empty" if data is None else f"found {quoted(data)}"
        advice = f" For a launch script or another tool's file, {IMPORT_FILE}." if isinstance(data, str) else ""
        raise ScenarioError(f"expected the sections `cluster:` and `jobs:`, but {found}.{advice}", origin=file)
    return data


def key_lines(text: str) -> dict[Key, int]:
    """Return the line on which each key is written, or nothing if the text does not parse."""
    builder = _Builder(_content(text), "")
    try:
        builder.document()
    except ScenarioError:
        return {}
    return builder.lines


def _content(text: str) -> str:
    return _COMMENT_LINE.sub("", without_prompts(text))


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def _depth(value: Any) -> int:
    """Return how deeply lists and mappings nest, counting no further than just past the limit."""
    depth, level = 0, [value]
    while depth <= MAX_DEPTH and (held := [each for each in level if isinstance(each, dict | list)]):
        level = [item for each in held for item in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


def _plain_scalar(text: str) -> Any:
    """Return an unquoted scalar's value. It becomes a number only if nothing of its spelling is lost."""
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    quoted = _CURLY_QUOTED.fullmatch(text)
    return quoted[1] if quoted else text


class _Builder:
    """Builds plain data from the YAML parser's events, and records each key's line."""

    def __init__(self, text: str, file: str) -> None:
        self.lines: dict[Key, int] = {}
        # Tabs mean nothing in JSON, or after a line's indentation.
        self._text = text.replace("\t", " ") if _is_json(text) else _without_harmless_tabs(text)
        self._file = file
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(self._text)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._aliased_values = 0

    def document(self) -> Any:
        data = None
        try:
            for event in self._events:
                if isinstance(event, events.NodeEvent):
                    value = self._value(event, ())
                    if data is not None and value is not None:
                        raise self._error("a second document starts here. Keep one scenario in a file.", event)
                    data = data if value is None else value
        except (YAMLError, AssertionError) as error:
            raise self._syntax_error(error) from None
        return data

    def _value(self, event: Any, key: Key) -> Any:
        if len(key) > MAX_DEPTH:
            raise self._error(f"nesting is past the limit of {MAX_DEPTH} levels.", event)
        if isinstance(event, events.AliasEvent):
            return self._alias(event, key)
        if event.tag not in (None, "!") and not _CORE_TAG.fullmatch(str(event.tag)):
            raise self._error(f"the YAML tag {event.tag} is not supported. Remove it.", event, key)
        before = self._values
        self._values += 1
        value: Any
        if isinstance(event, events.MappingStartEvent):
            value = self._mapping(key)
        elif isinstance(event, events.SequenceStartEvent):
            value = self._sequence(key)
        else:
            value = event.value if event.style or str(event.tag).endswith(":str") else _plain_scalar(event.value)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before)
        return value

    def _alias(self, event: Any, key: Key) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(f"*{event.anchor} names no anchor that is complete by this line.", event)
        value, count = self._anchors[event.anchor]
        self._values += count
        self._aliased_values += count
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise self._error(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values.", event)
        if len(key) + _depth(value) > MAX_DEPTH:
            raise self._error(f"this alias nests past the limit of {MAX_DEPTH} levels.", event)
        return value

    def _sequence(self, key: Key) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            self.lines[*key, len(items)] = event.start_mark.line + 1
            items.append(self._value(event, (*key, len(items))))
        return items

    def _mapping(self, key: Key) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._error("a key must be a plain name.", event, key)
            name = _CURLY_QUOTED.sub(r"\1", event.value)
            if name in mapping:
                message = f"this key is given twice, first on line {self.lines[*key, name]}. Keep one."
                raise self._error(message, event, (*key, name))
            self.lines[*key, name] = event.start_mark.line + 1
            mapping[name] = self._value(next(self._events), (*key, name))
        return self._merged(mapping, key)

    def _merged(self, mapping: dict[str, Any], key: Key) -> dict[str, Any]:
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise ScenarioError("<< merges mappings only.", key, self._origin(self.lines[*key, "<<"]))
            mapping = other | mapping
        return mapping

    def _origin(self, line: int) -> str:
        return f"{self._file}, line {line}" if self._file else f"line {line}"

    def _error(self, message: str, event: Any, key: Key = ()) -> ScenarioError:
        return ScenarioError(message, key, self._origin(event.start_mark.line + 1))

    def _syntax_error(self, error: Exception) -> ScenarioError:
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else self._text.count("\n", 0, getattr(error, "position", 0))
        written = [*self._text.split("\n"), ""][line]
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        advice = (
            "Indent with spaces, not tabs."
            if "\t" in written
            else "Check the indentation, brackets and quotes here and just above, and that a space follows each colon."
        )
        language = "JSON" if _is_json(self._text) else "YAML"
        message = f"not valid {language} ({problem}) at {written.strip()[:60]!r}. {advice}"
        return ScenarioError(message, origin=self._origin(line + 1))


def _without_harmless_tabs(text: str) -> str:
    def mend(line: str) -> str:
        body = line.lstrip()
        indentation = line.removesuffix(body) if body and not body.startswith("#") else line[: -len(body)].expandtabs()
        return indentation + body.replace("\t", " ")

    return "\n".join(map(mend, text.split("\n"))) if "\t" in text else text
