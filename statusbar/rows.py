"""The built-in extra rows. A row is a function that returns a key and a value, or None for no row."""

import os
from collections.abc import Callable
from datetime import datetime

OwnRow = Callable[[], tuple[str, object] | None]


def time_row() -> tuple[str, str]:
    """A row for the `rows` setting that shows the local date and time, to the minute."""
    return "time", datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %z")


def cwd_row() -> tuple[str, str]:
    """A row for the `rows` setting that shows the working directory of this process."""
    return "cwd", os.getcwd()
