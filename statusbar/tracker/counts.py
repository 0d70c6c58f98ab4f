"""The numbers that all the agents of a conversation share: calls, amounts, grants, marks and spending."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from statusbar.stores.seals import SEAL
from statusbar.tracker.budget import Spending
from statusbar.tracker.events import Key
from statusbar.tracker.limits import Limit
from statusbar.tracker.marks import Mark
from statusbar.tracker.table import Table


class Count(NamedTuple):
    """Of one target under one limit."""

    label: str = ""  # empty for a target whose only call was cancelled before it ran
    calls: int = 0
    used: int = 0  # differs from `calls` by amounts and refunds
    uncharged: int = 0  # the part of `used` that the store's counter does not hold
    granted: int = 0
    touched: int = 0  # by the clock of its totals

    def with_approvals(self, limit: Limit, cap: int, used: int) -> int:
        """The limit to show. An admitted call passes a limit that asks only with a person's word, which raises it."""
        return max(cap, used) if limit.action == "ask" and not self.uncharged else cap

    def has_reached(self, limit: Limit) -> bool:
        return limit.cap is not None and self.used >= limit.cap + self.granted


class Totals:
    def __init__(self) -> None:
        self.counts = Table(Count)  # ordered by latest use
        self.spent: dict[Key, None] = {}  # the targets at or past their limit, in the same order
        self.targets: dict[str, int] = {}  # by limit: how many it has
        self.seals: dict[str, None] = {}  # the keys of the targets whose text is not kept
        self.calls: dict[str, int] = {}  # by tool
        self.examined: dict[str, int] = {}  # by limit: the calls that it has seen, which are fewer if it came late
        self.marks = Table(Mark)  # ordered by latest change
        self.requests: dict[str, None] = {}  # the keys of the latest marks of approval, which facts would crowd out
        self.groups: dict[str, dict[str, int]] = {}  # by fact and by value: how many targets have it
        self.spending = Spending()
        self.clock = 0  # moves on whenever a count or a mark is touched
        # These three decide whether a history may count a call.
        self.guarded: dict[str, None] = {}  # the names and patterns of the tools that have a guard
        self.admitted: dict[str, None] = {}  # the tools that were counted as they ran, with or without a guard
        self.opened = False  # a history has given the opening balance

    def has_guard(self, tool: str) -> bool:
        return tool in self.guarded or any(fnmatchcase(tool, pattern) for pattern in self.guarded)

    def change(
        self, key: Key, label: str, limit: Limit | None, calls: int, used: int, charged: bool, granted: int = 0
    ) -> None:
        """The one place where a count changes. Even a change of nothing makes it the latest."""
        if (count := self.counts.pop(key, None) or self.counts.archived(key)) is None:
            count, self.targets[key[0]] = Count(), self.targets.get(key[0], 0) + 1
            if key[1].startswith(SEAL):
                self.seals[key[1]] = None
        self.clock += 1
        is_emptied = calls < 0 and not (count.calls + calls or count.granted)
        self.counts[key] = count = Count(
            "" if is_emptied else count.label or label,
            count.calls + calls,
            max(count.used + used, 0),  # a refund may come after a reset
            count.uncharged + (0 if charged else used),
            count.granted + granted,
            self.clock,
        )
        self.spent.pop(key, None)
        if limit and count.has_reached(limit):
            self.spent[key] = None
