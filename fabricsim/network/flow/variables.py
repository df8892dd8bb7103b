"""Turns an operation's fluids into the flow kernel's variables and edges."""

import math
from typing import Any

import numpy as np

from fabricsim.arrays import Bools, Floats, Ints, concatenated_ranges, row_of_each_item, starts_from_counts
from fabricsim.network.flow.packs import Packs
from fabricsim.network.flow.shadows import Shadows
from fabricsim.network.flow.state import EDGE, VARIABLE
from fabricsim.network.flow.users import UserBlocks
from fabricsim.network.paths.fluid import Fluid
from fabricsim.network.paths.loads import Loads
from fabricsim.network.runtime.ledger import ITEM
from fabricsim.network.runtime.tables import Records, Table, record_type
from fabricsim.topology.links import NONE

_HIDDEN = record_type(id="i4", edge_count="i4")
# One that has never run has not been idle either.
_AT_REST = {
    "updated_s": math.inf,
    "patience": 1.0,
    "last_bottleneck": NONE,
    "bottleneck": NONE,
    "solve_s": math.inf,
    "solve_event_s": math.inf,
}


class Variables:
    """The tables of variables and edges, and the variable that starts each task of the ledger."""

    def __init__(self, resources: Records, shadows: Shadows | None) -> None:
        self.variables, self.edges, self.task_variables = Table(VARIABLE), Table(EDGE), Table(ITEM)
        self._shadows = shadows
        self._hidden = Table(_HIDDEN)
        self._users = UserBlocks(resources)
        self._new_edges: list[Ints] = []  # the resources of those that have no room among the users yet

    def users(self) -> Records:
        """Return the table of users, with room for every edge that is not hidden."""
        if self._new_edges:
            self._users.make_room(np.concatenate(self._new_edges))
            self._new_edges.clear()
        return self._users.table.rows

    def take_edges_to_reveal(self) -> Records:
        """Once the shadows have ended, return the variables that still have hidden edges, and how many each has."""
        hidden = self._hidden.rows[: 0 if self._shadows else self._hidden.used]
        if len(hidden):
            edges = concatenated_ranges(self.variables.column("end_edge")[hidden.id], hidden.edge_count)
            self._new_edges.append(self.edges.column("resource")[edges])
            self._hidden = Table(_HIDDEN)
        return hidden

    def add_groups(self, fluid: Fluid, stream_counts: Ints) -> None:
        """Add a variable for each rate group, in their order, and each as a task of its own."""
        own = np.arange(len(fluid.tail_s))
        variable, task = self.variables.used + own, self.task_variables.used + own
        self.variables.append(len(own), **self._columns(fluid, variable), task=task, stream_count=stream_counts)
        self.task_variables.append(len(own), id=variable)

    def add_packed(self, fluid: Fluid, stream_counts: Ints, packs: Packs) -> Ints:
        """Add a variable for each rate group and each pack, and return each group's task, counted from the first.

        The packs' tasks come first. Groups are stored in the order of their tasks, so a pack's members lie together.
        """
        pack, pack_count = packs.pack_of_group, len(packs.drain_s)
        is_alone = pack == NONE
        task = np.where(is_alone, pack_count + np.cumsum(is_alone) - 1, pack)
        order, task_start = np.argsort(task, kind="stable"), starts_from_counts(np.bincount(task))
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        first_group, first_task = self.variables.used, self.task_variables.used
        first_pack = first_group + len(order)

        in_step = fluid._replace(shortest_drain_s=np.where(is_alone, fluid.shortest_drain_s, packs.drain_s[pack]))
        columns = self._columns(in_step, first_group + place)
        columns |= {"task": first_task + task, "first_stream": place - task_start[task], "stream_count": stream_counts}
        self.variables.append(
            len(order), **{name: np.broadcast_to(column, len(order))[order] for name, column in columns.items()}
        )

        # A pack is as fast as its fastest member, which is the first that a full resource would hold back.
        fair_bytes = np.maximum.reduceat(fluid.fair_bytes[order][: task_start[pack_count]], task_start[:pack_count])
        slowest_link = fluid.slowest_link[order[task_start[:pack_count]]]
        as_one = Fluid(packs.loads, fair_bytes, packs.drain_s, packs.tail_s, slowest_link, packs.drain_s)
        self.variables.append(
            pack_count,
            **self._columns(as_one, first_pack + np.arange(pack_count)),
            task=first_task + np.arange(pack_count),
            stream_count=np.diff(task_start)[:pack_count],
            is_pack=True,
            first_member=first_group + task_start[:pack_count],
            end_member=first_group + task_start[1 : pack_count + 1],
        )
        starters = np.append(first_pack + np.arange(pack_count), first_group + task_start[pack_count:-1])
        self.task_variables.append(len(starters), id=starters)
        return task

    def models(self, first_variable: int, fluid: Fluid) -> Records:
        """Return what variables would be on other routes. Those whose loads stay the same keep their edges."""
        models = self.variables.rows[first_variable : first_variable + len(fluid.tail_s)].copy()
        moved = np.flatnonzero(~self._is_unchanged(models, fluid))
        start, resource, load_bytes = fluid.loads
        counts = np.diff(start)[moved]
        entries = concatenated_ranges(start[moved], counts)
        loads = Loads(starts_from_counts(counts), resource[entries], load_bytes[entries])
        changed = Fluid._make([loads, *(column[moved] for column in fluid[1:])])
        for name, column in self._columns(changed, first_variable + moved).items():
            models[name][moved] = column
        return models

    def _is_unchanged(self, models: Records, fluid: Fluid) -> Bools:
        start, resource, load_bytes = fluid.loads
        group, counts = row_of_each_item(start), np.diff(start)
        edge = np.minimum(concatenated_ranges(models.first_edge, counts), self.edges.used - 1)
        weight = load_bytes / fluid.fair_bytes[group]
        is_same = (self.edges.column("resource")[edge] == resource) & (self.edges.column("weight")[edge] == weight)
        same_edges = np.logical_and.reduceat(is_same, start[:-1]) & (models.end_edge - models.first_edge == counts)
        return np.asarray(same_edges & (models.tail_s == fluid.tail_s))

    def _columns(self, fluid: Fluid, variable: Ints) -> dict[str, Any]:
        """Store these variables' edges, and return their own columns. Hidden edges lie past the end."""
        start, resource, load_bytes = fluid.loads
        group = row_of_each_item(start)
        weight: Floats = load_bytes / fluid.fair_bytes[group]
        end, is_hidden = start[1:], self._shadows.hidden_entries(fluid.loads) if self._shadows else None
        if is_hidden is None:
            self._shadows = None
            self._new_edges.append(resource)
        else:
            hidden_count = np.bincount(group[is_hidden], minlength=len(variable))
            self._hidden.append(len(variable), id=variable, edge_count=hidden_count)
            self._new_edges.append(resource[~is_hidden])
            order = np.argsort(2 * group + is_hidden, kind="stable")
            resource, weight, end = resource[order], weight[order], end - hidden_count
        first_edge = self.edges.append(len(group), resource=resource, weight=weight)
        return _AT_REST | {
            "amount_bytes": fluid.fair_bytes,
            "max_rate": fluid.fair_bytes / fluid.shortest_drain_s,
            "tail_s": fluid.tail_s,
            "slowest_link": fluid.slowest_link,
            "first_edge": first_edge + start[:-1],
            "end_edge": first_edge + end,
        }
