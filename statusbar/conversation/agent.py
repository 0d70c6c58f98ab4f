"""One agent of a conversation, as this process knows it.

A conversation has a first agent, and one more for each child. They all write events to one journal, which folds those
events into shared totals and into a tally for each agent. An `Agent` adds what lives only in this process, such as the
histories that it has read. The public `Conversation` is a thin face on it.
"""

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
    """A caller must hold the journal's lock while it reads or changes an agent's tally."""

    is_unnamed = False  # whether the application has no object or id for it, so that other processes may also serve it
    reads_usage = False  # whether its usage comes from a log, so that a turn may end before its cost is known
    # Whether its newest bar shows values that change with time, such as a shared count or custom rows.
    shows_present = True

    def __init__(self, journal: Journal, path: str = "", parent: "Agent | None" = None) -> None:
        self.journal, self.path, self.parent, self.runtime = journal, path, parent, journal.runtime
        self.add = partial(journal.add, path)  # takes an event
        # This summarises a call that is read from a history or a reply, given the call's id, tool and arguments.
        self.summarize = partial(
            self.runtime.rules.summarize, warn=partial(self.runtime.warn_if_unguarded, journal.whose)
        )
        self.store_failed = journal.store_failed
        self.children: dict[str, Agent] = {}
        # The latest comes first, and there are several if side requests use the same conversation.
        self.histories: list[Transcript] = []
        self.held: dict[str, Held] = {}  # the histories that a provider holds, by their ids
        self.offered: Sequence[str] = ()  # the tools of the latest request that named any
        # The replies that no history has shown yet, by the place where their requests ended.
        self.replies: dict[str, Batch] = {}
        self.batch: Batch | None = None  # the latest of those replies, if it has several calls
        self.background: dict[str, object] = {}  # keeps the exchanges of the responses that may be fetched later
        self.answer_text = ""  # the model's words since the latest request, where they were seen
        # While a request is prepared, this collects the error for a rule that an unguarded call has broken. At other
        # times it is None.
        self.unheld: str | None = None
        self.users_words = ""  # the user's latest message, by which a bar picks the facts to show
        self.successes: dict[str, tuple[str, str]] = {}  # by ticket: the text and digest of a result just judged
        # The bars that were sent while the store was down, by their place in the history.
        self.outage_bars: dict[str, str] = {}
        self.abandoned: list[Callable[[], None]] = []  # each gives back a call that was cancelled before it began
        self.had_outage_bar = False  # whether `next_bar` gave a bar while the store was down, which no event records
        self.late_limits = False
        self.clock_before_history = 0  # the totals' clock when this agent last began to read new turns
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
        """Note the calls and ids that a reply has issued. Only an agent with no name needs them, to be found again."""

    def child(self, name: str) -> "Agent":
        path = f"{self.path}{SEPARATOR}{name.encode('unicode_escape').decode()}"
        return self.children.get(path) or self.children.setdefault(path, Agent(self.journal, path, self))

    def descends_from(self, other: "Agent") -> bool:
        """An agent counts as its own descendant."""
        return self is other or (self.parent is not None and self.parent.descends_from(other))

    def scratch(self) -> "Agent":
        """A copy whose changes reach neither this agent nor the store."""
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
        """Run work that takes the journal's lock, on a thread if it could hold up the event loop.

        `read` is the value that the work has to read, which is slow if it is large.
        """
        return await self.runtime.off_loop(work, is_slow=self.is_busy or (read is not None and is_large(read)))

    def tell(self, work: Callable[[], _Result], tool: str | None = None) -> _Result:
        """Run `work` on the latest state, and store the events that it adds.

        If the store is down, the events are kept in memory and written with the conversation's next entry.
        """
        with self.journal.lock:
            try:
                return self.journal.transact(work)
            except StoreError as error:
                result, fault, self.journal.owes = work(), error, True
        self.store_failed(fault, tool)
        return result

    def write(self, step: Callable[[], None], tool: str | None = None) -> None:
        """Run a write that the caller can do without, so a store fault is reported and not raised."""
        try:
            with self.journal.lock:
                step()
        except StoreError as error:
            self.store_failed(error, tool)

    def check_generation(self) -> None:
        """If the conversation has been forgotten, drop what was read of its histories, so they are counted afresh."""
        if self._generation != self.journal.generation:
            self._generation, self.held = self.journal.generation, {}
            for transcript in self.histories:
                transcript.keep_turns(0)

    def prepare(self) -> None:
        """Tell the journal of guards and limits that are new in this process. Call this before counting anything."""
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
        """Classify a call's result. `fresh` says that an earlier call of the batch has ended the run of failures."""
        rules, tally, result = self.runtime.rules, self.tally, steady_digest(value)
        is_first = fresh or not tally.outcomes.errors
        after = ("", 0) if is_first else tally.outcomes.streak_before(streak_key(call, rules), call, result)
        offered = self._tools_to_suggest(call.tool) if tally.news.used_up else self.offered
        failure = rules.failure(call.tool, arguments, value, failed, after, offered)
        return Answered(ticket, call, result, failure)

    def _tools_to_suggest(self, called: str) -> Sequence[str]:
        """The offered tools that a hint may name, which leaves out those whose limit is reached.

        The tool that was called always stays, because an empty list would mean that the offered tools are unknown.
        """
        used_up, limits = self.tally.news.used_up, self.runtime.limits.for_tool
        return [tool for tool in self.offered if tool == called or all(one.id not in used_up for one in limits(tool))]

    def update_todos(self, ticket: str, tool: str, arguments: Any, result: Any, *, answered: bool = True) -> bool:
        """Update the TODO list after a call that did not fail. Return True if the call wrote the list."""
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
        """Count earlier calls towards the limits that were added after the conversation began.

        The journal's totals are enough for a limit on every call of a tool. Any other limit needs each call's
        arguments, so it waits for the next history, where `late_limits.py` counts them.
        """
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
        """Render the next bar, and record that it was sent.

        `rows` are the application's custom rows for the newest bar, and None for a bar that is rebuilt for an earlier
        turn. Only the newest bar may read the clock and the store, because their earlier values are not known.
        """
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
        """The errors and the loop of the turns that have ended, to be reported once the lock is released."""
        outcomes, news = self.tally.outcomes, News()
        for _, call, _, failure, *_ in outcomes.unreported:
            if failure:
                news.append(("error", {**self.about(call), "reason": failure.kind, "content": failure.excerpt}))
        if outcomes.unreported and (loop := outcomes.watch.loop):
            news.append(("loop", {"tool": loop.tools[-1], "reason": f"{loop.kind} x{loop.times}"}))
        outcomes.unreported = []
        return news

    def about(self, call: CallSummary, limit: str = "") -> dict[str, str | None]:
        """The fields that every event has about its call.

        The amount is the one under `limit`, or else under the first quota that sums an amount.
        """
        limits = self.runtime.limits
        sums = [id for id in (limit, *call.uses) if id in call.uses and id in limits and limits[id].amount is not None]
        amount = text_of(call.uses[sums[0]].amount) if sums and call.uses[sums[0]].valid else None
        return {"tool": call.tool, "call_id": call.id, "amount": amount}

    def report(self, kind: Any, is_routine: bool = False, /, **fields: str | None) -> None:
        self.runtime.reporter.report(kind, is_routine, **self.journal.whose, **fields)

    def conclude(self, news: News, refusal: BudgetExceeded | None = None) -> None:
        """Report the events, and raise if the budget has refused the request. Call this after releasing the lock."""
        for kind, fields in news:
            self.report(kind, **fields)
        if refusal:
            enforcing = self.runtime.settings.mode == "enforce"
            self.report("refused" if enforcing else "would_refuse", limit="budget", reason=str(refusal))
            if enforcing:
                raise refusal
