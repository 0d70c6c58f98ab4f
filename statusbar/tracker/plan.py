"""An agent's TODO list, and whether it is making progress on it."""

from collections.abc import Sequence
from itertools import takewhile

from statusbar.tracker.events import Answered
from statusbar.tracker.mentions import open_positions
from statusbar.tracker.refusals import NOT_YET
from statusbar.tracker.rules import Rules
from statusbar.tracker.todos import Task

_BLOCKERS = ("auth", "permission", "rejected")


def _is_blocked(answer: Answered) -> bool:
    return answer.result != NOT_YET if answer.refused else bool(answer.failure and answer.failure.kind in _BLOCKERS)


class Plan:
    def __init__(self) -> None:
        self.todos: tuple[Task, ...] = ()
        # This counts the calls since the list was written. It is None until the turn that wrote it has ended.
        self.calls_since: int | None = None
        self.called: tuple[int, ...] = ()  # the positions of the open items that a call has matched
        self.touched = False  # True if the list was written since the user last spoke.
        self.sent_back = 0  # how often the model was sent back to its list since it last made progress
        # This counts how often a rule has kept the model from finishing since the user last spoke. Progress does not
        # reset it, because a model can go on calling tools for ever without satisfying the rule.
        self.held_by_rules = 0
        # This is the most items that have been closed at once since the user last spoke. Only a new maximum is
        # progress, so reopening an item and closing it again is not.
        self.most_closed = 0
        self.blocked = False  # True if the latest calls met an obstacle that only the user can remove.

    def write(self, todos: tuple[Task, ...]) -> None:
        if (closed := sum(not task.is_open for task in todos)) > self.most_closed:
            self.most_closed, self.sent_back = closed, 0
        # An item that stays open is still noted as having had its call. That is dropped if the user has spoken since,
        # because the user may want the item done again.
        called = [self.todos[position].content for position in self.called if self.touched]
        self.todos, self.called, self.touched, self.calls_since = todos, open_positions(called, todos), True, None

    def end_turn(self, answers: Sequence[Answered], rules: Rules, *, is_looping: bool) -> None:
        if work := [answer for answer in answers if not rules.is_todo_tool(answer.call.tool)]:
            self.blocked = any(map(_is_blocked, work))
        if not is_looping and any(not (one.refused or one.failure) for one in work):
            self.sent_back = 0
        if self.calls_since is None:  # this turn wrote the list, so only the calls after that count
            work = list(takewhile(lambda one: not rules.is_todo_tool(one.call.tool), reversed(answers)))
        self.calls_since = (self.calls_since or 0) + len(work)

    def user_spoke(self) -> None:
        self.touched, self.sent_back, self.most_closed, self.blocked = False, 0, 0, False
        self.held_by_rules = 0
