"""Incremental max-min fairness.

Rates are max-min fair when each variable is at its own limit, or crosses a full resource on which no variable is
faster. A solve raises a few chosen variables together from zero, while all others keep their rates. A resource is full
at the level L where

    Σ rising weight × L  +  Σ other weight × min(rate, L)  =  capacity.

The others that are faster than L must slow down, and those held back beside a variable that slows down may speed up.
Both are disturbed: they join this solve, or a later one (`disturbances.py`). A change at one rate cannot affect slower
variables, so those already fixed stay fixed, and each variable is visited once.
"""

import math

from fabricsim.jit import inlined_step, step
from fabricsim.network.flow.disturbances import (
    adapt_patience,
    catch_up,
    choose,
    disturb,
    disturb_those_held_back,
    drain_time_s,
    pay_for_solving,
)
from fabricsim.network.flow.resources import ROUNDING, drop_ended_users, note_change, set_bottleneck, unpack
from fabricsim.network.flow.state import Rates
from fabricsim.network.runtime import heap
from fabricsim.network.runtime.tables import Record
from fabricsim.topology.links import NONE

_AT_OWN_LIMIT, _RESOURCE_FULL = range(2)
_LEAST_WEIGHT = 1e-30


@step
def solve(rates: Rates, now_s: float) -> None:
    """Make the rates of the chosen variables fair. Those that then need new events are listed in `changed`."""
    solver = rates.solver[0]
    solver.now_s, solver.due_s = now_s, math.inf
    _hand_on_freed_room(rates)
    raised = fixed = solver.level_count = solver.filling_count = solver.contended_count = 0
    while fixed < solver.chosen_count:
        for place in range(raised, solver.chosen_count):
            _start_rising(rates, rates.chosen[place].id)
        raised = solver.chosen_count
        _expect_touched_to_fill(rates)
        fixed += _rise_to_next_level(rates)
    solver.solves += 1
    solver.chosen_count = 0


@inlined_step
def _hand_on_freed_room(rates: Rates) -> None:
    solver = rates.solver[0]
    for place in range(solver.freed_count):
        note = rates.resource_notes[rates.freed[place].id]
        disturb_those_held_back(rates, rates.freed[place].id, note.freed_sum_s / note.freeings, note.shortest_s)
        note.freeings = 0
    solver.freed_count = 0


@inlined_step
def _start_rising(rates: Rates, variable_id: int) -> None:
    """Take a variable into the solve. The variable gives its rate back to its resources."""
    solver, variable = rates.solver[0], rates.variables[variable_id]
    if solver.samples_rates and variable.is_overlapped:
        adapt_patience(variable)
    catch_up(variable, solver.now_s)
    note_change(rates, variable_id)
    variable.is_rising = True
    set_bottleneck(rates, variable, NONE)
    rate, limit = variable.rate, variable.limit
    _expect(rates, limit, _AT_OWN_LIMIT, variable_id)
    pay_for_solving(solver, variable)
    _list_contended_edges(rates, variable)
    for place in range(variable.first_contended, variable.end_contended):
        edge = rates.contended[place]
        edge.filling = _touch(rates, edge.resource)
        filling, weight = rates.fillings[edge.filling], edge.weight
        filling.spare += weight * rate
        filling.weight += weight
        filling.highest_limit = max(filling.highest_limit, limit)
        filling.rising_count += 1


@inlined_step
def _list_contended_edges(rates: Rates, variable: Record) -> None:
    """List the edges that may bind.

    Only a resource that could not carry all its variables at their own limits has a part in a solve. The loop has no
    branch, so that the processor fetches many resources at once.
    """
    solver = rates.solver[0]
    variable.first_contended = count = solver.contended_count
    for index in range(variable.first_edge, variable.end_edge):
        edge, listed = rates.edges[index], rates.contended[count]
        listed.weight, listed.resource, resource = edge.weight, edge.resource, rates.resources[edge.resource]
        count += resource.demand > resource.capacity * (1 + ROUNDING)
    variable.end_contended = solver.contended_count = count


