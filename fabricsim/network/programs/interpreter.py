"""Carries out programs. `ranks/plain.py` does the same in SimPy, and is the easier of the two to read.

A process goes on until it must wait. It then either asks to be woken at a time, or joins the list of a queue's waiters.
Whenever it resumes it tries its instruction again, so each step here may be entered many times.
"""

import numpy as np

from fabricsim.jit import inlined_step, step
from fabricsim.network.programs.state import (
    AWAIT_ISSUE,
    COMPUTE_ACCOUNT,
    COMPUTED,
    COMPUTING,
    CROWDING_QUEUE,
    ISSUE,
    MARK,
    PHASE_QUEUE,
    RUN,
    SIMULATED,
    SKIP,
    STARTING,
    Programs,
)
from fabricsim.network.runtime.ledger import Ledger
from fabricsim.network.runtime.tables import Record
from fabricsim.topology.links import NONE

# What a step returns, unless it is the time at which to wake the process.
_GO_ON, NO_WAKING = -1.0, -2.0


@inlined_step
def make_ready(programs: Programs, process_id: int) -> None:
    """List a process among those that can go on at this instant."""
    control = programs.control[0]
    programs.processes[process_id].next, control.first_ready = control.first_ready, process_id


@inlined_step
def was_issued(programs: Programs, seat: Record) -> bool:
    """Return whether a seat is held by a process that issued its transfer and went on, and is not in a phase of it."""
    if seat.holder == NONE:
        return False
    return bool(seat.holder != programs.processes[programs.queues[seat.holder].process].first_queue + PHASE_QUEUE)


@step
def resume_next(programs: Programs, ledger: Ledger) -> tuple[int, float]:
    """Advance the first ready process until it must wait. Return it, with the time to wake it or NO_WAKING."""
    control, now_s = programs.control[0], ledger.totals[0].now_s
    process_id = control.first_ready
    process = programs.processes[process_id]
    control.first_ready = process.next
    while process.instruction < process.end_instruction:
        outcome = _perform(programs, ledger, process_id, programs.instructions[process.instruction])
        if outcome != _GO_ON:
            return process_id, outcome
        process.instruction += 1
    process.finished_s = now_s
    launch = programs.launches[process.launch]
    launch.running -= 1
    if launch.running == 0:
        _claim(ledger, launch.seat, NONE)  # it has no tasks, so SimPy hears at once of its release
    return process_id, NO_WAKING


@step
def hear_of_release(programs: Programs, ledger: Ledger) -> None:
    """Tell the queue that held the first freed seat, and start whatever of its process that lets go."""
    totals, control = ledger.totals[0], programs.control[0]
    seat_id = totals.first_freed
    seat = ledger.seats[seat_id]
    totals.first_freed = seat.next
    if control.records_releases:
        release = programs.releases[control.release_count]
        release.time_s, release.seat, release.link = totals.now_s, seat_id, seat.link
        control.release_count += 1
    queue = programs.queues[seat.holder]
    queue.ended += 1
    _ready_waiters(programs, queue)
    process = programs.processes[queue.process]
    for queue_id in range(process.first_queue, process.first_queue + process.queue_count):
        _start_next_transfer(programs, ledger, queue_id)


@inlined_step
def _perform(programs: Programs, ledger: Ledger, process_id: int, instruction: Record) -> float:
    process, now_s = programs.processes[process_id], ledger.totals[0].now_s
    if instruction.action == RUN:
        return _run_phases(programs, ledger, process_id, instruction)
    if instruction.action == ISSUE:
        queue = programs.queues[process.first_queue + instruction.queue]
        if queue.issued == queue.started:
            queue.next_issue = process.instruction
        queue.issued += 1
        _start_next_transfer(programs, ledger, process.first_queue + instruction.queue)
        _ready_waiters(programs, queue)
        return _GO_ON
    if instruction.action == MARK:
        process.marked_s = now_s
        return _GO_ON
    if instruction.action == SKIP:
        skipped_s, process.skipped_s = process.skipped_s, 0.0
        return float(now_s + skipped_s) if skipped_s else _GO_ON
    owner = process_id if instruction.peer == NONE else programs.peers[process.first_peer + instruction.peer].id
    queue = programs.queues[programs.processes[owner].first_queue + instruction.queue]
    reached = queue.issued if instruction.action == AWAIT_ISSUE else queue.ended
    return _await(programs, process_id, queue, reached >= instruction.count, instruction.account, now_s)


