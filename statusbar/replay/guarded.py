"""Runs as they would have gone behind the guard, had the model asked for the same calls at the same times.

A call that would have been refused has not run, so no rule reads its recorded result. One that would have been put to a
person is taken to have been approved, since it did run.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import merge
from itertools import count
from typing import Any, NamedTuple

from statusbar import BudgetExceeded, Conversation, Event, Once, QuotaExceeded, Refusal
from statusbar.agents import Workplace, working_in
from statusbar.replay.report import RunReport, Step, Violation
from statusbar.replay.sandbox import LogClock, sandbox, spend
from statusbar.settings import Settings
from statusbar.tracker.digests import canonical
from statusbar.tracker.limits import tools_of
from statusbar.tracker.refusals import reason_of
from statusbar.turns import Call, Result

_BUDGET_PARTS = ("steps", "tokens", "usd", "seconds")
FINISH = "(finish)"
_WAITING = "this call is waiting for a person's approval"  # how the refusal reads in a log


class Asked(NamedTuple):
    """What the guard needs of a step. Results that no rule reads are left out, so that many runs fit in memory."""

    step: Step
    time: float  # 0 where the log has none
    calls: list[tuple[Call, Result | None]]  # each with its result, if a rule, a fact or a refund may read it
    turn: tuple[dict[str, Any], str] | None  # the step's messages and their API, if a loop may be blocked
    ended: float  # when its results had come, if a rule or a fact reads one. Else its `time`.
    answer: str | None  # the model's words, if it stopped here and a rule holds its finishing


class Played(NamedTuple):
    report: RunReport
    steps: list[Asked]
    workplace: Workplace


class Opening(NamedTuple):
    """The turns that a resumed or forked session copied from an earlier one. Its own limits start from them."""

    request: dict[str, Any]
    steps: list[Step]


class Family(NamedTuple):
    """A run and then its subagents, which share its quotas and its budget."""

    runs: list[Played]
    tenant: str | None
    opening: Opening | None = None


def blocks_loops(settings: Settings) -> bool:
    return any(rule.block for rule in settings.loops)


def guards_anything(settings: Settings) -> bool:
    return bool(settings.quotas or settings.rules or settings.budget) or blocks_loops(settings)


def holds_finishing(settings: Settings) -> bool:
    return any(rule.tool == FINISH for rule in settings.rules)


def ruled_tools(settings: Settings) -> list[str]:
    """The patterns of all tools whose calls a rule, a fact or a person has a say on."""
    asking = [quota for quota in settings.quotas if quota.on_limit == "ask"]
    watched = [calls for rule in settings.rules for calls in rule.other_calls().values()]
    return [tool for picker in (*settings.rules, *settings.facts, *asking, *watched) for tool in tools_of(picker)]


def reaches(settings: Settings) -> list[tuple[str, Any]]:
    """The scope and the window of each quota, and of each rule that has them."""
    once = [rule.reach for rule in settings.rules if isinstance(rule, Once)]
    return [(quota.scope, quota.window) for quota in settings.quotas] + once


def guard(families: Sequence[Family], settings: Settings) -> None:
    """Adds the violations to the reports. These families share one store, and take their steps in order of time."""
    clock = LogClock()
    events: list[Event] = []
    on_event = dict.fromkeys(("refused", "would_refuse"), events.append)
    bar = sandbox(settings, clock, guarded=["*"], on_event=on_event, event_content=True)
    runs, needs_tenant = [], any(scope == "tenant" for scope, _ in reaches(settings))
    for number, family in enumerate(families):
        root = bar.conversation(tenant=family.tenant or (f"(run {number})" if needs_tenant else None))
        if family.opening:
            # As a first history they charge no shared limit, which the earlier session has done already.
            with working_in(family.runs[0].workplace):
                root.add_turn(family.opening.request)
            for step in family.opening.steps if settings.budget else ():
                if step.model:
                    spend(root, step)
        for index, played in enumerate(family.runs):
            runs.append(_Run(root.child(index) if index else root, played, events, settings))
    for time in merge(*(run.play() for run in runs)):
        clock.move_to(time)
    for run in runs:
        run.report.violations.sort(key=lambda violation: violation.step)


class _Run:
    def __init__(self, chat: Conversation, played: Played, events: list[Event], settings: Settings) -> None:
        """The bar adds to `events` whenever something passes a limit."""
        self._chat, (self.report, self._steps, self._workplace), self._events = chat, played, events
        self._has_budget, self._rules = settings.budget is not None, {rule.title for rule in settings.rules}
        self._numbers = count()
        self._were_asked: set[str] = set()  # the calls that waited for a person in the recording itself
        self._out_of_budget: Event | None = None
        self._has_ended = False

    def play(self) -> Iterator[float]:
        """Yields the time of what it does next, and goes on once the clock has been moved there."""
        for asked in self._steps:
            yield asked.time
            taking = self._take(asked)
            while True:
                with working_in(self._workplace):  # not across a pause, in which another agent's run goes on
                    time = next(taking, None)
                if time is None:
                    break
                yield time

    def _take(self, asked: Asked) -> Iterator[float]:
        step = asked.step
        if step.model and self._has_budget:
            step.past_budget = self._is_stopped(step)
            if step.past_budget:
                return
            spend(self._chat, step)
        for made, (call, result) in zip(step.calls, asked.calls, strict=True):
            if made.refused:
                if _WAITING in (made.result or ""):
                    self._were_asked.add(canonical([call.tool, call.arguments]))
                continue
            call = call._replace(id=f"call_{next(self._numbers)}")  # a log's own ids may repeat
            runs, made.violation = self._admit(step.number, call)
            self.report.violations += filter(None, [made.violation])
            if runs and result:
                yield asked.ended
                # A failure that is only guessed from its wording must not become the tool's own report.
                failed = (result.failed or None) if made.error else False
                self._chat.record(call.tool, call.arguments, result.value, call_id=call.id, failed=failed)
        if asked.turn:
            self._chat.add_turn(*asked.turn)
        if self._has_budget and not self._out_of_budget:
            self._events.clear()
            with suppress(BudgetExceeded):
                self._chat.next_bar()
            self._out_of_budget = next(iter(self._events), None)
        if asked.answer is not None:
            self._finish(step.number, asked.answer)

    def _finish(self, step: int, answer: str) -> None:
        self._chat.user_spoke()  # so that neither open TODO items nor an earlier answer hides the rule's verdict
        if message := self._chat.unfinished(answer):
            reason = message.partition("Not done yet: ")[2].rpartition(".")[0]
            self.report.violations.append(Violation(step, FINISH, "", reason, True, FINISH, by_rule=True))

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

    def _admit(self, step: int, call: Call) -> tuple[bool, Violation | None]:
        """Return whether the call runs, and the violation if it passes a limit."""
        self._events.clear()
        runs, approval = False, None
        with suppress(QuotaExceeded):
            decision = self._chat.admit(call.tool, call.arguments, call_id=call.id)
            runs, approval = decision.allowed, decision.approval
        if not self._events:
            return runs, None
        event = self._events[0]
        limit = f"budget.{event.target}" if event.limit == "budget" else event.limit or ""
        reason = " ".join(reason_of(Refusal(event.reason)).split())
        is_refused, by_rule = event.kind == "refused", limit in self._rules
        violation = Violation(step, call.tool, event.content or "", reason, is_refused, limit, by_rule, bool(approval))
        if approval:
            violation.reason = next(one.reason for one in self._chat.approvals() if one.id == approval)
            self._chat.approve(approval)
            runs = self._chat.admit(call.tool, call.arguments, call_id=call.id).allowed
            if (signature := canonical([call.tool, call.arguments])) in self._were_asked:
                self._were_asked.remove(signature)
                return runs, None
        return runs, violation
