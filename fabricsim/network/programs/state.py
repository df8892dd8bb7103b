"""The tables of the programs that a kernel runs.

A *process* follows a program, which many processes may share. So an instruction names a transfer by a *slot*, and
another process by a *peer*, and each process has its own row for every slot, peer and queue. A *queue* runs the
transfers issued to it one after another. A *launch* is a set of processes that start together and that SimPy awaits.
"""

from typing import NamedTuple

from fabricsim.network.runtime.tables import Records, record_type

RUN, ISSUE, AWAIT_ISSUE, AWAIT_END, MARK, SKIP = range(6)
# How far a process has come with a phase.
STARTING, COMPUTING, COMPUTED = range(3)
# Each process's first queue carries the transfers of its phases. Its crowding queues come next: while any of them is
# busy, slots count as crowded.
PHASE_QUEUE, CROWDING_QUEUE = range(2)
COMPUTE_ACCOUNT = 0
# In place of a reused time: the transfer is simulated.
SIMULATED = -1.0

INSTRUCTION = record_type(
    action="i4",
    queue="i4",  # that is issued to, or awaited
    peer="i4",  # whose queue is awaited, or NONE for the process's own
    count="i4",  # of a wait: so many transfers of the queue. Of a run: how many runs it stands for.
    account="i4",  # that a wait is charged to
    slot="i4",
    next_issue="i4",  # the instruction that next issues to the same queue
    after_queue="i4",  # an issued transfer starts once this queue, unless NONE, has ended `count` transfers
    first_phase="i4",
    end_phase="i4",
)
# Compute and a transfer that start together. The slot is NONE where there is only compute.
PHASE = record_type(compute_s="f8", slot="i4", account="i4")
SLOT = record_type(quiet_s="f8", crowded_s="f8", reused_runs="i8", seat="i4")
QUEUE = record_type(issued="i4", started="i4", ended="i4", next_issue="i4", first_waiter="i4", process="i4")
ACCOUNT = record_type(spent_s="f8")
PROCESS = record_type(
    slowdown="f8",  # for the whole launch
    speed="f8",
    speed_until_s="f8",
    ahead_s="f8",  # how far it has run in front of the clock
    left_s="f8",  # of the phase's compute, at full speed
    computed_s="f8",  # spent on the phase's compute
    waiting_since_s="f8",
    run_began_s="f8",
    skipped_s="f8",  # what the runs that it stood for would have taken
    marked_s="f8",
    finished_s="f8",
    instruction="i4",
    end_instruction="i4",
    phase="i4",  # or NONE between runs
    progress="i4",
    first_slot="i4",
    first_queue="i4",
    queue_count="i4",
    crowding_queues="i4",
    first_peer="i4",
    first_account="i4",
    launch="i4",
    next="i4",  # among those that are ready, or that wait for one queue
    is_waiting="?",
    is_crowded="?",
)
LAUNCH = record_type(running="i4", seat="i4")
RELEASE = record_type(time_s="f8", seat="i4", link="i4")
CONTROL = record_type(first_ready="i4", records_releases="?", release_count="i8")


class Programs(NamedTuple):
    """All that the kernel knows of programs."""

    control: Records  # one row
    instructions: Records
    phases: Records
    processes: Records
    slots: Records
    queues: Records
    peers: Records
    accounts: Records
    launches: Records
    releases: Records  # of the programs' seats, in order of time, if they are recorded
