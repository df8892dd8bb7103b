"""The layouts that a training job could have, ranked by memory and the analytical model.

The ranking skips layouts whose compute and in-layer traffic alone take 10% longer than the best step so far.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from fabricsim.analytic.contention.cuts import Cuts
from fabricsim.analytic.contention.demands.training import TrainingDemand
from fabricsim.analytic.contention.sharing import Sharing, Tenant
from fabricsim.analytic.contention.transfers import NotModelledError
from fabricsim.analytic.exchanges import ExchangeCost
from fabricsim.analytic.training import estimate_training
from fabricsim.errors import ScenarioError, under_key
from fabricsim.formats.jobs.megatron import reasons_to_leave_out
from fabricsim.llm.training import TrainingStep
from fabricsim.ranks.placed import PlacedJob
from fabricsim.registry.plugin import PluginError
from fabricsim.scenario.jobs.training import TrainingJob
from fabricsim.scenario.models.model import resolve_model
from fabricsim.studies.plan.crossings import sites_spanned

_FEWEST_TOKENS_PER_CP_RANK = 512
_MOST_MICRO_BATCH = 32
_WIDEST_USUAL_TP = 8
# The expected time is seldom this far above the simulation.
_MARGIN = 1.1
_FEWEST_KEPT_DEGREES = 12


class Choice(NamedTuple):
    """One value for each key of a training job that a plan searches."""

    tp: int
    pp: int
    cp: int
    ep: int
    micro_batch: int
    virtual_stages: int
    recompute: str

    @property
    def degrees(self) -> tuple[int, ...]:
        """The parallel degrees: tp, pp, cp and ep."""
        return self.tp, self.pp, self.cp, self.ep

    def overrides(self, job_index: int) -> dict[str, Any]:
        """Return the scenario keys that give this layout to a job."""
        return {f"jobs.{job_index}.{key}": value for key, value in self._asdict().items()}


class Candidate(NamedTuple):
    """A layout with its closed-form step time and its memory."""

    choice: Choice
    estimate_s: float
    floor_s: float  # compute and in-layer traffic, which no interleaving shortens
    memory_bytes: int
    fits: bool
    slowdown: float = 1.0  # by contention on the fabric

    @property
    def expected_s(self) -> float:
        """The step time with contention."""
        return self.estimate_s * self.slowdown


class Layouts:
    """Searches the layouts of a training job with the analytical model, varying only the `free` keys.

    If `crossing` is dp or pp, that degree is kept to multiples of the job's sites.
    """

    def __init__(self, job: PlacedJob[TrainingJob], free: Collection[str], crossing: str | None = None) -> None:
        self.job = job
        self._crossing, self._sites = crossing, sites_spanned(job)
        # A measured time holds for one way of cutting the layer.
        self.free = [key for key in free if not job.spec.layer_time or key in ("pp", "virtual_stages")]
        self._shape = resolve_model(job.spec.model)[0]
        self._cost = ExchangeCost(job.platform, job.gpus)
        self._fitting_steps: dict[Choice, TrainingStep] = {}
        self._cuts = Cuts(job.scenario)
        self._slowdowns: dict[tuple[int, ...], float] = {}  # by degrees, the least that was worked out
        self._refusal: ScenarioError | None = None
        self.plugin_fault: PluginError | None = None  # the first by which a user's schedule ruled a layout out
        self.broken_rules: dict[str, None] = {}  # those of Megatron-LM by which layouts were left out, in order
        self._obeys_megatron = True
        # Degrees and interleavings whose model state alone overflows, whatever the micro-batch and recomputation.
        self._overfull: set[tuple[tuple[int, ...], int]] = set()

    def every_choice(self) -> Iterator[Choice]:
        """Yield the whole search space, including layouts that are invalid or do not fit."""
        for plain in self._plain_choices():
            for stages, recompute in itertools.product(self._virtual_stages(plain), self._recomputes()):
                yield plain._replace(virtual_stages=stages, recompute=recompute)

    def ranked(self) -> list[Candidate]:
        """Return the promising layouts that fit, fastest first, or if none fits, the smallest first.

        Those that Megatron-LM refuses are left out, unless the job's own keys allow no other.
        """
        plain = self._plain_candidates()
        if not plain and self.broken_rules:
            self._obeys_megatron, self.broken_rules = False, {}
            plain = self._plain_candidates()
        if not plain:
            raise self._no_layout()
        found: list[Candidate] = []
        best_s: dict[tuple[int, ...], float] = {}
        for candidate in sorted(plain, key=lambda candidate: candidate.floor_s):
            enough = len(best_s) >= _FEWEST_KEPT_DEGREES
            limit_s = _MARGIN * min(best_s.values()) if enough else float("inf")
            if candidate.floor_s > limit_s:
                break
            degrees = candidate.choice.degrees
            for fitting in self._refinements(candidate, min(limit_s, _MARGIN * best_s.get(degrees, limit_s))):
                found.append(self._with_contention(fitting, min(limit_s, best_s.get(degrees, limit_s))))
                best_s[degrees] = min(found[-1].expected_s, best_s.get(degrees, found[-1].expected_s))
        return sorted(found, key=lambda candidate: candidate.expected_s) or self._smallest(plain)

    def step(self, choice: Choice) -> TrainingStep:
        """Return the training step that the job has under a layout."""
        with under_key("jobs", self.job.index):
            return self.job.training_step(self.spec(choice))

    def spec(self, choice: Choice) -> TrainingJob:
        """Return the job's section with a layout's keys replaced."""
        return self.job.spec.model_copy(update=choice._asdict())

    def _with_contention(self, candidate: Candidate, to_beat_s: float) -> Candidate:
        """Return the candidate with its slowdown on this fabric.

        The fabric treats layouts of the same degrees alike. So one borrows their least slowdown, and gets its own only
        if that would let it beat the given time.
        """
        choice = candidate.choice
        hoped = candidate._replace(slowdown=self._slowdowns.get(choice.degrees, 1.0))
        if self._cuts.unknown or hoped.expected_s >= to_beat_s:
            return hoped
        try:
            demand = TrainingDemand(self._cuts, self._cost, self._fitting_steps[choice], self.spec(choice))
        except NotModelledError:
            return hoped
        slowdown = Sharing(self._cuts, [Tenant(demand)]).timetables[0].cycle_s / candidate.estimate_s
        self._slowdowns[choice.degrees] = min(slowdown, self._slowdowns.get(choice.degrees, slowdown))
        return candidate._replace(slowdown=slowdown)

    def _plain_candidates(self) -> list[Candidate]:
        return [self._estimate(choice, step) for choice in self._plain_choices() if (step := self._try(choice))]

    def _refinements(self, plain: Candidate, limit_s: float) -> Iterator[Candidate]:
        """Yield each interleaving with the least recomputation that fits, since more is never faster."""
        waiting, floor_s = self._virtual_stages(plain.choice), plain.floor_s
        for recompute in self._recomputes():
            for stages in list(waiting):
                if floor_s > limit_s:
                    return
                choice = plain.choice._replace(virtual_stages=stages, recompute=recompute)
                if fitting := self._if_it_fits(choice, plain):
                    waiting.remove(stages)
                    yield fitting
                    floor_s = fitting.floor_s

    def _if_it_fits(self, choice: Choice, plain: Candidate) -> Candidate | None:
        """Return the layout's estimate if it fits in memory.

        Planning steps is most of the search's time, so none is planned whose outcome is known.
        """
        if choice == plain.choice:
            return plain if plain.fits else None
        if (choice.degrees, choice.virtual_stages) in self._overfull:
            return None
        step = self._try(choice)
        return self._estimate(choice, step) if step and step.memory.fits else None

    def _smallest(self, plain: list[Candidate]) -> list[Candidate]:
        leanest = (candidate.choice._replace(recompute=self._recomputes()[-1]) for candidate in plain)
        candidates = [self._estimate(choice, self.step(choice)) for choice in leanest]
        return sorted(candidates, key=lambda candidate: candidate.memory_bytes)

    def _try(self, choice: Choice) -> TrainingStep | None:
        try:
            step = self.step(choice)
        except ScenarioError as error:
            self._refusal = self._refusal or error
            if isinstance(error, PluginError):
                self.plugin_fault = self.plugin_fault or error
            return None
        if self._obeys_megatron and (rules := reasons_to_leave_out(self.spec(choice), step)):
            self.broken_rules |= dict.fromkeys(rules)
            return None
        state_bytes = step.memory.total_bytes - step.memory.parts["activations"]
        # Only under ZeRO-2 do the gradients held depend on the micro-batch.
        if state_bytes > step.memory.capacity_bytes and self.job.spec.zero != 2:
            self._overfull.add((choice.degrees, choice.virtual_stages))
        return step

    def _estimate(self, choice: Choice, step: TrainingStep) -> Candidate:
        if step.memory.fits:
            self._fitting_steps[choice] = step
        estimate = estimate_training(step, self._cost)
        floor_s = sum(estimate.breakdown_s[part] for part in ("compute", "tp", "cp", "ep"))
        return Candidate(choice, estimate.step_time_s, floor_s, step.memory.total_bytes, step.memory.fits)

    def _no_layout(self) -> ScenarioError:
        self._try(Choice(*(getattr(self.job.spec, key) for key in Choice._fields)))
        if self.plugin_fault:
            return self.plugin_fault
        if self._crossing:
            return ScenarioError(f"no layout has {self._crossing} across the sites.")
        assert self._refusal
        message = f"no layout is possible on {len(self.job.gpus):,} GPUs with the keys that are set. For one: "
        return ScenarioError(message + self._refusal.message, self._refusal.key)

    def _plain_choices(self) -> Iterator[Choice]:
        """Yield every set of degrees and micro-batch, with the least interleaving and recomputation."""
        spec, shape, gpus = self.job.spec, self._shape, len(self.job.gpus)
        widest_tp = 2 * max(self.job.scenario.cluster.hardware.nvlink_domain, _WIDEST_USUAL_TP)
        for tp, pp, cp, ep in itertools.product(
            self._options("tp", _divisors(shape.heads, widest_tp)),
            self._options("pp", _divisors(gpus, shape.layers)),
            self._options("cp", _divisors(gpus, spec.seq_len // _FEWEST_TOKENS_PER_CP_RANK)),
            self._options("ep", _divisors(shape.experts or 1, gpus)),
        ):
            replicas, idle = divmod(gpus, tp * pp * cp)
            divides_sites = self._crossing is None or {"dp": replicas, "pp": pp}[self._crossing] % self._sites == 0
            if not idle and divides_sites and not spec.global_batch % replicas:
                stages = self._options("virtual_stages", [1])[0]
                for micro_batch in self._options(
                    "micro_batch", _divisors(spec.global_batch // replicas, _MOST_MICRO_BATCH)
                ):
                    yield Choice(tp, pp, cp, ep, micro_batch, stages, self._recomputes()[0])

    def _virtual_stages(self, choice: Choice) -> list[int]:
        """Return the counts of virtual stages that cut the layers evenly, in whole rounds.

        The embedding and the head may each take a layer's place.
        """
        layers, replicas = self._shape.layers, len(self.job.gpus) // (choice.tp * choice.pp * choice.cp)
        micro_batches = self.job.spec.global_batch // (replicas * choice.micro_batch)
        can_interleave = choice.pp > 1 and micro_batches % choice.pp == 0
        counts = range(2, (layers + 2) // choice.pp + 1) if can_interleave else ()
        empty_places = {count: -layers % (choice.pp * count) for count in counts}
        return self._options("virtual_stages", [1, *(count for count in counts if empty_places[count] <= 2)])

    def _recomputes(self) -> list[str]:
        return self._options("recompute", ["none", "selective", "full"])

    def _options(self, key: str, values: list[Any]) -> list[Any]:
        return values if key in self.free else [getattr(self.job.spec, key)]


def varied_best(candidates: list[Candidate], count: int) -> list[Candidate]:
    """Return the first `count` candidates, but no more than a third with the same degrees, which the fabric treats
    alike.
    """
    seen: Counter[tuple[int, ...]] = Counter()
    turns = []
    for candidate in candidates:
        earlier = seen[candidate.choice.degrees]
        seen[candidate.choice.degrees] += 1
        turns.append(earlier // max(1, count // 3))
    by_turn = sorted(range(len(candidates)), key=lambda index: turns[index])
    return [candidates[index] for index in by_turn[:count]]


def _divisors(number: int, most: int) -> list[int]:
    return [divisor for divisor in range(1, max(1, min(number, most)) + 1) if number % divisor == 0]
