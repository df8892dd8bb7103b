"""From a file, a dict or a Scenario to a checked Scenario."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fabricsim.errors import ScenarioError
from fabricsim.scenario.loading.extending import with_bases
from fabricsim.scenario.loading.overrides import checked_overrides, override, warn_of_dropped_keys
from fabricsim.scenario.loading.problems import problems
from fabricsim.scenario.schema import Scenario
from fabricsim.text.decoding import check_characters, read_text, whole_characters
from fabricsim.text.document import parse_sections
from fabricsim.text.names import find, quoted
from fabricsim.text.source import Source

ScenarioLike = str | os.PathLike[str] | Mapping[str, Any] | Scenario | Source

_MOST_PROBLEMS_SHOWN = 8


def load_scenario(given: ScenarioLike, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Read and check a scenario from a file, a mapping or another scenario.

    `overrides` maps key paths such as "jobs.0.tp" to values.
    """
    if isinstance(given, Scenario) and not overrides:
        return given
    data, source = _read(given)
    for path, value in checked_overrides(overrides).items():
        try:
            check_characters(path)
            if not isinstance(given, Scenario):  # studies replace the sections of a checked one on purpose
                warn_of_dropped_keys(data, path, value)
            data, key = override(data, path, value)
        except ScenarioError as error:
            raise source.locate(error) from None
        source = dataclasses.replace(source, overridden=(*source.overridden, key))
    try:
        check_characters(data)
        scenario = Scenario.model_validate(data, context={"folder": Path(source.file).parent})
    except ValidationError as failure:
        raise _as_one(problems(failure, data), source) from None
    except ScenarioError as error:
        raise source.locate(error) from None
    scenario._source = source
    return scenario


def run_overrides(given: Mapping[str, Any] | None, engine: str | None, seed: int | None = None) -> dict[str, Any]:
    """Return the overrides with the engine and the seed added, where given. Those two win over the others."""
    chosen = {"simulation.engine": engine, "simulation.seed": seed}
    return checked_overrides(given) | {path: value for path, value in chosen.items() if value is not None}


def _read(given: ScenarioLike) -> tuple[Mapping[str, Any], Source]:
    if isinstance(given, Scenario):
        return given.model_dump(by_alias=True, exclude_unset=True), given._source
    if isinstance(given, Mapping):
        return with_bases(given, Source())
    if isinstance(given, Source):
        return _parse(given)
    if not isinstance(given, str | os.PathLike) or "\n" in str(given):
        raise ScenarioError(f"a scenario is the path of a file, a dict or a Scenario, not {quoted(given)}.")
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (never raises)
    return _parse(Source(str(path), read_text(path)))


def _parse(source: Source) -> tuple[Mapping[str, Any], Source]:
    data = parse_sections(source.text, source.file)
    name = whole_characters(Path(source.file).stem)
    return with_bases(data if find("name", data) else {"name": name, **data}, source)


def _as_one(errors: list[ScenarioError], source: Source) -> ScenarioError:
    first, *others = (source.locate(error) for error in errors[:_MOST_PROBLEMS_SHOWN])
    hidden = len(errors) - _MOST_PROBLEMS_SHOWN
    lines = [first.message, *map(str, others), *([f"... and {hidden} more."] if hidden > 0 else [])]
    return ScenarioError("\n".join(lines), first.key, first.origin)
