"""A pipeline schedule turned into each stage's list of tasks: what to wait for, what to run, and what to send."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from fabricsim.llm.schedules.base import Schedule
from fabricsim.llm.training import TrainingStep
from fabricsim.llm.work import Pass, PassKind
from fabricsim.ranks.oplog import Activity
from fabricsim.ranks.scripts import Script, overlapped, script_of

_MAKES_WEIGHT_GRADIENT = (PassKind.BACKWARD, PassKind.WEIGHT_GRADIENT)

BucketId = tuple[int, int]  # the chunk, and the position in it


class Message(NamedTuple):
    """The input of a pass, from another stage."""

    is_gradient: bool
    chunk: int
    micro_batch: int

    def __str__(self) -> str:
        what = "gradient" if self.is_gradient else "activations"
        return f"the {what} of micro-batch {self.micro_batch} for model chunk {self.chunk}"


class Piece(NamedTuple):
    """Part of a task, with the data-parallel operations around it."""

    script: Script
    starts_gathers: tuple[BucketId, ...] = ()
    needs_gathers: tuple[BucketId, ...] = ()
    then_reduces: tuple[BucketId, ...] = ()


class Task(NamedTuple):
    """A pass, or an overlapped pair of passes."""

    activity: Activity
    inputs: tuple[Message, ...]
    pieces: tuple[Piece, ...]
    outputs: tuple[tuple[int, Message], ...]  # each with the stage that it goes to


class TaskMaker:
    """Makes the tasks of one training step, sharing the scripts of alike passes."""

    def __init__(self, step: TrainingStep) -> None:
        self._step = step
        self._script = functools.cache(script_of)
        self._overlapped = functools.cache(overlapped)
        self._pieces = functools.cache(self._make_pieces)

    def tasks(self, schedule: Schedule, stage: int) -> list[Task]:
        """Return what a stage does under a schedule, in order."""
        tasks, singles = [], self._single_tasks(schedule, stage)
        for task, overlaps_next in singles:
            tasks.append(self._pair(task, next(singles)[0]) if overlaps_next else task)
        return tasks

    def _single_tasks(self, schedule: Schedule, stage: int) -> Iterator[tuple[Task, bool]]:
        data_parallel, passes = self._step.data_parallel, list(schedule.passes(stage))
        first_forward = {one.chunk: one for one in reversed(passes) if one.kind is PassKind.FORWARD}
        last_gradient = {one.chunk: one for one in passes if one.kind in _MAKES_WEIGHT_GRADIENT}
        for one in passes:
            if data_parallel.gather_every_pass:
                gathers = one.kind is not PassKind.WEIGHT_GRADIENT
            else:
                gathers = data_parallel.overlap_gather and one is first_forward[one.chunk]
            if data_parallel.reduce_every_pass:
                reduces = one.kind in _MAKES_WEIGHT_GRADIENT
            else:
                reduces = data_parallel.overlap_reduce and one is last_gradient[one.chunk]
            inputs, outputs = self._messages(schedule, stage, one)
            activity = Activity(one.kind.value, "compute", one.chunk, one.micro_batch)
            yield (
                Task(activity, inputs, self._pieces(one.kind, one.chunk, gathers, reduces), outputs),
                one.overlaps_next,
            )

    def _messages(
        self, schedule: Schedule, stage: int, one: Pass
    ) -> tuple[tuple[Message, ...], tuple[tuple[int, Message], ...]]:
        if one.kind is PassKind.WEIGHT_GRADIENT:
            return (), ()
        is_gradient = one.kind is not PassKind.FORWARD
        direction = -1 if is_gradient else 1

        def stage_of(chunk: int) -> int:
            return schedule.stage_of(chunk, one.micro_batch) if 0 <= chunk < len(self._step.chunks) else stage

        source, target = stage_of(one.chunk - direction), stage_of(one.chunk + direction)
        return (
            (Message(is_gradient, one.chunk, one.micro_batch),) if source != stage else (),
            ((target, Message(is_gradient, one.chunk + direction, one.micro_batch)),) if target != stage else (),
        )

    def _make_pieces(self, kind: PassKind, chunk: int, gathers: bool, reduces: bool) -> tuple[Piece, ...]:
        blocks, data_parallel = self._step.chunks[chunk], self._step.data_parallel
        buckets = [((chunk, position), bucket) for position, bucket in enumerate(data_parallel.buckets[chunk])]
        if not any((gathers and bucket.gather) or (reduces and bucket.reduce) for _, bucket in buckets):
            return (Piece(self._script(blocks, kind)),)
        if kind is not PassKind.FORWARD:
            buckets.reverse()
        ids, pieces, started = tuple(bucket_id for bucket_id, _ in buckets), [], 0
        for index, (bucket_id, bucket) in enumerate(buckets):
            ahead = index + data_parallel.prefetch + 1 if gathers and data_parallel.gather_every_pass else 0
            script = self._script(blocks[bucket.first_block : bucket.end_block], kind)
            needed, reduced = ((bucket_id,) if wanted else () for wanted in (gathers, reduces))
            pieces.append(Piece(script, ids[started:ahead], needed, reduced))
            started = ahead
        return tuple(pieces)

    def _pair(self, first: Task, second: Task) -> Task:
        """Interleave two passes' layers in one task, with all their gathers before and their reductions after."""
        pieces = first.pieces + second.pieces
        scripts = [
            self._script(self._step.chunks[task.activity.chunk], PassKind(task.activity.kind))
            for task in (first, second)
        ]
        piece = Piece(
            self._overlapped(*scripts),
            sum((piece.starts_gathers for piece in pieces), ()),
            sum((piece.needs_gathers for piece in pieces), ()),
            sum((piece.then_reduces for piece in pieces), ()),
        )
        activity = first.activity._replace(kind=f"{first.activity.kind}+{second.activity.kind}")
        return Task(activity, first.inputs + second.inputs, (piece,), first.outputs + second.outputs)
