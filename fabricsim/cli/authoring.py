"""`fabricsim init`, `catalog` and `schema`: help with writing a scenario."""

import json
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from fabricsim.cli.examples import example_files
from fabricsim.cli.options import Force, Json, Plugins
from fabricsim.cli.output import print_json, print_table, say
from fabricsim.errors import ScenarioError
from fabricsim.text.names import find, quoted, suggest
from fabricsim.text.packaged import packaged_text

OutFile = Annotated[Path | None, typer.Option("--out", metavar="FILE", help="The file to write.")]

_WRAPPING: dict[str, Any] = {"width": 64, "break_long_words": False, "break_on_hyphens": False}


def init(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="By default scenario.yaml.")] = None,
    example: Annotated[
        str | None, typer.Option(metavar="NAME", help="Copy this example instead, such as rail_vs_nonrail.")
    ] = None,
    out: OutFile = None,
    force: Force = False,
) -> None:
    """Write a commented scenario to start from, or one of the examples."""
    if file and out:
        raise ScenarioError("name the file once, with or without --out.")
    if example is None:
        starter = packaged_text("cli/starter.yaml")
        texts = {file or out or Path("scenario.yaml"): starter}
    else:
        texts = example_files(example, file or out)
    _write(texts, force)
    say(f"Wrote {' and '.join(map(str, texts))}. Run it with `fabricsim run {next(iter(texts))}`.")


def schema(out: OutFile = None, plugins: Plugins = None, force: Force = False) -> None:
    """Print the JSON Schema of scenarios, for editors."""
    from fabricsim.scenario.loading.json_schema import json_schema

    text = json.dumps(json_schema(), indent=2)
    if out:
        _write({out: text + "\n"}, force)
    else:
        print(text)


def catalog(
    part: Annotated[str | None, typer.Argument(metavar="[PART]", help="Such as nodes; or a preset's name.")] = None,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One preset of that part.")] = None,
    as_json: Json = False,
) -> None:
    """List the presets with their sources. Name a part or a preset for its figures."""
    from fabricsim.catalog.listing import TABLES

    found = _chosen_presets(part, name)
    if as_json:
        print_json(found)
        return
    for table, entries in found.items():
        if part is None:
            rows = [
                (key, _fitted_share(entry), textwrap.fill(entry["source"], **_WRAPPING))
                for key, entry in entries.items()
            ]
            print_table(["name", "fitted figures", "source"], rows, f"{table}: {TABLES[table]}", labels=3)
        else:
            for key, entry in entries.items():
                _show_preset(f"{table}: {key}", entry)


def _chosen_presets(part: str | None, name: str | None) -> dict[str, dict[str, Any]]:
    from fabricsim.catalog.listing import TABLES, presets
    from fabricsim.catalog.loader import spellings

    if part is None:
        return {table: presets(table) for table in TABLES}
    if name or find(part, TABLES):
        return {find(part, TABLES) or part: presets(part, name)}
    found = {table: presets(table, part) for table in TABLES if find(part, spellings(table))}
    if not found:
        everything = [*TABLES, *(spelling for table in TABLES for spelling in spellings(table).values())]
        raise ScenarioError(f"the catalog has no {quoted(part)}. {suggest(part, everything)}")
    return found


def _fitted_share(entry: dict[str, Any]) -> str:
    return f"{len(entry['fitted'])} of {len(entry['figures'])}" if entry["fitted"] else "none"


def _show_preset(title: str, entry: dict[str, Any]) -> None:
    rows: list[tuple[str, object, str]] = []
    for key, value in entry["figures"].items():
        mark = next((mark for mark in ("fitted", "assumed") if key in entry[mark]), "")
        inner = value.items() if isinstance(value, dict) else [("", value)]
        rows += [(f"{key}.{part}".rstrip("."), figure, mark) for part, figure in inner]
    also = f" (also {', '.join(entry['aliases'])})" if entry["aliases"] else ""
    say(f"{title}{also}\nSource: {entry['source']}")
    print_table(["", "", ""], rows, labels=3)


def _write(texts: dict[Path, str], force: bool) -> None:
    from fabricsim.files import check_writable, write_files

    check_writable(list(texts), [], force)
    write_files(texts)
