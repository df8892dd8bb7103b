"""Loads transfers into the flow kernel, and reads out what it counted."""

from bisect import bisect_left
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import numpy as np

from fabricsim.arrays import Floats
from fabricsim.network.flow import promptness
from fabricsim.network.flow.changes import move_variables, reveal_edges, set_capacities
from fabricsim.network.flow.exposure import Exposure, Usage
from fabricsim.network.flow.kernel import advance
from fabricsim.network.flow.limits import unmodelled_effects
from fabricsim.network.flow.packs import find_packs
from fabricsim.network.flow.shadows import Shadows
from fabricsim.network.flow.slow_spells import SlowSpells
from fabricsim.network.flow.state import (
    AGENDA,
    CONTENDED_EDGE,
    FILLING,
    RESOURCE,
    RESOURCE_NOTE,
    RIVAL,
    SOON_ROWS,
    FlowState,
    Rates,
)
from fabricsim.network.flow.variables import Variables
from fabricsim.network.paths.fluid import Fluid, as_fluid
from fabricsim.network.paths.link_resources import LinkResources
from fabricsim.network.paths.routed import Routed
from fabricsim.network.programs.runner import ProgramRunner
from fabricsim.network.runtime.compiled import CompiledNetwork
from fabricsim.network.runtime.heap import EVENT
from fabricsim.network.runtime.ledger import ITEM, Ledger
from fabricsim.network.runtime.report import Report
from fabricsim.network.runtime.settings import EngineSettings
from fabricsim.network.runtime.tables import Records, new_records, record_type
from fabricsim.network.runtime.transfer import Copy

# The weight of one priority over the next, and at most that of the highest over the lowest, which rounding limits.
_PRIORITY_STEP, _PRIORITY_RANGE = 1e5, 1e11
_MOST_EDGES_IN_CACHE = 200_000
_CAPACITY_CHANGE = record_type(capacity="f8", id="i4")


