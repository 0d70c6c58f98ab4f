"""The fold: events in, counts out.

A call counts at once, when it is admitted. How it came out counts when the model's turn ends, since a whole batch is
one attempt as far as loops and streaks go. Until then its answer waits in `batch`, where a history may correct it.

Each agent of a conversation has a `Tally`. They share one `Totals`, and so their quotas and their budget.
"""

from collections.abc import Callable
from copy import copy
from itertools import takewhile
from typing import Any, NamedTuple, Self

from statusbar.tracker.budget import Spending
from statusbar.tracker.events import (
    Adjusted,
    Answered,
    Asked,
    BarSent,
    Branched,
    CallSummary,
    Examined,
    Failure,
    HistorySeen,
    Key,
    LastTurn,
    Matched,
    PastUnknown,
    Ran,
    Refused,
    SentBack,
    Spent,
    TodoCalled,
    TodosWritten,
    TrackerEvent,
    TurnEnded,
    TurnMark,
    UserSpoke,
    Withdrawn,
)
from statusbar.tracker.limits import Limit
from statusbar.tracker.loops import LoopWatch
from statusbar.tracker.matching import BY_TARGET, match
from statusbar.tracker.mentions import open_positions
from statusbar.tracker.rules import Rules
from statusbar.tracker.table import Table
from statusbar.tracker.todos import Task

KEPT_ERRORS = 1000
KEPT_TURNS = 64
_KEPT_ATTEMPTS = 1000
_BLOCKERS = ("auth", "permission", "rejected")
_KEPT_QUEUED = 50
_KEPT_BRANCHES = 4
_WIDEST_UNMARKED_TURN = 100


class Count(NamedTuple):
    """Of one target under one limit."""

    label: str = ""  # empty for a target whose calls were all withdrawn
    calls: int = 0
    used: int = 0  # differs from `calls` by amounts and refunds
    uncharged: int = 0  # the part of `used` that the store's counter does not hold
    granted: int = 0
    touched: int = 0  # by the clock of its totals

    def has_reached(self, limit: Limit) -> bool:
        return limit.cap is not None and self.used >= limit.cap + self.granted


class Streak(NamedTuple):
    """Of one tool or target that has failed."""

    failures: int = 0
    turns: int = 0  # in a row
    kind: str = ""
    kind_turns: int = 0


class Attempt(NamedTuple):
    """An execution or a refusal that no history has shown yet."""

    call: CallSummary
    ran: bool
    charged: bool
    asked_at: str = ""  # where the latest request that offered tools had ended
    answered: bool = False
    old: bool = False  # its turn has ended
    has_todo: bool = False  # it was matched with a TODO item


class Failed(NamedTuple):
    tool: str
    failure: Failure
    streak: int


class Branch(NamedTuple):
    """A history that the conversation has left, and may come back to, as after a side request or a subagent."""

    end: str
    turns: tuple[TurnMark, ...]
    todos: tuple[Task, ...]
    watch: LoopWatch
    asked_at: str
    todos_touched: bool = False
    sent_back: int = 0
    calls_since_todos: int | None = None
    todos_called: tuple[int, ...] = ()


NO_STREAK = Streak()


class _Copyable:
    def copy(self) -> Self:
        """Whatever a container holds is immutable, so a shallow copy of each is enough."""
        twin = copy(self)
        vars(twin).update(
            {name: value.copy() for name, value in vars(self).items() if type(value) in (dict, list, Table)}
        )
        return twin


class Totals(_Copyable):
    def __init__(self) -> None:
        self.counts = Table(Count)  # ordered by latest use
        self.spent: dict[Key, None] = {}  # the targets at or past their limit, in the same order
        self.targets: dict[str, int] = {}  # by limit: how many it has
        self.calls: dict[str, int] = {}  # by tool
        self.examined: dict[str, int] = {}  # by limit: the calls that it has seen, which are fewer if it came late
        self.spending = Spending()
        self.clock = 0  # moves on whenever a count is touched


