"""The chunk kernel's pending events, in a calendar whose cost does not grow with their number.

Time is cut into *buckets* of about a dozen events. Those of the coming buckets wait unsorted, where `lookahead.py` can
see what comes next. Those of the present bucket are sorted into the *batch*. Whatever fits in neither, being too far
off or one too many, goes on a heap. Events always come out in order of time.
"""

import math
from typing import NamedTuple

from fabricsim.jit import inlined_step, step
from fabricsim.network.runtime import heap
from fabricsim.network.runtime.prefetch import prefetch
from fabricsim.network.runtime.tables import Record, Records, new_records, record_type

_USUAL_EVENTS, _MOST_EVENTS = 12, 31  # of a bucket; an odd number keeps buckets from evicting each other from a cache
_BATCH_EVENTS = 128
_FEWEST_BUCKETS, _LINKS_PER_BUCKET = 256, 6
# The buckets' length is reviewed after so many events for each bucket. A longer gap between events is a break.
_REVIEW_AFTER_EVENTS, _LONGEST_GAP_S = 16, 2e-6

_HEAD = record_type(
    buckets_per_s="f8",
    present_bucket="i8",  # counted from time 0
    batch_first="i8",
    batch_end="i8",
    in_buckets="i8",
    heap_count="i8",
    last_s="f8",
    # Since the last review.
    taken="i8",
    busy_s="f8",
)
_BUCKET = record_type(events="i2")
# The last two fields are for `lookahead.py`, and may be out of date.
_ENTRY = record_type(key="f8", amount="f8", kind="i4", subject="i4", chunk="i4", sender="i4")


class Calendar(NamedTuple):
    """The tables that hold pending events."""

    head: Records  # one row
    buckets: Records  # a ring, whose length is a power of two
    entries: Records  # by bucket and place
    batch: Records
    heap: Records  # with room for every pending event


def new_calendar(link_count: int, heap_rows: Records) -> Calendar:
    """Return an empty calendar of the size that suits a fabric."""
    bucket_count = 2 ** math.ceil(math.log2(max(link_count / _LINKS_PER_BUCKET, _FEWEST_BUCKETS)))
    return Calendar(
        head=new_records(_HEAD, 1, buckets_per_s=1 / _LONGEST_GAP_S),
        buckets=new_records(_BUCKET, bucket_count),
        entries=new_records(_ENTRY, bucket_count * _MOST_EVENTS),
        batch=new_records(_ENTRY, _BATCH_EVENTS),
        heap=heap_rows,
    )


@inlined_step
def add(calendar: Calendar, time_s: float, kind: int, subject: int, amount: float) -> None:
    """Add an event."""
    head = calendar.head[0]
    buckets_ahead = time_s * head.buckets_per_s - head.present_bucket
    if 1 <= buckets_ahead < len(calendar.buckets):
        number = _number(calendar, int(buckets_ahead))
        bucket = calendar.buckets[number]
        if bucket.events < _MOST_EVENTS:
            entry = calendar.entries[number * _MOST_EVENTS + bucket.events]
            _fill(entry, time_s, kind, subject, amount)
            prefetch(entry, 1)
            bucket.events += 1
            head.in_buckets += 1
            return
    _add_elsewhere(calendar, time_s, kind, subject, amount, buckets_ahead < 1)


@inlined_step
def _fill(event: Record, time_s: float, kind: int, subject: int, amount: float) -> None:
    event.key, event.amount, event.kind, event.subject = time_s, amount, kind, subject


@inlined_step
def _number(calendar: Calendar, buckets_ahead: int) -> int:
    return int((calendar.head[0].present_bucket + buckets_ahead) & (len(calendar.buckets) - 1))


@inlined_step
def entries_ahead(calendar: Calendar, buckets_ahead: int) -> tuple[int, int]:
    """Return the range of the entries that a coming bucket holds."""
    number = _number(calendar, buckets_ahead)
    return number * _MOST_EVENTS, number * _MOST_EVENTS + calendar.buckets[number].events


