"""What an agent's latest bar said, and what its next one has to catch up on."""

from statusbar.tracker.events import Key


class News:
    def __init__(self) -> None:
        # What has changed since the latest bar, in the order of the rows. True where a history has put it in order.
        self.changed_tools: dict[str, bool] = {}
        self.changed_counts: dict[Key, bool] = {}
        self.todos_changed = False
        self.needs_full_bar = False
        # The latest bar.
        self.bar: str | None = None
        self.latest_text = ""  # of the latest bar on a user's turn, if no call and no cut of the history has come since
        self.repeating = ""  # the only tool that was called before it
        self.untold = ""  # a tool whose count was left out, and goes in the next bar that says anything
        self.bar_clock = 0  # the clock of the totals when it was written
        self.brief_bars = 0  # since the last full one
        self.hints_given: dict[str, str] = {}  # by tool
        self.verdicts: dict[str, str] = {}  # as in `BarSent`, since the last full bar
        self.used_up: list[str] = []  # the limits that allowed no call at all
        self.loop_advised: tuple[str, int] | None = None
