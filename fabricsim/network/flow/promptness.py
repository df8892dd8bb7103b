"""How promptly the solver passes on changes of rate. A run takes the next setting once its own has become costly.

`disturbances.py` says what the shares mean. Cost is counted, not timed, so a scenario has one result on every machine.
"""

import math

from fabricsim.network.flow.state import SOLVER
from fabricsim.network.runtime.tables import Records, new_records

_EXACT = {"tolerance": 1e-7, "credit": math.inf}
# Every change is solved for at once, until the solves have visited so many more edges than flows have earned.
_PROMPT = {"tolerance": 1e-3, "credit": 5e6, "earned_per_edge": 0.25, "cost_per_edge": 1}
# Changes wait, until overlapped flows turn out to be solved for more than five times each.
_BATCHED = {
    "tolerance": 3e-3,
    "batch_share": 0.01,
    "duration_share": 0.2,
    "cycle_share": 0.01,
    "remaining_share": 0.5,
    "slack_per_edge": 3,
    "credit": 1e5,
    "earned_per_edge": 0,
    "cost_per_edge": 0,
    "earned_per_variable": 5,
    "cost_per_variable": 1,
}
_SAMPLED = {"tolerance": 1e-2, "samples_rates": True, "credit": math.inf}
# Neighbours magnify a small shift in when they meet, so each of the first jobs brings the prompt setting's credit.
_MOST_JOBS_WITH_CREDIT = 4


def new_solver(exact: bool) -> Records:
    """Return the solver's one row, at its first setting."""
    return new_records(SOLVER, 1, due_s=math.inf, solves=1, **(_EXACT if exact else _PROMPT))


def credit_new_job(solver: Records, earlier_jobs: int) -> None:
    """Let a solver that is still prompt stay so for longer, now that one more job has traffic."""
    if 0 < earlier_jobs < _MOST_JOBS_WITH_CREDIT and not solver.duration_share[0]:
        solver.credit[0] += _PROMPT["credit"]


def relax_if_costly(solver: Records) -> None:
    """Take the next setting if the solver has spent its credit."""
    if solver.credit[0] < 0:
        for name, value in (_SAMPLED if solver.duration_share[0] else _BATCHED).items():
            solver[name] = value


def shortcuts_taken(solver: Records) -> list[str]:
    """Describe what the solver has left out."""
    if not solver.duration_share[0]:
        return []
    batches = "in long batches, being disturbed all the time" if solver.samples_rates[0] else "in batches"
    return [f"flows learnt of changes in their fair rates {batches}, and were charged for the delay"]
