"""A real bar, cut off from the configured store and observers, and on a log's clock."""

from typing import Any

from statusbar import Conversation, StatusBar
from statusbar.replay.report import Step
from statusbar.settings import Settings


class LogClock:
    """Windows and budgets go by the log's times, however long the replay itself takes."""

    now = 0.0

    def __call__(self) -> float:
        return self.now

    def move_to(self, time: float | None) -> None:
        """Never backwards, and not at all where the log has no time."""
        self.now = max(self.now, time or 0)


def sandbox(settings: Settings, clock: LogClock, **changes: Any) -> StatusBar:
    """Runs are taken to have had the bar from their first request. Settings that only observe are enforced."""
    mode = "enforce" if settings.mode == "observe" else settings.mode
    fixed = {"mode": mode, "rows": (), "backfill": True, "guarded": (), "on_event": None}
    return StatusBar(**{**vars(settings), **fixed, **changes}, store="memory://", clock=clock)


def spend(chat: Conversation, step: Step) -> None:
    """The step's cost is known already, so the model's name serves only to say that this was a turn."""
    chat.spend("recorded", input_tokens=step.tokens, usd=f"{step.usd or 0:.9f}")
