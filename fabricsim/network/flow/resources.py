"""Which variables are on each resource, and what they put on it.

A variable stays among a resource's users after it ends, until a solve next looks at them. Most variables run many
times, and so start and end without writing to any list.
"""

import math

import numpy as np

from fabricsim.jit import inlined_step, step
from fabricsim.network.flow.state import Rates
from fabricsim.network.runtime.tables import Record
from fabricsim.topology.links import NONE

ROUNDING = 1e-9
_IDLE_SHARE = 1e-11  # of a capacity; a smaller demand is what rounding has left


@inlined_step
def add_variable(rates: Rates, variable_id: int, now_s: float) -> bool:
    """Put a variable on its resources at its own limit, and return whether it fits there."""
    variable = rates.variables[variable_id]
    variable.bottleneck = variable.last_bottleneck = NONE
    variable.limit, variable.booked_bytes, variable.is_draining = variable.max_rate, variable.left_bytes, True
    if rates.solver[0].has_faults:
        find_limit(rates, variable)
    variable.rate = variable.limit
    return load_edges(rates, variable_id, variable.first_edge, now_s)


@inlined_step
def load_edges(rates: Rates, variable_id: int, first_edge: int, now_s: float) -> bool:
    """Put a variable on the resources of its edges from this one on, and return whether it fits there."""
    variable = rates.variables[variable_id]
    limit, rate, fits = variable.limit, variable.rate, True
    for index in range(first_edge, variable.end_edge):
        edge = rates.edges[index]
        resource = rates.resources[edge.resource]
        _list_as_user(rates, variable_id, index)
        resource.booked_s = max(resource.booked_s, now_s * (resource.demand == 0))
        resource.demand += edge.weight * limit
        resource.load += edge.weight * rate
        fits &= resource.load <= resource.capacity * (1 + ROUNDING)
    return fits


@inlined_step
def remove_variable(rates: Rates, variable: Record, now_s: float) -> float:
    """Take a variable off its resources, and return by when they could all have carried its `booked_bytes`."""
    set_bottleneck(rates, variable, NONE)
    variable.is_draining = False
    limit, rate, sent_bytes, carried_s = variable.limit, variable.rate, variable.booked_bytes, 0.0
    for index in range(variable.first_edge, variable.end_edge):
        edge = rates.edges[index]
        resource = rates.resources[edge.resource]
        demand, capacity = resource.demand - edge.weight * limit, max(resource.capacity, 1.0)
        in_use = demand > _IDLE_SHARE * capacity  # an idle resource forgets its rounding errors
        resource.demand, resource.load = demand * in_use, (resource.load - edge.weight * rate) * in_use
        resource.booked_s += sent_bytes * edge.weight / capacity
        carried_s = max(carried_s, resource.booked_s)
        if resource.held_back:
            note_room(rates, edge.resource, now_s, now_s - variable.started_s)
    return carried_s


@step
def unpack(rates: Rates, pack: Record) -> None:
    """Put a pack's members in its place. All are at their limits, so no load changes."""
    pack.is_draining = False
    share_left = pack.left_bytes / pack.amount_bytes
    for member_id in range(pack.first_member, pack.end_member):
        member = rates.variables[member_id]
        member.left_bytes, member.booked_bytes = member.amount_bytes * share_left, member.amount_bytes
        member.started_s, member.updated_s, member.is_draining = pack.started_s, pack.updated_s, True
        member.rate = member.limit = member.max_rate
        member.drain_event_s, member.idle_s, member.is_overlapped = math.inf, pack.idle_s, pack.is_overlapped
        member.bottleneck = member.last_bottleneck = NONE
        note_change(rates, member_id)
        for index in range(member.first_edge, member.end_edge):
            _list_as_user(rates, member_id, index)


@inlined_step
def set_bottleneck(rates: Rates, variable: Record, resource_id: int) -> None:
    """Record which resource holds a variable back, or NONE."""
    if variable.bottleneck != NONE:
        rates.resources[variable.bottleneck].held_back -= 1
    variable.bottleneck = resource_id
    if resource_id != NONE:
        variable.last_bottleneck = resource_id
        rates.resources[resource_id].held_back += 1


@inlined_step
def _list_as_user(rates: Rates, variable_id: int, edge_id: int) -> None:
    edge = rates.edges[edge_id]
    if not edge.is_listed:
        resource = rates.resources[edge.resource]
        user = rates.users[resource.first_user + resource.user_count]
        user.weight, user.variable, user.edge, edge.is_listed = edge.weight, variable_id, edge_id, True
        resource.user_count += 1


@inlined_step
def drop_ended_users(rates: Rates, resource: Record) -> None:
    """Leave only running variables in a resource's list."""
    place, end = np.int64(resource.first_user), resource.first_user + resource.user_count
    while place < end:
        user = rates.users[place]
        if rates.variables[user.variable].is_draining:
            place += 1
        else:
            end -= 1
            rates.edges[user.edge].is_listed = False
            rates.users[place] = rates.users[end]
    resource.user_count = end - resource.first_user


@inlined_step
def find_limit(rates: Rates, variable: Record) -> None:
    """Lower a variable's limit to what its resources allow, so that those it has to itself are never contended."""
    limit = variable.max_rate
    for index in range(variable.first_edge, variable.end_edge):
        edge = rates.edges[index]
        capacity = rates.resources[edge.resource].capacity
        if edge.weight * limit > capacity * (1 + ROUNDING):
            limit, variable.last_bottleneck = capacity / edge.weight, edge.resource
    variable.limit = limit


@inlined_step
def note_room(rates: Rates, resource_id: int, now_s: float, duration_s: float) -> None:
    """Remember for the next solve that a resource has gained room, which a variable of this duration left."""
    solver, note = rates.solver[0], rates.resource_notes[resource_id]
    if note.freeings == 0:
        note.freed_sum_s, note.shortest_s = 0.0, duration_s
        rates.freed[solver.freed_count].id = resource_id
        solver.freed_count += 1
    note.freeings += 1
    note.freed_sum_s += now_s
    note.shortest_s = min(note.shortest_s, duration_s)


@inlined_step
def note_change(rates: Rates, variable_id: int) -> None:
    """List a variable among those whose events the kernel must bring up to date after the solve."""
    solver, variable = rates.solver[0], rates.variables[variable_id]
    if not variable.is_changed:
        variable.is_changed = True
        rates.changed[solver.changed_count].id = variable_id
        solver.changed_count += 1
