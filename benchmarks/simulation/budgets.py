"""The plain count of a budget. Every reply costs the same, so a budget is a number of replies."""

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from benchmarks.simulation.checks import Invariant, Violation
from benchmarks.simulation.limits import REPLY
from benchmarks.simulation.reference import Count, Reference

_ROW = re.compile(r"^(?:steps|tokens|dollars) left: (?:over (\d+)%|([\d.]+)) of ([\d.]+)", re.MULTILINE)


class Spending:
    def __init__(self, reference: Reference) -> None:
        self._owner = reference.owner
        self._kind, self._replies = reference.case.budget or ("steps", 0)
        self._stored: Counter[str] = Counter()
        self._given: Counter[str] = Counter()  # a reply in an outage is lost if its worker is
        self._may_have_had_last_turn: set[str] = set()
        self._had_last_turn: set[str] = set()

    def paid(self, user: str, in_outage: bool) -> None:
        self._given[self._owner(user)] += 1
        self._stored[self._owner(user)] += not in_outage

    def _used(self, user: str) -> Count:
        return Count(self._stored[self._owner(user)], self._given[self._owner(user)])

    def _is_spent(self, replies: int | Decimal) -> bool:
        """The last of a budget's steps is kept for the answer."""
        return bool(self._replies) and replies >= self._replies - (self._kind == "steps")

    def call(self, user: str, stopped: bool) -> Iterator[Violation]:
        used = self._used(user)
        if stopped and not self._is_spent(used.most):
            yield self._violation(user, "a call was stopped")
        if not stopped and self._is_spent(used.least):
            yield self._violation(user, "a call ran")

    def request(self, user: str, stopped: bool, in_outage: bool) -> list[Violation]:
        """Call it before the reply is paid for."""
        used, found = self._used(user), []
        if stopped and user not in self._may_have_had_last_turn:
            found.append(self._violation(user, "the run was stopped before its last turn"))
        if not stopped and not in_outage and user in self._had_last_turn:
            found.append(self._violation(user, "a request was sent after the last turn"))
        if self._is_spent(used.most):
            self._may_have_had_last_turn.add(user)
        if self._is_spent(used.least) and not in_outage:
            self._had_last_turn.add(user)
        return found

    def bar(self, user: str, text: str) -> Iterator[Violation]:
        used, cost = self._used(user), REPLY[self._kind]
        least, most = (max(self._replies - replies, 0) * cost for replies in (used.most, used.least))
        rows = _ROW.findall(text)
        if self._replies and not rows and 2 * used.least >= self._replies:
            yield self._violation(user, "the bar has no row for it", Invariant.NUMBER)
        for percent, left, total in rows:
            is_true = most * 100 > int(percent) * Decimal(total) if percent else least <= Decimal(left) <= most
            if not is_true or Decimal(total) != self._replies * cost:
                yield self._violation(user, f"the bar shows {left or percent + '%'} of {total}", Invariant.NUMBER)

    def state(self, user: str, state: Any) -> Iterator[Violation]:
        if self._replies:
            used, spent = self._used(user), getattr(state.spent, self._kind)
            if not used.least <= spent / REPLY[self._kind] <= used.most:
                yield self._violation(user, f"the state shows {spent} spent", Invariant.NUMBER)

    def _violation(self, user: str, what: str, invariant: Invariant = Invariant.BUDGET) -> Violation:
        return Violation(invariant, f"{what}, after {self._used(user)} of {self._replies} replies in {self._kind}")
