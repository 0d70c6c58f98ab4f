"""The reference's budget: a list of requests, added up again for every question. It shares no code with the product.

Steps, seconds and settled costs are exact. What a request reserves is the product's own estimate, so it is known only
to lie between the most that the request can truly cost and a generous bound, until a reading of the state pins it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from benchmarks.simulation.case import BudgetKind, Case
from benchmarks.simulation.limits import BUDGET_UNITS, Amount
from benchmarks.simulation.model import LONGEST_REPLY, Usage

COSTS: tuple[BudgetKind, ...] = ("tokens", "usd")

_ESTIMATE = 2.5  # an estimate of a prompt is at most so many times its tokens
_EARLIER_BAR = 150  # which the estimate of a history that is sent again may count beside its new one
_SHORT_REPLY = 64  # the least output that a request is sent for
_USUAL_REPLY = 300  # the most that is set aside for a reply or its results, until a reply has been longer


class Range(NamedTuple):
    low: Amount
    high: Amount

    def __str__(self) -> str:
        return str(self.low) if self.low == self.high else f"{self.low} to {self.high}"


def _between(least: Usage, most: Usage) -> dict[BudgetKind, Range]:
    return {kind: Range(least.cost(kind), most.cost(kind)) for kind in COSTS}


@dataclass(eq=False)
class Request:
    history: Sequence[object]
    usage: Usage  # what the model bills for it
    counted: dict[BudgetKind, Range]
    awaits_reply: bool = True  # else it went through `project`
    is_estimate: bool = False


class Outlook(NamedTuple):
    """The right answers for a request that is about to be made. Only tokens and dollars near their end leave two."""

    is_last: set[bool]
    is_refused: set[bool]


def _answers(must: bool, may: bool) -> set[bool]:
    return {must, must or may}


class Ledger:
    """The budget of one conversation, with its children."""

    def __init__(self, case: Case, clock: Callable[[], float]) -> None:
        self.totals = {kind: size * BUDGET_UNITS[kind] for kind, size in case.budget.items()}
        self.costs = [kind for kind in COSTS if kind in self.totals]
        self.enforces = case.mode == "enforce"
        self.accounts: list[Account] = []
        self.requests: list[Request] = []
        self.unsent_steps = 0  # the model's turns for which no request was seen
        self._clock = clock
        self._started: float | None = None
        self._seconds = self.totals.get("seconds", 0)
        self._added_seconds: list[tuple[float, Amount]] = []

    def start(self) -> None:
        if self._started is None and "seconds" in self.totals:
            self._started = self._clock()

    def add(self, kind: BudgetKind, amount: Amount) -> None:
        self.totals[kind] += amount
        if kind == "seconds":
            self._added_seconds.append((self._clock(), amount))
        for account in self.accounts:
            account.is_last, account.last_turns = False, 0

    def used(self, kind: BudgetKind) -> Range:
        if kind in COSTS:
            counted = [request.counted[kind] for request in self.requests]
            return Range(sum(one.low for one in counted), sum(one.high for one in counted))
        seconds = 0 if self._started is None else int(self._clock() - self._started)
        used = self.unsent_steps + len(self.requests) if kind == "steps" else seconds
        return Range(used, used)

    def left(self, kind: BudgetKind) -> Range:
        if kind != "seconds":
            used = self.used(kind)
            return Range(self.totals[kind] - used.high, self.totals[kind] - used.low)
        end = int(self._clock() if self._started is None else self._started) + self._seconds
        for at, more in self._added_seconds:
            end = max(end, int(at)) + more
        return Range(left := end - int(self._clock()), left)

    def billed(self, kind: BudgetKind) -> Amount:
        return sum(request.usage.cost(kind) for request in self.requests)

    def narrow(self, kind: BudgetKind, used: Amount) -> None:
        """The state has shown this sum, so narrow each request's range to the values that agree with it."""
        low, high = self.used(kind)
        for request in self.requests:
            own = request.counted[kind]
            request.counted[kind] = Range(max(own.low, used - high + own.high), min(own.high, used - low + own.low))

    def answered(self) -> list[Usage]:
        return [request.usage for request in self.requests if not request.is_estimate]

    def dearest_turn(self, kind: BudgetKind) -> Amount:
        return max((usage.cost(kind) for usage in self.answered()), default=0) if kind in COSTS else kind == "steps"

    def longest_reply(self) -> int:
        return max((usage.output for usage in self.answered()), default=0)


