"""One agent of a conversation, the first or a child, as this process knows it."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from statusbar.conversation.readings import read_live
from statusbar.journal.journal import SEPARATOR, Journal
from statusbar.projector.render import NO_BAR, Bar, Present
from statusbar.tracker.amounts import ONE
from statusbar.tracker.budget import Allowance, BudgetExceeded, allowances
from statusbar.tracker.events import (
    Adjusted,
    Answered,
    BarSent,
    CallSummary,
    Examined,
    LastTurn,
    Spent,
    TodoCalled,
    TodosWritten,
    TrackerEvent,
    TurnEnded,
)
from statusbar.tracker.mentions import item_for
from statusbar.tracker.noise import steady_digest
from statusbar.tracker.tally import NO_STREAK, Tally

if TYPE_CHECKING:
    from statusbar.history.held import Held
    from statusbar.history.transcript import Transcript


@dataclass(slots=True, eq=False)
class OpenCall:
    """A call that the model has asked for, whose result has not been sent back yet."""

    call: CallSummary
    arguments: Any
    batch: list["OpenCall"]
    taken: bool = False  # a guard has picked it
    decided: bool = False  # and has admitted or refused it
    refused: bool = False
    passed_over: bool = False  # an execution that may have been this call went to another conversation


@dataclass(slots=True, eq=False)
class History:
    """One history of an agent, and where its latest request stands. Side requests under one name make several."""

    transcript: "Transcript"
    open_calls: list[OpenCall] = field(default_factory=list)
    offers_tools: bool = False  # or no request of its agent names any
    sees_replies: bool = True
    end: str = ""  # where the conversation stood once its latest request was counted
    unfinished: Any = None  # the latest exchange, while its reply may still grow

    @property
    def asked(self) -> list[CallSummary]:
        return [one.call for one in self.open_calls]


@dataclass(slots=True)
class Requests:
    """What an agent's requests tell about whose a guarded call may be."""

    requester: object = None  # the thread or task behind the latest
    sees_replies: bool = False
    awaits_reply: bool = False
    answer: str = ""  # the model's words since the latest, where they were seen
    at: float = 0.0
    previous_at: float = 0.0
    tools: set[str] = field(default_factory=set)  # offered, asked for or shown
    unplaced: list[Any] = field(default_factory=list)  # executions that may have been its own
    guessed: set[str] = field(default_factory=set)  # tickets that it was given only for being the thread's latest
    lent: set[str] = field(default_factory=set)  # tickets that may be those of a child
    given_away: list[CallSummary] = field(default_factory=list)  # calls that such a guess gave to another
    overtaken: bool = False  # its thread has since taken another conversation through a whole step
    outgrown: bool = False  # a request that could not be proven to be its next has gone on from it

    def may_ask_unseen(self, tool: str) -> bool:
        return (self.awaits_reply or not self.sees_replies) and (tool in self.tools or not self.tools)