class Tally(_Copyable):
    def __init__(self, rules: Rules, totals: Totals) -> None:
        self.rules, self.totals = rules, totals
        self.tools: dict[str, int] = {}  # calls, ordered by latest use
        self.streaks = Table(Streak)  # a tool's own has the key ("", tool)
        self.todos: tuple[Task, ...] = ()
        self.calls_since_todos: int | None = None  # None until the turn that wrote them has ended
        self.todos_called: tuple[int, ...] = ()  # the positions of the open items that a call has matched
        self.errors: list[Failed] = []
        self.open_errors: dict[str, Failed] = {}  # the latest of each kind, in each tool's latest batch
        self.steps = 0
        self.refused = 0
        self.complete = True
        self.watch = LoopWatch()
        self.interruption = ""  # the user's latest words in mid-work
        self.uninterrupted: LoopWatch | None = None  # the watch as it would be if those were only a reminder
        # The turn under way.
        self.attempts: dict[str, Attempt] = {}
        self.batch: dict[str, Answered] = {}
        self.queued: list[CallSummary] = []  # answered in a history, but not yet run
        self.asked: list[CallSummary] = []  # like a queued call, but asked for anew by the latest reply
        self.unfinished: dict[str, CallSummary] = {}  # answered in a history, but still running
        self.steps_paid = 0  # the replies that the budget has already, and whose turns have not ended
        self.ended: list[Answered] = []  # for whoever reports them; not part of the state
        # The histories that requests have shown.
        self.end = ""
        self.turns: tuple[TurnMark, ...] = ()
        self.branches: list[Branch] = []
        self.ids_repeat = False
        self.asked_at = self.asked_before = ""  # where the latest two requests that offered tools ended
        # What the next bar has to catch up on. True where a history has put it in order.
        self.changed_tools: dict[str, bool] = {}
        self.changed_counts: dict[Key, bool] = {}
        self.bar_clock = 0
        self.todos_changed = False
        self.needs_full_bar = False
        self.bar: str | None = None  # the latest
        self.brief_bars = 0
        self.hints_given: dict[str, str] = {}
        self.used_up: list[str] = []  # the limits that allowed no call at all, as of the latest bar
        self.loop_advised: tuple[str, int] | None = None
        self.last_turn: int | None = None  # the turns taken since the model was given its last
        self.todos_touched = False  # since the user last spoke
        self.sent_back = 0  # times, with no progress since
        self.most_closed = 0  # since the user last spoke, so that reopening and closing an item is no progress
        self.blocked = False  # the latest calls met something that only the user can lift

    def apply(self, event: TrackerEvent) -> None:
        _FOLD[type(event)](self, event)

    def count(self, key: Key) -> Count:
        return self.totals.counts[key]

    def changed_keys(self) -> list[Key]:
        """The counts that have changed since the latest bar: by other agents of the conversation, then by this one."""
        counts = self.totals.counts
        since = takewhile(lambda key: counts[key].touched > self.bar_clock, reversed(counts))
        return [*[key for key in since if key not in self.changed_counts][::-1], *self.changed_counts]

    def streak(self, call: CallSummary) -> Streak:
        return self.streaks[self.streak_key(call)]

    def streak_key(self, call: CallSummary) -> Key:
        """Failures in a row are told per target where a quota has one: a new merchant is a fresh start."""
        for limit in self.rules.limits.for_tool(call.tool):
            if limit.cap is not None and limit.per is not None and limit.id in call.uses:
                return limit.id, call.uses[limit.id].key
        return "", call.tool

    def starts_turn(self, call: CallSummary) -> bool:
        """With no history to mark the turns, a call that is made again after its result begins a new one."""
        if self.end or not self.batch:
            return False
        answers = self.batch.values()
        return len(answers) >= _WIDEST_UNMARKED_TURN or call.likeness in [one.call.likeness for one in answers]

    def _asked(self, event: Asked) -> None:
        self.asked = [*self.asked, *event.calls]

    def _ran(self, event: Ran) -> None:
        call, totals = event.call, self.totals
        new = 1
        if event.ticket in self.attempts:
            return  # written twice, after a store's reply was lost
        if event.ticket and event.queued and (earlier := self.queued_like(call)):
            self.queued.remove(earlier)
            self._still_running(event.ticket, call)
            for limit, use in earlier.each_use():
                self._touch((limit, use.key), use.label, False, -1, -use.amount, -use.amount)
            new = 0
        elif event.ticket:
            self._attempted(event.ticket, Attempt(call, True, event.charged, self.asked_at))
        elif event.queued:
            self.queued = [*self.queued[-_KEPT_QUEUED:], call]
        self._touch_tool(call.tool, not event.ticket, new)
        totals.calls[call.tool] = totals.calls.get(call.tool, 0) + new
        for limit, use in call.each_use():
            self._touch(
                (limit, use.key), use.label, not event.ticket, 1, use.amount, 0 if event.charged else use.amount
            )
        for limit in (*call.uses, *call.exempt):
            totals.examined[limit] = totals.examined.get(limit, 0) + new

    def queued_like(self, call: CallSummary) -> CallSummary | None:
        return None if _like(call, self.asked) else _like(call, self.queued)

    def _refused(self, event: Refused) -> None:
        self.refused += 1
        if event.ticket:
            self._attempted(event.ticket, Attempt(event.call, False, False, self.asked_at))

    def _attempted(self, ticket: str, attempt: Attempt) -> None:
        if self.starts_turn(attempt.call):
            self._end_turn(TurnEnded(model=not self.steps_paid))  # reported replies are the steps, and no guess is
        if asked := _like(attempt.call, self.asked):
            self.asked.remove(asked)
        self.attempts[ticket] = attempt
        if len(self.attempts) > 2 * _KEPT_ATTEMPTS:
            self.attempts = dict(list(self.attempts.items())[-_KEPT_ATTEMPTS:])

    def _answered(self, answer: Answered) -> None:
        call, ticket = answer.call, answer.ticket
        self._touch_tool(call.tool, answer.shown)
        for limit, use in call.each_use():
            self._touch((limit, use.key), use.label, answer.shown)
        if not ticket:
            self.batch[f"#{len(self.batch)}.{self.steps}"] = answer
        elif attempt := self.attempts.get(ticket):
            # Once its turn has ended, the guard's word for it stands.
            if self.batch.pop(ticket, None) or not attempt.answered:
                self.batch[ticket] = answer
            if not answer.shown:
                self.attempts[ticket] = Attempt(*attempt[:4], True, *attempt[5:])
        else:
            self.unfinished.pop(ticket, None)

    def _matched(self, event: Matched) -> None:
        for ticket in event.tickets:
            if (attempt := self.attempts.pop(ticket, None)) and not attempt.answered:
                self._still_running(ticket, attempt.call)
            if ticket in self.batch and not self.batch[ticket].shown:  # a try before the one that the model saw
                del self.batch[ticket]

    def _withdrawn(self, event: Withdrawn) -> None:
        if (attempt := self.attempts.pop(event.ticket, None)) is None:
            return
        call, totals, ran = attempt.call, self.totals, int(attempt.ran)
        failed = (answer := self.batch.pop(event.ticket, None)) and answer.failure
        self.refused -= not ran
        self.tools[call.tool] = self.tools.get(call.tool, 0) - ran
        totals.calls[call.tool] = totals.calls.get(call.tool, 0) - ran
        for id in (*call.uses, *call.exempt) if ran else ():
            totals.examined[id] -= 1
        for id, use in call.each_use():
            limit, key = self.rules.limits.get(id), (id, use.key)
            amount = 0 if failed and limit and limit.refunds else ran * use.amount
            self._touch(key, use.label, False, -ran, -amount, -amount)
            if not ((count := totals.counts[key]).calls or count.granted):
                totals.counts[key] = count._replace(label="")

    def _still_running(self, ticket: str, call: CallSummary) -> None:
        self.unfinished[ticket] = call
        if len(self.unfinished) > _KEPT_QUEUED:
            del self.unfinished[next(iter(self.unfinished))]

    def _adjusted(self, event: Adjusted) -> None:
        uncharged = 0 if event.charged else event.used
        self._touch((event.limit, event.key), event.label, False, event.calls, event.used, uncharged, event.granted)

    def _examined(self, event: Examined) -> None:
        self.totals.examined[event.limit] = self.totals.examined.get(event.limit, 0) + event.calls

    def _touch_tool(self, tool: str, shown: bool, calls: int = 0) -> None:
        self.tools[tool] = self.tools.pop(tool, 0) + calls
        _mark(self.changed_tools, tool, shown)

    def _touch(
        self, key: Key, label: str, shown: bool, calls: int = 0, used: int = 0, uncharged: int = 0, granted: int = 0
    ) -> None:
        """The one place where a count changes, so that `spent` keeps up."""
        totals = self.totals
        if not (calls or used or granted) and self.changed_counts.get(key) and next(reversed(totals.counts)) == key:
            return  # it is already the latest, and in the next bar
        if (count := totals.counts.take(key)) is None:
            count, totals.targets[key[0]] = Count(label), totals.targets.get(key[0], 0) + 1
        totals.clock += 1
        totals.counts[key] = count = Count(
            count.label or label,
            count.calls + calls,
            max(count.used + used, 0),  # a refund may come after a reset
            count.uncharged + uncharged,
            count.granted + granted,
            totals.clock,
        )
        totals.spent.pop(key, None)
        limit = self.rules.limits.get(key[0])
        if limit and count.has_reached(limit):
            totals.spent[key] = None
        _mark(self.changed_counts, key, shown)

    def _end_turn(self, event: TurnEnded) -> None:
        if event.model:
            self.steps += 1
            if not self.steps_paid:
                self._spent(Spent(steps=1))
            self.steps_paid = 0 if event.latest else self.steps_paid - 1
        answers = [answer for answer in self.batch.values() if event.latest or answer.shown]
        self.batch = {} if event.latest else {ticket: one for ticket, one in self.batch.items() if not one.shown}
        if event.latest:
            for ticket in reversed(self.attempts):
                if (attempt := self.attempts[ticket]).old:
                    break
                self.attempts[ticket] = Attempt(*attempt[:5], True, attempt.has_todo)
        if self.open_errors:
            tools = {answer.call.tool for answer in answers}
            self.open_errors = {key: one for key, one in self.open_errors.items() if one.tool not in tools}
        counted: set[Key] = set()
        for answer in answers:
            self._take_outcome(answer, counted)
        if work := [answer for answer in answers if not self.rules.is_todo_tool(answer.call.tool)]:
            self.blocked = any(one.refused or (one.failure and one.failure.kind in _BLOCKERS) for one in work)
        if self.calls_since_todos is None:  # this turn wrote the list
            work = list(takewhile(lambda one: not self.rules.is_todo_tool(one.call.tool), reversed(answers)))
        self.calls_since_todos = (self.calls_since_todos or 0) + len(work)
        if telling := [answer for answer in answers if answer.result]:
            self.watch = self.watch.after(telling, self.steps, self.rules.loop_rule)
            if self.uninterrupted is not None:
                self.uninterrupted = self.uninterrupted.after(telling, self.steps, self.rules.loop_rule)
        self.ended += answers

    def _take_outcome(self, answer: Answered, counted: set[Key]) -> None:
        """`counted` holds the streaks that this turn has already added to."""
        call, failure = answer.call, answer.failure
        if answer.refused:
            return
        for key in (("", call.tool), *[(limit, use.key) for limit, use in call.each_use()]):
            before = self.streaks[key]
            if failure:
                another = key not in counted
                kind_turns = before.kind_turns + another if failure.kind == before.kind else 1
                self.streaks[key] = Streak(before.failures + 1, before.turns + another, failure.kind, kind_turns)
                counted.add(key)
            elif before.turns:
                self.streaks[key] = Streak(before.failures)
                counted.discard(key)
        if failure:
            self.open_errors.pop(cause := f"{failure.kind} {call.tool}", None)  # the latest comes last
            self.open_errors[cause] = failed = Failed(call.tool, failure, self.streak(call).kind_turns)
            self.errors.append(failed)
            del self.errors[:-KEPT_ERRORS]
        else:
            self.hints_given.pop(call.tool, None)
            if not self.watch.loop and not self.rules.is_todo_tool(call.tool):
                self.sent_back = 0

    def _todos_written(self, event: TodosWritten) -> None:
        if (closed := sum(not task.is_open for task in event.todos)) > self.most_closed:
            self.most_closed, self.sent_back = closed, 0
        self.todos_changed |= event.todos != self.todos
        # An item that stays open keeps its call, unless the user has spoken since and may want it done again.
        called = [self.todos[position].content for position in self.todos_called if self.todos_touched]
        self.todos_called = open_positions(called, event.todos)
        self.todos, self.todos_touched, self.calls_since_todos = event.todos, True, None

    def _todo_called(self, event: TodoCalled) -> None:
        # Another worker may have written a new list meanwhile.
        if event.position < len(self.todos) and event.position not in self.todos_called:
            self.todos_called += (event.position,)
        if attempt := self.attempts.get(event.ticket):
            self.attempts[event.ticket] = attempt._replace(has_todo=True)

    def _user_spoke(self, event: UserSpoke) -> None:
        self.needs_full_bar = True
        if event.kind == "reminder":
            return
        # No person interrupts twice running in the very same words, so both were a client's reminders.
        if event.kind == "interruption" and event.text == self.interruption:
            self.watch, self.uninterrupted = self.uninterrupted or self.watch, None
            return
        self.uninterrupted = self.watch if event.kind == "interruption" else None
        self.watch, self.interruption = LoopWatch(), event.text
        self.todos_touched, self.sent_back, self.most_closed, self.blocked = False, 0, 0, False

    def _bar_sent(self, event: BarSent) -> None:
        self.bar = event.text
        self.brief_bars = 0 if event.full else self.brief_bars + 1
        for failed in self.open_errors.values():
            if failed.tool in self.changed_tools:
                self.hints_given[failed.tool] = failed.failure.hint
        self.used_up = [id for id, limit in self.rules.limits.items() if self._is_used_up(limit)]
        self.loop_advised = (loop.kind, loop.since_step) if (loop := self.watch.loop) else None
        self.changed_tools, self.changed_counts, self.bar_clock = {}, {}, self.totals.clock
        self.todos_changed = self.needs_full_bar = False

    def _is_used_up(self, limit: Limit) -> bool:
        covers_all_calls = limit.per is None and limit.counts_every_call
        return covers_all_calls and not limit.live and self.count((limit.id, "")).has_reached(limit)

    def _history_seen(self, event: HistorySeen) -> None:
        if not self.end and self.bar is None:  # any turn that has ended so far was only guessed
            self.attempts = {ticket: one._replace(old=False) for ticket, one in self.attempts.items()}
        if event.end != self.end and (event.offers_tools or not self.asked_at):  # a side request answers no reply
            self.asked = []
        self.end, self.turns = event.end, (self.turns[: event.keep] + event.turns)[-KEPT_TURNS:]
        self.ids_repeat |= event.ids_repeat
        self.asked_before, self.asked_at = self.asked_at, event.end if event.offers_tools else self.asked_at

    def _branched(self, event: Branched) -> None:
        left = Branch(*[getattr(self, name) for name in Branch._fields])
        resumed = next((branch for branch in self.branches if branch.end == event.end), None)
        others = [branch for branch in self.branches if branch is not resumed and branch.end != left.end]
        # One-off side requests are the likeliest never to come back.
        if len(others) >= _KEPT_BRANCHES:
            others.remove(next((branch for branch in others if len(branch.turns) < 2), others[0]))
        self.branches = [*others, left]
        self.needs_full_bar = True
        if resumed:
            vars(self).update(resumed._asdict())
            self.asked_at = resumed.asked_at or left.asked_at  # a side request has asked for no call
            self.hints_given = {}

    def _past_unknown(self, event: PastUnknown) -> None:
        self.complete = False

    def _spent(self, event: Spent) -> None:
        self.totals.spending = self.totals.spending.after(event)
        self.steps_paid += event.steps
        if self.last_turn is not None:
            self.last_turn += event.steps

    def _last_turn(self, event: LastTurn) -> None:
        self.last_turn = 0 if event.given else None

    def _sent_back(self, event: SentBack) -> None:
        self.sent_back = event.times


