"""The plain counter that the product is compared with: a list of calls, added up again for every question.

A count is a range. It is one number except where the design leaves the answer open, and `_weight` lists those places.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from benchmarks.simulation.case import Case, User
from benchmarks.simulation.limits import KINDS, Arguments

YES, MAYBE, NO = (1, 1), (0, 1), (0, 0)


@dataclass(eq=False)
class Call:
    """One call that the model asked for, or one more attempt at it."""

    user: str
    tool: str
    arguments: Arguments
    id: str | None
    result: str | None = None
    attempted: bool = False  # it went to the guard
    charged: bool = False  # the guard let it run, and the store did not fail
    recorded: bool = False  # it ran unasked, and was reported afterwards
    refused: bool = False
    refused_by: list[str] = field(default_factory=list)  # the limits that may have been full
    queued: bool = False
    hidden: bool = False  # no history will show it: a first attempt, a result sent as text, a reply thrown away
    sent: bool = False  # some request has shown it
    shown: bool = False  # the same, and the store did not fail
    visible: bool = False  # the latest request shows it
    cleared: bool = False  # the latest request shows it without its arguments and result
    blurred: bool = False  # it came in a form that an earlier call, or another attempt, could have taken
    before_break: bool = False  # its unnamed conversation has since been edited or restarted

    def same_as(self, other: "Call") -> bool:
        return (self.tool, self.arguments) == (other.tool, other.arguments)


class Key(NamedTuple):
    limit: str
    target: str

    def __str__(self) -> str:
        return f"{self.limit} {self.target}".strip()


class Count(NamedTuple):
    least: int | Decimal
    most: int | Decimal

    def __str__(self) -> str:
        return str(self.least) if self.least == self.most else f"{self.least} to {self.most}"


class Reference:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.calls: list[Call] = []
        self.grants: list[tuple[str, Key]] = []  # of one each, with the user who was given it

    def keys(self, call: Call) -> Iterator[Key]:
        for name in self.case.limits:
            if KINDS[name].matches(call.tool, call.arguments):
                yield Key(name, KINDS[name].target(call.arguments))

    def ceiling(self, user: str, key: Key) -> int:
        scope = KINDS[key.limit].scope
        granted = [self.owner(other, scope) for other, raised in self.grants if raised == key]
        return self.case.limits[key.limit] + granted.count(self.owner(user, scope))

    def owner(self, user: str, scope: str = "conversation") -> str:
        """Users with the same owner draw on one count."""
        root = self.case.users[user].parent or user
        if scope == "conversation":
            return root
        return (self.case.users[root].tenant or "") if scope == "tenant" else ""

    def count(self, user: str, key: Key) -> Count:
        return self._add_up(user, key, self.calls)

    def count_before(self, call: Call, key: Key, reserved: Collection[Call]) -> Count:
        """The count that decides whether a call runs. `reserved` are the open calls that may go ahead of it."""
        others = [other for other in self.calls if other is not call]
        least, most = self._add_up(call.user, key, others)
        if call.queued:  # it was in the history before some of those that only a history shows
            least = self._add_up(call.user, key, [other for other in others if other.charged]).least
        if KINDS[key.limit].scope == "conversation":  # an open call reserves nothing of a shared quota
            most += sum(KINDS[key.limit].amount(other.arguments) for other in reserved if key in self.keys(other))
        return Count(least, most)

    def _add_up(self, user: str, key: Key, calls: list[Call]) -> Count:
        limit = KINDS[key.limit]
        least: int | Decimal = 0
        most: int | Decimal = 0
        for call in calls:
            if self.owner(call.user, limit.scope) == self.owner(user, limit.scope) and key in self.keys(call):
                surely, perhaps = self._weight(call, limit.scope)
                least += surely * limit.amount(call.arguments)
                most += perhaps * limit.amount(call.arguments)
                # In a history that is read afresh, a refusal marks the limit that it names as spent.
                if call.before_break and call.visible and key.limit in call.refused_by:
                    most += self.ceiling(user, key) if limit.scope == "conversation" else 0
        return Count(least, most)

    def _weight(self, call: Call, scope: str) -> tuple[int, int]:
        ran_in_outage = call.attempted and not call.refused and not call.charged
        if scope != "conversation":  # only executions are charged to it
            if call.recorded:
                return YES if call.shown and not call.blurred else MAYBE
            return YES if call.charged else MAYBE if ran_in_outage else NO
        if self.case.users[call.user].kind == "unnamed":  # counts follow the visible history
            if call.sent and not call.visible:
                return NO
            if call.cleared or (call.charged and call.before_break and not call.visible):
                return MAYBE
        if call.refused:  # a queued call has counted since its history was sent, and may be given back
            return MAYBE if call.queued else NO
        if call.charged:  # every admitted execution, whether or not a history shows it
            return YES
        if call.shown:  # a call that only a history shows counts once
            return MAYBE if call.blurred or self.may_be_another_attempt(call) else YES
        return MAYBE if call.sent or ran_in_outage else NO

    def may_be_another_attempt(self, call: Call) -> bool:
        """The guard has no call id and a loop may change arguments, so another attempt can pass for this call."""
        users = self.case.users
        for other in self.calls:
            if not other.attempted or other.tool != call.tool:
                continue
            if self.owner(other.user) == self.owner(call.user):
                # One that no history shows, or a subagent's under the same id until its own history comes.
                if other.hidden or (other.user != call.user and users[other.user].kind == "named" and not other.shown):
                    return True
            elif other.same_as(call) and all(_shares_thread(users[one.user]) for one in (call, other)):
                return True
        return False


def _shares_thread(user: User) -> bool:
    return user.kind == "unnamed" and user.threads != "own"
