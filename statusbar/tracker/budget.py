"""What a conversation and its children may spend on the model, and how much of that is left."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from statusbar.checks import Checker, rule
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.events import Spent


@rule
@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most turns, tokens, dollars and seconds. When one runs out, the model gets a last turn for its answer."""

    steps: int | None = None
    tokens: int | None = None
    usd: float | Decimal | str | None = None
    seconds: float | timedelta | None = None

    def __post_init__(self) -> None:
        check = Checker(self)
        check.integer("steps", 1, optional=True)
        check.integer("tokens", 1, optional=True)
        check.that("usd", read_amount, "a positive number of dollars", optional=True)
        check.seconds("seconds")
        if not any((self.steps, self.tokens, self.usd, self.seconds)):
            raise check.fail("steps", "expected at least one of steps, tokens, usd and seconds")


class BudgetExceeded(Exception):
    """Raised in place of a request, once the model has had its last turn. The history is as valid as it was."""


class Spending(NamedTuple):
    steps: int = 0
    tokens: int = 0
    usd: int = 0
    dearest_tokens: int = 0
    dearest_usd: int = 0
    estimated: bool = False
    started: float | None = None

    def after(self, spent: Spent) -> "Spending":
        return Spending(
            self.steps + spent.steps,
            self.tokens + spent.tokens,
            self.usd + spent.usd,
            max(self.dearest_tokens, spent.tokens),
            max(self.dearest_usd, spent.usd),
            self.estimated or spent.estimated,
            spent.at if self.started is None else self.started,
        )


class Allowance(NamedTuple):
    """One part of a budget."""

    kind: str
    left: float
    total: float
    turn: float  # what the dearest turn took; it never falls, so a budget that is spent stays spent

    @property
    def spent(self) -> bool:
        """Tools stop a little early, so that the answer may fit as well."""
        return self.left <= 1 if self.kind == "steps" else self.left <= 0 or self.left < min(self.turn, self.total / 10)

    @property
    def low(self) -> bool:
        return self.spent or self.left <= max(self.total / 5, min(2 * self.turn, self.total / 2))


def allowances(budget: Budget, spending: Spending, now: float | None) -> Iterator[Allowance]:
    """Seconds are left out where the time is unknown."""
    if budget.steps:
        yield Allowance("steps", budget.steps - spending.steps, budget.steps, 1)
    if budget.tokens:
        yield Allowance("tokens", budget.tokens - spending.tokens, budget.tokens, spending.dearest_tokens)
    if usd := read_amount(budget.usd):
        yield Allowance("usd", usd - spending.usd, usd, spending.dearest_usd)
    if isinstance(budget.seconds, int | float) and now is not None:
        elapsed = 0 if spending.started is None else now - spending.started
        yield Allowance("seconds", budget.seconds - elapsed, budget.seconds, 0)
