"""Advice that names a command or a flag, with its wording for the web page, which has neither.

A message holds the first wording, so that a saved result reads alike wherever it was made. The page swaps it.
"""

ON_THE_PAGE: dict[str, str] = {}


def _worded(in_the_shell: str, on_the_page: str) -> str:
    ON_THE_PAGE[in_the_shell] = on_the_page
    return in_the_shell


ONE_ENGINE = _worded("choose one with --engine", "choose one engine")
MORE_SEEDS = _worded("Ask for more with --seeds", "Ask for more seeds")
CHECK_WITH_SEEDS = _worded("Check it with --seeds", "Check it with more seeds")
FREE_ALL = _worded("Use --free all", "Let the search change the fabric's settings")
MORE_RUNS = _worded("Raise --max-runs", "Set some of the fabric's keys to narrow it")
JSON_HAS = _worded("--json has", "result.json has")
LOAD_PLUGIN = _worded("load it with --plugin FILE, or import it in Python", "this server was started without it")
RUN_LOCALLY = _worded("or use `fabricsim run`", "or run the downloaded scenario on your own machine")
RUN_SCENARIO = _worded("Use `fabricsim run`", "Drop it in by itself")
IMPORT_FILE = _worded("use `fabricsim import`", "use the tab Script or config")
REPLAY_JOBS = _worded("Replay it with `fabricsim fleet SCENARIO --trace FILE`", "Only the command line reads these")
PLAN_LAYOUT = _worded(" `fabricsim plan` finds a better layout.", "")
IMPORT_PROFILE = _worded(
    "Give `fabricsim import` the file as the profiler wrote it", "Only the command line reads these"
)
USE_LOG = _worded("Use `fabricsim calibrate` or `fabricsim bench --against`", "Only the command line reads these")
OTHER_CLUSTER = _worded(
    "Import with --set cluster.nodes=N and --set fabric.topology=NAME for another", "Change GPUs for another"
)
OTHER_GPUS = _worded("Import with --set jobs.0.gpus=N", "Fill in GPUs")
NAME_MODEL = _worded("to the command, or name one with --set jobs.0.model=NAME", "to the files, or fill in Model")
SET_CANNOT_CHANGE = _worded("which --set cannot change", "which cannot be changed")
TIME_UNIT = _worded("--time-unit ps or --time-unit us", "the Time unit field")
