"""Asks for the rows that the kernel will soon need. It changes no result.

A large fabric's tables do not fit in the processor's cache, and memory gives twenty rows at once almost as quickly as
one. A variable's row leads to its edges, and those to its resources. So each is asked for in turn as an event draws
near, a few events after the row that leads to it.
"""

from fabricsim.jit import inlined_step, step
from fabricsim.network.flow import events
from fabricsim.network.flow.state import EDGE, SOON_ROWS, VARIABLE, FlowState
from fabricsim.network.runtime.prefetch import prefetch
from fabricsim.network.runtime.tables import CACHE_LINE_BYTES, Record

_VARIABLE_LINES = VARIABLE.itemsize // CACHE_LINE_BYTES
_EDGES_IN_A_LINE = CACHE_LINE_BYTES // EDGE.itemsize
_MOST_EDGES = 32  # the processor sees for itself that a longer list is being read
_MOST_TASKS = 16
_PROCESS_LINES = 3  # of its queues, and of its slots


@step
def before_events(state: FlowState) -> None:
    """Take each of some upcoming events a stage further."""
    _ask_for_subject(state, events.upcoming(state, SOON_ROWS - 2))
    event = events.upcoming(state, 10)
    if event.kind == events.LANDS:
        prefetch(_task_of(state, event))
    elif event.kind == events.PROCESS_WAKES:
        _ask_for_own_rows(state, state.programs.processes[event.subject])
    else:
        _ask_for_edges(state, state.rates.variables[event.subject])
    event = events.upcoming(state, 7)
    if event.kind == events.LANDS:
        prefetch(state.ledger.items[_task_of(state, event).first_stream])
        prefetch(state.ledger.items[_task_of(state, event).first_seat])
    event = events.upcoming(state, 4)
    if event.kind == events.LANDS:
        prefetch(_first_stream(state, _task_of(state, event)))
        prefetch(state.ledger.seats[state.ledger.items[_task_of(state, event).first_seat].id])
    event = events.upcoming(state, 2)
    if event.kind == events.LANDS:  # its resources are still near, since it has just drained
        _ask_for_trunk_list(state, _task_of(state, event))
    elif event.kind != events.PROCESS_WAKES:
        _ask_for_resources(state, state.rates.variables[event.subject])


@step
def before_seat(state: FlowState, seat: Record) -> None:
    """Ask for the rows of a seat's first tasks, as far as their edges."""
    books, end = state.ledger, seat.first_task + min(seat.task_count, _MOST_TASKS)
    for item in range(seat.first_task, end):
        prefetch(books.tasks[books.items[item].id])
        _ask_for_variable(state, state.task_variables[books.items[item].id].id)
    for item in range(seat.first_task, end):
        task = books.tasks[books.items[item].id]
        if task.seated + 1 == task.seat_count:
            _ask_for_edges(state, state.rates.variables[state.task_variables[books.items[item].id].id])
            prefetch(_first_stream(state, task))
    if seat.task_count:
        before_task(state, books.items[seat.first_task].id)


@step
def before_task(state: FlowState, task_id: int) -> None:
    """Ask for a task's resources if it is about to start. Asked for many tasks' at once, the processor drops some."""
    task = state.ledger.tasks[task_id]
    if task.seated + 1 == task.seat_count:
        _ask_for_trunk_list(state, task)
        _ask_for_resources(state, state.rates.variables[state.task_variables[task_id].id])


@inlined_step
def _task_of(state: FlowState, event: Record) -> Record:
    return state.ledger.tasks[state.rates.variables[event.subject].task]


@inlined_step
def _first_stream(state: FlowState, task: Record) -> Record:
    return state.ledger.streams[state.ledger.items[task.first_stream].id]


@inlined_step
def _ask_for_subject(state: FlowState, event: Record) -> None:
    if event.kind == events.PROCESS_WAKES:
        prefetch(state.programs.processes[event.subject])
        prefetch(state.programs.processes[event.subject], 1)
    else:
        _ask_for_variable(state, event.subject)


@inlined_step
def _ask_for_own_rows(state: FlowState, process: Record) -> None:
    prefetch(state.programs.accounts[process.first_account])
    for line in range(_PROCESS_LINES):
        prefetch(state.programs.queues[process.first_queue], line)
        prefetch(state.programs.slots[process.first_slot], line)


@inlined_step
def _ask_for_variable(state: FlowState, variable_id: int) -> None:
    for line in range(_VARIABLE_LINES):
        prefetch(state.rates.variables[variable_id], line)


@inlined_step
def _ask_for_edges(state: FlowState, variable: Record) -> None:
    end = min(variable.end_edge, variable.first_edge + _MOST_EDGES)
    for index in range(variable.first_edge, end, _EDGES_IN_A_LINE):
        prefetch(state.rates.edges[index])


@inlined_step
def _ask_for_resources(state: FlowState, variable: Record) -> None:
    for index in range(variable.first_edge, min(variable.end_edge, variable.first_edge + _MOST_EDGES)):
        prefetch(state.rates.resources[state.rates.edges[index].resource])


@inlined_step
def _ask_for_trunk_list(state: FlowState, task: Record) -> None:
    stream = _first_stream(state, task)
    if stream.trunk_count:
        prefetch(state.ledger.items[stream.first_trunk])
        prefetch(state.ledger.items[stream.first_trunk + stream.trunk_count - 1])
