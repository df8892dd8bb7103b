"""htsim's connection matrices.

Host n is GPU n, by default with a node and a 100 Gb/s HCA to itself. A `oneshot` trigger waits for one signal, a
`barrier` for its count, and a `multishot` releases one more flow for each. `size 0`, which is endless in htsim, becomes
10 MB. Priorities, messages and failures are left out.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from fabricsim.errors import ScenarioError
from fabricsim.formats.common.parts import Notes, Request, Work, check_limit
from fabricsim.formats.common.pasted import Line, content_lines, note_skipped, note_unfinished
from fabricsim.registry.file_formats import FILE_FORMATS, FileFormat
from fabricsim.scenario.units import format_time, parse_size, parse_time
from fabricsim.text.advice import TIME_UNIT
from fabricsim.text.names import choose, quoted
from fabricsim.text.numbers import parse_whole, split_quantity
from fabricsim.text.quantities import counted, listed

SIGNATURE = re.compile(r"^[ \t]*Connections[ \t]+[0-9]", re.IGNORECASE | re.MULTILINE)
MAX_CONNECTIONS = 200_000

_ENDS = re.compile(r"([0-9]{1,9}) ?(?:->|→) ?([0-9]{1,9})(?: |$)")
_SIGNALS = ("send_done_trigger", "recv_done_trigger")
_LEFT_OUT = ("prio", "msg", "addon")
_ENDLESS_FLOW_BYTES = 10_000_000
_KEYS = ("id", "start", "size", "trigger", *_SIGNALS, *_LEFT_OUT)
_TRIGGER_KINDS = ("oneshot", "multishot", "barrier")
_COUNTED = ("nodes", "connections", "triggers", "failures")


@dataclass(frozen=True)
class _Connection:
    line: Line
    src: int
    dst: int
    values: dict[str, str]


@dataclass
class _Matrix:
    declared: dict[str, int] = field(default_factory=dict)
    connections: list[_Connection] = field(default_factory=list)
    triggers: dict[int, int | None] = field(default_factory=dict)  # the signals that fire it; None for multishot
    failures: int = 0


def read_htsim(text: str, request: Request) -> Work:
    """Read an htsim connection matrix as a `flows` job, in which host n is GPU n."""
    matrix, notes = _parse(text, request.notes), request.notes
    unit = _time_unit(matrix.connections, request)
    released: Counter[int] = Counter()
    flows = []
    for connection in matrix.connections:
        with connection.line.locating_errors():
            flows.append(_flow(connection, matrix.declared["nodes"], unit) | _waits(connection, matrix, released))
    notes.found.append(
        f"{counted(len(flows), 'flow')} among {counted(matrix.declared['nodes'], 'host')}, with "
        f"{counted(len(matrix.triggers), 'trigger')}. Host n is GPU n."
    )
    left_out = [key for key in _LEFT_OUT if any(key in connection.values for connection in matrix.connections)]
    if matrix.failures:
        left_out.append("failure")
    if left_out:
        notes.warnings.append(f"Left out, and without effect: {listed(left_out)}.")
    if endless := sum(not parse_size(connection.values["size"]) for connection in matrix.connections):
        notes.warnings.append(
            f"`size 0` is endless in htsim. Here it is {_ENDLESS_FLOW_BYTES:,} bytes, in {counted(endless, 'flow')}."
        )
    if matrix.triggers:
        notes.assumed.append("A flow fires its triggers on delivery; htsim's sender would wait for the last ACK.")
    cluster = {"gpus_per_node": 1, "nic_bandwidth": "100 Gb/s"}
    return Work({"kind": "flows", "flows": flows}, matrix.declared["nodes"], cluster, {"topology": "non-rail"})


def _parse(text: str, notes: Notes) -> _Matrix:
    matrix, skipped = _Matrix(), []
    for line in content_lines(text):
        words = line.text.lower().split()
        with line.locating_errors():
            if ends := _ENDS.match(" ".join(words)):
                values = _values(ends.string[ends.end() :].split(), _KEYS)
                matrix.connections.append(_Connection(line, int(ends[1]), int(ends[2]), values))
                check_limit(len(matrix.connections), MAX_CONNECTIONS, "connections")
            elif words[0] in _COUNTED and words[0] not in matrix.declared:
                matrix.declared[words[0]] = parse_whole(" ".join(words[1:]))
            elif words[0] == "trigger":
                matrix.triggers.update([_trigger(words[1:])])
            elif words[0] == "failure":
                matrix.failures += 1
            else:
                skipped.append(line)
    _check_counts(matrix)
    note_skipped(skipped, notes)
    note_unfinished(text, notes)
    return matrix


def _check_counts(matrix: _Matrix) -> None:
    if matrix.declared.get("nodes", 0) < 2 or not matrix.connections:
        raise ScenarioError(
            "a matrix needs a line such as `Nodes 16`, and connections such as `0->1 start 0 size 4096`."
        )
    for what, count in (("connections", len(matrix.connections)), ("triggers", len(matrix.triggers))):
        if matrix.declared.get(what, count) != count:
            raise ScenarioError(f"the header says {matrix.declared[what]} {what}, but the file lists {count}.")


def _values(words: list[str], keys: tuple[str, ...]) -> dict[str, str]:
    values: dict[str, str] = {}
    rest = words[::-1]
    while rest:
        word = rest.pop()
        key = word if word in keys else choose(word, keys, "word")
        has_value = bool(rest) and rest[-1] not in keys
        if key in values or not (has_value or key in (*_TRIGGER_KINDS, *_LEFT_OUT)):
            raise ScenarioError(f"`{key}` should be given once, with a value.")
        values[key] = rest.pop() if has_value and key not in _TRIGGER_KINDS else ""
    return values


def _trigger(words: list[str]) -> tuple[int, int | None]:
    values = _values(words, ("id", "count", *_TRIGGER_KINDS))
    kinds = [kind for kind in _TRIGGER_KINDS if kind in values]
    if "id" not in values or len(kinds) != 1 or (kinds == ["barrier"] and "count" not in values):
        raise ScenarioError("a trigger is `trigger id N`, then oneshot, multishot or `barrier count N`.")
    count = parse_whole(values["count"]) if kinds == ["barrier"] else 1
    return parse_whole(values["id"]), None if kinds == ["multishot"] else count


def _start(connection: _Connection) -> Decimal:
    number, unit = split_quantity(connection.values.get("start", "0"), "0")
    if unit or number < 0:
        raise ScenarioError(f"`start` should be a plain number from 0 up, not {quoted(connection.values['start'])}.")
    return number


def _time_unit(connections: list[_Connection], request: Request) -> str:
    """Return the unit of `start`: the one asked for, or else the only one that is plausible.

    Broadcom's htsim reads picoseconds, and Ultra Ethernet's microseconds.
    """
    if request.time_unit:
        return choose(request.time_unit, ("ps", "us"), "time unit")
    starts = []
    for connection in connections:
        with connection.line.locating_errors():
            starts.append(_start(connection))
    latest = max(starts)
    if latest >= 10**6:
        unit, why = "ps", "a second or more as microseconds"
    elif latest < 1000:
        unit, why = "us", "under a nanosecond as picoseconds"
    else:
        raise connections[starts.index(latest)].line.error(
            f"`start {latest:f}` is picoseconds in Broadcom's htsim and microseconds in Ultra Ethernet's. Say which "
            f"with {TIME_UNIT}."
        )
    if latest:
        request.notes.assumed.append(f"`start` is in {unit}: the latest, {latest:f}, would be {why}. See --time-unit.")
    return unit


def _flow(connection: _Connection, hosts: int, unit: str) -> dict[str, Any]:
    if max(connection.src, connection.dst) >= hosts or connection.src == connection.dst:
        raise ScenarioError(f"a flow joins two different hosts, from 0 to {hosts - 1}.")
    if "size" not in connection.values:
        raise ScenarioError("a flow needs a size in bytes, as in `size 2000000`.")
    size_bytes = parse_size(connection.values["size"]) or _ENDLESS_FLOW_BYTES
    if ("start" in connection.values) == ("trigger" in connection.values):
        raise ScenarioError("a flow needs either `start` or `trigger`.")
    flow: dict[str, Any] = {"src": connection.src, "dst": connection.dst, "size": size_bytes}
    if start := _start(connection):
        flow["start"] = format_time(parse_time(f"{start:f} {unit}"))
    return flow


def _waits(connection: _Connection, matrix: _Matrix, released: Counter[int]) -> dict[str, Any]:
    """Return a flow's keys for the signals that it awaits and gives.

    A multishot trigger releases its flows one at a time, in the file's order.
    """
    named = {key: parse_whole(connection.values[key]) for key in ("trigger", *_SIGNALS) if key in connection.values}
    if undefined := sorted(set(named.values()) - matrix.triggers.keys()):
        raise ScenarioError(f"no `trigger` line defines trigger {undefined[0]}.")
    keys: dict[str, Any] = {}
    if (awaited := named.pop("trigger", None)) is not None:
        released[awaited] += 1
        count = matrix.triggers[awaited]
        keys = {"after_signal": awaited, "after_count": released[awaited] if count is None else count}
    return keys | ({"signals": list(named.values())} if named else {})


FILE_FORMATS.add(
    FileFormat(
        name="htsim",
        role="job",
        description="an htsim matrix",
        detect=SIGNATURE.search,
        read=read_htsim,
        detection_order=60,
        takes_time_unit=True,
    )
)
