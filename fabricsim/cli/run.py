"""`fabricsim run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fabricsim.cli.options import Engine, Json, Out, Plugins, ScenarioFile, Seed, Set, read_scenario
from fabricsim.cli.output import print_json, print_table, progress, say, warn
from fabricsim.errors import ScenarioError
from fabricsim.text.quantities import duration
from fabricsim.views.checks import checks_sentences
from fabricsim.views.likely import likely_notes
from fabricsim.views.run_tables import run_tables

if TYPE_CHECKING:
    from fabricsim.results.result import Result
    from fabricsim.scenario.schema import Scenario

_RECORD_OPS = "Add --set simulation.trace=ops."

Csv = Annotated[bool, typer.Option("--csv", help="With --out, write the tables as CSV too.")]
ChromeTrace = Annotated[bool, typer.Option("--chrome-trace", help="With --out, write trace.json for Perfetto too.")]


def run(
    file: ScenarioFile,
    settings: Set = None,
    plugins: Plugins = None,
    engine: Engine = None,
    seed: Seed = None,
    out: Out = None,
    csv: Csv = False,
    chrome_trace: ChromeTrace = False,
    as_json: Json = False,
) -> None:
    """Simulate a scenario, and show the analytical figures beside it."""
    from fabricsim import api

    if (csv or chrome_trace) and out is None:
        raise ScenarioError(f"{'--csv' if csv else '--chrome-trace'} needs --out FOLDER to write to.")
    scenario = read_scenario(file, settings, engine, seed)
    if out:
        from fabricsim.results.saving import check_folder

        check_folder(out.expanduser())
        if chrome_trace:
            _check_traceable(scenario, out)
    with progress(scenario.name) as on_progress:
        result = api.run(scenario, on_progress=on_progress)
    warn(*result.summary["warnings"])
    if as_json:
        print_json(result.summary)
    else:
        _show(result)
    if out:
        result.save(out)
        if csv:
            result.export(out, "csv")
        if chrome_trace:
            _export_trace(result, out)


def _check_traceable(scenario: "Scenario", out: Path) -> None:
    from fabricsim.results.folder import FileSet

    if not scenario.simulation.simulates:
        raise ScenarioError("--chrome-trace needs a simulated run. Use --engine flow or chunk.")
    if scenario.simulation.trace == "summary":
        raise ScenarioError(f"--chrome-trace needs the operations, which `trace: summary` leaves out. {_RECORD_OPS}")
    FileSet(out.expanduser(), "chrome").check_writable(["trace.json"])


def _export_trace(result: "Result", out: Path) -> None:
    if "ops" not in result.recorded:
        raise ScenarioError(f"the result is saved, but a run this large keeps no operations to trace. {_RECORD_OPS}")
    result.export(out, "chrome")


def _show(result: "Result") -> None:
    summary = result.summary
    say(f"{summary['name']}: {duration(summary['time_s'])} on the {summary['engine']} engine, seed {summary['seed']}")
    if result.scenario.simulation.engine == "auto":
        say(f"Chosen because {summary['engine_reason']}")
    say()
    for table in run_tables(result):
        print_table(*table)
    for sentence in checks_sentences(result):
        say(sentence)
    for note in likely_notes(summary["jobs"]):
        say(note)
