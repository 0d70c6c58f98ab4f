"""The running totals of one conversation: facts in, counts out."""

from collections import deque
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

from statusbar.tracker.facts import Adjusted, Answered, Fact, Failure, Happened, Run, TodosWritten, Unrecorded
from statusbar.tracker.loops import LoopWatch
from statusbar.tracker.quotas import Series
from statusbar.tracker.rules import Rules
from statusbar.tracker.targets import NO_TARGET, Target
from statusbar.tracker.todos import Todo

KEPT_ERRORS = 1000


@dataclass(slots=True)
class Tab:
    """The counts of one tool, or of one target in a series."""

    label: str = ""
    calls: int = 0
    failures: int = 0
    streak: int = 0
    last_kind: str = ""
    kind_streak: int = 0
    used: int = 0  # of a quota: differs from `calls` by refunds
    recorded: int = 0  # the part of `used` that went through the guard

    def answer(self, failure: Failure | None) -> None:
        if failure is None:
            self.streak = self.kind_streak = 0
            return
        self.failures += 1
        self.streak += 1
        self.kind_streak = self.kind_streak + 1 if failure.kind == self.last_kind else 1
        self.last_kind = failure.kind


class Failed(NamedTuple):
    tool: str
    failure: Failure
    streak: int


class Tally:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        # Both are ordered by latest use.
        self.tools: dict[str, Tab] = {}
        self.targets: dict[tuple[str, str], Tab] = {}
        self.spent: dict[tuple[str, str], None] = {}  # the targets at or past their limit, in the same order
        self.todos: tuple[Todo, ...] = ()
        self.errors: deque[Failed] = deque(maxlen=KEPT_ERRORS)
        self.open_errors: dict[str, Failed] = {}  # the tools whose latest call failed
        self.watch = LoopWatch()
        self.steps = 0
        self.refused = 0
        self.complete = True
        self.gaps: set[str] = set()  # series that were set up after some of their calls
        # What the next bar has to catch up on.
        self.changed_tools: dict[str, None] = {}
        self.changed_targets: dict[tuple[str, str], None] = {}
        self.todos_changed = False
        self.user_spoke = False
        self.brief_bars = 0
        self.hints_given: dict[str, str] = {}
        self.loop_advised: tuple[str, int] | None = None

    def copy(self) -> "Tally":
        twin = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set | deque | LoopWatch):
                setattr(twin, name, value.copy())
        twin.tools = {tool: copy(tab) for tool, tab in self.tools.items()}
        twin.targets = {key: copy(tab) for key, tab in self.targets.items()}
        return twin

    def tab(self, series: str, key: str) -> Tab:
        return self.targets.get((series, key)) or Tab()

    def streak_tab(self, tool: str, targets: dict[str, Target]) -> Tab:
        """Failures in a row are told per target where a quota has one: a new merchant is a fresh start."""
        for series in self.rules.catalogue.for_tool(tool):
            if series.quota and series.per is not None and series.id in targets:
                return self.tab(series.id, targets[series.id].key)
        return self.tools.get(tool) or Tab()

    def apply(self, fact: Fact) -> None:
        if isinstance(fact, Happened):
            self._happened(fact.what)
        elif isinstance(fact, Answered):
            self._answered(fact)
        elif isinstance(fact, Run | Unrecorded):
            self._count(fact)
        elif isinstance(fact, TodosWritten):
            self.todos_changed |= fact.todos != self.todos
            self.todos = fact.todos
        else:
            self._adjust(fact)

    def _touch_tool(self, tool: str) -> Tab:
        tab = self.tools.pop(tool, None) or Tab()
        self.tools[tool] = tab
        self.changed_tools[tool] = None
        return tab

    def _touch_target(self, series: str, target: Target, used: int = 0) -> Tab:
        """The one place where `used` changes, so that `spent` keeps up."""
        key = (series, target.key)
        tab = self.targets.pop(key, None) or Tab(target.label)
        self.targets[key] = tab
        self.changed_targets[key] = None
        tab.used += used
        self.spent.pop(key, None)
        if (quota := self.rules.catalogue.series[series].quota) and tab.used >= quota.limit:
            self.spent[key] = None
        return tab

    def _targets_of(self, tool: str, targets: dict[str, Target]) -> list[tuple[Series, Target]]:
        found = []
        for series in self.rules.catalogue.for_tool(tool):
            target = targets.get(series.id, NO_TARGET if series.per is None else None)
            if target is None:
                self.gaps.add(series.id)
            else:
                found.append((series, target))
        return found

    def _count(self, call: Run | Unrecorded) -> None:
        if isinstance(call, Run) and call.refund:
            for series_id in call.targets.keys() & self.rules.catalogue.series.keys():
                self._touch_target(series_id, call.targets[series_id], -1).recorded -= 1
            return
        self._touch_tool(call.tool).calls += 1
        for series, target in self._targets_of(call.tool, call.targets):
            refunded = isinstance(call, Unrecorded) and call.failed and series.quota and series.quota.refund_failures
            tab = self._touch_target(series.id, target, 0 if refunded else 1)
            tab.calls += 1
            if isinstance(call, Run):
                tab.recorded += series.id in call.targets

    def _answered(self, answer: Answered) -> None:
        tabs = [self._touch_tool(answer.tool)]
        tabs += [
            self._touch_target(series.id, target) for series, target in self._targets_of(answer.tool, answer.targets)
        ]
        if answer.result:
            self.watch.see(answer, self.steps, self.rules.loop_rule(answer.tool))
        if answer.refused:
            self.refused += 1
            self.open_errors.pop(answer.tool, None)
            return
        for tab in tabs:
            tab.answer(answer.failure)
        self.open_errors.pop(answer.tool, None)
        if answer.failure:
            streak = self.streak_tab(answer.tool, answer.targets).kind_streak
            self.open_errors[answer.tool] = failed = Failed(answer.tool, answer.failure, streak)
            self.errors.append(failed)
        else:
            self.hints_given.pop(answer.tool, None)

    def _adjust(self, fact: Adjusted) -> None:
        if fact.series in self.rules.catalogue.series:
            self._touch_target(fact.series, fact.target, fact.used).calls += fact.calls

    def _happened(self, what: str) -> None:
        if what == "model turn":
            self.steps += 1
        elif what == "user turn":
            self.user_spoke = True
            self.watch.reset()
        elif what == "unknown past":
            self.complete = False
        else:
            self.brief_bars = self.brief_bars + 1 if what == "brief bar" else 0
            for tool in self.changed_tools:
                if tool in self.open_errors:
                    self.hints_given[tool] = self.open_errors[tool].failure.hint
            self.loop_advised = next(((loop.kind, loop.since_step) for loop in self.watch.loops), None)
            self.changed_tools, self.changed_targets = {}, {}
            self.todos_changed = self.user_spoke = False
