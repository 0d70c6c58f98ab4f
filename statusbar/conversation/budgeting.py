"""The budget's decisions that need no request: stopping tools, starting a turn for `next_bar`, and adding to it.

`reservation.py` makes the decisions for a request that passes through us.
"""

from functools import partial
from typing import Any

from statusbar.conversation.agent import Agent
from statusbar.masking import mask
from statusbar.stores import StoreError
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.budget import Budget, BudgetExceeded
from statusbar.tracker.events import Cost, LastTurn, Raised


class BudgetUnknown(BudgetExceeded, StoreError):
    """The store is down, so nobody can tell whether the budget can pay. The request may be tried again later."""


def outage_refusal(agent: Agent) -> BudgetUnknown | None:
    """The error to raise for a request while the store is down, or None if the settings let it be sent."""
    settings = agent.runtime.settings
    refuses = settings.budget and settings.mode == "enforce" and settings.on_store_error == "refuse"
    return BudgetUnknown("the budget cannot be checked, because its store is down") if refuses else None


def exceeded(reason: str) -> BudgetExceeded:
    """The cure is a note, which a traceback shows. Hooks and the proxy quote only the reason, and add their own."""
    error = BudgetExceeded(reason)
    error.add_note("To go on, add to the budget with chat.add_budget(...) and send the same request again.")
    return error


def had_last_turn(kinds: list[str]) -> BudgetExceeded:
    return exceeded(f"the budget of {' and '.join(kinds)} is spent, and the model has had its last turn")


def too_little_left(kinds: list[str], note: str = "") -> BudgetExceeded:
    return exceeded(f"the budget of {' and '.join(kinds)} has too little left to pay for this request{note}")


def turns(agent: Agent, is_last: bool) -> bool:
    """Whether the bar must change what it says of the last turn, by announcing it or by taking it back."""
    meter = agent.tally.meter
    return not meter.is_on_last_turn(agent.journal.totals.spending) if is_last else meter.last_turn is not None


def begin_unseen_turn(agent: Agent) -> BudgetExceeded | None:
    """Start a turn whose request we do not see, as in `next_bar`. Returns the error to raise if it may not start.

    With no request to measure, the agent's earlier turns are the only guide to what this one will cost.
    """
    meter, kept = agent.tally.meter, _room_for_parents(agent)
    free = [one._replace(left=one.left - getattr(kept, one.kind, 0)) for one in agent.allowances()]
    # Where the cost rises steadily, the coming turn adds one rise to the dearest, and the turn after it adds two.
    short = [one.kind for one in free if one._replace(left=one.left - 3 * meter.rise(one.kind)).leaves_one_turn]
    if not meter.sends and turns(agent, bool(short)):
        agent.add(LastTurn(bool(short)))
    if short and meter.last_turn:
        return had_last_turn(short)
    # What was spent before the first bar is an opening balance. It may be many turns, so it is no guide to the next.
    latest = Cost() if agent.tally.news.bar is None and not agent.had_outage_bar else meter.latest
    # The last turn may start after the time is out, but it must fit in every other part of the budget.
    unpaid = [one.kind for one in free if one.kind != "seconds" and one.left < max(getattr(latest, one.kind), 1)]
    return too_little_left(unpaid) if unpaid and not meter.sends else None


def _room_for_parents(agent: Agent) -> Cost:
    """What a subagent must leave in the budget, so that each agent above it can still give its answer."""
    if agent.parent is None:
        return Cost()
    meter, room = agent.parent.tally.meter, _room_for_parents(agent.parent)
    if meter.sends:
        return room.plus(meter.kept)
    has_answered = meter.last_turn and meter.is_on_last_turn(agent.journal.totals.spending)
    if has_answered or not (meter.reported or agent.parent.tally.tools):
        return room  # A parent that has made no call and reported no turn may be plain code, with no model.
    # The turn in which the parent started its subagent is counted only when it ends, unless `spend` has reported it.
    is_uncounted = bool(agent.parent.tally.outcomes.this_turn()) and not meter.steps_paid
    return room.plus(meter.latest).plus(Cost(steps=is_uncounted))


def part_that_stops_tools(agent: Agent) -> str:
    """The part of the budget that leaves no turn in which the model could read a result, such as "steps".

    It is empty if tools may run.
    """
    meter, allowances = agent.tally.meter, agent.allowances()
    for one in allowances:
        if meter.sends:
            is_out = one.left <= 0
        elif one.kind == "steps":  # the turn that asked for this call is a step too, unless `spend` has counted it
            is_out = one.left <= (not meter.steps_paid)
        else:
            is_out = one.left <= 0 or one.left < min(one.turn, one.total / 10)
        if is_out:
            return one.kind
    is_last = meter.is_on_last_turn(agent.journal.totals.spending)
    return min(allowances, key=lambda one: one.left / one.total).kind if is_last else ""


def add_budget(agent: Agent, by: str = "", **parts: Any) -> None:
    """Add to the conversation's budget. Raises StoreError if the addition could not be stored."""
    more, budget = Budget(**parts), agent.runtime.settings.budget
    if budget and (absent := [kind for kind in parts if getattr(more, kind) and not getattr(budget, kind)]):
        raise ValueError(
            f"there is no budget of {' or '.join(absent)} to add to; add only to the parts that the Budget sets"
        )
    seconds = more.seconds if isinstance(more.seconds, int | float) else 0
    usd = read_amount(more.usd) or 0
    event = Raised(more.steps or 0, more.tokens or 0, usd, seconds, agent.runtime.clock(), mask(by))
    with agent.journal.lock:
        agent.journal.transact(partial(agent.add, event))
    for kind in parts:
        if amount := getattr(more, kind):
            agent.report("granted", limit="budget", target=kind, reason=str(amount), amount=str(amount))
