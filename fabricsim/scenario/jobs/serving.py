"""A `serving` job: its requests, its promise and its engine's settings."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from fabricsim.errors import ScenarioError
from fabricsim.registry.job_kinds import JOB_KINDS, JobKind
from fabricsim.scenario.base import ScenarioPath, Section
from fabricsim.scenario.jobs.base import MAX_PRIORITY
from fabricsim.scenario.jobs.inference import PrefillPool, ServedModel
from fabricsim.scenario.units import Count, Duration, Index, Share, Tokens
from fabricsim.text.names import quoted, squash
from fabricsim.text.numbers import parse_number, split_quantity

MAX_REQUESTS = 2_000_000
MAX_REQUEST_TOKENS = 2**24
MAX_BATCH_TOKENS = 2**20

_SECONDS_IN = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}


def parse_rate(value: object) -> float:
    """Parse a rate of requests into a number a second: 2, 2/s, 2 req/s and 120/min are the same."""
    number, unit = split_quantity(value, "2 or 120/min")
    what, _, period = squash(unit).replace("per", "/").partition("/")
    if what in ("", "rps", "qps") and not period:
        return float(number)
    if what not in ("", "req", "request", "requests") or period not in _SECONDS_IN:
        raise ScenarioError(f"expected requests a second, such as 2 or 120/min, not {quoted(value)}.")
    return float(number) / _SECONDS_IN[period]


RequestTokens = Annotated[Tokens, Field(le=MAX_REQUEST_TOKENS)]
Rate = Annotated[float, Field(ge=1e-6, le=1e9), BeforeValidator(parse_rate)]


class Lengths(Section):
    """A distribution of lengths: log-normal if it has a mean, and otherwise uniform from `min` to `max`."""

    mean: RequestTokens | None = None
    """The mean of a log-normal distribution, before `min` and `max` clip it."""
    std: Annotated[float, Field(ge=0, le=MAX_REQUEST_TOKENS), BeforeValidator(parse_number)] | None = None
    """Its standard deviation, in tokens; by default the mean."""
    min: RequestTokens = 1
    """The shortest."""
    max: RequestTokens | None = None
    """The longest. Without a `mean`, lengths are uniform from `min` to this."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.mean is None and (self.max is None or self.std is not None):
            raise ScenarioError("give `mean` and `std` for log-normal lengths, or `min` and `max` for uniform ones.")
        if self.max is not None and self.max < self.min:
            raise ScenarioError(f"{self.max:,} is below `min`, which is {self.min:,}.", ("max",))
        if self.mean is not None and not self.min <= self.mean <= (self.max or self.mean):
            raise ScenarioError(f"{self.mean:,} lies outside `min` and `max`.", ("mean",))
        return self


def _form_of_length(value: object) -> str:
    return "[distribution]" if isinstance(value, Mapping | Lengths) else "[number]"


Length = Annotated[
    Annotated[RequestTokens, Tag("[number]")] | Annotated[Lengths, Tag("[distribution]")],
    Discriminator(_form_of_length),
]


