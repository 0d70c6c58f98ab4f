"""What a conversation and its children may spend on the model, and how much of that is left."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from statusbar.checks import Checker, rule
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.events import Cost, Raised


@rule
@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that one conversation and its children may spend on the model.

    Give at least one of the four limits. The model's last turn, in which it gives its answer, is paid from the budget
    too.

    Attributes:
        steps: The most turns of the model. Each request is one turn.
        tokens: The most tokens, input and output together.
        usd: The most US dollars, at the model's list price.
        seconds: The most time, counted from the first request. Idle time counts too.
    """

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
    """Raised in place of sending a request that the budget cannot pay for.

    The history is still valid, so you can call `Conversation.add_budget` and send the same request again.
    """


class Spending:
    """The part of a conversation's totals that is about its budget."""

    def __init__(self) -> None:
        self.used = Cost()  # This includes what is reserved for requests that have not been settled.
        self.estimates = 0  # how many of the costs in `used` are estimates
        self.kept = Cost()  # This is set aside for the last turns of the agents that are still working.
        self.claims = 0  # This counts the requests under way, plus the working agents that are between two requests.
        self.dearest = Cost()  # the most that any one turn has cost, for each part of the budget
        self.longest_reply = 0
        # This is by how many tokens the latest first prompt of a history was longer than its estimate.
        self.unforeseen = 0
        self.started: float | None = None
        self.raises: list[Raised] = []


class Allowance(NamedTuple):
    """What is left of one part of a budget: its steps, tokens, dollars or seconds."""

    kind: str
    left: float
    total: float
    turn: float  # what the most expensive turn has taken of this part

    @property
    def leaves_one_turn(self) -> bool:
        """Whether too little is left for two more turns. It judges by earlier turns, for requests that we never see."""
        return self.left <= 0 or self.left < 2 * self.turn

    @property
    def low(self) -> bool:
        turns = 2 if self.kind == "steps" else 3
        return self.leaves_one_turn or self.left <= max(self.total / 5, min(turns * self.turn, self.total / 2))


def added_to(spending: Spending) -> Raised:
    raises = spending.raises
    return Raised(
        steps=sum(one.steps for one in raises),
        tokens=sum(one.tokens for one in raises),
        usd=sum(one.usd for one in raises),
        seconds=sum(one.seconds for one in raises),
    )


def allowances(budget: Budget, spending: Spending, now: float) -> Iterator[Allowance]:
    added, used = added_to(spending), spending.used
    if budget.steps:
        yield Allowance("steps", (total := budget.steps + added.steps) - used.steps, total, 1)
    if budget.tokens:
        yield Allowance("tokens", (total := budget.tokens + added.tokens) - used.tokens, total, spending.dearest.tokens)
    if usd := read_amount(budget.usd):
        yield Allowance("usd", (total := usd + added.usd) - used.usd, total, spending.dearest.usd)
    if isinstance(budget.seconds, int | float):
        end = (now if spending.started is None else spending.started) + budget.seconds
        # The clock runs on while a person decides. So if the time had run out, the added seconds count from when they
        # were added.
        for one in spending.raises:
            end = max(end, one.at) + one.seconds if one.seconds else end
        yield Allowance("seconds", end - now, budget.seconds + added.seconds, 0)
