"""A `trace` job: every step of a trace starts once those that it depends on have ended."""

import bisect
from collections import defaultdict, deque
from typing import Any

import numpy as np
import simpy

from fabricsim.collectives.communicator import Communicator
from fabricsim.errors import ScenarioError
from fabricsim.formats.jobs.chakra_steps import Step, followers_of
from fabricsim.formats.jobs.chakra_trace import Call, Place, Trace, load_trace
from fabricsim.formats.profiler.ranks import Recording
from fabricsim.formats.profiler.stream import is_profiler_trace
from fabricsim.jobs.trace.comparison import collective_rows
from fabricsim.jobs.trace.ordering import with_groups_in_order, with_streams_in_order
from fabricsim.network.streams import Streams
from fabricsim.ranks.base import Cost, Outcome, Process, RunContext, Workload, total_cost
from fabricsim.ranks.calls import RankCalls
from fabricsim.ranks.operation import Operation
from fabricsim.ranks.placed import PlacedJob
from fabricsim.scenario.jobs.trace import TraceJob, trace_files
from fabricsim.topology.links import NONE


def trace_of(job: PlacedJob[TraceJob]) -> Trace:
    """Load a job's trace, checking that it suits the job's number of GPUs."""
    files = trace_files(job.spec.path)
    is_profile = is_profiler_trace(files[0])
    if not is_profile and len(files) not in (1, len(job.gpus)):
        raise ScenarioError(f"the trace has {len(files)} ranks, but the job has {len(job.gpus)} GPUs.", ("gpus",))
    try:
        if is_profile:
            return Recording(files).trace(len(job.gpus))
        return load_trace(files, len(job.gpus), job.scenario.cluster.hardware.gpu)
    except ScenarioError as error:
        raise (error if error.key else ScenarioError(str(error), ("path",))) from None