class Requests(Section):
    """When a serving job's requests come, and how long they are."""

    rate: Rate | None = None
    """Requests a second, at random (Poisson) times. It stretches a trace's times to this mean rate."""
    concurrency: Annotated[Count, Field(le=MAX_REQUESTS)] | None = None
    """A closed loop: so many clients each send a request when their last has ended. A trace then gives only lengths."""
    stagger: Share | None = None
    """Each client pauses once, after its first request, for up to this share of that one's time. By default 0.6 if
    all outputs are equally long, since the clients would otherwise stay in waves, and else 0."""
    trace: ScenarioPath | None = None
    """A file of times and lengths: Azure's CSV or Mooncake's JSON lines."""
    count: Annotated[Count, Field(le=MAX_REQUESTS)] | None = None
    """How many requests; by default a whole trace, all within `duration`, ten for each client, or else 1,000."""
    duration_s: Duration | None = Field(None, alias="duration")
    """No request is sent after this time."""
    prompt_len: Length | None = None
    """Tokens per prompt: a number, or a distribution."""
    output_len: Length | None = None
    """Tokens generated per request: a number, or a distribution."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.rate and self.concurrency:
            raise ScenarioError("requests come at a `rate` or from a closed loop, not both. Keep one.", ("rate",))
        if not (self.rate or self.concurrency or self.trace):
            raise ScenarioError("say how requests come: give `rate`, `concurrency` or `trace`.")
        for key in ("prompt_len", "output_len"):
            if self.trace and getattr(self, key):
                raise ScenarioError("the trace gives the lengths. Remove this.", (key,))
            if not self.trace and not getattr(self, key):
                raise ScenarioError(f"`{key}` is missing. Give a number of tokens, or a distribution.")
        if self.stagger is not None and not self.concurrency:
            raise ScenarioError("only a closed loop has clients. Give `concurrency`, or remove this.", ("stagger",))
        if self.concurrency and self.duration_s:
            raise ScenarioError("a closed loop ends after its `count` of requests. Give that instead.", ("duration",))
        if not (self.count or self.trace) and (self.rate or 0) * (self.duration_s or 0) > MAX_REQUESTS:
            raise ScenarioError(f"at this rate that is past the limit of {MAX_REQUESTS:,} requests.", ("duration",))
        return self


class Promise(Section):
    """The latencies that a serving job promises its requests."""

    ttft_s: Duration | None = Field(None, alias="ttft")
    """The longest time to the first token."""
    tpot_s: Duration | None = Field(None, alias="tpot")
    """The longest mean time per token after the first."""
    share: Annotated[Share, Field(gt=0)] = 0.9
    """The share of requests that must meet both."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.ttft_s is None and self.tpot_s is None:
            raise ScenarioError("a promise needs `ttft`, `tpot` or both, as in {ttft: 2 s, tpot: 50 ms}.")
        return self


class ServingPrefillPool(PrefillPool):
    """The GPUs of a serving job that only run prompts."""

    pp: Count | None = None
    """Their pipeline stages; by default the job's."""
    priority: Annotated[Index, Field(le=MAX_PRIORITY)] | None = None
    """The traffic class of the KV caches that they send; by default the job's."""


class ServingJob(ServedModel):
    """The keys of a job that serves a stream of requests."""

    kind: Literal["serving"]
    """A stream of requests, batched continuously on replicas of a model."""
    requests: Requests
    """When requests come, and how long they are."""
    promise: Promise | None = None
    """The latencies against which requests are counted, and within which `plan` searches."""
    pp: Count = 1
    """Pipeline stages."""
    prefill: ServingPrefillPool | None = None
    """Runs prompts on GPUs of their own, which send each request's KV cache to the rest."""
    router: Literal["least-loaded", "round-robin", "random"] = "least-loaded"
    """How requests are spread over the tensor-parallel groups."""
    kv_precision: Literal["bf16", "fp16", "fp8"] | None = None
    """Of the KV cache; by default fp8 if the weights are quantized, unless attention is latent."""
    batch_tokens: Annotated[Tokens, Field(le=MAX_BATCH_TOKENS)] | None = None
    """The most tokens in one step of a tensor-parallel group, to which prompts are cut; by default the engine's."""
    max_sequences: Count | None = None
    """The most requests that such a group runs at once; by default the engine's."""
    memory_share: Annotated[Share, Field(gt=0)] | None = None
    """The share of a GPU's memory for weights, workspace and KV cache; by default the engine's."""
    prefix_hit_rate: Share = 0.0
    """The share of each prompt that is already cached, and so is not computed."""

    @property
    def priorities(self) -> tuple[int, ...]:
        """Return the traffic classes of its exchanges and of its KV caches."""
        own = self.prefill.priority if self.prefill else None
        return self.priority, self.priority if own is None else own


JOB_KINDS.add(
    JobKind(
        name="serving",
        section=ServingJob,
        model="fabricsim.jobs.serving.model:ServingModel",
        reports_each_transfer=True,
        runs_llm=True,
        serves_requests=True,
    )
)
