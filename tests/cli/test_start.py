"""Imports are most of a small run's time, so these tests hold the costly ones out."""

import json
import subprocess
import sys

import numba
import pytest

import fabricsim
from fabricsim.jit import NEWEST_CHECKED_NUMBA

# Scattered over two tiers, so that the analytical model counts collisions too.
SCENARIO = {
    "cluster": {"node": "dgx-h100", "nodes": 4},
    "fabric": {"topology": "non-rail", "switch_radix": 16, "transport": "roce"},
    "jobs": [{"kind": "training", "model": "llama3-8b", "seq_len": 512, "global_batch": 4, "tp": 8, "pp": 2}],
}
PROGRAM = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from fabricsim.__main__ import start
start()
"""
COSTLY = {
    "pandas",
    "pyarrow",
    "networkx",
    "plotly",
    "scipy.sparse",
    "rich.console",
    "fabricsim.formats",
    "fabricsim.studies",
}
NUMBAS_COMPILER = {"numba.np.linalg", "numba.np.arrayobj", "scipy.linalg"}


@pytest.mark.parametrize("engine", ["flow", "chunk", "analytic"])
def test_a_run_that_only_prints_imports_no_costly_library(engine, tmp_path):
    fabricsim.run(SCENARIO, engine)  # so that its kernels are cached
    (tmp_path / "small.json").write_text(json.dumps(SCENARIO))
    command = [sys.executable, "-c", PROGRAM, "run", str(tmp_path / "small.json"), "--engine", engine]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = set(done.stderr.splitlines()[-1].split())
    assert "cross-rail collisions" in done.stdout
    assert not modules & COSTLY
    assert ("fabricsim.network.chunk" in modules) == (engine == "chunk")
    if numba.version_info.short <= NEWEST_CHECKED_NUMBA:
        assert not modules & NUMBAS_COMPILER


def test_columns_are_those_of_the_table():
    result = fabricsim.run(SCENARIO, "flow")
    for name in ("links", "checks"):
        columns, table = result.columns(name), getattr(result, name)
        assert table is getattr(result, name)
        assert list(columns) == list(table)
        for column, values in columns.items():
            assert list(map(str, values)) == list(map(str, table[column]))
