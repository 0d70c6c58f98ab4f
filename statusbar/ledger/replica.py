"""This process's reading of a named conversation's journal."""

from copy import copy

from statusbar.ledger.journal import HeldReply, Step, decode
from statusbar.ledger.services import Services
from statusbar.projector.render import Bar
from statusbar.stores.protocol import Cursor
from statusbar.tracker.books import Books
from statusbar.tracker.facts import Note, Run


class Replica:
    def __init__(self, services: Services, name: str) -> None:
        self._services = services
        self._name = name
        self.clear()

    def clear(self) -> None:
        self.books = Books(self._services.rules, self._services.turned_away)
        self.version = ""
        self.bars: dict[str, Bar] = {}
        self._continued: dict[str, tuple[str, Bar]] = {}  # by end: the place it grew from, and that place's bar then
        self.ends: set[str] = set()
        self.leaves: set[str] = set()  # ends that no request has continued
        self.held: dict[str, HeldReply] = {}
        self.visible: list[str] = []
        self._entered: set[str] = set()
        self._ids: set[str] = set()
        self._ids_repeat = False
        self._cursor = Cursor()
        self._own: set[str] = set()
        self.admitted: dict[str, Run] = {}  # the entry that this process last offered, which needs no decoding

    def copy(self) -> "Replica":
        twin = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set | list | Books):
                setattr(twin, name, value.copy())
        return twin

    def catch_up(self) -> bool:
        """Read what is new. True if another process has moved the conversation on, or forgotten it."""
        journal = self._services.store.read(self._name, self._cursor)
        admitted, self.admitted = self.admitted, {}
        entries = [
            (text, None if text in self._own else admitted.get(text) or decode(text)) for text in journal.entries
        ]
        restarted = journal.cursor.epoch != self._cursor.epoch and self._cursor.epoch != ""
        if restarted or not self._own.issubset(journal.entries):
            self.clear()
            self.catch_up()
            return True
        moved = False
        for text, entry in entries:
            if entry is None:
                self._own.discard(text)
            elif isinstance(entry, Run):
                self.books.pending[entry.ticket] = entry
            else:
                moved = True
                for fact in entry.facts:
                    self.books.record(fact)
                for ticket in entry.matched:
                    self.books.match(ticket)
                self.books.take_changes()
                self.index(entry)
        self._cursor, self.version = journal.cursor, journal.version
        return moved

    def wrote(self, text: str, version: str) -> None:
        self._own.add(text)
        self.version = version

    def index(self, step: Step) -> None:
        """Take in a step whose facts the books already have."""
        if step.end:
            if step.end not in self.ends and step.end not in self.bars:
                self.leaves.add(step.end)
            if step.extends != step.end:
                self.leaves.discard(step.extends)
                if step.extends in self.bars:
                    self._continued[step.end] = (step.extends, self.bars[step.extends])
            self.ends.add(step.end)
        self.bars.update(step.bars)
        self.held.update(step.held)
        identities = [signature + call_id for signature, call_id in step.calls]
        self._entered.update(identities)
        for _, call_id in step.calls:
            self._ids_repeat |= not call_id or call_id in self._ids
            self._ids.add(call_id)
        if step.visible is None:
            self.visible += identities
        elif step.visible:
            self.visible = list(step.visible)

    def bars_along(self, places: dict[str, int]) -> dict[int, Bar]:
        """A place that was regenerated from has had several bars; each branch keeps the one that it was sent."""
        bars = {index: self.bars[place] for place, index in places.items() if place in self.bars}
        for place in places:
            if place in self._continued:
                start, bar = self._continued[place]
                if start in places:
                    bars[places[start]] = bar
        return bars

    def order_to_store(self, notes: list[Note], known: list[bool]) -> list[str] | None:
        """A changed history's calls, if their order is needed and cannot be told from the last history's."""
        identities = [note.identity for note in notes]
        kept = len(identities) - known.count(False)
        return identities if self._ids_repeat and identities[:kept] != self.visible else None

    def entered_before(self, notes: list[Note]) -> list[bool]:
        """Which calls of an edited, trimmed or summarised history are already in the books."""
        if not self._ids_repeat:
            return [note.identity in self._entered for note in notes]
        # Where ids tell nothing, order does: the calls that were kept come in the order they had.
        found, position = [], 0
        remaining = set(self.visible)
        for note in notes:
            try:
                position = self.visible.index(note.identity, position) + 1 if note.identity in remaining else position
                found.append(note.identity in remaining)
            except ValueError:
                remaining.discard(note.identity)
                found.append(False)
        return found
