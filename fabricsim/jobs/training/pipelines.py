"""The pipelines of one training layout: their processes, the traffic between those, and their programs."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from fabricsim.arrays import Ints
from fabricsim.collectives.sends import point_to_point
from fabricsim.jobs.training.programs import TIED, StageAway, StageProgram, message_tickets
from fabricsim.jobs.training.tasks import BucketId, Task, TaskMaker
from fabricsim.llm.schedules.base import Schedule
from fabricsim.llm.training import TrainingStep
from fabricsim.llm.work import Exchange
from fabricsim.network.flow.engine import FlowNetwork
from fabricsim.network.streams import NOBODY
from fabricsim.ranks.base import Cost, total_cost
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.layout_processes import Demand, LayoutProcesses, demand_of, tied_together
from fabricsim.ranks.oplog import Activity
from fabricsim.ranks.processes import Processes
from fabricsim.ranks.program import Program


class Pipelines:
    """Every replica of one layout, on the job's ranks from `first_rank` on."""

    def __init__(self, processes: Processes, step: TrainingStep, first_rank: int = 0) -> None:
        self.step = step
        self._processes = processes
        self._stages = range(step.layout.pp)
        self._task_maker = TaskMaker(step)
        self._tasks_by_schedule: dict[Schedule, list[list[Task]]] = {}

        # What a stage does per micro-batch is the same in a short step, which is quicker to list.
        sampled = 2 * step.layout.pp if step.micro_batches > 4 * step.layout.pp else step.micro_batches
        sample, self._scale = self._tasks(step.schedule.sample(sampled)), step.micro_batches / sampled
        self._tasks_per_step = self._scale * float(np.mean([len(tasks) for tasks in sample]))
        demands = [self._demand(tasks) for tasks in sample]
        self.layout_processes = LayoutProcesses(processes, step.layout, first_rank, demands)
        self._own_processes = np.unique(self.layout_processes.process_of_rank)
        # Beside other layouts, the reductions that span them all are the job's to prepare.
        is_whole_job = step.layout.gpus == len(processes.job.gpus)
        if is_whole_job:
            self._divide_into_rails()
        self.sends = self._connect_stages(sample)
        self.gradient_traffic = self._connect_replicas() if is_whole_job else []
        self.sends += self._connect_ends()

    def programs(self, schedule: Schedule) -> list[tuple[Program, Ints]]:
        """Write the programs of one step, and return each with the processes that follow it."""
        tasks, programs = self._tasks(schedule), []
        tickets, tied = message_tickets(tasks), self.step.data_parallel.tied
        stage_of_process = self._processes.stage[self._own_processes]
        for stage in self._stages:
            followers = self._own_processes[stage_of_process == stage]
            exchanges = [exchange for runs in self.data_parallel_runs(stage).values() for exchange in runs]
            exchanges += [tied] if tied else []
            # A GPU that is a process of its own takes no part in reductions if it is an extra one.
            takes_part = np.array([self._processes.takes_part(exchange)[followers] for exchange in exchanges], bool)
            followers_by_parts = defaultdict(list)
            for follower, own in zip(followers, takes_part.reshape(-1, len(followers)).T.tolist(), strict=True):
                followers_by_parts[tuple(own)].append(follower)
            for own, alike in followers_by_parts.items():
                joined = {exchange for exchange, is_member in zip(exchanges, own, strict=True) if is_member}
                program = StageProgram(self.step, stage, joined, tickets).write(tasks[stage], self._buckets(stage))
                programs.append((program, np.array(alike)))
        return programs

    def cost(self) -> Cost:
        """Estimate the work of simulating one step."""
        plan = self.step.data_parallel
        crowded_share = 1.0 if plan.gather_every_pass or plan.reduce_every_pass else 1 / self.step.micro_batches
        batches = (*self.layout_processes.in_layer, *self.sends, *self.gradient_traffic)
        passes = Cost(operations=self._tasks_per_step * len(self._own_processes))
        return total_cost([passes, *(batch.cost(crowded_share) for batch in batches)])

    def data_parallel_runs(self, stage: int) -> dict[str, dict[Exchange, float]]:
        """Return, for each kind of group, how often in a step the stage runs each of its exchanges."""
        plan, schedule = self.step.data_parallel, self.step.schedule
        passes = self.step.micro_batches * len(self.step.chunks) / (len(self._stages) * len(schedule.chunks_of(stage)))
        runs: defaultdict[str, dict[Exchange, float]] = defaultdict(lambda: defaultdict(float))
        for chunk, index in self._buckets(stage):
            for exchange in plan.buckets[chunk][index].reduce:
                runs[exchange.group][exchange] += passes if plan.reduce_every_pass else 1
            for exchange in plan.buckets[chunk][index].gather:
                runs[exchange.group][exchange] += 2 * passes if plan.gather_every_pass else 1
        return runs

    def _tasks(self, schedule: Schedule) -> list[list[Task]]:
        if schedule not in self._tasks_by_schedule:
            self._tasks_by_schedule[schedule] = [self._task_maker.tasks(schedule, stage) for stage in self._stages]
        return self._tasks_by_schedule[schedule]

    def _demand(self, tasks: list[Task]) -> Demand:
        runs = Counter(piece.script for task in tasks for piece in task.pieces)
        return demand_of({script: count * self._scale for script, count in runs.items()})

    def _buckets(self, stage: int) -> list[BucketId]:
        buckets = self.step.data_parallel.buckets
        return [(chunk, index) for chunk in self.step.schedule.chunks_of(stage) for index in range(len(buckets[chunk]))]

    def _divide_into_rails(self) -> None:
        """Let each rail start its next bucket without waiting for the slowest, where the scenario has other jobs.

        That wait hardly changes a job's own time, but it shifts the moments at which neighbours meet. The run that
        times such a job alone has rails too, so that its slowdown is the neighbours' doing only.
        """
        processes, layout = self._processes, self.step.layout
        if len(processes.job.scenario.jobs) > 1 and isinstance(processes.context.network, FlowNetwork):
            groups = {group for stage in self._stages for group in self.data_parallel_runs(stage)}
            if groups:
                processes.divide_into_rails(tied_together(layout.gpus, [layout.groups(group) for group in groups]))

    def _connect_stages(self, sample: list[list[Task]]) -> list[Batch]:
        """Prepare, for each distance between stages, the sends of every process that has any."""
        runs: defaultdict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(self._stages)))
        for stage, tasks in enumerate(sample):
            for target, count in Counter(target for task in tasks for target, _ in task.outputs).items():
                runs[target - stage][stage] = count * self._scale
        own, stage_of_rank, pipelines = (
            self.layout_processes,
            self.step.layout.stage_of_rank,
            self.step.layout.groups("pp"),
        )
        pipeline_of_rank = np.empty(pipelines.size, np.int64)
        pipeline_of_rank[pipelines] = np.arange(len(pipelines))[:, None]
        by_process = np.argsort(own.process_of_rank, kind="stable")
        size_of_process = np.bincount(own.process_of_rank)[own.process_of_rank[by_process]]
        batches = []
        for distance, runs_by_stage in runs.items():
            sends = runs_by_stage[stage_of_rank[by_process]] > 0
            for size in np.unique(size_of_process[sends]):
                ranks = by_process[sends & (size_of_process == size)].reshape(-1, size)
                receivers = pipelines[pipeline_of_rank[ranks], stage_of_rank[ranks] + distance]
                batches.append(self._add_sends(distance, ranks, receivers))
                batches[-1].runs = runs_by_stage[stage_of_rank[ranks[:, 0]]]
        return batches

    def _add_sends(self, distance: int, ranks: Ints, receivers: Ints) -> Batch:
        """Both tables have a row for each sending process."""
        own, processes = self.layout_processes, self._processes
        src_gpus, dst_gpus = own.gpus[ranks.ravel()], own.gpus[receivers.ravel()]
        streams = point_to_point(
            processes.context.fabric,
            processes.job.platform,
            src_gpus,
            dst_gpus,
            self.step.pipeline_bytes,
            own.label("pp"),
            together=own.process_of_rank[ranks.ravel()],
        )
        eager = replace(streams, dst_rank=np.full(len(streams), NOBODY))
        processes.add_queue(StageAway(distance))
        processes.add_peers(
            StageAway(-distance), own.process_of_rank[receivers[:, 0]], own.process_of_rank[ranks[:, 0]]
        )
        return processes.add_batch(StageAway(distance), Activity("send", "pp"), eager, own.first_rank + ranks)

    def _connect_replicas(self) -> list[Batch]:
        """Prepare the exchanges between replicas. One part serves all of a stage's groups of a kind."""
        layout = self.step.layout
        parts: defaultdict[str, list[Ints]] = defaultdict(list)
        runs_by_part = defaultdict(list)
        for stage in self._stages:
            for group, runs in self.data_parallel_runs(stage).items():
                rows = layout.groups(group)
                rows = rows[layout.stage_of_rank[rows].min(axis=1) == stage]
                if len(rows):  # groups that span two stages are prepared with the first
                    parts[group].append(rows)
                    runs_by_part[group].append(runs)
        return [
            batch
            for group in parts
            for batch in self.layout_processes.prepare(group, parts[group], runs_by_part[group], by_rail=True)
        ]

    def _connect_ends(self) -> list[Batch]:
        """Prepare the reduction of a tied embedding between the first stage and the last."""
        if (tied := self.step.data_parallel.tied) is None:
            return []
        rows = self.step.layout.groups(tied.group)
        ends = self.layout_processes.process_of_rank[rows]
        self._processes.add_queue(TIED)
        self._processes.add_peers(TIED, ends.ravel(), ends[:, ::-1].ravel())
        return self.layout_processes.prepare(tied.group, [rows], [{tied: 1.0}])
