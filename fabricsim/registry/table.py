"""Maps a kind and a name to an entry, whether built in or a user's."""

import importlib
import logging
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from fabricsim.errors import Key, ScenarioError
from fabricsim.registry.loading import import_installed_plugins, run_plugin_file
from fabricsim.registry.plugin import Plugin
from fabricsim.text.advice import LOAD_PLUGIN
from fabricsim.text.names import choose, find, squash


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """One choice. Each kind adds its traits, with defaults that suit a plug-in."""

    name: str
    plugin: Plugin | None = None  # None for a built-in


AnyEntry = TypeVar("AnyEntry", bound=Entry)

PLUGIN_ADVICE = f" If it is a plug-in, {LOAD_PLUGIN}."

_TABLES: list["Table[Any]"] = []
_has_sought_installed = False


class Table(Generic[AnyEntry]):
    """The entries of one kind. The files in its `homes` add the built-in ones, and are imported on first use.

    `hints` has a sentence for each name that people expect and that no one entry has, by its squashed spelling.
    """

    def __init__(self, what: str, *homes: str, takes_plugins: bool = True, hints: Mapping[str, str] = {}) -> None:
        self._hints = hints
        self.what = what
        self._takes_plugins = takes_plugins
        self._homes_to_import = list(homes)
        self._entries: dict[str, AnyEntry] = {}
        _TABLES.append(self)

    def add(self, entry: AnyEntry) -> AnyEntry:
        """Register an entry. A plug-in replaces an earlier one of its name, as when a notebook's cell is run again."""
        if entry.plugin is not None:
            taken = find(entry.name, self._all())
            if taken is not None and self._entries[taken].plugin is None:
                raise entry.plugin.error(f"has the name of the built-in {self.what} {taken!r}. Rename it.")
            if taken is not None:
                del self._entries[taken]
        self._entries[entry.name] = entry
        return entry

    def choose(self, name: object, key: Key = (), other_choices: tuple[str, ...] = ()) -> AnyEntry:
        """Return the entry that a user's spelling means, or raise an error that lists the choices.

        `other_choices` are words such as `auto` that the caller has ruled out already, for the error to list too.
        """
        if known := find(name, self._with_built_ins()):
            return self._entries[known]
        try:
            return self._all()[choose(name, [*other_choices, *self.names()], self.what, key)]
        except ScenarioError as error:
            advice = self._hints.get(squash(str(name))) or (PLUGIN_ADVICE if self._takes_plugins else "")
            raise ScenarioError(f"{error.message} {advice.strip()}".strip(), key) from None

    def names(self) -> list[str]:
        """Return the names in alphabetical order, whatever the order of registration."""
        return sorted(self._all())

    def __getitem__(self, name: str) -> AnyEntry:
        return self._entries.get(name) or self.choose(name)

    def __iter__(self) -> Iterator[AnyEntry]:
        return (self._entries[name] for name in self.names())

    def _all(self) -> dict[str, AnyEntry]:
        entries = self._with_built_ins()
        if self._takes_plugins:
            load_installed_plugins()
        return entries

    def _with_built_ins(self) -> dict[str, AnyEntry]:
        for home in list(self._homes_to_import):
            for module in pkgutil.iter_modules(importlib.import_module(home).__path__, f"{home}."):
                importlib.import_module(module.name)
        self._homes_to_import = []
        return self._entries


def loaded_plugins() -> list[Plugin]:
    """Return the plug-ins of every kind that this process has registered."""
    return [entry.plugin for table in _TABLES for entry in table._entries.values() if entry.plugin is not None]


def load_installed_plugins() -> None:
    """Register the plug-ins of installed packages, once in a process."""
    global _has_sought_installed
    if not _has_sought_installed:
        _has_sought_installed = True  # first, because their decorators come back here
        import_installed_plugins()


def load_plugin_file(file: Path) -> None:
    """Register the plug-ins of a user's file. Warn if it has none, or replaces those of another file."""
    load_installed_plugins()
    before = loaded_plugins()
    run_plugin_file(file)
    after = loaded_plugins()
    added = [plugin for plugin in after if plugin not in before]
    warn = logging.getLogger("fabricsim").warning
    if not added:
        warn("warning: %s registers no plug-in. Decorate a function, as in @plugins.topology(NAME).", file)
    files = {plugin.function.__code__.co_filename for plugin in added}
    for old in before:
        old_file = old.function.__code__.co_filename
        if old not in after and old_file not in files:
            warn("warning: %s replaces the %s plug-in %r of %s.", file, old.decorator, old.name, old_file)
