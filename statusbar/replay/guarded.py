"""Runs as they would have gone behind the guard, had the model asked for the same calls at the same times."""

from collections.abc import Iterator, Sequence
from heapq import merge
from typing import NamedTuple

from statusbar.conversation.admission import Admission, PassedLimit, Ticket, refund, refundable
from statusbar.conversation.agent import Agent
from statusbar.journal.journal import Journal
from statusbar.replay.report import RunReport, Step, Violation
from statusbar.replay.sandbox import Sandbox, spent_by
from statusbar.settings import Settings
from statusbar.tracker.events import Answered, CallSummary, TurnEnded, UserSpoke
from statusbar.tracker.refusals import QuotaExceeded


class Asked(NamedTuple):
    """What the guard needs of a step. It holds no arguments or results, so those of many runs fit in memory."""

    step: Step
    time: float  # 0 where the log has none
    calls: list[tuple[CallSummary, Answered | None]]
    user: list[UserSpoke]


class Played(NamedTuple):
    report: RunReport
    steps: list[Asked]


class Family(NamedTuple):
    """A run and then its subagents, which share its quotas and its budget."""

    runs: list[Played]
    tenant: str | None


def guards_anything(settings: Settings) -> bool:
    return bool(settings.quotas or settings.budget) or any(rule.block for rule in settings.loops)


def guard(families: Sequence[Family], settings: Settings) -> None:
    """Adds the violations to the reports. These families share one store, and take their steps in order of time."""
    runtime = Sandbox(settings)
    runs = []
    for number, family in enumerate(families):
        root = Agent(Journal(runtime, tenant=f"={family.tenant}" if family.tenant is not None else str(number)))
        runs += [_Run(root.child(str(index)) if index else root, run) for index, run in enumerate(family.runs)]
    for asked, run in merge(*(run.steps() for run in runs), key=lambda pair: pair[0].time):
        runtime.move_to(asked.time)
        run.take(asked)
    for run in runs:
        run.report.violations.sort(key=lambda violation: violation.step)


class _Run:
    def __init__(self, agent: Agent, played: Played) -> None:
        self._agent, (self.report, self._steps) = agent, played
        self._enforcing = agent.runtime.settings.mode == "enforce"
        self._out_of_budget = False
        agent.tally.end = "a history"  # which marks the turns

    def steps(self) -> Iterator[tuple[Asked, "_Run"]]:
        return ((asked, self) for asked in self._steps)

    def take(self, asked: Asked) -> None:
        agent, step = self._agent, asked.step
        if not step.model:
            agent.allowances()  # the clock of a budget starts at the first message
        elif not self._may_ask(step):
            step.past_budget = True
            return
        for made, (call, answer) in zip(step.calls, asked.calls, strict=True):
            if not made.refused:
                made.violation = self._admit(step.number, call, answer)
                self.report.violations += filter(None, [made.violation])
        agent.add(TurnEnded(step.model))
        for event in asked.user:
            agent.add(event)
        agent.begin_turn()

    def _may_ask(self, step: Step) -> bool:
        if not self._out_of_budget and (reason := self._agent.out_of_budget()):
            self._out_of_budget = True
            self.report.violations.append(Violation(step.number, "", "", reason, self._enforcing, self._budget_part()))
        if self._out_of_budget and self._enforcing:
            return False
        self._agent.add(spent_by(step))
        return True

    def _budget_part(self) -> str:
        return next((f"budget.{part.kind}" for part in self._agent.allowances() if part.spent), "budget")

    def _admit(self, step: int, call: CallSummary, answer: Answered | None) -> Violation | None:
        admission = _Admission(self._agent, call)
        try:
            _, ticket = admission.admit()
        except QuotaExceeded:
            ticket = None
        if ticket and answer:
            self._finish(ticket, answer)
        if (passed := admission.passed()) is None:
            return None
        target = ", ".join({use.label: None for use in call.uses.values() if use.label})
        limit = self._budget_part() if passed.name == "budget" else passed.name
        return Violation(step, call.tool, target, " ".join(passed.reason.split()), ticket is None, limit)

    def _finish(self, ticket: Ticket, answer: Answered) -> None:
        self._agent.add(answer._replace(ticket=ticket.id, shown=False))
        if answer.failure and refundable(ticket):
            refund(ticket)
        self._agent.tally.ended.clear()


class _Admission(Admission):
    def passed(self) -> PassedLimit | None:
        """The limit that stopped the call, or else one that it went past. A QuotaExceeded does not name it."""
        obstacles = sorted(self._obstacles, key=self._stops, reverse=True)
        return obstacles[0].passed if obstacles else None
