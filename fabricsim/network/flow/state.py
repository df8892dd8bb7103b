"""The flow kernel's tables.

A *variable* is a rate group. At rate x it puts `weight × x` on the resource of each of its *edges*. Each resource lists
its *users*. A *pack* is a variable that stands for many, its members, for as long as none of them is held back.
"""

from typing import NamedTuple

from fabricsim.network.programs.state import Programs
from fabricsim.network.runtime.ledger import Ledger
from fabricsim.network.runtime.tables import Records, in_whole_lines, record_type
from fabricsim.network.runtime.trunks import COUNT_BYTES

# The fields that a walk of a resource's list reads come first, to share a cache line.
_VARIABLE_FIELDS = record_type(
    rate="f8",
    chosen_in="i8",  # the last solve that took it in
    first_edge="i4",
    end_edge="i4",
    bottleneck="i4",  # the resource that holds it below its limit, or NONE
    is_draining="?",
    is_rising="?",  # in the solve under way
    is_pack="?",
    is_changed="?",  # listed in `changed`
    left_bytes="f8",  # as of updated_s
    updated_s="f8",
    started_s="f8",
    solve_s="f8",  # when it must next be solved for; infinite while nothing has disturbed it
    idle_s="f8",  # between its last run and this one
    limit="f8",  # alone on the fabric as it is now
    disturbed_sum_s="f8",  # the sum of the times of the disturbances that it has yet to learn of
    disturbances="i4",
    patience="f4",  # how many durations of a disturber it may wait
    last_bottleneck="i4",
    first_contended="i4",  # its rows of `contended`, in the solve under way
    end_contended="i4",
    is_new="?",  # it has started, and waits for its first solve
    is_overlapped="?",  # its ranks issued it and went on, so a delay to it is seldom a delay to them
    solve_event_s="f8",  # of its one live SOLVE event
    drain_event_s="f8",  # of its one live DRAINS event, which may be early but is never late
    max_rate="f8",  # alone on a healthy fabric
    amount_bytes="f8",
    booked_bytes="f8",  # what it had left when it came onto its present edges
    tail_s="f8",
    slowest_link="i4",
    task="i4",  # in the ledger
    first_stream="i4",  # among those of its task
    stream_count="i4",
    first_member="i4",
    end_member="i4",
)
VARIABLE = in_whole_lines(_VARIABLE_FIELDS)
EDGE = record_type(weight="f8", resource="i4", is_listed="?")  # among its resource's users
USER = record_type(weight="f8", variable="i4", edge="i4")
# It shares its row with the link's counts of flows, which a start or an end reads too.
RESOURCE = record_type(
    trunk_counts=f"({COUNT_BYTES},)u1",
    capacity="f8",
    load="f8",
    demand="f8",  # its load with every variable at its own limit
    booked_s="f8",  # by when it could have carried all that has ended on it since it was last idle
    first_user="i4",
    user_count="i4",
    held_back="i4",  # how many variables it is the bottleneck of
    filling="i4",  # in the last solve that it had a part in
)
# The rest of a resource, kept apart so that more of them fit in the processor's cache.
RESOURCE_NOTE = record_type(
    freed_sum_s="f8",  # the sum of the times at which it gained room since the last solve
    shortest_s="f8",  # the least duration of the variables that left that room
    lost_s="f8",  # by the variables that it held back
    freeings="i4",
    to_link="i4",  # added to its number, gives the link that it goes by; 0 but for bundles
)
# A contended resource's part in the solve under way.
FILLING = record_type(
    spare="f8",  # for the variables that are rising
    weight="f8",  # of those
    highest_limit="f8",  # of those
    expected="f8",  # the level of its one live entry in `levels`, which may be low but is never high
    resource="i4",
    rising_count="i4",
    is_touched="?",  # listed in `touched`
    has_let_go="?",  # those it held back have been disturbed
)
CONTENDED_EDGE = record_type(weight="f8", resource="i4", filling="i4")
RIVAL = record_type(rate="f8", weight="f8", variable="i4")
SOLVER = record_type(
    now_s="f8",
    due_s="f8",  # of the next solve
    tolerance="f8",  # changes of rate below this share do not spread
    # How late news may come. All are 0 while every change is solved for at once.
    batch_share="f8",  # of a finished variable's duration, before its bandwidth is handed on
    duration_share="f8",  # of a disturbed variable's whole duration, before it is solved for
    cycle_share="f8",  # of that and the idle time before it, likewise
    remaining_share="f8",  # of its remaining time, likewise
    samples_rates="?",  # of the variables that overlap their ranks' work
    has_faults="?",  # capacities may differ from the healthy ones
    credit="f8",  # what solves may yet cost; below 0 the kernel returns, to have its settings relaxed
    earned_per_variable="f8",  # that starts and is overlapped
    earned_per_edge="f8",
    cost_per_variable="f8",  # that is solved for and is overlapped
    cost_per_edge="f8",
    # While the solves have visited fewer edges lately than this many for each that started, short variables never wait.
    slack_per_edge="f8",
    slack="f8",
    solves="i8",
    chosen_count="i8",
    contended_count="i8",
    changed_count="i8",
    filling_count="i8",
    touched_count="i8",
    freed_count="i8",
    level_count="i8",
)
SOON_ROWS = 16  # a power of two
AGENDA = record_type(
    first_soon="i8",  # counted without end
    soon_count="i8",
    newest_s="f8",  # of the event that waits outside the heap
    newest_kind="i8",
    newest_subject="i8",
    newest_amount="i8",
    looks_ahead="?",  # worth its cost once the tables outgrow the cache
)


class Rates(NamedTuple):
    """All that the max-min solver sees."""

    solver: Records  # one row
    variables: Records
    edges: Records
    resources: Records
    users: Records
    resource_notes: Records
    fillings: Records
    chosen: Records  # the variables being solved for
    changed: Records  # the variables whose events the last solve has outdated
    contended: Records  # those of their edges that have a part in the solve
    touched: Records  # fillings whose level may have fallen
    freed: Records  # resources that have gained room since the last solve
    rivals: Records  # scratch: the variables on one resource that may have to slow down
    levels: Records  # a heap of the rates at which something will bind


class FlowState(NamedTuple):
    """All the tables of the flow kernel."""

    ledger: Ledger
    events: Records  # a heap of the later ones
    soon: Records  # a ring of the earliest events
    agenda: Records  # one row
    rates: Rates
    programs: Programs
    task_variables: Records  # by task of the ledger: the variable that starts it