class Agent:
    """Use it only while holding its journal's lock."""

    def __init__(
        self, journal: Journal, path: str = "", parent: "Agent | None" = None, *, follows_history: bool = False
    ) -> None:
        """One that `follows_history` has no id. Its history only grows, and one that departs from it is another's."""
        self.journal, self.path, self.parent, self.runtime = journal, path, parent, journal.runtime
        self.follows_history = follows_history
        self.children: dict[str, Agent] = {}
        self.histories: list[History] = []  # the latest first
        self.held: dict[str, Held] = {}
        self.offered: Sequence[str] = ()  # the tools of the latest request that named any
        self.outage_bars: dict[str, str] = {}  # by place: sent while the store was down
        self.late_limits = False
        self.requests = Requests()
        self.keeps_outcomes = True  # False where nothing will ever read them
        self.has_guard = False  # of its own
        self.caller = ""  # whose it is, where one bar serves strangers
        self.opening = 0  # the length of its first request
        self._generation = journal.generation

    @property
    def tally(self) -> Tally:
        return self.journal.tallies.get(self.path) or self.journal.tally(self.path)

    @property
    def root(self) -> "Agent":
        return self.parent.root if self.parent else self

    @property
    def has_news(self) -> bool:
        """Whether the latest bar is out of date."""
        tally = self.tally
        has_changed = tally.changed_tools or tally.todos_changed or tally.bar_clock < tally.totals.clock
        return bool(has_changed) or self._budget_has_turned()

    def child(self, name: str) -> "Agent":
        path = f"{self.path}{SEPARATOR}{name.encode('unicode_escape').decode()}"
        return self.children.get(path) or self.children.setdefault(path, Agent(self.journal, path, self))

    def descends_from(self, other: "Agent") -> bool:
        """An agent counts as its own descendant."""
        return self is other or (self.parent is not None and self.parent.descends_from(other))

    def scratch(self) -> "Agent":
        """A copy to work on without leaving a trace."""
        twin = copy(self)
        twin.journal, twin.outage_bars, twin.histories = self.journal.copy(), self.outage_bars.copy(), [*self.histories]
        return twin

    def add(self, event: TrackerEvent) -> None:
        self.journal.add(self.path, event)

    def warn(self, cause: object, message: str) -> None:
        if self.journal.writes:
            self.runtime.reporter.warn(cause, message, conversation=self.journal.name)

    def open_calls(self) -> Iterator[OpenCall]:
        return (call for history in self.histories for call in history.open_calls)

    def check_generation(self) -> None:
        """A conversation that was forgotten counts its history afresh."""
        if self._generation != self.journal.generation:
            self._generation, self.held = self.journal.generation, {}
            for history in self.histories:
                history.transcript.keep_turns(0)

    def answer(
        self, ticket: str, call: CallSummary, arguments: Any, value: Any, failed: bool | None, *, fresh: bool = False
    ) -> Answered:
        """`fresh` says that a success has just ended the streak."""
        streak = NO_STREAK if fresh else self.tally.streak(call)
        failure = self.runtime.rules.failure(
            call.tool, arguments, value, failed, (streak.kind, streak.kind_turns), self._tools_to_suggest(call.tool)
        )
        return Answered(ticket, call, steady_digest(value), failure)

    def _tools_to_suggest(self, called: str) -> Sequence[str]:
        """The offer without the tools whose limit is reached. `called` stays, as an empty offer means unknown."""
        if not (used_up := self.tally.used_up):
            return self.offered
        limits = self.runtime.limits.for_tool
        return [tool for tool in self.offered if tool == called or all(one.id not in used_up for one in limits(tool))]

    def update_todos(self, ticket: str, tool: str, arguments: Any, result: Any, *, answered: bool = True) -> bool:
        """After a call that did not fail. True if it wrote the list."""
        rules, tally = self.runtime.rules, self.tally
        if (todos := rules.todos_after(tool, arguments, result, tally.todos)) is not None:
            self.add(TodosWritten(todos))
        # Without the other tools' names, looking an order up cannot be told from refunding it.
        elif tally.todos and answered and self.offered and not rules.is_todo_tool(tool):
            if (attempt := tally.attempts.get(ticket)) and attempt.has_todo:
                return False  # its guard has matched it already
            others = frozenset(other for other in self.offered if not rules.is_todo_tool(other))
            position = item_for(tool, arguments, tally.todos, others)
            if position is not None and position not in tally.todos_called:
                self.add(TodoCalled(position, ticket))
        return todos is not None

    def missed_calls(self) -> dict[str, int]:
        """For each limit that was set up late, how many calls it has not seen."""
        totals, missed = self.journal.totals, {}
        for limit in self.runtime.limits.values():
            covered = sum(calls for tool, calls in totals.calls.items() if limit.covers(tool))
            if covered > totals.examined.get(limit.id, 0):
                missed[limit.id] = covered - totals.examined.get(limit.id, 0)
        return missed

    def catch_up_limits(self) -> None:
        """A late limit on whole tools needs only their counts. Any other has to wait for a history."""
        if self.journal.has_news:
            self.journal.has_news = False
            for id, missed in self.missed_calls().items():
                limit = self.runtime.limits[id]
                if limit.per is None and limit.counts_every_call:
                    self.add(Adjusted(id, "", "", missed, missed * ONE))
                    self.add(Examined(id, missed))
                    self.journal.owes = True
                else:
                    self.late_limits = True

    def allowances(self, more_steps: int = 0) -> list[Allowance]:
        runtime, totals = self.runtime, self.journal.totals
        if (budget := runtime.settings.budget) is None:
            return []
        if budget.seconds and totals.spending.started is None:
            self.add(Spent(at=runtime.clock()))
        spending = totals.spending._replace(steps=totals.spending.steps + more_steps)
        return list(allowances(budget, spending, runtime.clock()))

    def end_turn(self, event: TurnEnded, *, live: bool = True) -> None:
        budget = self.runtime.settings.budget
        if live and event.model and budget and (budget.tokens or budget.usd) and not self.tally.steps_paid:
            self.warn(
                "no usage",
                "The usage of a turn of the model was not reported, so a budget of tokens or dollars cannot hold. "
                "Send requests through chat.wrap(client), or report each response with chat.spend(...).",
            )
        self.add(event)

    def begin_turn(self) -> None:
        """The model is about to be asked."""
        self.runtime.has_made_a_bar = True
        if self._budget_has_turned():
            self.add(LastTurn(self.tally.last_turn is None))

    def _budget_has_turned(self) -> bool:
        """Whether it has run out, or been raised, since the model was last asked."""
        return any(allowance.spent for allowance in self.allowances()) != (self.tally.last_turn is not None)

    def out_of_budget(self) -> str:
        """Why the model may not be asked again, if it has had its last turn."""
        spent = [allowance.kind for allowance in self.allowances() if allowance.spent] if self.tally.last_turn else []
        return f"the budget of {' and '.join(spent)} is spent, and the model has had its last turn" if spent else ""

    def stop_if(self, reason: str) -> None:
        if reason:
            enforcing = self.runtime.settings.mode == "enforce"
            self.report("refused" if enforcing else "would_refuse", limit="budget", reason=reason)
            if enforcing:
                raise BudgetExceeded(reason)

    def write_bar(self, rows: Sequence[tuple[str, str]] | None, *, full: bool = False, excerpts: bool = True) -> Bar:
        """`rows` are the user's own. Only the newest bar has them, and it alone can show what holds just now."""
        runtime, tally = self.runtime, self.tally
        if runtime.settings.mode == "observe":
            bar = NO_BAR
        else:
            present = None
            if rows is not None and runtime.changes_with_time:
                present = Present(lambda keys: read_live(self.journal, keys), rows, self.allowances())
            bar = runtime.projector.render(tally, present, full=full, excerpts=excerpts)
        self.bar_sent(*bar)
        return bar

    def bar_sent(self, text: str, full: bool) -> None:
        self.add(BarSent(text, full))

    def take_news(self) -> list[tuple[Any, dict[str, str | None]]]:
        """The errors and the loop of the turns that have ended, to report once the lock is let go."""
        tally = self.tally
        if not tally.ended:
            return []
        ended, tally.ended = tally.ended, []
        news: list[tuple[Any, dict[str, str | None]]] = [
            ("error", {"tool": answer.call.tool, "reason": answer.failure.kind, "content": answer.failure.excerpt})
            for answer in ended
            if answer.failure
        ]
        if loop := tally.watch.loop:
            news.append(("loop", {"tool": loop.tools[-1], "reason": f"{loop.kind} x{loop.times}"}))
        return news

    def report(self, kind: Any, **fields: str | None) -> None:
        self.runtime.reporter.report(kind, conversation=self.journal.id, tenant=self.journal.tenant, **fields)

    def report_all(self, news: list[tuple[Any, dict[str, str | None]]]) -> None:
        for kind, fields in news:
            self.report(kind, **fields)
