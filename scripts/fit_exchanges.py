"""Fits the dispatchers' costs to the published times of DeepEP's exchanges, on the closed form.

    python scripts/fit_exchanges.py [--write]

It also predicts each source from a fit without it, and each of its numbers of GPUs likewise. With --write, the latter
errors go to the catalog's left_out_exchanges.csv, since one of the two sources alone cannot fix the costs.
"""

import argparse

import numpy as np
import pandas as pd
from catalog_text import write_fitted, write_left_out
from scipy.optimize import least_squares

from fabricsim.analytic.experts import expert_exchange_s
from fabricsim.arrays import Floats
from fabricsim.jobs.expert_exchange.model import ExpertExchangeModel
from fabricsim.jobs.placing import place_jobs
from fabricsim.scenario.loading.load import load_scenario
from fabricsim.scenario.models.dispatcher import dispatcher_named
from fabricsim.studies.measured.exchange_runs import published_exchanges

NOISE = 0.05  # errors beyond this count in proportion, not squared
PRIOR_WEIGHT = 0.03  # a cost e times its prior counts as one measurement that is this far off
SHARED_PRIORS = {"dispatch_speed": 0.7, "combine_speed": 0.7, "hca_efficiency": 0.9}
PRIORS = {
    "deepep": {
        "dispatch_launch_s": 40e-6,
        "combine_launch_s": 40e-6,
        "handshake_s": 30e-6,
        "forwarding_dispatch_speed": 0.5,
        "forwarding_combine_speed": 0.5,
        **SHARED_PRIORS,
    },
    "deepep-low-latency": {"dispatch_launch_s": 10e-6, "combine_launch_s": 10e-6, "handshake_s": 5e-6, **SHARED_PRIORS},
}

Values = dict[str, float]


def log_errors(name: str, runs: pd.DataFrame, values: Values) -> Floats:
    """Return the logarithm of predicted ÷ measured time for each run of a dispatcher that has these costs."""
    dispatcher = dispatcher_named(name).model_copy(update=values)
    times_s = [expert_exchange_s(job.group, job.exchange, job.routing, dispatcher=dispatcher) for job in runs.model]
    return np.log(times_s / runs.time_s.to_numpy())


def fit(name: str, runs: pd.DataFrame) -> Values:
    """Return the costs that best fit a dispatcher's runs."""
    priors = PRIORS[name]
    log_priors = np.log(list(priors.values()))

    def values_of(logs: Floats) -> Values:
        return dict(zip(priors, np.exp(logs), strict=True))

    def residuals(logs: Floats) -> Floats:
        return np.append(log_errors(name, runs, values_of(logs)), PRIOR_WEIGHT * (logs - log_priors))

    # No share exceeds 1, and no time a second.
    return values_of(least_squares(residuals, log_priors, bounds=(-np.inf, 0), loss="soft_l1", f_scale=NOISE).x)


def main() -> None:
    """Read the options, fit each dispatcher, print the errors, and write the catalog if asked to."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="write the costs into the catalog")
    options = parser.parse_args()
    table = pd.DataFrame(published_exchanges())
    table["model"] = [ExpertExchangeModel(place_jobs(load_scenario(scenario))[0]) for scenario in table.scenario]
    table["dispatcher"] = [model.routing.dispatcher_name for model in table.model]
    for name, runs in table.groupby("dispatcher"):
        values = fit(name, runs)
        print(name, *(f"  {key}: {value:.3g}" for key, value in values.items()), sep="\n")
        table.loc[runs.index, "fitted"] = np.expm1(log_errors(name, runs, values))
        for column, keys in (("size left out", ["source", "gpus"]), ("source left out", ["source"])):
            for _, own in runs.groupby(keys):
                table.loc[own.index, column] = np.expm1(log_errors(name, own, fit(name, runs.drop(own.index))))
        for key, value in values.items() if options.write else ():
            write_fitted("dispatchers", name, key, value)
    errors = table[["fitted", "size left out", "source left out"]].abs()
    by_source = errors.groupby(table.source + " " + table.kernel).mean()
    by_source.loc["all"] = errors.mean()
    print(by_source.to_string(float_format="{:.1%}".format))
    if options.write:
        write_left_out(table.source, [model.likeness for model in table.model], table["size left out"])


if __name__ == "__main__":
    main()
