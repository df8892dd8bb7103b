"""Changes to single keys of a scenario, such as `jobs.0.tp=4`."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fabricsim.errors import Key, ScenarioError, dotted
from fabricsim.registry.job_kinds import JOB_KINDS
from fabricsim.scenario.nccl import nccl_mapping
from fabricsim.scenario.schema import Scenario, default_job_names
from fabricsim.text.document import parse_document
from fabricsim.text.names import find, quoted, squash, suggest
from fabricsim.text.quantities import listed


def parse_setting(text: str) -> tuple[str, Any]:
    """Split `key.path=value` into the path and the value, which is YAML."""
    path, value = _split(text, "--set jobs.0.tp=4")
    return path, _parse_value(value, text)


def parse_variation(text: str) -> tuple[str, list[Any]]:
    """Split `key.path=a,b` into the path and the values, which are a YAML list without its brackets."""
    path, values = _split(text, "--vary fabric.topology=rail-optimized,non-rail")
    if re.search(r"\d,0\d\d\b", values):
        raise ScenarioError("commas separate the values here, so write thousands without them.", origin=text)
    return path, [_from_working_directory(value) for value in _parse_value(f"[{values}]", text)]


def override(data: Mapping[str, Any], path: str, value: Any) -> tuple[dict[str, Any], Key]:
    """Return a copy of the data with one value replaced, and the key of that value."""
    key = _resolve(data, path)
    return _replaced(data, key, 0, value), key


def checked_overrides(given: object) -> dict[str, Any]:
    """Return a caller's overrides, or refuse what is not a mapping from key paths."""
    try:
        return dict(given or {})  # type: ignore[call-overload, no-any-return]
    except (TypeError, ValueError):
        raise ScenarioError(f'overrides are a dict such as {{"jobs.0.tp": 4}}, not {quoted(given)}.') from None


def warn_of_dropped_keys(data: Mapping[str, Any], path: str, value: object) -> None:
    """Warn if a mapping replaces a whole section and loses some of its keys, for people expect the two to merge."""
    held = _value_at(data, path)
    if not (isinstance(held, Mapping) and isinstance(value, Mapping) and value):
        return
    if dropped := [str(key) for key in held if not find(key, map(str, value))]:
        logging.getLogger("fabricsim").warning(
            "warning: setting %s replaces the whole section, which drops its %s. To keep them, set single keys, as in "
            "%s.%s.",
            *(path, listed(dropped, conjunction="and"), path, next(iter(value))),
        )


def _split(text: str, example: str) -> tuple[str, str]:
    path, _, value = (part.strip() for part in text.partition("="))
    if not path or not value:
        raise ScenarioError(f"{quoted(text)} needs a key, an equals sign and a value, as in {example}.")
    return path, value


def _parse_value(value: str, setting: str) -> Any:
    try:
        return _from_working_directory(parse_document(value, ""))
    except ScenarioError as error:
        raise ScenarioError(error.message, origin=setting) from None


def _from_working_directory(value: Any) -> Any:
    """Make a value that names a file absolute, so that it is found where the shell sees it."""
    is_file = isinstance(value, str) and re.fullmatch(r".{1,250}\.[a-zA-Z]+", value) and Path(value).is_file()
    return str(Path(value).resolve()) if is_file else value


def _resolve(data: Mapping[str, Any], path: str) -> Key:
    parts = re.sub(r"\[(\d+)\]", r".\1", path).split(".")
    if not all(parts):
        raise ScenarioError(f"{quoted(path)} is not a key path such as jobs.0.tp.")
    under_jobs = squash(parts[0]) == "jobs" and len(parts) > 1
    if not under_jobs and find(parts[0], Scenario.model_fields):
        return tuple(parts)
    rest = parts[1:] if under_jobs else parts
    if under_jobs and rest[0].isdecimal():
        return ("jobs", *rest)
    names = _job_names(data)
    for length in range(len(rest), 0, -1):  # a job's name may hold dots
        written = ".".join(rest[:length])
        if name := (written if written in names else find(written, names)):
            return ("jobs", names.index(name), *rest[length:])
    options = names if under_jobs else [*Scenario.model_fields, *names]
    homes = [f"{home}.{'.'.join([key, *rest[1:]])}" for home, key in _homes_of(rest[0], data)]
    advice = f"Did you mean {listed(homes)}?" if homes else suggest(rest[0], options)
    raise ScenarioError(f"cannot set {path}: {rest[0]!r} is no section or job. {advice}")


def _homes_of(written: str, data: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the path of each section and job that has such a key, with the key's spelling."""
    sections: dict[str, Any] = {name: field.annotation for name, field in Scenario.model_fields.items()}
    for index, job in enumerate(_jobs(data)):
        if kind := find(_value_at(job, "kind"), JOB_KINDS.names()):
            sections[f"jobs.{index}"] = JOB_KINDS[kind].section
    for home, section in sections.items():
        if key := find(written, (field.alias or name for name, field in getattr(section, "model_fields", {}).items())):
            yield home, key


def _job_names(data: Mapping[str, Any]) -> list[str]:
    named = [(str(_value_at(job, "name") or ""), str(_value_at(job, "kind")).lower()) for job in _jobs(data)]
    return list(default_job_names(named))


def _jobs(data: Mapping[str, Any]) -> Sequence[Any]:
    jobs = _value_at(data, "jobs")
    return jobs if isinstance(jobs, list | tuple) else []


def _value_at(held: Any, key: str) -> Any:
    return held.get(find(key, map(str, held))) if isinstance(held, Mapping) else getattr(held, key, None)


def _replaced(held: Any, key: Key, depth: int, value: Any) -> Any:
    if depth == len(key):
        return value
    part = str(key[depth])
    if held and depth and squash(str(key[depth - 1])) == "nccl":
        held = nccl_mapping(held)
    if held is None or isinstance(held, Mapping):
        mapping = dict(held or {})
        written = find(part, map(str, mapping)) or part
        return mapping | {written: _replaced(mapping.get(written), key, depth + 1, value)}
    if not isinstance(held, list | tuple):
        raise ScenarioError(
            f"cannot set {dotted(key)}: this is {quoted(held)}, not a mapping. Set it whole.", key[:depth]
        )
    if not part.isdecimal() or int(part) >= len(held):
        raise ScenarioError(
            f"cannot set {dotted(key)}: this list has {len(held)} item(s), counted from 0.", key[:depth]
        )
    return [_replaced(item, key, depth + 1, value) if index == int(part) else item for index, item in enumerate(held)]
