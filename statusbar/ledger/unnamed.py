"""A conversation with no id: its state follows the visible history."""

from collections import Counter, deque
from collections.abc import Sequence
from secrets import token_hex
from typing import Any, NamedTuple, Self

from statusbar.apis.base import Api, Reply
from statusbar.history.turns import Turn, split_turns
from statusbar.ledger.conversation import Conversation, Held
from statusbar.ledger.history import Unseen
from statusbar.ledger.services import Services
from statusbar.projector.render import Bar
from statusbar.tracker.facts import UNKNOWN_PAST, Fact, Note, Run

Batch = tuple[str, ...]  # the identities of one turn's calls


class Guarded(NamedTuple):
    """What the guard did for one batch."""

    runs: list[Run]
    denied: list[Note]


class UnnamedConversation(Conversation):
    """Its history only grows. A request that departs from it starts an heir."""

    def __init__(self, services: Services, dialect: Api) -> None:
        super().__init__(services, dialect, f"~{token_hex(10)}")
        self.folded = 0
        self.opening = 0  # the length of its first request
        self.reply: tuple[list[Note], str] | None = None  # the calls and the text of the latest response
        self._in_flight: Counter[tuple[str, str]] = Counter()
        self._runs: list[tuple[Batch, Guarded]] = []
        self._inherited_runs: dict[Batch, deque[Guarded]] = {}
        self._inherited_bars: dict[int, Bar] = {}
        self._unclaimed: list[Run] = []

    def has_own_turn(self, within: int) -> bool:
        """Whether the model answered it in the first messages. A greeting or a worked example may be anyone's."""
        return any(item.role == "model" for item in self.history.items[self.opening : within])

    @property
    def personal(self) -> bool:
        """Whether it holds anything that its history alone would not give."""
        return bool(self._runs or self.books.pending) or self.services.changes_with_time

    def scratch(self) -> Self:
        twin = super().scratch()
        twin._runs, twin._in_flight = [], Counter()
        return twin

    def heir(self, common: int, with_pending: bool) -> "UnnamedConversation":
        """A fresh start that keeps the first `common` messages' bars, and the executions of the calls it meets."""
        heir = UnnamedConversation(self.services, self.history.dialect)
        heir.owner, heir.opening = self.owner, min(self.opening, common)
        heir._inherited_bars = {index: bar for index, bar in self.history.bars.items() if index < common}
        for batch, runs in self._runs:
            heir._inherited_runs.setdefault(batch, deque()).append(runs)
        if with_pending:
            heir._unclaimed, heir.denied = list(self.books.pending.values()), self.denied.copy()
        return heir

    def advance(self, messages: list[Any], common: int) -> list[Fact]:
        history, books = self.history, self.books
        if not history.seen and messages and isinstance(messages[0], Unseen):
            books.record(UNKNOWN_PAST)
        history.extend(messages)
        self.opening = self.opening or len(messages)
        turns = [turn for turn in split_turns(history.items, self.folded) if turn.end >= 0]
        news: list[Fact] = []
        last_batch = next((turn for turn in reversed(turns) if turn.calls), None)
        for turn in turns:
            books.take_changes()
            self._fold(turn, newest=turn is turns[-1], just_run=turn is (last_batch or turns[-1]))
            news = books.take_changes()[0]
        if turns:
            self.folded = turns[-1].end + 1
            self.reply = None
            self._in_flight.clear()
            self.denied.clear()
        elif self.folded and (books.pending or self.services.changes_with_time):
            self._refresh_newest_bar()
        self._inherited_runs, self._inherited_bars = {}, {}
        return news

    def _fold(self, turn: Turn, newest: bool, just_run: bool) -> None:
        books, notes = self.books, self.notes(turn)
        batch = tuple([note.identity for note in notes])
        inherited = self._inherited_runs.get(batch)
        runs, denied = inherited.popleft() if inherited else ([], [])
        if just_run:
            runs, denied, self._unclaimed = [*runs, *self._unclaimed], [*denied, *self.denied], []
        books.pending.update((run.ticket, run) for run in runs)
        self.enter_late_results(turn)
        books.settle(turn, notes, last=newest or just_run or bool(runs), denied=denied)
        counted = [fact for fact in books.facts if type(fact) is Run]
        if counted or denied:
            self._runs.append((batch, Guarded(counted, denied)))
        if not self.can_carry(turn.end):
            return
        late = not self.services.settings.backfill
        if not newest and turn.end in self._inherited_bars:
            self.place(turn.end, self._inherited_bars[turn.end])
        elif newest or not late or self.folded:
            self.place(turn.end, self.render(newest=newest, full=late and not self.folded and not self.history.bars))

    def _refresh_newest_bar(self) -> None:
        """The same history again: only a bar that nothing follows may change."""
        index = self.folded - 1
        # These may be a second user's opening words.
        opening = len(self.history.items) == self.opening and self.history.items[index].role == "user"
        if self.can_carry(index) and self.unanswered_turn() is None and (self.books.pending or opening):
            twin = self.scratch()
            twin.books.count_pending()
            if (bar := twin.render(newest=True, full=True)).text:
                self.history.bars[index] = bar

    def replied(self, reply: Reply, notes: Sequence[Note], held: Held) -> None:
        super().replied(reply, notes, held)
        self.reply = list(notes), "".join(self.history.dialect.read(message).text for message in reply.messages).strip()

    def local_use(self, series: str, key: str) -> int:
        return self.books.tally.tab(series, key).used + self._in_flight[series, key]

    def ran(self, run: Run) -> None:
        self.books.pending[run.ticket] = run
        self.spend(run)

    def spend(self, run: Run) -> None:
        for series, target in run.targets.items():
            self._in_flight[series, target.key] += -1 if run.refund else 1


class DefaultLedger(UnnamedConversation):
    """Where calls go that belong to no known request. It never has a history."""

    def __init__(self, services: Services, dialect: Api) -> None:
        super().__init__(services, dialect)
        self.nearest: Conversation | None = None  # the latest request that no client sent

    def local_use(self, series: str, key: str) -> int:
        # A loop that posts its own JSON may run some calls on a pool's threads and some on its own.
        nearest = self.nearest
        if isinstance(nearest, UnnamedConversation):
            return max(super().local_use(series, key), nearest.local_use(series, key))
        return max(super().local_use(series, key), nearest.books.tally.tab(series, key).used if nearest else 0)

    def ran(self, run: Run) -> None:
        self.spend(run)
        if isinstance(self.nearest, UnnamedConversation):
            self.nearest.spend(run)
