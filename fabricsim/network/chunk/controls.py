"""Compiles a congestion control, built in or a user's, for the chunk kernel to call."""

import dis
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import register_jitable

from fabricsim.errors import ScenarioError
from fabricsim.jit import kernel
from fabricsim.network.chunk.callbacks import address_of
from fabricsim.network.chunk.signals import ACK, CONNECTION, PUBLIC_FIELDS
from fabricsim.network.runtime.tables import Record, in_whole_lines, record_type
from fabricsim.registry.congestion import CongestionControl
from fabricsim.registry.plugin import Plugin

_CHECKED = {"error_model": "numpy", "boundscheck": True}
_helpers: set[Callable[..., Any]] = set()


class CompiledControl(NamedTuple):
    """A control's machine code, and the row of a connection with the control's own fields."""

    connection_type: np.dtype[Any]
    on_ack: int  # addresses, or 0
    on_timer: int
    functions: tuple[Any, ...]  # which own the code at those addresses


@functools.cache
def compiled(control: CongestionControl) -> CompiledControl:
    """Compile a control, once in a process. Built-in ones come from the cache."""
    connection_type = _connection_type(control)
    sender = numba.from_dtype(connection_type[[*PUBLIC_FIELDS, *control.state]] if control.plugin else connection_type)
    on_ack, ack_address = _compile(control, control.on_ack, sender, numba.from_dtype(ACK))
    on_timer, timer_address = _compile(control, control.on_timer, sender, numba.float64)
    return CompiledControl(connection_type, ack_address, timer_address, (on_ack, on_timer))


def fault_of(control: CongestionControl, sender: Record, ack: Record) -> ScenarioError:
    """Return the error of a control that raised one, or left a rate or window that makes no sense."""
    rate, window = float(sender.rate_bytes_per_s), float(sender.window_bytes)
    cause = f"left the rate at {rate:g} and the window at {window:g}. The rate must be above 0, the window at least 0."
    if control.plugin is None:
        return ScenarioError(f"{control.name} {cause}", ("fabric", "congestion_control"))
    if not (rate > 0 and window >= 0):
        return control.plugin.error(cause)
    # Machine code keeps no traceback, but the same call in Python does.
    with control.plugin.running(), np.errstate(all="ignore"):
        control.plugin.function(sender, ack)
    return control.plugin.error(f"raised an error at {ack.time_s:g} s.")


def _connection_type(control: CongestionControl) -> np.dtype[Any]:
    fields = {name: CONNECTION[name].str for name in CONNECTION.fields or ()}
    for name, first_value in control.state.items():
        if name in fields and control.plugin:
            raise control.plugin.error(f"declares the state {name!r}, which every sender has. Rename it.")
        fields[name] = f"({len(first_value)},)f8" if isinstance(first_value, tuple) else "f8"
    # Rows that are always wider than CONNECTION give the kernel's view of them one type, whatever the control.
    return in_whole_lines(record_type(**fields, _padding="f8"))


def _compile(control: CongestionControl, function: Callable[..., None] | None, *types: Any) -> tuple[Any, int]:
    if function is None:
        return None, 0
    _register_helpers(function)
    if control.plugin is None:
        dispatcher = kernel(function)
        return dispatcher, address_of(dispatcher, *types)
    try:
        dispatcher = numba.njit(**_CHECKED)(function)
        return dispatcher, address_of(dispatcher, *types)
    except KeyError as error:
        raise _unknown_field_error(control.plugin, error.args[0]) from error
    except (NumbaError, UnsupportedBytecodeError, TypeError) as error:
        raise _compile_error(control.plugin, str(error)) from error


def _register_helpers(function: Callable[..., Any]) -> None:
    """Let Numba compile the plain functions of the same file that this one calls."""
    names = inspect.getclosurevars(function)
    for value in (*names.globals.values(), *names.nonlocals.values()):
        if inspect.isfunction(value) and value.__globals__ is function.__globals__ and value not in _helpers:
            _helpers.add(value)
            register_jitable(**_CHECKED)(value)
            _register_helpers(value)


def _unknown_field_error(plugin: Plugin, name: str) -> ScenarioError:
    """Numba does not say where a record's missing field was used, so look for it in the user's functions."""
    own_helpers = (helper for helper in _helpers if helper.__globals__ is plugin.function.__globals__)
    uses = (use for function in (plugin.function, *own_helpers) for use in dis.get_instructions(function))
    line = next((use.positions.lineno for use in uses if use.argval == name and use.positions), None)
    return plugin.error(
        f"uses the unknown field {name!r}. A sender has {', '.join(PUBLIC_FIELDS)} and what `state` declares. "
        f"An ACK has {', '.join(ACK.names or ())}.",
        line,
    )


def _compile_error(plugin: Plugin, report: str) -> ScenarioError:
    """Boil Numba's report down to its cause and the user's line."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", report)
    file = re.escape(plugin.function.__code__.co_filename.replace("\\", "/").rpartition("/")[2])
    line = re.search(rf'{file}(?:", line | \()(\d+)', report)
    causes = [text for text in report.splitlines() if text.strip() and not text.startswith("Failed in")]
    cause = re.sub(r"Record\(.*?;(True|False)\)", "record", causes[0]).strip().rstrip(".:")
    return plugin.error(f"cannot be compiled by Numba: {cause}.", int(line[1]) if line else None)
