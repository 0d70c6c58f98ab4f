"""Runs as they would have gone behind the guard, had the model asked for the same calls at the same times."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import merge
from typing import Any, NamedTuple

from statusbar import BudgetExceeded, Conversation, Event, QuotaExceeded, Refusal
from statusbar.replay.report import RunReport, Step, Violation
from statusbar.replay.sandbox import LogClock, sandbox, spend
from statusbar.settings import Settings
from statusbar.tracker.refusals import reason_of
from statusbar.turns import Call, Result

_BUDGET_PARTS = ("steps", "tokens", "usd", "seconds")


class Asked(NamedTuple):
    """What the guard needs of a step. Results that no rule reads are left out, so that many runs fit in memory."""

    step: Step
    time: float  # 0 where the log has none
    calls: list[tuple[Call, Result | None]]  # each with its result, if that is a failure and may be refunded
    turn: tuple[dict[str, Any], str] | None  # the step's messages and their API, if a loop may be blocked


class Played(NamedTuple):
    report: RunReport
    steps: list[Asked]


class Family(NamedTuple):
    """A run and then its subagents, which share its quotas and its budget."""

    runs: list[Played]
    tenant: str | None


def blocks_loops(settings: Settings) -> bool:
    return any(rule.block for rule in settings.loops)


def guards_anything(settings: Settings) -> bool:
    return bool(settings.quotas or settings.budget) or blocks_loops(settings)


def guard(families: Sequence[Family], settings: Settings) -> None:
    """Adds the violations to the reports. These families share one store, and take their steps in order of time."""
    clock = LogClock()
    events: list[Event] = []
    on_event = dict.fromkeys(("refused", "would_refuse"), events.append)
    bar = sandbox(settings, clock, guarded=["*"], on_event=on_event, event_content=True)
    runs = []
    for number, family in enumerate(families):
        root = bar.conversation(tenant=f"={family.tenant}" if family.tenant is not None else number)
        for index, played in enumerate(family.runs):
            runs.append(_Run(root.child(index) if index else root, played, events, settings.budget is not None))
    for asked, run in merge(*(run.steps() for run in runs), key=lambda pair: pair[0].time):
        clock.move_to(asked.time)
        run.take(asked)
    for run in runs:
        run.report.violations.sort(key=lambda violation: violation.step)


class _Run:
    def __init__(self, chat: Conversation, played: Played, events: list[Event], has_budget: bool) -> None:
        """The bar adds to `events` whenever something passes a limit."""
        self._chat, (self.report, self._steps), self._events, self._has_budget = chat, played, events, has_budget
        self._out_of_budget: Event | None = None
        self._has_ended = False

    def steps(self) -> Iterator[tuple[Asked, "_Run"]]:
        return ((asked, self) for asked in self._steps)

    def take(self, asked: Asked) -> None:
        step = asked.step
        if step.model and self._has_budget:
            step.past_budget = self._is_stopped(step)
            if step.past_budget:
                return
            spend(self._chat, step)
        for made, (call, failure) in zip(step.calls, asked.calls, strict=True):
            if not made.refused:
                made.violation = self._admit(step.number, call, failure)
                self.report.violations += filter(None, [made.violation])
        if asked.turn:
            self._chat.add_turn(*asked.turn)
        if self._has_budget and not self._out_of_budget:
            self._events.clear()
            with suppress(BudgetExceeded):
                self._chat.next_bar()
            self._out_of_budget = next(iter(self._events), None)

    def _is_stopped(self, step: Step) -> bool:
        """Whether the budget keeps the model from this step. Only the first step past the budget is a violation."""
        if (event := self._out_of_budget) is None:
            return False
        refused, reason = event.kind == "refused", event.reason or ""
        if not self._has_ended:
            self._has_ended = True
            part = next(word for word in reason.split() if word in _BUDGET_PARTS)
            self.report.violations.append(Violation(step.number, "", "", reason, refused, f"budget.{part}"))
        return refused

    def _admit(self, step: int, call: Call, failure: Result | None) -> Violation | None:
        self._events.clear()
        with suppress(QuotaExceeded):
            if self._chat.admit(call.tool, call.arguments) and failure:
                self._chat.record(call.tool, call.arguments, failure.value, failed=True)
        if not self._events:
            return None
        event = self._events[0]
        limit = f"budget.{event.target}" if event.limit == "budget" else event.limit or ""
        reason = " ".join(reason_of(Refusal(event.reason)).split())
        return Violation(step, call.tool, event.content or "", reason, event.kind == "refused", limit)
