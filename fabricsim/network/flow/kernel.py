"""The flow engine's event loop. A variable drains at its fair rate, then lands after its tail latency.

Within one instant, events come first, then the programs that they let go on, then starts, and last a solve.
"""

import math

import numpy as np

from fabricsim.jit import inlined_step, kernel, step
from fabricsim.network.flow import disturbances, events, lookahead, resources, solver
from fabricsim.network.flow.state import FlowState
from fabricsim.network.programs import interpreter
from fabricsim.network.runtime import ledger
from fabricsim.network.runtime.rows import as_views
from fabricsim.topology.links import NONE

_STEPS_PER_CALL = 500_000


@kernel
def advance(state: FlowState, now_s: float, until_s: float, arrival_count: int) -> tuple[int, float, float, int]:
    """Take SimPy's new arrivals, and run until `until_s` or until a seat of SimPy's is released."""
    views = as_views(state)
    books, plan, control = views.ledger, views.rates.solver[0], views.programs.control[0]
    totals, status = books.totals[0], ledger.STILL_BUSY
    ledger.begin_call(books, now_s, arrival_count)
    for _ in range(_STEPS_PER_CALL):
        has_room = ledger.has_room(books, views.events) and control.release_count < len(views.programs.releases)
        if not has_room or plan.credit < 0:
            status = ledger.NEEDS_ROOM
            break
        next_s = events.next_time_s(views)
        if next_s <= totals.now_s:
            _handle_next_event(views)
        elif totals.first_freed != NONE:
            interpreter.hear_of_release(views.programs, books)
        elif control.first_ready != NONE:
            _resume_process(views)
        elif totals.arrivals_taken < totals.arrival_count or totals.first_claimed != NONE:
            _take_seat(views)
        elif plan.chosen_count or plan.due_s <= totals.now_s:
            _rebalance(views)
        elif next_s <= until_s and next_s < math.inf and not totals.release_count:  # after a release SimPy must act
            totals.now_s = next_s
        else:
            status = ledger.CAUGHT_UP
            break
    return status, totals.now_s, events.next_time_s(views), totals.release_count


@inlined_step
def _resume_process(state: FlowState) -> None:
    process_id, wake_s = interpreter.resume_next(state.programs, state.ledger)
    if wake_s != interpreter.NO_WAKING:
        events.schedule(state, wake_s, events.PROCESS_WAKES, process_id)


@inlined_step
def _take_seat(state: FlowState) -> None:
    seat, now_s = ledger.take_next_seat(state.ledger), state.ledger.totals[0].now_s
    plan, is_overlapped = state.rates.solver[0], interpreter.was_issued(state.programs, seat)
    if state.agenda[0].looks_ahead:
        lookahead.before_seat(state, seat)
    for item in range(seat.first_task, seat.first_task + seat.task_count):
        task_id = state.ledger.items[item].id
        if state.agenda[0].looks_ahead and item + 1 < seat.first_task + seat.task_count:
            lookahead.before_task(state, state.ledger.items[item + 1].id)
        if not ledger.is_last_to_arrive(state.ledger, task_id):
            continue
        variable_id = state.task_variables[task_id].id
        variable = state.rates.variables[variable_id]
        variable.idle_s = max(now_s - variable.updated_s, 0.0)
        variable.is_overlapped = is_overlapped
        disturbances.earn_by_starting(plan, variable)
        variable.left_bytes, variable.started_s, variable.updated_s = variable.amount_bytes, now_s, now_s
        variable.drain_event_s = math.inf
        if resources.add_variable(state.rates, variable_id, now_s):
            _expect_drain(state, variable_id)
        else:
            variable.is_new = True
            disturbances.choose(state.rates, variable_id)


