"""The `fabricsim` program."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from fabricsim.cli.authoring import catalog, init, schema
from fabricsim.cli.bench import bench
from fabricsim.cli.bom import bom
from fabricsim.cli.calibrate import calibrate
from fabricsim.cli.compare import compare
from fabricsim.cli.design import design
from fabricsim.cli.explain import explain
from fabricsim.cli.fleet import fleet
from fabricsim.cli.goodput import goodput
from fabricsim.cli.importing import graph, import_
from fabricsim.cli.plan import plan
from fabricsim.cli.report import report
from fabricsim.cli.run import run
from fabricsim.cli.serve import serve
from fabricsim.cli.sweep import sweep
from fabricsim.cli.validate import validate
from fabricsim.errors import ScenarioError, SimulationError

COMMANDS: list[Callable[..., None]] = [
    run,
    compare,
    explain,
    plan,
    design,
    fleet,
    sweep,
    bench,
    calibrate,
    goodput,
    validate,
    bom,
    import_,
    graph,
    report,
    serve,
    init,
    catalog,
    schema,
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fabricsim {version('fabricsim')}")
        raise typer.Exit


def _program(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Simulate the networks that train and serve large language models.

    Exit status: 0 done, 1 the run cannot finish, 2 bad input.
    """


def _name_of(command: Callable[..., None]) -> str:
    return command.__name__.removesuffix("_")


def _program_with(commands: list[Callable[..., None]]) -> typer.Typer:
    program = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    program.callback()(_program)
    for command in commands:
        program.command(_name_of(command))(command)
    return program


app = _program_with(COMMANDS)


def main() -> None:
    """Run the command line, turning bad input and failed runs into a message and an exit status."""
    logging.basicConfig(format="%(message)s")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    # Typer prepares every command that it is given, so it is given only the one that was asked for.
    asked_for = [command for command in COMMANDS if _name_of(command) in sys.argv[1:2]]
    try:
        try:
            _program_with(asked_for or COMMANDS)(prog_name="fabricsim")
        finally:
            print(end="", flush=True)  # a full disk or a closed pipe may show only now
    except ScenarioError as error:
        _exit(str(error), 2)
    except SimulationError as error:
        _exit(str(error), 1)
    except MemoryError:
        _exit("this needs more memory than there is. Use a smaller cluster, fewer tables or `engine: analytic`.", 1)
    except OSError as error:
        # Python would try the unwritten output again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        where = f"{error.filename}: " if error.filename else ""
        _exit(f"{where}cannot read or write: {error.strerror or error}.", 1)


def _exit(message: str, status: int) -> NoReturn:
    from fabricsim.cli.output import fail

    fail(message)
    sys.exit(status)
