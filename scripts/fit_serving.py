"""Fits the serving engines' costs to the published latencies that ship with the package.

    python scripts/fit_serving.py [--rounds N] [--write]

Each round simulates the runs once for every cost, and solves the linearised problem. From the last round's it also
predicts each source, a model on a GPU, from a fit without it.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from catalog_text import write_fitted, write_left_out
from scipy.optimize import least_squares

from fabricsim.arrays import Floats
from fabricsim.jobs.likenesses import serving_likeness
from fabricsim.jobs.placing import place_jobs
from fabricsim.jobs.serving.model import ServingModel
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.scenario.models.server import server_named
from fabricsim.studies.measured.serving_runs import published_serving

PRIORS = {
    "kernel_launch_share": 0.7,
    "matmul_speed": 1.0,
    "all_reduce_latency_s": 6e-6,
    "step_overhead_s": 800e-6,
    "sequence_overhead_s": 10e-6,
    "layer_launch_s": 800e-6,
    "request_overhead_s": 20e-3,
    "tokenizing_s": 3e-6,
}
# A cost that is this factor from its prior counts as one measurement that is off by NOISE.
PRIOR_FACTORS = {"matmul_speed": 1.04}
PRIOR_FACTOR = 1.4
NOISE = 0.05  # errors beyond this count in proportion, not squared
TTFT_WEIGHT = 0.25  # those times scatter so much more
UNSTATED_WEIGHT = 0.3  # of runs whose settings and statistic are not stated
NUDGE = 0.15  # of a cost's logarithm, for the slopes; far enough to outweigh the reordering of requests


def log_errors(name: str, runs: pd.DataFrame, logs: Floats) -> Floats:
    """Return the logarithm of predicted ÷ measured TPOT for each run, and then of TTFT."""
    server = server_named(name).model_copy(update=dict(zip(PRIORS, np.exp(logs).tolist(), strict=True)))
    means_s = pd.DataFrame(ServingModel(job, server).closed_forms for job in runs.job)
    ratios: Floats = np.concatenate([means_s[key] / runs[key].to_numpy() for key in ("tpot_s", "ttft_s")])
    return np.log(ratios)


def best_step(logs: Floats, errors: Floats, slopes: Floats, trust: Floats) -> Floats:
    """Return the change of the costs' logarithms that best fits runs of these weights, if errors are linear in it."""
    weights = np.append(trust, TTFT_WEIGHT * trust)
    from_priors = logs - np.log(list(PRIORS.values()))
    prior_spreads = np.log([PRIOR_FACTORS.get(key, PRIOR_FACTOR) for key in PRIORS])

    def residuals(step: Floats) -> Floats:
        scaled = (errors + slopes @ step) / NOISE
        softened = scaled / (1 + scaled**2) ** 0.25
        return np.append(np.sqrt(weights) * softened, (from_priors + step) / prior_spreads)

    return np.asarray(least_squares(residuals, 0 * logs, bounds=(-0.7, 0.7)).x)


def fit(name: str, runs: pd.DataFrame, rounds: int) -> tuple[Floats, pd.DataFrame]:
    """Return the logarithms of an engine's costs, starting from the catalog's, and the runs' errors."""
    logs = np.log([getattr(server_named(name), key) for key in PRIORS])
    errors = log_errors(name, runs, logs)
    trust = np.where(runs.source.str.contains("inferencex"), 1.0, UNSTATED_WEIGHT)
    for _ in range(rounds):
        slopes = np.column_stack([log_errors(name, runs, logs + nudge) - errors for nudge in NUDGE * np.eye(len(logs))])
        slopes /= NUDGE
        logs = logs + best_step(logs, errors, slopes, trust)
        errors = log_errors(name, runs, logs)
    left_out = errors.copy()
    for source in runs.source.unique():
        is_own = (runs.source == source).to_numpy()
        left_out += np.tile(is_own, 2) * (slopes @ best_step(logs, errors, slopes, trust * ~is_own))
    columns = np.expm1([*np.split(errors, 2), *np.split(left_out, 2)]).T
    return logs, pd.DataFrame(columns, runs.index, ["TPOT", "TTFT", "TPOT left out", "TTFT left out"])


def main() -> None:
    """Read the options, fit each engine, print the median errors, and write the catalog if asked to."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 10))
    parser.add_argument("--write", action="store_true", help="write the costs into the catalog")
    options = parser.parse_args()
    table, parts = pd.DataFrame(published_serving()), []
    table["job"] = [place_jobs(load_scenario(scenario))[0] for scenario in table.scenario]
    for name, runs in table.groupby("software"):
        logs, errors = fit(str(name), runs, options.rounds)
        parts.append(errors)
        values = dict(zip(PRIORS, np.exp(logs), strict=True))
        print(name, *(f"  {key}: {value:.3g}" for key, value in values.items()), sep="\n")
        for key, value in values.items() if options.write else ():
            write_fitted("servers", str(name), key, value)
    errors = pd.concat(parts).sort_index()
    if options.write:
        likenesses = [serving_likeness(job.spec, job.platform.hardware.gpu, uses_fabric=False) for job in table.job]
        write_left_out(table.source, likenesses, errors["TPOT left out"])
        write_left_out(
            table.source, [replace(each, table="first_tokens") for each in likenesses], errors["TTFT left out"]
        )
    errors = errors.abs()
    by_source = errors.groupby(table.source).median()
    by_source.loc["all"] = errors.median()
    print(by_source.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
