"""What named and unnamed conversations have in common."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from threading import RLock
from typing import Any, NamedTuple, Self

from statusbar.apis.base import Api, Reply
from statusbar.history.turns import Call, Result, Turn, split_turns
from statusbar.ledger.history import History, copy_message, read_message
from statusbar.ledger.services import Services
from statusbar.projector.render import Bar, Present
from statusbar.tracker.books import Books
from statusbar.tracker.facts import BRIEF_BAR, FULL_BAR, Answered, Fact, Note, Run
from statusbar.tracker.state import State, snapshot

_KEPT_DENIALS = 1000
_LONGEST_WAIT = 200  # messages between a call and its late result


@dataclass(slots=True, eq=False)
class OpenCall:
    """A call that the model has asked for, whose result has not been sent back yet."""

    note: Note
    conversation: "Conversation"
    taken: bool = False  # a guard has picked it
    decided: bool = False  # and has charged or refused it
    taker: tuple[int, object] = (0, None)  # when it was last picked, and by which thread or task


class Held(NamedTuple):
    """A history that the provider holds: the first `length` of `seen`, and then the model's reply."""

    seen: list[Any]
    length: int
    reply: list[Any]

    def messages(self) -> list[Any]:
        return self.seen[: self.length] + self.reply

    def leads_to(self, messages: list[Any], dialect: Api) -> bool:
        """False if they answer a call that is not here: someone else has added to the provider's history."""
        items = [read_message(dialect, copy_message(message))[0] for message in messages]
        answered = {result.call_id for item in items for result in item.results if result.call_id}
        for message in chain(messages, self.reply, (self.seen[index] for index in reversed(range(self.length)))):
            if not answered:
                break
            answered -= {call.id for call in read_message(dialect, copy_message(message))[0].calls}
        return not answered


class Conversation(ABC):
    """Use it only while holding its lock."""

    name: str | None = None
    caller = ""  # whose it is, where one ledger serves strangers

    def __init__(self, services: Services, dialect: Api, owner: str) -> None:
        self.services = services
        self.owner = owner  # its name among the store's counters
        self.lock = RLock()
        self.history = History(dialect)
        self.books = Books(services.rules, services.turned_away)
        self.open_calls: list[OpenCall] = []
        self.denied: deque[Note] = deque(maxlen=_KEPT_DENIALS)  # refused since the latest request
        self.ran_early: list[str] = []  # signatures that ran before their call was seen, as in mid-stream
        self.requester: object = None  # the thread or task behind the latest request
        self.sees_replies = False
        self.awaits_reply = False
        self.held: dict[str, Held] = {}
        self.unfinished: object = None  # keeps alive an exchange whose reply is still being made

    @abstractmethod
    def advance(self, messages: list[Any], common: int) -> list[Fact]:
        """Take in a request's history, of which `common` messages are known. Returns what is news."""

    @abstractmethod
    def local_use(self, series: str, key: str) -> int:
        """The use of a conversation's quota that the store's counter does not hold."""

    @abstractmethod
    def ran(self, run: Run) -> None:
        """The guard admitted, or gave back, an execution."""

    def replied(self, reply: Reply, notes: Sequence[Note], held: Held) -> None:
        for parent in reply.held_as:
            self.held[parent] = held

    def scratch(self) -> Self:
        """A copy to work on without leaving a trace."""
        twin = copy(self)
        twin.history, twin.books, twin.denied = self.history.copy(), self.books.copy(), self.denied.copy()
        return twin

    def notes(self, turn: Turn) -> list[Note]:
        note = self.services.rules.note
        return [note(call) for call in turn.calls]

    def unanswered_turn(self) -> Turn | None:
        items = self.history.items
        start = len(items)
        while start and items[start - 1].role not in ("user", "result"):
            start -= 1
        return next(split_turns(items, start), None) if start < len(items) else None

    def can_carry(self, index: int) -> bool:
        items = self.history.items
        if not items[index].carries and self.services.settings.placement != "message":
            return False
        # The results of calls made by the model's own code go to that code, which may parse them.
        while index > 0 and items[index].role != "model" and (items[index].role != "user" or items[index].results):
            index -= 1
        while index >= 0 and items[index].role in ("model", "other"):
            if not items[index].carries:
                return False
            index -= 1
        return True

    def enter_late_results(self, turn: Turn) -> None:
        """A call that ran in the background was counted in its own turn, but its outcome comes in a later one."""
        asked = {call.id for call in turn.calls}
        for result in turn.results:
            if result.call_id and result.call_id not in asked and (call := self._waiting_call(result, turn.end)):
                self.books.answer(call, self.services.rules.note(call), result)

    def _waiting_call(self, result: Result, end: int) -> Call | None:
        for item in self.history.items[max(end - _LONGEST_WAIT, 0) : end + 1][::-1]:
            if any(other.call_id == result.call_id and other is not result for other in item.results):
                break
            for call in item.calls:
                if call.id == result.call_id:
                    return call
        return None

    def render(self, *, newest: bool, full: bool = False) -> Bar:
        services, tally = self.services, self.books.tally
        present = None
        if newest and services.changes_with_time:
            present = Present(lambda keys: services.read_live(keys, tally, self.owner), services.own_rows())
        return services.projector.render(tally, present, full=full)

    def place(self, index: int, bar: Bar) -> None:
        if bar.text:
            self.history.bars[index] = bar
        else:
            self.history.bars.pop(index, None)
        self.books.record(FULL_BAR if bar.full else BRIEF_BAR)

    def state(self) -> State:
        """Call it on a scratch copy: it counts what has no result yet."""
        if turn := self.unanswered_turn():
            self.books.settle(turn, self.notes(turn), last=True, denied=self.denied)
        self.books.count_pending()
        services, tally = self.services, self.books.tally
        untouched = [(series.id, "") for series in services.catalogue.series.values() if series.per is None]
        readings = services.read_live(list(dict.fromkeys([*tally.targets, *untouched])), tally, self.owner)
        return snapshot(tally, readings, services.settings.max_steps, self.history.newest_bar())

    def report(self, news: Sequence[Fact]) -> None:
        reporter = self.services.reporter
        answered = False
        for fact in news:
            if type(fact) is Answered:
                answered = True
                if fact.failure:
                    reporter.report("error", fact.tool, self.name, fact.failure.kind, fact.failure.excerpt)
        for loop in self.books.tally.watch.loops if answered else ():
            reporter.report("loop", loop.tools[-1], self.name, f"{loop.kind} x{loop.count}")