class FlowNetwork(CompiledNetwork):
    """The engine that gives each group of streams a max-min fair rate."""

    kernel = advance

    def __init__(self, link_resources: LinkResources, settings: EngineSettings) -> None:
        super().__init__(link_resources, settings)
        self.programs = ProgramRunner(self)
        self._solver = promptness.new_solver(settings.exact)
        self._jobs: set[str] = set()  # that have traffic
        self._soon, self._agenda = new_records(EVENT, SOON_ROWS), new_records(AGENDA, 1)
        capacities, count = link_resources.bytes_per_s, len(link_resources.bytes_per_s)
        self._resources = self._trunks.view(RESOURCE)
        self._resources.capacity = capacities
        self._resource_notes = new_records(RESOURCE_NOTE, count)  # most are never written, and so take no memory
        bundles = np.arange(link_resources.link_count, count)
        self._resource_notes.to_link[bundles] = link_resources.link_of_resource[bundles] - bundles
        self._scratch: dict[str, Records] = {}
        self._slow_spells = SlowSpells(link_resources.link_count)
        # Only a run with timed faults moves variables. It has no packs, so its variables are numbered like its groups.
        self._has_timed_faults = bool(link_resources.outages.timed_links().any())
        hides_edges = not (settings.exact or self._has_timed_faults)
        self._tables = Variables(self._resources, Shadows(link_resources) if hides_edges else None)
        self._variable_of_stream = np.zeros(0, np.int64)
        self._models: WeakKeyDictionary[Routed, dict[Copy, Records]] = WeakKeyDictionary()
        self._first_variable: dict[Copy, int] = {}

    @property
    def warnings(self) -> list[str]:
        """What the run so far depended on that fair sharing cannot show."""
        return super().warnings + unmodelled_effects(self.link_resources, self.settings, self._exposure(), self.env.now)

    @property
    def shortcuts(self) -> list[str]:
        """What the solver left out to save time."""
        return promptness.shortcuts_taken(self._solver)

    def free_tables(self) -> None:
        """Let go of the kernel's largest tables."""
        del self._state, self._tables, self._scratch, self._resources, self._trunks, self._items

    def _exposure(self) -> Exposure:
        finished = self._finished_runs()
        runs = {transfer: transfer.unsimulated_runs.copy() for transfer in self._transfers}
        for copy in self._copies:
            runs[copy.transfer] += finished[copy.streams].reshape(copy.routed.parts, -1).max(axis=1)
        usages = (Usage(each, runs[each], self.job_times_s.get(each.job, self.env.now)) for each in self._transfers)
        return Exposure(self.link_resources, usages, self._resource_notes.lost_s)

    def layout_of(self, routed: Routed) -> Hashable:
        """Return the same key for all routings, since a variable can take any edges."""
        return None

    def _install(self, copy: Copy) -> None:
        if copy.transfer.job not in self._jobs:
            promptness.credit_new_job(self._solver, earlier_jobs=len(self._jobs))
            self._jobs.add(copy.transfer.job)
        fluid, group = self._fluid_of(copy), copy.routed.streams.rate_group
        first_variable = self._first_variable[copy] = self._tables.variables.used
        packs = None
        if not (self.settings.exact or self._has_timed_faults):
            src, dst = copy.transfer.members_at_ends()
            seats = np.minimum(src, dst) * copy.transfer.member_count + np.maximum(src, dst)
            packs = find_packs(fluid, group, seats, self.link_resources)
        if packs is None:
            self._tables.add_groups(fluid, np.bincount(group))
            self._enter_in_ledger(copy, group, fluid.collision_free_s[group])
        else:
            task_of_group = self._tables.add_packed(fluid, np.bincount(group), packs)
            self._enter_in_ledger(copy, task_of_group[group], fluid.collision_free_s[group], order=group)
        self._margin = max(self._stream_count, 2 * self._tables.variables.used) + 2
        if self._has_timed_faults:
            self._variable_of_stream = np.append(self._variable_of_stream, first_variable + group)
            self._models.setdefault(copy.routed, {})[copy] = self._tables.models(first_variable, fluid)

    def _fluid_of(self, copy: Copy) -> Fluid:
        """Priority is fairness with a vast weight: each class counts its rates in a larger unit than the one below."""
        fluid, priorities = as_fluid(copy.routed), self.settings.priorities
        step = min(_PRIORITY_STEP, _PRIORITY_RANGE ** (1 / max(len(priorities) - 1, 1)))
        return fluid._replace(fair_bytes=fluid.fair_bytes / step ** bisect_left(priorities, copy.transfer.priority))

    def _move(self, copy: Copy) -> None:
        models, first_variable = self._models.setdefault(copy.routed, {}), self._first_variable[copy]
        if copy not in models:
            models[copy] = self._tables.models(first_variable, self._fluid_of(copy))
            self._state = None
        rates = self._present_state().rates
        self._call_kernel(move_variables, rates, first_variable, models[copy], float(self.env.now))

    def _set_speeds(self, speed_factors: Floats) -> None:
        self._slow_spells.set_speeds(speed_factors, self._wire_bytes_sent)
        capacities = self.link_resources.capacities(speed_factors, self.link_resources.routes.dead_links)
        changed = np.flatnonzero(capacities != self._resources["capacity"])
        if len(changed):
            changes = new_records(_CAPACITY_CHANGE, len(changed), id=changed, capacity=capacities[changed])
            self._call_kernel(set_capacities, self._present_state().rates, changes, float(self.env.now))

    def _wire_bytes_sent(self) -> Floats:
        return self._sent_so_far(self._finished_runs() + self._shares_sent()).wire_bytes

    def _complete(self, report: Report) -> Report:
        forgone_s = self._slow_spells.forgone_bytes(self._wire_bytes_sent) / self.link_resources.link_bytes_per_s
        return super()._complete(report.with_counters(busy_s=report.counters.busy_s + forgone_s))

    def _shares_sent(self) -> Floats:
        column = self._tables.variables.column
        left_bytes = column("left_bytes") - column("rate") * np.maximum(self.env.now - column("updated_s"), 0.0)
        shares = np.where(column("is_draining"), 1 - left_bytes / column("amount_bytes"), 1.0)
        return np.asarray(shares[self._variable_of_stream] * self._streams.column("is_running"))

    def _kernel_state(self, books: Ledger, margin: int) -> FlowState:
        promptness.relax_if_costly(self._solver)
        tables, resource_count = self._tables, len(self._resources)
        variable_count, hidden = tables.variables.used + 1, tables.take_edges_to_reveal()
        rates = Rates(
            solver=self._solver,
            variables=tables.variables.rows,
            edges=tables.edges.rows,
            resources=self._resources,
            users=tables.users(),
            resource_notes=self._resource_notes,
            fillings=self._scratch_table("fillings", FILLING, resource_count),
            chosen=self._scratch_table("chosen", ITEM, variable_count),
            contended=self._scratch_table("contended", CONTENDED_EDGE, tables.edges.used + 1),
            changed=self._scratch_table("changed", ITEM, variable_count),
            touched=self._scratch_table("touched", ITEM, resource_count),
            freed=self._scratch_table("freed", ITEM, resource_count),
            rivals=self._scratch_table("rivals", RIVAL, variable_count),
            levels=self._scratch_table("levels", EVENT, 2 * variable_count + tables.edges.used),
        )
        if len(hidden):
            self._call_kernel(reveal_edges, rates, hidden)
        self._agenda.looks_ahead = tables.edges.used > _MOST_EDGES_IN_CACHE
        events = self._events.rows, self._soon, self._agenda
        return FlowState(books, *events, rates, self.programs.tables(), tables.task_variables.rows)

    def _scratch_table(self, name: str, dtype: np.dtype[np.record], rows: int) -> Records:
        """Return a table that only the kernel reads. Pages that a solve never reaches cost nothing."""
        table = self._scratch.get(name)
        if table is None or len(table) < rows:
            self._scratch[name] = new_records(dtype, 2 * rows)
            if table is not None and name == "chosen":  # a fault may have chosen variables for the coming solve
                self._scratch[name][: len(table)] = table
        return self._scratch[name]
