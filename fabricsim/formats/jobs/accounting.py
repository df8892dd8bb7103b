"""Reads a scheduler's record of jobs: what `sacct` prints, or any table of submit times, durations and GPU counts."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fabricsim.arrays import Floats
from fabricsim.errors import ScenarioError
from fabricsim.scenario.arrivals import MAX_ARRIVALS
from fabricsim.scenario.units import MAX_TIME_S, parse_time
from fabricsim.text.dates import DAY_S, date_readings_s, may_be_spreadsheet_days
from fabricsim.text.decoding import read_text, without_fences
from fabricsim.text.names import quoted, squash
from fabricsim.text.numbers import parse_whole
from fabricsim.text.quantities import counted, listed

# The headers of each column, squashed, best first.
_HEADERS = {
    "id": ("jobid", "jobidraw", "id", "job"),
    "name": ("jobname", "name"),
    "submit": ("submit", "submittime", "submitted", "submits", "arrival", "arrivals", "eligible"),
    "start": ("start", "starttime", "starts"),
    "end": ("end", "endtime", "ends"),
    "elapsed": ("elapsedraw", "elapsed", "duration", "durations", "runtime", "elapseds"),
    "gpus": ("gpus", "ngpus", "numgpus", "gpunum", "gpu", "alloctres", "reqtres", "allocgres", "reqgres"),
    "nodes": ("nnodes", "allocnodes", "nodes", "reqnodes"),
}
_TIME_WITH_UNIT = re.compile(
    r"(elapsed|duration|runtime|submit|arrival|start|end)(?:time)?(ms|secs?|seconds|mins?|minutes|h|hours|days)"
)
_ADVICE = "Write it with: sacct -a -X -P -o JobID,JobName,Submit,Elapsed,AllocTRES"
_DAYS_ASSUMED = "The trace's times are read as a spreadsheet's dates. If they are seconds, say so, as in Submit (sec)."
_SECONDS_ASSUMED = "No job in the trace lasts a minute, if it counts seconds. Name any other unit, as in Elapsed (h)."
_BRIEF_S = 60
_NOTHING = ("", "none", "unknown", "n/a", "nan", "invalid")
_HEADER_WITHIN_LINES = 50
_DASHES = re.compile(r" *-+( +-+)+ *")
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)", re.ASCII)
_SECONDS = re.compile(r"\d+([.,]\d+)?([eE]\+?\d+)?", re.ASCII)
_GPUS = re.compile(r"(?:^|,)(?:gres[/:])?gpu(:[^=:,]+)?[=:](\d+)(?=$|[,(])", re.ASCII)


class Record(NamedTuple):
    """One job that ran on GPUs."""

    id: str
    name: str
    line: int
    submit_s: float  # after the first job's
    duration_s: float
    gpus: int


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]  # those that hold something, by the keys of _HEADERS


def read_accounting(path: Path, gpus_per_node: int) -> tuple[list[Record], list[str]]:
    """Return a file's jobs in the order of their submission, and warnings of what was skipped or assumed."""
    try:
        columns, rows = _table(without_fences(read_text(path)).split("\n"))
        return _records(columns, rows, gpus_per_node)
    except ScenarioError as error:
        place = f"{path}, {error.origin}" if error.origin.startswith("line ") else str(path)
        raise ScenarioError(error.message, origin=place) from None


def _table(lines: list[str]) -> tuple[set[str], list[_Row]]:
    """Find the header, and return the columns that it has with the rows below it."""
    for at, header in enumerate(lines[:_HEADER_WITHIN_LINES]):
        below = lines[at + 1] if at + 1 < len(lines) else ""
        separator = None if _DASHES.fullmatch(below) else max("|\t;,", key=header.count)
        headings = [_heading(name) for name in _split(header, separator, below)]
        names = [name for name, _ in headings]
        places = {
            key: names.index(found[0]) for key, known in _HEADERS.items() if (found := [n for n in known if n in names])
        }
        if len(places) >= 2:
            _check_columns(set(places), at + 1)
            units = {key: unit for key, place in places.items() if (unit := headings[place][1])}
            return set(places), [_with_units(row, units) for row in _rows(lines, at, separator, places, len(names))]
    raise ScenarioError(f"no line names columns such as Submit, Elapsed and GPUs. {_ADVICE}")


