"""Results go to standard output; progress, warnings and errors to standard error. No text is read as markup."""

import json
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import typer
from rich.cells import cell_len

if TYPE_CHECKING:
    from pandas import DataFrame

_QUIET_START_S = 2.0
_LOG_INTERVAL_S = 10.0
_WIDEST_PROSE = 110
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_json(data: object) -> None:
    """Print data as indented JSON."""
    from fabricsim.results.plain import plain

    print(json.dumps(plain(data), indent=2))


def say(text: str = "") -> None:
    """Print prose, wrapped to the terminal."""
    width = min(shutil.get_terminal_size().columns, _WIDEST_PROSE) if sys.stdout.isatty() else sys.maxsize
    for line in _printable(text).split("\n"):
        print(textwrap.fill(line, width, break_on_hyphens=False, break_long_words=False))


def print_notes(report: dict[str, Any]) -> None:
    """Print the lists of what a report found and what it assumed."""
    for heading in ("found", "assumed"):
        if report[heading]:
            say("\n".join([f"{heading.capitalize()}:", *(f"- {sentence}" for sentence in report[heading]), ""]))


def warn(*texts: str) -> None:
    """Print each text as a warning on standard error."""
    for text in texts:
        print(f"warning: {_printable(text)}", file=sys.stderr)


def warn_once_each(table: "DataFrame") -> None:
    """Print each warning of a study's runs once, with the variants that gave it unless all did."""
    from fabricsim.studies.common.variants import describe

    sources: dict[str, dict[str, None]] = {}
    for row in table.to_dict("records"):
        for warning in row["warnings"].splitlines():
            sources.setdefault(warning, {})[describe({key: row[key] for key in table.attrs["keys"]})] = None
    variants = len(table[table.attrs["keys"]].drop_duplicates())
    for warning, where in sources.items():
        warn(warning if len(where) >= variants or "" in where else f"{warning} [{'; '.join(where)}]")


def fail(text: str) -> None:
    """Print an error on standard error."""
    print(f"error: {_printable(text)}", file=sys.stderr)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", labels: int = 1) -> None:
    """Print a table whose first `labels` columns are aligned left, and the rest right.

    Nothing is cut to fit the terminal. Rich's tables would add a twentieth to a small run.
    """
    lines = [line for row in (headers, *rows) for line in _lines_of(row)]
    widths = [max(1, *map(cell_len, column)) for column in zip_longest(*lines, fillvalue="")]
    texts = [_aligned(line, widths, labels) for line in lines]
    heading_lines = len(_lines_of(headers))
    if title:
        typer.secho(_printable(title), bold=True)
    if any(headers):
        typer.secho("\n".join(texts[:heading_lines]), bold=True)
        print(("─" if "utf" in (sys.stdout.encoding or "utf").lower() else "-") * max(map(cell_len, texts)))
    print(*texts[heading_lines:], "", sep="\n")


def _lines_of(row: Sequence[object]) -> list[tuple[str, ...]]:
    """Return the lines of a row, which are several if a cell has line breaks."""
    return list(zip_longest(*(_printable(str(cell)).expandtabs().split("\n") for cell in row), fillvalue=""))


def _aligned(line: Sequence[str], widths: Sequence[int], labels: int) -> str:
    cells = []
    for index, width in enumerate(widths):
        text = line[index] if index < len(line) else ""
        padding = " " * (width - cell_len(text))
        cells.append(text + padding if index < labels else padding + text)
    return "  ".join(cells).rstrip()


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Give a function to call with the fraction done. Short runs show nothing; a log gets a line now and then."""
    on_terminal = sys.stderr.isatty()
    started_s = time.monotonic()
    due_s = started_s + (_QUIET_START_S if on_terminal else _LOG_INTERVAL_S)
    shown = ""

    def report(fraction: float) -> None:
        nonlocal due_s, shown
        now_s = time.monotonic()
        if now_s >= due_s:
            due_s = now_s + (0.2 if on_terminal else _LOG_INTERVAL_S)
            shown = f"{_printable(label)}: {fraction:.0%} after {now_s - started_s:.0f} s"
            print(shown, end="\r" if on_terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield report
    finally:
        if on_terminal and shown:
            print(" " * len(shown), end="\r", file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    return _CONTROL.sub("?", text)
