"""1F1B, plain and interleaved."""

import math
from collections.abc import Iterator
from itertools import islice, pairwise

from fabricsim.llm.schedules.base import Schedule
from fabricsim.llm.work import Pass, PassKind
from fabricsim.registry.schedules import SCHEDULES, ScheduleKind


class OneFOneB(Schedule):
    """After a warm-up of forward passes, each stage alternates forward and backward passes."""

    def passes(self, stage: int) -> Iterator[Pass]:
        """Yield the warm-up, the alternating passes, and the backward passes that are left."""
        forwards, backwards = self._in_order(stage, PassKind.FORWARD), self._in_order(stage, PassKind.BACKWARD)
        yield from islice(forwards, self._warm_up(stage))
        for forward in forwards:
            yield forward
            yield next(backwards)
        yield from backwards

    def held_passes(self, stage: int) -> int:
        """Return the warm-up's passes and one more."""
        return min(self._warm_up(stage) + 1, self.micro_batches * self.virtual_stages)

    @property
    def held_losses(self) -> int:
        """Only one loss is held, since each micro-batch turns back before the next arrives."""
        return 1

    def idle_s(self, forward_s: float, backward_s: float, weight_s: float) -> float:
        """Return the time in which the other stages fill and drain the pipeline."""
        # With fewer micro-batches than stages, a stage also waits for them to come round for its next chunk.
        waits = self.stages - 1 + (self.virtual_stages - 1) * max(0, self.stages - self.micro_batches)
        return waits * (forward_s + backward_s) / self.virtual_stages

    def paired(self) -> Schedule:
        """Return the paired form. As in Megatron, a pipeline has one only if it is interleaved."""
        can_pair = self.stages == 1 or self.virtual_stages > 1
        return Paired(self.stages, self.virtual_stages, self.micro_batches) if can_pair else self

    def _warm_up(self, stage: int) -> int:
        return self.stages - stage - 1

    def _in_order(self, stage: int, kind: PassKind) -> Iterator[Pass]:
        return (Pass(kind, stage, micro_batch) for micro_batch in range(self.micro_batches))


class Interleaved(OneFOneB):
    """Each stage holds several chunks, and takes a round of micro-batches through each in turn."""

    @property
    def held_losses(self) -> int:
        """The most losses held at once.

        The warm-up suits the longest round, so in a shorter one the forward passes run ahead.
        """
        shortest_round, longer_rounds = divmod(self.micro_batches, self._rounds)
        return min(shortest_round, self.virtual_stages) if longer_rounds else 1

    def _warm_up(self, stage: int) -> int:
        round_length = longest_round(self.stages, self.micro_batches)
        return 2 * (self.stages - stage - 1) + (self.virtual_stages - 1) * round_length

    def _in_order(self, stage: int, kind: PassKind) -> Iterator[Pass]:
        chunks = sorted(self.chunks_of(stage), reverse=kind is not PassKind.FORWARD)
        for first, end in pairwise(index * self.micro_batches // self._rounds for index in range(self._rounds + 1)):
            yield from (Pass(kind, chunk, micro_batch) for chunk in chunks for micro_batch in range(first, end))

    @property
    def _rounds(self) -> int:
        return _round_count(self.stages, self.micro_batches)


class Paired(Interleaved):
    """After the warm-up, each forward pass runs beside a backward pass, and each hides the other's exchanges."""

    pairs_passes = True

    def passes(self, stage: int) -> Iterator[Pass]:
        """Yield the warm-up, the pairs, and the backward passes that are left."""
        forwards, backwards = self._in_order(stage, PassKind.FORWARD), self._in_order(stage, PassKind.BACKWARD)
        yield from islice(forwards, self._warm_up(stage))
        for forward in forwards:
            yield forward._replace(overlaps_next=True)
            yield next(backwards)
        yield from backwards

    @property
    def held_losses(self) -> int:
        """The most losses held at once: one more than without pairs, since each waits for the next micro-batch."""
        return min(super().held_losses + 1, self.micro_batches)

    @property
    def paired_share(self) -> float:
        """The share of the last stage's passes that follow its warm-up."""
        return max(0.0, 1 - self._warm_up(self.stages - 1) / (self.micro_batches * self.virtual_stages))

    def _warm_up(self, stage: int) -> int:
        """Warm up for one more pass, so that no forward pass is paired with its own backward pass."""
        return super()._warm_up(stage) + 1


def longest_round(stages: int, micro_batches: int) -> int:
    """Return the most micro-batches that an interleaved stage takes through one chunk before the next."""
    return math.ceil(micro_batches / _round_count(stages, micro_batches))


def _round_count(stages: int, micro_batches: int) -> int:
    """Return the number of rounds. One shorter than the pipeline would stall it, so a remainder lengthens others."""
    return max(1, micro_batches // stages)


SCHEDULES.add(
    ScheduleKind(name="1f1b", form=OneFOneB, interleaved_form=Interleaved, in_megatron=True, has_steady_state=True)
)
