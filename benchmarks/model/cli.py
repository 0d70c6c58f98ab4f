"""The commands of the suites that need a model, and `report`."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from openai import OpenAI
from typer import Option

from benchmarks.model import allowed, facts, long_todo, quota, recovery, thinking, todo
from benchmarks.model.chat import Json
from benchmarks.model.chores import FEWEST_PARTS, MOST_PARTS
from benchmarks.model.endpoint import Budget, Endpoint
from benchmarks.model.plan import Plan
from benchmarks.model.report import write_report
from benchmarks.model.runner import Job, Run
from benchmarks.model.trials import BenchmarkError
from statusbar.tokens import count_tokens

_SUITES = {"allowed": allowed, "quota": quota, "todo": todo, "long-todo": long_todo, "recovery": recovery}


@dataclass
class LiveSuite:
    """Have a model work through seeded scenarios, with and without the bar. Run it again to resume."""

    context: typer.Context
    base_url: Annotated[str, Option(envvar="OPENAI_BASE_URL", help="The base URL of a Chat Completions API.")]
    model: Annotated[str, Option(envvar="STATUSBAR_MODEL", help="The model's name at that URL.")]
    out: Annotated[Path, Option(file_okay=False, help="The folder for trials.jsonl, report.md and chart.png.")]
    quick: Annotated[bool, Option("--quick", help="Run only a few trials, to check the set-up.")] = False
    seeds: Annotated[
        int | None, Option(min=1, help="How many scenarios to generate.", show_default="40; thinking: 10")
    ] = None
    first_seed: Annotated[int, Option(min=0, help="The seed of the first scenario.")] = 0
    arms: Annotated[str | None, Option(help="The set-ups to compare, such as none,bar.", show_default="all")] = None
    concurrency: Annotated[int, Option(min=1, help="How many requests to send at once.")] = 1
    max_reply_tokens: Annotated[int, Option(min=1, help="Cut off a reply at this many tokens.")] = 4096
    body: Annotated[str, Option(help='JSON fields for every request, such as {"temperature": 0}.')] = "{}"
    call_body: Annotated[str, Option(help="More JSON fields, for a request that requires a tool call.")] = "{}"
    timeout: Annotated[float, Option(min=1, help="How many seconds to wait for one request.")] = 1800
    max_total_tokens: Annotated[
        int | None, Option(min=1, help="Stop once all the runs in the folder have used this many tokens.")
    ] = None
    max_usd: Annotated[
        float | None, Option(min=0, help="Stop once all the runs in the folder have cost this many dollars.")
    ] = None
    price_as: Annotated[str | None, Option(help="Compute the cost at this other model's list prices.")] = None
    refresh_every: Annotated[int | None, Option(min=1, help="Send a full bar this often, in place of the default.")] = (
        None
    )
    system_note: Annotated[bool, Option(help="Add bar.system_note to the prompt where a bar is shown.")] = False

    def __post_init__(self) -> None:
        self._run_live()

    def _run_live(self, **scenario: Any) -> None:
        suite = _SUITES[str(self.context.info_name)]
        with _explained():
            self._run(suite.ARMS, suite.jobs, 2 if self.quick else 40, **scenario)

    def _run(
        self, all_arms: tuple[str, ...], make_jobs: Callable[[Plan], list[Job]], usual_seeds: int, **scenario: Any
    ) -> None:
        """`scenario` holds the fields of `Plan` that only this suite has."""
        arms = tuple(dict.fromkeys(arm.strip() for arm in self.arms.split(","))) if self.arms else all_arms
        seeds = range(self.first_seed, self.first_seed + (self.seeds or usual_seeds))
        jobs = make_jobs(Plan(seeds, arms, self.refresh_every, self.system_note, **scenario))
        _require_vocabulary()
        client = OpenAI(
            base_url=self.base_url, api_key=os.environ.get("OPENAI_API_KEY") or "none", timeout=self.timeout
        )
        budget = Budget(self.max_total_tokens, self.max_usd)
        body, call_body = _read_body(self.body, "--body"), _read_body(self.call_body, "--call-body")
        endpoint = Endpoint(client, self.model, self.max_reply_tokens, body, self.price_as, budget, call_body)
        setup = {
            "max_reply_tokens": self.max_reply_tokens,
            "body": body,
            "call_body": call_body or None,
            "price_as": self.price_as,
            "refresh_every": self.refresh_every,
            "system_note": self.system_note,
            **scenario,
        }
        run = Run(str(self.context.info_name), endpoint, self.out, setup, self.concurrency)
        missing = run.play(jobs)
        if missing:
            reason = budget.stop_reason or "their requests failed"
            print(f"{missing} trials are missing: {reason}. Run the command again to resume.", file=sys.stderr)
        if run.too_long:
            print(
                f"Too long for the model's context: {'; '.join(sorted(run.too_long))}. "
                "These need a larger context, a lower --max-reply-tokens or, for thinking, shorter --lengths.",
                file=sys.stderr,
            )
        print(write_report(self.out))
        raise typer.Exit(1 if missing else 0)


@dataclass
class TunedSuite(LiveSuite):
    """Run a model on the cases that are meant for tuning, or on those held out from it. Run it again to resume."""

    held_out: Annotated[bool, Option(help="Use the phrasings, faults or tasks that are kept for published runs.")] = (
        False
    )

    def __post_init__(self) -> None:
        self._run_live(held_out=self.held_out)


@dataclass
class LongSuite(TunedSuite):
    """Have a model do tasks of 8 to 15 parts, with and without a TODO list. Run it again to resume."""

    noise: Annotated[int, Option(min=0, help="How many useless sentences each tool result has.")] = Plan.noise
    most_parts: Annotated[
        int, Option(min=FEWEST_PARTS, max=MOST_PARTS, help="The most parts that one task may have.")
    ] = Plan.most_parts

    def __post_init__(self) -> None:
        self._run_live(held_out=self.held_out, noise=self.noise, most_parts=self.most_parts)


@dataclass
class ThinkingSuite(LiveSuite):
    """Ask a model about histories of growing length, with and without the bar. Run it again to resume."""

    lengths: Annotated[
        str | None, Option(help="How many calls the histories have.", show_default="5,25,50,100,200")
    ] = None
    records: Annotated[
        int | None, Option(min=0, help="How many seeds also get the history of 100 records.", show_default="all")
    ] = None
    kinds: Annotated[
        str | None, Option(help="The kinds of question to ask, such as count,limit.", show_default="all")
    ] = None
    questions: Annotated[
        int | None, Option(min=1, help="The most questions to ask about one history.", show_default="all")
    ] = None
    mid_run: Annotated[
        bool, Option(help="Put the question in a tool's result, where the bar is brief, and not in a user's turn.")
    ] = False

    def __post_init__(self) -> None:
        try:
            lengths = [int(part) for part in (self.lengths or ("5,15" if self.quick else "5,25,50,100,200")).split(",")]
        except ValueError:
            raise typer.BadParameter("expected whole numbers, such as 5,25,100", param_hint="--lengths") from None
        records = self.records if self.records is not None else 0 if self.quick else sys.maxsize
        kinds = [kind.strip() for kind in self.kinds.split(",")] if self.kinds else thinking.KINDS
        make_jobs = partial(thinking.jobs, lengths=lengths, records=records, kinds=kinds, questions=self.questions)
        with _explained():
            self._run(thinking.ARMS, make_jobs, 1 if self.quick else 10, mid_run=self.mid_run)


@dataclass
class FactsSuite(LiveSuite):
    """Ask a model about what its tools returned, with and without facts. Run it again to resume."""

    cases: Annotated[str, Option(help="The cases to run, with commas between them.")] = ",".join(facts.CASES)

    def __post_init__(self) -> None:
        make_jobs = partial(facts.jobs, cases=list(dict.fromkeys(case.strip() for case in self.cases.split(","))))
        with _explained():
            self._run(facts.ARMS, make_jobs, 2 if self.quick else 40)


def report(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="The --out folder of an earlier run.")],
) -> None:
    """Rebuild report.md and chart.png from a folder's trials.jsonl."""
    with _explained():
        print(write_report(folder))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (BenchmarkError, OSError) as error:
        sys.exit(str(error))


def _require_vocabulary() -> None:
    """Fail before anything is spent, rather than at the first reply that needs counting."""
    try:
        count_tokens("")
    except RuntimeError as error:
        raise BenchmarkError(str(error)) from error


def _read_body(text: str, option: str) -> Json:
    try:
        body = json.loads(text)
    except ValueError as error:
        raise BenchmarkError(f"{option} is not JSON: {error}") from error
    if not isinstance(body, dict):
        raise BenchmarkError(f"{option} must be a JSON object.")
    return body
