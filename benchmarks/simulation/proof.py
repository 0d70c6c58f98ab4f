"""What proves that a request with no name continues a conversation."""

from collections.abc import Sequence

from benchmarks.simulation.case import User
from benchmarks.simulation.reference import Call
from benchmarks.simulation.transcript import Turn


class Proof:
    """What one process has seen of one conversation. A counted id such as `call_0` proves nothing."""

    def __init__(self, user: User) -> None:
        self._user = user
        self.requests = 0  # with different histories
        self._calls: dict[Call, bool] = {}  # and whether each is the conversation's own, unlike an opening's
        self._messages: dict[int, tuple[object, bool]] = {}  # holding each message keeps its id from being used again

    def note_request(self, turns: Sequence[Turn]) -> None:
        is_own = self.requests > 0 and not self._user.results_as_text
        self.requests += not turns[-1].was_sent or not self.requests
        last = turns[-1]
        for call in last.calls:
            self._calls.setdefault(call, is_own)
        for message in () if self._user.rebuilds else last.messages:
            self._messages.setdefault(id(message), (message, is_own and bool(last.calls)))

    def note_reply(self, calls: Sequence[Call]) -> None:
        if self._user.via != "project":
            self._calls.update(dict.fromkeys(calls, True))

    def holds(self, turns: Sequence[Turn], extends: bool) -> bool:
        """What other users might send too counts only in a request that `extends` the whole of the last one."""
        return self.is_sure_in(turns) or (extends and self.is_in(turns))

    def is_in(self, turns: Sequence[Turn]) -> bool:
        return bool(self._found(turns))

    def is_sure_in(self, turns: Sequence[Turn]) -> bool:
        """An application may give every user the same opening, or the same object for a user's message."""
        return any(self._found(turns))

    def _found(self, turns: Sequence[Turn]) -> list[bool]:
        has_ids = self._user.ids == "unique" and not self._user.results_as_text
        found = [self._calls[call] for turn in turns for call in turn.calls if has_ids and call in self._calls]
        objects = [id(message) for turn in turns for message in turn.messages]
        return found + [self._messages[one][1] for one in objects if one in self._messages]
