"""Rewords advice that was written for the command line, where the page has a control for the same thing."""

import re

from fabricsim.text.advice import ON_THE_PAGE

_ENGINE = re.compile(r"`?--engine (\w+(?: or (?:chunk|hybrid))?)`?")
_SET = re.compile(r"(?:import with )?--set ([\w.]*\w)(?:=\w+)?")
_FIELDS = {"time-unit": "Time unit", "env": "Variables", "args": "Arguments", "hcas": "HCAs", "node": "Node"}
_FLAG = re.compile(rf"--({'|'.join(_FIELDS)})(?![\w-])(?: NAME=VALUE)?")


def for_the_page(message: str) -> str:
    """Return a message with the page's controls in place of the command line's commands and flags."""
    for in_the_shell, on_the_page in ON_THE_PAGE.items():
        message = message.replace(in_the_shell, on_the_page)
    message = _SET.sub(r"`\1` in the YAML", _ENGINE.sub(r"the \1 engine", message))
    return _FLAG.sub(lambda flag: f"the {_FIELDS[flag[1]]} field", message)
