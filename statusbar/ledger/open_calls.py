"""Finding the conversation of a guarded call that has no id."""

from collections.abc import Hashable, Sequence
from itertools import count
from threading import Lock

from statusbar.ledger.conversation import Conversation, OpenCall
from statusbar.tracker.books import LIKENESSES
from statusbar.tracker.facts import Note


class Ambiguous(Exception):
    """The call is open in several conversations, and none of them is this thread's."""


class OpenCalls:
    def __init__(self) -> None:
        self.lock = Lock()
        self._turns = count(1)
        self._alike: dict[Hashable, dict[OpenCall, None]] = {}

    def open(self, conversation: Conversation, notes: Sequence[Note]) -> None:
        """A stream may call this several times, each with more of the same reply."""
        with self.lock:
            earlier = conversation.open_calls
            self._remove(conversation)
            for position, note in enumerate(notes):
                same = position < len(earlier) and earlier[position].note == note
                self._add(earlier[position] if same else _opened(note, conversation))

    def add(self, conversation: Conversation, notes: Sequence[Note]) -> None:
        with self.lock:
            for note in notes:
                self._add(_opened(note, conversation))

    def _add(self, call: OpenCall) -> None:
        call.conversation.open_calls.append(call)
        for strictness, likeness in enumerate(LIKENESSES):
            self._alike.setdefault((strictness, likeness(call.note)), {})[call] = None

    def close(self, conversation: Conversation) -> None:
        conversation.ran_early = []
        if conversation.open_calls:
            with self.lock:
                self._remove(conversation)

    def _remove(self, conversation: Conversation) -> None:
        for call in conversation.open_calls:
            for strictness, likeness in enumerate(LIKENESSES):
                key = (strictness, likeness(call.note))
                del self._alike[key][call]
                if not self._alike[key]:
                    del self._alike[key]
        conversation.open_calls = []

    def take(self, note: Note, own: Conversation | None, requester: object, *, only_own: bool) -> OpenCall | None:
        """`own` is the conversation of this thread's latest request, or the one that it named."""
        if not self._alike:
            return None
        with self.lock:
            for strictness, likeness in enumerate(LIKENESSES):
                wanted = likeness(note)
                mine = _first_free([call for call in own.open_calls if likeness(call.note) == wanted] if own else [])
                # With no reply in hand, a call can only be this thread's own; so can one whose arguments were changed.
                alone = own is not None and (only_own or strictness > 0 or own.awaits_reply or not own.sees_replies)
                call = mine if mine or alone else _only_one(list(self._alike.get((strictness, wanted), ())), requester)
                if call:
                    call.taken, call.taker = True, (next(self._turns), requester)
                    return call
        return None


def _opened(note: Note, conversation: Conversation) -> OpenCall:
    call = OpenCall(note, conversation)
    if note.signature in conversation.ran_early:
        conversation.ran_early.remove(note.signature)
        call.taken = call.decided = True
    return call


def _only_one(calls: list[OpenCall], requester: object) -> OpenCall | None:
    free = [call for call in calls if not call.taken]
    if not free and (retried := [call for call in calls if call.taker[1] == requester]):
        return max(retried, key=lambda call: call.taker[0])
    # One thread may serve several conversations in turn.
    if nearby := [call for call in free if call.conversation.requester == requester]:
        return next(call for call in nearby if call.conversation is nearby[-1].conversation)
    if len({call.conversation for call in free or calls}) > 1:
        raise Ambiguous
    return _first_free(calls)


def _first_free(calls: Sequence[OpenCall]) -> OpenCall | None:
    return next((call for call in calls if not call.taken), calls[0] if calls else None)
