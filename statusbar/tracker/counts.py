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
    """The count of one target under one limit."""

    label: str = ""  # empty for a target whose only call was cancelled before it ran
    calls: int = 0
    used: int = 0  # This differs from `calls` where the limit sums an amount, or a call was refunded.
    uncharged: int = 0  # the part of `used` that the store's counter does not hold
    granted: int = 0
    touched: int = 0  # the value of `Totals.clock` when this count last changed

    def with_approvals(self, limit: Limit, cap: int, used: int) -> int:
        """The limit to show. An admitted call passes a limit that asks only with a person's word, which raises it."""
        return max(cap, used) if limit.action == "ask" and not self.uncharged else cap

    def has_reached(self, limit: Limit) -> bool:
        return limit.cap is not None and self.used >= limit.cap + self.granted


class Totals:
    def __init__(self) -> None:
        self.counts = Table(Count)  # ordered by latest use
        self.spent: dict[Key, None] = {}  # the targets at or past their limit, in the same order
        self.targets: dict[str, int] = {}  # how many targets each limit has
        self.seals: dict[str, None] = {}  # the keys of the targets whose text is not kept
        self.calls: dict[str, int] = {}  # by tool
        # This is how many calls each limit has seen. A limit that was added later has seen fewer than were made.
        self.examined: dict[str, int] = {}
        self.marks = Table(Mark)  # ordered by latest change
        # These are the keys of the latest requests for approval. They are listed apart, because many facts would push
        # them out of the recent marks.
        self.requests: dict[str, None] = {}
        # for each fact and each value of its `count`, how many targets have it
        self.groups: dict[str, dict[str, int]] = {}
        self.spending = Spending()
        self.clock = 0  # This is no time: it goes up by one whenever a count or a mark changes.
        # These three decide whether a history may count a call.
        self.guarded: dict[str, None] = {}  # the names and patterns of the tools that have a guard
        self.admitted: dict[str, None] = {}  # the tools that were counted as they ran, with or without a guard
        self.opened = False  # True once a first history has shown the calls that were made before we began to count.

    def has_guard(self, tool: str) -> bool:
        return tool in self.guarded or any(fnmatchcase(tool, pattern) for pattern in self.guarded)

    def change(
        self, key: Key, label: str, limit: Limit | None, calls: int, used: int, charged: bool, granted: int = 0
    ) -> None:
        """This is the one place where a count changes. Even a change of zero makes it the most recently used count."""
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
