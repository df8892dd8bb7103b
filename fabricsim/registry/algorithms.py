"""Collective algorithms: their traits, and the table of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from fabricsim.registry.table import Entry, Table

# The operations for which NCCL's tuner chooses an algorithm.
TUNED_OPERATIONS = ("all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce")
PROTOCOL_NAMES = ("LL", "LL128", "Simple")


@dataclass(frozen=True, kw_only=True, eq=False)
class Algorithm(Entry):
    """A way to run collective operations, given either as `rounds` or as a `build` function.

    Slices, streams, the tuner's estimate and the closed form all follow from `rounds`. An algorithm with `build`
    also gives `slicing` and `estimate_s`, and has a closed form in `CLOSED_FORMS`.
    """

    operations: tuple[str, ...]
    protocols: tuple[str, ...] = PROTOCOL_NAMES
    # NCCL's names for it. Without any, the tuner considers it only where NCCL_ALGO has its `name`.
    nccl_names: tuple[str, ...] = ()
    tie_order: int = 100  # among equal estimates, the tuner takes the lowest
    is_fallback: bool = False  # runs an operation to which NCCL_ALGO leaves nothing
    lays_rings: bool = False  # one for each HCA, which the odds of ECMP collisions assume
    describes: tuple[str, ...] = ()  # plain sends that have its shape, and so accept its name

    # (ranks, size_bytes) -> rounds, each of (source, destination, bytes)
    rounds: Callable[[int, int], Iterable[Any]] | None = None
    # (Wiring, Choice, Slicing) -> Built
    build: Callable[..., Any] | None = None
    # (Choice, Protocol) -> Slicing
    slicing: Callable[..., Any] | None = None
    # (Call, protocol's name) -> the time by which the tuner ranks it
    estimate_s: Callable[..., float] | None = None
    # (Call, protocol's name) -> its channels; by default as many as the bytes fill
    channels: Callable[..., int] | None = None
    # (Group, op, whether the job named it) -> why it cannot run there, or None
    obstacle: Callable[..., str | None] = lambda _group, _op, _by_name: None
    # Group -> further names in NCCL_ALGO that allow it there
    also_allowed_by: Callable[..., tuple[str, ...]] = lambda _group: ()


@dataclass(frozen=True, kw_only=True, eq=False)
class ClosedForm(Entry):
    """The time and flows of the algorithm of the same name, written apart from its streams so as to check them."""

    # (Choice, Slicing, GroupRates) -> the time after the launch
    time_s: Callable[..., float]
    # (Members, Choice) -> Pattern. Without one, nothing is predicted of contention where it crosses the network.
    pattern: Callable[..., Any] | None = None


ALGORITHMS: Table[Algorithm] = Table("algorithm", "fabricsim.collectives.algorithms")
CLOSED_FORMS: Table[ClosedForm] = Table("closed form", "fabricsim.analytic.algorithms", takes_plugins=False)


def algorithms_in_tie_order() -> list[Algorithm]:
    """Return every algorithm, in the order in which the tuner tries them."""
    return sorted(ALGORITHMS, key=lambda algorithm: algorithm.tie_order)
