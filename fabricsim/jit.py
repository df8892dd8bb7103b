"""The one place that sets Numba's compile options and cache.

Numba notices edits only to the file that defines a cached function, though it compiles in steps and constants from
others. So a file's kernels are cached in a folder named after a hash of it and of every file that it imports, however
indirectly. The folder is the user's, never the install's.
"""

import functools
import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE_ROOT = Path(__file__).parent
_PACKAGE_IMPORT = re.compile(rb"^from fabricsim([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_STEP_OPTIONS = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True}
# `jit_steps.py` leans on Numba's internals. Until this is raised, a later Numba compiles in its own slower way.
NEWEST_CHECKED_NUMBA = (0, 68)
_IS_QUICK = numba.version_info.short <= NEWEST_CHECKED_NUMBA and not numba.config.DISABLE_JIT
if _IS_QUICK:
    from fabricsim import jit_steps


def kernel(function: Function) -> Function:
    """Compile, on first use, a function that Python calls."""
    users_setting = numba.config.CACHE_DIR
    folder = _cache_folder(Path(function.__code__.co_filename))
    numba.config.CACHE_DIR = str(folder or "")
    try:
        if not _IS_QUICK:
            return cast(Function, numba.njit(cache=folder is not None, **_OPTIONS)(function))
        dispatcher = numba.njit(pipeline_class=jit_steps.KernelCompiler, **_OPTIONS)(function)
        if folder is not None:
            dispatcher._cache = jit_steps.QuickCache(function)
        return cast(Function, dispatcher)
    finally:
        numba.config.CACHE_DIR = users_setting


def compiled_for(function: Function, *arguments: Any) -> Function:
    """Return a kernel's machine code, which skips the costly check of argument types. They must never change."""
    if not hasattr(function, "compile"):
        return function
    if not function.signatures:  # type: ignore[attr-defined]
        function.compile(tuple(numba.typeof(argument) for argument in arguments))
    return cast(Function, function.get_overload(function.signatures[0]))  # type: ignore[attr-defined]


def step(function: Function) -> Function:
    """Compile a named step of a kernel. It may not allocate or return arrays, which spares all reference counting."""
    return _as_step(function, is_inlined=False)


def inlined_step(function: Function) -> Function:
    """Compile a step for the hottest path, where even passing its arguments would show."""
    return _as_step(function, is_inlined=True)


def _as_step(function: Function, is_inlined: bool) -> Function:
    if not _IS_QUICK:
        return cast(Function, numba.njit(forceinline=is_inlined, **_STEP_OPTIONS)(function))
    jit_steps.register_step(function, is_inlined)
    return function


@functools.cache
def _cache_folder(source: Path) -> Path | None:
    name = f"{source.parent.name}-{source.stem}-{_sources_digest(source)}"
    for root in _cache_roots():
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Cached kernels are code, so a folder that someone else could have filled is not used.
            if hasattr(os, "getuid") and root.stat().st_uid != os.getuid():
                continue
            (root / name).mkdir(exist_ok=True)
            tempfile.TemporaryFile(dir=root / name).close()
        except OSError:
            continue
        return root / name
    return None


def _cache_roots() -> list[Path]:
    chosen = os.environ.get("FABRICSIM_CACHE_DIR")
    home_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (never raises)
    user = os.getuid() if hasattr(os, "getuid") else "cache"
    return [
        *([Path(chosen)] if chosen else []),
        home_cache / "fabricsim",
        Path(tempfile.gettempdir(), f"fabricsim-{user}"),
    ]


def _sources_digest(source: Path) -> str:
    """Hash everything that the kernels in `source` could compile in."""
    reached = {source, _PACKAGE_ROOT / "jit_steps.py"}
    waiting = [source]
    while waiting:
        imported = _imported_files(waiting.pop()) - reached
        reached |= imported
        waiting += imported
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for path in sorted(reached):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def _imported_files(source: Path) -> frozenset[Path]:
    """Return the files of this package that `source` imports at its top level, the only ones that a kernel sees."""
    candidates = []
    for module, names in _PACKAGE_IMPORT.findall(source.read_bytes()):
        place = _PACKAGE_ROOT.joinpath(*module.decode().split("."))
        if place.is_dir():
            candidates += [place / f"{name.decode()}.py" for name in re.findall(rb"\w+", names)]
        else:
            candidates.append(place.with_suffix(".py"))
    return frozenset(path for path in candidates if path.is_file())


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Says once why the first run is slow."""

    said = False

    def on_start(self, compilation: Any) -> None:
        if not self.said and str(compilation.data["dispatcher"].py_func.__module__).startswith("fabricsim."):
            self.said = True
            logging.getLogger("fabricsim").warning("Compiling kernels that no run has needed yet; they are kept.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
