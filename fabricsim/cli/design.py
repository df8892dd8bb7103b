"""`fabricsim design`."""

from pathlib import Path
from typing import Annotated

import typer

from fabricsim.cli.options import (
    Engine,
    Json,
    Plugins,
    ScenarioFile,
    Scheduler,
    Seed,
    Set,
    Vary,
    Workers,
    read_overrides,
    read_variations,
)
from fabricsim.cli.output import print_json, print_table, progress, say, warn

Budget = Annotated[str | None, typer.Option(metavar="USD", help="The most that the network may cost, as in 20M.")]
Power = Annotated[str | None, typer.Option(metavar="WATTS", help="The most that the network may draw, as in 500kW.")]
GpuPrice = Annotated[str | None, typer.Option(metavar="USD", help="To buy one GPU with its share of the node.")]
Free = Annotated[
    list[str] | None, typer.Option(metavar="KEY,KEY", help="Search these keys even if the fabric sets them, or `all`.")
]
Seeds = Annotated[int, typer.Option(metavar="N", help="Runs of each fabric that is on the front or near it.")]
MaxRuns = Annotated[int, typer.Option(metavar="N", help="The most runs to simulate.")]
Prune = Annotated[bool, typer.Option(help="Skip the fabrics that the model and the bill rule out.")]
Folder = Annotated[
    Path, typer.Option(metavar="FOLDER", help="For the table, the report, the winner, and the runs to resume from.")
]


def design(
    file: ScenarioFile,
    budget: Budget = None,
    power_limit: Power = None,
    gpu_price: GpuPrice = None,
    free: Free = None,
    vary: Vary = None,
    seeds: Seeds = 3,
    max_runs: MaxRuns = 120,
    prune: Prune = True,
    out: Folder = Path("out/design"),
    settings: Set = None,
    plugins: Plugins = None,
    engine: Engine = None,
    seed: Seed = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Search the fabric keys that a scenario leaves open, and say which fabric to buy. Run it again to resume."""
    from fabricsim.report.writing import check_report_target, write_report
    from fabricsim.studies.design import study
    from fabricsim.studies.design.tables import alternatives_table, front_table, search_sentence

    check_report_target(out / "design.html")
    with progress("design") as on_progress:
        table = study.design(
            file,
            budget_usd=budget,
            power_limit_w=power_limit,
            gpu_price_usd=gpu_price,
            free=free or (),
            vary=read_variations(vary),
            seeds=seeds,
            max_runs=max_runs,
            prune=prune,
            out=out,
            overrides=read_overrides(settings, engine, seed),
            workers=workers,
            scheduler=scheduler,
            on_progress=on_progress,
        )
    about = table.attrs
    warn(*about["warnings"])
    page = write_report(table, out / "design.html")
    if as_json:
        print_json({**about, "simulated": table.to_dict("records")})
        return
    for shown in (front_table(table), alternatives_table(table)):
        if shown.rows:
            print_table(*shown)
    say(f"{about['recommendation']}\n")
    for heading, key in (("What would change the answer", "what_would_change_it"), ("Assumed", "assumptions")):
        if about[key]:
            say("\n".join([f"{heading}:", *(f"- {sentence}" for sentence in about[key]), ""]))
    say(search_sentence(table))
    say(f"Wrote {out / study.WINNER_FILE}, {out / 'design.csv'} and the plot in {page}.")
