"""The flow kernel's events, which wait in one of three places.

The earliest few stand in order in the ring `soon`, so that the kernel knows whose rows it will need (`lookahead.py`).
Once that is full, later ones go into a heap. The sends of GPUs in lock step have neighbouring variables, and mostly
drain and land at one time. So the newest event waits outside the heap, and takes in those of the same time and kind for
the subjects that follow its own. An event's `amount` is the number of its subjects.
"""

import math

from fabricsim.jit import inlined_step, step
from fabricsim.network.flow.state import SOON_ROWS, FlowState
from fabricsim.network.runtime import heap
from fabricsim.network.runtime.tables import Record

DRAINS, LANDS, MUST_LEARN, SOLVE_IS_DUE, PROCESS_WAKES = range(5)


@inlined_step
def upcoming(state: FlowState, place: int) -> Record:
    """Return the event that has so many before it in `soon`. Past the last, it is one that is over."""
    return state.soon[(state.agenda[0].first_soon + place) & (SOON_ROWS - 1)]


@inlined_step
def next_time_s(state: FlowState) -> float:
    """Return the time of the earliest event, which is infinite if there is none."""
    return float(upcoming(state, 0).key) if state.agenda[0].soon_count else math.inf


@step
def schedule(state: FlowState, time_s: float, kind: int, subject: int) -> None:
    """Add an event."""
    agenda = state.agenda[0]
    if agenda.soon_count < SOON_ROWS or time_s < upcoming(state, SOON_ROWS - 1).key:
        _insert_soon(state, time_s, kind, subject)
        return
    follows_newest = agenda.newest_subject + agenda.newest_amount == subject
    if not (follows_newest and agenda.newest_s == time_s and agenda.newest_kind == kind):
        _file_newest(state)
        agenda.newest_s, agenda.newest_kind, agenda.newest_subject = time_s, kind, subject
    agenda.newest_amount += 1


@inlined_step
def take_next(state: FlowState) -> tuple[float, int, int]:
    """Remove the earliest event, and return its time, its kind and its subject."""
    agenda, first = state.agenda[0], upcoming(state, 0)
    taken = first.key, first.kind, first.subject
    agenda.first_soon, agenda.soon_count = agenda.first_soon + 1, agenda.soon_count - 1
    _bring_one_forward(state)
    return taken


@inlined_step
def _insert_soon(state: FlowState, time_s: float, kind: int, subject: int) -> None:
    agenda = state.agenda[0]
    if agenda.soon_count == SOON_ROWS:
        agenda.soon_count -= 1
        last = upcoming(state, agenda.soon_count)
        _push(state, last.key, last.kind, last.subject, 1)
    place = agenda.soon_count
    while place and upcoming(state, place - 1).key > time_s:
        earlier = upcoming(state, place - 1)
        _write(upcoming(state, place), earlier.key, earlier.kind, earlier.subject)
        place -= 1
    _write(upcoming(state, place), time_s, kind, subject)
    agenda.soon_count += 1


@inlined_step
def _bring_one_forward(state: FlowState) -> None:
    """Move the first subject of the earliest later event, if there is one, to the end of `soon`."""
    agenda, totals, first = state.agenda[0], state.ledger.totals[0], state.events[0]
    if totals.event_count == 0 or agenda.newest_s < first.key:
        _file_newest(state)
    if totals.event_count:
        _write(upcoming(state, agenda.soon_count), first.key, first.kind, first.subject)
        agenda.soon_count += 1
        first.subject, first.amount = first.subject + 1, first.amount - 1
        if first.amount == 0:
            heap.pop(state.events, totals.event_count)
            totals.event_count -= 1


@inlined_step
def _file_newest(state: FlowState) -> None:
    agenda = state.agenda[0]
    if agenda.newest_amount:
        _push(state, agenda.newest_s, agenda.newest_kind, agenda.newest_subject, agenda.newest_amount)
        agenda.newest_amount = 0


@inlined_step
def _push(state: FlowState, time_s: float, kind: int, subject: int, amount: int) -> None:
    totals = state.ledger.totals[0]
    totals.event_count = heap.push(state.events, totals.event_count, time_s, kind, subject, float(amount))


@inlined_step
def _write(event: Record, time_s: float, kind: int, subject: int) -> None:
    event.key, event.kind, event.subject = time_s, kind, subject
