"""The `fabricsim` program."""

import logging
import os
import pkgutil
import re
import sys
from collections.abc import Iterable
from typing import Annotated, NoReturn

import typer

from fabricsim.errors import ScenarioError, SimulationError

# Each command's function within this package, in the order of the help.
COMMANDS = {
    "run": "run:run",
    "compare": "compare:compare",
    "explain": "explain:explain",
    "plan": "plan:plan",
    "design": "design:design",
    "fleet": "fleet:fleet",
    "sweep": "sweep:sweep",
    "bench": "bench:bench",
    "calibrate": "calibrate:calibrate",
    "goodput": "goodput:goodput",
    "validate": "validate:validate",
    "bom": "bom:bom",
    "import": "importing:import_",
    "graph": "importing:graph",
    "report": "report:report",
    "serve": "serve:serve",
    "init": "authoring:init",
    "catalog": "authoring:catalog",
    "schema": "authoring:schema",
}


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


def _program_with(commands: Iterable[str]) -> typer.Typer:
    program = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    program.callback()(_program)
    for command in commands:
        function = pkgutil.resolve_name(f"fabricsim.cli.{COMMANDS[command]}")
        # Left to itself, the list of commands cuts each sentence short.
        program.command(command, short_help=re.split(r"(?<=\.)\s", function.__doc__ or "")[0])(function)
    return program


def __getattr__(name: str) -> typer.Typer:
    """Build `app`, the program with all its commands, only when it is asked for."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _program_with(COMMANDS)


def main() -> None:
    """Run the command line, turning bad input and failed runs into a message and an exit status."""
    logging.basicConfig(format="%(message)s")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    # Importing and preparing a command takes time, so only the one that was asked for is.
    asked_for = [command for command in COMMANDS if command in sys.argv[1:2]]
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