@step
def _add_elsewhere(calendar: Calendar, time_s: float, kind: int, subject: int, amount: float, is_near: bool) -> None:
    head = calendar.head[0]
    if is_near and head.batch_end < len(calendar.batch):
        _add_to_batch(calendar, time_s, kind, subject, amount)
    else:
        head.heap_count = heap.push(calendar.heap, head.heap_count, time_s, kind, subject, amount)


@inlined_step
def _add_to_batch(calendar: Calendar, time_s: float, kind: int, subject: int, amount: float) -> None:
    """Insert an event behind all that are no later."""
    head, batch = calendar.head[0], calendar.batch
    first, place = head.batch_first, head.batch_end
    head.batch_end += 1
    while place > first and batch[place - 1].key > time_s:
        batch[place] = batch[place - 1]
        place -= 1
    _fill(batch[place], time_s, kind, subject, amount)


@inlined_step
def needs_batch(calendar: Calendar) -> bool:
    """Return whether `take_batch` must be called before the next event is asked for."""
    return bool(calendar.head[0].batch_first == calendar.head[0].batch_end)


@step
def take_batch(calendar: Calendar) -> bool:
    """Sort the next bucket that has events, unless the heap has an earlier one. Return whether there was such."""
    head = calendar.head[0]
    head.batch_first = head.batch_end = 0
    if head.taken > _REVIEW_AFTER_EVENTS * len(calendar.buckets):
        _review_length(calendar)
    if head.in_buckets == 0:
        head.present_bucket = max(head.present_bucket, int(head.last_s * head.buckets_per_s))
        return False
    heap_bucket = _first_on_heap_s(calendar) * head.buckets_per_s
    while head.batch_end == 0 and head.present_bucket + 1 <= heap_bucket:
        head.present_bucket += 1
        first, end = entries_ahead(calendar, 0)
        for index in range(first, end):
            entry = calendar.entries[index]
            _add_to_batch(calendar, entry.key, entry.kind, entry.subject, entry.amount)
    head.in_buckets -= head.batch_end
    calendar.buckets[_number(calendar, 0)].events = 0
    return bool(head.batch_end)


@step
def _review_length(calendar: Calendar) -> None:
    """Fit the buckets' length to how often events have come, if it is off by a factor. Their events go on the heap."""
    head = calendar.head[0]
    wanted_per_s = head.taken / _USUAL_EVENTS / max(head.busy_s, _LONGEST_GAP_S / len(calendar.buckets))
    head.taken, head.busy_s = 0, 0.0
    if 2 / 3 < wanted_per_s / head.buckets_per_s < 3 / 2:
        return
    for buckets_ahead in range(len(calendar.buckets)):
        first, end = entries_ahead(calendar, buckets_ahead)
        for index in range(first, end):
            entry = calendar.entries[index]
            _add_elsewhere(calendar, entry.key, entry.kind, entry.subject, entry.amount, False)
        calendar.buckets[_number(calendar, buckets_ahead)].events = 0
    head.in_buckets, head.buckets_per_s, head.present_bucket = 0, wanted_per_s, int(head.last_s * wanted_per_s)


@inlined_step
def _first_on_heap_s(calendar: Calendar) -> float:
    return float(calendar.heap[0].key) if calendar.head[0].heap_count else math.inf


@inlined_step
def _first_in_batch_s(calendar: Calendar) -> float:
    head = calendar.head[0]
    return float(calendar.batch[head.batch_first].key) if head.batch_first < head.batch_end else math.inf


@inlined_step
def next_time_s(calendar: Calendar) -> float:
    """Return the time of the next event, or infinity."""
    return min(_first_in_batch_s(calendar), _first_on_heap_s(calendar))


@inlined_step
def take_next(calendar: Calendar) -> tuple[int, int, float]:
    """Remove the next event, and return its kind, subject and amount."""
    head = calendar.head[0]
    if _first_on_heap_s(calendar) <= _first_in_batch_s(calendar):
        time_s, kind, subject, amount = heap.pop(calendar.heap, head.heap_count)
        head.heap_count -= 1
    else:
        event = calendar.batch[head.batch_first]
        time_s, kind, subject, amount = event.key, event.kind, event.subject, event.amount
        head.batch_first += 1
    head.taken += 1
    head.busy_s += min(time_s - head.last_s, _LONGEST_GAP_S)
    head.last_s = time_s
    return kind, subject, amount