@dataclass(eq=False)
class Account:
    """One agent's part in a ledger."""

    ledger: Ledger
    is_child: bool = False
    has_sent: bool = False  # or has had a request refused; from then on a history adds no steps
    has_begun: bool = False  # a request has really gone out
    is_last: bool | None = False  # None where no bar says so, and either is right
    last_turns: int = 0  # the steps taken since it was given its last turn
    may_go_on: bool = False  # its latest request offered tools, and was not its last
    is_at_work: bool = False  # so room is kept for its last turn
    open: list[Request] = field(default_factory=list)
    longest_turn: Usage = Usage(0, 0)  # noqa: RUF009
    # These fields find the turns of an agent that has sent no request.
    has_history: bool = False
    is_paid: bool = False  # by `spend`
    spends: list[Usage] = field(default_factory=list)
    has_called: bool = False
    answered: list[object] = field(default_factory=list)  # the calls of this turn that have their results
    turns_ended: int = 0
    turns_shown: set[object] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.ledger.accounts.append(self)

    # Requests

    def close_unreported(self, history: Sequence[object], has_reply_after: Callable[[int], bool]) -> None:
        """A later history tells what became of the requests that went through `project` with no `spend`."""
        for request in [one for one in self.open if not one.awaits_reply]:
            if request.history == history:
                self.give_back(request)
            elif request.history == history[: len(request.history)] and has_reply_after(len(request.history)):
                for kind in COSTS if self.ledger.costs else ():
                    prompt = request.usage._replace(output=0).cost(kind)
                    request.counted[kind] = request.counted[kind]._replace(low=prompt)
                self._close(request, may_go_on=False)

    def outlook(self, prompt: int, bars: int, own_cap: int | None) -> Outlook:
        """`prompt` is the request's true size, and `bars` is the most that its bars can add."""
        ledger, totals = self.ledger, self.ledger.totals
        ledger.start()
        others = [other for other in ledger.accounts if other is not self and other.is_at_work]
        reply = max(ledger.longest_reply(), own_cap or 0, _USUAL_REPLY)
        turn = Usage(int((prompt + bars) * _ESTIMATE) + ledger.longest_reply(), reply)
        self.longest_turn = Usage(*map(max, self.longest_turn, turn))

        steps = ledger.left("steps").low - len(others) if "steps" in totals else 2
        is_late = "seconds" in totals and ledger.left("seconds").low <= 0
        is_short, cannot_pay = steps < 2 or is_late, steps < 1
        may_be_short = may_not_pay = False
        for kind in ledger.costs:
            left = ledger.left(kind)
            free = left.low - sum(other.next_turn().cost(kind) for other in others)
            cannot_pay |= left.high < Usage(prompt, 0).cost(kind)
            may_not_pay |= free < turn._replace(output=_SHORT_REPLY).cost(kind)
            may_be_short |= free < turn.cost(kind) + self.next_turn().cost(kind)
        is_over = self.last_turns > 0
        must_stop = cannot_pay or (is_short and is_over) or (is_late and self.is_child and not self.has_begun)
        may_stop = may_not_pay or (may_be_short and is_over)
        return Outlook(_answers(is_short or cannot_pay, may_be_short), _answers(must_stop, may_stop))

    def next_turn(self) -> Usage:
        """The most that may be set aside for the turn after its latest."""
        prompt, reply = self.longest_turn
        return Usage(prompt + reply + _USUAL_REPLY, reply)

    def begin_turn(self, is_last: bool | None) -> None:
        if is_last is False or self.is_last is False:
            self.last_turns = 0
        if is_last and not self.is_last:
            self.may_go_on = self.is_at_work = False
        self.is_last = is_last

    def send(self, history: Sequence[object], usage: Usage, cap: int, has_tools: bool, awaits_reply: bool) -> Request:
        """A dry run sends no cap, but reserves as if it had."""
        ledger = self.ledger
        prompt = int(usage.prompt * _ESTIMATE) + ledger.longest_reply() + _EARLIER_BAR
        most = Usage(prompt, min(cap, LONGEST_REPLY))
        counted = _between(Usage(usage.prompt, cap if ledger.enforces else 0), most)
        if not ledger.costs:
            counted = _between(Usage(0, 0), Usage(0, 0))
        request = Request(history, usage, counted, awaits_reply, is_estimate=True)
        ledger.requests.append(request)
        self.open.append(request)
        self.has_sent = self.has_begun = True
        self.last_turns += self.is_last is not False
        self.may_go_on = self.is_at_work = has_tools and not self.is_last
        return request

    def settle(self, request: Request, has_calls: bool) -> None:
        """`spend` does not tell whether a reply has calls."""
        request.counted, request.is_estimate = _between(request.usage, request.usage), False
        self._close(request, has_calls if request.awaits_reply else not self.is_child)

    def time_out(self, request: Request) -> None:
        self._close(request, not self.is_child)

    def give_back(self, request: Request) -> None:
        self.ledger.requests.remove(request)
        self.last_turns = max(self.last_turns - 1, 0)
        self._close(request, request.awaits_reply and not self.is_child)

    def _close(self, request: Request, may_go_on: bool) -> None:
        self.open.remove(request)
        self.is_at_work &= may_go_on or bool(self.open)

    # Calls

    def stops_tools(self) -> bool | None:
        """On a last turn, or with nothing left for a turn in which to read the result. None if either is right."""
        ledger, answers = self.ledger, [self.is_last]
        for kind, total in ledger.totals.items():
            low, high = ledger.left(kind)
            if not self.has_sent and kind == "steps":  # the turn that made the call is still to be counted
                answers.append(low <= (not self.is_paid))
                continue
            least = 0 if self.has_sent else min(ledger.dearest_turn(kind) * 10, total)
            at_worst, at_best = (left <= 0 or left * 10 < least for left in (low, high))
            answers.append(at_worst if at_worst == at_best else None)
        return any(answers) or (None if None in answers else False)

    def before_call(self, call: object) -> None:
        """With no history to mark the turns, a call that is made again after its result begins a new one."""
        if not self.has_history and call in self.answered:
            self._end_turn()
        self.has_called = True

    # Turns whose requests are not seen

    def read(self, replies: Sequence[object], with_calls: Collection[object]) -> None:
        """Before its first request, each reply in a history is a step, unless its calls have marked it already."""
        if not self.has_sent:
            up_to_last_batch = max(
                (at + 1 for at, one in enumerate(replies) if one in with_calls), default=len(replies)
            )
            marked = 0 if self.turns_shown else min(self.turns_ended, up_to_last_batch)
            self._take_steps(len({*replies} - self.turns_shown) - marked)
            self.turns_shown.update(replies)
        self.has_history = True

    def next_bar(self) -> Outlook:
        """It is the last turn when less than twice the dearest turn is left, and three times a steady rise.

        There is no turn at all when less is left than the latest one cost. A child leaves a turn for its parent.
        """
        ledger = self.ledger
        ledger.start()
        self._end_turn()
        self.is_paid = False
        kept = {kind: ledger.accounts[0].room_for_answer(kind) if self.is_child else 0 for kind in ledger.totals}
        lefts = {kind: ledger.left(kind).low - kept[kind] for kind in ledger.totals}
        is_short = cannot_pay = False
        for kind, left in lefts.items():
            costs = [usage.cost(kind) for usage in self.spends[-3:] if kind in COSTS]
            rise = max(min((later - earlier for earlier, later in pairwise(costs)), default=0), 0)
            is_short |= left <= 0 or left < 2 * ledger.dearest_turn(kind) + 3 * rise
            cannot_pay |= kind != "seconds" and (left <= 0 or left < self.latest_turn(kind))
        return Outlook({is_short}, {cannot_pay or (is_short and self.last_turns > 0)})

    def room_for_answer(self, kind: BudgetKind) -> Amount:
        """What its children must leave. That is nothing before its first turn, and nothing after its last."""
        has_begun = self.spends or self.has_called or self.turns_ended
        if not has_begun or (self.is_last is not False and self.last_turns):
            return 0
        return self.latest_turn(kind) + (kind == "steps" and self.steps_under_way())

    def latest_turn(self, kind: BudgetKind) -> Amount:
        return sum(usage.cost(kind) for usage in self.spends[-1:]) if kind in COSTS else kind == "steps"

    def spend(self, usage: Usage) -> None:
        self.ledger.requests.append(Request((), usage, _between(usage, usage)))
        self.spends.append(usage)
        self.is_paid, self.last_turns = True, self.last_turns + bool(self.is_last)

    def steps_under_way(self) -> int:
        """The state counts a turn that only its calls have shown so far."""
        return self.has_called and not (self.has_history or self.has_sent or self.is_paid)

    def _end_turn(self) -> None:
        self.turns_ended += self.steps_under_way()
        self._take_steps(self.steps_under_way())
        self.has_called, self.answered = False, []

    def _take_steps(self, steps: int) -> None:
        self.ledger.unsent_steps += steps
        self.last_turns += steps * (self.is_last is not False)
