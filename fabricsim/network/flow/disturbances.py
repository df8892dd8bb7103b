"""When a variable learns that its rate is no longer fair.

In a crowded fabric every start and end disturbs many variables, and solving for them at once costs more than all else.
So a disturbed variable may keep its rate for a while. When it is solved for, its new rate is applied from the mean time
of the disturbances, which charges it for the bytes that it lost meanwhile, or credits it with those that it gained. For
a single disturbance that is exact. It waits no longer than the least of:

- a share of its duration;
- a much smaller share of its cycle, which is that and the idle time before it, as its job feels a delay once a cycle;
- a share of its remaining time, so that it does not end before it learns;
- the duration of the disturber, so that a short flow does not come and go unseen.

It waits for a multiple of a power of two, so that variables of one time scale are solved for together. One with few
edges costs less to solve for than to put off, so it does not wait at all while disturbances seldom spread.

Where even that is costly, overlapped variables are *sampled*. Their shares are larger, and one that is disturbed all
the time may wait for several durations of a disturber, its *patience*, since each solve is then a fair sample of its
rate. An operation that ranks wait for is never sampled: it ends with the latest of its flows, and so gathers errors.
"""

import math

import numpy as np

from fabricsim.jit import inlined_step, step
from fabricsim.network.flow.resources import note_change
from fabricsim.network.flow.state import Rates
from fabricsim.network.runtime.tables import Record

_LEAST_WAIT_SHARE = 0.25  # of the wait that its duration allows, however little time remains
_SAMPLED_SHARES = 0.5, 0.05, 4.0  # of its duration, its cycle and its remaining time
_MOST_PATIENCE = 32.0
_FEW_EDGES = 32
_MOST_SLACK = 1e5  # edges either way, so that it follows the phases of a run


@inlined_step
def earn_by_starting(solver: Record, variable: Record) -> None:
    """Add to what solves may cost, for a variable that starts."""
    edges = variable.end_edge - variable.first_edge
    solver.credit += solver.earned_per_variable * variable.is_overlapped + solver.earned_per_edge * edges
    solver.slack = min(solver.slack + solver.slack_per_edge * edges, _MOST_SLACK)


@inlined_step
def pay_for_solving(solver: Record, variable: Record) -> None:
    """Take from what solves may cost, for a variable that is solved for."""
    edges = variable.end_edge - variable.first_edge
    solver.credit -= solver.cost_per_variable * variable.is_overlapped + solver.cost_per_edge * edges
    solver.slack = max(solver.slack - edges, -_MOST_SLACK)


@inlined_step
def choose(rates: Rates, variable_id: int) -> None:
    """Take a variable into the coming solve, or the one under way."""
    solver, variable = rates.solver[0], rates.variables[variable_id]
    if variable.chosen_in != solver.solves:
        variable.chosen_in = solver.solves
        rates.chosen[solver.chosen_count].id = variable_id
        solver.chosen_count += 1


@inlined_step
def disturb(rates: Rates, variable_id: int, since_s: float, disturber_s: float) -> None:
    """Tell a variable of a change made at `since_s` by one that lasts `disturber_s`. It is chosen now, or later."""
    solver, variable = rates.solver[0], rates.variables[variable_id]
    variable.disturbed_sum_s += since_s
    variable.disturbances += 1
    longest_s = disturber_s * variable.patience
    if variable.solve_s - solver.now_s > longest_s or variable.solve_s == math.inf:
        _set_time_to_learn(rates, variable_id, longest_s)


@step
def _set_time_to_learn(rates: Rates, variable_id: int, longest_s: float) -> None:
    solver, variable = rates.solver[0], rates.variables[variable_id]
    if solver.slack > 0 and variable.end_edge - variable.first_edge <= _FEW_EDGES:
        choose(rates, variable_id)
        return
    drain_s = drain_time_s(variable)
    duration_s = drain_s - variable.started_s
    duration_share, cycle_share, remaining_share = solver.duration_share, solver.cycle_share, solver.remaining_share
    if solver.samples_rates and variable.is_overlapped:
        duration_share, cycle_share, remaining_share = _SAMPLED_SHARES
    wait_s = min(duration_share * duration_s, cycle_share * (duration_s + variable.idle_s))
    wait_s = min(wait_s, max(remaining_share * (drain_s - solver.now_s), _LEAST_WAIT_SHARE * wait_s))
    wait_s = min(wait_s, longest_s)
    if variable.rate > 0 and wait_s > 0:
        tick_s = math.ldexp(0.5, math.frexp(wait_s)[1])
        variable.solve_s = min(variable.solve_s, tick_s * np.ceil(solver.now_s / tick_s))
    if solver.now_s < variable.solve_s < math.inf:
        note_change(rates, variable_id)
    else:
        choose(rates, variable_id)


@step
def disturb_those_held_back(rates: Rates, resource_id: int, since_s: float, disturber_s: float) -> None:
    """Disturb the variables whose bottleneck is this resource."""
    resource, solves = rates.resources[resource_id], rates.solver[0].solves
    place = resource.first_user - 1
    for _ in range(resource.held_back):
        while True:
            place += 1
            variable_id = rates.users[place].variable
            if rates.variables[variable_id].bottleneck == resource_id:
                break
        if rates.variables[variable_id].chosen_in != solves:
            disturb(rates, variable_id, since_s, disturber_s)


@inlined_step
def adapt_patience(variable: Record) -> None:
    """Double a variable's patience if it was disturbed as often as that allowed, and otherwise halve it."""
    factor = 2.0 if variable.disturbances >= variable.patience else 0.5
    variable.patience = max(min(factor * variable.patience, _MOST_PATIENCE), 1.0)


@inlined_step
def catch_up(variable: Record, now_s: float) -> None:
    """Count a variable's progress up to the time from which its next rate will hold."""
    change_s = now_s
    if variable.disturbances:
        change_s = min(max(variable.disturbed_sum_s / variable.disturbances, variable.updated_s), now_s)
    variable.left_bytes -= variable.rate * (change_s - variable.updated_s)
    variable.updated_s = change_s
    variable.disturbed_sum_s, variable.disturbances, variable.solve_s = 0.0, 0, math.inf


@inlined_step
def drain_time_s(variable: Record) -> float:
    """Return when a variable will have sent all its bytes, at its present rate."""
    return float(variable.updated_s + (variable.left_bytes / variable.rate if variable.left_bytes > 0 else 0.0))