def _like(call: CallSummary, calls: list[CallSummary]) -> CallSummary | None:
    if not calls:
        return None
    fitting = {index: one for index, one in enumerate(calls) if not call.id or one.id == call.id}
    found = match({0: call}, fitting, BY_TARGET)
    return calls[found[0]] if found else None


def _mark(changed: dict[Any, bool], key: Any, shown: bool) -> None:
    """Threads finish in any order, so rows take theirs from the history, as in a process that saw no executions."""
    if not changed.get(key):
        changed.pop(key, None)
        changed[key] = shown


_FOLD: dict[type, Callable[[Tally, Any], None]] = {
    Asked: Tally._asked,
    Ran: Tally._ran,
    Refused: Tally._refused,
    Answered: Tally._answered,
    Matched: Tally._matched,
    Withdrawn: Tally._withdrawn,
    Adjusted: Tally._adjusted,
    Examined: Tally._examined,
    TodosWritten: Tally._todos_written,
    TodoCalled: Tally._todo_called,
    TurnEnded: Tally._end_turn,
    UserSpoke: Tally._user_spoke,
    BarSent: Tally._bar_sent,
    HistorySeen: Tally._history_seen,
    Branched: Tally._branched,
    PastUnknown: Tally._past_unknown,
    Spent: Tally._spent,
    LastTurn: Tally._last_turn,
    SentBack: Tally._sent_back,
}
