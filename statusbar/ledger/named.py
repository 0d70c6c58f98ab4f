"""A conversation with an id: the store's journal is the truth, and outlives any change to the history."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from secrets import token_hex
from typing import Any, Self

from statusbar.apis.base import Api, Reply
from statusbar.history.turns import Call, Item, Turn, pair_results, split_turns
from statusbar.ledger.conversation import Conversation, Held
from statusbar.ledger.history import History, Unseen, read_message
from statusbar.ledger.journal import HeldReply, Step, encode
from statusbar.ledger.replica import Replica
from statusbar.ledger.services import Services
from statusbar.projector.render import Bar
from statusbar.stores import StoreError
from statusbar.stores.protocol import Entry
from statusbar.tracker.digests import canonical, digest, digest_value
from statusbar.tracker.facts import UNKNOWN_PAST, Adjusted, Fact, Note, Run
from statusbar.tracker.refusals import read_refusal
from statusbar.tracker.targets import Target

_ATTEMPTS = 50


def _next_place(place: str, item: Item) -> str:
    if item.role in ("other", "bar"):  # a new system prompt changes no bar
        return place
    results = [(result.call_id, digest_value(result.value)) for result in item.results]
    return digest(f"{place}{item.role}{canonical([item.calls, results])}{item.text}")


def _first_place(messages: list[Any]) -> str:
    return messages[0].place or digest(messages[0].parent) if messages and isinstance(messages[0], Unseen) else ""


class NamedConversation(Conversation):
    name: str

    def __init__(self, services: Services, dialect: Api, name: str) -> None:
        super().__init__(services, dialect, name)
        self.name = name
        self.replica = Replica(services, name)
        self.books = self.replica.books
        self._places: list[str] = []  # one for each message
        self._in_step = False  # whether the history and its bars are those of the journal's last step
        self._unsaved: dict[str, Bar] = {}  # bars sent while the store was down
        self._writes = True

    def scratch(self) -> Self:
        twin = super().scratch()
        twin.replica = self.replica.copy()
        twin.books = twin.replica.books
        twin._places, twin._unsaved, twin._writes = self._places.copy(), self._unsaved.copy(), False
        return twin

    def speak(self, dialect: Api) -> None:
        if dialect is not self.history.dialect:
            self.history, self._places, self._in_step = History(dialect), [], False

    def earlier(self, parent: str, held: Held | None) -> list[Any]:
        """The history that the provider holds under this id, or else a stand-in for it."""
        with suppress(StoreError):  # `advance` reports it
            self.catch_up()
        stored = self.replica.held.get(digest(parent))
        # A provider's conversation keeps its id as it grows, and another worker may have served it since.
        if held and (stored is None or stored.extends == self._ends(held)[0]):
            return held.messages()
        return [Unseen(parent, stored.place, stored.carries) if stored else Unseen(parent)]

    def _ends(self, held: Held) -> tuple[str, str]:
        """The places where the request and its reply end."""
        if held.seen is self.history.seen and held.length:
            asked = self._places[held.length - 1]
        else:
            asked = self._place_after(_first_place(held.seen), held.seen[: held.length])
        return asked, self._place_after(asked, held.reply)

    def _place_after(self, place: str, messages: list[Any]) -> str:
        for message in messages:
            place = _next_place(place, read_message(self.history.dialect, message)[0])
        return place

    def catch_up(self) -> None:
        if self.replica.catch_up():
            self._in_step = False
        self.books = self.replica.books

    def local_use(self, series: str, key: str) -> int:
        tab = self.books.tally.tab(series, key)
        return tab.used - tab.recorded

    def ran(self, run: Run) -> None:
        """Nothing to do: the store wrote it to the journal as it charged it."""

    def advance(self, messages: list[Any], common: int) -> list[Fact]:
        history = self.history
        if common < len(history.seen):
            history.truncate(common)
            del self._places[common:]
            self.held = {}  # they would keep every old history in memory, and the journal can stand in for them
            self._in_step = False
        history.extend(messages)
        unseen = messages[0] if messages and isinstance(messages[0], Unseen) else None
        for item in history.items[len(self._places) :]:
            self._places.append(_next_place(self._places[-1] if self._places else _first_place(messages), item))
            if item.role in ("user", "result") and self._places[-1] in self.replica.bars:
                self._in_step = False  # a path that was taken before, so its bars are in the journal
        try:
            step = self._commit(lambda: self._fold(unseen))
        except StoreError as error:
            if not self._writes:
                raise
            self.services.reporter.report("store_error", conversation=self.name, reason=str(error))
            self._say_unknown()
            return []
        self._in_step = True
        self._unsaved.clear()
        if step and step.calls:
            self.denied.clear()
        return step.facts if step else []

    def replied(self, reply: Reply, notes: Sequence[Note], held: Held) -> None:
        super().replied(reply, notes, held)
        if not reply.held_as:
            return
        carries = all(self.history.dialect.read(message).carries for message in reply.messages)
        stored = HeldReply(list(notes), *self._ends(held), carries)
        try:
            self._commit(lambda: Step(held={digest(parent): stored for parent in reply.held_as}))
        except StoreError as error:
            self.services.reporter.report("store_error", conversation=self.name, reason=str(error))

    def _commit(self, make_step: Callable[[], Step | None]) -> Step | None:
        for _ in range(_ATTEMPTS):
            self.catch_up()
            sent = self.history.bars.copy()
            saved = False
            try:
                step = make_step()
                if step is None or not self._writes:
                    saved = True
                    return step
                text, version = encode(step), token_hex(8)
                if saved := self.services.store.append(Entry(self.name, text, self.replica.version), version):
                    self.replica.wrote(text, version)
                    self.replica.index(step)
                    return step
            finally:
                if not saved:  # the books hold facts that the journal does not
                    self.replica.clear()
                    self.books, self._in_step = self.replica.books, False
                    self.history.bars = sent
        raise StoreError("too many workers are writing to this conversation at once")

    def _say_unknown(self) -> None:
        self._in_step = False
        ends = [turn for turn in split_turns(self.history.items) if turn.end >= 0]
        if ends and self.can_carry(ends[-1].end) and ends[-1].end not in self.history.bars:
            bar = self.services.projector.store_down()
            self.history.bars[ends[-1].end] = self._unsaved[self._places[ends[-1].end]] = bar

    def _frontier(self) -> int:
        """How many of the messages the journal has met."""
        items, places, replica = self.history.items, self._places, self.replica
        for index in range(len(items) - 1, -1, -1):
            if items[index].role in ("user", "result") and (
                places[index] in replica.ends or places[index] in replica.bars
            ):
                return index + 1
        return 0

    def _fold(self, unseen: Unseen | None) -> Step | None:
        history, replica, books = self.history, self.replica, self.books
        frontier = self._frontier()
        if not self._in_step:
            slots = (index for index in range(frontier) if history.items[index].role in ("user", "result"))
            history.bars = replica.bars_along({self._places[index]: index for index in slots})
        turns = [turn for turn in split_turns(history.items, frontier) if turn.end >= 0]
        if not turns and not frontier:
            return None
        resumed = replica.held.get(digest(unseen.parent)) if unseen and unseen.place else None
        start = self._places[frontier - 1] if frontier else resumed.extends if resumed else ""
        grows = start in replica.leaves or not replica.ends
        step = Step(end=self._places[turns[-1].end] if turns else start, extends=start)
        notes = [self.notes(turn) for turn in turns]
        if unseen and not frontier:
            self._resume(resumed, turns, notes)
        if grows:
            known = [False] * sum(map(len, notes))
        else:
            earlier = [note for turn in split_turns(history.items[:frontier]) for note in self.notes(turn)]
            visible = [*earlier, *(note for batch in notes for note in batch)]
            known = replica.entered_before(visible)[len(earlier) :]
            step.visible = replica.order_to_store(visible, known)
        if books.tally.gaps and not self._in_step:
            self._fill_gaps(frontier, turns, known)
        if turns:
            self._enter(turns, notes, known, step, grows)
        elif self.unanswered_turn() is None and (books.pending or not grows):
            # Regenerated or resumed: this place's old bar no longer tells the truth.
            books.count_pending()
            self._write_bar(step, frontier - 1, newest=True, full=True)
        step.facts, step.matched = books.take_changes()
        return step if step.facts else None

    def _enter(self, turns: list[Turn], notes: list[list[Note]], known: list[bool], step: Step, grows: bool) -> None:
        books, flags = self.books, iter(known)
        late = not self.services.settings.backfill and not self.replica.ends
        last_batch = next((turn for turn in reversed(turns) if turn.calls), None)
        caught_up = bool(self._unsaved) or late or not grows
        for turn, batch in zip(turns, notes, strict=True):
            newest = turn is turns[-1]
            denied = self.denied if turn is last_batch else ()
            old = {index for index in range(len(batch)) if next(flags)}
            if newest and old:
                # An execution that is still waiting for its call shows that the call is new, whatever its id.
                waiting = {run.signature for run in books.pending.values()}
                old = {index for index in old if batch[index].signature not in waiting}
            if not grows:
                # Of a rewritten history, only turns with new calls are new steps.
                has_new = len(old) < len(batch)
                turn = turn._replace(model=turn.model and has_new, user=turn.user and (newest or has_new))
            if grows:
                self.enter_late_results(turn)
            books.settle(turn, batch, last=newest, known=old, denied=denied, alone=len(self.replica.leaves) < 2)
            step.calls += [(note.signature, note.id) for index, note in enumerate(batch) if index not in old]
            place = self._places[turn.end]
            if place in self._unsaved and not newest:
                self.history.bars[turn.end] = step.bars[place] = self._unsaved[place]
            elif newest or (grows and not late):
                self._write_bar(step, turn.end, newest=newest, full=newest and caught_up)

    def _write_bar(self, step: Step, index: int, newest: bool, full: bool) -> None:
        if self.can_carry(index):
            bar = self.render(newest=newest, full=full)
            self.place(index, bar)
            if bar.text:
                step.bars[self._places[index]] = bar

    def _resume(self, reply: HeldReply | None, turns: list[Turn], notes: list[list[Note]]) -> None:
        """Join a history that the provider holds and that this process has not seen."""
        if reply:
            calls = [Call(note.id, note.tool, None) for note in reply.calls]
            turns[0], notes[0] = turns[0]._replace(model=True, calls=calls + turns[0].calls), reply.calls + notes[0]
        answered = {result.call_id for result in turns[0].results} - {""}
        if reply is None or answered - {call.id for call in turns[0].calls}:
            self.books.record(UNKNOWN_PAST)

    def _fill_gaps(self, frontier: int, turns: list[Turn], known: list[bool]) -> None:
        """A quota added later still counts the earlier calls that the history shows."""
        tally, flags = self.books.tally, iter(known)
        answered = [
            pair
            for turn in split_turns(self.history.items[:frontier])
            for pair in zip(turn.calls, pair_results(turn.calls, turn.results), strict=True)
        ]
        for turn in turns:
            answered += [
                pair for pair in zip(turn.calls, pair_results(turn.calls, turn.results), strict=True) if next(flags)
            ]
        shown: Counter[tuple[str, str]] = Counter()
        targets: dict[tuple[str, str], Target] = {}
        for call, result in answered:
            if not (result and read_refusal(result.value)):
                for series, target in self.services.catalogue.targets(call.tool, call.arguments).items():
                    if series in tally.gaps:
                        shown[series, target.key] += 1
                        targets.setdefault((series, target.key), target)
        for key, calls in shown.items():
            if (missing := calls - tally.tab(*key).calls) > 0:
                self.books.record(Adjusted(key[0], targets[key], missing, missing))