@inlined_step
def _rebalance(state: FlowState) -> None:
    rates = state.rates
    solver.solve(rates, state.ledger.totals[0].now_s)
    for place in range(rates.solver[0].changed_count):
        variable_id = rates.changed[place].id
        variable = rates.variables[variable_id]
        variable.is_changed = False
        if variable.is_draining:
            _expect_drain(state, variable_id)
        if variable.solve_s < variable.solve_event_s:
            variable.solve_event_s = variable.solve_s
            events.schedule(state, variable.solve_s, events.MUST_LEARN, variable_id)
    rates.solver[0].changed_count = 0


@inlined_step
def _handle_next_event(state: FlowState) -> None:
    """Handle the next event. A SOLVE_IS_DUE event needs no handling: it only brings the clock to that time."""
    time_s, kind, subject = events.take_next(state)
    if state.agenda[0].looks_ahead:
        lookahead.before_events(state)
    if kind == events.PROCESS_WAKES:
        interpreter.make_ready(state.programs, subject)
        return
    variable = state.rates.variables[subject]
    if kind == events.LANDS:
        slowest = variable.last_bottleneck
        link = variable.slowest_link if slowest == NONE else slowest + state.rates.resource_notes[slowest].to_link
        ledger.finish_streams(state.ledger, variable.task, variable.first_stream, variable.stream_count, link)
    elif kind == events.MUST_LEARN and variable.solve_event_s == time_s:
        variable.solve_event_s = math.inf
        if variable.solve_s <= time_s:
            disturbances.choose(state.rates, subject)
        elif variable.solve_s < math.inf:
            variable.solve_event_s = variable.solve_s
            events.schedule(state, variable.solve_s, events.MUST_LEARN, subject)
    elif kind == events.DRAINS and variable.drain_event_s == time_s:
        variable.drain_event_s = math.inf
        _look_at_draining(state, subject)


@inlined_step
def _look_at_draining(state: FlowState, variable_id: int) -> None:
    """End a variable if it has drained.

    A variable that seems to have sent all its bytes first learns of its disturbances.
    """
    variable = state.rates.variables[variable_id]
    if not variable.is_draining or variable.chosen_in == state.rates.solver[0].solves:
        return
    if disturbances.drain_time_s(variable) > state.ledger.totals[0].now_s:
        _expect_drain(state, variable_id)
    elif variable.disturbances:
        disturbances.choose(state.rates, variable_id)
    else:
        _finish_draining(state, variable_id)


@inlined_step
def _finish_draining(state: FlowState, variable_id: int) -> None:
    now_s, variable, plan = state.ledger.totals[0].now_s, state.rates.variables[variable_id], state.rates.solver[0]
    duration_s, freed_before = now_s - variable.started_s, plan.freed_count
    if variable.last_bottleneck != NONE:
        lost_s = duration_s - variable.amount_bytes / variable.max_rate
        state.rates.resource_notes[variable.last_bottleneck].lost_s += lost_s
    variable.updated_s = now_s
    carried_s = resources.remove_variable(state.rates, variable, now_s)
    # A variable that learnt late may have run ahead of a link. It lands no sooner than the link allows.
    sent_s = max(now_s, carried_s) if plan.duration_share and not plan.has_faults else now_s
    events.schedule(state, sent_s + variable.tail_s, events.LANDS, variable_id)
    if plan.freed_count > freed_before:
        # Waiting a little lets one solve serve many completions.
        due_s = np.nextafter(now_s + plan.batch_share * duration_s, np.inf)
        if due_s < plan.due_s:
            plan.due_s = due_s
            events.schedule(state, due_s, events.SOLVE_IS_DUE, variable_id)


@step
def _expect_drain(state: FlowState, variable_id: int) -> None:
    """Schedule a variable's end. A variable that slows down keeps its early event, which looks again."""
    variable = state.rates.variables[variable_id]
    drain_s = max(disturbances.drain_time_s(variable), state.ledger.totals[0].now_s)
    if drain_s < variable.drain_event_s:
        variable.drain_event_s = drain_s
        events.schedule(state, drain_s, events.DRAINS, variable_id)
