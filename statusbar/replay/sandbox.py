"""The real core, cut off from the configured store, and on a log's clock."""

from dataclasses import replace

from statusbar.replay.report import Step
from statusbar.runtime import Runtime
from statusbar.settings import Settings
from statusbar.stores import MemoryStore
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.events import Spent


class _LogTimeStore(MemoryStore):
    """Its windows reopen by the log's times, however long the replay itself takes."""

    now = 0.0

    def _expire(self) -> float:
        for queue in self._queues.values():
            while queue and next(iter(queue.values())) <= self.now:
                self._remove_call(*next(iter(queue)))
        return self.now


class Sandbox(Runtime):
    """Runs are taken to have had the bar from their first request. Settings that only observe are enforced."""

    def __init__(self, settings: Settings) -> None:
        self._store = store = _LogTimeStore()
        mode = "enforce" if settings.mode == "observe" else settings.mode
        settings = replace(settings, rows=(), backfill=True, on_event=None, mode=mode)
        super().__init__(settings, store, clock=lambda: store.now, silent=True)

    def move_to(self, time: float | None) -> None:
        """Never backwards, and not at all where the log has no time."""
        self._store.now = max(self._store.now, time or 0)


def spent_by(step: Step) -> Spent:
    return Spent(1, step.tokens, read_amount(f"{step.usd or 0:.9f}") or 0)
