"""The training loop, written out as the program of one pipeline stage."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from fabricsim.jobs.training.tasks import BucketId, Message, Piece, Task
from fabricsim.llm.nonuniform import RESHARD
from fabricsim.llm.training import TrainingStep
from fabricsim.llm.work import Exchange, Phase
from fabricsim.ranks.oplog import Activity
from fabricsim.ranks.program import DATA_PARALLEL_QUEUE, AwaitEnd, AwaitIssue, Begin, End, Program, Run, Ticket
from fabricsim.ranks.scripts import Script

# Each direction of resharding has a queue of its own, so that one bucket reshards while another is reduced.
OUTWARD_QUEUE, BACK_QUEUE = "reshard outward", "reshard back"
# The queue for the gradients of a tied embedding, and the peer at the other end of the pipeline that has its copy.
TIED = "tied"


class StageAway(NamedTuple):
    """Names the stage so many further on: as a peer, as the sends to it, and as their queue."""

    stages: int


def message_tickets(tasks_by_stage: Sequence[Sequence[Task]]) -> dict[Message, Ticket]:
    """Return the place of each message in its sender's queue, as its receiver names that."""
    tickets = {}
    for stage, tasks in enumerate(tasks_by_stage):
        sent: Counter[int] = Counter()
        for task in tasks:
            for target, message in task.outputs:
                sent[target] += 1
                tickets[message] = Ticket(StageAway(target - stage), sent[target], peer=StageAway(stage - target))
    return tickets


class StageProgram:
    """Writes one step of one stage. Its processes take part only in the data-parallel `exchanges` given."""

    def __init__(
        self, step: TrainingStep, stage: int, exchanges: Collection[Exchange], tickets: Mapping[Message, Ticket]
    ) -> None:
        self._step = step
        self._stage = stage
        self._plan = step.data_parallel
        self._exchanges = exchanges
        self._tickets = tickets
        self._program = Program()
        self._gathers: dict[BucketId, Ticket | None] = {}

    def write(self, tasks: Sequence[Task], buckets: Sequence[BucketId]) -> Program:
        """Return the program of these tasks and the update after them. `buckets` are the stage's, in forward order."""
        program, plan = self._program, self._plan
        if plan.overlap_gather and not plan.gather_every_pass:
            self._gather(buckets)
        for activity, inputs, pieces, outputs in tasks:
            for message in inputs:
                # Waiting for the peer to send is bubble, and waiting for the bytes is pipeline traffic.
                ticket = self._tickets[message]
                program.add(AwaitIssue(ticket, message), AwaitEnd(ticket, "pp", "a pipeline message to be delivered"))
            program.add(Begin(activity))
            for piece in pieces:
                self._run(piece)
            program.add(End())
            self._send([StageAway(target - self._stage) for target, _ in outputs])
        self._update(buckets)
        return program

    def _run(self, piece: Piece) -> None:
        if piece.needs_gathers:
            self._gather(piece.starts_gathers)
        for bucket in piece.needs_gathers:
            if ticket := self._gathers[bucket]:
                self._program.add(AwaitEnd(ticket, "dp", "its parameters to be gathered"))
        self._program.add(Run(piece.script))
        self._reduce(piece.then_reduces)

    def _send(self, targets: list[StageAway]) -> None:
        """Issue eager sends, which go without waiting for the receiver."""
        for target in targets:
            self._program.issue(target, queue=target)
        if not self._step.overlap_pipeline:
            for target in targets:
                self._program.drain(target, "pp", "its pipeline send to be delivered")

    def _update(self, buckets: Sequence[BucketId]) -> None:
        program, plan = self._program, self._plan
        if not (plan.overlap_reduce or plan.reduce_every_pass):
            self._reduce(buckets)
        self._drain("its gradients to be reduced")
        if plan.tied in self._exchanges:
            ticket, what = program.issue(plan.tied, TIED), "the gradients of its tied embedding to be reduced"
            program.add(AwaitIssue(ticket._replace(peer=TIED), what), AwaitEnd(ticket, "dp", what))
        if optimizer_s := self._step.optimizer_s[self._stage]:
            program.add(Begin(Activity("optimizer")), Run(Script([Phase(optimizer_s)])), End())
        if not (plan.overlap_gather or plan.gather_every_pass):
            self._gather(buckets)
            self._drain("its parameters to be gathered")

    def _gather(self, buckets: Iterable[BucketId]) -> None:
        for chunk, position in buckets:
            self._gathers[chunk, position] = self._issue(self._plan.buckets[chunk][position].gather)

    def _reduce(self, buckets: Iterable[BucketId]) -> None:
        for chunk, position in buckets:
            self._issue(self._plan.buckets[chunk][position].reduce)

    def _issue(self, exchanges: tuple[Exchange, ...]) -> Ticket | None:
        """Issue exchanges that follow one another, and return the ticket of the last."""
        ticket = None
        for exchange in exchanges:
            if exchange in self._exchanges:
                queue = DATA_PARALLEL_QUEUE
                if exchange.op == RESHARD:
                    queue = BACK_QUEUE if exchange.reverse else OUTWARD_QUEUE
                ticket = self._program.issue(
                    exchange, queue, after=ticket if ticket and ticket.queue != queue else None
                )
        return ticket

    def _drain(self, what: str) -> None:
        for queue in (OUTWARD_QUEUE, DATA_PARALLEL_QUEUE, BACK_QUEUE):
            self._program.drain(queue, "dp", what)
