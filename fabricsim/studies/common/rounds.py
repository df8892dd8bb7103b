"""Runs for a study that decides on each round from the last: the workers stay warm, and answers can be kept."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from fabricsim.errors import ScenarioError, SimulationError
from fabricsim.registry.plugin import PluginError
from fabricsim.runners.backend import Backend, Call
from fabricsim.runners.opening import check_one_backend, open_backend
from fabricsim.runners.packed_scenario import PackedScenario, Packer
from fabricsim.scenario.schema import Scenario
from fabricsim.studies.common.batch import WORTH_WORKERS_S, compile_kernels
from fabricsim.studies.common.kept_runs import KeptRuns
from fabricsim.studies.common.variants import check_positive

Answer = dict[str, Any]
Question = Callable[[Scenario], Answer]
"""A function at the top of a module, whose answer JSON can hold."""
Outcome = Answer | ScenarioError | SimulationError


class Rounds:
    """Asks questions of scenarios: in this process until they prove slow, then on every core or a Dask cluster."""

    def __init__(self, engine: str, workers: int | None, scheduler: str | None, keep_in: Path | None = None) -> None:
        check_positive(workers=1 if workers is None else workers)
        check_one_backend(workers, scheduler)
        self.resumed = 0  # answers that an earlier study had kept
        self._engine, self._workers, self._scheduler = engine, workers, scheduler
        self._kept = None if keep_in is None else KeptRuns(keep_in)
        self._packer, self._exits = Packer(), ExitStack()
        self._backend: Backend | None = None
        self._work_s = 0.0  # done in this process, or announced

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def expect(self, work_s: float) -> None:
        """Announce roughly so many seconds of work, so that workers start before the first of it if it is long."""
        self._work_s += work_s

    def ask(
        self, question: Question, scenarios: Sequence[Scenario], on_answer: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        """Return the answer for each scenario, or the error that says why it cannot be run."""
        digests = [self._digest(question, scenario) for scenario in scenarios]
        found = (self._kept.find(digest) if self._kept and digest else None for digest in digests)
        outcomes: dict[int, Outcome] = {index: answer for index, answer in enumerate(found) if answer}
        self.resumed += len(outcomes)
        to_do = [index for index in range(len(scenarios)) if index not in outcomes]
        for position, outcome in self._attempt(question, [scenarios[index] for index in to_do]):
            outcomes[to_do[position]] = outcome
            if self._kept and (digest := digests[to_do[position]]) and isinstance(outcome, dict):
                self._kept.keep(digest, outcome)
            on_answer()
        return [outcomes[index] for index in range(len(scenarios))]

    def ask_all(
        self, question: Question, scenarios: Sequence[Scenario], on_answer: Callable[[], None] = lambda: None
    ) -> list[Answer]:
        """Return the answer for each scenario, or raise the first error."""
        answers = []
        for outcome in self.ask(question, scenarios, on_answer):
            if isinstance(outcome, Exception):
                raise outcome
            answers.append(outcome)
        return answers

    def _attempt(self, question: Question, scenarios: list[Scenario]) -> Iterator[tuple[int, Outcome]]:
        done = 0
        while done < len(scenarios) and self._open_if_worthwhile() is None:
            started_s = time.process_time()
            outcome = _answer(question, scenarios[done])
            self._work_s += time.process_time() - started_s
            yield done, outcome
            done += 1
        if self._backend is None or done == len(scenarios):
            return
        calls = [self._call(question, scenario) for scenario in scenarios[done:]]
        with closing(self._backend.run_each(calls, on_wait=lambda: None)) as attempts:
            for position, outcome in attempts:
                if isinstance(outcome, Exception):  # no fault of the scenario, such as a worker's death
                    raise outcome
                yield done + position, outcome[0]

    def _open_if_worthwhile(self) -> Backend | None:
        import loky

        is_due = self._workers is not None or self._work_s > WORTH_WORKERS_S
        workers = None if self._scheduler else self._workers or loky.cpu_count()
        if self._backend is None and (workers is None or (workers > 1 and is_due)):
            warm_up = partial(compile_kernels, {self._engine})
            self._backend = self._exits.enter_context(open_backend(workers, self._scheduler, warm_up))
        return self._backend

    def _call(self, question: Question, scenario: Scenario) -> Call:
        """Return the call that answers a question. Only another machine needs copies of the scenario's files."""
        sent = self._packer.pack(scenario) if self._scheduler else scenario
        return Call(_answer_in_worker, (question, sent), self._packer.plugins_of(scenario))

    def _digest(self, question: Question, scenario: Scenario) -> str | None:
        try:
            digest = self._kept and self._packer.pack(scenario).digest
        except PluginError:  # it cannot be told whether its code has changed
            return None
        return f"{question.__name__}-{digest}" if digest else None


def _answer(question: Question, scenario: Scenario) -> Outcome:
    try:
        return question(scenario)
    except (ScenarioError, SimulationError) as error:
        return error


def _answer_in_worker(question: Question, scenario: Scenario | PackedScenario) -> tuple[Outcome]:
    """Return the outcome in a tuple, which tells a scenario's error from one that the back end reports."""
    if isinstance(scenario, Scenario):
        return (_answer(question, scenario),)
    with scenario.opened() as opened:
        return (_answer(question, opened),)
