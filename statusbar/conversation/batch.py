"""The calls of one reply. Threads start them in any order, but a limit's last room should go to the first ones."""

import sys
import threading
import time
from collections import Counter

from statusbar.tracker.events import CallSummary, Key
from statusbar.tracker.matching import EXACTLY, LOOSELY, match

_LONGEST_WAIT = 0.5  # seconds for which a call lets the earlier ones go first
_POLL = 0.002
_IN_A_REPLY = (*EXACTLY, *LOOSELY)  # no other turn can have reused an id here, so even a counted one is trusted


def current_worker() -> int:
    """Tells this task, or else this thread, from the others."""
    asyncio = sys.modules.get("asyncio")
    return id(asyncio.current_task()) if asyncio and asyncio._get_running_loop() else threading.get_ident()


class Batch:
    def __init__(self, worker: int) -> None:
        """`worker` sent the request."""
        self.worker = worker
        self.calls: list[CallSummary] = []
        self.arrived: dict[int, Place] = {}  # by position: the calls that have reached a guard
        self.decided: set[int] = set()

    def place_of(self, call: CallSummary) -> "Place | None":
        """None for a call that the reply did not ask for, and for a retry."""
        while found := match(
            {0: call}, {at: one for at, one in enumerate(self.calls) if at not in self.arrived}, _IN_A_REPLY
        ):
            if self.arrived.setdefault(found[0], place := Place(self, found[0], call)) is place:
                return place
        return None


class Place:
    """One call's position in its batch."""

    def __init__(self, batch: Batch, position: int, call: CallSummary) -> None:
        self._batch, self._position, self._deadline = batch, position, time.monotonic() + _LONGEST_WAIT
        self._earlier: list[int] = []  # the undecided calls that may take the same room
        self.asked_before: Counter[Key] = Counter()  # what they ask of this call's counts
        # A loop that runs its calls itself runs them in the order that it wants, and skips those that it wants to.
        for at in range(position if batch.worker != current_worker() else 0):
            for id, use in batch.calls[at].uses.items() if at not in batch.decided else ():
                # With no target, its tool's default may turn out to be this call's.
                if id in call.uses and use.key in ("", call.uses[id].key):
                    self._earlier.append(at)
                    self.asked_before[id, call.uses[id].key] += use.amount

    def pause(self) -> float:
        """How long to sleep before asking again, or zero when it is this call's turn."""
        batch, late = self._batch, time.monotonic() - self._deadline
        if late >= 0:  # the calls that have not reached a guard were skipped, so no other call waits for them
            batch.decided.update([at for at in self._earlier if at not in batch.arrived or late >= _LONGEST_WAIT])
        return 0 if batch.decided.issuperset(self._earlier) else _POLL

    def leave(self) -> None:
        self._batch.decided.add(self._position)
