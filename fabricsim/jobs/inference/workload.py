"""An `inference` job: each replica prefills a batch, hands over its KV cache if need be, and decodes it."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from fabricsim.collectives.sends import point_to_point
from fabricsim.llm.inference import Serving
from fabricsim.llm.pools import Pool
from fabricsim.llm.work import PassKind
from fabricsim.ranks.base import Cost, Outcome, Process, RunContext, Surroundings, Workload, total_cost
from fabricsim.ranks.batch import Batch
from fabricsim.ranks.layout_processes import LayoutProcesses, demand_of
from fabricsim.ranks.oplog import Activity
from fabricsim.ranks.placed import PlacedJob
from fabricsim.ranks.processes import Assignment, Processes
from fabricsim.ranks.program import AwaitEnd, Begin, End, Instruction, Mark, Program, Run, Skip
from fabricsim.ranks.reuse import reuse_timings
from fabricsim.ranks.runner import RankRunner
from fabricsim.ranks.scripts import Script, script_of
from fabricsim.scenario.jobs.inference import InferenceJob

_HANDOVER = "kv"  # the name of the operation, of its queue and of its traffic


class InferenceWorkload(Workload):
    """Runs one batch on every replica: its prefill, the handover of its KV cache, and its decoding."""

    def __init__(self, job: PlacedJob[InferenceJob], context: RunContext, serving: Serving) -> None:
        super().__init__(job, context)
        self._serving = serving
        self._prefill = script_of(serving.prefill_blocks(), PassKind.FORWARD)
        self._samples = [(self._token(context_len), tokens) for context_len, tokens in serving.decode_contexts()]
        self._tokens = sum(tokens for _, tokens in self._samples)
        self._samples_only = False
        self._sent_bytes: Counter[str] = Counter()
        self._first_token_s: list[float] = []
        self._token_s: list[float] = []

        self._processes = Processes(job, context)
        prefill_runs, decode_runs = {self._prefill: 1}, dict(self._samples)
        if serving.disaggregated:
            self._pools = [self._add_pool(serving.prefill, prefill_runs), self._add_pool(serving.decode, decode_runs)]
        else:
            self._pools = [self._add_pool(serving.prefill, prefill_runs | decode_runs)]
        self._decoders = np.unique(self._pools[-1].process_of_rank)
        self._handover = [self._connect_pools()] if serving.disaggregated else []
        self._runner = RankRunner(self._processes)

    def run_once(self) -> Process:
        """Serve one batch on every replica."""
        start_s = self.env.now
        tally, sent_bytes = yield from self._runner.run(self._assignment)
        self._sent_bytes += sent_bytes
        first_token_s = tally.marked_s[self._decoders]
        self._first_token_s.append(first_token_s.max() - start_s)
        self._token_s.append((tally.finished_s[self._decoders] - first_token_s).max() / max(self._tokens, 1))

    def cost(self) -> Cost:
        """Estimate the work of simulating one batch."""
        simulated = len(self._samples) if self._samples_only else self._tokens
        costs = [Cost(operations=(1 + simulated) * len(self._decoders))]
        for batch in self._processes.batches:
            is_of_tokens = batch.key != _HANDOVER and batch.key not in self._prefill.exchanges
            costs.append(batch.cost(scale=simulated / max(self._tokens, 1) if is_of_tokens else 1.0))
        return total_cost(costs)

    def take_shortcuts(self, surroundings: Surroundings) -> list[str]:
        """Reuse the timings of undisturbed collectives, and let a few tokens stand for all if nobody would notice."""
        taken = reuse_timings(self.context, self._pools, surroundings, self._handover)
        # Skipped tokens put nothing on the network, which another job would notice.
        uses_network = any(batch.cost().flows for batch in self._pools[-1].in_layer)
        is_steady = self.context.gpu_faults.speed(self.job.gpus) is None
        if is_steady and not (surroundings.has_neighbours and uses_network) and len(self._samples) < self._tokens:
            self._samples_only = True
            taken.append(f"{len(self._samples)} simulated tokens stand for all {self._tokens:,} decoded ones")
        return taken

    def shares_processes(self) -> bool:
        """Return whether GPUs in lock step share a process."""
        return len(self._processes) < len(self.job.gpus)

    def waiting(self) -> list[str]:
        """Describe who waits for what, a phrase each, when the run is stuck."""
        return self._runner.waiting()

    def outcome(self, time_s: float, repeats: int) -> Outcome:
        """Return what the job took, with the mean latencies of its batches."""
        return Outcome(
            time_s,
            repeats,
            bytes={traffic: self._sent_bytes[traffic] // repeats for traffic in ("tp", "ep", _HANDOVER)},
            time_to_first_token_s=float(np.mean(self._first_token_s)),
            time_per_token_s=float(np.mean(self._token_s)) if self._tokens else None,
        )

    @cached_property
    def _assignment(self) -> Assignment:
        prefilling = Program()
        prefilling.add(Begin(Activity("prefill")), Run(self._prefill), End())
        program_of_process = np.zeros(len(self._processes), np.int64)
        if not self._serving.disaggregated:
            self._decode(prefilling)
            return Assignment([prefilling], program_of_process)
        decoding = Program()
        for program, what in ((prefilling, "its KV cache to be delivered"), (decoding, "the KV cache of its batch")):
            program.add(AwaitEnd(program.issue(_HANDOVER, _HANDOVER), _HANDOVER, what))
        self._decode(decoding)
        program_of_process[self._decoders] = 1
        return Assignment([prefilling, decoding], program_of_process)

    def _decode(self, program: Program) -> None:
        """Add the decoding. Samples run first and together, so that replicas meet as they would throughout."""
        program.add(Mark())
        if self._samples_only:
            program.add(
                Begin(Activity("decode")), *(Run(script, tokens) for script, tokens in self._samples), Skip(), End()
            )
            return
        for script, tokens in self._samples:
            token: list[Instruction] = [Begin(Activity("decode")), Run(script), End()]
            program.add(*token * tokens)

    def _token(self, context_len: int) -> Script:
        return script_of(self._serving.decode_blocks(context_len), PassKind.FORWARD)

    def _add_pool(self, pool: Pool, runs: dict[Script, int]) -> LayoutProcesses:
        return LayoutProcesses(self._processes, pool.layout, pool.first_rank, [demand_of(runs)])

    def _connect_pools(self) -> Batch:
        job, (src, dst, size_bytes) = self.job, self._serving.kv_transfers()
        label = self._pools[0].label(_HANDOVER)
        streams = point_to_point(self.context.fabric, job.platform, job.gpus[src], job.gpus[dst], size_bytes, label)
        ranks = np.arange(sum(pool.layout.gpus for pool in self._pools))
        self._processes.add_queue(_HANDOVER)
        activity = Activity("send", _HANDOVER)
        return self._processes.add_batch(_HANDOVER, activity, replace(streams, src_rank=src, dst_rank=dst), ranks[None])