@inlined_step
def _run_phases(programs: Programs, ledger: Ledger, process_id: int, instruction: Record) -> float:
    """Phases whose transfers are not simulated need no events, so the process runs `ahead_s` in front of the clock."""
    process, now_s = programs.processes[process_id], ledger.totals[0].now_s
    process.ahead_s = 0.0
    if process.phase == NONE:
        process.phase, process.progress = instruction.first_phase, STARTING
        process.is_crowded, process.run_began_s = _is_crowded(programs, process), now_s
    while process.phase < instruction.end_phase:
        outcome = _run_phase(programs, ledger, process_id, instruction.count)
        if outcome != _GO_ON:
            return outcome
        process.phase, process.progress = process.phase + 1, STARTING
    if process.ahead_s:
        return float(now_s + process.ahead_s)
    process.skipped_s += (instruction.count - 1) * (now_s - process.run_began_s)
    process.phase = NONE
    return _GO_ON


@inlined_step
def _is_crowded(programs: Programs, process: Record) -> bool:
    first, unfinished = process.first_queue + CROWDING_QUEUE, 0
    for queue_id in range(first, first + process.crowding_queues):
        unfinished += programs.queues[queue_id].issued - programs.queues[queue_id].ended
    return unfinished > 0


@inlined_step
def _run_phase(programs: Programs, ledger: Ledger, process_id: int, stands_for: int) -> float:
    process, now_s = programs.processes[process_id], ledger.totals[0].now_s
    phase, queue = programs.phases[process.phase], programs.queues[process.first_queue + PHASE_QUEUE]
    slot = programs.slots[process.first_slot + max(phase.slot, 0)]
    reused_s = slot.crowded_s if process.is_crowded else slot.quiet_s
    is_simulated = phase.slot != NONE and reused_s == SIMULATED
    if process.progress == STARTING:
        if is_simulated and process.ahead_s:
            return float(now_s + process.ahead_s)
        if is_simulated:
            queue.issued, queue.started = queue.issued + 1, queue.started + 1
            slot.reused_runs += stands_for - 1
            _claim(ledger, slot.seat, process.first_queue + PHASE_QUEUE)
        process.left_s, process.computed_s, process.progress = phase.compute_s * process.slowdown, 0.0, COMPUTING
    if process.progress == COMPUTING and not _compute(programs, process, now_s):
        return float(np.nextafter(now_s + process.ahead_s, np.inf))  # just after SimPy has set the new speed
    if is_simulated and process.ahead_s:
        return float(now_s + process.ahead_s)
    if is_simulated:
        return _await(programs, process_id, queue, queue.ended == queue.issued, phase.account, now_s)
    if phase.slot != NONE:
        exposed_s = max(reused_s - process.computed_s, 0.0)
        programs.accounts[process.first_account + phase.account].spent_s += exposed_s
        process.ahead_s += exposed_s
        slot.reused_runs += stands_for
    return _GO_ON


@inlined_step
def _compute(programs: Programs, process: Record, now_s: float) -> bool:
    """Work on the phase until it is done or the speed may change, and return whether it is done."""
    took_s, steady_s = process.left_s / process.speed, max(process.speed_until_s - now_s - process.ahead_s, 0.0)
    if took_s <= steady_s:
        process.progress = COMPUTED
    else:
        took_s = steady_s
        process.left_s -= steady_s * process.speed
    process.computed_s += took_s
    process.ahead_s += took_s
    programs.accounts[process.first_account + COMPUTE_ACCOUNT].spent_s += took_s
    return bool(process.progress == COMPUTED)


@inlined_step
def _await(programs: Programs, process_id: int, queue: Record, is_over: bool, account: int, now_s: float) -> float:
    process = programs.processes[process_id]
    if process.is_waiting:
        programs.accounts[process.first_account + account].spent_s += now_s - process.waiting_since_s
    process.is_waiting, process.waiting_since_s = not is_over, now_s
    if is_over:
        return _GO_ON
    process.next, queue.first_waiter = queue.first_waiter, process_id
    return NO_WAKING


@inlined_step
def _ready_waiters(programs: Programs, queue: Record) -> None:
    while queue.first_waiter != NONE:
        process_id = queue.first_waiter
        queue.first_waiter = programs.processes[process_id].next
        make_ready(programs, process_id)


@inlined_step
def _start_next_transfer(programs: Programs, ledger: Ledger, queue_id: int) -> None:
    queue = programs.queues[queue_id]
    if queue.started == queue.issued or queue.ended < queue.started:
        return
    process, issue = programs.processes[queue.process], programs.instructions[queue.next_issue]
    if issue.after_queue == NONE or programs.queues[process.first_queue + issue.after_queue].ended >= issue.count:
        queue.started, queue.next_issue = queue.started + 1, issue.next_issue
        _claim(ledger, programs.slots[process.first_slot + issue.slot].seat, queue_id)


@inlined_step
def _claim(ledger: Ledger, seat_id: int, queue_id: int) -> None:
    totals, seat = ledger.totals[0], ledger.seats[seat_id]
    seat.holder, seat.next, totals.first_claimed = queue_id, totals.first_claimed, seat_id
