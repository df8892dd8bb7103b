"""The chunk kernel's calendar, held to a sort."""

import math

import numpy as np
import pytest

from fabricsim.jit import kernel
from fabricsim.network.chunk import calendar
from fabricsim.network.runtime.heap import EVENT
from fabricsim.network.runtime.tables import new_records

PENDING, EVENTS = 300, 60_000


@kernel
def hold(events, delays_s, due_s, taken):
    """Take an event and add the next, that much later, until none is left."""
    added, now_s = 0, 0.0
    for place in range(len(delays_s)):
        while added < min(place + PENDING, len(delays_s)):
            due_s[added] = now_s + delays_s[added]
            calendar.add(events, due_s[added], 0, added, 0.0)
            added += 1
        if calendar.needs_batch(events):
            calendar.take_batch(events)
        now_s = calendar.next_time_s(events)
        taken[place] = calendar.take_next(events)[1]
    return calendar.next_time_s(events)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.exponential(5e-6, EVENTS),
        lambda random: 10 ** random.uniform(-12, -1, EVENTS),
        lambda random: random.choice([0.0, 1e-6], EVENTS),
        lambda random: random.exponential(np.repeat([1e-8, 1e-4, 1e-7], EVENTS // 3)),
    ],
    ids=["steady", "of every length", "in lock step", "changing pace"],
)
def test_every_event_comes_out_once_and_in_order(draw):
    events = calendar.new_calendar(1, new_records(EVENT, PENDING + 1))
    due_s, taken = np.zeros(EVENTS), np.zeros(EVENTS, np.int64)
    assert hold(events, draw(np.random.default_rng(0)), due_s, taken) == math.inf
    assert sorted(taken) == list(range(EVENTS))
    assert due_s[taken].tolist() == sorted(due_s)
