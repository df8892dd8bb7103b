"""The sentence that ends a comparison: which contender wins, by how much and why, or that none does."""

from collections.abc import Callable, Iterator, Sequence

from fabricsim.registry.engines import simulates
from fabricsim.studies.common.differences import ignored_keys_note, moved_defaults_note
from fabricsim.studies.common.ranking import LEVEL_WITHIN, Gap, Ranking, rank
from fabricsim.studies.common.variant_runs import CONFIDENCE, VariantRuns
from fabricsim.studies.common.variants import describe
from fabricsim.studies.compare.serving import latency_cause, serving_notes
from fabricsim.text.advice import MORE_SEEDS, ONE_ENGINE
from fabricsim.text.quantities import count, dollars, duration, listed, percent, size
from fabricsim.views.verdict import PART_PHRASES

_NOTABLE = 1.05
_MOST_JOBS_TOLD = 3
_BEHIND = {
    "time_s": "takes {} longer",
    "relative_throughput": "has {} less relative throughput",
    "latency_mean_s": "has {} more mean latency",
    "within_promise": "serves {} fewer requests within the promise",
}


def verdicts(settings: Sequence[Sequence[VariantRuns]]) -> list[str]:
    """Return a verdict for each setting that has more than one contender."""
    return [verdict(contenders) for contenders in settings if len(contenders) > 1]


def verdict(contenders: Sequence[VariantRuns]) -> str:
    """Return a paragraph on which of two or more contenders is best, by how much, why and at what cost."""
    ranking = rank(contenders)
    best, others = ranking.best, [gap.variant for gap in ranking.gaps]
    beaten = [gap.variant for gap in ranking.gaps if gap.is_behind]
    setting = describe(dict(list(best.labels.items())[:-1]))
    if not beaten or best.is_beyond_the_engine:
        cause = ""
    elif ranking.by_throughput:
        cause = _jobs_that_lose(beaten[0], best)
    elif ranking.by_requests:
        cause = f"{latency_cause(beaten[0], best)} {_cause(beaten[0], best, may_be_silent=True)}".strip()
    else:
        cause = _cause(beaten[0], best)
    sentences = [
        f"With {setting}, {_outcome(ranking, str)}." if setting else f"{_outcome(ranking, str.capitalize)}.",
        ignored_keys_note(contenders),
        cause,
        *serving_notes(contenders, best),
        moved_defaults_note(contenders),
        *([] if ranking.by_throughput else _other_jobs(best, others)),
        _price(best, others),
        *_caveats(contenders, ranking),
    ]
    return " ".join(filter(None, sentences))


def _outcome(ranking: Ranking, as_opening: Callable[[str], str]) -> str:
    """Return the verdict's first sentence. `as_opening` gives the letter case of words that are not a name."""
    best, seeds = ranking.best, len(ranking.best.runs)
    is_sure = seeds > 1 or not any(map(simulates, best.runs["engine"]))
    close = [gap for gap in ranking.gaps if not gap.is_behind]
    losses = "; ".join(_loss(gap, ranking) for gap in ranking.gaps if gap.is_behind)
    rest = f"; {losses}" if losses else ""
    if best.is_beyond_the_engine and not ranking.gaps[-1].is_identical:
        widest = ranking.gaps[-1]
        return (
            f"{as_opening('no verdict')}: {_loss(widest, ranking)}, but the engine does not model what sets them apart"
        )
    if not close:
        return f"{best.name} {'wins' if is_sure else 'leads on one seed'}: {losses}"
    names = _names([best, *(gap.variant for gap in close)])
    if not ranking.is_settled:
        widest = [gap for gap in close if gap.is_open][-1]
        return (
            f"{as_opening('not enough seeds')}: {seeds} cannot tell {names} apart, although on average "
            f"{widest.variant.name} {_behind(widest, ranking)}{rest}"
        )
    if all(gap.is_identical for gap in close):
        opening = "no verdict" if best.lines("ignored_keys") else "no difference"
        level = f"{names} give exactly the same result on {'every' if seeds > 1 else 'one'} seed"
    elif not is_sure:
        opening, level = "not enough seeds", f"{names} are {_amount(close[-1])} apart on one seed"
    else:
        opening, level = "no winner", f"{names} are within {LEVEL_WITHIN:.0%} of each other ({_amount(close[-1])})"
    return f"{level}{rest}" if losses else f"{as_opening(opening)}: {level}"


def _names(variants: Sequence[VariantRuns]) -> str:
    return listed((variant.name for variant in variants), most=None, conjunction="and")


def _amount(gap: Gap) -> str:
    digits = 1 if gap.share > 0.05 else 2
    share = f"{gap.share:.{digits}%}"
    return f"{share} ± {gap.margin:.{digits}%}" if gap.margin and gap.margin >= 5e-5 else share


def _behind(gap: Gap, ranking: Ranking) -> str:
    return _BEHIND[ranking.measure].format(_amount(gap))


def _loss(gap: Gap, ranking: Ranking) -> str:
    seeds = f" ({CONFIDENCE:.0%} confidence, {len(ranking.best.runs)} seeds)" if "±" in _amount(gap) else ""
    return f"{gap.variant.name} {_behind(gap, ranking)}{seeds}"


def _jobs_that_lose(loser: VariantRuns, best: VariantRuns) -> str:
    """Name the jobs that lose most with a contender, and any that gain."""
    theirs, ours = loser.job_throughputs, best.job_throughputs
    jobs = sorted(ours, key=lambda job: theirs[job] / ours[job])
    losing = [job for job in jobs if theirs[job] < ours[job]][:_MOST_JOBS_TOLD]
    gaining = [job for job in jobs if theirs[job] > _NOTABLE * ours[job]][-_MOST_JOBS_TOLD:]

    def changes(chosen: list[str]) -> str:
        clauses = (f"job {job} ({percent(theirs[job])} against {percent(ours[job])})" for job in chosen)
        return listed(clauses, conjunction="and")

    gains = f", though it gains in {changes(gaining)}" if gaining else ""
    return f"{loser.name} loses most in {changes(losing)}{gains}." if losing else ""


