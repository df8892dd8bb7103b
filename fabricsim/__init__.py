"""A discrete-event simulator of the networks that train and serve large language models."""

import importlib
from typing import TYPE_CHECKING, Any

from fabricsim.errors import ScenarioError, SimulationError, TableNotRecordedError

if TYPE_CHECKING:
    from fabricsim.analytic.calculator import calculate
    from fabricsim.api import bom, build_graph, load, run
    from fabricsim.formats.importing import export_graph, import_files, import_text
    from fabricsim.report.writing import write_report
    from fabricsim.results.result import Result
    from fabricsim.scenario.schema import Scenario
    from fabricsim.studies.compare.study import compare
    from fabricsim.studies.design.study import design
    from fabricsim.studies.explain.study import explain
    from fabricsim.studies.fleet.study import fleet
    from fabricsim.studies.goodput.study import goodput
    from fabricsim.studies.measured.bench import bench
    from fabricsim.studies.measured.calibrate import calibrate
    from fabricsim.studies.measured.diagnose import diagnose
    from fabricsim.studies.plan.study import plan
    from fabricsim.studies.sweep.study import sweep

__all__ = [
    "Result",
    "Scenario",
    "ScenarioError",
    "SimulationError",
    "TableNotRecordedError",
    "bench",
    "bom",
    "build_graph",
    "calculate",
    "calibrate",
    "compare",
    "design",
    "diagnose",
    "explain",
    "export_graph",
    "fleet",
    "goodput",
    "import_files",
    "import_text",
    "load",
    "plan",
    "run",
    "sweep",
    "write_report",
]

# Imported on first use, so that `fabricsim --help` does not wait for NumPy, pandas and Numba.
_HOMES = {
    "Result": "results.result",
    "Scenario": "scenario.schema",
    "bench": "studies.measured.bench",
    "bom": "api",
    "build_graph": "api",
    "calculate": "analytic.calculator",
    "calibrate": "studies.measured.calibrate",
    "compare": "studies.compare.study",
    "design": "studies.design.study",
    "diagnose": "studies.measured.diagnose",
    "explain": "studies.explain.study",
    "export_graph": "formats.importing",
    "fleet": "studies.fleet.study",
    "goodput": "studies.goodput.study",
    "import_files": "formats.importing",
    "import_text": "formats.importing",
    "load": "api",
    "plan": "studies.plan.study",
    "run": "api",
    "sweep": "studies.sweep.study",
    "write_report": "report.writing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("fabricsim")
        if name not in _HOMES:
            raise AttributeError(f"module 'fabricsim' has no attribute {name!r}")
        return getattr(importlib.import_module(f"fabricsim.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
