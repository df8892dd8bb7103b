"""The scenarios of a study: each one given, with every combination of the varied keys."""

import itertools
import json
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabricsim.errors import ScenarioError, SimulationError
from fabricsim.results.plain import plain
from fabricsim.scenario.loading.load import ScenarioLike, load_scenario
from fabricsim.scenario.schema import Scenario
from fabricsim.text.decoding import check_characters
from fabricsim.text.names import find, quoted

Scenarios = ScenarioLike | Mapping[str, ScenarioLike] | Sequence[ScenarioLike]

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Variant:
    """A valid scenario at one point of a study's grid."""

    labels: dict[str, Any]
    """The value of each varied key, and under "scenario" the name of one of several."""
    scenario: Scenario


@dataclass(frozen=True)
class Refusal:
    """A point of the grid that is not a valid scenario."""

    labels: dict[str, Any]
    error: ScenarioError

    def named_error(self) -> ScenarioError:
        """Return the error with a line that says which point it is about."""
        return ScenarioError(self.error.message + _where(self.labels), self.error.key, self.error.origin)


def variants_of(given: Scenarios, vary: Mapping[str, Iterable[Any]], overrides: Mapping[str, Any]) -> list[Variant]:
    """Return every point of the grid, or raise the error of the first invalid one before any is run."""
    variants = []
    for point in grid_of(given, vary, overrides):
        if isinstance(point, Refusal):
            raise point.named_error()
        variants.append(point)
    return variants


def grid_of(
    given: Scenarios, vary: Mapping[str, Iterable[Any]], overrides: Mapping[str, Any]
) -> Iterator[Variant | Refusal]:
    """Yield each scenario with each combination of the varied values, as a Variant or, if invalid, a Refusal."""
    named = _named(given)
    check_characters(list(named))
    check_vary(vary)
    choices = {path: _choices(path, values, overrides) for path, values in vary.items()}
    check_run_count(len(named) * math.prod(map(len, choices.values())))
    for (name, scenario), *values in itertools.product(named.items(), *choices.values()):
        setting = dict(zip(choices, values, strict=True))
        labels = ({"scenario": name} if name else {}) | {path: _label(value) for path, value in setting.items()}
        try:
            yield Variant(labels, load_scenario(scenario, {**overrides, **setting}))
        except ScenarioError as error:
            yield Refusal(labels, error)


def check_vary(vary: object) -> None:
    """Refuse a `vary` that does not map key paths to their values, such as a second scenario given in its place."""
    if not isinstance(vary, Mapping):
        raise ScenarioError(
            f'vary is a dict such as {{"fabric.routing": ["ecmp", "adaptive"]}}, not {quoted(vary)}. '
            "Several scenarios go in one list."
        )


def check_positive(**counts: object) -> None:
    """Refuse any of the named counts that is not a whole number of at least 1."""
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or int(count) < 1:
            raise ScenarioError(f"{name} must be a count of at least 1, not {count!r}.")


def check_run_count(runs: int) -> None:
    """Refuse a study of more runs than the limit."""
    if runs > MAX_RUNS:
        raise ScenarioError(f"{runs:,} runs are past the limit of {MAX_RUNS:,}. Use fewer values or seeds.")


def describe(labels: Mapping[str, Any]) -> str:
    """Return a variant's labels as text, such as `fabric.routing=ecmp, seed=3`."""
    return ", ".join(f"{key}={value}" for key, value in labels.items())


@contextmanager
def naming_errors(labels: Mapping[str, Any]) -> Iterator[None]:
    """Add the variant's labels to any error raised inside, to say which one failed."""
    try:
        yield
    except ScenarioError as error:
        raise Refusal(dict(labels), error).named_error() from None
    except SimulationError as error:
        raise SimulationError(f"{error}{_where(labels)}") from None


def _where(labels: Mapping[str, Any]) -> str:
    return f"\nThis happened with {describe(labels)}." if labels else ""


def _named(given: Any) -> dict[str, ScenarioLike]:
    if isinstance(given, list | tuple) and given:
        return {"": given[0]} if len(given) == 1 else dict(zip(_distinct_names(given), given, strict=True))
    if isinstance(given, Mapping) and given and not _is_one_scenario(given):
        return {str(name): scenario for name, scenario in given.items()}
    return {"": given}


def _is_one_scenario(given: Mapping[Any, Any]) -> bool:
    return any(find(key, ["cluster", "jobs"]) for key in given)


def _distinct_names(scenarios: Sequence[ScenarioLike]) -> list[str]:
    """Name files by their names, or by their paths if that is not enough, and anything else by its position."""
    paths = [Path(scenario) for scenario in scenarios if isinstance(scenario, str | os.PathLike)]
    for names in ([path.stem for path in paths], list(map(str, paths))):
        if len(set(names)) == len(scenarios):
            return names
    return [f"scenario {index}" for index in range(len(scenarios))]


def _choices(path: str, values: Any, overrides: Mapping[str, Any]) -> list[Any]:
    if find(path, ["simulation.seed"]):
        raise ScenarioError("give the number of seeds instead of varying simulation.seed.")
    if find(path, overrides):
        raise ScenarioError(f"{path} is both set and varied. Keep one.")
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    listed = list(itertools.islice(values, MAX_RUNS + 1)) if is_list else []
    if len(listed) > MAX_RUNS:
        raise ScenarioError(f"the values of {path} are past the limit of {MAX_RUNS:,} runs. Use fewer.")
    check_characters([path, listed])
    if not listed:
        raise ScenarioError(f"varying {path} needs a list of values, not {quoted(values)}.")
    if len({str(_label(value)) for value in listed}) < len(listed):
        raise ScenarioError(f"two values of {path} read the same. Drop one, or compare named scenarios.")
    return listed


def _label(value: Any) -> Any:
    """Return the value in a form that a table can group by."""
    simple = plain(value, lambda other: getattr(other, "__name__", None) or str(other))
    if simple is None:
        return "default"
    return json.dumps(simple) if isinstance(simple, dict | list) else simple