def _cause(loser: VariantRuns, best: VariantRuns, may_be_silent: bool = False) -> str:
    """Say why a contender lost, from what the runs measured: the part of the time that grew most, and the traffic."""
    facts = []
    growth_s = {
        part: time_s - best.exposed_s[part] for part, time_s in loser.exposed_s.items() if part in best.exposed_s
    }
    if growth_s and max(growth_s.values()) > 0:
        part = max(growth_s, key=lambda part: growth_s[part])
        facts.append(f"loses most to {PART_PHRASES.get(part, part)} (+{duration(growth_s[part])})")
    for column, phrase, show in [
        ("spine_bytes", "sends {} through the spines against {}", size),
        ("collisions", "has {} collisions against {}", count),
        ("pause_s", "pauses its ports for {} against {}", duration),
        ("drops", "has {} drops against {}", count),
    ]:
        theirs, ours = loser.mean(column), best.mean(column)
        if theirs is not None and ours is not None and theirs > _NOTABLE * ours and show(theirs) != show(ours):
            facts.append(phrase.format(show(theirs), show(ours)))
    if not facts:
        return "" if may_be_silent else _cause_without_congestion(loser, best)
    return f"Why: {loser.name} {listed(facts, most=None, conjunction='and')}."


def _cause_without_congestion(loser: VariantRuns, best: VariantRuns) -> str:
    theirs, ours = loser.mean("analytic_time_s"), best.mean("analytic_time_s")
    if theirs and ours and theirs - ours > (loser.time_s - best.time_s) / 2:
        return f"Why: even without collisions, the closed form gives it {duration(theirs)} against {duration(ours)}."
    if not any(map(simulates, loser.runs["engine"])):
        return f"Why: the model expects {loser.name} to lose more to contention; `run` shows its collisions."
    return "Neither collisions nor traffic through the spines explain it; compare the links of single runs."


def _other_jobs(best: VariantRuns, others: Sequence[VariantRuns]) -> Iterator[str]:
    """Yield a sentence for each shorter job whose time differs.

    A run lasts as long as its last job, which can hide that another job fares better elsewhere.
    """
    for job, ours in best.by_job("time_s").items():
        times_s = {variant.name: variant.by_job("time_s").get(job, ours) for variant in (best, *others)}
        fastest = min(times_s, key=lambda name: times_s[name])
        slowest = max(times_s, key=lambda name: times_s[name])
        if ours < best.time_s / _NOTABLE and times_s[slowest] > _NOTABLE * times_s[fastest]:
            yield (
                f"The shorter job {job} takes {duration(times_s[fastest])} with {fastest} and "
                f"{duration(times_s[slowest])} with {slowest}."
            )


def _price(best: VariantRuns, others: Sequence[VariantRuns]) -> str:
    cheapest = min([best, *others], key=lambda variant: variant.mean("cost_usd") or float("inf"))
    costs = [variant.mean("cost_usd") or 0.0 for variant in (best, *others)]
    lowest = cheapest.mean("cost_usd")
    if not lowest or max(costs) < 1.005 * lowest:
        return ""
    dearer = min(cost for cost in costs if cost >= 1.005 * lowest)
    return f"At the assumed prices {cheapest.name} costs least, {dollars(lowest)} against {dollars(dearer)}."


def _spines_are_idle(contenders: Sequence[VariantRuns]) -> bool:
    """Return whether the contenders differ in their fabric, and in none did traffic go up from a leaf."""
    varies_fabric = list(contenders[0].labels)[-1].startswith("fabric.")
    return varies_fabric and all(variant.mean("spine_bytes") == 0 for variant in contenders)


def _caveats(contenders: Sequence[VariantRuns], ranking: Ranking) -> list[str]:
    engines = sorted({engine for variant in contenders for engine in variant.runs["engine"]})
    tokens = [(variant.runs.get("tokens_per_s", 0) * variant.runs["time_s"]).mean() for variant in contenders]
    caveats = []
    if not any(map(simulates, engines)):
        caveats.append("These are the analytical model's expected times. Confirm a close result with --engine flow.")
    elif len(contenders[0].runs) == 1:
        caveats.append("One seed says nothing of the noise; use more.")
    if not ranking.is_settled and not ranking.best.is_beyond_the_engine:
        caveats.append(f"{MORE_SEEDS}; four times as many roughly halve the margin.")
    are_alike = all(gap.is_identical for gap in ranking.gaps) and not ignored_keys_note(contenders)
    if are_alike and _spines_are_idle(contenders):
        caveats.append(
            "No traffic reached a spine, so nothing above the leaves could matter. It would with more nodes, smaller "
            "switches or `placement: random`."
        )
    if are_alike and engines == ["flow"]:
        caveats.append("The flow engine has no queues, pauses or losses; if they differ in those, use --engine chunk.")
    if len(engines) > 1 and not any("engine" in key for key in contenders[0].labels):
        caveats.append(f"The runs used different engines ({', '.join(engines)}); {ONE_ENGINE}.")
    if ranking.measure == "time_s" and max(tokens) > _NOTABLE * min(tokens) > 0:
        fastest = max(contenders, key=lambda variant: variant.mean("tokens_per_s") or 0.0)
        caveats.append(f"The jobs do different amounts of work; {fastest.name} has the most tokens/s.")
    return caveats
