"""Run a suite's trials: in order, resumably, and past failed requests."""

import re
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from benchmarks.model.endpoint import BadReply, Endpoint, Stopped
from benchmarks.model.trials import BenchmarkError, Trial, append_trial, read_trials, start_log

MAX_FAILURES_IN_A_ROW = 5
# Servers share no error code for this.
_TOO_LONG = re.compile(r"context.(length|size|window)|too long|maximum (number of tokens|prompt length)", re.I)


@dataclass(frozen=True)
class Job:
    """One arm of one scenario. Its items run one after another, so that each finds the history in the prompt cache."""

    scenario: str
    seed: int
    arm: str
    items: Sequence[str]
    play: Callable[[Endpoint, Trial], None]


@dataclass
class Run:
    suite: str
    endpoint: Endpoint
    folder: Path
    setup: dict[str, Any]
    concurrency: int = 1

    def __post_init__(self) -> None:
        self._progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
        self._task = self._progress.add_task(self.suite)
        self._lock = threading.Lock()
        self._failures_in_a_row = 0
        self._commit = _commit()
        self.too_long: set[str] = set()

    def play(self, jobs: Sequence[Job]) -> int:
        """Play every trial that the folder lacks. Returns how many it still lacks."""
        done = self._resume()
        pending = [(job, [item for item in job.items if (job.scenario, item, job.arm) not in done]) for job in jobs]
        total = sum(len(job.items) for job in jobs)
        self._progress.update(self._task, total=total, completed=total - sum(len(items) for _, items in pending))
        with self._progress, ThreadPoolExecutor(self.concurrency) as pool:
            try:
                list(pool.map(lambda entry: self._play_job(*entry), pending))
            except KeyboardInterrupt:
                self.endpoint.budget.stop("it was interrupted")
                self._say("Waiting for the requests in flight.")
            except Exception:
                self.endpoint.budget.stop("a trial raised an error")
                raise
        return total - int(self._progress.tasks[0].completed)

    def _resume(self) -> set[tuple[str, str, str]]:
        trials = read_trials(self.folder)
        wanted = {"suite": self.suite, "model": self.endpoint.model, **self.setup}
        for trial in trials:
            self.endpoint.budget.spend(trial.prompt_tokens + trial.completion_tokens, trial.cost_usd)
            found = {"suite": trial.suite, "model": trial.model, **trial.setup}
            changed = [name for name in wanted if found.get(name) != wanted[name]]
            if changed and trial.error is None:
                name = changed[0]
                raise BenchmarkError(
                    f"{self.folder} holds trials with {name} {found.get(name)!r}, not {wanted[name]!r}. "
                    "Use another --out."
                )
        start_log(self.folder, trials)
        return {(*trial.pair, trial.arm) for trial in trials if trial.error is None}

    def _play_job(self, job: Job, items: list[str]) -> None:
        for item in items:
            trial = Trial(
                suite=self.suite,
                model=self.endpoint.model,
                setup=self.setup,
                commit=self._commit,
                arm=job.arm,
                seed=job.seed,
                scenario=job.scenario,
                item=item,
            )
            try:
                job.play(self.endpoint, trial)
            except Stopped as stop:
                if not trial.requests:
                    return
                trial.error = f"unfinished: {stop}"  # Kept so that what it spent still counts against the cap.
            except (openai.APIError, BadReply) as error:
                trial.error = f"{type(error).__name__}: {error}"[:300]
                if isinstance(error, openai.BadRequestError) and _TOO_LONG.search(str(error)):
                    # Its other items would not fit either, but shorter scenarios may.
                    self.too_long.add(job.scenario)
                    self._record(trial, endpoint_works=True)
                    return
            self._record(trial, endpoint_works=trial.error is None)

    def _record(self, trial: Trial, endpoint_works: bool) -> None:
        with self._lock:
            append_trial(self.folder, trial)
            self._failures_in_a_row = 0 if endpoint_works else self._failures_in_a_row + 1
            if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                self.endpoint.budget.stop(f"{MAX_FAILURES_IN_A_ROW} trials in a row failed, last with {trial.error!r}")
            if trial.error is None:
                self._progress.advance(self._task)
            task = self._progress.tasks[0]
            outcome = repr(trial.error) if trial.error else "right" if trial.correct else "wrong"
            self._say(f"{task.completed:.0f}/{task.total:.0f} {trial.scenario}, {trial.item}, {trial.arm}: {outcome}")

    def _say(self, text: str) -> None:
        self._progress.console.print(text, markup=False, highlight=False, soft_wrap=True)


def _commit() -> str:
    """The checkout's, marked if it has changes, or "" outside one."""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
