"""Divides a layout's GPUs into lockstep groups and processes, and prepares their exchanges."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fabricsim.arrays import Floats, Ints, split_by
from fabricsim.collectives.alike import alike_rows, moved_to_each
from fabricsim.collectives.communicator import MOST_STREAMS, Communicator
from fabricsim.collectives.experts.streams import expert_exchange
from fabricsim.errors import ScenarioError
from fabricsim.llm.layout import Layout
from fabricsim.llm.work import Exchange
from fabricsim.network.streams import Streams, side_by_side
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.oplog import Activity
from fabricsim.ranks.processes import Processes
from fabricsim.ranks.scripts import Script

# GPUs in lock step go at the slowest one's speed. That holds while speeds last this many stretches between exchanges.
_STRETCHES_IN_A_STEADY_SPEED = 100
_MOST_BATCH_STREAMS = 4 * MOST_STREAMS

Runs = Mapping[Exchange, float]  # how often each exchange runs


@dataclass(frozen=True)
class Demand:
    """What each GPU of a stage does in a run."""

    compute_s: float
    exchanges: Runs


def demand_of(runs: Mapping[Script, float]) -> Demand:
    """Add up the compute and the exchanges of scripts that each run so many times."""
    exchanges: defaultdict[Exchange, float] = defaultdict(float)
    for script, times in runs.items():
        for exchange, count in script.exchanges.items():
            exchanges[exchange] += count * times
    return Demand(sum(script.compute_s * times for script, times in runs.items()), exchanges)


def exchange_streams(communicator: Communicator, exchange: Exchange) -> Streams:
    """Return the streams of one exchange on one communicator."""
    if exchange.op == "send-recv":
        return communicator.shift(exchange.size_bytes, exchange.reverse).streams
    if exchange.routing:
        return expert_exchange(communicator, exchange, exchange.routing)
    if exchange.direct_latency_s:
        return communicator.direct_all_reduce(exchange.size_bytes, exchange.direct_latency_s)
    return communicator.collective(exchange.op, exchange.size_bytes).streams


class LayoutProcesses:
    """The processes of one layout, whose ranks are those of the job from `first_rank` on."""

    def __init__(
        self, processes: Processes, layout: Layout, first_rank: int, demand_by_stage: Sequence[Demand]
    ) -> None:
        self.layout = layout
        self.first_rank = first_rank
        self.gpus = processes.job.gpus[first_rank : first_rank + layout.gpus]
        self.compute_s = max(demand.compute_s for demand in demand_by_stage)
        self._processes = processes
        self._labels: dict[str, int] = {}

        names = dict.fromkeys(exchange.group for demand in demand_by_stage for exchange in demand.exchanges)
        groups = {name: layout.groups(name) for name in names}
        self.lockstep_group_of_rank = tied_together(layout.gpus, list(groups.values()))
        self.is_in_lock_step = not processes.job.scenario.simulation.exact and self._speeds_last(demand_by_stage)
        self.process_of_rank = self._add_processes()

        self.in_layer: list[Batch] = []
        for name, rows in groups.items():
            parts = split_by(rows, self.lockstep_group_of_rank[rows[:, 0]])
            runs_by_stage = [_of_group(demand.exchanges, name) for demand in demand_by_stage]
            self.in_layer += self.prepare(
                name, parts, [runs_by_stage[layout.stage_of_rank[part[0, 0]]] for part in parts]
            )

    def prepare(self, group: str, parts: Sequence[Ints], runs: Sequence[Runs], by_rail: bool = False) -> list[Batch]:
        """Prepare the exchanges of each part, which is a table of ranks with a row for each of its communicators."""
        batches = []
        for numbers in self._alike(parts):
            numbers_by_exchange = defaultdict(list)
            for number in numbers:
                for exchange in runs[number]:
                    numbers_by_exchange[exchange].append(number)
            build = self._builder(group, parts[numbers[0]])
            for exchange, users in numbers_by_exchange.items():
                ranks = np.array([parts[number].ravel() for number in users])
                times = np.array([runs[number][exchange] for number in users])
                own_gpus = self.gpus[parts[numbers[0]].ravel()]
                own_streams = build(exchange)
                _check_batch_size(exchange, len(own_streams) * len(users))
                streams = moved_to_each(self._processes.context.fabric, own_streams, own_gpus, self.gpus[ranks])
                if streams is not None:
                    batches.append(self._add_batch(exchange, streams, ranks, times, by_rail))
                    continue
                for row, number in enumerate(users):
                    streams = self._builder(group, parts[number])(exchange)
                    batches.append(self._add_batch(exchange, streams, ranks[[row]], times[[row]], by_rail))
        return batches

    def label(self, group: str) -> int:
        """Return the label that gives this kind of group connections of its own."""
        return self._processes.job.first_label + self._labels.setdefault(group, len(self._labels))

    def _speeds_last(self, demand_by_stage: Sequence[Demand]) -> bool:
        counts = [sum(demand.exchanges.values()) for demand in demand_by_stage]
        stretches_s = [demand.compute_s / count for demand, count in zip(demand_by_stage, counts, strict=True) if count]
        period_s = self._processes.context.gpu_faults.shortest_period_s()
        return period_s >= _STRETCHES_IN_A_STEADY_SPEED * max(stretches_s, default=0.0)

    def _add_processes(self) -> Ints:
        """Add the processes, numbered by lockstep group, and by rank within one."""
        ranks = np.argsort(self.lockstep_group_of_rank, kind="stable")
        is_first = np.ones(len(ranks), bool)
        if self.is_in_lock_step:
            is_first[1:] = np.diff(self.lockstep_group_of_rank[ranks]) > 0
        process_of_rank = np.empty_like(ranks)
        process_of_rank[ranks] = np.cumsum(is_first) - 1
        return self._processes.add(self.first_rank, process_of_rank, self.layout.stage_of_rank[ranks[is_first]])

    def _alike(self, parts: Sequence[Ints]) -> list[list[int]]:
        numbers_by_shape = defaultdict(list)
        for number, part in enumerate(parts):
            numbers_by_shape[part.shape].append(number)
        fabric, platform, sets = self._processes.context.fabric, self._processes.job.platform, []
        for numbers in numbers_by_shape.values():
            gpus = self.gpus[np.array([parts[number].ravel() for number in numbers])]
            sets += [np.array(numbers)[rows].tolist() for rows in alike_rows(fabric, platform, gpus)]
        return sets

    def _builder(self, group: str, part: Ints) -> Callable[[Exchange], Streams]:
        fabric, job, label = self._processes.context.fabric, self._processes.job, self.label(group)
        communicators = [Communicator(fabric, gpus, job.platform, label) for gpus in self.gpus[part]]
        is_run_again = len(job.scenario.jobs) > 1

        def build(exchange: Exchange) -> Streams:
            key = (fabric, label, self.gpus[part].tobytes(), part.shape, exchange)
            built = job.built_streams if is_run_again else {}
            if key not in built:
                each = [exchange_streams(communicator, exchange) for communicator in communicators]
                built[key] = side_by_side(each, list(range(0, part.size, part.shape[1])))
            return built[key]

        return build

    def _add_batch(self, exchange: Exchange, streams: Streams, ranks: Ints, runs: Floats, by_rail: bool) -> Batch:
        activity = Activity(exchange.op, exchange.traffic)
        batch = self._processes.add_batch(exchange, activity, streams, self.first_rank + ranks, by_rail)
        batch.runs = runs
        return batch


def _check_batch_size(exchange: Exchange, streams: int) -> None:
    if streams > _MOST_BATCH_STREAMS:
        raise ScenarioError(
            f"the {exchange.op} of all {exchange.group} groups has {streams:,} flows at once, past the limit of "
            f"{_MOST_BATCH_STREAMS:,}. Use fewer GPUs, smaller groups, or `engine: analytic`."
        )


def _of_group(runs: Runs, group: str) -> Runs:
    return {exchange: times for exchange, times in runs.items() if exchange.group == group}


def tied_together(ranks: int, groupings: list[Ints]) -> Ints:
    """Return, for each rank, the lowest rank that a chain of groups joins it to."""
    lowest, settled = np.arange(ranks), False
    while not settled:
        before = lowest.copy()
        for rows in groupings:
            lowest[rows] = lowest[rows].min(axis=1, keepdims=True)
        settled = np.array_equal(before, lowest)
    return lowest