def _heading(text: str) -> tuple[str, str]:
    """Return a header's squashed name, and the unit of time that it ends in, as `Duration (h)` does, if any."""
    name = squash(re.sub(r"[()\[\]#]", "", text))
    match = _TIME_WITH_UNIT.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def _with_units(row: _Row, units: dict[str, str]) -> _Row:
    """Give the row's bare numbers the units of their columns."""
    for key, unit in units.items():
        if _SECONDS.fullmatch(text := row.cells.get(key, "")):
            row.cells[key] = _with_unit(text, unit)
    return row


def _with_unit(number: str, unit: str) -> str:
    """Append a unit to a number, whose comma is a decimal one unless three digits follow it."""
    return f"{number if re.search(r',[0-9]{3}$', number) else number.replace(',', '.')} {unit}"


def _split(line: str, separator: str | None, dashes: str) -> list[str]:
    """Split a line at a separator, or else where sacct's line of dashes has its gaps."""
    if separator is None:
        return [line[slice(*run.span())].strip() for run in re.finditer("-+", dashes)]
    try:
        cells = (
            line.split("|")
            if separator == "|"
            else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        )
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _check_columns(columns: set[str], line: int) -> None:
    needs = {
        "Submit": bool(columns & {"submit", "start"}),
        "Elapsed (or Start and End)": "elapsed" in columns or {"start", "end"} <= columns,
        "AllocTRES (or GPUs, or NNodes)": bool(columns & {"gpus", "nodes"}),
    }
    if missing := [name for name, is_met in needs.items() if not is_met]:
        raise ScenarioError(f"the header lacks {listed(missing, conjunction='and')}. {_ADVICE}", origin=f"line {line}")


def _rows(lines: list[str], at: int, separator: str | None, places: dict[str, int], width: int) -> Iterator[_Row]:
    count, jobs = 0, set()
    for number, line in enumerate(lines[at + 1 :], at + 2):
        if line == lines[at] or not line.strip(' \t|;,-"') or line.startswith("#"):
            continue
        cells = _split(line, separator, lines[at + 1])
        surplus, resources = len(cells) - width, places.get("gpus")
        if surplus > 0 and resources is not None and separator == "," and "=" in cells[resources]:
            # sacct does not quote the commas in a list of resources.
            cells[resources : resources + surplus + 1] = [",".join(cells[resources : resources + surplus + 1])]
        if len(cells) <= max(places.values()) or any(cells[width:]):
            raise ScenarioError(
                f"this has {counted(len(cells), 'column')}, and the header {width}.", origin=f"line {number}"
            )
        row = _Row(number, {key: cells[place] for key, place in places.items() if cells[place].lower() not in _NOTHING})
        job, _, step = row.cells.get("id", "").partition(".")
        # A step such as 12.0 follows its job. Without the job, that is how a spreadsheet wrote the number 12.
        if not (step and re.fullmatch(r"[\d_+]+", job) and (job in jobs or step != "0")):
            jobs.add(job)
            count += 1
            if count > MAX_ARRIVALS:
                raise ScenarioError(f"this is past the limit of {MAX_ARRIVALS:,} jobs. Use a shorter period.")
            yield row


def _records(columns: set[str], rows: list[_Row], gpus_per_node: int) -> tuple[list[Record], list[str]]:
    submit = "submit" if "submit" in columns else "start"
    times_s = _instants(rows, [submit] if "elapsed" in columns else [submit, "start", "end"])
    is_in_days = _are_spreadsheet_dates(times_s)
    times_s = {text: time_s * DAY_S for text, time_s in times_s.items()} if is_in_days else times_s
    records: list[Record] = []
    skipped = Counter[str]()
    for row in rows:
        try:
            duration_s, gpus = _duration_s(row, times_s), _gpus(row, columns, gpus_per_node)
        except ScenarioError as error:
            raise ScenarioError(error.message, origin=f"line {row.line}") from None
        if not (duration_s and submit in row.cells):
            skipped["never ran"] += 1
        elif not gpus:
            skipped["had no GPUs"] += 1
        else:
            job_id, name = row.cells.get("id", str(len(records))), row.cells.get("name", "")
            records.append(Record(job_id, name, row.line, times_s[row.cells[submit]], duration_s, gpus))
    reasons = listed((f"{counted(count, 'job')} that {reason}" for reason, count in skipped.items()), conjunction="and")
    if not records:
        raise ScenarioError(f"no job here ran on GPUs{reasons and f': there are only {reasons}'}. {_ADVICE}")
    warnings = [f"The trace has {reasons}, left out."] if skipped else []
    warnings += [] if "gpus" in columns else ["The trace counts only nodes, so each job takes all their GPUs."]
    warnings += [] if submit == "submit" else ["The trace has no Submit column, so each job arrives at its Start."]
    warnings += [_DAYS_ASSUMED] if is_in_days else []
    if max(record.duration_s for record in records) < _BRIEF_S and all(map(_has_bare_length, rows)):
        warnings.append(_SECONDS_ASSUMED)
    records.sort(key=lambda record: record.submit_s)
    first_s = records[0].submit_s
    if records[-1].submit_s - first_s > MAX_TIME_S:
        raise ScenarioError(
            f"this job comes over {MAX_TIME_S:g} s after line {records[0].line}'s.", origin=f"line {records[-1].line}"
        )
    return [record._replace(submit_s=record.submit_s - first_s) for record in records], warnings


