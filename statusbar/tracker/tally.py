"""The fold, which turns a conversation's events into its state, one event at a time.

Each agent of a conversation has a `Tally`, which hands each event to the parts that it concerns. `FOLD` names the
method for each kind of event. The agents share one `Totals`, and so they share their quotas and their budget.

A call is counted as soon as it runs. Its outcome is taken in when the model's turn ends.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, TypeVar

from statusbar.tracker import events, marks
from statusbar.tracker.budget import Spending
from statusbar.tracker.counts import Totals
from statusbar.tracker.events import CallSummary
from statusbar.tracker.histories import KEPT_TURNS, Histories
from statusbar.tracker.meter import Meter
from statusbar.tracker.news import News
from statusbar.tracker.outcomes import Attempt, Outcomes
from statusbar.tracker.plan import Plan
from statusbar.tracker.rules import Rules
from statusbar.tracker.table import Table

_Part = TypeVar("_Part")
_WIDEST_UNMARKED_TURN = 100


class Tally:
    def __init__(self, rules: Rules, totals: Totals) -> None:
        self.rules, self.totals = rules, totals
        self.outcomes, self.plan, self.histories, self.news = Outcomes(), Plan(), Histories(), News()
        self.meter = Meter()
        self.tools: dict[str, int] = {}  # this agent's own calls, ordered by latest use
        self.refused = 0
        self.steps = 0  # the model's turns that have ended

    def starts_turn(self, call: CallSummary) -> bool:
        """Whether this call begins a new turn. With no history to mark turns, repeating an answered call begins one."""
        answers = self.outcomes.batch.values()
        if self.histories.end or not answers:
            return False
        return len(answers) >= _WIDEST_UNMARKED_TURN or call.likeness in [one.call.likeness for one in answers]

    def _guarded(self, event: events.Guarded) -> None:
        self.totals.guarded.update(dict.fromkeys(event.tools))

    def _ran(self, event: events.Ran) -> None:
        ticket, call, charged = event
        if ticket in self.outcomes.attempts:
            return  # The event was written twice, because the store's first reply was lost.
        if ticket:
            self._attempted(ticket, Attempt(call, True, charged))
        self._count(call, 1, charged, shown=not ticket)

    def _cancelled(self, event: events.Cancelled) -> None:
        self.outcomes.attempts.pop(event.ticket, None)
        self.outcomes.batch.pop(event.ticket, None)
        self._count(event.call, -1, event.charged, shown=False)
        keys = [(id, use.key) for id, use in event.call.each_use()]
        marks.take_back(self.totals.marks, [*keys, (marks.APPROVAL, event.call.signature)], event.ticket)

    def _refused(self, event: events.Refused) -> None:
        self.refused += event.times
        if event.ticket:
            self._attempted(event.ticket, Attempt(event.call, False))

    def _attempted(self, ticket: str, attempt: Attempt) -> None:
        if self.meter.kept != self.meter.room:
            self.meter.go_on(self.totals.spending)
        self.totals.admitted[attempt.call.tool] = None
        self.outcomes.attempted(ticket, attempt)

    def _answered(self, answer: events.Answered) -> None:
        # A call that was admitted in this turn is already noted for the next bar. It is noted again if other calls have
        # come between.
        is_marked = answer.call.tool in self.news.changed_tools and self.outcomes.is_latest(answer.ticket)
        if answer.shown or answer.refused or not is_marked:
            self._count(answer.call, 0, False, shown=answer.shown)
        self.outcomes.answered(answer)

    def _refusal_recorded(self, event: events.RefusalRecorded) -> None:
        if attempt := self.outcomes.attempts.get(event.ticket):
            self.outcomes.attempts[event.ticket] = attempt._replace(is_recorded=True)

    def _matched(self, event: events.Matched) -> None:
        self.outcomes.matched(event.tickets)

    def _count(self, call: CallSummary, times: int, charged: bool, *, shown: bool) -> None:
        """Add the call `times` times to each of its counts, and note those counts for the next bar."""
        totals, tool = self.totals, call.tool
        self.tools[tool] = self.tools.pop(tool, 0) + times
        _mark(self.news.changed_tools, tool, shown)
        for id, use in call.each_use():
            amount = times * use.amount
            totals.change((id, use.key), use.label, self.rules.limits.get(id), times, amount, charged)
            _mark(self.news.changed_counts, (id, use.key), shown)
        if times:
            totals.calls[tool] = totals.calls.get(tool, 0) + times
            for id in (*call.uses, *call.exempt):
                totals.examined[id] = totals.examined.get(id, 0) + times

    def _adjusted(self, event: events.Adjusted) -> None:
        id, key, label, calls, used, charged, granted, _ = event
        self.totals.change((id, key), label, self.rules.limits.get(id), calls, used, charged, granted)
        _mark(self.news.changed_counts, (id, key), False)

    def _marked(self, event: events.Marked) -> None:
        totals = self.totals
        totals.clock += 1
        if event.group is not None:
            marks.regroup(totals.groups, totals.marks, event)
        if event.rule == marks.APPROVAL:
            earlier = [key for key in totals.requests if key != event.key]
            totals.requests = dict.fromkeys([*earlier, event.key][-marks.SEARCHED :])
        marks.apply(totals.marks, event, totals.clock)

    def _examined(self, event: events.Examined) -> None:
        self.totals.examined[event.limit] = self.totals.examined.get(event.limit, 0) + event.calls

    def _turn_ended(self, event: events.TurnEnded) -> None:
        if event.model:
            self.steps += 1
            meter = self.meter
            if not (meter.sends or meter.steps_paid):
                steps, tokens, usd = self.totals.spending.used
                self.totals.spending.used = events.Cost(steps + 1, tokens, usd)
                meter.last_turn = None if meter.last_turn is None else meter.last_turn + 1
            meter.steps_paid = 0 if event.latest else max(meter.steps_paid - 1, 0)
        was_looping = self.outcomes.watch.loop is not None
        answers = self.outcomes.end_turn(event.latest, self.steps, self.rules)
        for answer in answers if self.news.hints_given else ():
            if not (answer.failure or answer.refused):
                self.news.hints_given.pop(answer.call.tool, None)
        # With no list, the plan only has to know whether the agent is blocked.
        if (
            self.plan.todos
            or self.plan.blocked
            or self.plan.sent_back
            or any(one.refused or one.failure for one in answers)
        ):
            self.plan.end_turn(answers, self.rules, is_looping=was_looping)

    def _user_spoke(self, event: events.UserSpoke) -> None:
        self.news.needs_full_bar = True
        if self.outcomes.user_spoke(event):
            self.plan.user_spoke()

    def _todos_written(self, event: events.TodosWritten) -> None:
        self.news.todos_changed |= event.todos != self.plan.todos
        self.plan.write(event.todos)

    def _todo_called(self, event: events.TodoCalled) -> None:
        # Another worker may have written a new list meanwhile.
        if event.position < len(self.plan.todos) and event.position not in self.plan.called:
            self.plan.called += (event.position,)
        if attempt := self.outcomes.attempts.get(event.ticket):
            self.outcomes.attempts[event.ticket] = attempt._replace(has_todo=True)

    def _sent_back(self, event: events.SentBack) -> None:
        self.plan.sent_back = event.times
        self.plan.held_by_rules += event.for_rule

    def _bar_sent(self, event: events.BarSent) -> None:
        news, loop, counts = self.news, self.outcomes.watch.loop, self.totals.counts
        for failed in self.outcomes.open_errors.values():
            if failed.tool in news.changed_tools:
                news.hints_given[failed.tool] = failed.failure.hint
        whole, used = self.rules.whole_limits, (*self.totals.targets, *self.rules.closed_limits)
        news.used_up = [id for id in used if id in whole and counts[id, ""].has_reached(whole[id])]
        news.loop_advised = (loop.kind, loop.since_step) if loop else None
        news.repeating = next(iter(news.changed_tools)) if len(news.changed_tools) == 1 else ""
        news.untold = "" if event.text else news.repeating or news.untold
        news.latest_text = "" if news.changed_tools else event.text or news.latest_text
        news.bar, news.bar_clock = event.text, self.totals.clock
        if event.verdicts or news.verdicts:
            news.verdicts = ({} if event.full else news.verdicts) | dict(event.verdicts)
        news.brief_bars = 0 if event.full else news.brief_bars + 1
        news.changed_tools, news.changed_counts, news.todos_changed, news.needs_full_bar = {}, {}, False, False

    def _history_seen(self, event: events.HistorySeen) -> None:
        histories = self.histories
        # The first history shows again the turns that ended before it, and their steps must not be charged twice.
        if not histories.end:
            self.meter.steps_paid += self.steps
        # A request with no tools and no calls, such as one for a title, says nothing about calls that were made before
        # we began to count.
        self.totals.opened = self.totals.opened or event.offers_tools or any(mark.ids for mark in event.turns)
        histories.end, histories.turns = event.end, (histories.turns[: event.keep] + event.turns)[-KEPT_TURNS:]
        histories.ids_repeat |= event.ids_repeat
        histories.asked_at = event.end if event.offers_tools else histories.asked_at

    def _branched(self, event: events.Branched) -> None:
        self.news.needs_full_bar, self.news.latest_text = True, ""
        if resumed := self.histories.switch(event.end, copy(self.plan), self.outcomes.watch):
            self.plan, self.outcomes.watch, self.news.hints_given = copy(resumed.plan), resumed.watch, {}

    def _past_unknown(self, event: events.PastUnknown) -> None:
        self.histories.complete = False

    def _reserved(self, event: events.Reserved) -> None:
        self.meter.reserve(event, self.totals.spending)

    def _turned_away(self, event: events.TurnedAway) -> None:
        self.meter.sends = True

    def _settled(self, event: events.Settled) -> None:
        self.meter.settle(event, self.totals.spending)

    def _spent(self, event: events.Spent) -> None:
        self.meter.spend(event, self.totals.spending)

    def _raised(self, event: events.Raised) -> None:
        self.totals.spending.raises.append(event._replace(by=""))  # so that no checkpoint holds a name

    def _last_turn(self, event: events.LastTurn) -> None:
        self.meter.give_last_turn(event.given, self.totals.spending)


def _mark(changed: dict[Any, bool], key: Any, shown: bool) -> None:
    """Note that a row has changed, and move it to the end unless a history has already fixed its position.

    Threads finish in any order. Taking the order from the history gives the same bar as in a process that saw no call
    run.
    """
    if not changed.get(key):
        changed.pop(key, None)
        changed[key] = shown


def copy_of(part: _Part) -> _Part:
    """Copy a tally or its totals.

    Containers are copied one level deep, because their items are never changed in place. Only `groups` has items that
    are.
    """
    twin = copy(part)
    for name, value in vars(part).items():
        if name == "groups":
            setattr(twin, name, {id: tallies.copy() for id, tallies in value.items()})
        elif type(value) in (dict, list, Table):
            setattr(twin, name, value.copy())
        elif type(value) in (Outcomes, Plan, Histories, News, Meter, Spending):
            setattr(twin, name, copy_of(value))
    return twin


FOLD: dict[type, Callable[[Tally, Any], None]] = {
    events.Guarded: Tally._guarded,
    events.Ran: Tally._ran,
    events.Cancelled: Tally._cancelled,
    events.Refused: Tally._refused,
    events.Answered: Tally._answered,
    events.RefusalRecorded: Tally._refusal_recorded,
    events.Matched: Tally._matched,
    events.Adjusted: Tally._adjusted,
    events.Reset: lambda tally, event: None,
    events.Marked: Tally._marked,
    events.Examined: Tally._examined,
    events.TurnEnded: Tally._turn_ended,
    events.UserSpoke: Tally._user_spoke,
    events.TodosWritten: Tally._todos_written,
    events.TodoCalled: Tally._todo_called,
    events.SentBack: Tally._sent_back,
    events.BarSent: Tally._bar_sent,
    events.HistorySeen: Tally._history_seen,
    events.Branched: Tally._branched,
    events.PastUnknown: Tally._past_unknown,
    events.Reserved: Tally._reserved,
    events.TurnedAway: Tally._turned_away,
    events.Settled: Tally._settled,
    events.Spent: Tally._spent,
    events.Raised: Tally._raised,
    events.LastTurn: Tally._last_turn,
}
