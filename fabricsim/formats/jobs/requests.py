"""Reads a trace of requests: Azure's CSV or Mooncake's JSON lines, also as a spreadsheet saves them."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.errors import ScenarioError
from fabricsim.scenario.jobs.serving import MAX_REQUEST_TOKENS, MAX_REQUESTS
from fabricsim.text.dates import DAY_S, date_readings_s, may_be_spreadsheet_days
from fabricsim.text.decoding import read_text, without_fences
from fabricsim.text.names import quoted, squash
from fabricsim.text.numbers import parse_whole

MAX_TRACE_BYTES = 256 * 2**20

# The names of each column, Azure's first. The last are those of `result.requests`, so that a run can be replayed.
_TIME = ("TIMESTAMP", "arrival_s")
_PROMPT = ("ContextTokens", "input_length", "prompt_len")
_OUTPUT = ("GeneratedTokens", "output_length", "output_len")
_COLUMNS = (_TIME, _PROMPT, _OUTPUT)
# What a time counts if it is a plain number: a spreadsheet's days, Mooncake's milliseconds, or seconds.
_UNIT_S = {"ContextTokens": DAY_S, "input_length": 1e-3, "prompt_len": 1.0}
_HEADER_LINES = 50
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d{1,3})?")
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")
_MINUTES_ONLY = re.compile(r"\d{1,2}:\d\d\.\d+")
_CLOCK = re.compile(r"\d{1,2}:\d\d:\d\d(\.\d+)?( ?[AP]M)?", re.IGNORECASE)


class Trace(NamedTuple):
    """Requests in the order of their times, which count from the first."""

    arrival_s: Floats
    prompt_len: Ints
    output_len: Ints
    line: Ints  # in the file
    warnings: tuple[str, ...]


class _Row(NamedTuple):
    line: int
    time: str
    prompt_len: object
    output_len: object
    unit_s: float


def read_requests(path: Path, most: int | None = None) -> Trace:
    """Read a trace, or only its first so many rows."""
    lines = without_fences(read_text(path, MAX_TRACE_BYTES)).split("\n")
    is_json = any(line.lstrip('" ').startswith("{") for line in lines[:_HEADER_LINES])
    rows = list(islice(_json_rows(path, lines) if is_json else _table_rows(path, lines), most or MAX_REQUESTS + 1))
    if not rows:
        raise ScenarioError("this trace has no requests.", origin=str(path))
    if len(rows) > MAX_REQUESTS:
        message = f"this trace is past the limit of {MAX_REQUESTS:,} requests. Set `count` to take its first ones."
        raise ScenarioError(message, origin=str(path))
    times_s = _times_s(path, rows)
    prompt_len = np.array([_tokens(path, row.line, row.prompt_len, "prompt") for row in rows])
    output_len = np.array([_tokens(path, row.line, row.output_len, "output") for row in rows])
    line, notes = np.array([row.line for row in rows]), []
    if (empty := np.minimum(prompt_len, output_len) == 0).any():
        notes.append(f"{empty.sum():,} lengths of 0 in {path.name} count as 1; the first is on line {line[empty][0]}.")
    if len(rows) > 2 * len(distinct_s := np.unique(times_s)) > 2 and not (distinct_s % 60).any():
        notes.append(
            f"the times in {path.name} are whole minutes, so its requests come in bursts. Save them with seconds."
        )
    order = np.argsort(times_s, kind="stable")
    lengths = np.maximum(prompt_len[order], 1), np.maximum(output_len[order], 1)
    return Trace(times_s[order] - times_s.min(), *lengths, line[order], tuple(notes))


def _json_rows(path: Path, lines: list[str]) -> Iterator[_Row]:
    first = next(index for index, line in enumerate(lines) if line.lstrip('" ').startswith("{"))
    for number, line in enumerate(lines[first:], first + 1):
        if not (text := line.strip(" \t,;")):
            continue
        try:
            # A spreadsheet that holds each line in a cell puts it in quotes.
            record = json.loads(text[1:-1].replace('""', '"') if text.startswith('"') else text)
            names, values = list(record), list(record.values())
        except (ValueError, AttributeError, TypeError, RecursionError):
            raise _error(path, number, f"expected one JSON object on the line, not {quoted(text)}.") from None
        (time, prompt, output), unit_s = _columns(path, number, names)
        yield _Row(number, str(values[time]), values[prompt], values[output], unit_s)


def _table_rows(path: Path, lines: list[str]) -> Iterator[_Row]:
    """Yield the rows below the header, which is the line that names most of the columns under any separator."""
    known = {squash(name) for names in _COLUMNS for name in names}
    headers = [
        (sum(squash(cell.strip('"')) in known for cell in line.split(separator)), -index, separator)
        for index, line in enumerate(lines[:_HEADER_LINES])
        for separator in ",;\t|"
    ]
    found, negated_index, separator = max(headers)
    first = -negated_index if found else next((index for index, line in enumerate(lines) if line.strip()), None)
    if first is None:
        return
    reader = csv.reader(lines[first:], delimiter=separator if found else ",", skipinitialspace=True)
    try:
        header = next(reader)
        places, unit_s = _columns(path, first + 1, header)
        for cells in reader:
            if not "".join(cells).strip():
                continue
            number = first + reader.line_num
            if len(cells) <= max(places):
                raise _error(path, number, "this row has fewer cells than the header.")
            if "".join(cells[len(header) :]).strip():
                raise _error(path, number, "this row has more cells than the header. Quote a number that has commas.")
            time, prompt, output = (cells[place].strip() for place in places)
            is_grouped = separator != ";" and _THOUSANDS.fullmatch(time)
            yield _Row(number, re.sub(r"(?<=\d),(?=\d)", "" if is_grouped else ".", time), prompt, output, unit_s)
    except csv.Error as error:
        raise _error(path, first + reader.line_num, f"cannot read this row: {error}.") from None


def _columns(path: Path, line: int, header: Iterable[str]) -> tuple[list[int], float]:
    """Return where the time and the two lengths are, and the unit of a time that is a plain number."""
    given, places, names = [squash(name) for name in header], [], []
    for choices in _COLUMNS:
        name = next((name for name in choices if squash(name) in given), None)
        if name is None:
            raise _error(
                path,
                line,
                f"the column {' or '.join(choices[: 1 if choices is _TIME else 2])} is missing. Azure's traces have "
                "TIMESTAMP, ContextTokens and GeneratedTokens, and Mooncake's timestamp, input_length and "
                "output_length.",
            )
        places.append(given.index(squash(name)))
        names.append(name)
    return places, 1.0 if names[0] == "arrival_s" else _UNIT_S[names[1]]


def _tokens(path: Path, line: int, value: object, what: str) -> int:
    try:
        tokens = int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 20 else parse_whole(value)
    except ScenarioError as error:
        raise _error(path, line, f"cannot read the {what}'s length: {error.message}") from None
    if not 0 <= tokens <= MAX_REQUEST_TOKENS:
        raise _error(path, line, f"the {what}'s length, {tokens:,}, is outside 0 to {MAX_REQUEST_TOKENS:,} tokens.")
    return tokens


def _times_s(path: Path, rows: Sequence[_Row]) -> Floats:
    first = rows[0]
    if _MINUTES_ONLY.fullmatch(first.time):
        return _minutes_s(path, rows)
    if not _NUMBER.fullmatch(first.time):
        return _dates_s(path, rows)
    _check_times(path, rows, [bool(_NUMBER.fullmatch(row.time)) for row in rows])
    numbers = np.array([float(row.time) for row in rows])
    _check_times(path, rows, np.abs(numbers) < 1e15)
    if first.unit_s == DAY_S and not may_be_spreadsheet_days(numbers[:1]):
        message = f"the time {first.time} has no unit. Write dates, or name the column arrival_s for seconds."
        raise _error(path, first.line, message)
    return np.asarray((numbers - numbers[0]) * first.unit_s)


def _minutes_s(path: Path, rows: Sequence[_Row]) -> Floats:
    """Excel saves a time with fractions of a second as mm:ss.0. A step back of over half an hour is a new hour."""
    _check_times(path, rows, [bool(_MINUTES_ONLY.fullmatch(row.time)) for row in rows])
    minutes, seconds = np.array([row.time.split(":") for row in rows], float).T
    return np.asarray(np.unwrap(60 * minutes + seconds, period=3600))


def _dates_s(path: Path, rows: Sequence[_Row]) -> Floats:
    """Return the seconds of dates. If day and month could be either way round, the closest times hold."""
    is_clock = bool(_CLOCK.fullmatch(rows[0].time))
    readings = date_readings_s([f"2000-01-01 {row.time}" if is_clock else row.time for row in rows])
    times_s = min(readings, key=lambda read: (np.isnan(read).sum(), np.nan_to_num(read).max()))
    _check_times(path, rows, ~np.isnan(times_s) & [":" in row.time for row in rows])
    return np.asarray(np.unwrap(times_s, period=DAY_S) if is_clock else times_s)


def _check_times(path: Path, rows: Sequence[_Row], is_readable: Iterable[bool]) -> None:
    for row, is_good in zip(rows, is_readable, strict=True):
        if not is_good:
            example = "2023-11-16 18:15:46.68" if row is rows[0] else f"the first, {rows[0].time}"
            raise _error(path, row.line, f"cannot read the time {quoted(row.time)}. Write it like {example}.")


def _error(path: Path, line: int, message: str) -> ScenarioError:
    return ScenarioError(message, origin=f"{path}, line {line}")
