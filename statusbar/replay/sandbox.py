"""The real core, cut off from the configured store and from the clock."""

from collections.abc import Sequence
from dataclasses import replace

from statusbar.conversation.admission import Admission, finish
from statusbar.conversation.agent import Agent
from statusbar.history.turns import Turn, pair_results
from statusbar.journal.journal import Journal
from statusbar.replay.report import Violation
from statusbar.runtime import Runtime
from statusbar.settings import Settings
from statusbar.stores import MemoryStore
from statusbar.tracker.events import TurnEnded, UserSpoke
from statusbar.tracker.refusals import QuotaExceeded, Refusal, reason_of


def sandbox(settings: Settings) -> Runtime:
    """For one run, which is taken to have had the bar from its first request."""
    alone = replace(settings, rows=(), backfill=True, on_event=None, mode="enforce")
    runtime = Runtime(alone, MemoryStore(), clock=lambda: 0.0, silent=True)
    runtime.alone = True
    return runtime


def guards_anything(settings: Settings) -> bool:
    return bool(settings.quotas) or any(rule.block for rule in settings.loops)


class GuardedRun:
    """The run as it would have gone behind the guard, had the model asked for the same calls."""

    def __init__(self, settings: Settings) -> None:
        runtime = sandbox(settings)
        # A recording has no times, so no window reopens, however long the replay itself takes.
        runtime.limits.update({id: limit._replace(live=False) for id, limit in runtime.limits.items()})
        self._agent = Agent(Journal(runtime))
        self._agent.tally.end = "a history"  # which marks the turns

    def play(self, turn: Turn, step: int, already_refused: Sequence[bool]) -> list[Violation | None]:
        agent = self._agent
        violations: list[Violation | None] = []
        for call, result, refused in zip(
            turn.calls, pair_results(turn.calls, turn.results), already_refused, strict=True
        ):
            summary, violation = agent.runtime.rules.summarize(*call), None
            target = ", ".join({use.label: None for use in summary.uses.values() if use.label})
            try:
                decision, ticket = (None, None) if refused else Admission(agent, summary).admit()
            except QuotaExceeded as error:
                violation = Violation(step, call.tool, target, reason_of(Refusal(error)), True)
            else:
                if decision is not None and decision.passed:
                    reason = reason_of(decision.refusal) if decision.refusal else decision.passed[0].reason
                    violation = Violation(step, call.tool, target, reason, not decision.allowed)
                if ticket and result:
                    finish(ticket, call.arguments, result.value, result.failed)
            violations.append(violation)
        agent.add(TurnEnded(turn.model))
        if turn.user:
            agent.add(UserSpoke())
        return violations