@inlined_step
def _touch(rates: Rates, resource_id: int) -> int:
    """Give a resource its part in the solve, if it has none yet, and return that filling."""
    solver, resource = rates.solver[0], rates.resources[resource_id]
    if resource.filling >= solver.filling_count or rates.fillings[resource.filling].resource != resource_id:
        resource.filling = solver.filling_count
        solver.filling_count += 1
        opened = rates.fillings[resource.filling]
        opened.resource, opened.spare = resource_id, resource.capacity - resource.load
        opened.weight, opened.highest_limit, opened.expected, opened.has_let_go = 0.0, 0.0, math.inf, False
    filling = rates.fillings[resource.filling]
    if not filling.is_touched:
        filling.is_touched = True
        rates.touched[solver.touched_count].id = resource.filling
        solver.touched_count += 1
    return int(resource.filling)


@inlined_step
def _expect_touched_to_fill(rates: Rates) -> None:
    solver = rates.solver[0]
    for place in range(solver.touched_count):
        filling = rates.fillings[rates.touched[place].id]
        filling.is_touched = False
        _expect_to_fill(rates, rates.touched[place].id, _level(filling.spare, filling.weight))
    solver.touched_count = 0


@inlined_step
def _expect_to_fill(rates: Rates, filling_id: int, level: float) -> None:
    """Note the level at which a resource will be full.

    A level that has risen keeps its early entry, which looks again.
    """
    filling = rates.fillings[filling_id]
    if level < filling.expected and level * (1 + ROUNDING) < filling.highest_limit:
        filling.expected = level
        _expect(rates, level, _RESOURCE_FULL, filling_id)


@inlined_step
def _rise_to_next_level(rates: Rates) -> int:
    """Go on to the next level at which something binds, and return how many variables are fixed there."""
    solver = rates.solver[0]
    level, kind, subject, _ = heap.pop(rates.levels, solver.level_count)
    solver.level_count -= 1
    if kind == _RESOURCE_FULL:
        return _fill(rates, subject, level)
    if not rates.variables[subject].is_rising:
        return 0
    _fix(rates, rates.variables[subject], level)
    return 1


@inlined_step
def _fill(rates: Rates, filling_id: int, expected: float) -> int:
    """Fix the variables that rise on a resource, if it is indeed the next to be full."""
    solver, filling = rates.solver[0], rates.fillings[filling_id]
    if expected != filling.expected:
        return 0
    filling.expected, level = math.inf, _level(filling.spare, filling.weight)
    if filling.rising_count == 0:
        return 0
    if level <= expected * (1 + ROUNDING):
        chosen_before = solver.chosen_count
        level, unpacked = _slow_down_rivals(rates, filling, expected)
        is_next = solver.level_count == 0 or level <= max(rates.levels[0].key, expected) * (1 + ROUNDING)
        if is_next and solver.chosen_count == chosen_before and unpacked == NONE:
            return _fix_all_on(rates, filling, level)
        if unpacked != NONE:
            _expect_to_fill(rates, filling_id, expected)
            return _unpack(rates, unpacked)
    _expect_to_fill(rates, filling_id, level)
    return 0


@inlined_step
def _slow_down_rivals(rates: Rates, filling: Record, lowest_level: float) -> tuple[float, int]:
    """Find the level at which a resource is full, and disturb the variables on it that are faster.

    Returns the level, and a pack that is too fast for it or else NONE.
    """
    solver, resource = rates.solver[0], rates.resources[filling.resource]
    margin, count, rising_pack = 1 + solver.tolerance, 0, NONE
    since_s, disturber_s = 0.0, math.inf
    drop_ended_users(rates, resource)
    for place in range(resource.first_user, resource.first_user + resource.user_count):
        user, rival = rates.users[place], rates.rivals[count]
        variable = rates.variables[user.variable]
        if variable.is_rising:
            since_s = max(since_s, variable.updated_s)
            disturber_s = min(disturber_s, drain_time_s(variable) - variable.started_s)
            if variable.is_pack:
                rising_pack = user.variable
        rival.rate, rival.weight, rival.variable = variable.rate, user.weight, user.variable
        count += (variable.rate > lowest_level * margin) & (variable.chosen_in != solver.solves)
    level, count = _level_with_rivals(rates, filling, count, margin)
    if rising_pack != NONE and rates.variables[rising_pack].limit > level * (1 + ROUNDING):
        return level, rising_pack
    for place in range(count):
        variable = rates.variables[rates.rivals[place].variable]
        if variable.is_pack:
            return level, rates.rivals[place].variable
    for place in range(count):
        disturb(rates, rates.rivals[place].variable, since_s, disturber_s)
    return level, NONE


