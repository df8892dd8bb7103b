"""Writes files whole or not at all, and never replaces one unasked. `results/folder.py` does so for sets of files."""

import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fabricsim.errors import ScenarioError

_STAGED = re.compile(r"\.fabricsim-(?:(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-)?[0-9a-f]{32}")
_ABANDONED_AFTER_S = 86400


def staging_path(folder: Path) -> Path:
    """Return a hidden name to write under, from which a rename puts the whole in place. It names this process."""
    return folder / f".fabricsim-{_host_mark()}-{os.getpid()}-{uuid.uuid4().hex}"


def remove_abandoned(folder: Path) -> None:
    """Remove what killed processes had staged in a folder. What another host staged is given a day."""
    for path in folder.glob(".fabricsim-*"):
        if not (staged := _STAGED.fullmatch(path.name)):
            continue
        import psutil  # slow to import, and seldom needed

        with suppress(OSError):
            has_died = staged["host"] == _host_mark() and not psutil.pid_exists(int(staged["pid"]))
            if has_died or time.time() - path.lstat().st_mtime > _ABANDONED_AFTER_S:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()


def _host_mark() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def check_writable(paths: Sequence[Path], inputs: Sequence[Path], force: bool) -> None:
    """Refuse any path that is one of the inputs, is a folder, or exists unless `force` is set."""
    for path in paths:
        if os.path.realpath(path) in map(os.path.realpath, inputs):
            raise ScenarioError("this is one of the files being read. Choose another --out.", origin=str(path))
        if os.path.isdir(path):  # noqa: PTH112 (never raises)
            raise ScenarioError("this is a folder. Name a file with --out.", origin=str(path))
        if os.path.lexists(path) and not force:
            raise ScenarioError("this file exists. Choose another --out, or replace it with --force.", origin=str(path))


def write_files(texts: Mapping[Path, str], *, tidy: bool = True) -> None:
    """Write each text to its path and, if `tidy`, remove what killed writers left in the same folders.

    All are written beside their places first, so that a full disk leaves the old ones whole.
    """
    staged = {path: staging_path(path.parent) for path in texts}
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if tidy:
                remove_abandoned(path.parent)
            staged[path].write_text(text, encoding="utf-8", errors="replace")
        try:
            for path in texts:
                staged[path].replace(path)
        except KeyboardInterrupt:
            # The files belong together, so the rest follow the first.
            for path in texts:
                if staged[path].exists():
                    staged[path].replace(path)
            raise
    except OSError as error:
        raise ScenarioError(f"cannot write here: {error.strerror}.", origin=str(path)) from None
    finally:
        for leftover in filter(os.path.exists, staged.values()):
            leftover.unlink()
