"""Performs a call in a process of its own, because only a process can be stopped inside a compiled kernel."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fabricsim.errors import SimulationError
from fabricsim.runners.backend import Call, Files, Watcher
from fabricsim.text.advice import RUN_LOCALLY

CALL, PROGRESS, ERROR, RESULTS = "call.pickle", "progress", "error.txt", "results"
POLL_S = 0.2


def supervise(call: Call, time_limit_s: float, watch: Watcher) -> Files:
    """Perform a call in a new process, and return the files that it wrote, or none if it was no longer wanted.

    The function gets two more arguments: a folder to write into, and a function to tell the fraction done. A failure,
    or passing the time limit, is a SimulationError.
    """
    with tempfile.TemporaryDirectory(prefix="fabricsim-run-") as name:
        folder = Path(name)
        (folder / CALL).write_bytes(pickle.dumps(call))
        (folder / PROGRESS).touch()
        (folder / RESULTS).mkdir()
        with _start(folder) as process:
            try:
                if not _wait(process, folder, time_limit_s, watch):
                    return {}
            finally:
                process.kill()
        if (folder / ERROR).exists():
            raise SimulationError((folder / ERROR).read_text(encoding="utf-8"))
        if process.returncode:
            raise SimulationError(
                f"the worker process ended with status {process.returncode}, perhaps for lack of memory. "
                "See the log of the server or its Dask worker."
            )
        return {file.name: file.read_bytes() for file in (folder / RESULTS).iterdir()}


def _start(folder: Path) -> "subprocess.Popen[bytes]":
    """Start a process that imports just what this one would, and ends when its standard input closes."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", "fabricsim.runners.supervised", str(folder)]
    # A group of its own keeps Ctrl-C from it. A new session would too, but Linux may then ignore its low priority.
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, process_group=0)


def _wait(process: "subprocess.Popen[bytes]", folder: Path, limit_s: float, watch: Watcher) -> bool:
    deadline_s = time.monotonic() + limit_s
    while process.poll() is None:
        if not watch((folder / PROGRESS).stat().st_size / 100):
            return False
        if time.monotonic() > deadline_s:
            raise SimulationError(
                f"the run was stopped at this server's limit of {limit_s:g} s. Use `engine: flow`, a smaller "
                f"scenario, {RUN_LOCALLY}."
            )
        time.sleep(POLL_S)
    return True
