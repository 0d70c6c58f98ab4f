"""What an agent's latest bar said, and what its next one has to catch up on."""

from statusbar.tracker.events import Key


class News:
    def __init__(self) -> None:
        # These record what has changed since the latest bar, in the order in which the rows will be shown. An item's
        # value is True if a history has fixed its position.
        self.changed_tools: dict[str, bool] = {}
        self.changed_counts: dict[Key, bool] = {}
        self.todos_changed = False
        self.needs_full_bar = False
        # The rest describe the latest bars.
        self.bar: str | None = None
        # This is the text of the latest bar on a user's turn. It is emptied when a call is made or the history is cut.
        self.latest_text = ""
        self.repeating = ""  # the tool that was called before the latest bar, if there was only one
        # This names a tool whose count was left out of a bar. It goes in the next bar that says anything.
        self.untold = ""
        self.bar_clock = 0  # the value of `Totals.clock` when the latest bar was written
        self.brief_bars = 0  # how many brief bars have been sent since the last full one
        self.hints_given: dict[str, str] = {}  # by tool
        self.verdicts: dict[str, str] = {}  # the verdicts shown since the last full bar, as in `BarSent.verdicts`
        self.used_up: list[str] = []  # the limits that allowed no call at all
        self.loop_advised: tuple[str, int] | None = None
