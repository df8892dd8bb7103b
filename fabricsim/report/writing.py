"""From a result, a study's table or their saved folder to an HTML file."""

import os
from pathlib import Path

import pandas as pd

from fabricsim.errors import ScenarioError
from fabricsim.files import write_files
from fabricsim.progress import Progress
from fabricsim.report.comparison import comparison_report
from fabricsim.report.design import design_report
from fabricsim.report.fleet import fleet_report
from fabricsim.report.goodput import goodput_report
from fabricsim.report.page import Report, render
from fabricsim.report.run import run_report
from fabricsim.report.saved import open_saved
from fabricsim.report.sweep import sweep_report
from fabricsim.results.fleet import Fleet
from fabricsim.results.goodput import Goodput
from fabricsim.results.result import Result
from fabricsim.text.names import quoted

_MARK = b'<meta name="generator" content="fabricsim">'
_MARK_WITHIN_BYTES = 200


def write_report(
    source: object, path: str | os.PathLike[str], *, simulate: bool = True, on_progress: Progress | None = None
) -> Path:
    """Write one HTML file that needs no network. It replaces an earlier report, and nothing else.

    `source` is what `run`, `compare`, `sweep`, `goodput`, `design` or `fleet` returned, or its saved folder. To draw a
    comparison's fabrics, the first seed of up to four contenders is run again, unless `simulate` is False.
    """
    target = Path(path).expanduser()
    check_report_target(target)
    write_files({target: render(_report_of(source, simulate, on_progress))})
    return target


def check_report_target(target: Path) -> None:
    """Refuse a path that holds anything but an earlier report."""
    if not os.path.lexists(target):
        return
    if target.is_dir():
        raise ScenarioError(f"this is a folder. Name a file, such as {target / 'report.html'}.", origin=str(target))
    if target.is_file() and os.access(target, os.R_OK):
        with target.open("rb") as file:
            start = file.read(_MARK_WITHIN_BYTES)
        if _MARK in start or not start:
            return
    raise ScenarioError("this is not an earlier report, so it is kept. Choose another name.", origin=str(target))


def _report_of(source: object, simulate: bool, on_progress: Progress | None) -> Report:
    if isinstance(source, str | os.PathLike):
        source = open_saved(Path(source).expanduser())
    if isinstance(source, Result):
        return run_report(source)
    if isinstance(source, Fleet):
        return fleet_report(source)
    if isinstance(source, Goodput):
        return goodput_report(source)
    if isinstance(source, pd.DataFrame) and "recommendation" in source.attrs and len(source):
        return design_report(source)
    if isinstance(source, pd.DataFrame) and "keys" in source.attrs and len(source):
        return sweep_report(source) if "error" in source else comparison_report(source, simulate, on_progress)
    given = "another table" if isinstance(source, pd.DataFrame) else quoted(source)
    raise ScenarioError(f"a report needs what run, compare, sweep, goodput, design or fleet returned, not {given}.")
