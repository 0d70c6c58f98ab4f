"""What a replay found. These fields are the `--json` format, so they are only ever added to."""

import json
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from statusbar import Count, QuotaUse, TargetCount, Todo
from statusbar.masking import mask_all

FORMAT_VERSION = 1


@dataclass(slots=True)
class CallError:
    step: int
    tool: str
    kind: str
    message: str
    hint: str
    retryable: bool


@dataclass(slots=True)
class Violation:
    step: int
    tool: str  # empty where a budget ends the run
    target: str
    reason: str
    refused: bool  # False for a limit that is only shown
    limit: str  # a quota's or a rule's name, "loop", "max_steps", or a part of the budget such as "budget.usd"
    by_rule: bool = False
    asks: bool = False  # it would not have run until a person had approved it


@dataclass(slots=True)
class CallMade:
    """Long arguments and results are cut."""

    tool: str
    arguments: str
    result: str | None
    refused: bool  # in the recording itself
    error: CallError | None = None
    violation: Violation | None = None
    commands: list[str] = field(default_factory=list)  # a shell call's, such as "git push"


@dataclass(slots=True)
class Step:
    """A turn of the model, what answered it, and the bar that follows."""

    number: int
    model: bool  # False for a user's message that follows no turn of the model; it keeps the number before it
    said: str
    calls: list[CallMade]
    late_errors: list[CallError]  # of calls made in earlier steps, which ran in the background
    user: str
    bar: str
    recorded_bar: str  # the one that the recording itself held here
    loop: str = ""  # the kind of loop that this step is part of
    todos: tuple[int, int] | None = None  # completed and total, where the list was written
    prompt_tokens: int | None = None  # of the request that asked for this turn, without bars
    resent_bar_tokens: int | None = None  # all the bars in that request
    output_tokens: int | None = None
    bar_tokens: int | None = None
    usd: float | None = None  # what its request cost, without bars
    seconds: float | None = None  # since the run began
    past_budget: bool = False  # the budget would have ended the run before this step

    @property
    def tokens(self) -> int:
        return (self.prompt_tokens or 0) + (self.output_tokens or 0)


def errors_of(step: Step) -> list[CallError]:
    return [*step.late_errors, *(call.error for call in step.calls if call.error)]


@dataclass(slots=True)
class Stretch:
    """What the steps after `step` spent."""

    step: int
    calls: int
    tokens: int | None
    usd: float | None = None


@dataclass(slots=True)
class LoopSeen:
    kind: str
    tools: tuple[str, ...]
    count: int
    since_step: int
    noticed_step: int
    until_step: int
    calls: int = 0  # these three are of the steps after `since_step`, up to `until_step`
    tokens: int | None = None
    usd: float | None = None


@dataclass(slots=True)
class Tokens:
    """Summed over all requests, apart from `bars_written`."""

    prompt: int
    output: int
    bars_sent: int
    bars_written: int


@dataclass(slots=True)
class ModelUse:
    """What a run's requests to one model took."""

    model: str
    estimated: bool  # counted from the text, since the log has no usage
    input: int = 0
    cached: int = 0  # the part of `input` that was read from the cache
    output: int = 0
    usd: float | None = 0.0


@dataclass(slots=True)
class Bill:
    """US dollars."""

    run: float = 0.0  # without bars
    bars: float = 0.0  # what they add


@dataclass(slots=True)
class Money:
    priced_as: str
    source: str
    cached: Bill
    uncached: Bill


@dataclass(slots=True)
class RunReport:
    name: str
    api: str
    model: str | None
    steps: int
    complete: bool
    calls: dict[str, int]
    refused: int
    tools: dict[str, Count]
    targets: list[TargetCount]
    quotas: list[QuotaUse]
    violations: list[Violation]
    loops: list[LoopSeen]
    errors: list[CallError]
    todos: list[Todo]
    timeline: list[Step]
    notes: list[str]
    calls_in_loops: int = 0  # each once, though loops may overlap
    after_first_loop: Stretch | None = None
    tokens: Tokens | None = None
    money: Money | None = None
    usage: list[ModelUse] = field(default_factory=list)
    tokens_in_loops: int | None = None
    usd_in_loops: float | None = None
    seconds: float | None = None
    format: str = ""
    task: str = ""  # the start of the user's first message
    parent: str | None = None  # a subagent's: the name of the run that started it
    reward: float | None = None  # a benchmark's score for the run

    @property
    def outcome(self) -> str | None:
        """As the benchmarks judge it: only the full reward of 1 is a solution."""
        return None if self.reward is None else "solved" if self.reward >= 1 - 1e-6 else "failed"

    @property
    def total_tokens(self) -> int | None:
        return sum(use.input + use.output for use in self.usage) if self.usage else None

    @property
    def usd(self) -> float | None:
        prices = [use.usd for use in self.usage]
        return sum(filter(None, prices)) if prices and None not in prices else None

    @property
    def open_todos(self) -> list[Todo]:
        return [todo for todo in self.todos if todo.status in ("pending", "in_progress")]

    @property
    def trouble(self) -> tuple[int, int, int]:
        """What runs are ranked by."""
        return len(self.violations), self.calls_in_loops, len(self.errors)


@dataclass(slots=True)
class Flagged:
    """How many runs had one outcome, and how many of those have a violation."""

    runs: int = 0
    flagged: int = 0  # those with a violation


@dataclass(slots=True)
class Replay:
    source: str
    runs: list[RunReport] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # files of other kinds
    unreadable: list[str] = field(default_factory=list)
    not_understood: list[str] = field(default_factory=list)  # where calls may have gone uncounted
    unchecked: list[str] = field(default_factory=list)  # runs that lack the calls or figures for a limit
    notes: list[str] = field(default_factory=list)

    @property
    def calls(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for run in self.runs:
            total.update(run.calls)
        return dict(total.most_common())

    @property
    def violations(self) -> int:
        return sum(len(run.violations) for run in self.runs)

    @property
    def outcomes(self) -> dict[str, Flagged]:
        """Empty unless a run has a reward."""
        found = {"failed": Flagged(), "solved": Flagged()}
        for run in self.runs:
            if run.outcome:
                found[run.outcome].runs += 1
                found[run.outcome].flagged += bool(run.violations)
        return found if any(one.runs for one in found.values()) else {}

    def ranked(self) -> list[RunReport]:
        return sorted(self.runs, key=lambda run: run.trouble, reverse=True)

    def as_json(self) -> str:
        summary = {
            "version": FORMAT_VERSION,
            "source": self.source,
            "calls": self.calls,
            "violations": self.violations,
            "outcomes": self.outcomes,
            "notes": self.notes,
            "skipped": self.skipped,
            "unreadable": self.unreadable,
            "not_understood": self.not_understood,
            "unchecked": self.unchecked,
            "runs": self.runs,
        }
        return json.dumps(mask_all(summary), default=_fields)


def _fields(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    names = type(value).model_fields if isinstance(value, BaseModel) else value.__slots__
    return {name: mask_all(getattr(value, name)) for name in names}