class TraceWorkload(Workload):
    """Replays a trace, starting each step once the steps that it depends on have ended."""

    def __init__(self, job: PlacedJob[TraceJob], context: RunContext, trace: Trace) -> None:
        super().__init__(job, context)
        self._trace = trace
        self._calls = RankCalls(self)
        self._actors = self._calls.actors
        self._after = [with_streams_in_order(with_groups_in_order(steps)) for steps in trace.steps]
        self._followers = [followers_of(steps) for steps in self._after]
        # By step that crosses the network: its operation, and the rank's member number.
        self._transfers: dict[Place, tuple[Operation, int]] = {}
        prepared: dict[int, Operation] = {}  # by identity, which spares hashing the ranks at every step
        for place, call in trace.calls.items():
            if len(set(call.ranks)) > 1:
                if id(call) not in prepared:
                    prepared[id(call)] = self._operation(call)
                member = 0 if call.op == "send" else bisect.bisect_left(call.ranks, place[0])
                self._transfers[place] = prepared[id(call)], member
        self._compute_queues: dict[tuple[object, ...], deque[Place]] = defaultdict(deque)
        self._waits: list[list[int]] = []  # by rank and step: for how many steps; a receive also waits for its send
        self._unfinished: dict[Place, float] = {}  # when each started
        self._simulated_s: dict[Place, float] = {}  # by transfer, in the latest repeat
        self._left = 0
        self._all_done = self.env.event()

    def run_once(self) -> Process:
        """Start the steps that wait for nothing, and end when every step has."""
        self._waits = [[len(step.after) + (step.kind == "receive") for step in steps] for steps in self._after]
        self._left, self._all_done = sum(map(len, self._waits)), self.env.event()
        first = [(rank, at) for rank, waits in enumerate(self._waits) for at, count in enumerate(waits) if not count]
        for rank, position in first:
            self._start((rank, position), self._actors[rank].last_op)
        yield self._all_done

    def cost(self) -> Cost:
        """Estimate the work of simulating every step once."""
        on_network = (operation.cost().times(1 / operation.members) for operation, _ in self._transfers.values())
        return total_cost([Cost(operations=sum(map(len, self._trace.steps))), *on_network])

    def waiting(self) -> list[str]:
        """Describe the unfinished collectives, and the receives whose sends have not started."""
        steps = self._trace.steps
        waits = [f"rank {rank} waits for the other ranks in {steps[rank][at]}" for rank, at in sorted(self._unfinished)]
        for (src, sent), (dst, at) in self._trace.receiver.items():
            if self._waits[src][sent] and self._waits[dst][at] == 1:
                waits.append(f"rank {dst} waits in {steps[dst][at]} for rank {src} to reach {steps[src][sent]}")
        return waits

    def outcome(self, time_s: float, repeats: int) -> Outcome:
        """Return the time, the count of steps, the busiest GPU's compute time, and what a profile measured."""
        steps = self._trace.steps
        on_gpu_s = max(sum(step.seconds for step in own if not step.lane[0]) for own in steps)
        details: dict[str, Any] = {"operations": sum(map(len, steps)), "gpu_compute_s": on_gpu_s}
        if self._trace.recorded_s is not None:
            details["recorded_s"] = self._trace.recorded_s
            details["collectives"] = collective_rows(self._trace, self._simulated_s)
        return Outcome(time_s, repeats, details=details)

    def _operation(self, call: Call) -> Operation:
        if call.op == "send":
            src, dst = call.ranks
            return self._calls.message(src, dst, call.size_bytes)
        communicator = self._calls.communicator(call.ranks, call.group)
        return self._calls.collective(
            communicator, len(call.ranks), call, call.op, lambda: _streams(communicator, call)
        )

    def _start(self, place: Place, enabled_by: int) -> None:
        rank, position = place
        step, actor = self._trace.steps[rank][position], self._actors[rank]
        actor.last_op = enabled_by
        if place in self._transfers:
            self._await(place, self._transfer(place, step))
        elif step.seconds:
            queue = self._compute_queues[rank, *step.lane]
            queue.append(place)
            if len(queue) == 1:
                self._compute(queue, enabled_by)
        else:
            self._await(place, self.env.timeout(0), enabled_by)

    def _transfer(self, place: Place, step: Step) -> simpy.Event:
        """Start a transfer. A send does not wait for its receive, and follows the earlier sends to the same rank."""
        (operation, member), rank = self._transfers[place], place[0]
        if step.kind != "send":
            return operation.join(member, self._actors[rank])
        return self._calls.send(rank, step.peer, operation)

    def _compute(self, queue: deque[Place], enabled_by: int) -> None:
        """Run the first step in the queue of one CUDA stream or host thread, and then the rest in turn."""
        rank, position = place = queue[0]
        step = self._trace.steps[rank][position]
        done, op = self._calls.compute(rank, step.seconds, enabled_by, on_host=bool(step.lane[0]))

        def move_on(_: simpy.Event) -> None:
            queue.popleft()
            if queue:
                self._compute(queue, op)

        done.callbacks.append(move_on)
        self._await(place, done, op)

    def _await(self, place: Place, done: simpy.Event, op: int = NONE) -> None:
        log = self.context.log
        self._unfinished[place] = self.env.now
        done.callbacks.append(lambda _: self._finish(place, op if log is None else log.op_of_event.get(done, op)))

    def _finish(self, place: Place, op: int) -> None:
        started_s = self._unfinished.pop(place)
        if place in self._transfers:
            self._simulated_s[place] = self.env.now - started_s
        rank, position = place
        self._actors[rank].last_op = op
        released = [(rank, follower) for follower in self._followers[rank][position]]
        if place in self._trace.receiver:
            released.append(self._trace.receiver[place])
        for other, at in released:
            self._waits[other][at] -= 1
            if not self._waits[other][at]:
                self._start((other, at), op)
        self._left -= 1
        if not self._left:
            self._all_done.succeed()


def _streams(communicator: Communicator, call: Call) -> Streams:
    op, size_bytes, ranks, _ = call
    others, root = np.arange(1, len(ranks)), np.zeros(len(ranks) - 1, np.int64)
    if op == "gather":
        return communicator.sends(others, root, size_bytes)
    if op == "scatter":
        return communicator.sends(root, others, max(1, size_bytes // len(ranks)))
    whole_bytes = size_bytes * len(ranks) if op == "all-gather" else max(size_bytes, len(ranks))
    return communicator.collective("all-reduce" if op == "barrier" else op, whole_bytes).streams