def _are_spreadsheet_dates(times_s: dict[str, float]) -> bool:
    """Return whether the times are bare numbers in the range of dates, with fractions for the time of day."""
    numbers = np.array(list(times_s.values()))
    return all(map(_SECONDS.fullmatch, times_s)) and bool((numbers % 1).any()) and may_be_spreadsheet_days(numbers)


def _has_bare_length(row: _Row) -> bool:
    return bool(_SECONDS.fullmatch(row.cells.get("elapsed", "")))


def _duration_s(row: _Row, times_s: dict[str, float]) -> float:
    cells = row.cells
    if "elapsed" in cells:
        return _length_s(cells["elapsed"])
    if not {"start", "end"} <= set(cells) or cells["end"] not in times_s:
        return 0.0
    if times_s[cells["end"]] < times_s[cells["start"]]:
        raise ScenarioError("this job ends before it starts.")
    return times_s[cells["end"]] - times_s[cells["start"]]


def _length_s(text: str) -> float:
    """Read [days-][hours:]minutes:seconds as Slurm writes it, a number of seconds, or a time with its unit."""
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        if clock[1] and not clock[2]:  # after days, Slurm's two parts are hours and minutes
            hours, minutes, seconds = minutes, seconds, 0.0
        text = repr(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if _SECONDS.fullmatch(text):
        text = _with_unit(text, "s")
    return parse_time(text)


def _gpus(row: _Row, columns: set[str], gpus_per_node: int) -> int:
    if "gpus" not in columns:
        return parse_whole(row.cells.get("nodes", 0)) * gpus_per_node
    text = row.cells.get("gpus", "0").lower()
    if text.endswith("+"):
        raise ScenarioError(f"sacct cut {quoted(text)} short. {_ADVICE}")
    if "=" not in text and ":" not in text:
        if (count := parse_whole(text)) < 0:
            raise ScenarioError(f"a job cannot have {count} GPUs.")
        return count
    # A total comes beside the counts of each type of GPU.
    counts = _GPUS.findall(text)
    totals = [parse_whole(count) for kind, count in counts if not kind]
    return totals[0] if totals else sum(parse_whole(count) for _, count in counts)


def _instants(rows: Sequence[_Row], keys: list[str]) -> dict[str, float]:
    """Return the seconds that each text in these columns stands for. All must be written in one way."""
    line_of = {row.cells[key]: row.line for row in reversed(rows) for key in keys if key in row.cells}
    texts = sorted(line_of, key=line_of.__getitem__)
    readings = [_lengths_s(texts)]
    if np.isnan(readings[0]).any():
        readings += date_readings_s(texts)
    whole = [read for read in readings if not np.isnan(read).any()]
    if not whole:
        text = texts[max(int(np.argmax(np.isnan(read))) for read in readings)]
        message = f"cannot read the time {quoted(text)}. Write all times in one way, such as 2026-03-01T14:30:00."
        raise ScenarioError(message, origin=f"line {line_of[text]}")
    if any((read != whole[0]).any() for read in whole):
        raise ScenarioError(f"{quoted(texts[0])} could put the day or the month first. Write dates as 2026-03-01.")
    return dict(zip(texts, whole[0].tolist(), strict=True))


def _lengths_s(texts: list[str]) -> Floats:
    """Return the seconds of texts that count from some origin, and NaN from the first that does not."""
    read = np.full(len(texts), np.nan)
    with suppress(ScenarioError):
        for index, text in enumerate(texts):
            read[index] = float(text) if _SECONDS.fullmatch(text) and "," not in text else _length_s(text)
    return read
