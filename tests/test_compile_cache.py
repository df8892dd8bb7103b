"""A small kernel in a copy of the package stands for the engines, which take far longer to compile."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fabricsim

STEPS = """
from fabricsim.elsewhere.constants import OFFSET
from fabricsim.jit import step

@step
def scale(x):
    return {factor} * x + OFFSET
"""
KERNEL = """
from fabricsim.jit import kernel
from fabricsim.toy import (
    steps,
)

@kernel
def answer(x):
    return steps.scale(x)
"""


@pytest.fixture
def install(tmp_path):
    package = tmp_path / "site" / "fabricsim"
    (package / "toy").mkdir(parents=True)
    for name in ("__init__.py", "errors.py", "jit.py", "jit_steps.py"):
        shutil.copy(Path(fabricsim.__file__).with_name(name), package)
    (package / "toy" / "kernel.py").write_text(KERNEL)
    (package / "toy" / "steps.py").write_text(STEPS.format(factor=2))
    (package / "elsewhere").mkdir()
    (package / "elsewhere" / "constants.py").write_text("OFFSET = 0")
    return package


def compiles(program, folder, **environment):
    """What a fresh process prints, and whether it had to compile."""
    command = [sys.executable, "-B", "-c", program]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, check=True)
    return done.stdout.strip(), "Compiling" in done.stderr


def toy(install, cache):
    program = "from fabricsim.toy.kernel import answer; print(answer(21))"
    return compiles(program, install.parent, FABRICSIM_CACHE_DIR=str(cache))


def test_a_second_process_hits_the_cache_of_a_read_only_install(install, tmp_path):
    before = sorted(install.rglob("*"))
    for path in [install, *before]:
        path.chmod(0o555)
    try:
        assert [toy(install, tmp_path / "cache") for _ in range(2)] == [("42", True), ("42", False)]
        assert sorted(install.rglob("*")) == before  # Modes do not bind root.
    finally:
        for path in [install, *before]:
            path.chmod(0o755)


def test_editing_a_step_in_another_file_recompiles(install, tmp_path):
    toy(install, tmp_path / "cache")
    (install / "toy" / "steps.py").write_text(STEPS.format(factor=3))
    assert toy(install, tmp_path / "cache") == ("63", True)


def test_editing_a_constant_in_another_package_recompiles(install, tmp_path):
    toy(install, tmp_path / "cache")
    (install / "elsewhere" / "constants.py").write_text("OFFSET = 100")
    assert toy(install, tmp_path / "cache") == ("142", True)


def test_a_numba_that_is_newer_than_the_checked_one_compiles_without_its_internals(install, tmp_path):
    (install / "jit_steps.py").write_text("raise ImportError('the internals have moved')")
    program = "import numba; numba.version_info = numba.version_info._replace(short=(99, 0))\n"
    program += "from fabricsim.toy.kernel import answer; print(answer(21))"
    runs = [compiles(program, install.parent, FABRICSIM_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2)]
    assert runs == [("42", True), ("42", False)]


def test_a_second_process_compiles_neither_engine():
    spec = {
        "cluster": {"node": "dgx-h100", "nodes": 2},
        "jobs": [{"kind": "collective", "op": "all-reduce", "size": "1 MiB"}],
    }
    engines = ("flow", "chunk")
    times_s = [fabricsim.run(spec, engine).summary["time_s"] for engine in engines]
    program = f"import fabricsim; print([fabricsim.run({spec}, engine).summary['time_s'] for engine in {engines}])"
    assert compiles(program, Path(fabricsim.__file__).parent.parent) == (str(times_s), False)
