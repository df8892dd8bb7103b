"""A run in a few sentences, of nothing but what it measured."""

from collections.abc import Sequence

from fabricsim.registry.engines import simulates
from fabricsim.text.quantities import count, counted, duration, listed, percent, rate, size
from fabricsim.views.checks import checks_sentences
from fabricsim.views.likely import likely_sentences
from fabricsim.views.serving_tables import is_serving, per_second
from fabricsim.views.shortcuts import is_carried_forward
from fabricsim.views.source import Figures, Run, main_job

PART_PHRASES = {
    "compute": "compute",
    "tp": "exposed tensor-parallel traffic",
    "cp": "exposed context-parallel traffic",
    "ep": "exposed expert traffic",
    "pp": "exposed pipeline traffic",
    "dp": "exposed data-parallel traffic",
    "bubble": "the pipeline bubble",
}
_CLOSE = 0.01


def run_verdict(run: Run) -> list[str]:
    """Return a run's findings as sentences, of which the first is the headline."""
    job = main_job(run.summary)
    jobs = len(run.summary["jobs"])
    among = f"This is {job['name']}, the longest of {jobs:,} jobs." if jobs > 1 else ""
    sentences = [_headline(job), among, _service(job), likely_sentences(job), _misfit(job), _largest_loss(job)]
    sentences.append(_neighbours(run.summary["jobs"]))
    if simulates(run.summary["engine"]):
        sentences += [_against_closed_form(job), _congestion(run.summary["network"])]
    elif "checks" not in run.recorded:
        sentences.append("This is the closed form, which sees no collisions or queues.")
    sentences += checks_sentences(run)
    return [sentence for sentence in sentences if sentence]


def _headline(job: Figures) -> str:
    where = f" on {counted(job['gpus'], 'GPU')}" if job.get("gpus") else ""
    if job.get("step_time_s") is not None:
        peak = f" (of the {job['precision']} peak)" if job.get("precision") else ""
        return f"A training step takes {duration(job['step_time_s'])}{where}, at {percent(job['mfu'])} MFU{peak}."
    if is_serving(job):
        each = f" and each further one {duration(job['tpot_s']['mean'])}" if job["tpot_s"]["mean"] else ""
        rate_per_s = per_second(job["offered_requests_per_s"] or job["requests_per_s"])
        first = duration(job["ttft_s"]["mean"])
        return f"At {rate_per_s} requests a second{where}, the mean first token takes {first}{each}."
    if job.get("time_per_token_s") is not None:
        first, each = duration(job["time_to_first_token_s"]), duration(job["time_per_token_s"])
        return f"The first token takes {first} and each further one {each}{where}."
    bandwidth = f", at a bus bandwidth of {rate(job['busbw_bytes_per_s'])}" if job.get("busbw_bytes_per_s") else ""
    return f"The {job['kind']} job takes {duration(job['time_s'])}{where}{bandwidth}."


def _service(job: Figures) -> str:
    if not is_serving(job):
        return ""
    facts = ["The queue never settled."] if job["overloaded"] else []
    if job["promise"]:
        kept = "keeps" if job["promise_kept"] else "breaks"
        facts.append(f"{percent(job['within_promise'])} of the requests are in time, which {kept} the promise.")
    return " ".join(facts)


def _misfit(job: Figures) -> str:
    if job.get("fits") is not False:
        return ""
    return f"It does not fit in memory: the fullest GPU needs {size(job['memory_bytes'])}."


def _largest_loss(job: Figures) -> str:
    parts_s = job.get("breakdown_s") or {}
    losses_s = {part: time_s for part, time_s in parts_s.items() if part != "compute" and time_s}
    if not losses_s:
        return ""
    worst = max(losses_s, key=lambda part: losses_s[part])
    total_s = sum(parts_s.values())
    return (
        f"Compute fills {percent(parts_s.get('compute', 0) / total_s)} of the time, and the largest loss is "
        f"{PART_PHRASES.get(worst, worst)}, at {percent(losses_s[worst] / total_s)}."
    )


def _neighbours(jobs: Sequence[Figures]) -> str:
    slowed = [job for job in jobs if (job.get("slowdown") or 1) >= 1 + _CLOSE]
    if not slowed:
        return ""
    slowed.sort(key=lambda job: -job["slowdown"])
    clauses = (f"{job['name']} {percent(job['slowdown'] - 1)} slower" for job in slowed)
    return f"Against running alone, the other jobs make {listed(clauses, most=4, conjunction='and')}."


def _against_closed_form(job: Figures) -> str:
    if not job["analytic_time_s"]:
        return ""
    what, gap = "time", job["time_s"] / job["analytic_time_s"] - 1
    if is_serving(job):
        what, key = ("time per token", "tpot_s") if job["tpot_s"]["mean"] else ("time to the first token", "ttft_s")
        gap = job[key]["mean"] / job["analytic"][key] - 1
    relation = "within 1% of" if abs(gap) < _CLOSE else f"{percent(abs(gap))} {'above' if gap > 0 else 'below'}"
    return f"The simulated {what} is {relation} the closed form for a fabric without collisions."


def _congestion(network: Figures) -> str:
    if not network["bytes"]["nic"]:
        return "No traffic leaves the nodes."
    collisions, cross_rail = network["collisions"], network["cross_rail_collisions"]
    facts = [
        f"{count(collisions)} flows collide, {count(cross_rail)} across rails" if collisions else "No flows collide"
    ]
    if network["pause_s"]:
        doubt = " (a rough figure, since time was carried forward)" if is_carried_forward(network) else ""
        facts.append(f"ports are paused for {duration(network['pause_s'])} in all{doubt}")
    if network["drops"]:
        facts.append(f"there are {count(network['drops'])} drops")
    return f"{'; '.join(facts)}."