@inlined_step
def _level_with_rivals(rates: Rates, filling: Record, count: int, margin: float) -> tuple[float, int]:
    """Drop the rivals that are slower than the level until none is. Return the level, and how many are left."""
    while True:
        spare, weight = filling.spare, filling.weight
        for place in range(count):
            spare += rates.rivals[place].weight * rates.rivals[place].rate
            weight += rates.rivals[place].weight
        level, kept = _level(spare, weight), 0
        for place in range(count):
            rates.rivals[kept] = rates.rivals[place]
            kept += rates.rivals[place].rate > level * margin
        if kept == count:
            return level, count
        count = kept


@inlined_step
def _unpack(rates: Rates, pack_id: int) -> int:
    """Replace a pack by its members, which rise if it did. Return how many variables that fixes."""
    pack = rates.variables[pack_id]
    was_rising = pack.is_rising
    if was_rising:
        _fix(rates, pack, pack.limit)
        for member_id in range(pack.first_member, pack.end_member):
            rates.variables[member_id].is_new = True
            choose(rates, member_id)
    unpack(rates, pack)
    return int(was_rising)


@inlined_step
def _fix_all_on(rates: Rates, filling: Record, level: float) -> int:
    resource, count = rates.resources[filling.resource], 0
    for place in range(resource.first_user, resource.first_user + resource.user_count):
        rates.rivals[count].variable = variable_id = rates.users[place].variable
        count += rates.variables[variable_id].is_rising
    for place in range(count):
        variable = rates.variables[rates.rivals[place].variable]
        _fix(rates, variable, min(level, variable.limit))
        if level < variable.limit:
            set_bottleneck(rates, variable, filling.resource)
    return count


@step
def _fix(rates: Rates, variable: Record, rate: float) -> None:
    """Fix a variable's rate.

    Those held back beside it are disturbed if it slows down much, or if small changes have added up to room.
    """
    tolerance, change = rates.solver[0].tolerance, rate - variable.rate
    leaves_room, matters = change < 0 and not variable.is_new, -change > variable.rate * tolerance
    variable.rate, variable.is_rising, variable.is_new = rate, False, False
    if change:
        for index in range(variable.first_edge, variable.end_edge):
            rates.resources[rates.edges[index].resource].load += rates.edges[index].weight * change
    for place in range(variable.first_contended, variable.end_contended):
        edge = rates.contended[place]
        resource, filling = rates.resources[edge.resource], rates.fillings[edge.filling]
        filling.spare -= edge.weight * rate
        filling.rising_count -= 1
        filling.weight = filling.weight - edge.weight if filling.rising_count else 0.0
        may_let_go = leaves_room and resource.held_back and not filling.has_let_go
        if may_let_go and (matters or resource.load < resource.capacity * (1 - tolerance)):
            filling.has_let_go = True
            disturber_s = drain_time_s(variable) - variable.started_s
            disturb_those_held_back(rates, edge.resource, variable.updated_s, disturber_s)


@inlined_step
def _expect(rates: Rates, level: float, kind: int, subject: int) -> None:
    solver = rates.solver[0]
    solver.level_count = heap.push(rates.levels, solver.level_count, level, kind, subject, 0.0)


@inlined_step
def _level(spare: float, weight: float) -> float:
    return float(max(spare, 0.0) / max(weight, _LEAST_WEIGHT))
