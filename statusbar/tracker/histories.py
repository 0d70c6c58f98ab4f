"""Where an agent's latest history ends, and the earlier ones that it may come back to."""

from typing import NamedTuple

from statusbar.tracker.events import TurnMark
from statusbar.tracker.loops import LoopWatch
from statusbar.tracker.plan import Plan

KEPT_TURNS = 64
_KEPT_BRANCHES = 4


class Branch(NamedTuple):
    """A history that was left, as for a side request or a subagent, with the list and the loop that belong to it."""

    end: str
    turns: tuple[TurnMark, ...]
    asked_at: str
    plan: Plan  # a copy, which is never changed
    watch: LoopWatch


class Histories:
    def __init__(self) -> None:
        self.end = ""  # the place where the latest history ends; empty before the first request
        self.turns: tuple[TurnMark, ...] = ()  # its latest turns
        self.asked_at = ""  # where the latest request that offered tools ended
        self.branches: list[Branch] = []
        self.ids_repeat = False
        self.complete = True  # False if a history has an earlier part that cannot be read

    def switch(self, end: str, plan: Plan, watch: LoopWatch) -> Branch | None:
        """Leave the latest history for the branch that ended at `end`, which is returned, or else for a new one."""
        resumed = next((branch for branch in self.branches if branch.end == end), None)
        others = [branch for branch in self.branches if branch is not resumed and branch.end != self.end]
        # One-off side requests are the likeliest never to come back.
        if len(others) >= _KEPT_BRANCHES:
            others.remove(next((branch for branch in others if len(branch.turns) < 2), others[0]))
        self.branches = [*others, Branch(self.end, self.turns, self.asked_at, plan, watch)]
        if resumed:
            self.end, self.turns, self.asked_at = resumed.end, resumed.turns, resumed.asked_at or self.asked_at
        return resumed
