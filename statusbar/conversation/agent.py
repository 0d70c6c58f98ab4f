"""One agent of a conversation, the first or a child, as this process knows it."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from statusbar.conversation.readings import read_live
from statusbar.journal.journal import SEPARATOR, Journal
from statusbar.projector.render import NO_BAR, Bar, Present
from statusbar.stores import StoreError
from statusbar.threads import is_large
from statusbar.tracker.amounts import ONE, text_of
from statusbar.tracker.budget import Allowance, BudgetExceeded, allowances
from statusbar.tracker.events import (
    Adjusted,
    Answered,
    BarSent,
    CallSummary,
    Examined,
    Guarded,
    Spent,
    TodoCalled,
    TodosWritten,
)
from statusbar.tracker.mentions import item_for
from statusbar.tracker.noise import steady_digest
from statusbar.tracker.outcomes import streak_key
from statusbar.tracker.tally import Tally

if TYPE_CHECKING:
    from statusbar.conversation.batch import Batch
    from statusbar.history.held import Held
    from statusbar.history.transcript import Transcript

_Result = TypeVar("_Result")
News = list[tuple[Any, dict[str, str | None]]]  # the kind and the fields of each event to report


class Agent:
    """Use it only while holding its journal's lock."""

    is_unnamed = False  # its user has no object or id for it, so other processes may serve it unseen
    reads_usage = False  # from a log, so a turn may end before its cost is known
    shows_present = True  # its newest bar has what only holds just now, such as a shared count or the user's own rows

    def __init__(self, journal: Journal, path: str = "", parent: "Agent | None" = None) -> None:
        self.journal, self.path, self.parent, self.runtime = journal, path, parent, journal.runtime
        self.add = partial(journal.add, path)  # takes an event
        # For a call that is read from a history or a reply. It takes the call's id, tool and arguments.
        self.summarize = partial(
            self.runtime.rules.summarize, warn=partial(self.runtime.warn_if_unguarded, journal.whose)
        )
        self.store_failed = journal.store_failed
        self.children: dict[str, Agent] = {}
        self.histories: list[Transcript] = []  # the latest first; side requests under one name make several
        self.held: dict[str, Held] = {}  # the histories that a provider holds, by their ids
        self.offered: Sequence[str] = ()  # the tools of the latest request that named any
        self.replies: dict[str, Batch] = {}  # those that no history has shown yet, by where their requests ended
        self.batch: Batch | None = None  # the latest of them, if it has several calls
        self.background: dict[str, object] = {}  # keeps the exchanges of the responses that may be fetched later
        self.answer_text = ""  # the model's words since the latest request, where they were seen
        self.unheld: str | None = None  # while a request is made ready: the error for a rule that a call has broken
        self.users_words = ""  # the latest, by which a bar picks the facts to show
        self.successes: dict[str, tuple[str, str]] = {}  # by ticket: the text and digest of a result just judged
        self.outage_bars: dict[str, str] = {}  # by place: sent while the store was down
        self.abandoned: list[Callable[[], None]] = []  # each gives back a call that was cancelled before it began
        self.late_limits = False
        self.clock_before_history = 0  # of the totals, when it last began to read new turns
        self._generation = journal.generation

    @property
    def tally(self) -> Tally:
        return self.journal.tallies.get(self.path) or self.journal.tally(self.path)

    @property
    def has_news(self) -> bool:
        """Whether the latest bar is out of date."""
        news = self.tally.news
        return bool(news.changed_tools or news.todos_changed or news.bar_clock < self.journal.totals.clock)

    def replied(self, calls: Sequence[CallSummary], held_as: Sequence[str] = ()) -> None:
        """A reply has issued these calls and ids. A conversation with no name is known again by them."""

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
        twin.add = partial(twin.journal.add, self.path)
        return twin

    def warn(self, cause: object, message: str) -> None:
        self.journal.warn(cause, message)

    @property
    def is_busy(self) -> bool:
        """Whether another thread holds the journal's lock, for which the event loop must not wait."""
        if is_free := self.journal.lock.acquire(blocking=False):
            self.journal.lock.release()
        return not is_free

    async def off_loop(self, work: Callable[[], _Result], read: Any = None) -> _Result:
        """For work that takes the journal's lock. `read` is what it has to read, which may be large."""
        return await self.runtime.off_loop(work, is_slow=self.is_busy or (read is not None and is_large(read)))

    def tell(self, work: Callable[[], _Result], tool: str | None = None) -> _Result:
        """Run it on the latest state, and store its events. If the store is down, they wait for the next entry."""
        with self.journal.lock:
            try:
                return self.journal.transact(work)
            except StoreError as error:
                result, fault, self.journal.owes = work(), error, True
        self.store_failed(fault, tool)
        return result

    def write(self, step: Callable[[], None], tool: str | None = None) -> None:
        """Take a step in the store that the caller can do without. A fault is only reported."""
        try:
            with self.journal.lock:
                step()
        except StoreError as error:
            self.store_failed(error, tool)

    def check_generation(self) -> None:
        """A conversation that was forgotten counts its history afresh."""
        if self._generation != self.journal.generation:
            self._generation, self.held = self.journal.generation, {}
            for transcript in self.histories:
                transcript.keep_turns(0)

    def prepare(self) -> None:
        """Before anything is counted, bring the journal up to this process's guards and limits."""
        journal = self.journal
        if self._generation != journal.generation:
            self.check_generation()
        if new := journal.guards.difference(journal.totals.guarded):
            self.add(Guarded(tuple(sorted(new))))
        if journal.edition != self.runtime.edition:
            journal.edition, journal.has_news = self.runtime.edition, True
            for tally in journal.tallies.values():
                tally.news.needs_full_bar, tally.news.used_up, tally.news.bar_clock = True, [], -1
        if journal.has_news:
            journal.has_news = False
            self._catch_up_limits()

    def answer(
        self, ticket: str, call: CallSummary, arguments: Any, value: Any, failed: bool | None, *, fresh: bool = False
    ) -> Answered:
        """`fresh` says that a success has just ended the streak."""
        rules, tally, result = self.runtime.rules, self.tally, steady_digest(value)
        is_first = fresh or not tally.outcomes.errors
        after = ("", 0) if is_first else tally.outcomes.streak_before(streak_key(call, rules), call, result)
        offered = self._tools_to_suggest(call.tool) if tally.news.used_up else self.offered
        failure = rules.failure(call.tool, arguments, value, failed, after, offered)
        return Answered(ticket, call, result, failure)

    def _tools_to_suggest(self, called: str) -> Sequence[str]:
        """The offer without the tools whose limit is reached. `called` stays, as an empty offer means unknown."""
        used_up, limits = self.tally.news.used_up, self.runtime.limits.for_tool
        return [tool for tool in self.offered if tool == called or all(one.id not in used_up for one in limits(tool))]

    def update_todos(self, ticket: str, tool: str, arguments: Any, result: Any, *, answered: bool = True) -> bool:
        """After a call that did not fail. True if it wrote the list."""
        rules, tally = self.runtime.rules, self.tally
        is_todo_tool = rules.is_todo_tool(tool)
        if is_todo_tool and (todos := rules.todos_after(tool, arguments, result, tally.plan.todos)) is not None:
            self.add(TodosWritten(todos))
            return True
        # Without the other tools' names, looking an order up cannot be told from refunding it.
        if tally.plan.todos and answered and self.offered and not is_todo_tool:
            if (attempt := tally.outcomes.attempts.get(ticket)) and attempt.has_todo:
                return False  # its guard has matched it already
            others = frozenset(other for other in self.offered if not rules.is_todo_tool(other))
            position = item_for(tool, arguments, tally.plan.todos, others)
            if position is not None and position not in tally.plan.called:
                self.add(TodoCalled(position, ticket))
        return False

    def missed_calls(self) -> dict[str, int]:
        """For each limit that was set up late, how many calls it has not seen."""
        totals, missed = self.journal.totals, {}
        for limit in self.runtime.limits.values():
            covered = sum(calls for tool, calls in totals.calls.items() if limit.covers(tool))
            if covered > totals.examined.get(limit.id, 0):
                missed[limit.id] = covered - totals.examined.get(limit.id, 0)
        return missed

    def _catch_up_limits(self) -> None:
        """A late limit on whole tools needs only their counts. Any other has to wait for a history."""
        for id, missed in self.missed_calls().items():
            limit = self.runtime.limits[id]
            if limit.per is None and limit.counts_every_call and not limit.role:
                self.add(Adjusted(id, "", "", missed, missed * ONE))
                self.add(Examined(id, missed))
                self.journal.owes = True
            else:
                self.late_limits = True

    def allowances(self) -> list[Allowance]:
        runtime, spending = self.runtime, self.journal.totals.spending
        if (budget := runtime.settings.budget) is None:
            return []
        if budget.seconds and spending.started is None:
            self.add(Spent(at=runtime.clock()))
        return list(allowances(budget, spending, runtime.clock()))

    def write_bar(self, rows: Sequence[tuple[str, str]] | None, *, full: bool = False, excerpts: bool = True) -> Bar:
        """`rows` are the user's own. Only the newest bar has them, and it alone can show what holds just now."""
        runtime, tally = self.runtime, self.tally
        if runtime.settings.mode == "observe":
            bar = NO_BAR
        else:
            present = None
            if rows is not None and runtime.changes_with_time:
                present = Present(lambda keys: read_live(self.journal, keys), rows, self.allowances())
            ahead = None
            if runtime.rulebook:
                from statusbar.conversation.outlook import outlook

                ahead = outlook(
                    self.journal,
                    runtime.rulebook,
                    self.offered,
                    self.users_words,
                    is_newest=rows is not None,
                    excerpts=excerpts,
                )
            bar = runtime.projector.render(tally, present, ahead, full=full, excerpts=excerpts)
            if bar.full and rows is None and tally.news.verdicts:
                # A rebuilt bar cannot give every verdict, so the newest must still correct those that were shown.
                bar = bar._replace(verdicts=[*(dict.fromkeys(tally.news.verdicts, "") | dict(bar.verdicts)).items()])
        self.add(BarSent(*bar))
        return bar

    def take_news(self) -> News:
        """The errors and the loop of the turns that have ended, to report once the lock is let go."""
        outcomes, news = self.tally.outcomes, News()
        for _, call, _, failure, *_ in outcomes.unreported:
            if failure:
                news.append(("error", {**self.about(call), "reason": failure.kind, "content": failure.excerpt}))
        if outcomes.unreported and (loop := outcomes.watch.loop):
            news.append(("loop", {"tool": loop.tools[-1], "reason": f"{loop.kind} x{loop.times}"}))
        outcomes.unreported = []
        return news

    def about(self, call: CallSummary, limit: str = "") -> dict[str, str | None]:
        """What every event says of its call. The amount is that of `limit`, or else of the first quota that sums."""
        limits = self.runtime.limits
        sums = [id for id in (limit, *call.uses) if id in call.uses and id in limits and limits[id].amount is not None]
        amount = text_of(call.uses[sums[0]].amount) if sums and call.uses[sums[0]].valid else None
        return {"tool": call.tool, "call_id": call.id, "amount": amount}

    def report(self, kind: Any, is_routine: bool = False, /, **fields: str | None) -> None:
        self.runtime.reporter.report(kind, is_routine, **self.journal.whose, **fields)

    def conclude(self, news: News, refusal: BudgetExceeded | None = None) -> None:
        """Once the lock is let go: report the news, and stop a request that the budget does not allow."""
        for kind, fields in news:
            self.report(kind, **fields)
        if refusal:
            enforcing = self.runtime.settings.mode == "enforce"
            self.report("refused" if enforcing else "would_refuse", limit="budget", reason=str(refusal))
            if enforcing:
                raise refusal
