"""What every section of a scenario shares: frozen, strict about keys, tolerant of their spelling."""

import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator
from pydantic.fields import FieldInfo

from fabricsim.catalog.loader import canonical_name
from fabricsim.errors import ScenarioError
from fabricsim.registry.table import Table
from fabricsim.text.advice import RUN_LOCALLY
from fabricsim.text.names import find, quoted, squash, suggest

MAY_READ_FILES = ContextVar("may_read_files", default=True)
# Marks a field that loading fills in, which the manual and editors leave out.
FILLED_IN: dict[str, Any] = {"readOnly": True}


class Section(BaseModel):
    """The base of every part of a scenario that has keys.

    Keys and `Literal` choices match in any case and with any separators. An empty value means the default.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    # What to write in place of keys that people expect, by squashed key.
    expected_keys: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for field in cls.model_fields.values():
            field.metadata = _with_tightest_bounds(field.metadata)

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        spellings = _spellings(cls)
        respelled: dict[str, Any] = {}
        for written, value in data.items():
            if squash(str(written)) not in spellings:
                raise _unknown_key(written, value, cls)
            key, choices = spellings[squash(str(written))]
            if key in respelled:
                raise ScenarioError(f"this key is given twice, once as {quoted(written)}. Keep one.", (key,))
            respelled[key] = choices.get(squash(value), value) if choices and isinstance(value, str) else value
        return {key: value for key, value in respelled.items() if value is not None}


def _with_tightest_bounds(rules: list[Any]) -> list[Any]:
    """Drop the looser of two bounds. Pydantic keeps the last, which lets a type's limit undo a key's own."""
    for name, tightest in (("ge", max), ("le", min)):
        bound = tightest((getattr(rule, name) for rule in rules if hasattr(rule, name)), default=None)
        rules = [rule for rule in rules if getattr(rule, name, bound) == bound]
    return rules


def is_written(field: FieldInfo) -> bool:
    """Return whether users write this key themselves, rather than the loader filling it in."""
    return field.json_schema_extra != FILLED_IN


@functools.cache
def _spellings(section: type[Section]) -> dict[str, tuple[str, dict[str, str]]]:
    """Return, by squashed key, the key itself and its choices by squashed choice."""
    fields = {field.alias or name: field for name, field in section.model_fields.items()}
    return {
        squash(key): (key, {squash(choice): choice for choice in _choices(field.annotation)})
        for key, field in fields.items()
    }


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]


def _unknown_key(written: object, value: object, section: type[Section]) -> ScenarioError:
    if str(written)[:1].isdigit() and value is None:
        advice = "Inside { }, a comma ends a value: quote a number that has commas."
    elif ":" in str(written):
        advice = "Put a space after the colon."
    else:
        keys = [key for key, _ in _spellings(section).values()]
        advice = section.expected_keys.get(squash(str(written))) or suggest(written, keys)
    return ScenarioError(f"unknown key. {advice}", (str(written)[:80],))


class InheritedText(str):
    """Text from a file that the scenario extends. If it is a path, it starts from that file's folder."""

    folder: Path

    @classmethod
    def written_in(cls, folder: Path, text: str) -> Self:
        """Return the text, marked with the folder of the file that it was written in."""
        inherited = cls(text)
        inherited.folder = folder
        return inherited


def resolve_path(path: str | os.PathLike[str], info: ValidationInfo) -> Path:
    """Return where a path leads. One in a scenario file starts from that file, and any other from the working
    directory.
    """
    if isinstance(path, InheritedText):
        return path_in(path.folder, path)
    return path_in((info.context or {}).get("folder") or Path.cwd(), path)


def path_in(folder: Path, path: str | os.PathLike[str]) -> Path:
    """Return a path as seen from a folder, or raise an error where files are refused.

    Every path that a scenario names passes through here before the disk is touched.
    """
    if not MAY_READ_FILES.get():
        raise ScenarioError(f"a scenario sent to a server cannot name a file. Write the value in place, {RUN_LOCALLY}.")
    try:
        return Path(folder, os.path.expanduser(path)).resolve()  # noqa: PTH111 (never raises)
    except (OSError, RuntimeError, ValueError) as error:
        raise ScenarioError(f"{quoted(str(path))} is not a usable path: {error}.") from None


@contextmanager
def refusing_files() -> Iterator[None]:
    """Make any key that names a file an error inside this block, which suits scenarios from other people."""
    token = MAY_READ_FILES.set(False)
    try:
        yield
    finally:
        MAY_READ_FILES.reset(token)


@dataclass(frozen=True)
class CatalogName:
    """Reads the name of an entry in one table of the catalog."""

    table: str

    def __call__(self, name: str) -> str:
        return canonical_name(self.table, name)


def in_catalog(table: str) -> AfterValidator:
    """Return a validator for `Annotated[str, ...]` that replaces a name by the catalog's spelling, or refuses it."""
    return AfterValidator(CatalogName(table))


@dataclass(frozen=True)
class RegisteredName:
    """Reads the name of a registry entry, or one of a few other `words` such as `auto`."""

    table: Table[Any]
    words: tuple[str, ...] = ()

    @property
    def choices(self) -> list[str]:
        """Return every name that is accepted."""
        return [*self.words, *self.table.names()]

    def __call__(self, name: object) -> str:
        return find(name, self.words) or str(self.table.choose(name, other_choices=self.words).name)


def registered(table: Table[Any], *words: str) -> BeforeValidator:
    """Return a validator for `Annotated[str, ...]` that replaces a name by the registry's spelling, or refuses it."""
    return BeforeValidator(RegisteredName(table, words))


def _number_as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def _resolve_if_path(value: object, info: ValidationInfo) -> object:
    return resolve_path(value, info) if isinstance(value, str | os.PathLike) else value


Text = Annotated[str, BeforeValidator(_number_as_text)]
ScenarioPath = Annotated[Path, BeforeValidator(_resolve_if_path)]
