"""Keeping the calls of one reply in order when they compete for the last room under a limit.

A framework's threads may start a reply's calls in any order. If only some of them fit under a limit, the model expects
the first ones to run. So a call that might take the room of an earlier one waits briefly for that one to be decided.
"""

import sys
import threading
import time
from collections import Counter

from statusbar.tracker.events import CallSummary, Key
from statusbar.tracker.matching import EXACTLY, LOOSELY, match

_LONGEST_WAIT = 0.5  # seconds for which a call lets the earlier ones go first
_POLL = 0.002
_IN_A_REPLY = (*EXACTLY, *LOOSELY)  # ids cannot repeat within one reply, so even an id such as call_1 is trusted


def current_worker() -> int:
    """A number that identifies the current task, or else the current thread."""
    asyncio = sys.modules.get("asyncio")
    return id(asyncio.current_task()) if asyncio and asyncio._get_running_loop() else threading.get_ident()


class Batch:
    def __init__(self, worker: int) -> None:
        """`worker` identifies the task or thread that sent the request."""
        self.worker = worker
        self.calls: list[CallSummary] = []
        self.arrived: dict[int, Place] = {}  # by position: the calls that have reached a guard
        self.decided: set[int] = set()

    def place_of(self, call: CallSummary) -> "Place | None":
        """Find the call in the batch. A retry has no place, and neither has a call that the reply did not ask for."""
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
        # How much those calls would take of the counts that this call needs.
        self.asked_before: Counter[Key] = Counter()
        # If the worker that sent the request also runs the calls, then it chooses their order and may skip some, so
        # nothing waits.
        for at in range(position if batch.worker != current_worker() else 0):
            for id, use in batch.calls[at].uses.items() if at not in batch.decided else ():
                # An earlier call that names no target may get this call's target from its tool's default.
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
